"""A block's numbered hardware barriers, which count warps."""

from __future__ import annotations

from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import Value
from tilec.sim.execution.block import Block, Strand, Unit
from tilec.sim.hardware.lanes import describe, groups, round_up
from tilec.sim.sanitizer import Clock

_BARRIERS = 16
#: The count of a barrier for all the threads that have not exited.
WHOLE_BLOCK = -1


def meet(strand: Strand, number: Value, count: Value, waits: bool = True, orders: bool = True) -> bool:
    """The step of a barrier. Only one that `orders` passes on what was written before it."""
    barriers, width = strand.block.unit(_Barriers), strand.block.launch.machine.warp_width
    rounds: set[_Round] = set()
    for threads, (n, c) in strand.lanes.by_value(number, count):
        if absent := round_up(threads, width) & strand.alive & ~threads:
            raise SimulationError(
                f"only part of a warp reaches this barrier; it is missed by {describe(absent)}"
            )
        rounds.update(
            barriers.arrive(strand, warp & threads, n, c, waits, orders) for warp in groups(threads, width)
        )
    return waits and strand.pause(_Wait(rounds))


class _Round:
    """One use of a barrier, from its first arrival until it opens."""

    def __init__(self, strand: Strand, number: int, count: int) -> None:
        self.block = strand.block
        self._step = strand.next - 1
        self.number = number
        self.count = count
        self.arrivals = 0
        self.arrived = 0
        self.waiting = 0
        self.clock: Clock | None = None
        self._is_open = False

    def is_open(self) -> bool:
        if not self._is_open:
            if self.count == WHOLE_BLOCK:
                self._is_open = not self.block.alive & ~self.arrived
            else:
                self._is_open = self.arrivals == self.count
            if self._is_open and self.block.sanitizer and self.waiting:
                self._check_all_came()
                self.block.sanitizer.acquire(self.waiting, self.clock)
        return self._is_open

    def _check_all_came(self) -> None:
        """The hardware stops counting warps that end, but these were never told to leave."""
        if self.count == WHOLE_BLOCK and (absent := self.block.returned & ~self.arrived):
            raise SimulationError(
                f"divergent barrier: reached by {describe(self.arrived)}, but never by {describe(absent)}",
                self.block.launch.program.line(self._step),
            )


class _Barriers(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._width = block.launch.machine.warp_width
        self._rounds: dict[int, _Round] = {}

    def arrive(self, strand: Strand, warp: int, number: int, count: int, waits: bool, orders: bool) -> _Round:
        if not 0 <= number < _BARRIERS:
            raise SimulationError(f"barriers are numbered 0 to {_BARRIERS - 1}, not {number}")
        if count != WHOLE_BLOCK and (count <= 0 or count % self._width):
            raise SimulationError(f"a barrier counts a multiple of {self._width} threads, not {count}")
        round = self._rounds.get(number)
        if round is None or round.is_open():
            round = self._rounds[number] = _Round(strand, number, count)
        if round.count != count and self._threads(round.count) != self._threads(count):
            raise SimulationError(f"warps meet at barrier {number} with different thread counts")
        # A warp may arrive and then wait, and so open the barrier for itself, as ping-pong schedules start.
        if round.arrived & warp and not (waits and count != WHOLE_BLOCK):
            raise SimulationError(
                f"barrier {number} gets a second arrival of {describe(warp)} before it opens"
            )
        round.arrivals += self._width
        round.arrived |= warp
        round.waiting |= warp if waits else 0
        if self.block.sanitizer and orders:
            round.clock = self.block.sanitizer.release(warp, round.clock)
        return round

    def _threads(self, count: int) -> int:
        return self._width * len(groups(self.block.alive, self._width)) if count == WHOLE_BLOCK else count


class _Wait:
    polls_memory = False

    def __init__(self, rounds: set[_Round]) -> None:
        self._rounds = rounds

    def held(self) -> int:
        return sum(round.waiting for round in self._rounds if not round.is_open())

    def reason(self) -> str:
        round = min((round for round in self._rounds if not round.is_open()), key=lambda r: r.number)
        if round.count == WHOLE_BLOCK:
            return f"at barrier {round.number} for {describe(round.block.alive & ~round.arrived)}"
        return f"at barrier {round.number}, which has {round.arrivals} of its {round.count} threads"
