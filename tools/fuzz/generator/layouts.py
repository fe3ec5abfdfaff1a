"""Layouts that an author may state for a matrix. None of them changes a result."""

from __future__ import annotations

from tools.fuzz.generator.buffers import Shape


def shared_layouts(name: str, shape: Shape) -> list[str]:
    columns = shape[1]
    formulas = ["[j, i]", f"[i * {columns + 1} + j]", f"[i * {columns + 8} + j]", "[j // 4, i, j % 4]"]
    formulas += [f"[i, (j + i) % {columns}]", *["[i, j ^ i % 4 * 8]"] * (columns % 32 == 0)]
    swizzled = f"tilec.layout.make_swizzled_layout({name})"
    return [swizzled, swizzled, *(f"T.Layout({shape}, lambda i, j: {each})" for each in formulas)]


def fragment_layouts(shape: Shape, threads: int) -> list[str]:
    rows, columns = shape
    formulas = [
        f"(({position}) // {run} % {count}, ({position}) // {run * count} * {run} + ({position}) % {run})"
        for position in (f"i * {columns} + j", f"j * {rows} + i")
        for run in (1, 2, 8)
        for count in (threads, 32)
        if rows * columns <= 64 * count
    ]
    return [f"T.Fragment({shape}, forward_fn=lambda i, j: {each})" for each in formulas]
