"""The records of global memory, and the old values that let a launch be undone."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator

import numpy as np

from tilec._mlir import ir
from tilec.plan import Allocation
from tilec.sim.hardware.memory import GlobalMemory
from tilec.sim.sanitizer.agents import Agents
from tilec.sim.sanitizer.clocks import GLOBAL_PROXY
from tilec.sim.sanitizer.fresh import Fresh, FreshBytes
from tilec.sim.sanitizer.shadows import UPDATE, WIDEST_CELL_BYTES, WRITE, Shadow

_PAGE_BITS = 10

# An op that is in neither of these may write, or may pass the address on.
_READERS = {
    "memref.load", "vector.load", "llvm.load", "nvgpu.device_async_copy", "nvvm.prefetch",
    "nvvm.cp.async.bulk.tensor.shared.cluster.global", "amdgpu.raw_buffer_load", "rocdl.raw.ptr.buffer.load",
}  # fmt: skip
_ALIASES = {
    "tile.memref_at", "tile.address_of", "llvm.inttoptr", "llvm.addrspacecast", "memref.cast",
    "memref.reinterpret_cast", "rocdl.make.buffer.rsrc",
}  # fmt: skip


def is_only_read(pointer: ir.Value) -> bool:
    users = (use.owner for use in pointer.uses)
    return all(op.name in _READERS or (op.name in _ALIASES and is_only_read(op.result)) for op in users)


class TensorShadow(Shadow):
    """For a run of allocations that overlap. Only the pages that a launch touches take room."""

    proxy = GLOBAL_PROXY

    def __init__(self, tensors: Tensors, agents: Agents, start: int, stop: int) -> None:
        super().__init__(tensors.memory, agents, 0, WIDEST_CELL_BYTES, 0)
        self._tensors, self._start = tensors, start & -WIDEST_CELL_BYTES
        #: None unless the call allocated it, and earlier launches have left some of it unwritten.
        self.fresh = tensors.fresh.get(start)
        #: Where each page's cells are. The first place is not used.
        self._places = np.zeros((stop - self._start >> _PAGE_BITS) + 1, np.int64)
        self._used = 1

    def _positions(self, addresses: np.ndarray) -> np.ndarray:
        offsets, shift = addresses - self._start, self.cell_bytes.bit_length() - 1
        pages = offsets >> _PAGE_BITS
        if not (places := self._places[pages]).all():
            self._place(np.unique(pages[places == 0]))
            places = self._places[pages]
        return (places << _PAGE_BITS | offsets & (1 << _PAGE_BITS) - 1) >> shift

    def _place(self, pages: np.ndarray) -> None:
        self._places[pages] = np.arange(self._used, self._used + len(pages))
        self._used += len(pages)
        if (needed := (self._used << _PAGE_BITS) // self.cell_bytes) > self.cell_count:
            self.cell_count = 2 * needed
            for key, table in self.tables.items():
                self.tables[key] = np.zeros((len(table), self.cell_count), np.int64)
                self.tables[key][:, : table.shape[1]] = table

    def _rows(self, agents: np.ndarray) -> tuple[np.ndarray | int, int]:
        return 0, 1

    def _displaced_rows(self, old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, int]:
        warp, block = self.agents.warp_width, self.agents.per_block
        return (old // warp != new // warp).astype(np.int64) + (old // block != new // block), 3

    def name_at(self, address: int, buffer: str | None) -> str:
        if buffer and self.fresh and not self.fresh.allocation.is_output:
            return f"{buffer} at byte {address - self.fresh.allocation.address}"  # Scratch has no other name.
        return self._tensors.memory.element_at(address, buffer)

    def save(self, addresses: np.ndarray, size: int, cells: np.ndarray) -> None:
        """Keeps what is about to be overwritten for the first time."""
        is_first = np.ones(cells.shape, np.bool_)
        for _, records in self.records(cells, WRITE, UPDATE):
            is_first &= records[0] == 0
        if np.count_nonzero(is_first):
            self._tensors.originals.append((addresses, self.memory.read(addresses, size, self.cell_bytes)))


class Tensors:
    def __init__(
        self,
        memory: GlobalMemory,
        agents: Agents,
        pointers: Iterable[tuple[int, bool]],
        allocations: Iterable[Allocation],
    ) -> None:
        """`pointers` has each of the kernel's arguments that may be one, and whether it is only read."""
        self.memory, self._agents = memory, agents
        self._runs = memory.runs()
        self._starts = [start for start, _ in self._runs]
        self._shadows: dict[int, TensorShadow] = {}
        #: By its address. Such an allocation is a run of its own.
        self.fresh = {
            each.address: FreshBytes(each)
            for each in allocations
            if isinstance(each, Fresh) and not each.is_written.all()
        }
        found = [(self._run_at(at), is_read) for at, is_read in pointers if memory.room(np.int64(at))]
        #: The runs whose reads need no record. If one is written all the same, records begin then.
        self._inputs = {run for run, _ in found} - {run for run, is_read in found if not is_read}
        self._inputs -= set(map(self._run_at, self.fresh))
        #: Addresses, and a row of bytes for each. Written back in reverse order, they undo the launch.
        self.originals: list[tuple[np.ndarray, np.ndarray]] = []

    def _run_at(self, address: int) -> int:
        return bisect.bisect_right(self._starts, address) - 1

    def wipe(self) -> None:
        """Takes the garbage of a replay out of what is still unwritten."""
        for each in self.fresh.values():
            each.wipe()

    def is_input(self, address: int) -> bool:
        return self._run_at(address) in self._inputs

    def shadows(self, addresses: np.ndarray, writes: bool) -> Iterator[tuple[Shadow, slice | np.ndarray]]:
        """Each shadow that an access has to be recorded in, and which of its addresses lie there."""
        first, last = self._run_at(int(addresses.min())), self._run_at(int(addresses.max()))
        for run in range(first, last + 1):
            start, stop = self._runs[run]
            part = slice(None) if first == last else np.flatnonzero((addresses >= start) & (addresses < stop))
            if len(addresses[part]) and (writes or run not in self._inputs):
                if run not in self._shadows:
                    self._inputs.discard(run)
                    self._shadows[run] = TensorShadow(self, self._agents, start, stop)
                yield self._shadows[run], part

    def last_write(self, address: int) -> int:
        """Its record, or zero."""
        if (shadow := self._shadows.get(self._run_at(address))) is None:
            return 0
        cells = shadow.cells(np.array([address & -shadow.cell_bytes]), shadow.cell_bytes)
        return max((int(records[0, 0, 0]) for _, records in shadow.records(cells, WRITE, UPDATE)), default=0)
