"""Buffers, bounds on what they hold, and the tiles that statements see of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from tools.fuzz.generator.numbers import EXACT, LARGEST, SMALL, Value

Shape = tuple[int, ...]
Item = TypeVar("Item")


@dataclass(eq=False)
class Buffer:
    """No element ever exceeds `base + growth`, whichever of the statements so far have run."""

    name: str
    shape: Shape
    dtype: str
    scope: str
    #: How many loops are around the statement that first writes it.
    depth: int
    #: Whether the kernel knows its shape.
    is_static: bool = True
    #: The most that a statement assigns, and the most that all the statements together add to that.
    base: int = SMALL
    growth: int = 0
    #: The bound past which something that adds to it would round.
    capacity: int = LARGEST
    #: Set while a loop that has read it is open: the next iteration relies on the bound that the reader saw.
    is_sealed: bool = False
    #: The group that has a fragment. Another group would have a copy of its own.
    home: range | None = None
    #: Whether anything has read what was last written.
    is_seen: bool = False

    @property
    def bound(self) -> int:
        return self.base + self.growth

    @property
    def room(self) -> int:
        """The most that a statement may assign."""
        return self.base if self.is_sealed else self.capacity - self.growth

    def assign(self, bound: int) -> None:
        assert bound <= self.room
        self.base, self.is_seen = max(self.base, bound), False

    def add(self, amount: int, capacity: int = LARGEST) -> bool:
        """Makes room for sums of up to `amount`, if they can be exact."""
        capacity = min(capacity, self.capacity, EXACT[self.dtype])
        if self.is_sealed or self.bound + amount > capacity or self.dtype == "uint8":
            return False
        self.growth, self.capacity, self.is_seen = self.growth + amount, capacity, False
        return True


@dataclass(frozen=True)
class Tile:
    """A box in a buffer, which spans the dimensions `axes`. In a tensor it may cross the edges."""

    buffer: Buffer
    shape: Shape
    origin: tuple[str, ...]
    axes: tuple[int, ...]
    #: Another parameter for the same memory, through which it is reached.
    alias: str | None = None

    @classmethod
    def whole(cls, buffer: Buffer) -> Tile:
        return cls(buffer, buffer.shape, ("0",) * len(buffer.shape), tuple(range(len(buffer.shape))))

    @property
    def name(self) -> str:
        return self.alias or self.buffer.name

    @property
    def dtype(self) -> str:
        return self.buffer.dtype

    @property
    def scope(self) -> str:
        return self.buffer.scope

    @property
    def is_whole(self) -> bool:
        return self.buffer.is_static and self == Tile.whole(self.buffer)

    @property
    def region(self) -> str:
        return self.name if self.is_whole else self.first(str(self.shape[0]))

    def first(self, count: str, dim: int = 0) -> str:
        """The region of its first layers along `dim`."""
        return self.until(_plus(self.origin[self.axes[dim]], count), dim)

    def until(self, end: str, dim: int = 0) -> str:
        """Its region, but with a slice along `dim` that ends at an index of the buffer."""
        parts = list(self.origin)
        for axis, extent in zip(self.axes, self.shape, strict=True):
            stop = end if axis == self.axes[dim] else _plus(parts[axis], str(extent))
            is_all = parts[axis] == "0" and stop == str(self.buffer.shape[axis]) and self.buffer.is_static
            parts[axis] = ":" if is_all else f"{parts[axis]} : {stop}"
        return f"{self.name}[{', '.join(parts)}]"

    @property
    def corner(self) -> str | None:
        """The point that stands for it in a copy, if one can."""
        is_trailing = self.axes[0] == len(self.origin) - len(self.axes)
        return self.element(["0"] * len(self.axes)) if is_trailing else None

    def element(self, indices: Sequence[str]) -> str:
        return f"{self.name}[{', '.join(self.part(indices, self.shape).origin)}]"

    def value(self, indices: Sequence[str]) -> Value:
        return Value(self.element(indices), self.dtype, self.buffer.bound)

    def part(self, offsets: Sequence[str], shape: Shape) -> Tile:
        origin = list(self.origin)
        for axis, offset in zip(self.axes, offsets, strict=True):
            origin[axis] = _plus(origin[axis], offset)
        return replace(self, shape=shape, origin=tuple(origin))

    def without(self, dim: int) -> Tile:
        """Its first layer along `dim`."""
        return replace(self, shape=drop(self.shape, dim), axes=drop(self.axes, dim))


def drop(numbers: tuple[int, ...], at: int) -> tuple[int, ...]:
    return numbers[:at] + numbers[at + 1 :]


def put(items: tuple[Item, ...], at: int, item: Item) -> tuple[Item, ...]:
    return (*items[:at], item, *items[at + 1 :])


def _plus(a: str, b: str) -> str:
    if a.isdigit() and b.isdigit():
        return str(int(a) + int(b))
    return b if a == "0" else a if b == "0" else f"{a} + {b}"
