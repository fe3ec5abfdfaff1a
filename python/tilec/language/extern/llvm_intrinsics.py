"""LLVM's arithmetical intrinsics, as functions of the language, so that they run on every target."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import arithmetic, lifting, rounding
from tilec.frontend.tracing.emission import APPROXIMATE
from tilec.language.core import functions, scalars
from tilec.language.core.scalars import cast
from tilec.language.extern import cuda
from tilec.language.extern.cuda.families import ANY, Function

#: The suffixes that name an overload. The arguments' own types choose it here.
_OVERLOAD = r"(?:\.(?:v\d+)?(?:i|f|bf)\d+)*"
#: Where the name in `T` differs.
_RENAMED = {"minnum": "min", "maxnum": "max", "fmuladd": "fma", "rint": "nearbyint", "roundeven": "nearbyint"}
_BY_ARITY = {
    1: "acos asin atan ceil cos cosh exp exp10 exp2 fabs floor log log10 log2 nearbyint rint roundeven "
    "sin sinh sqrt tan tanh trunc",
    2: "atan2 copysign ldexp maxnum minnum pow",
    3: "fma fmuladd",
}
_APPROXIMATIONS = {
    "ex2": "exp2",
    "lg2": "log2",
    **{name: name for name in ("sin", "cos", "sqrt", "rsqrt", "tanh")},
}


def _as(kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """LLVM's integers have no sign; the intrinsic says how it reads them."""
    return lifting.lanewise(
        lambda *xs: function(*(cast(x, f"{kind}{lifting.scalar(xs[0]).dtype.bits}") for x in xs))
    )


def _reversed(x: Any) -> Any:
    function = cuda.find("__brevll" if x.dtype.bits == 64 else "__brev")
    assert function is not None
    wide = cast(x, function.parameters[0])
    return function.meaning(wide) >> wide.dtype.bits - x.dtype.bits


def _swapped(x: Any) -> Any:
    lanes = scalars.reinterpret(x, f"uint8x{x.dtype.bits // 8}")
    return scalars.reinterpret(lanes.dtype(*lanes.lanes[::-1]), x.dtype)


def _funnel_left(high: Any, low: Any, count: Any) -> Any:
    count %= high.dtype.bits
    return high << count | low >> high.dtype.bits - count


def _funnel_right(high: Any, low: Any, count: Any) -> Any:
    count %= high.dtype.bits
    return low >> count | high << high.dtype.bits - count


def _ignoring_flag(function: Callable[[Any], Any]) -> Function:
    """The flag lets LLVM leave an edge undefined, which here has a result anyway."""
    return Function([ANY, ANY], lambda x, flag=None: function(x), optional=1)


_GENERIC: dict[str, Function] = {
    **{
        name: Function(
            [ANY] * count, getattr(scalars if "num" in name else functions, _RENAMED.get(name, name))
        )
        for count, names in _BY_ARITY.items()
        for name in names.split()
    },
    "round": Function([ANY], lambda x: functions.round(x, "ties-away-from-zero")),
    "ctpop": Function([ANY], scalars.popcount),
    "ctlz": _ignoring_flag(scalars.clz),
    "cttz": _ignoring_flag(_as("uint", lambda x: scalars.popcount(cast(~x & (x - 1), x.dtype)))),
    "abs": _ignoring_flag(_as("int", operator.abs)),
    "bitreverse": Function([ANY], _as("uint", _reversed)),
    "bswap": Function([ANY], _as("uint", _swapped)),
    "fshl": Function([ANY] * 3, _as("uint", _funnel_left)),
    "fshr": Function([ANY] * 3, _as("uint", _funnel_right)),
    **{
        f"{letter}{name}": Function([ANY] * 2, _as(kind, getattr(scalars, name)))
        for letter, kind in (("s", "int"), ("u", "uint"))
        for name in ("min", "max")
    },
}


def find(name: str) -> Function | None:
    """The intrinsic of that name, if it is one of these."""
    if match := re.fullmatch(rf"llvm\.([a-z0-9]+){_OVERLOAD}", name):
        return cuda.find("clock64") if match[1] == "readcyclecounter" else _GENERIC.get(match[1])
    if match := re.fullmatch(r"llvm\.nvvm\.(add|mul|div|rcp|sqrt|fma)\.(r[nzmp])\.([fd])", name):
        mode = next(suffix for suffix, each in rounding.MODES.items() if each == rounding.MODES[match[2]])
        stem = f"fma{'f' * (match[3] == 'f')}" if match[1] == "fma" else match[3] + match[1]
        return cuda.find(f"__{stem}_{mode}")
    if match := re.fullmatch(r"llvm\.nvvm\.(\w+)\.approx(?:\.ftz)?\.f(?:32)?", name):
        if match[1] in _APPROXIMATIONS:
            op = f"math.{_APPROXIMATIONS[match[1]]}{APPROXIMATE}"
            return Function(["float32"], lambda x: arithmetic.function(op, x))
        return {"rcp": Function(["float32"], functions.fast_rcp), "div": cuda.find("__fdividef")}.get(
            match[1]
        )
    return None
