"""Ops that assemble, take apart and reinterpret vectors. A vector of any rank is held flat."""

from __future__ import annotations

import math
import operator

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError
from tilec.sim.arithmetic.scalars import Function, function, identity
from tilec.sim.arithmetic.values import Value, reinterpret, type_of
from tilec.sim.execution.builder import Builder, instruction


def from_elements(*elements: Value) -> Value:
    vector = np.empty((max([element.size for element in elements]), len(elements)), elements[0].dtype)
    for i, element in enumerate(elements):
        vector[:, i] = element
    return vector


def _element(vector: Value, position: int) -> Value:
    return vector[0, position] if len(vector) == 1 else vector[:, position]


@function("vector.from_elements")
def _from_elements(op: ir.Operation) -> Function:
    return from_elements


@instruction("vector.to_elements")
def _to_elements(builder: Builder, op: ir.Operation) -> None:
    for i, result in enumerate(op.results):
        builder.compute(result, lambda vector, i=i: _element(vector, i), op.operands)


def _part(op: ir.Operation, vector: ir.Value) -> slice:
    """The elements that a `vector.extract` or `vector.insert` names."""
    position, shape = list(op.attributes["static_position"]), type_of(vector).shape
    if min(position, default=0) < 0:
        raise InternalError(f"the simulator needs constant positions in {op.name}")
    start = sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(position))
    return slice(start, start + math.prod(shape[len(position) :]))


@function("vector.extract")
def _extract(op: ir.Operation) -> Function:
    part = _part(op, op.operands[0])
    if type_of(op.result).shape:
        return lambda vector: vector[:, part]
    return lambda vector: _element(vector, part.start)


@function("vector.insert")
def _insert(op: ir.Operation) -> Function:
    part = _part(op, op.result)

    def insert(value: Value, vector: Value) -> Value:
        rows = value.reshape(-1, part.stop - part.start)
        result = np.empty((max(len(rows), len(vector)), vector.shape[1]), vector.dtype)
        result[:] = vector
        result[:, part] = rows
        return result

    return insert


@function("vector.broadcast")
def _broadcast(op: ir.Operation) -> Function:
    source, target = type_of(op.operands[0]).shape, type_of(op.result).shape
    elements = np.broadcast_to(np.arange(math.prod(source)).reshape(source), target).ravel()
    return lambda value: value.reshape(-1, math.prod(source))[:, elements]


@function("vector.shape_cast", "llvm.addrspacecast")
def _rename(op: ir.Operation) -> Function:
    return identity


@function("vector.bitcast", "llvm.bitcast")
def _bitcast(op: ir.Operation) -> Function:
    if str(op.result.type) == "i128":
        return lambda value: value  # NumPy has no such integer, so it stays a vector.
    source, target = type_of(op.operands[0]), type_of(op.result)
    if not (source.fills_dtype and target.fills_dtype):
        raise InternalError(f"the simulator needs elements of whole bytes in {op.name}")
    return lambda value: reinterpret(value, target)


@function("llvm.mlir.zero")
def _zero(op: ir.Operation) -> Function:
    return type_of(op.result).zero


@function("llvm.extractvalue")
def _field(op: ir.Operation) -> Function:
    (position,) = op.attributes["position"]
    return operator.itemgetter(position)
