"""The CUDA device functions that `T.call_extern` knows. No C source is compiled, so it knows no others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.frontend.source import unsupported
from tilec.language import functions, scalars

__all__ = ["call_extern", "call_pure_extern"]

_C_LIBRARY = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1 fabs
    floor fma fmod hypot log log10 log1p log2 nearbyint pow rsqrt sin sinh sqrt tan tanh trunc
"""
_APPROXIMATE = "__cos __exp __exp10 __log __log10 __log2 __sin __tan"
_REAL = {name: getattr(functions, name) for name in _C_LIBRARY.split()} | {
    "fmax": scalars.max,
    "fmin": scalars.min,
}

#: The dtype to which C converts each function's arguments, and its meaning.
_KNOWN: dict[str, tuple[str, Callable[..., Any]]] = {
    **{name: ("float64", function) for name, function in _REAL.items()},
    **{f"{name}f": ("float32", function) for name, function in _REAL.items()},
    **{f"{name}f": ("float32", getattr(functions, name)) for name in _APPROXIMATE.split()},
    "__popc": ("uint32", scalars.popcount),
    "__popcll": ("uint64", scalars.popcount),
    "__clz": ("int32", scalars.clz),
    "__clzll": ("int64", scalars.clz),
    "__float_as_int": ("float32", lambda x: scalars.reinterpret(x, "int32")),
    "__float_as_uint": ("float32", lambda x: scalars.reinterpret(x, "uint32")),
    "__int_as_float": ("int32", lambda x: scalars.reinterpret(x, "float32")),
    "__uint_as_float": ("uint32", lambda x: scalars.reinterpret(x, "float32")),
}


def call_extern(*arguments: Any, dtype: Any = None) -> Any:
    """`T.call_extern(dtype, name, ...)`, or `T.call_extern(name, ..., dtype=)`."""
    result, name, *operands = arguments if dtype is None else (dtype, *arguments)
    if name not in _KNOWN:
        raise unsupported(
            f"T.call_extern of `{name}` is not supported: tilec uses no C compiler, "
            "and knows only CUDA's scalar math functions; write this one as a @T.macro"
        )
    type, function = _KNOWN[name]
    return scalars.cast(function(*(scalars.cast(operand, type) for operand in operands)), result)


call_pure_extern = call_extern
