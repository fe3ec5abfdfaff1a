"""`T.call_extern`, and the table of CUDA device functions that it can call, since no C is compiled."""

from __future__ import annotations

import difflib
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tilec.frontend.expressions import arithmetic, lifting, messages
from tilec.frontend.expressions.values import Vector, as_dtype, integer_range
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Pointer, Region
from tilec.frontend.tracing.emission import APPROXIMATE
from tilec.language.core import functions, scalars
from tilec.language.extern import intrinsics
from tilec.language.simt import atomics, barriers, shuffles

__all__ = ["call_extern", "call_pure_extern"]

# Among a function's parameters: one that takes any type as it is, and one that points to an element.
_ANY, _POINTER = "any", "pointer"


class _Function(NamedTuple):
    #: The dtype to which C converts each argument.
    parameters: list[str]
    meaning: Callable[..., Any]
    #: How many of the last may be left out.
    optional: int


_KNOWN: dict[str, _Function] = {}


def _define(names: str, parameters: str, meaning: Callable[..., Any], optional: int = 0) -> None:
    _KNOWN.update(dict.fromkeys(names.split(), _Function(parameters.split(), meaning, optional)))


def _define_math() -> None:
    by_arity = {
        1: "acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor log "
        "log10 log1p log2 nearbyint rsqrt sin sinh sqrt tan tanh trunc",
        2: "atan2 copysign fmod hypot nextafter pow",
        3: "fma",
    }
    library = {
        name: (count, getattr(functions, name)) for count, names in by_arity.items() for name in names.split()
    }
    library |= {"fmax": (2, scalars.max), "fmin": (2, scalars.min), "rint": (1, functions.nearbyint)}
    library["round"] = 1, functools.partial(functions.round, rounding_mode="ties-away-from-zero")
    for suffix, type in (("", "float64"), ("f", "float32")):
        for name, (count, function) in library.items():
            _define(name + suffix, f"{type} " * count, function)
        _define(f"ldexp{suffix} scalbn{suffix}", f"{type} int32", functions.ldexp)
    for name in ("__cos", "__exp", "__exp10", "__log", "__log10", "__log2", "__sin", "__tan"):
        _define(f"{name}f", "float32", getattr(functions, name))
    for name in ("isnan", "isinf", "isfinite"):
        _define(name, _ANY, getattr(functions, name))
    _define("abs", _ANY, scalars.abs)
    _define("min", "any any", scalars.min)
    _define("max", "any any", scalars.max)
    _define("__tanhf", "float32", lambda x: arithmetic.function(f"math.tanh{APPROXIMATE}", x))
    _define("__fdividef", "float32 float32", lambda x, y: x * functions.fast_rcp(y))
    _define("__powf", "float32 float32", functions.pow)
    _define("__saturatef", "float32", lambda x: scalars.clamp(x, 0.0, 1.0))

    for letter, type in (("f", "float32"), ("d", "float64")):
        for name, function in (
            ("add", functions.ieee_add),
            ("sub", functions.ieee_sub),
            ("mul", functions.ieee_mul),
        ):
            _define(f"__{letter}{name}_rn", f"{type} {type}", function)
        _define(f"__{letter}div_rn", f"{type} {type}", functions.ieee_fdiv)
        _define(f"__{letter}rcp_rn", type, functions.ieee_frcp)
        _define(f"__{letter}sqrt_rn", type, functions.ieee_fsqrt)
    _define("__frsqrt_rn", "float32", functions.ieee_frsqrt)
    _define("__fmaf_rn __fmaf_ieee_rn", "float32 " * 3, functions.fma)
    _define("__fma_rn", "float64 " * 3, functions.fma)


def _define_half_precision() -> None:
    """float16 and bfloat16 share these names, so the arguments keep their types."""
    arithmetical = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    for name, function in {**arithmetical, "max": scalars.max, "min": scalars.min}.items():
        _define(f"__h{name} __h{name}2", "any any", _of_floats(function))
    _define("__hdiv __h2div", "any any", _of_floats(operator.truediv))
    _define("__hfma __hfma2", "any any any", _of_floats(intrinsics.hfma))
    _define("__hneg __hneg2", _ANY, _of_floats(operator.neg))
    _define("__habs __habs2", _ANY, _of_floats(scalars.abs))
    for name in ("eq", "lt", "le", "gt", "ge"):
        _define(f"__h{name}", "any any", _of_floats(getattr(operator, name)))
    for name in (
        "ceil",
        "cos",
        "exp",
        "exp2",
        "floor",
        "log",
        "log2",
        "rsqrt",
        "sin",
        "sqrt",
        "tanh",
        "trunc",
    ):
        _define(f"h{name} h2{name}", _ANY, _of_floats(getattr(functions, name)))
    _define("hrcp h2rcp", _ANY, _of_floats(functions.fast_rcp))


def _of_floats(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        types = {
            str(each.dtype if isinstance(each, Vector) else lifting.scalar(each).dtype) for each in operands
        }
        if len(types) > 1 or not types < {"float16", "bfloat16", "float16x2", "bfloat16x2"}:
            raise error(
                f"this takes float16 or bfloat16, or pairs of one, but got {' and '.join(sorted(types))}"
            )
        return function(*operands)

    return apply


def _define_conversions() -> None:
    floats = {"half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64"}
    integers = {
        "short": "int16",
        "ushort": "uint16",
        "int": "int32",
        "uint": "uint32",
        "ll": "int64",
        "ull": "uint64",
    }
    roundings = {
        "rn": functions.nearbyint,
        "rz": functions.trunc,
        "rd": functions.floor,
        "ru": functions.ceil,
    }
    for name, type in floats.items():
        for other, source in (floats | integers).items():
            if other != name:
                _define(
                    f"__{other}2{name} __{other}2{name}_rn",
                    source,
                    functools.partial(scalars.cast, dtype=type),
                )
        for other, target in integers.items():
            for mode, rounding in roundings.items():
                _define(f"__{name}2{other}_{mode}", type, functools.partial(_to_integer, rounding, target))
            if as_dtype(type).bits == as_dtype(target).bits:
                word = "longlong" if other == "ll" else other
                _define(f"__{name}_as_{word}", type, functools.partial(scalars.reinterpret, dtype=target))
                _define(f"__{word}_as_{name}", target, functools.partial(scalars.reinterpret, dtype=type))
    for name, pair in (("half", "float16x2"), ("bfloat16", "bfloat16x2")):
        as_pair = functools.partial(scalars.cast, dtype=pair)
        _define(f"__floats2{name}2_rn", "float32 float32", functools.partial(_pair, pair))
        _define(f"__halves2{name}2", f"{floats[name]} " * 2, functools.partial(_pair, pair))
        _define(f"__float22{name}2_rn", "float32x2", as_pair)
        _define(f"__float2{name}2_rn __{name}2{name}2", "float32", as_pair)
        _define(f"__{name}22float2", pair, functools.partial(scalars.cast, dtype="float32"))
        _define(f"__low2{name}", pair, operator.itemgetter(0))
        _define(f"__high2{name}", pair, operator.itemgetter(1))
    _define("__low2float", "float32x2", operator.itemgetter(0))
    _define("__high2float", "float32x2", operator.itemgetter(1))


def _pair(type: str, *lanes: Any) -> Any:
    return as_dtype(type)(lanes)


def _to_integer(rounding: Callable[[Any], Any], type: str, x: Any) -> Any:
    """Saturates, as the instruction does. A NaN gives 0."""
    whole = rounding(x if x.dtype.bits >= 32 else scalars.cast(x, "float32"))
    low, high = integer_range(as_dtype(type))
    is_high = whole >= float(high + 1)
    safe = arithmetic.select(is_high | functions.isnan(whole), 0.0, scalars.max(whole, float(low)))
    return arithmetic.select(is_high, scalars.cast(high, type), scalars.cast(safe, type))


def _define_integers() -> None:
    for suffix, bits in (("", 32), ("ll", 64)):
        _define(f"__popc{suffix}", f"uint{bits}", scalars.popcount)
        _define(f"__clz{suffix}", f"int{bits}", scalars.clz)
        _define(f"__ffs{suffix}", f"uint{bits}", intrinsics.ffs)
        _define(f"__brev{suffix}", f"uint{bits}", getattr(intrinsics, f"brev{suffix}"))
    for sign in ("", "u"):
        _define(f"__{sign}mulhi", f"{sign}int32 " * 2, intrinsics.mulhi)
        _define(f"__{sign}mul64hi", f"{sign}int64 " * 2, getattr(intrinsics, f"{sign}mul64hi"))
        _define(f"__{sign}mul24", f"{sign}int32 " * 2, intrinsics.mul24)
        _define(f"__{sign}sad", f"{sign}int32 {sign}int32 uint32", intrinsics.sad)
    for form in ("l", "r", "lc", "rc"):
        shift = functools.partial(intrinsics.funnel_shift, is_left="l" in form, clamps="c" in form)
        _define(f"__funnelshift_{form}", "uint32 " * 3, shift)
    _define("__byte_perm", "uint32 " * 3, intrinsics.byte_perm)
    _define("__dp4a", "any any any", intrinsics.dp4a)


def _define_threads() -> None:
    for name, among in (("_block", "block"), ("", "device"), ("_system", "system")):
        _define(f"__threadfence{name}", "", functools.partial(intrinsics.threadfence, among))
    _define("__nanosleep", "uint32", intrinsics.nanosleep)
    _define("__syncthreads", "", barriers.sync_threads)
    _define("__syncwarp", "uint32", barriers.sync_warp, optional=1)
    for name in ("and", "or", "count"):
        _define(f"__syncthreads_{name}", "int32", getattr(barriers, f"syncthreads_{name}"))
    for name in ("ballot_sync", "any_sync", "all_sync"):
        _define(f"__{name}", "uint32 int32", _mask_first(getattr(shuffles, name)))
    _define("__shfl_sync", "uint32 any int32 any", _mask_first(shuffles.shfl_sync), optional=1)
    for name in ("shfl_xor", "shfl_up", "shfl_down"):
        _define(f"__{name}_sync", "uint32 any int32 any", _mask_first(getattr(shuffles, name)), optional=1)


def _mask_first(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda mask, *others: function(*others, mask=mask)


def _define_memory() -> None:
    """The names with a capital are those of TileLang's own headers."""
    for name in ("Add", "Max", "Min", "And", "Or", "Xor"):
        update = functools.partial(getattr(atomics, f"atomic_{name.lower()}"), return_prev=True)
        _define(f"atomic{name} Atomic{name}", "pointer any", update)
    _define(
        "atomicSub", "pointer any", lambda cell, value: atomics.atomic_add(cell, -value, return_prev=True)
    )
    _define("atomicExch", "pointer any", atomics.exchange)
    _define("AtomicAddx2", "pointer pointer", atomics.atomic_addx2)
    _define("AtomicAddx4", "pointer pointer", atomics.atomic_addx4)
    _define("DP4A", "pointer pointer pointer", scalars.dp4a)
    _define("__ldg __ldca __ldcs", _POINTER, lambda cell: cell.buffer.read(cell.origin))
    _define(
        "__stwb __stcg __stcs",
        "pointer any",
        lambda cell, value: cell.buffer.write(cell.origin, value),
    )


_define_math()
_define_half_precision()
_define_conversions()
_define_integers()
_define_threads()
_define_memory()


def call_extern(*arguments: Any, dtype: Any = None) -> Any:
    """`T.call_extern(dtype, name, ...)`, or `T.call_extern(name, ..., dtype=)`."""
    if len(arguments) + (dtype is not None) < 2:
        raise error("T.call_extern needs the result's dtype and the function's name")
    result, name, *operands = arguments if dtype is None else (dtype, *arguments)
    if name not in _KNOWN:
        similar = "".join(
            f" (but it knows `{each}`)" for each in difflib.get_close_matches(str(name), _KNOWN, 1, 0.8)
        )
        raise unsupported(
            f"T.call_extern of `{name}` is not supported: tilec uses no C compiler, and knows only "
            f"CUDA's own device functions{similar}; write this one as a @T.macro, or with T.inline_asm"
        )
    parameters, meaning, optional = _KNOWN[name]
    if not len(parameters) - optional <= len(operands) <= len(parameters):
        raise error(f"`{name}` takes {len(parameters)} arguments, but got {len(operands)}")
    value = meaning(*(_convert(each, type, name) for each, type in zip(operands, parameters, strict=False)))
    return None if value is None or str(result) in ("handle", "void", "") else scalars.cast(value, result)


def _convert(operand: Any, parameter: str, name: str) -> Any:
    if isinstance(operand, Pointer) != (parameter == _POINTER):
        wanted = "a pointer, from T.address_of or T.access_ptr" if parameter == _POINTER else "a value"
        raise error(f"`{name}` needs {wanted}, but got {messages.describe(operand)}")
    if isinstance(operand, Pointer):
        return Region(operand.buffer, operand.indices, (1,) * len(operand.indices), is_point=True)
    if parameter == _ANY:
        return operand.vector() if isinstance(operand, Region) else operand
    return scalars.cast(operand, parameter)


call_pure_extern = call_extern
