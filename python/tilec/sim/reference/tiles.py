"""The tile operations, on arrays. The last axis of a tile runs over the threads that each make their own."""

from __future__ import annotations

from typing import Any

import numpy as np

from tilec._mlir import ir
from tilec.errors import UnsupportedError
from tilec.ir.buffers import enum_case
from tilec.sim.arithmetic import numbers
from tilec.sim.arithmetic.values import Type, Value, attribute, scalar_type
from tilec.sim.reference.buffers import Buffer, all_indices


def _read(buffer: Buffer, operand: ir.Value, type: Type) -> np.ndarray:
    tile = np.atleast_1d(buffer.read(all_indices(operand.type.shape)))
    return numbers.convert(tile, buffer.type, type)


def _write(buffer: Buffer, operand: ir.Value, tile: Value) -> None:
    buffer.write(all_indices(operand.type.shape), tile)


def copy(op: ir.Operation, source: Buffer, target: Buffer) -> None:
    _write(target, op.operands[1], _read(source, op.operands[0], target.type))


def fill(op: ir.Operation, value: Value, target: Buffer) -> None:
    _write(target, op.operands[1], value)


def gemm(op: ir.Operation, a: Buffer, b: Buffer, c: Buffer, *others: Any) -> None:
    """Sums in 64 bits, and rounds once."""
    if "pair" in op.attributes or op.opview.scale_depths is not None:
        raise UnsupportedError("gemms for pairs or with scales in tensor memory need the simulator")
    wide = scalar_type("f64" if c.type.is_float else "i64")
    left, right, old = (
        _read(x, operand, wide)[..., 0] for x, operand in zip((a, b, c), op.operands, strict=False)
    )
    left = left.T if "transpose_a" in op.attributes else left
    right = right if "transpose_b" in op.attributes else right.T
    clear = op.opview.clear is not None and others[0]
    if (metadata := op.opview.metadata) is not None:
        words = _read(others[-1], metadata, scalar_type("i64"))[..., 0]
        left = _decompressed(left, words.T if "transpose_metadata" in op.attributes else words, op.opview)
    if op.opview.scale_a is not None:
        left = _scaled(left, _read(others[-2], op.opview.scale_a, wide)[..., 0])
        right = _scaled(right, _read(others[-1], op.opview.scale_b, wide)[..., 0])
    product = np.einsum("mk,nk->mn", left, right)
    _write(c, op.operands[2], numbers.convert(product if clear else old + product, wide, c.type)[..., None])


def _decompressed(kept: np.ndarray, words: np.ndarray, gemm: ir.OpView) -> np.ndarray:
    """Each two bits of the words give a position in a group of four. A 32-bit element takes two."""
    shifts = np.arange(0, gemm.metadata.type.element_type.width, 2)
    positions = (words[..., None] >> shifts & 3).reshape(len(kept), -1, 2)
    places = (positions + 4 * np.arange(positions.shape[1])[:, None]).reshape(len(kept), -1)
    if gemm.a.type.element_type.width == 32:
        places = places[:, ::2] // 2
    dense = np.zeros((len(kept), 2 * kept.shape[1]), kept.dtype)
    np.add.at(dense, (np.arange(len(kept))[:, None], places), kept)
    return dense


def _scaled(rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return rows * scales.repeat(rows.shape[1] // scales.shape[1], axis=1)


def reduce(op: ir.Operation, source: Buffer, target: Buffer) -> None:
    """Combines neighbours, then neighbouring pairs, and so on, as the language does for a short sum."""
    type = target.type
    combine = numbers.combiner(enum_case(op.attributes["combiner"]), type)
    terms = np.moveaxis(_read(source, op.operands[0], type), attribute(op, "dim"), 0)
    if "absolute" in op.attributes and not type.is_unsigned:
        terms = abs(terms) if type.is_float else type.from_bits(abs(terms))
    while len(terms) > 1:
        paired = len(terms) // 2 * 2
        terms = np.concatenate([combine(terms[:paired:2], terms[1:paired:2]), terms[paired:]])
    if "accumulate" in op.attributes:
        terms = combine(_read(target, op.operands[1], type)[None], terms)
    _write(target, op.operands[1], terms[0])


def scan(op: ir.Operation, source: Buffer, target: Buffer) -> None:
    combine = numbers.combiner(enum_case(op.attributes["combiner"]), target.type)
    tile = _read(source, op.operands[0], target.type)
    terms = np.moveaxis(tile, attribute(op, "dim"), 0)[:: -1 if "reverse" in op.attributes else 1]
    for i in range(1, len(terms)):
        terms[i] = combine(terms[i - 1], terms[i])
    _write(target, op.operands[1], tile)


OPERATIONS = {f"tile.{function.__name__}": function for function in (copy, fill, gemm, reduce, scan)}
