"""Interleaves blocks that wait for each other.

The interpreter keeps a block's place on Python's stack, so each block gets a thread. Only one runs at a
time, and they take turns in order, so a run is repeatable.
"""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Iterable

#: Lets the other blocks run, and returns when it is this block's turn again.
Pause = Callable[[], None]


class _Abandoned(Exception):
    """Unwinds a block when another has failed."""


class _Task:
    def __init__(self, work: Callable[[Pause], None]) -> None:
        self.is_done = False
        self.error: BaseException | None = None
        self._work, self._is_abandoned = work, False
        self._resumed, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        # The context holds NumPy's error settings.
        threading.Thread(target=contextvars.copy_context().run, args=(self._main,), daemon=True).start()

    def take_turn(self) -> None:
        self._resumed.release()
        self._paused.acquire()

    def abandon(self) -> None:
        self._is_abandoned = True
        self._resumed.release()

    def _main(self) -> None:
        try:
            self._await_turn()
            self._work(self._pause)
        except BaseException as error:
            self.error = error
        self.is_done = True
        self._paused.release()

    def _pause(self) -> None:
        self._paused.release()
        self._await_turn()

    def _await_turn(self) -> None:
        self._resumed.acquire()
        if self._is_abandoned:
            raise _Abandoned


def interleave(blocks: Iterable[Callable[[Pause], None]]) -> None:
    """Runs each block until it pauses or ends, round after round. The first error ends them all."""
    tasks: list[_Task] = []
    try:
        tasks.extend(map(_Task, blocks))
        while tasks := [task for task in tasks if not task.is_done]:
            for task in tasks:
                task.take_turn()
                if task.error:
                    raise task.error
    finally:
        for task in tasks:
            task.abandon()
