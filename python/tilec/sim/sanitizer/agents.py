"""Numbers whatever makes accesses, and packs one access into an integer.

An *agent* finishes its accesses in order. A block has three kinds, numbered in this order: its threads; a
*copier* for each thread, which makes that thread's `cp.async` copies; and *engines*, the asynchronous units
such as TMA and the tensor cores. A launch numbers agents block by block. Each block has its own time, which
counts its accesses.

A *record* is a time and an agent in one integer, so that one NumPy call stores it. Zero is no access.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable

from tilec.errors import SimulationError, SourceLine

TIME_SHIFT, ATOMIC, AGENT = 33, 1 << 32, (1 << 32) - 1

_ENGINES = 256


class History:
    """What a report needs to know of a block, even after it has ended."""

    def __init__(self, index: tuple[int, ...], first_agent: int) -> None:
        self.index = index
        self.first_agent = first_agent
        #: For each time, the step that made the access, and the thread that started it if an engine did.
        self.steps, self.issuers = array("i", [0]), array("I", [0])
        #: What each of its engines is called.
        self.engines: list[str] = []

    @property
    def now(self) -> int:
        return len(self.steps) - 1

    def tick(self, step: int, issuer: int = 0) -> int:
        self.steps.append(step)
        self.issuers.append(issuer)
        return len(self.steps) - 1


class Agents:
    def __init__(
        self, threads: int, warp_width: int, line_of_step: Callable[[int], SourceLine | None]
    ) -> None:
        self._line_of_step = line_of_step
        self.warp_width = warp_width
        #: Within a block, the numbers of the first copier and of the first engine.
        self.copiers = -(-threads // warp_width) * warp_width
        self.engines = 2 * self.copiers
        self.per_block = self.engines + _ENGINES
        self._histories: list[History] = []

    def add_block(self, index: tuple[int, ...]) -> History:
        """The blocks of a cluster must be added one after another."""
        if (len(self._histories) + 1) * self.per_block > AGENT:
            raise SimulationError(f"the sanitizer cannot follow more than {len(self._histories)} such blocks")
        self._histories.append(History(index, len(self._histories) * self.per_block))
        return self._histories[-1]

    def add_engine(self, history: History, description: str) -> int:
        history.engines.append(description)
        # Engines that share a number can hide a race, but cannot invent one.
        return self.engines + (len(history.engines) - 1) % _ENGINES

    def history_of(self, record: int) -> History:
        return self._histories[(record & AGENT) // self.per_block]

    def line(self, record: int) -> SourceLine | None:
        return self._line_of_step(self.history_of(record).steps[record >> TIME_SHIFT])

    def name(self, record: int, here: History | None = None) -> str:
        """Who made an access. The block is named unless it is `here`."""
        history, agent = self.history_of(record), (record & AGENT) % self.per_block
        if agent >= self.engines:
            description = history.engines[agent - self.engines]
            return f"{description} of {self.name(history.issuers[record >> TIME_SHIFT], here)}"
        thread = f"thread {agent % self.copiers}" + ("" if history is here else f" of block {history.index}")
        return thread if agent < self.copiers else f"an asynchronous copy of {thread}"

    def describe(self, record: int, here: History | None = None) -> str:
        return f"{self.name(record, here)} at {self.line(record) or 'an unknown line'}"
