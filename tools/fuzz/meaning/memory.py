"""Buffers, and the elements and regions that subscripts name in them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from tools.fuzz.meaning.values import NATURAL, Scalar, Value, is_float, loaded, storage, stored, value_of


@dataclass(eq=False)
class Buffer:
    data: np.ndarray
    #: In a `local` buffer or a `var`, the first dimension of `data` is the thread or the iteration.
    scope: str
    #: What a read outside it gives.
    safe_value: int = 0
    #: A reducer's `op`.
    combiner: str = ""

    @classmethod
    def uninitialised(cls, shape: Sequence[int], dtype: str, scope: str) -> Buffer:
        return cls(np.full(shape, np.nan if is_float(dtype) else -1).astype(storage(dtype)), scope)

    @property
    def dtype(self) -> str:
        return self.data.dtype.name

    @property
    def shape(self) -> tuple[Value, ...]:
        return tuple(replace(value_of(size), span=NATURAL) for size in self.data.shape)

    @property
    def is_private(self) -> bool:
        return self.scope in ("local", "var")


def position(index: Scalar, size: int) -> np.ndarray:
    """An index counts from the end only if it is negative whatever the extents of its variables are."""
    value = value_of(index)
    return value.data + size if value.span[1] < 0 else value.data


def agreed(data: np.ndarray) -> int:
    """The number that all threads have."""
    if data.ndim and (data != data[0]).any():
        raise ValueError(f"threads disagree on an operand of a tile operation: {data}")
    return int(data.flat[0])


@dataclass(frozen=True)
class Element:
    """One for each thread or iteration that is running, or one for them all."""

    buffer: Buffer
    indices: tuple[np.ndarray, ...]

    def places(self, shape: tuple[int, ...] = ()) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """Which of the elements are in the buffer, and the indices of those."""
        *indices, is_inside = np.broadcast_arrays(*self.indices, np.ones(shape, bool))
        for index, size in zip(indices, self.buffer.data.shape, strict=True):
            is_inside = is_inside & (index >= 0) & (index < size)
        if self.buffer.scope != "global" and not is_inside.all():
            raise IndexError(f"an index is outside a {self.buffer.scope} buffer")
        return is_inside, tuple(index[is_inside] for index in indices)

    def load(self) -> Value:
        is_inside, indices = self.places()
        elements = np.full(is_inside.shape, self.buffer.safe_value).astype(self.buffer.data.dtype)
        elements[is_inside] = self.buffer.data[indices]
        return loaded(elements)

    def store(self, value: Scalar) -> None:
        elements = stored(value, self.buffer.dtype)
        is_inside, indices = self.places(elements.shape)
        self.buffer.data[indices] = np.broadcast_to(elements, is_inside.shape)[is_inside]

    def turns(self, count: int) -> list[np.ndarray]:
        """Parts `range(count)`, in order, so that no two in a part name the same element of the buffer."""
        is_inside, indices = self.places((count,))
        addresses = -1 - np.arange(count)
        addresses[is_inside] = np.ravel_multi_index(indices, self.buffer.data.shape)
        order = np.argsort(addresses, kind="stable")
        earlier = np.empty(count, int)
        earlier[order] = np.arange(count) - np.searchsorted(addresses[order], addresses[order])
        return [np.flatnonzero(earlier == turn) for turn in range(earlier.max() + 1)]


@dataclass(frozen=True)
class Region:
    """A box, which may cross the edges of its buffer."""

    buffer: Buffer
    origin: tuple[int, ...]
    #: None where the dimension is indexed, and not sliced.
    extents: tuple[int | None, ...]

    @classmethod
    def of(cls, operand: Operand) -> Region:
        if isinstance(operand, Buffer):
            return cls(operand, (0,) * operand.data.ndim, operand.data.shape)
        if isinstance(operand, Element):
            return cls(operand.buffer, tuple(map(agreed, operand.indices)), (None,) * len(operand.indices))
        return operand

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(extent for extent in self.extents if extent is not None)

    @property
    def box(self) -> tuple[int, ...]:
        """Its shape, with a 1 for each dimension that is indexed."""
        return tuple(1 if extent is None else extent for extent in self.extents)

    def read(self, shape: Sequence[int] | None = None) -> Value:
        """The elements from its origin on. Those outside the region or the buffer are missing."""
        elements = np.full(shape or self.shape, self.buffer.safe_value).astype(self.buffer.data.dtype)
        here, there = self._overlap(elements.shape)
        elements[there] = here
        return loaded(elements)

    def write(self, value: Value) -> None:
        """Drops what lies outside the region or the buffer."""
        here, there = self._overlap(value.data.shape)
        here[...] = stored(value, self.buffer.dtype)[there]

    def _overlap(self, shape: Sequence[int]) -> tuple[np.ndarray, tuple[slice, ...]]:
        """A view of what the buffer has of an array of `shape` at the origin, and which part that is."""
        sizes, here, there = iter(shape), [], []
        for start, extent, edge in zip(self.origin, self.extents, self.buffer.data.shape, strict=True):
            stop = start + (1 if extent is None else min(extent, next(sizes)))
            low, high = max(start, 0), min(stop, edge)
            if low >= high:
                return np.empty((0,) * len(shape), self.buffer.data.dtype), (slice(0),) * len(shape)
            here.append(low if extent is None else slice(low, high))
            there += [slice(low - start, high - start)] * (extent is not None)
        return self.buffer.data[(*here, ...)], tuple(there)


Operand = Buffer | Region | Element
