"""The intrinsics that treat a 32-bit word as two or four integers, and those for dynamic programming."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions.values import INT32, UINT32, as_dtype, integer_range
from tilec.frontend.tracing.buffers import Region
from tilec.language.core import scalars
from tilec.language.core.scalars import cast, reinterpret
from tilec.language.extern.cuda.families import POINTER, Function, family, instruction, store

_LANES = "{2,4}"
#: What PTX's video instructions compute, on lanes that cannot overflow.
_VIDEO: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "absdiff": lambda x, y: abs(x - y),
    "avrg": lambda x, y: x + y + (x + y >= 0) >> 1,
    "min": scalars.min,
    "max": scalars.max,
}


def _lane_type(sign: str, count: str) -> Any:
    return as_dtype(f"{'u' * (sign != 's')}int{32 // int(count)}")


def _unpacked(word: Any, type: Any) -> Any:
    return cast(reinterpret(word, type.with_lanes(32 // type.bits)), INT32)


def _packed(lanes: Any, type: Any) -> Any:
    return reinterpret(cast(lanes, type), UINT32)


def _video(name: str, sign: str, count: str, suffix: str, x: Any, y: Any) -> Any:
    """With the suffix `.sat` each lane saturates, and with `.add` they are summed."""
    type, letter = _lane_type(sign, count), sign or "u"

    def meaning(x: Any, y: Any, _: Any) -> Any:
        lanes = _VIDEO[name](_unpacked(x, type), _unpacked(y, type))
        if suffix == ".add":
            return sum(lanes.lanes)
        return _packed(scalars.clamp(lanes, *integer_range(type)) if suffix else lanes, type)

    return instruction(f"v{name}{count}{f'.{letter}32' * 3}{suffix}", meaning, x, y, cast(0, UINT32))


@family("__v{add,sub}{,ss,us}" + _LANES)
def _sum(name: str, saturation: str, count: str) -> Function:
    return Function(
        [UINT32] * 2, functools.partial(_video, name, saturation[:1], count, ".sat" * bool(saturation))
    )


@family("__v{neg,abs}{,ss}" + _LANES)
def _signed(name: str, saturation: str, count: str) -> Function:
    operation = "sub" if name == "neg" else "absdiff"
    meaning = functools.partial(_video, operation, "s", count, ".sat" * bool(saturation), cast(0, UINT32))
    return Function([UINT32], meaning)


@family("__v{absdiff,avg,min,max,sad}{s,u}" + _LANES)
def _binary(name: str, sign: str, count: str) -> Function:
    operation = {"avg": "avrg", "sad": "absdiff"}.get(name, name)
    return Function([UINT32] * 2, functools.partial(_video, operation, sign, count, ".add" * (name == "sad")))


@family("__vhaddu" + _LANES)
def _halved_sum(count: str) -> Function:
    without_lowest_bits = cast(0xFFFEFFFE if count == "2" else 0xFEFEFEFE, UINT32)
    return Function([UINT32] * 2, lambda x, y: (x & y) + (((x ^ y) & without_lowest_bits) >> 1))


@family("__v{cmp,set}{eq,ne}{}" + _LANES, "__v{cmp,set}{lt,le,gt,ge}{s,u}" + _LANES)
def _compare(form: str, relation: str, sign: str, count: str) -> Function:
    """A lane for which the relation holds is 1 for `set`, and all ones for `cmp`."""
    type, letter = _lane_type(sign, count), sign or "u"

    def meaning(x: Any, y: Any, _: Any) -> Any:
        return _packed(getattr(operator, relation)(_unpacked(x, type), _unpacked(y, type)), type)

    def apply(x: Any, y: Any) -> Any:
        ones = instruction(f"vset{count}.{letter}32.{letter}32.{relation}", meaning, x, y, cast(0, UINT32))
        return ones if form == "set" else (ones << type.bits) - ones

    return Function([UINT32] * 2, apply)


# Dynamic programming

_DPX_TYPES = {"s32": "int32", "u32": "uint32", "s16x2": "int16x2", "u16x2": "uint16x2"}
_DPX_TYPE = "{s32,u32,s16x2,u16x2}"


@family("__vi{,add}{max,min}{,3}_" + _DPX_TYPE + "{,_relu}")
def _extreme(adds: str, name: str, three: str, suffix: str, relu: str) -> Function | None:
    if (adds and three) or not (adds or three or relu) or (relu and suffix[0] == "u"):
        return None
    type = as_dtype(_DPX_TYPES[suffix])
    word = type if type.lanes == 1 else UINT32

    def apply(*words: Any) -> Any:
        values = [reinterpret(each, type) for each in words]
        if adds:
            values = [cast(values[0] + values[1], type), values[2]]
        best = getattr(scalars, name)(*values)
        return reinterpret(cast(scalars.max(best, 0) if relu else best, type), word)

    return Function([word] * (3 if adds or three else 2), apply)


@family("__vib{max,min}_" + _DPX_TYPE)
def _extreme_and_side(name: str, suffix: str) -> Function:
    """It also stores whether the first operand won, for the high lane and then for the low one."""
    type = as_dtype(_DPX_TYPES[suffix])
    word = type if type.lanes == 1 else UINT32

    def apply(first: Any, second: Any, *flags: Region) -> Any:
        x, y = reinterpret(first, type), reinterpret(second, type)
        wins = x >= y if name == "max" else x <= y
        for flag, lane in zip(flags, wins.lanes[::-1] if flags[1:] else [wins], strict=True):
            store(flag, lane)
        return reinterpret(cast(getattr(scalars, name)(x, y), type), word)

    return Function([word, word, *[POINTER] * type.lanes], apply)
