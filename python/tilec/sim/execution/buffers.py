"""A memref's value at run time: a `Buffer` in global or shared memory, or `Registers`.

Their loads and stores check bounds and alignment, count bank conflicts, and tell the sanitizer.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import Type, Value, garbage
from tilec.sim.execution.block import Strand
from tilec.sim.hardware.lanes import Lanes
from tilec.sim.hardware.memory import MemoryWindow, Window, as_bytes, from_bytes
from tilec.sim.sanitizer.garbage import Unset


class Buffer(MemoryWindow):
    """A memref in global or shared memory."""

    def load(self, strand: Strand, offset: Value, type: Type, alignment: int) -> Value:
        lanes, size = strand.lanes, type.size_bytes
        addresses = self.locate(lanes, offset, size, alignment, "reads")
        return lanes.spread(from_bytes(self.read(strand, lanes, addresses, size, alignment), type))

    def store(self, strand: Strand, offset: Value, type: Type, alignment: int, value: Value) -> None:
        lanes = strand.lanes
        addresses = self.locate(lanes, offset, type.size_bytes, alignment, "writes")
        self.write(strand, lanes, addresses, as_bytes(lanes.take(value)), alignment)

    def read(
        self, strand: Strand, lanes: Lanes, addresses: np.ndarray, size: int, alignment: int
    ) -> np.ndarray:
        """A row of bytes for each of `lanes`, whose `addresses` have been located."""
        if strand.block.sanitizer:
            strand.block.sanitizer.read(strand, lanes.numbers, self, addresses, size)
        if self.is_shared:
            strand.use_banks(lanes, addresses, size, alignment, "read")
        return self.memory.read(addresses, size, alignment)

    def write(
        self, strand: Strand, lanes: Lanes, addresses: np.ndarray, rows: np.ndarray, alignment: int
    ) -> None:
        if strand.block.sanitizer:
            strand.block.sanitizer.write(strand, lanes.numbers, self, addresses, rows)
        if self.is_shared:
            strand.use_banks(lanes, addresses, rows.shape[1], alignment, "write")
        self.memory.write(addresses, rows, alignment)


@dataclass
class Claim:
    """Elements of some threads' registers that an asynchronous instruction is writing."""

    threads: int
    first: int
    stop: int


class Registers(Window):
    """A memref of which each thread has its own copy. `data[i, t]` is thread `t`'s element `i`."""

    def __init__(self, name: str, type: Type, count: int, threads: int) -> None:
        super().__init__(name, np.int64(0), np.int64(count * type.size_bytes), type.size_bytes)
        self.data = garbage((count, threads), type)
        #: What the sanitizer knows of them.
        self.unset: Unset | None = None
        self.claims: list[Claim] = []
        #: The threads that have stored or loaded here since an asynchronous instruction last took note.
        self.written = self.loaded = 0

    def check_idle(self, threads: int, first: int, stop: int) -> None:
        for claim in self.claims:
            if claim.threads & threads and first < claim.stop and claim.first < stop:
                raise SimulationError(
                    f"element {max(first, claim.first)} of {self.name} is used before the wait "
                    "for the asynchronous instruction that writes it"
                )

    def get(self, strand: Strand, first: int, type: Type) -> Value:
        """Loads elements that are known to be in bounds."""
        if self.claims:
            self.check_idle(strand.active, first, first + type.count)
        self.loaded |= strand.active
        if self.unset:
            self.unset.read(strand, strand.active, range(first, first + type.count))
        return (self.data[first : first + type.count].T if type.shape else self.data[first]).copy()

    def set(self, strand: Strand, first: int, type: Type, value: Value) -> None:
        if self.claims:
            self.check_idle(strand.active, first, first + type.count)
        self.written |= strand.active
        if self.unset:
            self.unset.write(strand.active, range(first, first + type.count))
        lanes = strand.lanes
        if type.shape:
            self.data[first : first + type.count, lanes.selector] = lanes.take(value).T
        else:
            self.data[first, lanes.selector] = value[lanes.selector] if value.ndim else value

    def load(self, strand: Strand, offset: Value, type: Type, alignment: int) -> Value:
        where = self._bytes(strand, offset, type.size_bytes, "reads")
        self.loaded |= strand.active
        if self.unset:
            for threads, elements in self.unset.among(strand.lanes, where[0]):
                self.unset.read(strand, threads, elements)
        return strand.lanes.spread(from_bytes(self.data[..., None].view(np.uint8)[where], type))

    def store(self, strand: Strand, offset: Value, type: Type, alignment: int, value: Value) -> None:
        where = self._bytes(strand, offset, type.size_bytes, "writes")
        self.written |= strand.active
        if self.unset:
            for threads, elements in self.unset.among(strand.lanes, where[0]):
                self.unset.write(threads, elements)
        self.data[..., None].view(np.uint8)[where] = as_bytes(strand.lanes.take(value))

    def _bytes(self, strand: Strand, offset: Value, size: int, verb: str) -> tuple[np.ndarray, ...]:
        lanes = strand.lanes
        positions = self.locate(lanes, offset, size, 1, verb)[:, None] + np.arange(size)
        elements, within = np.divmod(positions, self.element_bytes)
        if self.claims:
            self.check_idle(strand.active, elements.min(), elements.max() + 1)
        return elements, lanes.numbers[:, None], within
