"""Moves a `tile.tensor` out of its kernel if it depends only on host values.

Only such a tensor can have a tensor map, which TMA needs.
"""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec.ir.walk import bottom_up, is_defined_in, producer, walk
from tilec.passes.settings import Settings


def hoist_tensors(kernel: ir.OpView, settings: Settings) -> None:
    def below(value: ir.Value) -> list[ir.Value]:
        op = producer(value)
        return [each for each in op.operands if is_defined_in(each, kernel)] if op else []

    for tensor in walk(kernel, "tile.tensor"):
        *inputs, _ = needed = [*bottom_up(tensor.result, below)]
        if all(map(_is_arithmetic, inputs)):
            for value in needed:
                value.owner.move_before(kernel)


def _is_arithmetic(value: ir.Value) -> bool:
    op = producer(value)
    return op is not None and op.name.startswith("arith.") and native.is_pure(op)
