"""A pool of processes that compile in parallel, which threads cannot do because the passes are Python.

A worker is given a program as text. It returns the record of each step, as the disk cache would hold it.
"""

from __future__ import annotations

import contextlib
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tilec.compiler import Assumptions, Options
from tilec.errors import InternalError, TilecError
from tilec.math import cdiv
from tilec.runtime.compile import cache
from tilec.runtime.compile.cache import Steps
from tilec.runtime.compile.workers import Worker, WorkerDied

#: It guards against a hang in the compiler.
_COMPILE_SECONDS = 600
#: Each takes a few hundred megabytes, and one thread cannot trace fast enough for more.
_MAX_WORKERS = 32


class Compilers(contextlib.AbstractContextManager["Compilers"]):
    """A pool of workers, which start as they are needed. Leaving it abandons whatever is unfinished."""

    def __init__(self, count: int | None = None) -> None:
        self._threads = ThreadPoolExecutor(_default_count() if count is None else count, "tilec-compile")
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._is_closed = False
        self._lock = threading.Lock()

    def submit(
        self, text: str, target: str, options: Options, assumptions: Assumptions, assembles: bool
    ) -> Future[Steps]:
        """Compiles `tile` IR: to machine code if `assembles`, or else only through the passes."""
        return self._threads.submit(self._compile, text, target, options, assumptions, assembles)

    def _compile(self, *request: Any) -> Steps:
        try:
            with self._lock:
                if self._is_closed:
                    return {}
                worker = self._idle.pop() if self._idle else Worker.acquire(_Compiler)
                self._busy.add(worker)
        except WorkerDied:
            return _compile(*request)  # No process can be started.
        try:
            return worker.call("compile", *request, timeout=_COMPILE_SECONDS)
        except WorkerDied as error:
            raise InternalError(f"the compiler did not finish: {error}") from None
        finally:
            with self._lock:
                self._busy.remove(worker)
                if worker.is_alive:
                    self._idle.append(worker)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._busy:
                worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._idle:
            worker.release()


class _Compiler:
    def __init__(self) -> None:
        # A trial that waits for a core launches late, and seems slow.
        os.nice(5)

    def compile(self, *request: Any) -> Steps:
        return _compile(*request)


def _compile(text: str, target: str, options: Options, known: Assumptions, assembles: bool) -> Steps:
    steps = Steps()
    variant = cache.get_variant(text, cache.get_signature(text), target, options, known, steps)
    if assembles:
        for kernel in variant.lowered.kernels.values():
            _ = kernel.binary
    return steps


def _default_count() -> int:
    count = min(len(os.sched_getaffinity(0)), _MAX_WORKERS)
    # A container may see every core, and have the time of only a few.
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, cdiv(quota, period))
    count = _positive("TILELANG_AUTO_TUNING_CPU_COUNTS") or count
    return min(count, _positive("TILELANG_AUTO_TUNING_MAX_CPU_COUNT") or count)


def _positive(variable: str) -> int | None:
    text = os.environ.get(variable) or "-1"
    try:
        return max(int(text), 0) or None
    except ValueError:
        raise TilecError(f"{variable} must be a number of processes, but is {text!r}") from None
