"""The cluster barrier, and the instructions of programmatic dependent launch."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.execution.block import Block, Strand, Unit
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import describe
from tilec.sim.sanitizer import Clock


@instruction("nvvm.griddepcontrol")
def _between_kernels(builder: Builder, op: ir.Operation) -> None:
    """Each kernel ends before the next one starts."""


@instruction("nvvm.read.ptx.sreg.cluster.ctarank")
def _rank(builder: Builder, op: ir.Operation) -> None:
    result = builder.define(op.result)

    def step(strand: Strand) -> None:
        strand.values[result] = np.int32(strand.block.rank)

    builder.emit(step)


def receivers(block: Block, mask: int) -> list[Block]:
    """The blocks that the 16 bits of a multicast's mask choose."""
    return [block.peer(rank) for rank in range(16) if mask >> rank & 1]


class _Round:
    """One use of the barrier, which opens once every thread that has not ended has arrived."""

    def __init__(self, cluster: list[Block]) -> None:
        self.arrived = dict.fromkeys(cluster, 0)
        #: The threads that have arrived and not yet come to their wait.
        self.due = dict.fromkeys(cluster, 0)
        self.clock: Clock | None = None

    def absent(self) -> dict[Block, int]:
        return {block: left for block, here in self.arrived.items() if (left := block.alive & ~here)}


class _Barrier(Unit):
    """The first block of a cluster keeps it for all of them."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        #: The last two: a thread cannot be further behind than that.
        self.rounds = [_Round(block.cluster)]

    def arrive(self, block: Block, threads: int, releases: bool) -> None:
        if again := sum(round.due[block] for round in self.rounds) & threads:
            raise SimulationError(
                f"{describe(again)}: a second arrival at the cluster's barrier needs a wait"
            )
        if not self.rounds[-1].absent():
            self.rounds = [self.rounds[-1], _Round(block.cluster)]
        round = self.rounds[-1]
        round.arrived[block] |= threads
        round.due[block] |= threads
        if sanitizer := block.sanitizer:
            round.clock = (sanitizer.release if releases else sanitizer.release_fenced)(threads, round.clock)

    def wait(self, block: Block, threads: int) -> _Wait:
        waiters = {round: round.due[block] & threads for round in self.rounds if round.due[block] & threads}
        if early := threads & ~sum(waiters.values()):
            raise SimulationError(
                f"{describe(early)}: a wait at the cluster's barrier needs an arrival first"
            )
        for round in waiters:
            round.due[block] &= ~threads
        return _Wait(block, waiters)


class _Wait:
    polls_memory = False

    def __init__(self, block: Block, waiters: dict[_Round, int]) -> None:
        self._block, self._waiters = block, waiters

    def held(self) -> int:
        for round in [round for round in self._waiters if not round.absent()]:
            threads = self._waiters.pop(round)
            if self._block.sanitizer:
                self._block.sanitizer.acquire(threads, round.clock)
        return sum(self._waiters.values())

    def reason(self) -> str:
        absent = next(iter(self._waiters)).absent()
        who = " and ".join(f"{describe(threads)} of block {block.index}" for block, threads in absent.items())
        return f"at the cluster's barrier for {who}"


@instruction("nvvm.cluster.arrive", "nvvm.cluster.arrive.relaxed")
def _arrive(builder: Builder, op: ir.Operation) -> None:
    releases = not op.name.endswith("relaxed")

    def step(strand: Strand) -> None:
        strand.block.cluster[0].unit(_Barrier).arrive(strand.block, strand.active, releases)

    builder.emit(step)


@instruction("nvvm.cluster.wait")
def _wait(builder: Builder, op: ir.Operation) -> None:
    def step(strand: Strand) -> bool:
        return strand.pause(strand.block.cluster[0].unit(_Barrier).wait(strand.block, strand.active))

    builder.emit(step)
