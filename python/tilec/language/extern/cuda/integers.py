"""The intrinsics of integers and their bits."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilec.frontend.expressions import lifting
from tilec.frontend.expressions.arithmetic import select
from tilec.frontend.expressions.values import INT32, INT64, UINT32, UINT64, Vector, as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import as_region
from tilec.language.core import scalars
from tilec.language.core.scalars import cast, reinterpret
from tilec.language.extern.cuda.families import ANY, POINTER, Function, define, family, instruction, store

define("abs", [ANY], scalars.abs)
define("{l,ll}abs", [INT64], scalars.abs)


@family("{,u,ll,ull}{min,max}")
def _extreme(prefix: str, name: str) -> Function:
    return Function([{"u": UINT32, "ll": INT64, "ull": UINT64}.get(prefix, ANY)] * 2, getattr(scalars, name))


# Bits


def _reversed_bits(x: Any) -> Any:
    bits = x.dtype.bits
    for width in (1 << step for step in range(bits.bit_length() - 1)):
        lower_halves = cast((2**bits - 1) // (2**width + 1), x.dtype)
        x = (x & lower_halves) << width | x >> width & lower_halves
    return x


@family("__{popc,clz,ffs,brev}{,ll}")
def _of_bits(name: str, is_long: str) -> Function:
    type = UINT64 if is_long else UINT32
    meanings: dict[str, Callable[[Any], Any]] = {
        "popc": scalars.popcount,
        "clz": scalars.clz,
        "ffs": lambda x: type.bits - scalars.clz(x & ~(x - 1)),
        "brev": functools.partial(instruction, f"brev.b{type.bits}", _reversed_bits),
    }
    return Function([type], meanings[name])


@family("__nv_bswap{16,32,64}")
def _swap_bytes(bits: str) -> Function:
    type, bytes = f"uint{bits}", as_dtype("uint8").with_lanes(int(bits) // 8)
    return Function([type], lambda x: reinterpret(bytes(*reinterpret(x, bytes).lanes[::-1]), type))


def _joined(low: Any, high: Any) -> Any:
    return cast(high, UINT64) << 32 | cast(low, UINT64)


def _permuted(low: Any, high: Any, selector: Any) -> Any:
    picked = (_joined(low, high) >> cast((selector >> 4 * n & 7) * 8, UINT64) & 0xFF for n in range(4))
    return functools.reduce(operator.or_, (cast(byte, UINT32) << 8 * n for n, byte in enumerate(picked)))


# The top bit of a digit would make `prmt` copy the byte's sign.
define(
    "__byte_perm",
    [UINT32] * 3,
    lambda x, y, digits: instruction("prmt.b32", _permuted, x, y, digits & 0x7777),
)


@family("__funnelshift_{l,r}{,c}")
def _funnel_shift(side: str, clamps: str) -> Function:
    def apply(low: Any, high: Any, count: Any) -> Any:
        count = cast(scalars.min(count, cast(32, UINT32)) if clamps else count & 31, UINT64)
        return cast(_joined(low, high) << count >> 32 if side == "l" else _joined(low, high) >> count, UINT32)

    return Function([UINT32] * 3, apply)


def _nth_set_bit(mask: Any, base: Any, offset: Any) -> Any:
    """Counting from `base`, upward for a positive `offset` and downward for a negative one; or all ones."""
    bits, start = select(offset < 0, _reversed_bits(mask), mask), select(offset < 0, 31 - base, base)
    bits, wanted = (bits >> start & select(offset == 0, cast(1, UINT32), -1)), scalars.max(abs(offset), 1)
    place = cast(0, UINT32)
    for width in (16, 8, 4, 2, 1):
        below = scalars.popcount(bits & (cast(1, UINT32) << place + width) - 1)
        place += select(below < wanted, width, 0)
    place = select(offset < 0, 31 - start - place, start + place)
    return select(scalars.popcount(bits) < wanted, -1, place)


define("__fns", [UINT32, UINT32, INT32], functools.partial(instruction, "fns.b32", _nth_set_bit))


# Sums and products


def halved_sum(x: Any, y: Any) -> Any:
    """`(x + y) >> 1`, without overflow."""
    return (x & y) + ((x ^ y) >> 1)


define("__uhadd", [UINT32] * 2, halved_sum)


@family("__{,u}rhadd")
def _halved_sum_rounding_up(sign: str) -> Function:
    return Function([f"{sign}int32"] * 2, lambda x, y: (x | y) - ((x ^ y) >> 1))


def _unsigned_high_word(x: Any, y: Any) -> Any:
    (x0, x1), (y0, y1) = ((cast(cast(each, UINT32), UINT64), each >> 32) for each in (x, y))
    middle = x1 * y0 + (x0 * y0 >> 32)
    return x1 * y1 + (middle >> 32) + (cast(cast(middle, UINT32), UINT64) + x0 * y1 >> 32)


def _signed_high_word(x: Any, y: Any) -> Any:
    return cast(_unsigned_high_word(cast(x, UINT64), cast(y, UINT64)), INT64) - (x >> 63 & y) - (y >> 63 & x)


@family("__{,u}mul{hi,64hi,24}")
def _product(sign: str, kind: str) -> Function:
    if kind == "64hi":
        high = _unsigned_high_word if sign else _signed_high_word
        return Function([f"{sign}int64"] * 2, functools.partial(instruction, f"mul.hi.{sign or 's'}64", high))
    word, wide = f"{sign}int32", f"{sign}int64"
    if kind == "24":
        return Function([word] * 2, lambda x, y: (x << 8 >> 8) * (y << 8 >> 8))
    return Function([word] * 2, lambda x, y: cast(cast(x, wide) * cast(y, wide) >> 32, word))


@family("__{,u}sad")
def _absolute_difference(sign: str) -> Function:
    return Function(
        [f"{sign}int32", f"{sign}int32", UINT32],
        lambda x, y, total: cast(scalars.max(x, y), UINT32) - cast(scalars.min(x, y), UINT32) + total,
    )


def _dot(form: str, signs: Sequence[str], x: Any, y: Any, total: Any) -> Any:
    """Of two words of bytes, or of 16-bit halves and two bytes. A sign is `u` or empty."""

    def meaning(x: Any, y: Any, total: Any) -> Any:
        left = reinterpret(x, f"{signs[0]}int8x4" if form == "4a" else f"{signs[0]}int16x2").lanes
        right = reinterpret(y, f"{signs[1]}int8x4").lanes[2 * (form == "2a_hi") :]
        return sum((cast(a, INT32) * cast(b, INT32) for a, b in zip(left, right, strict=False)), total)

    name = f"dp{form.replace('_', '.')}.{signs[0] or 's'}32.{signs[1] or 's'}32"
    words = [(reinterpret if lifting.lanes_of(each)[1:] else cast)(each, INT32) for each in (x, y, total)]
    return cast(instruction(name, meaning, *words), UINT32 if all(signs) else INT32)


def _sign_of(value: Any) -> str:
    return "u" * (lifting.lanes_of(value)[0].dtype.kind == "uint")


@family("__dp{4a,2a_lo,2a_hi}")
def _dot_product(form: str) -> Function:
    """As in C++, the first operand's type gives the sign."""
    return Function([ANY] * 3, lambda x, y, total: _dot(form, [_sign_of(x)] * 2, x, y, total))


def dp4a(A: Any, B: Any, C: Any) -> None:
    """Adds the dot product of the four bytes that start at `A` and at `B` to the element `C`."""
    a, b, c = (as_region(operand, "an operand of T.dp4a") for operand in (A, B, C))
    if not a.origin or not b.origin or {a.dtype.element, b.dtype.element} - {"int8", "uint8"}:
        raise error(
            "T.dp4a multiplies runs of 8-bit integers, "
            f"but `{a.name}` is {a.dtype} and `{b.name}` is {b.dtype}"
        )
    x, y = (Vector([side.buffer.read(side.place([-1], [lane])) for lane in range(4)]) for side in (a, b))
    old, signs = c.buffer.read(c.origin), [_sign_of(x), _sign_of(y)]
    is_word = old.dtype in (INT32, UINT32)
    store(c, _dot("4a", signs, x, y, old) if is_word else old + cast(_dot("4a", signs, x, y, 0), INT32))


define("DP4A", [POINTER] * 3, dp4a)
