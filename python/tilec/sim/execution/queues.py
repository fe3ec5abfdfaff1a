"""Asynchronous work that each thread commits in groups and then waits for."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from tilec.sim.execution.block import Block, Unit

#: Completes a piece of work for some of the threads that started it.
Completion = Callable[[int], None]


@dataclass
class _Work:
    #: Those for which it is still unfinished.
    threads: int
    complete: Completion

    def finish(self, threads: int) -> None:
        if finished := self.threads & threads:
            self.threads &= ~finished
            self.complete(finished)


@dataclass
class _Group:
    threads: int
    work: list[tuple[int, _Work]]


class Queue(Unit):
    """Nothing completes until a wait covers it. Each kind of work has a subclass."""

    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self._open: list[tuple[int, _Work]] = []
        self._groups: list[_Group] = []

    def start(self, threads: int, complete: Completion) -> None:
        self._open.append((threads, _Work(threads, complete)))

    def commit(self, threads: int) -> None:
        self._groups.append(_Group(threads, _restrict(self._open, threads)))
        self._open = _restrict(self._open, ~threads)

    def wait(self, threads: int, pending: int) -> None:
        """Completes all but each thread's newest `pending` groups."""
        # `behind[n]` holds the threads that have at least `n` groups newer than the current one.
        behind, due = [threads] + [0] * pending, []
        for group in reversed(self._groups):
            due.append((group, behind[pending] & group.threads))
            for n in range(pending, 0, -1):
                behind[n] |= behind[n - 1] & group.threads
        for group, finished in reversed(due):
            group.threads &= ~finished
            _finish(_restrict(group.work, finished))
        self._groups = [group for group in self._groups if group.threads]

    def so_far(self, threads: int) -> Callable[[], None]:
        """What completes all that `threads` have started by now, in a group or not."""
        self._open = _restrict(self._open, -1)
        started = [each for group in self._groups for each in group.work] + self._open
        return functools.partial(_finish, _restrict(started, threads))

    def drain(self) -> None:
        self.commit(-1)
        self.wait(-1, 0)


def _restrict(work: list[tuple[int, _Work]], threads: int) -> list[tuple[int, _Work]]:
    return [(left, each) for owners, each in work if (left := owners & threads & each.threads)]


def _finish(work: list[tuple[int, _Work]]) -> None:
    for owners, each in work:
        each.finish(owners)
