"""Runs the steps of a `Program` for one block.

A *strand* is a set of whole warps that share a program counter. Its threads take different branches
by masks, with a stack of those that are to go on later. A block starts as one strand, so that each
NumPy call serves all its threads. When nothing can move, the warps of a strand that are not
themselves waiting leave as a new strand: that is how producers and consumers come to interleave.
A seeded schedule also divides the warps at the start.
"""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError, SourceLine, TilecError
from tilec.ir.context import source_line
from tilec.sim.arithmetic.values import Value
from tilec.sim.execution.schedule import Schedule
from tilec.sim.hardware.lanes import Lanes, describe, lanes_of, round_up, span
from tilec.sim.hardware.machine import Machine
from tilec.sim.hardware.memory import GlobalMemory, SharedMemory
from tilec.sim.sanitizer import Sanitizer, Trace

#: Runs one op for a strand's active threads. A true result gives other strands a turn.
Step = Callable[["Strand"], bool | None]


@dataclass
class Program:
    """A kernel for one number of threads. Its arguments have the first slots."""

    threads: int
    steps: list[Step] = field(default_factory=list)
    locations: list[ir.Location] = field(default_factory=list)
    #: What each slot starts with: its value if that is known, or else None.
    slots: list[Value] = field(default_factory=list)
    #: The size of the largest groups of threads that one of its instructions runs together.
    group_width: int = 1

    def line(self, step: int) -> SourceLine | None:
        return source_line(self.locations[step])


@dataclass(frozen=True)
class Launch:
    """What all the blocks of a launch have in common."""

    program: Program
    grid: tuple[int, ...]
    arguments: list[Value]
    shared_bytes: int
    memory: GlobalMemory
    machine: Machine
    schedule: Schedule
    #: The sanitizer's, if it is on.
    trace: Trace | None
    cluster: tuple[int, ...] = (1, 1, 1)
    #: The address of the zeroed words that the driver gives a cooperative launch.
    workspace: int = 0
    #: The first block of each cluster that has neither started nor been cancelled.
    unstarted: Iterator[tuple[int, ...]] = field(default_factory=lambda: iter(()))
    #: The cycles that shared memory has taken, by step and by whether it is a "read" or a "write".
    bank_cycles: Counter[tuple[int, str]] = field(default_factory=Counter)
    #: Those of them that were lost to bank conflicts.
    conflicts: Counter[tuple[int, str]] = field(default_factory=Counter)


class Wait(Protocol):
    #: Whether another block could end the wait.
    polls_memory: bool

    def held(self) -> int:
        """The threads that cannot go on yet."""

    def reason(self) -> str:
        """What they wait for, to follow the word "waiting"."""


class Unit:
    """State that a family of instructions keeps for each block."""

    def __init__(self, block: Block) -> None:
        self.block = block

    def finish(self) -> None:
        """Called once every thread has ended."""


U = TypeVar("U", bound=Unit)


class Strand:
    __slots__ = ("active", "alive", "block", "elsewhere", "next", "stack", "values", "wait")

    def __init__(self, block: Block, values: list[Value]) -> None:
        self.block = block
        self.values = values
        self.next = 0
        self.alive = self.active = block.alive
        #: The threads that went to other strands.
        self.elsewhere = 0
        #: Threads that are to go on, and the step that they go on from.
        self.stack: list[tuple[int, int]] = []
        self.wait: Wait | None = None

    @property
    def lanes(self) -> Lanes:
        return lanes_of(self.active, self.block.threads)

    @property
    def line(self) -> SourceLine | None:
        """The author's line for the step that is running, or was last run."""
        return self.block.launch.program.line(self.next - 1)

    def run(self) -> None:
        """Takes one turn."""
        steps, step, schedule = self.block.launch.program.steps, self.next, self.block.launch.schedule
        self.wait = None
        if not self.active and self.resume():
            return
        try:
            for taken in range(schedule.turn_steps()):  # noqa: B007 (it is counted after the loop)
                step = self.next
                self.next = step + 1
                if steps[step](self):
                    break
            schedule.count(taken + 1)
        except TilecError as error:
            error.where = error.where or self.block.launch.program.line(step)
            raise

    def resume(self) -> bool:
        """Goes on with the innermost threads that were set aside. True if there are none."""
        while self.stack:
            mask, self.next = self.stack.pop()
            self.active = mask & self.alive
            if self.active:
                return False
        self.active = 0
        return True

    def exit(self) -> bool:
        self.block.alive &= ~self.active
        self.alive &= ~self.active
        return self.resume()

    def pause(self, wait: Wait) -> bool:
        """The result for a step that must not be passed until `wait` is over."""
        self.wait = wait if wait.held() & self.active else None
        return self.wait is not None

    def use_banks(self, lanes: Lanes, addresses: np.ndarray, size: int, alignment: int, kind: str) -> None:
        """Counts the cycles of the running step's "read" or "write" of shared memory."""
        launch = self.block.launch
        taken, lost = launch.machine.banks.cycles(lanes, addresses, size, alignment, kind == "write")
        launch.bank_cycles[self.next - 1, kind] += taken
        if lost:
            launch.conflicts[self.next - 1, kind] += lost

    def held(self) -> int:
        return self.wait.held() & self.active if self.wait else 0

    def split(self, leaving: int) -> Strand:
        other = copy.copy(self)
        other.values, other.stack = self.values.copy(), self.stack.copy()
        other.alive, other.active = leaving, self.active & leaving
        other.elsewhere |= self.alive & ~leaving
        self.elsewhere |= leaving
        self.alive &= ~leaving
        self.active &= ~leaving
        return other


class Block:
    def __init__(self, launch: Launch, index: tuple[int, ...], cluster: list[Block], rank: int) -> None:
        self.launch = launch
        self.index = index
        #: The blocks of its cluster, by rank.
        self.cluster, self.rank = cluster, rank
        self.threads = launch.program.threads
        self.alive = span(0, self.threads)
        #: The threads that have come to the end of the kernel.
        self.returned = 0
        self.shared = SharedMemory(launch.shared_bytes)
        self.sanitizer: Sanitizer | None = None
        if launch.trace:
            leader, blocks = cluster[0].sanitizer if rank else None, math.prod(launch.cluster)
            self.sanitizer = Sanitizer(launch.trace, index, self.threads, self.shared, blocks, rank, leader)
        values = launch.program.slots.copy()
        values[: len(launch.arguments)] = launch.arguments
        first, width = Strand(self, values), max(launch.machine.warp_width, launch.program.group_width)
        self._strands = [first, *map(first.split, launch.schedule.divide(self.alive, width)[1:])]
        self._units: dict[type, Any] = {}

    def unit(self, kind: type[U]) -> U:
        if kind not in self._units:
            self._units[kind] = kind(self)
        return self._units[kind]

    def peer(self, rank: int) -> Block:
        """A block of the cluster, whose shared memory is about to be touched."""
        if not 0 <= rank < len(self.cluster):
            raise SimulationError(f"the cluster's blocks have ranks 0 to {len(self.cluster) - 1}, not {rank}")
        if not self.cluster[rank].alive:
            raise SimulationError(f"this reaches into block {self.cluster[rank].index}, which has ended")
        return self.cluster[rank]

    def advance(self) -> bool:
        """Runs until every thread has ended or is waiting, or its time is up. True if anything ran."""
        turns, limit = 0, self.launch.schedule.block_turns()
        try:
            while turns < limit and (self._run_strands() or self._split_strand()):
                turns += 1
            if not self.alive:
                for unit in self._units.values():
                    unit.finish()
                if self.sanitizer:
                    self.sanitizer.finish()
        except SimulationError as error:
            raise SimulationError(f"{error.message} (in block {self.index})", error.where) from None
        return turns > 0

    def _run_strands(self) -> bool:
        moved = False
        for strand in self.launch.schedule.order(self._strands):
            if strand.alive and not strand.held():
                strand.run()
                moved = True
        return moved

    def _split_strand(self) -> bool:
        for width in self.launch.machine.group_widths:
            for strand in self._strands:
                if leaving := strand.alive & ~round_up(strand.held(), width):
                    # Polling may just have ended the wait, and then the strand can stay whole.
                    if leaving != strand.alive:
                        self._strands.append(strand.split(leaving))
                    return True
        return False

    def polls_memory(self) -> bool:
        return any(strand.wait and strand.wait.polls_memory for strand in self._strands)

    def deadlock(self) -> SimulationError:
        stuck = [(strand, strand.wait) for strand in self._strands if strand.alive and strand.wait]
        waits = "".join(
            f"\n  {strand.line or 'unknown line'}: {describe(strand.held())}: waiting {wait.reason()}"
            for strand, wait in stuck
        )
        return SimulationError(f"deadlock in block {self.index}:{waits}", stuck[0][0].line)
