"""`@jit`, which compiles a function once for each value of its compile-time arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tilec.errors import CompileError
from tilec.frontend import eager, program
from tilec.frontend.program import Program
from tilec.runtime.jit import kernel
from tilec.runtime.jit.eager import Eager
from tilec.runtime.jit.functions import Factory


def jit(
    func: Any = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: Any = None,
    target_host: Any = None,
    verbose: bool | None = None,
    pass_configs: Mapping[str, Any] | None = None,
    compile_flags: Sequence[str] | str | None = None,
    debug_root_path: str | None = None,
) -> Any:
    """Decorates a factory, which returns a `T.prim_func`, or an eager function, which is the kernel itself.

    Calling a factory gives a `JITKernel`. Calling an eager function runs it. The keywords are those of
    `compile`, and `debug_root_path`, a folder in which to save each program and its assembly.
    """
    options = {
        "out_idx": out_idx,
        "execution_backend": execution_backend,
        "target": target,
        "target_host": target_host,
        "verbose": verbose,
        "pass_configs": pass_configs,
        "compile_flags": compile_flags,
    }

    def decorate(function: Any) -> Any:
        if isinstance(function, Program):
            return kernel.compile(function, **options)
        types = eager.run_time_parameters(function)
        if types is None:
            return Factory(function, options, debug_root_path)
        if out_idx is not None:
            message = (
                "`out_idx` is for a function that returns a T.prim_func; declare these outputs with T.empty"
            )
            raise CompileError(message, program.definition_line(function))
        return Eager(function, options, debug_root_path, types)

    return decorate if func is None else decorate(func)
