"""Puts a kernel's work in schedulers, so that its grid counts workers instead of tiles."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.ir import build
from tilec.ir.buffers import enum_attribute
from tilec.ir.integers import Integer
from tilec.ir.partitions import roles
from tilec.ir.scalars import constant
from tilec.ir.walk import body, integer_attribute, statements, terminator, walk
from tilec.passes.settings import Settings

STATIC, DYNAMIC, STREAM_K = "static", "dynamic", "stream_k"


def cluster_size(kernel: ir.OpView) -> int:
    """The blocks of one worker."""
    return math.prod(kernel.cluster or ())


def dealt_extents(kernel: ir.OpView, grid: Sequence[ir.Value], mirrored: int | None = None) -> list[Integer]:
    """Builds the grid of what a worker takes at once: a box for its cluster, with its mirror image."""
    boxes = [Integer(extent) // size for extent, size in zip(grid, kernel.cluster or (1, 1, 1), strict=False)]
    return [each.ceildiv(2) if dim == mirrored else each for dim, each in enumerate(boxes)]


def tile_count(kernel: ir.OpView, mirrored: int | None = None) -> Integer:
    """Builds the number of blocks that would take one turn each."""
    return functools.reduce(operator.mul, dealt_extents(kernel, kernel.grid, mirrored)) * cluster_size(kernel)


def add_schedulers(
    kernel: ir.OpView,
    policy: str,
    blocks: ir.Value,
    mirrored: int | None = None,
    mailbox: ir.Value | None = None,
) -> ir.OpView:
    """Replaces `kernel` by one of that many `blocks`, with a scheduler in each role, and returns that."""
    grid, point = list(kernel.grid), list(body(kernel).arguments)
    with build.before(kernel):
        attributes = dict(kernel.attributes.items())
        new = ir.Operation.create("tile.kernel", [], [blocks], attributes, regions=1).opview
    build.move_to_end(statements(body(kernel)), build.empty_body(new, 1))

    pieces = walk(new, "tile.piece")
    cuts = dict(zip(("steps", "pieces", "handover"), pieces[0].operands, strict=True)) if pieces else {}
    for holder in roles(new) or [new]:
        work = statements(body(holder))
        with build.before(terminator(body(holder)), kernel.location):
            name = enum_attribute("dispatch", policy)
            scheduler = tile.SchedulerOp(name, grid, mailbox=mailbox, mirrored=mirrored, **cuts)
            block = build.empty_body(scheduler, len(grid) + 2 * bool(cuts))
        build.move_to_end(work, block)
        given = list(block.arguments)
        for old, value in zip(point, given, strict=False):
            build.replace_uses(old, value, scheduler)
        for piece in walk(scheduler, "tile.piece"):
            _replace(piece, given[len(grid) :])
    kernel.erase()
    return new


def schedule_pieces(kernel: ir.OpView, settings: Settings) -> None:
    """Gives each piece a block of its own, in a kernel that `split_k` prepared and that is not persistent.

    The hardware then shares out the blocks, so pieces pay only if they all fit on the GPU at once.
    """
    if not (found := walk(kernel, "tile.piece")):
        return
    with build.before(kernel):
        tiles = tile_count(kernel)
        fitting = Integer(integer_attribute(found[0], "blocks")) // tiles.at_least(1)
        pieces = Integer(found[0].pieces).at_most(fitting).at_least(1)
        if pieces.known == 1:
            return keep_tiles_whole(kernel)
        most, blocks = pieces.value, (tiles * pieces).value
    for piece in found:
        piece.operands[1] = most
    count = pieces.known or "several"
    build.remark(
        kernel, f"split-K: {count} blocks share each tile{'' if pieces.known else ', if tiles are few'}"
    )
    add_schedulers(kernel, STREAM_K, blocks)


def keep_tiles_whole(kernel: ir.OpView) -> None:
    """Undoes `split_k`."""
    for op in walk(kernel, "tile.piece", "tile.add_pieces"):
        with build.before(op):
            is_piece = op.name == "tile.piece"
            _replace(op, [Integer(0).value, op.steps] if is_piece else [constant(1, op.result.type)])


def _replace(op: ir.OpView, values: Sequence[ir.Value]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()
