"""CUDA's intrinsics, written in the language. Where LLVM would miss the single instruction, in PTX too."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import lifting
from tilec.frontend.expressions.values import INT32, INT64, UINT32, UINT64
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import enum_attribute
from tilec.language.core import scalars
from tilec.language.core.scalars import cast
from tilec.language.extern.assembly import inline_asm


def _instruction(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes a function the meaning of a PTX instruction, whose result has the type of its last operand."""

    def decorate(meaning: Callable[..., Any]) -> Callable[..., Any]:
        def apply(*inputs: Any) -> Any:
            text = f"{name} {', '.join(f'${number}' for number in range(len(inputs) + 1))};"
            return inline_asm(text, *inputs, results=inputs[-1].dtype, pure=True, meaning=meaning)

        return apply

    return decorate


def _joined(low: Any, high: Any) -> Any:
    return cast(high, UINT64) << 32 | cast(low, UINT64)


@_instruction("prmt.b32")
def _permute(low: Any, high: Any, selector: Any) -> Any:
    picked = (_joined(low, high) >> cast((selector >> 4 * n & 7) * 8, UINT64) & 0xFF for n in range(4))
    return functools.reduce(operator.or_, (cast(byte, UINT32) << 8 * n for n, byte in enumerate(picked)))


def byte_perm(low: Any, high: Any, selector: Any) -> Any:
    """Each digit of `selector` picks a byte. Its top bit would make `prmt` copy the byte's sign."""
    return _permute(low, high, selector & 0x7777)


def funnel_shift(low: Any, high: Any, count: Any, is_left: bool, clamps: bool) -> Any:
    count = cast(scalars.min(count, cast(32, UINT32)) if clamps else count & 31, UINT64)
    return cast(_joined(low, high) << count >> 32 if is_left else _joined(low, high) >> count, UINT32)


def _reversed_bits(x: Any) -> Any:
    bits = x.dtype.bits
    for width in (1 << step for step in range(bits.bit_length() - 1)):
        lower_halves = cast((2**bits - 1) // (2**width + 1), x.dtype)
        x = (x & lower_halves) << width | x >> width & lower_halves
    return x


brev, brevll = _instruction("brev.b32")(_reversed_bits), _instruction("brev.b64")(_reversed_bits)


def ffs(x: Any) -> Any:
    """The position of the lowest set bit, from 1; or 0."""
    return x.dtype.bits - scalars.clz(x & ~(x - 1))


def mulhi(x: Any, y: Any) -> Any:
    wide = INT64 if x.dtype == INT32 else UINT64
    return cast(cast(x, wide) * cast(y, wide) >> 32, x.dtype)


@_instruction("mul.hi.u64")
def umul64hi(x: Any, y: Any) -> Any:
    (x0, x1), (y0, y1) = ((cast(cast(each, UINT32), UINT64), each >> 32) for each in (x, y))
    middle = x1 * y0 + (x0 * y0 >> 32)
    return x1 * y1 + (middle >> 32) + (cast(cast(middle, UINT32), UINT64) + x0 * y1 >> 32)


def mul64hi(x: Any, y: Any) -> Any:
    return cast(umul64hi(cast(x, UINT64), cast(y, UINT64)), INT64) - (x >> 63 & y) - (y >> 63 & x)


def mul24(x: Any, y: Any) -> Any:
    return (x << 8 >> 8) * (y << 8 >> 8)


def sad(x: Any, y: Any, total: Any) -> Any:
    return cast(scalars.max(x, y), UINT32) - cast(scalars.min(x, y), UINT32) + total


def _dot_of_bytes(x: Any, y: Any, total: Any) -> Any:
    byte = "int8" if total.dtype == INT32 else "uint8"
    products = (
        cast(cast(x >> n, byte), total.dtype) * cast(cast(y >> n, byte), total.dtype) for n in (0, 8, 16, 24)
    )
    return sum(products, total)


def dp4a(x: Any, y: Any, total: Any) -> Any:
    """As in C++, the first operand's type chooses between signed and unsigned bytes."""
    type, suffix = (UINT32, "u32") if lifting.scalar(x).dtype.kind == "uint" else (INT32, "s32")
    return _instruction(f"dp4a.{suffix}.{suffix}")(_dot_of_bytes)(
        *(cast(each, type) for each in (x, y, total))
    )


def _fused(x: Any, y: Any, z: Any) -> Any:
    """`x * y + z` in float64, since float32 would round the sum before its conversion to 16 bits."""
    return cast(cast(x, "float64") * cast(y, "float64") + cast(z, "float64"), z.dtype)


def hfma(x: Any, y: Any, z: Any) -> Any:
    """For 16-bit floats, and pairs of them."""
    return _instruction(f"fma.rn.{z.dtype.replace('float', 'f')}")(_fused)(x, y, z)


def nanosleep(duration: Any) -> None:
    """A sleep may last anything from no time to twice `duration`."""
    inline_asm("nanosleep.u32 $0;", duration, meaning=lambda duration: None)


def threadfence(among: str) -> None:
    current().require_kernel("a fence")
    current().effect(
        "tile.memory_fence", [], [], {"order": enum_attribute("order", "seq_cst"), "among": among}
    )
