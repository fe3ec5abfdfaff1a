"""How the threads that share a scan exchange their totals."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from dataclasses import dataclass
from typing import NamedTuple

from tilec.layout.distributed import Axis, Distributed


def blocked(layout: Distributed, dim: int) -> Distributed:
    """Gives each thread neighbours along `dim` and each warp its neighbours' too, as a scan prefers."""
    axes = layout.axes()
    assert axes is not None
    step = 1

    def renumbered(axis: Axis) -> Axis:
        nonlocal step
        if axis.dim != dim:
            return axis
        step *= axis.radix
        return axis._replace(step=step // axis.radix)

    registers = [*map(renumbered, axes[1])]
    return Distributed.from_axes(len(layout.padded), [*map(renumbered, axes[0])], registers)


class Level(NamedTuple):
    """Joins `radix` neighbouring spans of a line into one."""

    radix: int
    #: The bit in which the lanes of the two spans differ, or 0 if one thread holds all the spans.
    lane_bit: int


@dataclass(frozen=True)
class Scan:
    """Spans start as single elements, and grow by `levels` for as long as a warp holds their neighbours.

    If a line then still has several spans, the totals of all the `groups` of them meet in shared memory.
    """

    levels: tuple[Level, ...]
    groups: int
    #: For each thread: its shuffles, and the totals that it reads from shared memory.
    shuffles: int
    shared_reads: int

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def plan(layout: Distributed, dim: int, warp_size: int) -> Scan:
        axes = layout.axes()
        assert axes is not None
        weights = itertools.accumulate((axis.radix for axis in axes[0]), operator.mul, initial=1)
        digits = [*zip(axes[0], weights, strict=False), *((axis, 0) for axis in axes[1])]
        levels, totals, shuffles = [], layout.register_count, 0
        for _, radix, weight in sorted((a.step, a.radix, weight) for a, weight in digits if a.dim == dim):
            if weight == 0:
                levels.append(Level(radix, 0))
                totals //= radix
                continue
            while radix % 2 == 0 and warp_size % (2 * weight) == 0:
                levels.append(Level(2, weight))
                weight, radix, shuffles = weight * 2, radix // 2, shuffles + totals
            if radix > 1:
                break
        groups = layout.padded[dim] // math.prod(level.radix for level in levels)
        lines = math.prod(axis.radix for axis in axes[1] if axis.dim != dim)
        return Scan(tuple(levels), groups, shuffles, lines * groups if groups > 1 else 0)

    @property
    def span(self) -> int:
        """The length of the spans that the levels end with."""
        return math.prod(level.radix for level in self.levels)
