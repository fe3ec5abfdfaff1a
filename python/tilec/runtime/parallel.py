"""Compiles many kernels at once.

The passes are Python, so they run in workers. Tracing stays with the caller, since a program is a closure
before it and text after it. What comes back is the record of each step, as the disk cache would hold it.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilec.compiler import Assumptions, Options
from tilec.errors import InternalError, TilecError
from tilec.frontend.program import Program
from tilec.math import cdiv
from tilec.runtime import cache
from tilec.runtime.binding import best_case
from tilec.runtime.cache import Steps
from tilec.runtime.kernel import JITKernel, compile, deferring_compiles
from tilec.runtime.workers import Worker, WorkerDied

#: It guards against a hang in the compiler.
_COMPILE_SECONDS = 600
#: Each takes a few hundred megabytes, and one thread cannot trace fast enough for more.
_MAX_WORKERS = 32


@dataclass(frozen=True)
class Recipe:
    """What another process needs to make the same kernel."""

    program: Program
    out_idx: Sequence[int] | None
    execution_backend: str
    target: str
    options: Options

    @classmethod
    def of(cls, kernel: JITKernel) -> Recipe:
        program = Program(kernel.signature.name, kernel.prim_func.text)
        out_idx = None if kernel.signature.outputs else kernel.out_idx
        return cls(program, out_idx, kernel.execution_backend, kernel.target, kernel.options)

    def prepare(self, steps: Steps | None = None) -> JITKernel:
        with deferring_compiles():
            kernel = JITKernel(self.program, self.out_idx, self.execution_backend, self.target)
        kernel.options, kernel.steps = self.options, steps
        return kernel


class Compilers(contextlib.AbstractContextManager["Compilers"]):
    """A pool of workers, which start as they are needed. Leaving it abandons whatever is unfinished."""

    def __init__(self, count: int | None = None) -> None:
        self._threads = ThreadPoolExecutor(_default_count() if count is None else count, "tilec-compile")
        self._idle: list[Worker] = []
        self._busy: set[Worker] = set()
        self._is_closed = False
        self._lock = threading.Lock()

    def submit(
        self, kernel: JITKernel, arguments: Sequence[Any] | None = None, assembles: bool = True
    ) -> Future[Steps]:
        """The steps of the variant that `arguments` need. Only a GPU needs those after the passes."""
        if kernel.execution_backend == "reference":
            nothing: Future[Steps] = Future()
            nothing.set_result({})
            return nothing
        known = best_case(kernel.signature.parameters)
        if arguments is not None:
            with contextlib.suppress(TilecError):  # The call will say what is wrong with them.
                known = kernel.binder.bind(kernel.binder.order(arguments, {})).assumptions
        return self._threads.submit(self._compile, Recipe.of(kernel), known, assembles)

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


def _compile(recipe: Recipe, known: Assumptions, assembles: bool) -> Steps:
    text, steps = recipe.program.text, Steps()
    variant = cache.get_variant(text, cache.get_signature(text), recipe.target, recipe.options, known, steps)
    if assembles:
        for kernel in variant.lowered.kernels.values():
            _ = kernel.binary
    return steps


def par_compile(
    funcs: Iterable[Program],
    *options: Any,
    num_workers: int | None = None,
    ignore_error: bool = False,
    **keywords: Any,
) -> list[JITKernel | None]:
    """Compiles each program with the options of `compile`. An ignored error gives None."""
    makers = [functools.partial(compile, func, *options, **keywords) for func in funcs]
    return compile_all(makers, num_workers, ignore_error)


def compile_all(
    makers: Sequence[Callable[[], JITKernel]], num_workers: int | None, ignore_error: bool
) -> list[JITKernel | None]:
    """Calls each of `makers` in this thread, and has workers do the compiling that they ask for."""
    ignored = (TilecError, AssertionError) if ignore_error else ()
    kernels: list[JITKernel | None] = [None] * len(makers)
    pending: dict[JITKernel, Future[Steps]] = {}
    with Compilers(num_workers) as compilers:
        for number, make in enumerate(makers):
            with contextlib.suppress(*ignored), deferring_compiles():
                kernel = kernels[number] = make()
                if kernel.is_deferred and kernel not in pending:
                    pending[kernel] = compilers.submit(kernel, assembles=kernel.execution_backend == "auto")
        for kernel, future in pending.items():
            with contextlib.suppress(*ignored):
                kernel.steps = future.result()
    return [None if kernel and kernel.is_deferred else kernel for kernel in kernels]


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
