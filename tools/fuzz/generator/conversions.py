"""Statements between fragments whose stated layouts differ, so that one has to be converted."""

from __future__ import annotations

import math

from tools.fuzz.generator import copies, reductions
from tools.fuzz.generator.buffers import Shape, Tile
from tools.fuzz.generator.numbers import SMALL
from tools.fuzz.generator.tensors import input_tile, output_tile
from tools.fuzz.generator.writer import Writer

from tilec.layout.placement import prime_factors

_MOST_REGISTERS = 32


def convert(w: Writer) -> None:
    """Sometimes the layouts keep the same digits in the number of the warp, so that shuffles will do."""
    if w.has_groups:
        return
    rows = w.pick(2, 4, 6, 8, 16)
    shape, dtype = (rows, w.threads * w.pick(2, 4, 8, 16) // w.pick(2, rows & -rows)), w.dtype()
    if math.prod(shape) > _MOST_REGISTERS * w.threads:
        return
    first = _digits(w, shape)
    kept = len([*prime_factors(w.threads // 32)]) if w.chance(0.6) else 0
    second = first[:kept] + w.random.sample(first[kept:], len(first) - kept)
    source = _fragment(w, shape, dtype, first)
    copies.copy(w, input_tile(w, shape, dtype, SMALL), source)
    target = _fragment(w, shape, copies.dtype_for(w, source), second)
    if copies.copy(w, source, target):
        copies.copy(w, target, output_tile(w, shape, target.dtype))
        w.pick(reductions.scan, reductions.reduce)(w)


def _digits(w: Writer, shape: Shape) -> list[tuple[int, int]]:
    """The radix and the stride of each digit of an element's position, in any order."""
    radices = [*prime_factors(math.prod(shape))]
    if w.chance(0.3):
        w.random.shuffle(radices)
    digits = [(radix, math.prod(radices[:number])) for number, radix in enumerate(radices)]
    return w.random.sample(digits, len(digits))


def _fragment(w: Writer, shape: Shape, dtype: str, digits: list[tuple[int, int]]) -> Tile:
    """The thread number takes the first digits that divide it, as its highest. Registers take the others."""
    thread, register, room, registers = [], [], w.threads, 1
    for radix, stride in digits:
        digit = f"(i * {shape[1]} + j) // {stride} % {radix}"
        if room % radix == 0:
            room //= radix
            thread.append(f"{digit} * {room}")
        else:
            register.append(f"{digit} * {registers}")
            registers *= radix
    buffer, formula = (
        w.buffer("f", shape, dtype, "fragment"),
        f"({' + '.join(thread)}, {' + '.join(register) or 0})",
    )
    layout = f"T.Fragment({shape}, forward_fn=lambda i, j: {formula})"
    w.declarations.append((buffer.name, f'{buffer.name} = T.alloc_fragment({shape}, "{dtype}")'))
    w.declarations.append((buffer.name, f"T.annotate_layout({{{buffer.name}: {layout}}})"))
    return Tile.whole(buffer)
