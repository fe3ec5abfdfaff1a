"""The bytes of global and shared memory, and windows on them that check bounds and alignment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from tilec.errors import SimulationError
from tilec.plan import Allocation
from tilec.sim.arithmetic.values import GARBAGE_BYTE, Type, Value
from tilec.sim.hardware.elements import View, index_in
from tilec.sim.hardware.lanes import Lanes

#: The address of the first byte of shared memory. It is not zero, and neither is the hardware's.
SHARED_BASE = 1024

_WIDEST_ACCESS_BYTES = 16
# NumPy moves a complex number's 16 bytes unchanged, and faster than it moves a record.
_UNITS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}


def _whole_units(size_bytes: int) -> int:
    return -(-size_bytes // _WIDEST_ACCESS_BYTES) * _WIDEST_ACCESS_BYTES


class Memory:
    """Bytes from the address `base` on, which start as garbage. Nothing here is checked."""

    def __init__(self, size_bytes: int) -> None:
        self.base = 0
        #: Counts writes, so that a loop that polls memory can sleep until there is another.
        self.writes = 0
        self._map(np.full(_whole_units(size_bytes), GARBAGE_BYTE, np.uint8))

    def _map(self, data: np.ndarray) -> None:
        self.bytes = data
        self._views: dict[int, np.ndarray] = {size: data.view(unit) for size, unit in _UNITS.items()}

    def _indices(self, addresses: np.ndarray, size: int, unit: int) -> np.ndarray:
        first = (addresses - self.base if self.base else addresses) >> (unit.bit_length() - 1)
        return first if size == unit else first[..., None] + np.arange(size // unit)

    def read(self, addresses: np.ndarray, size: int, alignment: int) -> np.ndarray:
        """A row of `size` bytes for each address."""
        unit = math.gcd(size, alignment, _WIDEST_ACCESS_BYTES)
        data = self._views[unit][self._indices(addresses, size, unit)]
        return data.view(np.uint8).reshape(*addresses.shape, size)

    def write(self, addresses: np.ndarray, rows: np.ndarray, alignment: int) -> None:
        size = rows.shape[-1]
        unit = math.gcd(size, alignment, _WIDEST_ACCESS_BYTES)
        indices = self._indices(addresses, size, unit)
        self._views[unit][indices] = np.ascontiguousarray(rows).view(_UNITS[unit]).reshape(indices.shape)
        self.writes += 1


class GlobalMemory(Memory):
    """The host's own memory, in place. One array spans all the allocations and the gaps between them."""

    def __init__(self, allocations: Sequence[Allocation]) -> None:
        super().__init__(0)
        self._allocations: list[Allocation] = []
        self.add(allocations)

    def add(self, allocations: Sequence[Allocation]) -> None:
        self._allocations += [allocation for allocation in allocations if allocation.size_bytes]
        self._allocations.sort(key=lambda allocation: allocation.address)
        # Allocations may overlap, so each start is paired with the furthest end so far.
        self._starts = np.array([0, *(a.address for a in self._allocations)])
        self._ends = np.maximum.accumulate([0, *(a.address + a.size_bytes for a in self._allocations)])
        if self._allocations:
            self.base = self._allocations[0].address & -_WIDEST_ACCESS_BYTES
            size = _whole_units(int(self._ends[-1]) - self.base)
            interface = {"version": 3, "data": (self.base, False), "shape": (size,), "typestr": "|u1"}
            self._map(np.asarray(SimpleNamespace(__array_interface__=interface)))

    def room(self, addresses: Value) -> Value:
        """The bytes from each address to the end of its allocation, or 0 if it is in none."""
        ends = self._ends[np.searchsorted(self._starts, addresses, "right") - 1]
        return np.where(addresses < 0, 0, np.maximum(ends - addresses, 0))[()]

    def runs(self) -> list[tuple[int, int]]:
        """The start and the end of each run of allocations that overlap."""
        is_first = self._starts[1:] >= self._ends[:-1]
        return list(
            zip(
                self._starts[1:][is_first].tolist(),
                self._ends[1:][np.roll(is_first, -1)].tolist(),
                strict=True,
            )
        )

    def _holders(self, address: int) -> list[Allocation]:
        return [each for each in self._allocations if 0 <= address - each.address < each.size_bytes]

    def name_at(self, address: int) -> str:
        return next((f"`{each.name}`" for each in self._holders(address)), f"address {address:#x}")

    def element_at(self, address: int, buffer: str | None = None) -> str:
        """Arguments may overlap, and then the one called `buffer` is preferred."""
        allocation = max(self._holders(address), key=lambda each: f"`{each.name}`" == buffer)
        return f"`{allocation.name}`{index_in(allocation, address)}"


class SharedMemory(Memory):
    def __init__(self, size_bytes: int) -> None:
        self.end = SHARED_BASE + size_bytes
        super().__init__(self.end)
        #: The buffers that have been viewed, by name and then by address.
        self.views: dict[str, dict[int, View]] = {}

    def room(self, addresses: Value) -> Value:
        return np.where(addresses < SHARED_BASE, 0, np.maximum(self.end - addresses, 0))[()]

    def _holders(self, address: int) -> dict[str, tuple[View, int]]:
        """Buffers that are never live together share addresses, so there may be several."""
        return {
            name: (view, address - start)
            for name, views in self.views.items()
            for start, view in views.items()
            if 0 <= address - start < view.size_bytes
        }

    def name_at(self, address: int) -> str:
        return " or ".join(self._holders(address)) or f"shared memory at byte {address - SHARED_BASE}"

    def element_at(self, address: int, buffer: str | None) -> str:
        elements = {name: name + view.index_at(at) for name, (view, at) in self._holders(address).items()}
        return elements.get(buffer or "") or " or ".join(elements.values()) or self.name_at(address)


def as_bytes(entries: np.ndarray) -> np.ndarray:
    """A row of bytes for each scalar or vector."""
    return np.ascontiguousarray(entries if entries.ndim == 2 else entries[:, None]).view(np.uint8)


def from_bytes(rows: np.ndarray, type: Type) -> np.ndarray:
    entries = rows.view(type.dtype) if type.fills_dtype else type.from_bits(rows)
    return entries if type.shape else entries[:, 0]


class Window:
    """A named range of addresses, each of `address` and `size_bytes` being a value."""

    def __init__(self, name: str, address: Value, size_bytes: Value, element_bytes: int) -> None:
        self.name = name
        self.address = address
        self.size_bytes = size_bytes
        self.element_bytes = element_bytes

    def locate(self, lanes: Lanes, offset: Value, size: Value, alignment: int, verb: str) -> np.ndarray:
        """The address that is `offset` bytes in, for each of `lanes`, once it has been checked."""
        offsets = lanes.take(offset)
        addresses = offsets + (lanes.take(self.address) if self.address.ndim else self.address)
        last = self.size_bytes - size
        is_outside = (offsets < 0) | (offsets > (lanes.take(last) if last.ndim else last))
        if np.count_nonzero(is_outside):
            raise self._fault(lanes, is_outside, offset, size, verb, "out of bounds")
        if alignment > 1 and np.count_nonzero(remainders := addresses & (alignment - 1)):
            raise self._fault(lanes, remainders != 0, offset, size, verb, f"not aligned to {alignment} bytes")
        return addresses

    def _fault(
        self, lanes: Lanes, is_bad: np.ndarray, offset: Value, size: Value, verb: str, fault: str
    ) -> SimulationError:
        which = int(is_bad.argmax())
        start, count, total = (
            int(lanes.take(np.asarray(value))[which]) // self.element_bytes
            for value in (offset, size, self.size_bytes)
        )
        unit = "byte" if self.element_bytes == 1 else "element"
        part = f"{unit}s {start} to {start + count - 1}" if count > 1 else f"{unit} {start}"
        thread = lanes.numbers[which]
        return SimulationError(f"{fault}: thread {thread} {verb} {part} of {self.name}, which has {total}")


class MemoryWindow(Window):
    """A window on global or shared memory."""

    def __init__(
        self, name: str, memory: Memory, address: Value, size_bytes: Value, element_bytes: int
    ) -> None:
        super().__init__(name, address, size_bytes, element_bytes)
        self.memory = memory
        self.is_shared = isinstance(memory, SharedMemory)
