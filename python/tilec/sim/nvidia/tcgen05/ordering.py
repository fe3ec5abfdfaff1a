"""Checks that accesses to tensor memory are ordered (PTX ISA 9.7.16.6).

An instruction takes effect when it issues, and is then *in flight* until a wait shows that it has completed.
Until then only what the hardware pipelines behind it may conflict with it, so the result is that of any
legal timing. The sanitizer also asks that the later thread has heard of that wait, through the two fences.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum

from tilec._mlir import ir
from tilec.errors import SimulationError, SourceLine
from tilec.sim.arithmetic.values import case_of
from tilec.sim.execution.block import Block, Strand, Unit
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import describe, groups, lowest, round_up
from tilec.sim.nvidia.chips import BLACKWELL, require_target
from tilec.sim.nvidia.tcgen05.memory import Region, TensorMemory, describe_columns
from tilec.sim.nvidia.warps import WARP
from tilec.sim.sanitizer import Clock

MMA, CP, LD, ST, DEALLOC = (f"tcgen05.{name}" for name in ("mma", "cp", "ld", "st", "dealloc"))


class Use(Enum):
    READS = "reads"
    SCALES = "reads scales from"
    WRITES = "writes"


@dataclass(eq=False)
class Work:
    """One instruction, of a thread or of a warp."""

    name: str
    block: Block
    threads: int
    step: int
    #: An mma's accumulator and shape.
    target: tuple[int, ...] = ()
    #: The number of mmas that the thread issued before it.
    epoch: int = 0
    is_in_flight: bool = True
    #: For the sanitizer, the clocks of its completion and of the `before_thread_sync` fence after it.
    completed: Clock | None = None
    fenced: Clock | None = None

    @classmethod
    def of(cls, name: str, strand: Strand, threads: int) -> Work:
        return cls(name, strand.block, threads, strand.next - 1)

    @property
    def warp(self) -> int:
        return lowest(self.threads) // WARP

    @property
    def line(self) -> SourceLine | None:
        return self.block.launch.program.line(self.step)

    def seen_from(self, block: Block) -> str:
        where = "" if block is self.block else f" of block {self.block.index}"
        return f"the {self.name} by {describe(self.threads)}{where} at {self.line or 'an unknown line'}"


class Fences(Unit):
    """What the sanitizer needs to know of each warp's fences."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        #: What its next `before_thread_sync` fence covers.
        self.unfenced: defaultdict[int, list[Work]] = defaultdict(list)
        #: What it had heard of at its last `after_thread_sync` fence.
        self.heard: dict[int, Clock] = {}

    def mark(self, threads: int) -> Clock:
        """The clock of an event in the warp of `threads`, which any of its lanes can pass on."""
        sanitizer = self.block.sanitizer
        assert sanitizer is not None
        clock = sanitizer.completion(sanitizer.engine("a warp", lowest(threads) // WARP))
        sanitizer.acquire(round_up(threads, WARP), clock)
        return clock

    def before(self, threads: int) -> None:
        if covered := self.unfenced.pop(lowest(threads) // WARP, None):
            clock = self.mark(threads)
            for work in covered:
                work.fenced = clock

    def after(self, threads: int) -> None:
        assert self.block.sanitizer is not None
        self.heard[lowest(threads) // WARP] = self.block.sanitizer.release(threads)


@instruction("nvvm.tcgen05.fence")
def _fence(builder: Builder, op: ir.Operation) -> None:
    require_target(op, BLACKWELL)
    fence = Fences.before if case_of(op.attributes["kind"]) == "before" else Fences.after

    def step(strand: Strand) -> None:
        if strand.block.sanitizer:
            for warp in groups(strand.active, WARP):
                fence(strand.block.unit(Fences), warp & strand.active)

    builder.emit(step)


class Accesses(Unit):
    """The accesses to a block's tensor memory that a later one could race with."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        # Of like accesses the latest is enough, as it is the last to complete.
        self._latest: dict[tuple[Region, Use, str, Block, int], Work] = {}

    def check(self, work: Work, use: Use, region: Region) -> None:
        for ((lanes, columns), earlier_use, *_), earlier in self._latest.items():
            conflicts = lanes & region.lanes and columns & region.columns and Use.WRITES in (use, earlier_use)
            if conflicts and (fault := _disorder(earlier, earlier_use, work)):
                verb = "frees" if work.name == DEALLOC else use.value
                raise SimulationError(
                    f"{work.name} {verb} {describe_columns(columns & region.columns)} of tensor memory, "
                    f"but {fault.format(earlier.seen_from(work.block))}"
                )

    def add(self, work: Work, use: Use, region: Region, keeps: bool = False) -> None:
        """A write that `keeps` what is there adds to it."""
        self.check(work, use, region)
        if unset := self.block.unit(TensorMemory).unset:
            if use is Use.WRITES and not keeps:
                unset.write(region.lanes, region.column_numbers)
            else:
                unset.read(work, region.lanes, region.column_numbers, lowest(work.threads))
        if use is Use.WRITES:
            self.forget(region)
        self._latest[region, use, work.name, work.block, work.threads] = work

    def forget(self, region: Region) -> None:
        """Drops the accesses within `region`, and those that nothing can be found to race with."""
        self._latest = {
            key: work
            for key, work in self._latest.items()
            if (work.is_in_flight or self.block.sanitizer)
            and (key[0].lanes & ~region.lanes or key[0].columns & ~region.columns)
        }


def _is_pipelined(earlier: Work, use: Use, later: Work) -> bool:
    if later.name == MMA:
        return earlier.name == CP or (earlier.name == MMA and earlier.target == later.target)
    # The ISA does not list a copy after an mma. But CUTLASS's block-scaled gemms replace their scales
    # like that in every step of K, so the hardware must order that much.
    return later.name == CP and (use is Use.SCALES or (earlier.name == CP and earlier.epoch < later.epoch))


def _disorder(earlier: Work, use: Use, later: Work) -> str | None:
    """Why `later` may overtake `earlier`, for which the message has a `{}`."""
    is_pipelined, moves_registers = _is_pipelined(earlier, use, later), earlier.name in (LD, ST)
    if earlier.is_in_flight and not is_pipelined:
        wait = f"tcgen05.wait::{earlier.name[-2:]}" if moves_registers else "a wait for its commit's mbarrier"
        return f"{{}} is in flight until {wait}"
    sanitizer = later.block.sanitizer
    is_own = earlier.block is later.block and earlier.threads & later.threads
    if not sanitizer or (is_own and (is_pipelined or moves_registers)):
        return None

    def includes(heard: Clock | None, event: Clock | None) -> bool:
        if heard is None or event is None:
            return False
        return bool((event <= heard).all())

    # A commit has the effect of the fence before it.
    events = [earlier.fenced] if moves_registers else [earlier.completed]
    events += [earlier.fenced] if is_pipelined else []
    if any(includes(later.block.unit(Fences).heard.get(later.warp), event) for event in events):
        return None
    heard = sanitizer.release(later.threads)
    if later.name == DEALLOC and includes(heard, earlier.completed):
        return None
    if any(includes(heard, event) for event in events):
        return "no tcgen05.fence::after_thread_sync follows the synchronisation with {}"
    if includes(heard, earlier.completed):
        return "no tcgen05.fence::before_thread_sync lies between {} and the synchronisation"
    return "it races with {}: nothing orders the two"
