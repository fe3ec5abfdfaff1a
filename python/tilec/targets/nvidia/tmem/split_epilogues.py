"""Reads an accumulator out of tensor memory in pieces, if all of it would take too many registers.

    copy c' to c                             for piece:
    d[i, j] = f(c[i, j])             =>          copy c'[:, piece * w : piece * w + w] to c
    D[i, j] = d[i, j]                            d[i, j] = f(c[i, j]);  D[i, piece * w + j] = d[i, j]

This runs each statement for one piece before any runs for the next, which is right if:

1. The fragments that the statements write hold nothing before them or after, and are used only at the
   iteration's own element.
2. No two of the statements depend on each other through memory.
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import Access, accesses, holds_ordered
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import is_tmem_copy, sides_of
from tilec.analysis.views import accessors, label_of, locate_element
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, TMEM, scope_of, shape_of
from tilec.ir.scalars import constant_value, i32
from tilec.ir.walk import block_of, body, is_defined_in, statement_in, statements, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.tmem.memory import plan_copy
from tilec.targets.nvidia.tmem.select_copies import lay_out_copy

#: The most elements of a piece that one thread holds.
_MOST_ELEMENTS = 64
#: Pieces are multiples of this many columns, so that every shape of load and store divides them.
_UNIT_COLUMNS = 32


def piece_columns(rows: int, columns: int, threads: int) -> int:
    """The width in which to work on a tile: the widest that divides it and fits the registers."""
    widths = [
        columns,
        *(width for width in range(columns, 0, -1) if width % _UNIT_COLUMNS == 0 == columns % width),
    ]
    return next((width for width in widths if rows * width <= _MOST_ELEMENTS * threads), widths[-1])


def split_epilogues(kernel: ir.OpView, settings: Settings) -> None:
    replaced: list[ir.OpView] = []
    for load in walk(kernel, "tile.copy"):
        if scope_of(load.source) != TMEM or load in replaced:
            continue
        rows, columns = shape_of(load.target)
        if (width := piece_columns(rows, columns, thread_count(load))) == columns:
            continue
        try:
            epilogue, fragments = _find_epilogue(load)
            releases = [op for op in epilogue if op.name == "tile.release"]
            epilogue = [op for op in epilogue if op not in releases]
            _check(epilogue, fragments, indices := Indices(kernel))
            for copy in filter(is_tmem_copy, epilogue):
                plan_copy(copy, width, indices)
        except Declined as reason:
            build.remark(
                load, f"`{label_of(load.source)}` leaves tensor memory all at once, because {reason}"
            )
            continue
        loop = _split(epilogue, fragments, width)
        for copy in walk(loop, "tile.copy"):
            lay_out_copy(copy, Indices(kernel))
        for release in reversed(releases):
            release.move_after(loop)
        replaced += epilogue
    for op in replaced:
        op.erase()


def _find_epilogue(load: ir.OpView) -> tuple[list[ir.OpView], list[ir.Value]]:
    """The statements from `load` to the last that uses what derives from it, and their fragments."""
    block, fragments = block_of(load), [load.target]
    ops = statements(block)
    first = last = ops.index(load)
    for fragment in fragments:
        users = [statement_in(block, op) for op in accessors(fragment)]
        places = [-1 if user is None else ops.index(user) for user in users]
        if min(places) < first:
            raise Declined(f"`{label_of(fragment)}` is used elsewhere too")  # 1
        last = max(last, *places)
        written = (
            a.base for op in ops[first : last + 1] for a in _outside(op) if a.writes and a.scope == FRAGMENT
        )
        fragments += [each for each in dict.fromkeys(written) if each not in fragments]
    work = (op for op in ops[first : last + 1] if op.regions or not native.is_pure(op))
    return [op for op in work if op.name != "tile.alloc"], fragments


def _outside(statement: ir.OpView) -> list[Access]:
    return [access for access in accesses(statement) if not is_defined_in(access.base, statement)]


def _check(epilogue: list[ir.OpView], fragments: list[ir.Value], indices: Indices) -> None:
    shape = shape_of(fragments[0])
    if any(shape_of(each) != shape for each in fragments):
        raise Declined("the work on it writes a fragment of another shape")
    for fragment in fragments:
        first = next(access for op in epilogue for access in accesses(op) if access.base == fragment)
        if not first.writes or not (first.op in epilogue or first.op.parent.opview in epilogue):
            raise Declined(f"`{label_of(fragment)}` keeps values from before")  # 1
    for op in epilogue:
        if is_tmem_copy(op):
            if sides_of(op)[1] not in fragments:
                raise Declined("another fragment enters tensor memory meanwhile")
            continue
        if op.name != "tile.parallel" or tuple(map(constant_value, op.extents)) != shape:
            raise Declined("not all the work on it is a parallel loop over its elements")
        if "layout" in op.attributes or op.in_order or holds_ordered(op):
            raise Declined("a loop over it has a stated layout, or an effect that keeps its order")
        column = indices.loop_variables(op)[1]
        for access in (each for each in _outside(op) if each.scope == FRAGMENT):
            if access.base in fragments:
                if access.view != access.base or list(access.op.indices) != list(body(op).arguments):
                    raise Declined(
                        f"a loop uses other elements of `{label_of(access.base)}` than its own"
                    )  # 1
            elif any(column in each.variables for each in locate_element(access.op, indices).coordinates):
                raise Declined(f"the columns of `{label_of(access.base)}` are in fixed registers")
    for earlier, later in itertools.combinations(epilogue, 2):
        pairs = itertools.product(_outside(earlier), _outside(later))
        for a, b in (pair for pair in pairs if pair[0].base not in fragments):
            if a.conflicts_with(b) and not (a.scope == TMEM and a.view == b.view):
                raise Declined(f"the work on it passes through `{label_of(a.base)}`")  # 2


def _split(epilogue: list[ir.OpView], fragments: list[ir.Value], width: int) -> ir.OpView:
    rows, columns = shape_of(fragments[0])
    with build.after(epilogue[-1]):
        pieces = {
            each: build.alloc(label_of(each), (rows, width), each.type.element_type, FRAGMENT)
            for each in fragments
        }
        with build.serial(i32(0), i32(columns // width)) as loop:
            start = arith.muli(loop.induction_variable, i32(width))
            for op in epilogue:
                with op.location:
                    if is_tmem_copy(op):
                        corner = [i32(0), start]
                        tile.CopyOp(
                            *(
                                pieces.get(each) or build.sliced(each, corner, [0, 1], (rows, width))
                                for each in op.operands
                            )
                        )
                    else:
                        _repeat_for_piece(op, pieces, start)
    return loop


def _repeat_for_piece(loop: ir.OpView, pieces: dict[ir.Value, ir.Value], start: ir.Value) -> None:
    row, column = body(loop).arguments
    with build.parallel(shape_of(next(iter(pieces.values())))) as (new, at):
        mapping = {row: at[0], column: arith.addi(at[1], start), **pieces}
        for op in statements(body(loop)):
            build.clone(op, mapping)
    for access in accesses(new):
        if access.base in pieces.values():
            access.op.operands[len(access.op.operands) - 1] = at[1]
