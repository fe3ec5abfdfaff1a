"""Conversions of 8-bit floats, which are packed four to a register, and other float instructions."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.sim.amd.chips import chip_of, format_of
from tilec.sim.arithmetic.scalars import Function, function
from tilec.sim.arithmetic.values import GARBAGE_BYTE, Type, Value, attribute, choose, reinterpret, type_of
from tilec.sim.hardware.memory import as_bytes
from tilec.sim.ops.vectors import from_elements

_UNDEFINED_REGISTER = np.full((1, 4), GARBAGE_BYTE, np.uint8)


def _register(value: Value) -> np.ndarray:
    """Four bytes for each lane, of which those past the end of `value` are garbage."""
    rows = as_bytes(np.atleast_1d(value))
    return np.pad(rows, ((0, 0), (0, 4 - rows.shape[1])), constant_values=GARBAGE_BYTE)


def _unpacker(encoding: np.dtype, position: int, type: Type) -> Function:
    """`position` counts bytes for a scalar result, and pairs of bytes for a vector."""
    part = slice(position * type.count, (position + 1) * type.count)
    return lambda packed: reinterpret(_register(packed)[:, part].view(encoding).astype(np.float32), type)


def _pack(encoding: np.dtype, word: int, type: Type, low: Value, high: Value, old: Value) -> Value:
    """Rounds to nearest even, and does not saturate: an overflow is NaN, or infinity if there is one."""
    pair, register = from_elements(low, high).astype(encoding).view(np.uint8), _register(old)
    register = np.broadcast_to(register, (max(len(pair), len(register)), 4)).copy()
    register[:, 2 * word : 2 * word + 2] = pair
    return reinterpret(register, type)


def _encoding_in_name(op: ir.Operation) -> np.dtype:
    return chip_of(op).encoding("bf8" if "bf8" in op.name else "fp8")


@function(*(f"rocdl.cvt.{form}.{format}" for form in ("f32", "pk.f32") for format in ("fp8", "bf8")))
def _unpack(op: ir.Operation) -> Function:
    position = attribute(op, "wordSel" if ".pk." in op.name else "byteSel")
    return _unpacker(_encoding_in_name(op), int(position), type_of(op.result))


@function("amdgpu.ext_packed_fp8")
def _unpack_vector(op: ir.Operation) -> Function:
    encoding = chip_of(op).encoding(format_of(op.operands[0].type))
    return _unpacker(encoding, attribute(op, "index"), type_of(op.result))


@function("rocdl.cvt.pk.fp8.f32", "rocdl.cvt.pk.bf8.f32")
def _pack_into_word(op: ir.Operation) -> Function:
    encoding, word, type = _encoding_in_name(op), int(attribute(op, "wordSel")), type_of(op.result)
    return lambda low, high, old: _pack(encoding, word, type, low, high, old)


@function("amdgpu.packed_trunc_2xfp8")
def _pack_into_vector(op: ir.Operation) -> Function:
    encoding = chip_of(op).encoding(format_of(op.result.type))
    word, type = attribute(op, "wordIndex"), type_of(op.result)
    _, has_high, has_old = op.attributes["operandSegmentSizes"]

    def pack(low: Value, *rest: Value) -> Value:
        high, old = rest[0] if has_high else np.float32(np.nan), rest[-1] if has_old else _UNDEFINED_REGISTER
        return _pack(encoding, word, type, low, high, old)

    return pack


@function("rocdl.fmed3")
def _median(op: ir.Operation) -> Function:
    """If an operand is NaN, the result is the least of the others."""

    def median(a: Value, b: Value, c: Value) -> Value:
        middle = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
        return choose(np.isnan(middle), np.fmin(np.fmin(a, b), c), middle)

    return median
