"""Raw buffer loads and stores, which check each lane's offset against the buffer's size in bytes.

Out of range, a load gives zero and a store is dropped. What chips do not agree on is reported: a vector
that straddles the end, and a scalar offset that decides whether an access is in range.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.arithmetic.scalars import identity
from tilec.sim.arithmetic.values import Value, attribute, type_of
from tilec.sim.execution.block import Strand
from tilec.sim.execution.buffers import Buffer
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import Lanes, describe, lanes_of, mask_of
from tilec.sim.hardware.memory import as_bytes, from_bytes
from tilec.sim.ops.access import pointer_place

_WORD_BYTES = 4


@dataclass(frozen=True)
class _Resource:
    """A buffer descriptor: `size_bytes` from `start` bytes into a memref."""

    memref: Buffer
    start: Value
    size_bytes: Value


#: Finds an access's descriptor, and its offsets in bytes: each lane's own, and the scalar one.
_Operands = Callable[[Strand], tuple[_Resource, Value, Value]]


def _unsigned(value: Value) -> Value:
    """Sizes and offsets are 32 bits wide, so a negative offset is a large one."""
    return value.astype(np.int64) & 0xFFFFFFFF


@instruction("rocdl.make.buffer.rsrc")
def _make_resource(builder: Builder, op: ir.Operation) -> None:
    base, stride, size, _ = op.operands
    if builder.known(stride) != 0:
        raise InternalError("the simulator knows only raw buffers, whose stride is 0")
    place, size_slot, result = pointer_place(builder, base), builder.slot(size), builder.define(op.result)

    def step(strand: Strand) -> None:
        strand.values[result] = _Resource(*place(strand), _unsigned(strand.values[size_slot]))

    builder.emit(step)


@instruction("memref.reinterpret_cast")
def _window(builder: Builder, op: ir.Operation) -> None:
    """Only buffer accesses may use the result. It may reach outside the memref, so long as they do not."""
    source, *offset = op.operands
    element_bytes, (size,) = type_of(source).size_bytes, op.result.type.shape
    start = builder.slot_or([*offset, None][0], np.int64(op.attributes["static_offsets"][0]))
    memref, size_bytes = builder.slot(source), _unsigned(np.int64(size * element_bytes))
    result = builder.define(op.result)

    def step(strand: Strand) -> None:
        values = strand.values
        values[result] = _Resource(values[memref], values[start] * element_bytes, size_bytes)

    builder.emit(step)


@instruction("memref.cast", "llvm.freeze")
def _forget_offset(builder: Builder, op: ir.Operation) -> None:
    """A cast follows a window whose start is a constant, and a freeze hides a start that may be negative."""
    builder.compute(op.result, identity, op.operands)


def _operands(builder: Builder, op: ir.Operation, operands: list[ir.Value]) -> _Operands:
    if op.name.startswith("rocdl"):
        resource, offset, scalar, _ = builder.slots(operands)
        return lambda strand: (strand.values[resource], strand.values[offset], strand.values[scalar])

    memref, index, *rest = operands
    if memref.type.rank != 1:
        raise InternalError("the simulator has flat memrefs only")
    (buffer, offset), scalar = builder.slots([memref, index]), builder.slot_or([*rest, None][0], np.int32(0))
    element_bytes, constant = type_of(memref).size_bytes, attribute(op, "indexOffset", 0)

    def read(strand: Strand) -> tuple[_Resource, Value, Value]:
        values = strand.values
        if isinstance(resource := values[buffer], Buffer):
            resource = _Resource(resource, np.int64(0), _unsigned(resource.size_bytes))
        return resource, (values[offset] + constant) * element_bytes, values[scalar] * element_bytes

    return read


def _locate(
    strand: Strand, operands: _Operands, size: int, verb: str
) -> tuple[Buffer, Lanes, np.ndarray] | None:
    """The threads whose access is in range, if there are any, and their addresses."""
    resource, offset, scalar = operands(strand)
    memref, offset, scalar = resource.memref, _unsigned(offset), _unsigned(scalar)
    inside = strand.active & mask_of(offset < resource.size_bytes)
    if not inside:
        return None
    if unsure := inside & mask_of(offset + scalar + size > resource.size_bytes):
        raise SimulationError(
            f"a buffer access to {memref.name} by {describe(unsure)} starts in range and ends outside it, "
            "and what that does depends on the chip"
        )
    lanes, alignment = lanes_of(inside, strand.block.threads), math.gcd(size, _WORD_BYTES)
    return memref, lanes, memref.locate(lanes, resource.start + offset + scalar, size, alignment, verb)


@instruction("amdgpu.raw_buffer_load", "rocdl.raw.ptr.buffer.load")
def _load(builder: Builder, op: ir.Operation) -> None:
    operands, type = _operands(builder, op, list(op.operands)), type_of(op.result)
    result, size, zero = builder.define(op.result), type.size_bytes, type.zero()

    def step(strand: Strand) -> None:
        strand.values[result] = zero
        if found := _locate(strand, operands, size, "reads"):
            memref, lanes, addresses = found
            strand.values[result] = lanes.spread(
                from_bytes(memref.read(strand, lanes, addresses, size, _WORD_BYTES), type)
            )

    builder.emit(step)


@instruction("amdgpu.raw_buffer_store", "rocdl.raw.ptr.buffer.store")
def _store(builder: Builder, op: ir.Operation) -> None:
    stored, *rest = op.operands
    operands, value, size = _operands(builder, op, rest), builder.slot(stored), type_of(stored).size_bytes

    def step(strand: Strand) -> None:
        if found := _locate(strand, operands, size, "writes"):
            memref, lanes, addresses = found
            memref.write(strand, lanes, addresses, as_bytes(lanes.take(strand.values[value])), _WORD_BYTES)

    builder.emit(step)
