"""Checks an access against the records of the earlier accesses to its bytes.

Two accesses, one of them a write, race unless the earlier happens before the later is made or issued. TMA and
the tensor cores work in the async proxy, so they also need a proxy fence after a thread's ordinary access.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.hardware.lanes import lanes_of, mask_of
from tilec.sim.sanitizer.agents import AGENT, ATOMIC, TIME_SHIFT, Agents, History
from tilec.sim.sanitizer.clocks import HEARD, Clock, Clocks
from tilec.sim.sanitizer.flags import Flags
from tilec.sim.sanitizer.garbage import Reader
from tilec.sim.sanitizer.shadows import READ, UPDATE, WRITE, Shadow, SharedShadow

# No clock reaches this.
_NEVER = 1 << 31


class Access(NamedTuple):
    """One instruction's access to one shadow. The arrays have a row for each address."""

    strand: Reader
    #: Those of the strand's own block, which need not be the one whose memory it accesses.
    races: Races
    shadow: Shadow
    buffer: str | None
    addresses: np.ndarray
    cells: np.ndarray
    #: Those that make it. An engine has one, which starts it and has `heard` that much.
    threads: np.ndarray
    records: np.ndarray
    #: Which of the instruction's addresses these are.
    part: slice | np.ndarray = slice(None)
    heard: Clock | None = None

    @property
    def size_bytes(self) -> int:
        return self.cells.shape[1] * self.shadow.cell_bytes

    def element(self, position: int) -> tuple[int, str]:
        """The thread and the element at a position among the cells."""
        row, column = divmod(int(position) % self.cells.size, self.cells.shape[1])
        address = int(self.addresses[row]) + column * self.shadow.cell_bytes
        return int(self.threads[row % len(self.threads), 0]), self.shadow.name_at(address, self.buffer)


class Races:
    """For the accesses that one block makes or starts."""

    def __init__(self, agents: Agents, history: History, clocks: Clocks, flags: Flags) -> None:
        self._agents, self._history, self._clocks, self._flags = agents, history, clocks, flags

    def check(self, access: Access, verb: str, *kinds: str, is_atomic: bool = False) -> None:
        """Raises unless `access` follows the earlier accesses of those `kinds`."""
        for kind, records in access.shadow.records(access.cells, *kinds):
            records = np.where(records & ATOMIC, 0, records) if is_atomic else records
            if (late := self._late(access, records)) is not None:
                raise self._fault(access, verb, kind, records, late[0])

    def check_write(self, access: Access, verb: str, rows: np.ndarray | None) -> None:
        """Agents may write the same value without order, as the replicas of an element do."""
        is_global = not isinstance(access.shadow, SharedShadow)
        for kind, records in access.shadow.records(access.cells, WRITE, UPDATE, READ):
            if (late := self._late(access, records)) is None:
                continue
            # Blocks that all store one result may also read it back.
            if rows is not None and (kind == WRITE or (kind == READ and is_global)):
                late = late[~self._repeats(access, rows, is_global).ravel()[late % access.cells.size]]
            if len(late):
                raise self._fault(access, verb, kind, records, late[0])

    def unheard(self, records: np.ndarray, threads: np.ndarray) -> np.ndarray:
        """The positions of those of `records` that the matching one of `threads` has not heard of."""
        agents, times = records & AGENT, records >> TIME_SHIFT
        own, copied = self._history.first_agent + threads, self._clocks.copied
        is_own_copy = (agents == own + self._agents.copiers) & (times <= copied[threads])
        if len(left := np.flatnonzero(~is_own_copy & (agents != own))):
            for lanes, clock in self._clocks.known_to(mask_of(np.bincount(threads[left]) > 0)):
                is_member = lanes_of(lanes, len(copied)).flags[threads[left]]
                left = left[~(is_member & self._flags.cover(clock, HEARD, agents[left], times[left]))]
                if not len(left):
                    break
        return left

    def _late(self, access: Access, records: np.ndarray) -> np.ndarray | None:
        """The positions of those of `records` that `access` may overtake, if there are any."""
        if (late := self._suspects(access, records)) is None:
            return None
        suspects = records.ravel()[late] + access.shadow.first_agent
        if access.heard is None:
            rows = late % access.cells.size // access.cells.shape[1]
            late = late[self.unheard(suspects, access.threads[rows, 0])]
        else:
            agents, times = suspects & AGENT, suspects >> TIME_SHIFT
            is_engine = agents % self._agents.per_block >= self._agents.engines
            is_fenced = is_engine | self._flags.cover(access.heard, access.shadow.proxy, agents, times)
            late = late[~(is_fenced & self._flags.cover(access.heard, HEARD, agents, times))]
        return late if len(late) else None

    def _suspects(self, access: Access, records: np.ndarray) -> np.ndarray | None:
        """Clears most records with a few NumPy calls, by one clock for each warp."""
        clocks, threads = self._clocks, access.threads
        times, columns = records >> TIME_SHIFT, records & AGENT
        if not isinstance(access.shadow, SharedShadow):
            if not np.count_nonzero(records):
                return None
            columns -= self._history.first_agent - clocks.first
            is_foreign = columns.view(np.uint64) >= clocks.columns
            times[is_foreign & (times > 0)], columns[is_foreign] = _NEVER, -1
        if access.heard is None:
            is_late = clocks.of_warps[threads // self._agents.warp_width, HEARD, columns] < times
            if np.count_nonzero(is_late):
                is_late &= columns != threads + clocks.first
        else:
            heard, fenced = access.heard[[HEARD, access.shadow.proxy]].reshape(2, -1, self._agents.per_block)
            ordinary = heard[:, : self._agents.engines]
            np.minimum(ordinary, fenced[:, : self._agents.engines], out=ordinary)
            is_late = heard.ravel()[columns] < times
        return np.flatnonzero(is_late) if np.count_nonzero(is_late) else None

    def _repeats(self, access: Access, rows: np.ndarray, is_global: bool) -> np.ndarray:
        """The cells that this launch has already given the same value."""
        shadow, cells = access.shadow, access.cells
        old = shadow.memory.read(access.addresses, rows.shape[1], shadow.cell_bytes)
        writes = shadow.table(WRITE)[0][cells]
        # Shared memory holds garbage while a copy is under way.
        is_there = is_global | ((writes & AGENT) % self._agents.per_block < self._agents.copiers)
        return (old == rows).reshape(*cells.shape, -1).all(axis=-1) & (writes != 0) & is_there

    def _fault(
        self, access: Access, verb: str, kind: str, records: np.ndarray, position: int
    ) -> SimulationError:
        record = records.ravel()[[position]] + access.shadow.first_agent
        thread, element = access.element(position)
        owner = int(access.records.flat[0]) + access.shadow.first_agent
        if (
            isinstance(access.shadow, SharedShadow)
            and (block := self._agents.history_of(owner)) is not self._history
        ):
            element += f" of block {block.index}"
        earlier = f"the {kind} by {self._agents.describe(int(record[0]), self._history)}"
        if access.heard is not None and self._flags.cover(
            access.heard, HEARD, record & AGENT, record >> TIME_SHIFT
        ):
            message = f"missing proxy fence: thread {thread} {verb} {element}, which may overtake {earlier}"
        else:
            message = f"race on {element}: thread {thread} {verb} it, but nothing orders that after {earlier}"
        return SimulationError(message)


def check_lanes_agree(access: Access, rows: np.ndarray) -> None:
    """For the threads that write one cell in one instruction."""
    cells, parts = access.cells.ravel(), rows.reshape(access.cells.size, -1)
    order = np.argsort(cells, kind="stable")
    clashes = (np.diff(cells[order]) == 0) & (parts[order[1:]] != parts[order[:-1]]).any(axis=1)
    if clashes.any():
        (first, element), (second, _) = map(access.element, order[clashes.argmax() :][:2])
        raise SimulationError(
            f"race on {element}: threads {first} and {second} write different values to one place"
        )
