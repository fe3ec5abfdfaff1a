"""How a tile is spread over the registers of a block.

The thread number and the register number are each written in mixed radix, lowest digit first. A digit has
a stride, and the sum of digit times stride is a row-major position in the tile. A 4x6 tile on 4 threads:

    threads = [2:3, 2:6], registers = [3:1, 2:12]        t0 t0 t0 t1 t1 t1
                                                         t2 t2 t2 t3 t3 t3
                                                         t0 t0 t0 t1 t1 t1
                                                         t2 t2 t2 t3 t3 t3

The map points from threads to elements because it is then a function even when threads hold copies, which
a stride of 0 expresses. Radices are arbitrary, so a tile 576 wide costs no more registers than it needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilec.layout.index import flatten, unflatten


class Digit(NamedTuple):
    radix: int
    stride: int


class Axis(NamedTuple):
    """A digit that steps along one dimension of the tile, or along none if it replicates."""

    radix: int
    dim: int | None = None
    step: int = 0


@dataclass(frozen=True)
class Distributed:
    """See `#tile.distributed`. Threads, registers and coordinates are integers, arrays or `Index`es."""

    padded: tuple[int, ...]
    threads: tuple[Digit, ...]
    registers: tuple[Digit, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "threads", _merged(self.threads))
        object.__setattr__(self, "registers", _merged(self.registers))

    @classmethod
    def from_axes(cls, rank: int, threads: Sequence[Axis], registers: Sequence[Axis]) -> Distributed:
        """The padded shape is what the axes span."""
        axes = [*threads, *registers]
        padded = tuple(math.prod(axis.radix for axis in axes if axis.dim == dim) for dim in range(rank))

        def digit(axis: Axis) -> Digit:
            return Digit(axis.radix, 0 if axis.dim is None else axis.step * math.prod(padded[axis.dim + 1 :]))

        return cls(padded, tuple(map(digit, threads)), tuple(map(digit, registers)))

    @classmethod
    def replicated(cls, shape: Sequence[int], threads: int) -> Distributed:
        """Every thread holds the whole tile."""
        return cls(tuple(shape), (Digit(threads, 0),), (Digit(math.prod(shape), 1),))

    @classmethod
    def fit(cls, coordinates: Sequence[np.ndarray]) -> Distributed | None:
        """The layout in which thread `t` holds the elements `coordinates[...][t, :]`, if there is one.

        An element may be listed more than once. Registers keep the order in which thread 0 first lists them.
        """
        if not coordinates or any(table.min() < 0 for table in coordinates):
            return None
        padded = tuple(int(table.max()) + 1 for table in coordinates)
        positions = flatten(coordinates, padded)
        if not np.array_equal(positions, positions[:, :1] + positions[:1, :]):
            return None
        ascending, first_seen = np.unique(positions[0], return_index=True)
        threads = fit_digits(positions[:, 0])
        for order in (positions[0][np.sort(first_seen)], ascending):
            registers = fit_digits(order)
            if threads is not None and registers is not None:
                layout = cls(padded, threads, registers)
                return layout if layout._is_one_to_one() else None
        return None

    @property
    def thread_count(self) -> int:
        return math.prod(digit.radix for digit in self.threads)

    @property
    def register_count(self) -> int:
        return math.prod(digit.radix for digit in self.registers)

    @property
    def copies(self) -> int:
        """How many threads hold each element."""
        return math.prod(digit.radix for digit in self.threads if digit.stride == 0)

    @property
    def is_replicated(self) -> bool:
        return self.copies == self.thread_count

    def covers(self, shape: Sequence[int]) -> bool:
        if any(padded < extent for padded, extent in zip(self.padded, shape, strict=True)):
            return False
        positions = self.thread_count // self.copies * self.register_count
        return flatten([extent - 1 for extent in shape], self.padded) < positions

    def coordinates(self, thread: Any, register: Any) -> tuple[Any, ...]:
        return unflatten(_position(thread, self.threads) + _position(register, self.registers), self.padded)

    def table(self) -> tuple[np.ndarray, ...]:
        """Each coordinate, as an array indexed by thread and register."""
        return self.coordinates(*np.indices((self.thread_count, self.register_count)))

    def register_of(self, coordinates: Sequence[Any]) -> Any:
        position = flatten(coordinates, self.padded)
        fields = (position // stride % radix * weight for weight, radix, stride in weighted(self.registers))
        return sum(fields, position * 0)

    def holds(self, thread: np.ndarray, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        position = flatten(coordinates, self.padded)
        return position == _position(thread, self.threads) + _position(
            self.register_of(coordinates), self.registers
        )

    def copy_number(self, thread: Any) -> Any:
        """A number that is 0 in exactly one of the threads that hold an element, and positive in the rest."""
        fields = (thread // weight % radix for weight, radix, stride in weighted(self.threads) if stride == 0)
        return sum(fields, thread * 0)

    def axes(self) -> tuple[list[Axis], list[Axis]] | None:
        """The thread and register digits, cut where they cross dimensions; None if one cuts unevenly."""
        threads, registers = (_cut(digits, self.padded) for digits in (self.threads, self.registers))
        if threads is None or registers is None or not self.covers(self.padded):
            return None
        return threads, registers

    def without(self, dim: int) -> Distributed | None:
        """The layout of a reduction along `dim`: each result is held by all who held a part of it."""
        if (axes := self.axes()) is None:
            return None

        def project(axis: Axis) -> Axis:
            if axis.dim is None or axis.dim == dim:
                return Axis(axis.radix)
            return axis._replace(dim=axis.dim - (axis.dim > dim))

        registers = [project(axis) for axis in axes[1] if axis.dim != dim]
        return Distributed.from_axes(len(self.padded) - 1, list(map(project, axes[0])), registers)

    def _is_one_to_one(self) -> bool:
        covered = 1
        for stride, radix in sorted((d.stride, d.radix) for d in self.threads + self.registers if d.stride):
            if stride != covered:
                return False
            covered *= radix
        return True


def weighted(digits: Iterable[Digit]) -> Iterator[tuple[int, int, int]]:
    """Each digit as `(weight, radix, stride)`, where the weight is its place value in the number."""
    weight = 1
    for radix, stride in digits:
        yield weight, radix, stride
        weight *= radix


def _position(number: Any, digits: Iterable[Digit]) -> Any:
    fields = (number // weight % radix * stride for weight, radix, stride in weighted(digits) if stride)
    return sum(fields, number * 0)


def _merged(digits: Iterable[Digit]) -> tuple[Digit, ...]:
    """Joins neighbouring digits that count as one, so that equal layouts are equal in structure."""
    merged: list[Digit] = []
    for radix, stride in digits:
        if merged and merged[-1].radix * merged[-1].stride == stride:
            merged[-1] = Digit(merged[-1].radix * radix, merged[-1].stride)
        elif radix > 1:
            merged.append(Digit(radix, stride))
    return tuple(merged)


def fit_digits(positions: np.ndarray) -> tuple[Digit, ...] | None:
    """The digits whose strides give number `n` the position `positions[n]`, if there are any."""
    digits = []
    rest = positions
    while len(rest) > 1:
        stride = int(rest[1])
        breaks = np.flatnonzero(rest != stride * np.arange(len(rest)))
        radix = int(breaks[0]) if len(breaks) else len(rest)
        if radix < 2 or len(rest) % radix:
            return None
        digits.append(Digit(radix, stride))
        rest = rest[::radix]
    return tuple(digits) if np.array_equal(_position(np.arange(len(positions)), digits), positions) else None


def _cut(digits: Iterable[Digit], padded: Sequence[int]) -> list[Axis] | None:
    axes = []
    for radix, stride in digits:
        if stride == 0:
            axes.append(Axis(radix))
            continue
        for dim in reversed(range(len(padded))):
            unit, span = math.prod(padded[dim + 1 :]), math.prod(padded[dim:])
            if radix == 1 or stride >= span:
                continue
            part = min(radix, span // stride)
            if stride % unit or span % (stride * part) or radix % part:
                return None
            axes.append(Axis(part, dim, stride // unit))
            radix, stride = radix // part, stride * part
    return axes
