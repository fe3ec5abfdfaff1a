"""The functions of float16, bfloat16 and their pairs. These share names, so arguments keep their types."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import arithmetic, lifting, rounding
from tilec.frontend.expressions.arithmetic import select
from tilec.frontend.expressions.fusion import unfused
from tilec.frontend.expressions.values import Operation, Value
from tilec.frontend.source import error
from tilec.frontend.tracing.emission import APPROXIMATE
from tilec.language.core import functions, scalars
from tilec.language.core.scalars import cast
from tilec.language.extern.cuda.families import ANY, Function, family, instruction, one_of
from tilec.language.extern.cuda.integers import halved_sum


def _of_halves(count: int, is_pair: Any, meaning: Callable[..., Any]) -> Function:
    allowed = {f"{name}{'x2' * bool(is_pair)}" for name in ("float16", "bfloat16")}

    def apply(*operands: Any) -> Any:
        types = {str((each if isinstance(each, Value) else lifting.scalar(each)).dtype) for each in operands}
        if len(types) > 1 or not types < allowed:
            wanted = " or ".join(sorted(allowed, reverse=True))
            raise error(f"this takes {wanted}, but got {' and '.join(sorted(types))}")
        return meaning(*operands)

    return Function([ANY] * count, apply)


def _fma(x: Any, y: Any, z: Any) -> Any:
    if z.dtype.lanes == 1:
        return functions.fma(x, y, z)
    return instruction(f"fma.rn.{z.dtype.replace('float', 'f')}", functions.fma, x, y, z)


def _saturated(x: Any) -> Any:
    return scalars.clamp(x, cast(0, x.dtype), cast(1, x.dtype))


@family("__h{add,sub,mul}{,2}{,_rn,_sat}")
def _arithmetic(name: str, pair: str, suffix: str) -> Function:
    """Without a suffix these are the operators, so a product fuses with a sum."""
    if suffix:
        once = functools.partial(rounding.compute, name, "nearest")
        return _of_halves(2, pair, once if suffix == "_rn" else lambda x, y: _saturated(once(x, y)))
    function = _of_halves(2, pair, getattr(operator, name))
    if (name, pair) != ("add", ""):
        return function

    def add_or_halve(x: Any, y: Any) -> Any:
        if any(map(arithmetic.has_float_dtype, (x, y))):
            return function.meaning(x, y)
        return halved_sum(cast(x, "int32"), cast(y, "int32"))

    return function._replace(meaning=add_or_halve)


@family("__hfma{,2}{,_sat,_relu}")
def _multiply_add(pair: str, suffix: str) -> Function:
    def apply(x: Any, y: Any, z: Any) -> Any:
        total = _fma(x, y, z)
        if suffix == "_relu":
            return _propagating("max", total, cast(0, total.dtype))
        return _saturated(total) if suffix else total

    return _of_halves(3, pair, apply)


@family("__hcmadd")
def _complex_multiply_add() -> Function:
    def apply(x: Any, y: Any, z: Any) -> Any:
        real = functions.fma(-x[1], y[1], functions.fma(x[0], y[0], z[0]))
        return z.dtype(real, functions.fma(x[1], y[0], functions.fma(x[0], y[1], z[1])))

    return _of_halves(3, True, apply)


@family("__h{,2}div")
def _divide(pair: str) -> Function:
    return _of_halves(2, pair, operator.truediv)


@family("__h{neg,abs}{,2}")
def _sign(name: str, pair: str) -> Function:
    return _of_halves(1, pair, getattr(operator, name))


@lifting.lanewise
def _propagating(name: str, x: Any, y: Any) -> Any:
    return Operation(f"arith.{name}imumf", x.dtype, x, y)


@family("__h{max,min}{,2}{,_nan}")
def _extreme(name: str, pair: str, keeps_nan: str) -> Function:
    return _of_halves(2, pair, functools.partial(_propagating, name) if keeps_nan else getattr(scalars, name))


_RELATIONS = "{eq,ne,lt,le,gt,ge}{,u}"


def _relation(name: str, is_unordered: Any) -> Callable[[Any, Any], Any]:
    def test(x: Any, y: Any) -> Any:
        holds, has_nan = getattr(operator, name)(x, y), (x != x) | (y != y)
        return holds | has_nan if is_unordered else holds & ~has_nan

    return test


@family("__h" + _RELATIONS + "{,2,2_mask}")
def _compare(name: str, unordered: str, form: str) -> Function:
    def apply(x: Any, y: Any) -> Any:
        holds = _relation(name, unordered)(x, y)
        if form == "2_mask":
            return scalars.reinterpret(cast(select(holds, -1, 0), "int16"), "uint32")
        return cast(holds, x.dtype) if form else holds

    return _of_halves(2, form, apply)


@family("__hb" + _RELATIONS + "2")
def _compare_both(name: str, unordered: str) -> Function:
    return _of_halves(2, True, lambda x, y: operator.and_(*_relation(name, unordered)(x, y).lanes))


@family("__hisnan{,2}")
def _is_nan(pair: str) -> Function:
    return _of_halves(1, pair, lambda x: cast(x != x, x.dtype) if pair else x != x)


@family("__hisinf")
def _is_infinite() -> Function:
    return _of_halves(1, False, lambda x: select(functions.isinf(x), select(x < 0, -1, 1), 0))


_FUNCTIONS: dict[str, Callable[[Any], Any]] = {
    **{name: getattr(functions, name) for name in ("ceil", "floor", "trunc", "sqrt", "rsqrt", "tanh")},
    **{
        name: getattr(functions, name)
        for name in ("sin", "cos", "exp", "exp2", "exp10", "log", "log2", "log10")
    },
    "rint": functions.nearbyint,
    "rcp": lambda x: functions.ieee_frcp(unfused(x)),
    "tanh_approx": lambda x: arithmetic.function(f"math.tanh{APPROXIMATE}", x),
}


@family("h{,2}" + one_of(_FUNCTIONS))
def _function(pair: str, name: str) -> Function:
    return _of_halves(1, pair, _FUNCTIONS[name])
