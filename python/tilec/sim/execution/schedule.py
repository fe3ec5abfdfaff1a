"""Chooses what runs next, and for how long."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import TypeVar

from tilec.errors import SimulationError
from tilec.sim.hardware.lanes import groups

T = TypeVar("T")

_LONGEST_TURN_STEPS = 1 << 14
_MOST_TURNS = 64
# Each strand repeats the NumPy calls of the whole block, so more would be slower and hardly more varied.
_MOST_STRANDS = 3


class Schedule:
    """One block at a time, with its warps in step until some of them wait."""

    #: The clusters that are started even if none waits for another.
    resident_clusters = 1

    def __init__(self, step_limit: float = math.inf) -> None:
        self._step_limit = step_limit
        self.steps = 0

    def count(self, steps: int) -> None:
        self.steps += steps
        if self.steps > self._step_limit:
            raise SimulationError(f"the run reached its limit of {self._step_limit} steps")

    def divide(self, threads: int, width: int) -> list[int]:
        """The strands that a block starts as, each of whole groups of `width` threads."""
        return [threads]

    def order(self, candidates: Sequence[T]) -> Sequence[T]:
        return candidates

    def turn_steps(self) -> int:
        """The most that a strand may take before the next has a turn."""
        return int(min(_LONGEST_TURN_STEPS, self._step_limit + 1))

    def block_turns(self) -> float:
        """The most that each strand of a block may have before the next block runs."""
        return math.inf


class SeededSchedule(Schedule):
    """Blocks still start in order, as a GPU's do, and kernels that wait for earlier ones rely on."""

    resident_clusters = 4

    def __init__(self, seed: int, step_limit: float = math.inf) -> None:
        super().__init__(step_limit)
        self._random = random.Random(seed)

    def divide(self, threads: int, width: int) -> list[int]:
        strands = [0] * _MOST_STRANDS
        for group in groups(threads, width):
            strands[self._random.randrange(_MOST_STRANDS)] |= group & threads
        return [strand for strand in strands if strand]

    def order(self, candidates: Sequence[T]) -> Sequence[T]:
        return self._random.sample(candidates, len(candidates))

    def turn_steps(self) -> int:
        return self._up_to(super().turn_steps())

    def block_turns(self) -> float:
        return self._up_to(_MOST_TURNS)

    def _up_to(self, limit: int) -> int:
        """Every order of magnitude is as likely."""
        return round(limit ** self._random.random())
