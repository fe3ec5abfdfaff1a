"""Finds races in shared memory, and reads of bytes that nothing has written.

Every access is made by an *agent*, which is a thread or an asynchronous engine, at a time on one
clock. Each warp has a vector that says up to what time it has heard from each agent, and barriers
pass these vectors on. Two accesses to a byte, one of them a write, race unless they are by one
thread or the later one's warp has heard of the earlier.

A second vector says up to what time each agent's writes have also passed a proxy fence, which
engines need before they read what threads wrote.

In a cluster the vectors go on, after the block's own agents, to those of the blocks of the next ranks.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.lanes import groups, lanes_of, lowest
from tilec.sim.memory import SharedMemory
from tilec.sim.program import Program

if TYPE_CHECKING:
    from tilec.sim.block import Strand

#: What a release hands to an acquire: the two vectors.
Clock = np.ndarray

_HEARD, _FENCED = 0, 1
_MAX_ENGINES = 256
_UNFINISHED = 2**31 - 1

# An access is recorded as one integer, so that one NumPy call stores it. Zero is no access.
_TIME_SHIFT, _STEP_SHIFT, _ATOMIC, _AGENT = 32, 12, 1 << 11, (1 << 11) - 1


def _join(clocks: dict[int, Clock], key: int, clock: Clock | None) -> None:
    if clock is not None:
        clocks[key] = np.maximum(clock, clocks.get(key, clock))


class Sanitizer:
    def __init__(self, memory: SharedMemory, program: Program, warp_width: int, blocks: int = 1) -> None:
        self._memory = memory
        self._program = program
        self._warp_width = warp_width
        self._threads = program.threads
        self._warps = -(-program.threads // warp_width)
        self._now = 1
        self._clocks = np.zeros((self._warps, 2, blocks * (program.threads + _MAX_ENGINES)), np.int32)
        self._engines: dict[tuple[str, Hashable], int] = {}
        # Records are kept for cells, which are as wide as the narrowest access so far.
        self._cell_bytes = 16
        self._writes = np.zeros(len(memory.bytes) // 16, np.int64)
        #: The last read of each cell, in a row for each warp and then for each engine that reads.
        self._reads = np.zeros((self._warps, len(self._writes)), np.int64)
        self._engine_rows: dict[int, int] = {}
        #: For each warp, what its last release fence passes on, and what its next acquire fence will learn.
        self._released: dict[int, Clock] = {}
        self._observed: dict[int, Clock] = {}
        #: What atomic writes have left at each address.
        self._signals: dict[int, Clock] = {}

    # Synchronisation

    def _warps_of(self, threads: int) -> np.ndarray:
        numbers = lanes_of(threads, self._threads).numbers
        return np.flatnonzero(np.bincount(numbers // self._warp_width))

    def release(self, threads: int, into: Clock | None = None) -> Clock:
        """What `threads` have done and heard of, joined with `into`."""
        clock = self._clocks[self._warps_of(threads)].max(axis=0)
        clock[_HEARD, lanes_of(threads, self._threads).numbers] = self._now
        self._now += 1
        return clock if into is None else np.maximum(clock, into)

    def acquire(self, threads: int, clock: Clock | None) -> None:
        if clock is not None:
            warps = self._warps_of(threads)
            self._clocks[warps] = np.maximum(self._clocks[warps], clock)

    def received(self, clock: Clock, ranks_on: int) -> Clock:
        """The `clock` of the block whose rank is `ranks_on` more, as this block numbers the agents."""
        return np.roll(clock, ranks_on * (self._threads + _MAX_ENGINES), axis=-1)

    def converge(self, threads: int) -> None:
        """Synchronises those of `threads` that share a warp."""
        numbers = lanes_of(threads, self._threads).numbers
        self._clocks[numbers // self._warp_width, _HEARD, numbers] = self._now
        self._now += 1

    def fence(self, threads: int, releases: bool, acquires: bool) -> None:
        """A release before an atomic write orders what follows an acquire after an atomic read of it."""
        for members in (group & threads for group in groups(threads, self._warp_width)):
            warp = lowest(members) // self._warp_width
            if acquires:
                self.acquire(members, self._observed.get(warp))
            if releases:
                self._released[warp] = self.release(members)

    def signal(self, threads: np.ndarray, addresses: np.ndarray, writes: bool) -> None:
        """Passes on the clocks of fences, at an atomic access."""
        if not self._released:
            return
        for warp, address in dict.fromkeys(zip(threads // self._warp_width, addresses, strict=True)):
            _join(self._observed, warp, self._signals.get(address))
            if writes:
                _join(self._signals, address, self._released.get(warp))

    def fence_proxy(self, threads: int) -> None:
        warps, numbers = self._warps_of(threads), lanes_of(threads, self._threads).numbers
        self._clocks[warps, _FENCED] = self._clocks[warps].max(axis=1)
        self._clocks[numbers // self._warp_width, _FENCED, numbers] = self._now
        self._now += 1

    # Threads

    def read(
        self,
        strand: Strand,
        threads: np.ndarray,
        addresses: np.ndarray,
        size: int,
        name: str,
        may_be_padding: bool = False,
    ) -> None:
        """Matrix instructions read whole tiles, whose padding `may_be_padding` allows to be unwritten."""
        cells, threads = self._cells(addresses, size), threads[:, None]
        writes = self._writes[cells]
        if not may_be_padding:
            self._check_written(writes, threads, cells, name)
        self._check(writes, threads, cells, "reads", "write", name)
        self._reads[threads // self._warp_width, cells] = self._record(strand, threads)

    def write(
        self, strand: Strand, threads: np.ndarray, addresses: np.ndarray, rows: np.ndarray, name: str
    ) -> None:
        """Threads may write the same value without order, as replicas of an element do."""
        cells, threads = self._cells(addresses, rows.shape[1]), threads[:, None]
        new = rows.reshape(*cells.shape, -1)
        writes = self._writes[cells]
        is_same = (self._memory.bytes.reshape(-1, self._cell_bytes)[cells] == new).all(axis=-1)
        is_same &= writes >> _TIME_SHIFT != _UNFINISHED
        self._check(np.where(is_same, 0, writes), threads, cells, "writes", "write", name)
        self._check(self._reads[:, cells], threads, cells, "writes", "read", name)
        self._writes[cells] = records = self._record(strand, threads)
        if (self._writes[cells] != records).any():
            order = np.argsort(addresses, kind="stable")
            clashes = (np.diff(addresses[order]) == 0) & (rows[order][1:] != rows[order][:-1]).any(axis=1)
            if clashes.any():
                first, second = threads[order[clashes.argmax() :][:2], 0]
                raise SimulationError(
                    f"race on {name}: threads {first} and {second} write different values to one place"
                )

    def update(
        self, strand: Strand, threads: np.ndarray, addresses: np.ndarray, size: int, name: str
    ) -> None:
        """An atomic, which races only with plain accesses."""
        cells, threads = self._cells(addresses, size), threads[:, None]
        writes = self._writes[cells]
        self._check(np.where(writes & _ATOMIC, 0, writes), threads, cells, "updates", "write", name)
        self._check(self._reads[:, cells], threads, cells, "updates", "read", name)
        self._writes[cells] = self._record(strand, threads) | _ATOMIC

    def start_write(
        self, strand: Strand, threads: np.ndarray, addresses: np.ndarray, size: int, name: str
    ) -> None:
        """A thread's asynchronous write, which even that thread may not touch before `finish_write`."""
        cells, threads = self._cells(addresses, size), threads[:, None]
        self._check(self._writes[cells], threads, cells, "writes", "write", name)
        self._check(self._reads[:, cells], threads, cells, "writes", "read", name)
        self._writes[cells] = self._record(strand, threads, _UNFINISHED)

    def finish_write(self, addresses: np.ndarray, size: int) -> None:
        cells = self._cells(addresses, size)
        self._writes[cells] = self._writes[cells] & ((1 << _TIME_SHIFT) - 1) | self._now << _TIME_SHIFT

    # Engines. Each finishes its accesses in order, and these are of 16 aligned bytes.

    def engine(self, description: str, key: Hashable) -> int:
        engine = self._engines.setdefault((description, key), len(self._engines))
        # Engines that share a number can hide a race, but cannot invent one.
        return self._threads + engine % _MAX_ENGINES

    def engine_read(self, strand: Strand, issuers: int, engine: int, addresses: np.ndarray) -> Clock:
        """Returns the clock that whoever sees the read finish acquires."""
        cells, thread = self._cells(addresses.ravel(), 16), np.array([[lowest(issuers)]])
        self._check(self._writes[cells], thread, cells, "starts an asynchronous read of", "write", None)
        return self._engine_read(strand, self._clocks[lowest(issuers) // self._warp_width], engine, cells)

    def remote_read(self, strand: Strand, heard: Clock, engine: int, addresses: np.ndarray) -> Clock:
        """An engine's read that another block starts, which has `heard` that much."""
        cells = self._cells(addresses.ravel(), 16)
        self._check_remote(self._writes[cells], heard, cells, "the tensor cores read it", "write")
        return self._engine_read(strand, heard, engine, cells)

    def _engine_read(self, strand: Strand, heard: Clock, engine: int, cells: np.ndarray) -> Clock:
        writes = self._writes[cells]
        agents = writes & _AGENT
        fenced = heard[_FENCED, agents]
        is_unfenced = (agents < self._threads) & (fenced < writes >> _TIME_SHIFT)
        if is_unfenced.any():
            record, name = writes[is_unfenced][0], self._name(cells[is_unfenced][0], None)
            raise SimulationError(
                f"missing proxy fence: an asynchronous read of {name} may not see the "
                f"{self._describe(record, 'write')}"
            )
        if engine not in self._engine_rows:
            self._engine_rows[engine] = len(self._reads)
            self._reads = np.vstack([self._reads, np.zeros_like(self._writes)])
        self._reads[self._engine_rows[engine], cells] = self._record(strand, engine)
        return self.completion(engine)

    def engine_write(self, strand: Strand, issuer: int, engine: int, addresses: np.ndarray) -> Clock:
        cells, thread = self._cells(addresses.ravel(), 16), np.array([[lowest(issuer)]])
        self._check(self._writes[cells], thread, cells, "starts an asynchronous write to", "write", None)
        self._check(self._reads[:, cells], thread, cells, "starts an asynchronous write to", "read", None)
        self._writes[cells] = self._record(strand, engine)
        return self.completion(engine)

    def multicast_write(self, strand: Strand, heard: Clock, engine: int, addresses: np.ndarray) -> Clock:
        """An engine's write that another block starts, which has `heard` that much."""
        cells = self._cells(addresses.ravel(), 16)
        self._check_remote(self._writes[cells], heard, cells, "a multicast writes it", "write")
        self._check_remote(self._reads[:, cells], heard, cells, "a multicast writes it", "read")
        self._writes[cells] = self._record(strand, engine)
        return self.completion(engine)

    def completion(self, engine: int) -> Clock:
        """The clock that says only that `engine` has finished all that it has started."""
        clock = np.zeros_like(self._clocks[0])
        clock[_HEARD, engine] = self._now
        self._now += 1
        return clock

    # Records

    def _cells(self, addresses: np.ndarray, size: int) -> np.ndarray:
        """A row of cells for each address."""
        bits = int(np.bitwise_or.reduce(addresses)) | size | self._cell_bytes
        if (parts := self._cell_bytes // (bits & -bits)) > 1:
            self._cell_bytes //= parts
            self._writes, self._reads = self._writes.repeat(parts), self._reads.repeat(parts, axis=1)
        return (addresses // self._cell_bytes)[:, None] + np.arange(size // self._cell_bytes)

    def _record(self, strand: Strand, agents: np.ndarray | int, time: int | None = None) -> np.ndarray | int:
        return agents | ((time or self._now) << _TIME_SHIFT | (strand.next - 1) << _STEP_SHIFT)

    def _check(
        self,
        records: np.ndarray,
        threads: np.ndarray,
        cells: np.ndarray,
        verb: str,
        noun: str,
        name: str | None,
    ) -> None:
        """Raises unless each of `records` happened before what the matching one of `threads` does now."""
        agents, times = records & _AGENT, records >> _TIME_SHIFT
        is_race = self._clocks[threads // self._warp_width, _HEARD, agents] < times
        if is_race.any() and (is_race := is_race & ((agents != threads) | (times == _UNFINISHED))).any():
            record, thread, cell = (
                np.broadcast_to(x, is_race.shape)[is_race][0] for x in (records, threads, cells)
            )
            raise SimulationError(
                f"race on {self._name(cell, name)}: thread {thread} {verb} it, but nothing orders that "
                f"after the {self._describe(record, noun)}"
            )

    def _check_remote(
        self, records: np.ndarray, heard: Clock, cells: np.ndarray, act: str, noun: str
    ) -> None:
        if (is_race := heard[_HEARD, records & _AGENT] < records >> _TIME_SHIFT).any():
            name = self._name(np.broadcast_to(cells, is_race.shape)[is_race][0], None)
            raise SimulationError(
                f"race on {name}: {act} in another block, but nothing orders that "
                f"after the {self._describe(records[is_race][0], noun)} there"
            )

    def _check_written(self, writes: np.ndarray, threads: np.ndarray, cells: np.ndarray, name: str) -> None:
        if not writes.all():
            thread = np.broadcast_to(threads, cells.shape)[writes == 0][0]
            raise SimulationError(
                f"uninitialised read: thread {thread} reads bytes of {name} that nothing wrote"
            )

    def _name(self, cell: int, name: str | None) -> str:
        return name or self._memory.name_at(cell * self._cell_bytes)

    def _describe(self, record: int, noun: str) -> str:
        agent, step = record & _AGENT, record % (1 << _TIME_SHIFT) >> _STEP_SHIFT
        who = f"thread {agent}" if agent < self._threads else list(self._engines)[agent - self._threads][0]
        state = "unfinished " if record >> _TIME_SHIFT == _UNFINISHED else ""
        return f"{state}{noun} by {who} at {self._program.line(step) or 'an unknown line'}"
