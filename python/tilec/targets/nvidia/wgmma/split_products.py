"""Computes a gemm's product in pieces, if only one loop reads it and all of it would not fit in registers.

    p = a @ b                            p' = a @ b[:, :w];   c[i, j] += p'[i, j] * s[i]
    c[i, j] += p[i, j] * s[i]     =>     p' = a @ b[:, w:];   c[i, w + j] += p'[i, j] * s[i]

That is how sums of 8-bit products are promoted to float32, and it lets their tiles be as large as others.
While one warpgroup promotes a piece, the other's gemm runs.
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered, own_accesses
from tilec.analysis.channels import is_filled_twice
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import Indices
from tilec.analysis.pressure import Pressure, registers_of
from tilec.analysis.tensor_memory import starts_sum
from tilec.analysis.views import accessors, base_of, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, shape_of
from tilec.ir.layouts import distributed_layout, set_distributed_layout, shared_layout
from tilec.ir.scalars import i32
from tilec.ir.walk import block_of, body, enclosing, following, is_inside, statements, thread_count, walk
from tilec.layout.distributed import Distributed
from tilec.layout.pieces import first_columns
from tilec.layout.shared import PERIOD_ROWS
from tilec.passes.settings import Settings
from tilec.targets.nvidia.descriptors import is_mn_major
from tilec.targets.nvidia.registers import fragment_registers
from tilec.targets.nvidia.wgmma.motion import gemms_to_schedule

#: A narrower instruction spends longer on reading A from shared memory than on multiplying.
_FEWEST_COLUMNS = 64


def split_products(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts."""
    for gemm in gemms_to_schedule(kernel, settings):
        if (loop := _only_reader(gemm)) is None:
            continue
        # Pieces are awaited one by one, and with them any sums that were meant to run meanwhile.
        if not all(starts_sum(each, each.c) for each in walk(gemm.parent.opview, "tile.gemm")):
            continue
        needed = Pressure(kernel).peak(enclosing(gemm, "tile.pipeline", "scf.for") or gemm)
        if (excess := needed - fragment_registers(thread_count(gemm))) > 0:
            try:
                _check(gemm, loop, Indices(kernel))
                _split(gemm, loop, _piece_layout(gemm, excess))
            except Declined as reason:
                build.remark(gemm, f"`{label_of(gemm.c)}` is not computed in pieces, because {reason}")


def _only_reader(gemm: ir.OpView) -> ir.OpView | None:
    """The later parallel loop that has all the other uses of the gemm's product, which are loads."""
    others = [op for op in accessors(gemm.c) if op != gemm]
    if not starts_sum(gemm, gemm.c) or not others or any(op.name != "tile.load" for op in others):
        return None
    loop = enclosing(others[0], "tile.parallel")
    if loop is None or block_of(loop) != block_of(gemm) or loop.is_before_in_block(gemm):
        return None
    return loop if all(is_inside(op, loop) for op in others) else None


def _until(gemm: ir.OpView, loop: ir.OpView) -> list[ir.OpView]:
    return [*itertools.takewhile(lambda op: op != loop, following(gemm))]


def _check(gemm: ir.OpView, loop: ir.OpView, indices: Indices) -> None:
    if is_sparse(gemm) or gemm.transpose_c or gemm.warps[1] > 1:
        raise Declined("its warps do not each hold whole rows of a dense product")
    own = list(body(loop).arguments)
    loads = (op for op in accessors(gemm.c) if op != gemm)
    is_elementwise = all(op.buffer == gemm.c and list(op.indices) == own for op in loads)
    is_alike = distributed_layout(loop) == distributed_layout(gemm.c.owner)
    if not (is_elementwise and is_alike and loop_shape(loop, indices) == shape_of(gemm.c)):
        raise Declined("the loop that reads it does not take its elements one by one")
    if loop.in_order or any(map(holds_ordered, [*_until(gemm, loop), loop])):
        raise Declined("the work on it has an effect that keeps its order")
    passed = (op for op in [*_until(gemm, loop), loop] if op.name != "tile.release")
    operands = [each for each in own_accesses(gemm) if each.base != gemm.c]
    if any(a.conflicts_with(b) for op in passed for a in accesses(op) for b in operands):
        raise Declined("the gemm's operands change before the work on it is over")
    if any(is_filled_twice(release.channel) for release in _releases_of_operands(gemm, loop)):
        raise Declined("the work on it may need a tile that comes only once the gemm's are free")


def _releases_of_operands(gemm: ir.OpView, loop: ir.OpView) -> list[ir.OpView]:
    operands = {base_of(gemm.a), base_of(gemm.b)}
    return [op for op in _until(gemm, loop) if op.name == "tile.release" and operands & {*op.buffers}]


def _piece_layout(gemm: ir.OpView, excess: int) -> Distributed:
    """That of the widest piece which saves `excess` registers."""
    layout, columns = distributed_layout(gemm.c.owner), shape_of(gemm.c)[1]
    assert layout is not None
    # Integer instructions come in steps of 16, and a piece of B starts where its swizzle does.
    unit = shared_layout(base_of(gemm.b)).panel_columns if is_mn_major(gemm, "b") else 2 * PERIOD_ROWS
    for width in range(columns // 2, _FEWEST_COLUMNS - 1, -1):
        saved = registers_of(gemm.c) * (columns - width) // columns
        if (
            columns % width == 0 == width % unit
            and saved >= excess
            and (piece := first_columns(layout, width))
        ):
            return piece
    raise Declined("the other fragments leave no room for a piece either")


def _split(gemm: ir.OpView, loop: ir.OpView, layout: Distributed) -> None:
    (rows, columns), width = shape_of(gemm.c), layout.padded[1]
    build.remark(
        gemm, f"`{label_of(gemm.c)}` is computed and used {width} columns at a time, to fit in registers"
    )
    releases = _releases_of_operands(gemm, loop)
    with build.after(gemm.c.owner):
        piece = build.alloc(label_of(gemm.c), (rows, width), gemm.c.type.element_type, FRAGMENT)
    set_distributed_layout(piece.owner, layout)
    for first in range(0, columns, width):
        with build.before(loop if first else gemm, gemm.location):
            if first:
                _finish_piece(loop)
            last = build.clone(gemm, {gemm.c: piece})
        with build.before(last):
            last.operands[1] = _columns_of_b(gemm, first, width)
        with build.before(loop):
            _use_piece(loop, gemm.c, piece, first)
    for release in reversed(releases):
        release.move_after(last)
    for op in (loop, gemm, gemm.c.owner):
        op.erase()


def _finish_piece(loop: ir.OpView) -> None:
    """LLVM would finish a piece late, and ptxas start the next early. Only a plain sum has room for that."""
    if [op.name for op in statements(body(loop))] == ["tile.load", "tile.load", "arith.addf", "tile.store"]:
        return
    if written := [*dict.fromkeys(a.base for a in accesses(loop) if a.writes and a.scope == FRAGMENT)]:
        tile.FenceOp(written)
    tile.ScheduleBarrierOp()


def _columns_of_b(gemm: ir.OpView, first: int, width: int) -> ir.Value:
    origin, shape = [i32(0), i32(0)], list(shape_of(gemm.b))
    along = 0 if gemm.transpose_b else 1
    origin[along], shape[along] = i32(first), width
    return build.sliced(gemm.b, origin, [0, 1], shape)


def _use_piece(loop: ir.OpView, product: ir.Value, piece: ir.Value, first: int) -> None:
    row, column = body(loop).arguments
    with build.parallel(shape_of(piece)) as (new, at):
        new.attributes["layout"] = piece.owner.layout
        mapping = {row: at[0], column: arith.addi(at[1], i32(first)), product: piece}
        for op in statements(body(loop)):
            build.clone(op, mapping)
    for load in (op for op in walk(new, "tile.load") if op.buffer == piece):
        load.operands[2] = at[1]
