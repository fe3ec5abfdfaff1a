"""Gives each shared buffer of run-time size one dimension, and a static bound on it.

Later passes know only static shapes, and leave such a buffer in row-major order:

    %s = tile.alloc "s" sizes [%n] : memref<2x?xf32>      %s = tile.alloc "s" sizes [%2n] : memref<58112xf32>
    tile.load %s[%i, %j]                                  tile.load %s[%i * %n + %j]
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import ELEMENT_OPS
from tilec.analysis.shared_memory import dynamic_buffers
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import SHARED, buffer_type, shape_of, storage_bits
from tilec.ir.context import source_line
from tilec.ir.scalars import constant, i32
from tilec.ir.walk import is_defined_in, users
from tilec.passes.settings import Settings


def flatten_dynamic_shared(kernel: ir.OpView, settings: Settings) -> None:
    for buffer in dynamic_buffers(kernel):
        op, element = buffer.owner, buffer.type.element_type
        if any(is_defined_in(size, kernel) for size in op.sizes) or buffer.type.has_static_shape:
            message = "the run-time sizes of a buffer must come from the host, and be `?` in its type"
            raise CompileError(message, source_line(op.location))
        capacity, given = settings.target.shared_bytes * 8 // storage_bits(element), iter(op.sizes)
        with build.before(kernel, op.location):
            sizes = [next(given) if size < 0 else i32(size) for size in shape_of(buffer)]
            count = functools.reduce(functools.partial(_saturated_product, capacity + 1), sizes, i32(1))
        with build.before(op):
            flat = tile.AllocOp(buffer_type([capacity], element, SHARED), op.label, sizes=[count]).result
        for user in users(buffer):
            with build.before(user):
                _redirect(user, flat, sizes)
        op.erase()


def _saturated_product(limit: int, a: ir.Value, b: ir.Value) -> ir.Value:
    """A size that is too large stays so, for the launch to refuse, where an overflow might hide it."""
    wide = ir.IntegerType.get_signless(64)
    product = arith.muli(arith.extsi(wide, a), arith.extsi(wide, arith.maxsi(b, i32(0))))
    return arith.trunci(a.type, arith.minsi(product, constant(limit, wide)))


def _redirect(op: ir.OpView, flat: ir.Value, sizes: Sequence[ir.Value]) -> None:
    """Replaces `op` with one that reaches the same elements in `flat`."""
    if op.name in ELEMENT_OPS:
        position = _position(op.indices, sizes)
        operands = [*list(op.operands)[: -len(sizes) - 1], flat, position]
        attributes = dict(op.attributes.items())
    elif op.name == "tile.slice" and list(op.dims) in ([], [len(sizes) - 1]):
        operands = [flat, _position(op.origin, sizes)]
        attributes = {"dims": ir.DenseI64ArrayAttr.get([0] * len(op.dims))}
    else:
        raise CompileError(
            f"`{flat.owner.label.value}` has a run-time size, so this can take only a part of one of its "
            "rows; T.copy what it needs to a tile of fixed size",
            source_line(op.location),
        )
    new = ir.Operation.create(op.name, [each.type for each in op.results], operands, attributes)
    for old, result in zip(op.results, new.results, strict=True):
        old.replace_all_uses_with(result)
    op.erase()


def _position(indices: Sequence[ir.Value], sizes: Sequence[ir.Value]) -> ir.Value:
    position, *rest = (
        each if each.type.width == 32 else arith.trunci(sizes[0].type, each) for each in indices
    )
    for index, size in zip(rest, sizes[1:], strict=True):
        position = arith.addi(arith.muli(position, size), index)
    return position
