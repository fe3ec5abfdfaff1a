"""Cuts a tile's coordinates into digits that two layouts agree on, and says where each layout keeps them.

Eight elements, as `threads = [4:2], registers = [2:1]` and as `threads = [4:1], registers = [2:4]`:

    digit of the position     source            target
    1                         register bit 1    thread bit 1
    2                         thread bit 1      thread bit 2
    4                         thread bit 2      register bit 1

A conversion between the two is then a permutation of digits, whatever their radices.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tilec.layout.distributed import Axis, Distributed

#: The two sides of a conversion.
SOURCE, TARGET = 0, 1


class Place(NamedTuple):
    """A digit of the thread number or of the register number, by its place value."""

    in_threads: bool
    weight: int


class Factor(NamedTuple):
    """A digit of prime radix. It has no place in a layout that is padded less than the other."""

    radix: int
    source: Place | None
    target: Place | None

    def place(self, side: int) -> Place | None:
        return self.target if side == TARGET else self.source

    def weight(self, side: int) -> int:
        """Its place value on that side, or 0."""
        return place.weight if (place := self.place(side)) else 0

    def is_in_registers(self, side: int) -> bool:
        return (place := self.place(side)) is not None and not place.in_threads

    def is_in_threads(self, side: int) -> bool:
        return (place := self.place(side)) is not None and place.in_threads

    def value(self, side: int, thread: Any, register: Any = None) -> Any:
        """What it is in that thread and register."""
        number = thread if self.is_in_threads(side) else register
        return number // self.weight(side) % self.radix if self.place(side) else 0

    @property
    def stays_in_registers(self) -> bool:
        return self.is_in_registers(SOURCE) and self.is_in_registers(TARGET)

    @property
    def leaves_thread(self) -> bool:
        """Whether threads need elements that another thread holds, because of this digit."""
        return self.is_in_threads(SOURCE) and self.source != self.target


def count(factors: Iterable[Factor]) -> int:
    """How many values they have together."""
    return math.prod(each.radix for each in factors)


def common_factors(source: Distributed, target: Distributed) -> tuple[Factor, ...] | None:
    """The digits of the tile, lowest first; None if the layouts cut a dimension in ways that do not nest."""
    are_rows_equal = source.padded[1:] == target.padded[1:]
    sides = [_placed_axes(layout, are_rows_equal) for layout in (source, target)]
    if sides[0] is None or sides[1] is None:
        return None
    factors = []
    for dim in reversed(range(len(source.padded))):
        along = [[(axis, place) for axis, place in side or () if axis.dim == dim] for side in sides]
        cuts = sorted({1, *(axis.step * axis.radix for side in along for axis, _ in side)})
        for step, end in itertools.pairwise(cuts):
            if end % step:
                return None
            for radix in prime_factors(end // step):
                factors.append(Factor(radix, _place_of(step, along[0]), _place_of(step, along[1])))
                step *= radix
    return tuple(factors)


def prime_factors(number: int) -> Iterator[int]:
    """In ascending order."""
    factor = 2
    while number > 1:
        if number % factor:
            factor += 1
        else:
            yield factor
            number //= factor


def _placed_axes(layout: Distributed, as_one_dimension: bool) -> list[tuple[Axis, Place]] | None:
    if as_one_dimension:
        threads, registers = (
            [Axis(radix, 0 if stride else None, stride) for radix, stride in digits]
            for digits in (layout.threads, layout.registers)
        )
    elif axes := layout.axes():
        threads, registers = axes
    else:
        return None
    placed = []
    for in_threads, own in ((True, threads), (False, registers)):
        weight = 1
        for axis in own:
            placed.append((axis, Place(in_threads, weight)))
            weight *= axis.radix
    return placed


def _place_of(step: int, axes: list[tuple[Axis, Place]]) -> Place | None:
    for axis, place in axes:
        if axis.step <= step < axis.step * axis.radix:
            return place._replace(weight=place.weight * step // axis.step)
    return None
