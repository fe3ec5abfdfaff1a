"""Kinds of kernel whose length is a parameter. Each step adds a few statements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tilec.language as T

TILE, THREADS = 64, 128


def _program(steps: int, body: Callable[..., None], dtype: str = "float32") -> Any:
    macro, shape = T.macro(body), (TILE * 4096, TILE)

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), B: T.Tensor(shape, dtype), n: T.int32):
        with T.Kernel(1, threads=THREADS):
            macro(A, B, n, [TILE * step for step in range(steps)])

    return main


def _parallel_loops(A, B, n, rows):
    last = T.alloc_fragment((8, TILE), "float32")
    T.copy(A[0, 0], last)
    for row in rows:
        tile = T.alloc_fragment((8, TILE), "float32")
        for i, j in T.Parallel(8, TILE):
            tile[i, j] = last[i, j] * A[row + i, j] + 1
        last = tile
    T.copy(last, B[0, 0])


def _copies(A, B, n, rows):
    for row in rows:
        tile = T.alloc_shared((16, TILE), "float32")
        T.copy(A[row, 0], tile)
        T.copy(tile, B[row, 0])


def _loads_and_then_uses(A, B, n, rows):
    tiles = [T.alloc_shared((2, TILE), A.dtype) for _ in rows]
    for row, tile in zip(rows, tiles, strict=True):
        T.copy(A[row, 0], tile)
    for row, tile in zip(rows, tiles, strict=True):
        T.copy(tile, B[row, 0])


def _rows_of_one_buffer(A, B, n, rows):
    tile = T.alloc_shared((len(rows), TILE), A.dtype)
    for number, row in enumerate(rows):
        T.copy(A[row, :], tile[number, :])
    for number, row in enumerate(rows):
        T.copy(tile[number, :], B[row, :])


def _one_long_loop(A, B, n, rows):
    tiles = [T.alloc_shared((2, TILE), A.dtype) for _ in rows]
    for i, j in T.Parallel(2, TILE):
        for row, tile in zip(rows, tiles, strict=True):
            tile[i, j] = A[row + i, j]
    for i, j in T.Parallel(2, TILE):
        for row, tile in zip(rows, tiles, strict=True):
            B[row + i, j] += tile[1 - i, j]


def _gemms_and_reductions(A, B, n, rows):
    for row in rows:
        tile = T.alloc_shared((TILE, TILE), "float16")
        product = T.alloc_fragment((TILE, TILE), "float32")
        sums = T.alloc_fragment(TILE, "float32")
        T.copy(A[row, 0], tile)
        T.gemm(tile, tile, product, transpose_B=True, clear_accum=True)
        T.reduce_sum(product, sums)
        T.copy(sums, B[row, 0:TILE])


def _one_accumulator(A, B, n, rows):
    product = T.alloc_fragment((TILE, TILE), "float32")
    for row in rows:
        tile = T.alloc_shared((TILE, 16), "float16")
        T.copy(A[row, 0], tile)
        T.clear(product)
        T.gemm(tile, tile, product, transpose_B=True)
        T.copy(product, B[row, 0])


def _gemm_tiles():
    return T.alloc_shared((TILE, 32), "float16"), T.alloc_fragment((TILE, TILE), "float32")


def _chained_gemms(A, B, n, rows):
    tile, product = _gemm_tiles()
    T.clear(product)
    T.copy(A[0, 0], tile)
    for _ in rows:
        T.gemm(tile, tile, product, transpose_B=True)
    T.copy(product, B[0, 0])


def _gemms_in_branches(A, B, n, rows):
    tile, product = _gemm_tiles()
    T.clear(product)
    for row in rows:
        if n > row:
            T.copy(A[row, 0], tile)
            T.gemm(tile, tile, product, transpose_B=True)
    T.copy(product, B[0, 0])


def _gemms_in_pipelines(A, B, n, rows):
    tile, product = _gemm_tiles()
    T.clear(product)
    for row in rows:
        for k in T.Pipelined(n, num_stages=2):
            T.copy(A[row + k, 0], tile)
            T.gemm(tile, tile, product, transpose_B=True)
    T.copy(product, B[0, 0])


def _one_fragment(A, B, n, rows):
    tile, sums = T.alloc_fragment((8, TILE), "float32"), T.alloc_fragment(8, "float32")
    T.copy(A[0, 0], tile)
    for row in rows:
        T.reduce_sum(tile, sums)
        for i, j in T.Parallel(8, TILE):
            tile[i, j] = tile[i, j] * sums[i] + row
    T.copy(tile, B[0, 0])


def _serial_loops(A, B, n, rows):
    total = T.alloc_fragment((4, TILE), "float32")
    T.clear(total)
    for row in rows:
        for k in T.serial(n):
            for i, j in T.Parallel(4, TILE):
                total[i, j] += A[row + 4 * k + i, j]
    T.copy(total, B[0, 0])


def _integer_chain(A, B, n, rows):
    thread, index = T.get_thread_binding(), T.alloc_var("int32", init=n)
    for row in rows:
        index = (index * 3 + thread) // 7 % 1000 + row
        if index > thread:
            B[index, thread % TILE] = A[index, 0]


def _pipelined_body(A, B, n, rows):
    total = T.alloc_fragment((2, TILE), "float32")
    T.clear(total)
    for k in T.Pipelined(n, num_stages=2):
        for row in rows:
            tile = T.alloc_shared((2, TILE), A.dtype)
            T.copy(A[row + 2 * k, 0], tile)
            for i, j in T.Parallel(2, TILE):
                total[i, j] += tile[i, j]
    T.copy(total, B[0, 0])


def _scalar_code(A, B, n, rows):
    thread, total = T.get_thread_binding(), T.alloc_var("float32")
    for row in rows:
        total = total * 0.5 + A[row + thread, 0]
        B[row + thread, 1] = total


def _branches(A, B, n, rows):
    for row in rows:
        if n > row:
            for j in T.Parallel(TILE):
                B[row, j] = A[row, j]
        elif A[row, 0] > 0:
            B[row, T.get_thread_binding()] = 0


def _guarded_loads(A, B, n, rows):
    total = T.alloc_fragment((32, TILE), "float32")
    T.clear(total)
    for row in rows:
        for i, j in T.Parallel(32, TILE):
            total[i, j] += A[row + i * n, j * n]
    T.copy(total, B[0, 0])


def _live_fragments(A, B, n, rows):
    tiles = [T.alloc_fragment((2, TILE), "float32") for _ in rows]
    for row, tile in zip(rows, tiles, strict=True):
        T.copy(A[row, 0], tile)
    for row, tile in zip(rows, tiles, strict=True):
        T.copy(tile, A[row, n])


#: For each kind, the steps of its shorter kernel, and a function that traces one of any length.
KINDS: dict[str, tuple[int, Callable[[int], Any]]] = {
    "parallel loops": (40, lambda steps: _program(steps, _parallel_loops)),
    "copies": (30, lambda steps: _program(steps, _copies)),
    "loads, then uses": (30, lambda steps: _program(steps, _loads_and_then_uses, "int8")),
    "rows of one buffer": (30, lambda steps: _program(steps, _rows_of_one_buffer, "float16")),
    "long parallel loop": (30, lambda steps: _program(steps, _one_long_loop, "int8")),
    "gemms and reductions": (10, lambda steps: _program(steps, _gemms_and_reductions, "float16")),
    "one accumulator": (10, lambda steps: _program(steps, _one_accumulator, "float16")),
    "chained gemms": (15, lambda steps: _program(steps, _chained_gemms, "float16")),
    "gemms in branches": (12, lambda steps: _program(steps, _gemms_in_branches, "float16")),
    "gemms in pipelines": (8, lambda steps: _program(steps, _gemms_in_pipelines, "float16")),
    "one fragment": (25, lambda steps: _program(steps, _one_fragment)),
    "serial loops": (20, lambda steps: _program(steps, _serial_loops)),
    "integer chain": (40, lambda steps: _program(steps, _integer_chain)),
    "pipelined body": (15, lambda steps: _program(steps, _pipelined_body, "float16")),
    "scalar code": (100, lambda steps: _program(steps, _scalar_code)),
    "branches": (30, lambda steps: _program(steps, _branches)),
    "guarded loads": (15, lambda steps: _program(steps, _guarded_loads)),
    "live fragments": (40, lambda steps: _program(steps, _live_fragments)),
}
