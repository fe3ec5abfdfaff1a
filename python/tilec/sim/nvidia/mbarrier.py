"""mbarriers, which count arrivals and bytes in shared memory, and the fences that go with them."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError, SourceLine
from tilec.sim.arithmetic.values import Value, attribute, case_of
from tilec.sim.execution.block import Block, Strand, Unit
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import lanes_of, lowest
from tilec.sim.hardware.memory import SHARED_BASE
from tilec.sim.nvidia.cp_async import Copies
from tilec.sim.nvidia.remote import cluster_place
from tilec.sim.nvidia.warps import predicated
from tilec.sim.ops.access import Place, pointer_place
from tilec.sim.sanitizer import Clock, join

_MAX_COUNT = 2**20 - 1
# Stands in the barrier's bytes, to show whether anything else has written them.
_MARK = np.frombuffer(b"\xfe\xffmbar\xfd\xff", np.uint8)


class Transfer(NamedTuple):
    """A copy that counts its bytes off a barrier when it completes."""

    size_bytes: int
    complete: Callable[[], None]
    clock: Clock | None
    line: Callable[[], SourceLine | None]


class MBarrier:
    def __init__(self, name: str, expected: int, initialisation: int) -> None:
        self.name = name
        #: The sanitizer's record of it, and the threads of each rank that are known to have heard of that.
        self._initialisation, self._users = initialisation, defaultdict[int, int](int)
        self.expected = self.pending = expected
        self.pending_bytes = 0
        self.phase = 0
        self.transfers: deque[Transfer] = deque()
        #: Each makes the arrivals of threads that are to arrive once their copies have finished.
        self.late_arrivals: deque[Callable[[], None]] = deque()
        #: What the current phase has gathered for the sanitizer, and what the finished ones did.
        self.gathered: Clock | None = None
        self.published: Clock | None = None
        #: Where it got more arrivals than it counts. Its phase then never ends.
        self.overrun_at: SourceLine | None = None

    def __str__(self) -> str:
        return f"the mbarrier {self.name}"

    def arrive(self, arrivals: int, size_bytes: int, line: Callable[[], SourceLine | None]) -> None:
        if arrivals < 0:
            raise SimulationError(f"{self} cannot get {arrivals} arrivals")
        if 0 <= self.pending < arrivals:
            self.overrun_at = line()
        self.pending -= arrivals
        self.pending_bytes += size_bytes
        if size_bytes < 0 or self.pending_bytes > _MAX_COUNT:
            raise SimulationError(f"{self} can expect 0 to {_MAX_COUNT} bytes, not {self.pending_bytes}")
        self._end_phase_if_done()

    def check_ready(self, block: Block, threads: int) -> None:
        if block.sanitizer and threads & ~self._users[block.rank]:
            block.sanitizer.use_barrier(threads, self._initialisation, str(self))
            self._users[block.rank] |= threads

    def gather(self, clock: Clock | None) -> None:
        if clock is not None:
            self.gathered = join(clock, self.gathered)

    def has_passed(self, parity: int) -> bool:
        """Copies complete only here, and only as many as the waiter needs."""
        while self.phase % 2 == parity and self.pending > 0 and self.late_arrivals:
            self.late_arrivals.popleft()()
        while self.phase % 2 == parity and not self.pending and self.transfers:
            transfer = self.transfers.popleft()
            transfer.complete()
            self.pending_bytes -= transfer.size_bytes
            self.gather(transfer.clock)
            self._end_phase_if_done()
        return self.phase % 2 != parity

    def state(self) -> str:
        """What keeps the current phase from ending, to follow the word "which"."""
        if self.pending < 0:
            place = f" at {self.overrun_at}" if self.overrun_at else ""
            return f"counts {self.expected} arrivals but got {self.expected - self.pending}{place}"
        state = f"lacks {self.pending} of {self.expected} arrivals"
        if missing := self.pending_bytes - sum(transfer.size_bytes for transfer in self.transfers):
            state += f", and gets {abs(missing)} bytes {'fewer' if missing > 0 else 'more'} than it expects"
        return state

    def _end_phase_if_done(self) -> None:
        if not self.pending and not self.pending_bytes:
            self.phase += 1
            self.pending = self.expected
            self.published = self.gathered


class MBarriers(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._barriers: dict[int, MBarrier] = {}

    def initialise(self, strand: Strand, thread: int, address: int, expected: int, name: str) -> None:
        if not 1 <= expected <= _MAX_COUNT:
            raise SimulationError(f"an mbarrier expects 1 to {_MAX_COUNT} arrivals, not {expected}")
        record = (
            self.block.sanitizer.initialise_barrier(strand, thread, address) if self.block.sanitizer else 0
        )
        self._barriers[address] = MBarrier(name, expected, record)
        self.block.shared.bytes[address : address + 8] = _MARK

    def at(self, address: int, user: Block, threads: int) -> MBarrier:
        """The barrier that `threads` of the block `user` are about to use."""
        if address not in self._barriers:
            raise SimulationError(f"the mbarrier at shared byte {address - SHARED_BASE} is not initialised")
        if self.block.shared.bytes[address : address + 8].tobytes() != _MARK.tobytes():
            raise SimulationError(f"{self._barriers[address]} has been overwritten")
        self._barriers[address].check_ready(user, threads)
        return self._barriers[address]

    def finish(self) -> None:
        for barrier in self._barriers.values():
            if barrier.pending < 0:
                raise SimulationError(
                    f"phase {barrier.phase} of {barrier} {barrier.state()}", barrier.overrun_at
                )
            if barrier.transfers:
                message = "the block ends while this copy may still be writing its shared memory"
                raise SimulationError(message, barrier.transfers[0].line())


def barrier_addresses(strand: Strand, threads: int, place: Place) -> Value:
    """Checks the barrier pointer that `threads` have, and returns it."""
    (buffer, offset), lanes = place(strand), lanes_of(threads, strand.block.threads)
    buffer.locate(lanes, offset, 8, 8, "uses an mbarrier in")
    return buffer.address + offset


def _uses(
    strand: Strand, threads: int, place: Place, *operands: Value
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Each distinct address and operands, after the threads that have them."""
    if threads:
        addresses = barrier_addresses(strand, threads, place)
        yield from lanes_of(threads, strand.block.threads).by_value(addresses, *operands)


@instruction("nvvm.mbarrier.init")
def _init(builder: Builder, op: ir.Operation) -> None:
    view = op.opview
    place, count = pointer_place(builder, view.addr), builder.slot(view.count)
    issuers = predicated(builder, view.predicate)

    def step(strand: Strand) -> None:
        for threads, (address, expected) in _uses(strand, issuers(strand), place, strand.values[count]):
            array = place(strand)[0]
            name = array.name
            if np.ndim(array.size_bytes) == 0 and array.size_bytes > 8:
                name += f"[{(address - array.address) // 8}]"
            strand.block.unit(MBarriers).initialise(strand, lowest(threads), address, expected, name)

    builder.emit(step)


@instruction("nvvm.mbarrier.arrive", "nvvm.mbarrier.arrive.expect_tx", "nvvm.mbarrier.expect_tx")
def _arrive(builder: Builder, op: ir.Operation) -> None:
    view = op.opview
    if any(len(list(result.uses)) for result in op.results):
        raise InternalError(f"the simulator does not give the state that {op.name} returns")
    (place, home), issuers = (
        cluster_place(builder, view.addr),
        predicated(builder, getattr(view, "predicate", None)),
    )
    count = builder.slot_or(getattr(view, "count", None), np.int32("arrive" in op.name))
    line = functools.partial(builder.program.line, len(builder.program.steps))
    size = builder.slot_or(getattr(view, "txcount", None), np.int32(0))

    def step(strand: Strand) -> bool:
        block, values = strand.block, strand.values
        for threads, (address, rank, n, size_bytes) in _uses(
            strand, issuers(strand), place, home(strand), values[count], values[size]
        ):
            barrier = block.peer(rank).unit(MBarriers).at(address, block, threads)
            if block.sanitizer and n:
                barrier.gather(block.sanitizer.release(threads))
            barrier.arrive(n * threads.bit_count(), size_bytes * threads.bit_count(), line)
        # Whoever was waiting goes first, so that a slot released too early is overwritten in time.
        return True

    builder.emit(step)


@instruction("nvvm.cp.async.mbarrier.arrive")
def _arrive_after_copies(builder: Builder, op: ir.Operation) -> None:
    """The arrival tells of the copies, and of nothing else that the threads did."""
    is_counted = attribute(op, "noinc")
    place = pointer_place(builder, op.operands[0])
    line = functools.partial(builder.program.line, len(builder.program.steps))

    def arrive(
        threads: int, barrier: MBarrier, finish_copies: Callable[[], None], clock: Clock | None
    ) -> None:
        finish_copies()
        barrier.gather(clock)
        barrier.arrive(threads.bit_count(), 0, line)

    def step(strand: Strand) -> bool:
        block = strand.block
        for threads, (address,) in _uses(strand, strand.active, place):
            barrier, copies = (
                block.unit(MBarriers).at(address, block, threads),
                block.unit(Copies).so_far(threads),
            )
            clock = block.sanitizer.copies_so_far(threads) if block.sanitizer else None
            barrier.pending += 0 if is_counted else threads.bit_count()
            barrier.late_arrivals.append(functools.partial(arrive, threads, barrier, copies, clock))
        return True

    builder.emit(step)


class _Wait:
    polls_memory = False

    def __init__(self, block: Block, waiters: list[tuple[int, MBarrier, int]]) -> None:
        self._block = block
        self._waiters = waiters

    def held(self) -> int:
        for waiter in self._waiters.copy():
            threads, barrier, parity = waiter
            if barrier.has_passed(parity):
                self._waiters.remove(waiter)
                if self._block.sanitizer:
                    self._block.sanitizer.acquire(threads, barrier.published)
        return sum(threads for threads, _, _ in self._waiters)

    def reason(self) -> str:
        barrier = self._waiters[0][1]
        return f"for phase {barrier.phase} of {barrier}, which {barrier.state()}"


@instruction("nvvm.mbarrier.try_wait.parity")
def _wait(builder: Builder, op: ir.Operation) -> None:
    place, parity = pointer_place(builder, op.operands[0]), builder.slot(op.operands[1])

    def step(strand: Strand) -> bool:
        barriers, waiters = strand.block.unit(MBarriers), []
        for threads, (address, wanted) in _uses(strand, strand.active, place, strand.values[parity]):
            if wanted not in (0, 1):
                raise SimulationError(f"a phase's parity is 0 or 1, not {wanted}")
            waiters.append((threads, barriers.at(address, strand.block, threads), wanted))
        return strand.pause(_Wait(strand.block, waiters))

    builder.emit(step)


@instruction("nvvm.fence.proxy")
def _fence_proxy(builder: Builder, op: ir.Operation) -> None:
    kind = case_of(op.attributes["kind"])

    def step(strand: Strand) -> None:
        if strand.block.sanitizer:
            strand.block.sanitizer.fence_proxy(strand.active, kind != "async.global", kind != "async.shared")

    if kind.startswith("async"):
        builder.emit(step)


@instruction("nvvm.fence.mbarrier.init")
def _fence_init(builder: Builder, op: ir.Operation) -> None:
    """It lets a relaxed arrival at the cluster's barrier tell the other blocks that barriers are ready."""

    def step(strand: Strand) -> None:
        if strand.block.sanitizer:
            strand.block.sanitizer.fence(strand.active, releases=True, acquires=False)

    builder.emit(step)
