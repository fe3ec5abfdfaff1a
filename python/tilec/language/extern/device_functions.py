"""`T.call_extern`, which calls a device function by name, and its like for TVM's and LLVM's intrinsics."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tilec.frontend.expressions import messages
from tilec.frontend.expressions.fusion import unfused
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Pointer, Region
from tilec.language.core import scalars
from tilec.language.extern import cpp, cuda, llvm_intrinsics
from tilec.language.extern.cuda.families import ANY, POINTER
from tilec.language.extern.cuda.integers import dp4a

__all__ = [
    "call_extern", "call_intrin", "call_llvm_intrin", "call_llvm_pure_intrin", "call_pure_extern", "dp4a",
]  # fmt: skip


def call_extern(*arguments: Any, dtype: Any = None, meaning: Any = None, span: Any = None) -> Any:
    """`T.call_extern(dtype, name, ...)`, or `T.call_extern(name, ..., dtype=)`.

    The author's C++ comes before the built-in functions. `meaning` stands for it where it cannot run.
    """
    if len(arguments) + (dtype is not None) < 2:
        raise error("T.call_extern needs the result's dtype and the function's name")
    result, name, *operands = arguments if dtype is None else (dtype, *arguments)
    if (function := cuda.find(str(name))) is None or cpp.is_defined(name):
        return cpp.call(result, name, operands, meaning)
    return _call(result, name, function, operands)


call_pure_extern = call_extern


def call_llvm_intrin(dtype: Any, name: str, *args: Any, span: Any = None) -> Any:
    """Calls one of LLVM's arithmetical intrinsics, such as `llvm.fshl.i32`, on any target."""
    if (function := llvm_intrinsics.find(str(name))) is None:
        raise unsupported(f"the intrinsic `{name}` is not supported; write it with T.inline_asm")
    return _call(dtype, name, function, args)


call_llvm_pure_intrin = call_llvm_intrin


def _call(result: Any, name: str, function: cuda.Function, operands: Sequence[Any]) -> Any:
    parameters, meaning, optional = function
    if not len(parameters) - optional <= len(operands) <= len(parameters):
        raise error(f"`{name}` takes {len(parameters)} arguments, but got {len(operands)}")
    value = meaning(*(_convert(each, type, name) for each, type in zip(operands, parameters, strict=False)))
    return _returned(value, result)


def _convert(operand: Any, parameter: str, name: str) -> Any:
    if isinstance(operand, Pointer) != (parameter == POINTER):
        wanted = "a pointer, from T.address_of or T.access_ptr" if parameter == POINTER else "a value"
        raise error(f"`{name}` needs {wanted}, but got {messages.describe(operand)}")
    if isinstance(operand, Pointer):
        return Region(operand.buffer, operand.indices, (1,) * len(operand.indices), is_point=True)
    if parameter == ANY:
        return operand.vector() if isinstance(operand, Region) else operand
    return unfused(scalars.cast(operand, parameter))


def _returned(value: Any, type: Any) -> Any:
    return None if value is None or str(type) in ("handle", "void", "") else scalars.cast(value, type)


def call_intrin(dtype: Any, func_name: Any, *args: Any, annotations: Any = None, span: Any = None) -> Any:
    """Calls the function of `T` that TVM knows as an operator, such as `tirx.exp2` or `tl.sync_warp`."""
    import tilec.language as T

    name = re.sub(r"^(tirx?|tl)\.", "", str(getattr(func_name, "name", func_name)))
    if name in ("call_extern", "call_pure_extern", "vectorlow", "vectorhigh", "vectorcombine"):
        return getattr(T, name)(dtype, *args)
    if name == "reinterpret":
        args = (*args, dtype)
    if not callable(function := getattr(T, {"pow_of_int": "pow"}.get(name, name), None)):
        raise unsupported(f"T.call_intrin of `{func_name}` is not supported, since there is no T.{name}")
    return _returned(function(*args), dtype)
