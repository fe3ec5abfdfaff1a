"""Lets a statement work on a fragment in shared memory: on all of it, or on the box that a loop sweeps."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import Access
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import Box, box_swept_by, label_of, loop_shape, overwrites
from tilec.ir import build
from tilec.ir.buffers import SHARED, shape_of
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.scalars import i32
from tilec.ir.walk import body, enclosing, has_unroll_hint, is_defined_in, parents
from tilec.layout.distributed import Distributed
from tilec.layout.index import Variable
from tilec.passes.expand.builder import Builder
from tilec.passes.rewiring import redirect, swizzle, temporary

#: A longer loop is left to run in batches.
_MOST_UNROLLED = 128


def use_shared_copy(
    statement: ir.OpView, uses: Sequence[Access], indices: Indices, uniformity: Uniformity
) -> None:
    """Copies in before `statement`, which holds the `uses` of one fragment, and back if they write."""
    fragment, first = uses[0].base, uses[0].op
    box = _part_swept(statement, uses, indices, uniformity)
    with build.before(statement, first.location):
        if box is None:
            staged, is_replaced = temporary(fragment, SHARED), overwrites(statement, fragment, indices)
        else:
            shape = (1,) * (len(first.indices) - len(box.shape)) + box.shape
            staged = build.alloc(label_of(fragment), shape, fragment.type.element_type, SHARED)
            swizzle(staged)
            is_replaced = len(uses) == 1 and first.name == "tile.store" and first.parent == statement
        if not is_replaced:
            _copy(fragment, staged, box, is_back=False)
    for use in uses:
        _keep_unrolled(use.op)
        if box is None:
            redirect(use.op, fragment, staged)
        else:
            _index_by_iteration(use.op, staged, indices)
    if any(use.writes for use in uses):
        with build.after(statement):
            _copy(fragment, staged, box, is_back=True)


def _part_swept(
    statement: ir.OpView, uses: Sequence[Access], indices: Indices, uniformity: Uniformity
) -> Box | None:
    """The box that the uses have in common, if it is at most half of the fragment and is known in advance."""
    fragment, first = uses[0].base, uses[0].op
    if (loop := enclosing(first, "tile.parallel")) is None:
        return None
    box = box_swept_by(loop, first, indices)
    if box is None or len(box.shape) > len(first.indices):
        return None

    def is_alike(op: ir.OpView) -> bool:
        is_plain = op.name != "tile.atomic" and op.buffer.type.element_type == fragment.type.element_type
        return is_plain and len(op.indices) == len(first.indices) and box_swept_by(loop, op, indices) == box

    def is_known(variable: Variable) -> bool:
        if variable is indices.thread or not isinstance(source := variable.source, ir.Value):
            return False
        return not is_defined_in(source, statement) and not uniformity.varies(source)

    is_small = 2 * math.prod(box.shape) <= math.prod(shape_of(fragment))
    is_fixed = all(start.fits(31) and all(map(is_known, start.variables)) for start in box.origin)
    return box if is_small and is_fixed and all(is_alike(use.op) for use in uses) else None


def _keep_unrolled(op: ir.OpView) -> None:
    """The serial loops that index a fragment would have been unrolled. Now that lets `op` move vectors."""
    if (parallel := enclosing(op, "tile.parallel")) is None:
        return
    for loop in (parent.opview for parent in parents(op, parallel) if parent.name == "scf.for"):
        is_short = 0 < (trip_count(loop) or 0) <= _MOST_UNROLLED
        if (
            is_short
            and loop.induction_variable in inputs_of([*op.indices], loop)
            and not has_unroll_hint(loop)
        ):
            loop.attributes["tile.unroll"] = ir.UnitAttr.get()


def _index_by_iteration(op: ir.OpView, staged: ir.Value, indices: Indices) -> None:
    loop = enclosing(op, "tile.parallel")
    variables = [
        x for x, extent in zip(body(loop).arguments, loop_shape(loop, indices), strict=True) if extent > 1
    ]
    with build.before(op):
        operands = [staged, *_padded(variables, staged)]
    for number, operand in enumerate(operands, len(op.operands) - len(operands)):
        op.operands[number] = operand


def _copy(fragment: ir.Value, staged: ir.Value, box: Box | None, is_back: bool) -> None:
    """Each thread moves the elements that it holds."""
    layout = distributed_layout(fragment.owner)
    assert layout is not None
    with build.parallel(shape_of(fragment)) as (loop, point):
        if box is None:
            _move((fragment, point), (staged, point), is_back)
        else:
            builder = Builder(body(loop))
            relative = [
                arith.subi(at, builder.i32(start)) for at, start in zip(point, box.origin, strict=True)
            ]
            tests = (
                arith.cmpi(predicate, at, i32(bound))
                for at, extent in zip(relative, box.extents, strict=True)
                for predicate, bound in ((arith.CmpIPredicate.sge, 0), (arith.CmpIPredicate.slt, extent))
            )
            with build.when(functools.reduce(arith.andi, tests)):
                _move(
                    (fragment, point), (staged, _padded([relative[dim] for dim in box.dims], staged)), is_back
                )
    set_distributed_layout(
        loop, layout if layout.padded else Distributed.replicated([1], layout.thread_count)
    )


def _move(
    own: tuple[ir.Value, list[ir.Value]], shared: tuple[ir.Value, list[ir.Value]], is_back: bool
) -> None:
    source, target = (shared, own) if is_back else (own, shared)
    tile.StoreOp(build.load(*source), *target)


def _padded(point: Sequence[ir.Value], staged: ir.Value) -> list[ir.Value]:
    return [*(i32(0) for _ in range(len(shape_of(staged)) - len(point))), *point]
