"""Runs trials in a forked process, so that one that aborts or never ends costs only itself."""

from __future__ import annotations

import multiprocessing
import os
import resource
import signal
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import NamedTuple

#: Of processor time, so that a busy machine makes no trial look like a hang.
_SECONDS = 30
_MEMORY_BYTES = 6 << 30


class Outcome(NamedTuple):
    kind: str
    #: For a fault, what went wrong and where. Faults with equal details are probably one.
    detail: str = ""

    @property
    def is_fault(self) -> bool:
        return bool(self.detail)


def escaped(error: BaseException) -> Outcome:
    """The fault that an exception is, if the product let it out."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if "tilec" in each.filename]
    place = f" in {frames[-1].name} ({os.path.basename(frames[-1].filename)})" if frames else ""
    return Outcome("traceback", f"{type(error).__name__}{place}: {error}")


def run_all(trial: Callable[[int], Outcome], seeds: range) -> Iterator[tuple[int, Outcome]]:
    """One process takes the seeds in turn. If it dies, another goes on from the next."""
    context = multiprocessing.get_context("fork")
    while seeds:
        results, sender = context.Pipe(duplex=False)
        worker = context.Process(target=_work, args=(trial, seeds, sender), daemon=True)
        worker.start()
        sender.close()
        try:
            while seeds:
                yield seeds[0], results.recv()
                seeds = seeds[1:]
        except EOFError:
            worker.join()
            yield seeds[0], _death(worker.exitcode or 0)
            seeds = seeds[1:]
        worker.join()


def _work(trial: Callable[[int], Outcome], seeds: range, results: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for seed in seeds:
        # The signal's default action ends the process even within native code.
        signal.setitimer(signal.ITIMER_PROF, _SECONDS)
        try:
            outcome = trial(seed)
        except Exception as error:
            outcome = escaped(error)
        results.send(outcome)


def _death(status: int) -> Outcome:
    if status == -signal.SIGPROF:
        return Outcome("hang", f"no end after {_SECONDS} s")
    return Outcome("crash", signal.Signals(-status).name if status < 0 else f"exit status {status}")
