"""Checks each access of a block against the earlier ones to its bytes.

Two accesses, one of them a write, race unless the thread that makes or starts the later one has heard of the
earlier. An engine has another *proxy* than threads do, so it also needs a fence after their accesses.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.lanes import lanes_of, lowest, mask_of
from tilec.sim.memory import Buffer
from tilec.sim.sanitizer.agents import AGENT, ATOMIC, TIME_SHIFT
from tilec.sim.sanitizer.clocks import GLOBAL_PROXY, HEARD, SHARED_PROXY, Clock, Clocks, join
from tilec.sim.sanitizer.flags import Flags, Sightings
from tilec.sim.sanitizer.shadows import READ, UPDATE, WIDEST_CELL_BYTES, WRITE, Shadow, SharedShadow
from tilec.sim.sanitizer.tensors import TensorShadow
from tilec.sim.sanitizer.trace import Trace

if TYPE_CHECKING:
    from tilec.sim.block import Block, Strand


class _Access(NamedTuple):
    """One instruction's access to one shadow. The arrays have a row for each address."""

    strand: Strand
    shadow: Shadow
    buffer: str | None
    addresses: np.ndarray
    cells: np.ndarray
    #: Those that make it. An engine has one, which has `heard` that much.
    threads: np.ndarray
    records: np.ndarray
    part: slice | np.ndarray = slice(None)
    heard: Clock | None = None

    def element(self, position: int) -> tuple[int, str]:
        """The thread and the element at a position among the cells."""
        row, column = divmod(int(position) % self.cells.size, self.cells.shape[1])
        address = int(self.addresses[row]) + column * self.shadow.cell_bytes
        return int(self.threads[row % len(self.threads), 0]), self.shadow.name_at(address, self.buffer)


class Sanitizer:
    def __init__(self, block: Block, trace: Trace, blocks: int) -> None:
        self._trace, self._agents, self._threads = trace, trace.agents, block.threads
        self._history = history = trace.agents.add_block(block.index)
        self._clocks = clocks = Clocks(trace.agents, history, block.threads, blocks, block.rank)
        #: The number of the agent in a clock's first column.
        self._cluster = history.first_agent - clocks.first
        leader = block.cluster[0].sanitizer if block.rank else None
        sightings = leader._flags.sightings if leader else Sightings()
        self._flags: Flags = Flags(trace.agents, history, clocks, trace.releases, sightings)
        self._shared = SharedShadow(block.shared, trace.agents, self._cluster, trace.shared_cell_bytes)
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
        if len(late := self._unheard(records, numbers)):
            raise SimulationError(
                f"race on {name}: thread {numbers[late[0]]} uses it, but nothing orders that after its "
                f"initialisation by {self._agents.describe(initialisation, self._history)}"
            )

    # Threads

    def read(
        self, strand: Strand, threads: np.ndarray, buffer: Buffer, addresses: np.ndarray, size: int
    ) -> None:
        for access in self._accesses(strand, threads, buffer, addresses, size, False):
            self._check(access, "reads", WRITE, UPDATE)
            self._take_garbage(access)
            access.shadow.add(READ, access.cells, access.records)

    def write(
        self, strand: Strand, threads: np.ndarray, buffer: Buffer, addresses: np.ndarray, rows: np.ndarray
    ) -> None:
        for access in self._accesses(strand, threads, buffer, addresses, rows.shape[1], True):
            own = rows[access.part]
            self._overwrite(access, "writes", own)
            if np.count_nonzero(access.shadow.table(WRITE)[0][access.cells] != access.records):
                self._check_lanes_agree(access, own)

    def update(
        self,
        strand: Strand,
        threads: np.ndarray,
        buffer: Buffer,
        addresses: np.ndarray,
        size: int,
        reads: bool,
        writes: bool,
    ) -> None:
        """An atomic, which races only with plain accesses. It `reads` if its thread uses the old value."""
        for access in self._accesses(strand, threads, buffer, addresses, size, writes):
            shadow, cells = access.shadow, access.cells
            self._check(access, "updates" if writes else "reads", WRITE)
            self._take_garbage(access)
            if writes:
                self._check(access, "updates", READ, is_atomic=True)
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
        self, strand: Strand, threads: np.ndarray, buffer: Buffer, addresses: np.ndarray, size: int
    ) -> int:
        """Reads global memory or writes shared memory. Returns the time."""
        first = self._agents.copiers
        for access in self._accesses(strand, threads, buffer, addresses, size, buffer.is_shared, first):
            if buffer.is_shared:
                self._overwrite(access, "writes")
            else:
                self._check(access, "reads", WRITE, UPDATE)
                access.shadow.add(READ, access.cells, access.records)
        return self._history.now

    def finish_copy(self, threads: int, time: int) -> None:
        self._clocks.copied[lanes_of(threads, self._threads).selector] = time

    def copies_so_far(self, threads: int) -> Clock:
        return self._clocks.copies_so_far(threads)

    # Engines. The strand that starts one may be in another block of the cluster.

    def engine(self, description: str, key: Hashable) -> int:
        return self._agents.engine(self._history, description, key)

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
            self._check(access, "starts an asynchronous read of", WRITE, UPDATE)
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
        buffer: Buffer,
        addresses: np.ndarray,
        size: int,
        writes: bool,
        first_agent: int = 0,
    ) -> Iterator[_Access]:
        stamp = self._history.tick(strand.next - 1) << TIME_SHIFT | self._history.first_agent + first_agent
        if buffer.is_shared or writes or buffer.address.ndim or not self.is_input(int(buffer.address)):
            for shadow, part in self._shadows(addresses, buffer.is_shared, writes):
                own, at = threads[part, None], addresses[part]
                records = own + (stamp - shadow.first_agent)
                yield _Access(strand, shadow, buffer.name, at, shadow.cells(at, size), own, records, part)

    def _engine_accesses(
        self,
        strand: Strand,
        issuers: int,
        engine: int,
        addresses: np.ndarray,
        size: int,
        buffer: str | None,
        writes: bool,
    ) -> Iterator[_Access]:
        source, thread, addresses = strand.block.sanitizer, lowest(issuers), addresses.ravel()
        assert source is not None
        # Each warp needs its own order, but they run in step, so the first speaks for all.
        heard = source.release(1 << thread)
        time = self._history.tick(strand.next - 1, source._history.first_agent + thread)
        stamp = time << TIME_SHIFT | self._history.first_agent + engine
        for shadow, _ in self._shadows(addresses, addresses[0] < len(self._shared.memory.bytes), writes):
            cells, records = shadow.cells(addresses, size), np.array([[stamp - shadow.first_agent]])
            yield _Access(
                strand, shadow, buffer, addresses, cells, np.array([[thread]]), records, heard=heard
            )

    def _shadows(
        self, addresses: np.ndarray, is_shared: bool, writes: bool
    ) -> Iterator[tuple[Shadow, slice | np.ndarray]]:
        return (
            iter([(self._shared, slice(None))])
            if is_shared
            else self._trace.tensors.shadows(addresses, writes)
        )

    def _overwrite(self, access: _Access, verb: str, rows: np.ndarray | None = None) -> None:
        """Agents may write the same value without order, as the replicas of an element do."""
        shadow, cells = access.shadow, access.cells
        for kind, records in shadow.records(cells, WRITE, UPDATE, READ):
            if (late := self._late(access, records)) is None:
                continue
            # Blocks that all store one result may also read it back.
            if rows is not None and (kind == WRITE or (kind == READ and shadow is not self._shared)):
                late = late[~self._repeats(access, rows).ravel()[late % cells.size]]
            if len(late):
                raise self._fault(access, verb, kind, records, late[0])
        self._prepare_write(access)
        shadow.table(WRITE)[0][cells] = access.records

    def _repeats(self, access: _Access, rows: np.ndarray) -> np.ndarray:
        """The cells that this launch has already given the same value."""
        shadow, cells = access.shadow, access.cells
        old = shadow.memory.read(access.addresses, rows.shape[1], shadow.cell_bytes)
        writes = shadow.table(WRITE)[0][cells]
        # Shared memory holds garbage while a copy is under way.
        is_there = (writes & AGENT) % self._agents.per_block < self._agents.copiers
        is_same = (old == rows).reshape(*cells.shape, -1).all(axis=-1)
        return is_same & (writes != 0) & (is_there | (shadow is not self._shared))

    def _prepare_write(self, access: _Access) -> None:
        if isinstance(shadow := access.shadow, TensorShadow):
            shadow.save(access.addresses, access.cells.shape[1] * shadow.cell_bytes, access.cells)
        else:
            self._shared.initialise(access.cells, access.buffer)

    def _take_garbage(self, access: _Access) -> None:
        shared = self._shared
        if (
            access.shadow is shared
            and (is_unset := shared.uninitialised(access.cells, access.buffer)) is not None
        ):
            positions = np.flatnonzero(is_unset)
            cells, firsts = np.unique(access.cells.ravel()[positions], return_index=True)
            due = self.garbage.take(access.strand, len(cells), lambda n: access.element(positions[firsts[n]]))
            shared.memory.bytes.reshape(-1, shared.cell_bytes)[cells[:due]] = self.garbage.byte
            shared.initialise(cells, access.buffer)

    # Checks

    def _check(self, access: _Access, verb: str, *kinds: str, is_atomic: bool = False) -> None:
        for kind, records in access.shadow.records(access.cells, *kinds):
            records = np.where(records & ATOMIC, 0, records) if is_atomic else records
            if (late := self._late(access, records)) is not None:
                raise self._fault(access, verb, kind, records, late[0])

    def _late(self, access: _Access, records: np.ndarray) -> np.ndarray | None:
        """The positions of those of `records` that `access` may overtake, if there are any."""
        shadow, clocks, threads = access.shadow, self._clocks, access.threads
        times, columns = records >> TIME_SHIFT, records & AGENT
        if shadow is not self._shared:
            if not np.count_nonzero(records):
                return None
            # An access of another cluster gets a time that no clock reaches.
            columns = columns - self._cluster
            is_foreign = columns.view(np.uint64) >= clocks.columns
            times, columns = (
                np.where(is_foreign & (times > 0), 1 << 31, times),
                np.where(is_foreign, -1, columns),
            )
        if access.heard is None:
            is_late = clocks.of_warps[threads // self._agents.warp_width, HEARD, columns] < times
            if np.count_nonzero(is_late):
                is_late &= columns != threads + clocks.first
        else:
            is_late = self._seen_by_engines(access.heard, shadow.proxy)[columns] < times
        if not np.count_nonzero(is_late):
            return None

        late = np.flatnonzero(is_late)
        suspects = records.ravel()[late] + shadow.first_agent
        if access.heard is None:
            late = late[
                self._unheard(suspects, threads[late % access.cells.size // access.cells.shape[1], 0])
            ]
        else:
            agents, times = suspects & AGENT, suspects >> TIME_SHIFT
            is_engine = agents % self._agents.per_block >= self._agents.engines
            is_seen = is_engine | self._flags.cover(access.heard, shadow.proxy, agents, times)
            late = late[~(is_seen & self._flags.cover(access.heard, HEARD, agents, times))]
        return late if len(late) else None

    def _seen_by_engines(self, heard: Clock, proxy: int) -> np.ndarray:
        seen, shape = np.minimum(heard[HEARD], heard[proxy]), (-1, self._agents.per_block)
        seen.reshape(shape)[:, self._agents.engines :] = heard[HEARD].reshape(shape)[
            :, self._agents.engines :
        ]
        return seen

    def _unheard(self, records: np.ndarray, threads: np.ndarray) -> np.ndarray:
        """The positions of those of `records` that the matching one of `threads` has not heard of."""
        agents, times, first = records & AGENT, records >> TIME_SHIFT, self._history.first_agent
        is_own_copy = (agents == first + self._agents.copiers + threads) & (
            times <= self._clocks.copied[threads]
        )
        left = np.flatnonzero(~is_own_copy & (agents != first + threads))
        if len(left):
            askers = mask_of(np.bincount(threads[left]) > 0)
            for lanes, clock in self._clocks.known_to(askers):
                is_member = lanes_of(lanes, self._threads).flags[threads[left]]
                left = left[~(is_member & self._flags.cover(clock, HEARD, agents[left], times[left]))]
                if not len(left):
                    break
        return left

    def _fault(
        self, access: _Access, verb: str, kind: str, records: np.ndarray, position: int
    ) -> SimulationError:
        record, (thread, element) = (
            int(records.ravel()[position]) + access.shadow.first_agent,
            access.element(position),
        )
        source = access.strand.block.sanitizer
        assert source is not None
        if source is not self:
            element += f" of block {self._history.index}"
        earlier = f"the {kind} by {self._agents.describe(record, source._history)}"
        agent, time = np.array([record & AGENT]), np.array([record >> TIME_SHIFT])
        if access.heard is not None and self._flags.cover(access.heard, HEARD, agent, time)[0]:
            return SimulationError(
                f"missing proxy fence: thread {thread} {verb} {element}, which may overtake {earlier}"
            )
        return SimulationError(
            f"race on {element}: thread {thread} {verb} it, but nothing orders that after {earlier}"
        )

    def _check_lanes_agree(self, access: _Access, rows: np.ndarray) -> None:
        """For the threads that write one cell in one instruction."""
        cells, parts = access.cells.ravel(), rows.reshape(access.cells.size, -1)
        order = np.argsort(cells, kind="stable")
        clashes = (np.diff(cells[order]) == 0) & (parts[order[1:]] != parts[order[:-1]]).any(axis=1)
        if clashes.any():
            (first, element), (second, _) = map(access.element, order[clashes.argmax() :][:2])
            raise SimulationError(
                f"race on {element}: threads {first} and {second} write different values to one place"
            )
