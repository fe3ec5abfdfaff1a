"""`par_compile`: compiles many kernels at once.

The caller traces each program, because a closure cannot go to another process but its text can. Workers of
`compile.pool` do the rest.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from typing import Any

from tilec.errors import TilecError
from tilec.frontend.program import Program
from tilec.runtime.arguments.binding import best_case
from tilec.runtime.compile.cache import Steps
from tilec.runtime.compile.pool import Compilers
from tilec.runtime.jit.kernel import JITKernel, compile
from tilec.runtime.launch.kernel import deferring_compiles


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
                    pending[kernel] = start_compiling(
                        compilers, kernel, assembles=kernel.execution_backend == "auto"
                    )
        for kernel, future in pending.items():
            with contextlib.suppress(*ignored):
                kernel.steps = future.result()
    return [None if kernel and kernel.is_deferred else kernel for kernel in kernels]


def start_compiling(
    compilers: Compilers, kernel: JITKernel, arguments: Sequence[Any] | None = None, assembles: bool = True
) -> Future[Steps]:
    """Has a worker compile the variant that `arguments` need. Only a GPU needs it assembled."""
    if kernel.execution_backend == "reference":
        nothing: Future[Steps] = Future()
        nothing.set_result({})
        return nothing
    known = best_case(kernel.signature.parameters)
    if arguments is not None:
        with contextlib.suppress(TilecError):  # The call will say what is wrong with them.
            known = kernel.binder.bind(kernel.binder.order(arguments, {})).assumptions
    return compilers.submit(kernel.prim_func.text, kernel.target, kernel.options, known, assembles)
