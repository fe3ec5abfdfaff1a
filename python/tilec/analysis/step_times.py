"""Estimates how long a multiprocessor takes for a step of a loop of gemms, and to pass on what it has summed.

The rates are an H100's, and times are in nanoseconds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.accesses import accesses
from tilec.analysis.gemms import depth_of_sum, is_sparse
from tilec.analysis.indices import trip_count
from tilec.ir.buffers import GLOBAL, shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import COUNTED_LOOPS, integer_attribute, parents, thread_count, walk

#: In a nanosecond it loads this many bytes, and makes this many products of 8-bit numbers.
_LOAD_RATE, _PRODUCT_RATE = 80, 6200
#: The bytes that the whole GPU reads from its memory in a nanosecond, for each multiprocessor.
MEMORY_RATE = 25
#: Those that the L2 cache delivers to each while all of them ask, and if rows do not start where sectors do.
_CACHE_RATE, _UNALIGNED_CACHE_RATE, SECTOR_BYTES = 61, 46, 32
#: The time of a load from memory, and that of an iteration of a parallel loop in one thread.
_LATENCY, _ELEMENT_TIME = 1000, 3


def step_time(loop: ir.OpView) -> float:
    """Loads overlap the threads' own work, as far as the loop's stages let them."""
    elements = sum(_runs(op, loop) * _iterations(op) for op in walk(loop, "tile.parallel"))
    working = gemm_time(loop) + elements * _ELEMENT_TIME / thread_count(loop)
    waiting = _LATENCY / max(integer_attribute(loop, "stages"), 1)
    return max(sum(loaded_bytes(loop).values()) / _LOAD_RATE, working, waiting)


def loaded_bytes(loop: ir.OpView) -> dict[ir.Value, int]:
    """How much of each tensor a step loads."""
    found: dict[ir.Value, int] = {}
    for each in accesses(loop):
        if each.scope == GLOBAL and not each.writes:
            count = math.prod(shape_of(each.view)) if each.op.name == "tile.copy" else 1
            bits = _runs(each.op, loop) * count * each.view.type.element_type.width
            found[each.base] = found.get(each.base, 0) + bits // 8
    return found


def cache_time(size_bytes: float, is_aligned: bool) -> float:
    """For every multiprocessor to get that much from the L2 cache."""
    return size_bytes / (_CACHE_RATE if is_aligned else _UNALIGNED_CACHE_RATE)


def gemm_time(loop: ir.OpView) -> float:
    """That of a step's gemms."""
    bits = sum(
        _runs(op, loop) * math.prod(shape_of(op.c)) * depth_of_sum(op) * op.a.type.element_type.width
        >> is_sparse(op)
        for op in walk(loop, "tile.gemm")
    )
    return float(bits / 8 / _PRODUCT_RATE)


def _iterations(op: ir.OpView) -> int:
    if op.name == "tile.parallel":
        return math.prod(int(constant_value(extent) or 1) for extent in op.operands)
    return (trip_count(op) or 1) if op.name in COUNTED_LOOPS else 1


def _runs(op: ir.OpView, loop: ir.OpView) -> int:
    return math.prod(map(_iterations, parents(op, loop)))


@dataclass(frozen=True)
class SumTimes:
    """What it costs to add up the pieces of a tile whose sums take `size_bytes`."""

    size_bytes: int

    @classmethod
    def of(cls, sums: Iterable[ir.Value]) -> SumTimes:
        """For these accumulators."""
        return cls(sum(math.prod(shape_of(each)) * each.type.element_type.width // 8 for each in sums))

    @property
    def handover(self) -> float:
        """For a block to write its sums, and for another to learn of it."""
        return 1000 + self.size_bytes / 40

    @property
    def reading(self) -> float:
        """For a block to read another's sums."""
        return 150 + self.size_bytes / 64

    @property
    def most_in_series(self) -> int:
        """With more pieces than this, it is quicker if each of their blocks adds up a slice of the tile."""
        return 1 + math.floor(self._in_slices(0) / self.reading)

    def adding(self, pieces: int) -> float:
        """From when the sums have been handed over until one block has the total."""
        return self.reading * (pieces - 1) if pieces <= self.most_in_series else self._in_slices(pieces)

    def _in_slices(self, pieces: int) -> float:
        return 2500 + 2 * self.reading + 40 * pieces
