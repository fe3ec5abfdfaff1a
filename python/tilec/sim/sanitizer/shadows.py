"""Shadow memory: the records of the latest accesses to each part of a memory.

Records are kept for *cells*, which are as wide as the narrowest access so far. A cell has one last write.
Reads do not conflict with each other, and nor do atomics, so a later write must be ordered after many of
them. To bound their number, a new record moves the old one to a row chosen by the distance between their
agents: another lane, another warp or another block. So whichever barrier is missing, some record shows it.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from tilec.sim.hardware.memory import Memory, SharedMemory
from tilec.sim.sanitizer.agents import AGENT, Agents
from tilec.sim.sanitizer.clocks import SHARED_PROXY

#: The kinds of access, as reports name them.
WRITE, READ, UPDATE = "write", "read", "atomic"

WIDEST_CELL_BYTES = 16

# Shared memory also has a table of the buffer that each cell was last written as.
_OWNER, _NONE, _ANY = "owner", 0, -1


class Shadow(ABC):
    #: The row of a clock that an engine needs before it touches what a thread did.
    proxy: int

    def __init__(self, memory: Memory, agents: Agents, first_agent: int, cell_bytes: int, cells: int) -> None:
        self.memory, self.agents = memory, agents
        #: The records number the agents from this one on.
        self.first_agent = first_agent
        self.cell_bytes, self.cell_count = cell_bytes, cells
        #: Each has a column for each cell, and is made when it is first needed.
        self.tables: dict[tuple[str, bool], np.ndarray] = {}

    @abstractmethod
    def _positions(self, addresses: np.ndarray) -> np.ndarray:
        """The cell at each address."""

    @abstractmethod
    def _rows(self, agents: np.ndarray) -> tuple[np.ndarray | int, int]:
        """The row for the latest access of each of `agents`, and the number of such rows."""

    @abstractmethod
    def _displaced_rows(self, old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, int]:
        """Likewise for the agents `old`, whose records those of `new` have displaced."""

    @abstractmethod
    def name_at(self, address: int, buffer: str | None) -> str:
        """The element that an access to `buffer` finds there."""

    def cells(self, addresses: np.ndarray, size: int) -> np.ndarray:
        """A row of cells for each address."""
        bits = int(np.bitwise_or.reduce(addresses)) | size | self.cell_bytes
        if (parts := self.cell_bytes // (bits & -bits)) > 1:
            self.cell_bytes //= parts
            self.cell_count *= parts
            self.tables = {key: table.repeat(parts, axis=1) for key, table in self.tables.items()}
        if size == self.cell_bytes:
            return self._positions(addresses[:, None])
        return self._positions(addresses[:, None] + np.arange(0, size, self.cell_bytes))

    def table(self, kind: str, rows: int = 1, is_displaced: bool = False) -> np.ndarray:
        table = self.tables.get((kind, is_displaced))
        if table is None or len(table) < rows:
            grown = self.tables[kind, is_displaced] = np.zeros((rows, self.cell_count), np.int64)
            if table is not None:
                grown[: len(table)] = table
            return grown
        return table

    def records(self, cells: np.ndarray, *kinds: str) -> Iterator[tuple[str, np.ndarray]]:
        """Each array has a further axis in front of those of `cells`."""
        for (kind, _), table in self.tables.items():
            if kind in kinds:
                yield kind, table.take(cells, axis=1)

    def add(self, kind: str, cells: np.ndarray, records: np.ndarray, replaces: bool = False) -> None:
        """Adds reads or atomics. One that `replaces` stands for the last one in its row too."""
        rows, count = self._rows(records & AGENT)
        latest, where = self.table(kind, count).reshape(-1), cells + rows * self.cell_count
        if replaces:
            latest[where] = records
            return
        before = latest[where]
        latest[where] = records
        after = latest[where]
        # Of the lanes that touch a cell at once, all but one displace each other.
        for old in (before, np.broadcast_to(records, cells.shape)):
            is_lost = np.logical_and((old ^ after) & AGENT, old)
            if np.count_nonzero(is_lost):
                lost = old[is_lost]
                rows, count = self._displaced_rows(lost & AGENT, after[is_lost] & AGENT)
                self.table(kind, count, is_displaced=True)[rows, cells[is_lost]] = lost

    def forget(self, kind: str, cells: np.ndarray) -> None:
        for (its_kind, _), table in self.tables.items():
            if its_kind == kind:
                table[:, cells] = 0


class SharedShadow(Shadow):
    """It is small enough to give each warp and each engine a row."""

    memory: SharedMemory
    proxy = SHARED_PROXY

    def __init__(self, memory: SharedMemory, agents: Agents, first_agent: int, cell_bytes: int) -> None:
        super().__init__(memory, agents, first_agent, cell_bytes, len(memory.bytes) // cell_bytes)
        self._engine_rows: dict[int, int] = {}
        self._warps = agents.copiers // agents.warp_width
        self._owners: dict[str, int] = {}

    def _positions(self, addresses: np.ndarray) -> np.ndarray:
        return addresses >> self.cell_bytes.bit_length() - 1

    def _rows(self, agents: np.ndarray) -> tuple[np.ndarray | int, int]:
        if (agent := int(agents.flat[0]) % self.agents.per_block) < self.agents.engines:
            return agents % self.agents.per_block // self.agents.warp_width, self._warps
        row = self._warps + self._engine_rows.setdefault(agent, len(self._engine_rows))
        return row, row + 1

    def _displaced_rows(self, old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, int]:
        return old % self.agents.per_block // self.agents.warp_width, self._warps

    def name_at(self, address: int, buffer: str | None) -> str:
        owner = self.table(_OWNER)[0, address // self.cell_bytes]
        return self.memory.element_at(
            address, buffer or (list(self._owners)[owner - 1] if owner > 0 else None)
        )

    def _owner(self, buffer: str | None) -> int:
        if buffer is None or buffer not in self.memory.views:
            return _ANY
        return self._owners.setdefault(buffer, len(self._owners) + 1)

    def initialise(self, cells: np.ndarray, buffer: str | None) -> None:
        self.table(_OWNER)[0][cells] = self._owner(buffer)

    def uninitialised(self, cells: np.ndarray, buffer: str | None) -> np.ndarray | None:
        """Which of `cells` are, if any. What an earlier buffer left in the same bytes does not count."""
        owners, owner = self.table(_OWNER)[0][cells], self._owner(buffer)
        is_unset = owners == _NONE if owner == _ANY else (owners != owner) & (owners != _ANY)
        return is_unset if np.count_nonzero(is_unset) else None
