"""Moves out of a kernel each tensor that the host could describe, as it must for the copy engine."""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec.ir.walk import is_defined_in, producer, walk
from tilec.passes.settings import Settings


def hoist_tensors(kernel: ir.OpView, settings: Settings) -> None:
    def is_known_to_host(value: ir.Value) -> bool:
        if not is_defined_in(value, kernel):
            return True
        op = producer(value)
        is_scalar = op is not None and op.name.startswith("arith.") and native.is_pure(op)
        return op is not None and is_scalar and all(map(is_known_to_host, op.operands))

    def hoist(op: ir.OpView) -> None:
        for operand in op.operands:
            if is_defined_in(operand, kernel):
                hoist(operand.owner)
        op.move_before(kernel)

    for tensor in walk(kernel, "tile.tensor"):
        if all(map(is_known_to_host, tensor.operands)):
            hoist(tensor)
