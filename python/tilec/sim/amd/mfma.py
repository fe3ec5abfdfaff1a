"""MFMA: a wave multiplies matrices that are in its registers.

For an S x S result, lane `l` works on row `l % S` of A and on column `l % S` of B and D. The 64 / S lanes
that share one alternate along it: along K with all their inputs at once, and down D with four elements
at a time. There are two exceptions. A turn is at most 16 bytes of input, and one element of an f64 D.
"""

from __future__ import annotations

import functools

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.amd.chips import WAVE, Chip, chip_of, format_of
from tilec.sim.amd.waves import require_whole_waves
from tilec.sim.arithmetic.values import BFLOAT16, attribute, case_of, type_of
from tilec.sim.execution.block import Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.memory import as_bytes

_LONGEST_TURN = 16
_SMALL_FLOATS = {"fp8", "bf8"}
_DTYPES = {"f16": np.dtype(np.float16), "bf16": BFLOAT16, "i8": np.dtype(np.int8)}


def _matrices(registers: np.ndarray, size: int, turn: int) -> np.ndarray:
    """Each wave's matrix, with a row for each `lane % size`, from a row of elements for each thread."""
    pieces = registers.reshape(len(registers) // WAVE, WAVE // size, size, -1, turn)
    return pieces.transpose(0, 2, 3, 1, 4).reshape(len(pieces), size, -1)


def _registers(matrices: np.ndarray, turn: int) -> np.ndarray:
    """The inverse of `_matrices`."""
    waves, size, _ = matrices.shape
    pieces = matrices.reshape(waves, size, -1, WAVE // size, turn)
    return pieces.transpose(0, 3, 1, 2, 4).reshape(waves * WAVE, -1)


@functools.cache
def _values(dtype: np.dtype) -> np.ndarray:
    """A table is several times faster than NumPy's conversions of small floats."""
    return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def _decode(rows: np.ndarray, format: str, chip: Chip) -> np.ndarray:
    """The numbers in each row of bytes. f32 holds one instruction's sum of 8-bit integers exactly."""
    if format in ("f32", "f64"):
        return rows.view(np.float32 if format == "f32" else np.float64)
    if format == "xf32":
        return (rows.view(np.int32) & -(1 << 13)).view(np.float32)
    dtype = chip.encoding(format) if format in _SMALL_FLOATS else _DTYPES[format]
    return _values(dtype).take(rows.view(f"u{dtype.itemsize}"))


def _check(op: ir.Operation, chip: Chip, formats: list[str]) -> None:
    m, n, k = (attribute(op, name) for name in "mnk")
    modifiers = [attribute(op, "cbsz"), attribute(op, "abid"), case_of(op.attributes["blgp"]) != "none"]
    modifiers += [f"negate{matrix}" in op.attributes for matrix in "ABC"]
    if m != n or m not in (16, 32) or attribute(op, "blocks", 1) != 1 or any(modifiers):
        raise InternalError("the simulator knows only the plain 16x16 and 32x32 forms of amdgpu.mfma")
    a, b = formats
    accumulator = {"f64": "f64", "i8": "i32"}.get(a, "f32")
    exists = (
        (a == b or {a, b} == _SMALL_FLOATS)
        and k * m / WAVE in chip.mfma_inputs.get(a, ())
        and format_of(op.result.type) == accumulator
        and (a != "f64" or m == 16)
    )
    if not exists:
        raise SimulationError(
            f"{chip.name} has no MFMA {m}x{n}x{k} that adds {a} times {b} to {format_of(op.result.type)}"
        )


@instruction("amdgpu.mfma")
def _mfma(builder: Builder, op: ir.Operation) -> None:
    chip, size, type = chip_of(op), attribute(op, "m"), type_of(op.result)
    formats = [format_of(operand.type) for operand in op.operands[:2]]
    if "reducePrecision" in op.attributes:
        formats = ["xf32" if format == "f32" else format for format in formats]
    _check(op, chip, formats)
    input_turn = min(type_of(op.operands[0]).count, _LONGEST_TURN)
    output_turn = 1 if type.bits == 64 else 4
    (*inputs, accumulator), result = builder.slots(op.operands), builder.define(op.result)

    def step(strand: Strand) -> None:
        require_whole_waves(strand, "MFMA")
        lanes, values = strand.lanes, strand.values
        a, b = (
            _matrices(_decode(as_bytes(lanes.take(values[slot])), format, chip), size, input_turn)
            for slot, format in zip(inputs, formats, strict=True)
        )
        # B's matrix has a row for each column, and so must the product.
        products = _registers(b @ a.mT, output_turn).astype(type.dtype, copy=False)
        values[result] = lanes.spread(lanes.take(values[accumulator]) + products)

    builder.emit(step)
