"""Buffers, as maps from indices to memory.

Indices are arrays whose last axis, if they have one, runs over a frame's instances. So do a buffer's
own numbers: a local buffer is one whose address differs between instances.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.arithmetic.numbers import turns
from tilec.sim.arithmetic.values import Type, Value
from tilec.sim.hardware.memory import GlobalMemory, Memory, as_bytes, from_bytes
from tilec.sim.reference.frames import pick


@dataclass(frozen=True)
class Buffer:
    name: str
    type: Type
    memory: Memory
    address: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]
    #: What a global tensor reads as outside its sizes. None for other buffers.
    padding: Value = None
    #: Takes the place of the strides in a `tile.remap`.
    remap: Callable[[list[np.ndarray]], Value] | None = None
    #: For a slice: where it starts, and the dimension that each of its own runs along.
    origin: Sequence[Value] = ()
    dims: Sequence[int] | None = None

    def clip(self, dim: int, end: Value) -> Buffer:
        sizes = [*self.sizes]
        sizes[dim] = np.minimum(sizes[dim], end)
        return replace(self, sizes=sizes)

    def pick(self, chosen: np.ndarray | int) -> Buffer:
        sizes, strides, origin = (
            [pick(x, chosen) for x in xs] for xs in (self.sizes, self.strides, self.origin)
        )
        return replace(self, address=pick(self.address, chosen), sizes=sizes, strides=strides, origin=origin)

    def slice(self, origin: Sequence[Value], dims: Sequence[int]) -> Buffer:
        own = dims if self.dims is None else [self.dims[dim] for dim in dims]
        return replace(self, origin=self._in_whole(origin), dims=own)

    def read(self, indices: Sequence[Value]) -> Value:
        nibbles, is_inside = self._locate(indices, "reads", ())
        values = np.full(is_inside.shape, 0 if self.padding is None else self.padding, self.type.dtype)
        values[is_inside] = self._get(nibbles)
        return values[()]

    def write(self, indices: Sequence[Value], values: Value) -> None:
        nibbles, is_inside = self._locate(indices, "writes", values.shape)
        self._put(nibbles, np.broadcast_to(values, is_inside.shape)[is_inside])

    def update(
        self, indices: Sequence[Value], values: np.ndarray, combine: Callable[..., Value], *others: np.ndarray
    ) -> Value:
        """Combines each of `values` into its element, one after another, and returns what each found."""
        nibbles, is_inside = self._locate(indices, "updates", values.shape)
        operands = [each[is_inside] for each in (values, *others)]
        found = np.empty(len(nibbles), self.type.dtype)
        for turn in turns(nibbles):
            found[turn] = self._get(nibbles[turn])
            self._put(nibbles[turn], combine(found[turn], *(each[turn] for each in operands)))
        old = np.zeros_like(values)
        old[is_inside] = found
        return old

    def turns(self, indices: Sequence[Value], count: int) -> np.ndarray:
        """For each of `count` instances, how many earlier ones name the same element."""
        nibbles, is_inside = self._locate(indices, "reads", (count,))
        earlier, inside = np.zeros(count, int), np.flatnonzero(is_inside)
        for number, turn in enumerate(turns(nibbles)):
            earlier[inside[turn]] = number
        return earlier

    def _in_whole(self, indices: Sequence[Value]) -> list[Value]:
        if self.dims is None:
            return [index.astype(np.int64) for index in indices]
        whole = list(self.origin)
        for dim, index in zip(self.dims, indices, strict=True):
            whole[dim] = whole[dim] + index
        return whole

    def _locate(
        self, indices: Sequence[Value], verb: str, shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The addresses, in units of 4 bits, of the elements that are in bounds, and which those are."""
        indices, is_inside = self._in_whole(indices), np.ones((), np.bool_)
        for index, size in zip(indices, self.sizes, strict=True):
            is_inside = is_inside & (index >= 0) & (index < size)
        offsets = self.remap(indices) if self.remap else sum(map(np.multiply, indices, self.strides))
        width = element_bits(self.type) // 4
        nibbles = 2 * self.address + offsets * width
        shape = np.broadcast_shapes(shape, nibbles.shape, is_inside.shape)
        nibbles, is_inside = np.broadcast_to(nibbles, shape), np.broadcast_to(is_inside, shape)
        if self.padding is None:
            is_bad = ~is_inside
        else:
            assert isinstance(self.memory, GlobalMemory)
            is_bad = is_inside & ((offsets < 0) | (offsets >= 2 * self.memory.room(self.address) // width))
        if is_bad.any():
            index, sizes = (
                [int(np.broadcast_to(x, shape)[is_bad][0]) for x in xs] for xs in (indices, self.sizes)
            )
            limit = f"has shape {sizes}" if self.padding is None else "has no memory there"
            raise SimulationError(
                f"out of bounds: the kernel {verb} element {index} of `{self.name}`, which {limit}"
            )
        return nibbles[is_inside], is_inside

    def _get(self, nibbles: np.ndarray) -> np.ndarray:
        rows = self.memory.read(nibbles >> 1, self.type.size_bytes, self.type.size_bytes)
        return from_bytes(rows >> 4 * (nibbles[:, None] & 1) if self.type.bits == 4 else rows, self.type)

    def _put(self, nibbles: np.ndarray, values: np.ndarray) -> None:
        if self._get(nibbles).tobytes() == values.tobytes():
            return  # So that a loop that changes nothing can be told from one that does.
        if self.type.bits != 4:
            return self.memory.write(nibbles >> 1, as_bytes(values), self.type.size_bytes)
        for half in (0, 1):
            addresses, new = nibbles[nibbles & 1 == half] >> 1, values[nibbles & 1 == half]
            kept = self.memory.read(addresses, 1, 1) & 0xF0 >> 4 * half
            self.memory.write(addresses, kept | self.type.unsigned(new)[:, None] << 4 * half, 1)


def element_bits(type: Type) -> int:
    return 8 if type.bits == 1 else type.bits


def dense(name: str, type: Type, shape: Sequence[int], memory: Memory, address: Value) -> Buffer:
    """A row-major buffer."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return Buffer(name, type, memory, address, [*map(np.int64, shape)], [*map(np.int64, strides)])


def all_indices(shape: Sequence[int]) -> list[np.ndarray]:
    """The indices of a whole tile, with a last axis for the instances."""
    return [index[..., None] for index in np.indices(shape, sparse=True)]
