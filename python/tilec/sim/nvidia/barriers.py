"""A block's 16 hardware barriers, which count warps."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.block import Block, Strand, Unit
from tilec.sim.lanes import describe, groups, round_up
from tilec.sim.nvidia.warps import WARP
from tilec.sim.program import Builder, instruction
from tilec.sim.sanitizer import Clock

_BARRIERS = 16
_WHOLE_BLOCK = -1


class _Round:
    """One use of a barrier, from its first arrival until it opens."""

    def __init__(self, block: Block, number: int, count: int) -> None:
        self.block = block
        self.number = number
        self.count = count
        self.arrivals = 0
        self.arrived = 0
        self.waiting = 0
        self.clock: Clock | None = None
        self._is_open = False

    def is_open(self) -> bool:
        if not self._is_open:
            if self.count == _WHOLE_BLOCK:
                self._is_open = not self.block.alive & ~self.arrived
            else:
                self._is_open = self.arrivals == self.count
            if self._is_open and self.block.sanitizer and self.waiting:
                self.block.sanitizer.acquire(self.waiting, self.clock)
        return self._is_open


class _Barriers(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._rounds: dict[int, _Round] = {}

    def arrive(self, warp: int, number: int, count: int, waits: bool) -> _Round:
        if not 0 <= number < _BARRIERS:
            raise SimulationError(f"barriers are numbered 0 to {_BARRIERS - 1}, not {number}")
        if count != _WHOLE_BLOCK and (count <= 0 or count % WARP):
            raise SimulationError(f"a barrier counts a multiple of {WARP} threads, not {count}")
        round = self._rounds.get(number)
        if round is None or round.is_open():
            round = self._rounds[number] = _Round(self.block, number, count)
        if round.count != count and self._threads(round.count) != self._threads(count):
            raise SimulationError(f"warps meet at barrier {number} with different thread counts")
        round.arrivals += WARP
        round.arrived |= warp
        round.waiting |= warp if waits else 0
        if self.block.sanitizer:
            round.clock = self.block.sanitizer.release(warp, round.clock)
        return round

    def _threads(self, count: int) -> int:
        return WARP * len(groups(self.block.alive, WARP)) if count == _WHOLE_BLOCK else count


class _Wait:
    polls_memory = False

    def __init__(self, rounds: set[_Round]) -> None:
        self._rounds = rounds

    def held(self) -> int:
        return sum(round.waiting for round in self._rounds if not round.is_open())

    def reason(self) -> str:
        round = min((round for round in self._rounds if not round.is_open()), key=lambda r: r.number)
        if round.count == _WHOLE_BLOCK:
            return f"at barrier {round.number} for {describe(round.block.alive & ~round.arrived)}"
        return f"at barrier {round.number}, which has {round.arrivals} of its {round.count} threads"


@instruction("nvvm.barrier", "nvvm.barrier0", "nvvm.barrier.arrive")
def _barrier(builder: Builder, op: ir.Operation) -> None:
    if len(op.results):
        raise InternalError("the simulator does not know barriers that reduce")
    number = builder.slot_or(getattr(op.opview, "barrierId", None), np.int32(0))
    count = builder.slot_or(getattr(op.opview, "numberOfThreads", None), np.int32(_WHOLE_BLOCK))
    waits = op.name != "nvvm.barrier.arrive"

    def step(strand: Strand) -> bool:
        barriers = strand.block.unit(_Barriers)
        rounds: set[_Round] = set()
        for threads, (n, c) in strand.lanes.by_value(strand.values[number], strand.values[count]):
            if absent := round_up(threads, WARP) & strand.alive & ~threads:
                raise SimulationError(
                    f"only part of a warp reaches this barrier; it is missed by {describe(absent)}"
                )
            rounds.update(barriers.arrive(warp & threads, n, c, waits) for warp in groups(threads, WARP))
        return waits and strand.pause(_Wait(rounds))

    builder.emit(step)
