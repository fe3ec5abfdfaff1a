"""One block's `Sanitizer`, to which instructions report each access and each synchronisation."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Iterator
from typing import Protocol

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.hardware.lanes import lanes_of, lowest
from tilec.sim.hardware.memory import MemoryWindow, SharedMemory
from tilec.sim.sanitizer.agents import ATOMIC, TIME_SHIFT
from tilec.sim.sanitizer.clocks import GLOBAL_PROXY, HEARD, SHARED_PROXY, Clock, Clocks, join
from tilec.sim.sanitizer.flags import Flags, Sightings
from tilec.sim.sanitizer.fresh import FreshBytes
from tilec.sim.sanitizer.garbage import BlockInGrid, Reader
from tilec.sim.sanitizer.races import Access, Races, check_lanes_agree
from tilec.sim.sanitizer.shadows import READ, UPDATE, WIDEST_CELL_BYTES, WRITE, Shadow, SharedShadow
from tilec.sim.sanitizer.tensors import TensorShadow
from tilec.sim.sanitizer.trace import Trace


class Effect(enum.Enum):
    """What an atomic makes of the value that it finds."""

    REPLACES = enum.auto()
    #: It may set some bits and keep the others, as the store of a narrow element does.
    MERGES = enum.auto()
    ACCUMULATES = enum.auto()


class SanitizedBlock(BlockInGrid, Protocol):
    sanitizer: Sanitizer | None


class Strand(Reader, Protocol):
    """What the sanitizer needs to know of the warps that run an instruction."""

    #: The number of the step after the one that is running.
    next: int

    @property
    def block(self) -> SanitizedBlock: ...


class Sanitizer:
    def __init__(
        self,
        trace: Trace,
        index: tuple[int, ...],
        threads: int,
        shared: SharedMemory,
        blocks: int,
        rank: int,
        leader: Sanitizer | None,
    ) -> None:
        """For the block at `index`, which has `rank` among its cluster's `blocks`.

        `leader` is the sanitizer of rank 0, or None for that block itself.
        """
        self._trace, self._agents, self._threads = trace, trace.agents, threads
        self._history = history = trace.agents.add_block(index)
        self._clocks = clocks = Clocks(trace.agents, history, threads, blocks, rank)
        sightings = leader._flags.sightings if leader else Sightings()
        self._flags: Flags = Flags(trace.agents, history, clocks, trace.releases, sightings)
        self._races = Races(trace.agents, history, clocks, self._flags)
        first_of_cluster = history.first_agent - clocks.first
        self._shared = SharedShadow(shared, trace.agents, first_of_cluster, trace.shared_cell_bytes)
        self._engines: dict[tuple[str, Hashable], int] = {}
        self.garbage = trace.garbage

    def finish(self) -> None:
        self._trace.shared_cell_bytes = self._shared.cell_bytes

    # Synchronisation. A clock means the same in every block of a cluster.

    def release(self, threads: int, into: Clock | None = None) -> Clock:
        """What `threads` have done and heard of, joined with `into`."""
        return join(self._clocks.release(threads), into)

    def release_fenced(self, threads: int, into: Clock | None) -> Clock | None:
        """A relaxed arrival passes on only what came before a release fence."""
        return self._flags.released(threads, into)

    def acquire(self, threads: int, clock: Clock | None) -> None:
        if clock is not None:
            self._clocks.acquire(threads, clock)

    def converge(self, threads: int) -> None:
        """Synchronises those of `threads` that share a warp."""
        self._clocks.converge(threads)

    def fence(self, threads: int, releases: bool, acquires: bool, reaches_grid: bool = False) -> None:
        self._flags.fence(threads, releases, acquires, reaches_grid)

    def fence_proxy(self, threads: int, of_shared: bool, of_global: bool) -> None:
        rows = slice(GLOBAL_PROXY if of_global else SHARED_PROXY, SHARED_PROXY + of_shared)
        self._clocks.fence(threads, rows)

    def initialise_barrier(self, strand: Strand, thread: int, address: int) -> int:
        """Returns the record that its users must have heard of."""
        self._shared.initialise(np.arange(address, address + 8) // self._shared.cell_bytes, None)
        return self._history.tick(strand.next - 1) << TIME_SHIFT | self._history.first_agent + thread

    def use_barrier(self, threads: int, initialisation: int, name: str) -> None:
        """The barrier may be another block's."""
        numbers = lanes_of(threads, self._threads).numbers
        records = np.full(len(numbers), initialisation)
        if len(late := self._races.unheard(records, numbers)):
            raise SimulationError(
                f"race on {name}: thread {numbers[late[0]]} uses it, but nothing orders that after its "
                f"initialisation by {self._agents.describe(initialisation, self._history)}"
            )

    # Threads

    def read(
        self, strand: Strand, threads: np.ndarray, buffer: MemoryWindow, addresses: np.ndarray, size: int
    ) -> None:
        for access in self._accesses(strand, threads, buffer, addresses, size, False):
            self._races.check(access, "reads", WRITE, UPDATE)
            self._take_garbage(access)
            access.shadow.add(READ, access.cells, access.records)

    def write(
        self,
        strand: Strand,
        threads: np.ndarray,
        buffer: MemoryWindow,
        addresses: np.ndarray,
        rows: np.ndarray,
    ) -> None:
        for access in self._accesses(strand, threads, buffer, addresses, rows.shape[1], True):
            own = rows[access.part]
            self._overwrite(access, "writes", own)
            if np.count_nonzero(access.shadow.table(WRITE)[0][access.cells] != access.records):
                check_lanes_agree(access, own)

    def update(
        self,
        strand: Strand,
        threads: np.ndarray,
        buffer: MemoryWindow,
        addresses: np.ndarray,
        size: int,
        reads: bool,
        writes: bool,
        effect: Effect,
    ) -> None:
        """An atomic, which races only with plain accesses. It `reads` if its thread uses the old value."""
        for access in self._accesses(strand, threads, buffer, addresses, size, writes):
            shadow, cells = access.shadow, access.cells
            self._races.check(access, "updates" if writes else "reads", WRITE)
            if effect is Effect.ACCUMULATES:
                self._require_initialised(access)
            if reads or effect is not Effect.REPLACES:
                self._take_garbage(access)
            if writes:
                self._races.check(access, "updates", READ, is_atomic=True)
                self._prepare_write(access)
            if reads:
                # It has seen the earlier ones, so its thread may go on to reset a counter.
                shadow.forget(UPDATE, cells)
            shadow.add(UPDATE if writes else READ, cells, access.records | ATOMIC, replaces=reads and writes)
        if reads:
            self._flags.read(threads, addresses)
        if writes:
            self._flags.write(threads, addresses, is_global=not buffer.is_shared)

    # A thread's asynchronous copies, which even that thread has not heard of until they finish

    def start_copy(
        self, strand: Strand, threads: np.ndarray, buffer: MemoryWindow, addresses: np.ndarray, size: int
    ) -> int:
        """Reads global memory or writes shared memory. Returns the time."""
        first = self._agents.copiers
        for access in self._accesses(strand, threads, buffer, addresses, size, buffer.is_shared, first):
            if buffer.is_shared:
                self._overwrite(access, "writes")
            else:
                self._races.check(access, "reads", WRITE, UPDATE)
                self._take_garbage(access)
                access.shadow.add(READ, access.cells, access.records)
        return self._history.now

    def finish_copy(self, threads: int, time: int) -> None:
        self._clocks.copied[lanes_of(threads, self._threads).selector] = time

    def copies_so_far(self, threads: int) -> Clock:
        return self._clocks.copies_so_far(threads)

    # Engines. The strand that starts one may be in another block of the cluster.

    def engine(self, description: str, key: Hashable) -> int:
        if (description, key) not in self._engines:
            self._engines[description, key] = self._agents.add_engine(self._history, description)
        return self._engines[description, key]

    def engine_read(
        self,
        strand: Strand,
        issuers: int,
        engine: int,
        addresses: np.ndarray,
        size: int = WIDEST_CELL_BYTES,
        buffer: str | None = None,
    ) -> Clock:
        """Returns the clock that whoever sees the read finish acquires. Call it before reading."""
        for access in self._engine_accesses(strand, issuers, engine, addresses, size, buffer, False):
            access.races.check(access, "starts an asynchronous read of", WRITE, UPDATE)
            self._take_garbage(access)
            access.shadow.add(READ, access.cells, access.records, replaces=access.shadow is self._shared)
        return self.completion(engine)

    def engine_write(
        self,
        strand: Strand,
        issuers: int,
        engine: int,
        addresses: np.ndarray,
        rows: np.ndarray | None = None,
        buffer: str | None = None,
    ) -> Clock:
        """A write to shared memory needs no `rows`, since what is there is lost at once."""
        size = WIDEST_CELL_BYTES if rows is None else rows.shape[1]
        for access in self._engine_accesses(strand, issuers, engine, addresses, size, buffer, True):
            self._overwrite(access, "starts an asynchronous write to", rows)
        return self.completion(engine)

    def completion(self, engine: int) -> Clock:
        """The clock of the end of all that `engine` has started."""
        clock = self._clocks.empty()
        clock[HEARD, self._clocks.first + engine] = self._history.tick(0)
        return clock

    def is_input(self, address: int) -> bool:
        """Whether reads of the tensor at `address` need not be told."""
        return self._trace.tensors.is_input(address)

    # Accesses

    def _accesses(
        self,
        strand: Strand,
        threads: np.ndarray,
        buffer: MemoryWindow,
        addresses: np.ndarray,
        size: int,
        writes: bool,
        first_agent: int = 0,
    ) -> Iterator[Access]:
        # The threads may be those of another block of the cluster.
        history = _of(strand)._history
        stamp = history.tick(strand.next - 1) << TIME_SHIFT | history.first_agent + first_agent
        if buffer.is_shared or writes or buffer.address.ndim or not self.is_input(int(buffer.address)):
            for shadow, part in self._shadows(addresses, buffer.is_shared, writes):
                own, at = threads[part, None], addresses[part]
                records = own + (stamp - shadow.first_agent)
                yield Access(
                    strand,
                    _of(strand)._races,
                    shadow,
                    buffer.name,
                    at,
                    shadow.cells(at, size),
                    own,
                    records,
                    part,
                )

    def _engine_accesses(
        self,
        strand: Strand,
        issuers: int,
        engine: int,
        addresses: np.ndarray,
        size: int,
        buffer: str | None,
        writes: bool,
    ) -> Iterator[Access]:
        source, thread, addresses = _of(strand), lowest(issuers), addresses.ravel()
        # Each warp needs its own order, but they run in step, so the first speaks for all.
        heard = source.release(1 << thread)
        time = self._history.tick(strand.next - 1, source._history.first_agent + thread)
        stamp = time << TIME_SHIFT | self._history.first_agent + engine
        for shadow, _ in self._shadows(addresses, addresses[0] < len(self._shared.memory.bytes), writes):
            cells, records = shadow.cells(addresses, size), np.array([[stamp - shadow.first_agent]])
            yield Access(
                strand,
                source._races,
                shadow,
                buffer,
                addresses,
                cells,
                np.array([[thread]]),
                records,
                heard=heard,
            )

    def _shadows(
        self, addresses: np.ndarray, is_shared: bool, writes: bool
    ) -> Iterator[tuple[Shadow, slice | np.ndarray]]:
        if is_shared:
            return iter([(self._shared, slice(None))])
        return self._trace.tensors.shadows(addresses, writes)

    def _overwrite(self, access: Access, verb: str, rows: np.ndarray | None = None) -> None:
        access.races.check_write(access, verb, rows)
        self._prepare_write(access)
        access.shadow.table(WRITE)[0][access.cells] = access.records

    def _prepare_write(self, access: Access) -> None:
        if isinstance(shadow := access.shadow, TensorShadow):
            shadow.save(access.addresses, access.size_bytes, access.cells)
            if shadow.fresh:
                shadow.fresh.write(access.addresses, access.size_bytes)
        else:
            self._shared.initialise(access.cells, access.buffer)

    def _require_initialised(self, access: Access) -> None:
        if not isinstance(shadow := access.shadow, TensorShadow):
            is_unset = self._shared.uninitialised(access.cells, access.buffer)
        else:
            is_unset = shadow.fresh.unset(access.addresses, access.size_bytes) if shadow.fresh else None
        if is_unset is not None and (rows := is_unset.any(axis=1)).any():
            thread, element = access.element(int(rows.argmax()) * access.cells.shape[1])
            raise SimulationError(
                f"atomic on uninitialised memory: thread {thread} updates {element}, "
                "which nothing has written"
            )

    def _take_garbage(self, access: Access) -> None:
        shared = self._shared
        if isinstance(access.shadow, TensorShadow):
            if access.shadow.fresh:
                self._take_global_garbage(access, access.shadow.fresh)
        elif (is_unset := shared.uninitialised(access.cells, access.buffer)) is not None:
            positions = np.flatnonzero(is_unset)
            cells, firsts = np.unique(access.cells.ravel()[positions], return_index=True)
            due = self.garbage.take(access.strand, len(cells), lambda n: access.element(positions[firsts[n]]))
            shared.memory.bytes.reshape(-1, shared.cell_bytes)[cells[:due]] = self.garbage.byte
            shared.initialise(cells, access.buffer)

    def _take_global_garbage(self, access: Access, fresh: FreshBytes) -> None:
        rows, columns = np.nonzero(fresh.unset(access.addresses, access.size_bytes))
        if len(rows):
            addresses, firsts = np.unique(access.addresses[rows] + columns, return_index=True)
            positions = (rows * access.size_bytes + columns)[firsts] // access.shadow.cell_bytes
            due = self.garbage.take(access.strand, len(addresses), lambda n: access.element(positions[n]))
            fresh.take(addresses, due, self.garbage.byte)


def _of(strand: Strand) -> Sanitizer:
    assert strand.block.sanitizer is not None
    return strand.block.sanitizer
