"""Prepares a kernel for stream-K, in which several blocks share the steps of one tile's main loop.

    before                               before
    for k in 0..steps: add to sums       for k in tile.piece(steps): add to sums
    after                                if tile.add_pieces(sums): after

The kernel gets its scheduler later, once it has its partitions. Whether to cut tiles, and into how many
pieces at most, is a formula in the grid and the steps. The host evaluates it if they are not constants.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import clears_at_start
from tilec.analysis.indices import Indices
from tilec.analysis.pressure import OTHER_REGISTERS, Pressure, registers_of
from tilec.analysis.shared_memory import dynamic_buffers, most_bytes
from tilec.analysis.split_sums import SplitSum, main_loop, split_sum
from tilec.analysis.step_times import MEMORY_RATE, SumTimes, loaded_bytes, step_time
from tilec.analysis.views import statements_using
from tilec.ir import build
from tilec.ir.buffers import SHARED, shape_of
from tilec.ir.integers import Integer
from tilec.ir.scalars import constant, i32, is_zero
from tilec.ir.walk import LOOPS, block_of, body, following, thread_count, walk
from tilec.passes.settings import Settings

#: Sharing the last wave has to save at least this part of the whole kernel.
_LEAST_GAIN = 1 / 100
_PIECES = (2, 3, 4, 5, 6, 8, 11, 16, 22, 33, 66, 132)
_MOST_BLOCKS_PER_PROCESSOR = 3
#: The formulas stay within 32 bits up to these.
_MOST_STEPS, _MOST_WAVES = 1 << 20, 128


@dataclass(frozen=True)
class _Costs:
    """The nanoseconds of a step, and what adding up pieces costs in steps."""

    step: float
    sums: SumTimes

    @property
    def handover(self) -> int:
        return math.ceil(self.sums.handover / self.step)

    def adding(self, pieces: int) -> float:
        return self.sums.adding(pieces) / self.step

    def fewest_steps(self, pieces: int, fewer: int) -> int:
        """The steps from which that many pieces are quicker than `fewer`, and long enough for a scheduler."""
        extra = self.adding(pieces) - self.adding(fewer)
        return max(math.ceil(extra / (1 / fewer - 1 / pieces)), 2 * (self.handover + pieces))


def split_k(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.stream_k or (loop := main_loop(kernel)) is None:
        return
    try:
        found = split_sum(loop, kernel)
        _check_launch(kernel)
        if sum(map(registers_of, found.sums)) > settings.target.most_shared_sums:
            raise Declined("its threads have no registers to spare for adding up pieces")
        with build.before(kernel):
            start, stop = (Integer(build.recompute(each, kernel, {})) for each in list(loop.operands)[:2])
            steps, costs, blocks = (
                (start < stop).choose(stop - start, 0),
                _Costs(step_time(loop), SumTimes.of(found.sums)),
                _resident(kernel, settings),
            )
            pieces = _most_pieces(loop, steps, costs, blocks, settings)
    except Declined as reason:
        # Where gemms feed each other, as in attention, nobody would expect otherwise.
        if len({gemm.c for gemm in walk(loop, "tile.gemm")}) == 1:
            build.remark(loop, f"one block runs all of this loop's steps, because {reason}")
        return
    with ir.InsertionPoint.at_block_begin(body(kernel)), kernel.location:
        with build.before(kernel):
            operands = steps.value, pieces.value, i32(costs.handover)
        piece = tile.PieceOp(*operands, blocks)
    _cut(found, piece)


def _check_launch(kernel: ir.OpView) -> None:
    if kernel.cooperative or dynamic_buffers(kernel):
        raise Declined("it is not known how many of them run at once")
    op = kernel
    while (op := op.parent).name != "func.func":
        if op.name in LOOPS:
            raise Declined("each launch in the host's loop would need scratch memory")


def _resident(kernel: ir.OpView, settings: Settings) -> int:
    """How many blocks the GPU is likely to run at once."""
    target = settings.target
    registers = (Pressure(kernel).peak() + 2 * OTHER_REGISTERS) * thread_count(kernel)
    fitting = min(
        target.shared_bytes // max(most_bytes(kernel), 1),
        target.prices.register_file * target.warp_size // registers,
        _MOST_BLOCKS_PER_PROCESSOR,
    )
    return target.processors * max(fitting, 1)


def _most_pieces(loop: ir.OpView, steps: Integer, costs: _Costs, blocks: int, settings: Settings) -> Integer:
    """Builds the number of pieces that a tile is worth. It is 1 where sharing would not pay."""
    kernel, pieces, fewest = loop.parent.opview, Integer(1), 0
    for fewer, count in itertools.pairwise((1, *_PIECES)):
        fewest = max(fewest, costs.fewest_steps(count, fewer))
        pieces = (steps < fewest).choose(pieces, count)
    pieces = (steps > _MOST_STEPS).choose(1, pieces)
    if pieces.known == 1:
        raise Declined("they are too few to repay adding up pieces")

    indices, tiles = Indices(kernel), functools.reduce(operator.mul, map(Integer, kernel.grid))
    if settings.options.persistence and settings.target.can_persist:
        is_allowed = tiles % blocks > 0
    else:
        # The hardware then deals out the blocks, so the pieces all have to run at once.
        least = math.prod(int(max(indices.exact(extent).low, 1)) for extent in kernel.grid)
        is_allowed = Integer(0) if 2 * least > blocks else tiles < blocks // 2 + 1
    waves = tiles.ceildiv(blocks).at_most(_MOST_WAVES)
    idle = steps * (Integer(blocks) - tiles % blocks) // blocks
    # Where blocks share a multiprocessor, those of a last wave run faster for having it to themselves.
    idle //= (waves > 1).choose(blocks // settings.target.processors, 1)
    spent = steps * waves // round(1 / _LEAST_GAIN) + math.ceil(costs.handover + costs.adding(2))
    if (pays := is_allowed.choose(idle > spent, 0)).known == 0:
        raise Declined("they fill the GPU well enough")
    rate = MEMORY_RATE * settings.target.processors * costs.step
    if (pays := pays.choose(steps * waves > _memory_steps(loop, tiles, steps, rate) + spent, 0)).known == 0:
        raise Declined("they already take all the bandwidth of memory")
    return pays.choose(pieces, 1)


def _memory_steps(loop: ir.OpView, tiles: Integer, steps: Integer, bytes_per_step: float) -> Integer:
    """Builds the time, in steps, in which memory would deliver once what all the blocks load."""
    runs, total = tiles.wide * steps.wide, Integer(0)
    for tensor, size_bytes in loaded_bytes(loop).items():
        elements = functools.reduce(
            operator.mul, (Integer(each).wide for each in tensor.owner.sizes), Integer(1)
        )
        whole = elements * tensor.type.element_type.width // 8
        total += whole.at_most(runs * size_bytes)
    return (total // math.ceil(bytes_per_step)).at_most(_MOST_STEPS * _MOST_WAVES).narrow


def _cut(found: SplitSum, piece: ir.OpView) -> None:
    loop = found.loop
    clearing = [op for op in walk(loop, "tile.gemm") if op.c in found.sums and clears_at_start(op, loop)]
    with build.before(loop):
        for each in found.sums:
            if not _starts_at_zero(each, loop) and not any(op.c == each for op in clearing):
                _keep_if(each, (Integer(piece.first) < 1).test)
        start = loop.operands[0]
        loop.operands[0], loop.operands[1] = (arith.addi(start, each) for each in piece.results)
    for gemm in clearing:
        with build.before(gemm):
            is_first = arith.cmpi(arith.CmpIPredicate.eq, body(loop).arguments[0], loop.operands[0])
        gemm.operation.replace_uses_of_with(gemm.clear, is_first)

    epilogue = list(following(loop))
    with build.after(loop):
        mailbox = build.alloc("scheduler", [2], ir.IntegerType.get_signless(64), SHARED)
        with build.when(tile.AddPiecesOp(found.sums, mailbox).result) as branch:
            build.move_to_end(epilogue, body(branch))


def _keep_if(buffer: ir.Value, condition: ir.Value) -> None:
    """Otherwise it becomes zero. Under a branch instead of selects, ptxas would serialise the wgmmas."""
    with build.parallel(shape_of(buffer)) as (_, element):
        zero = constant(0, buffer.type.element_type)
        tile.StoreOp(arith.select(condition, build.load(buffer, element), zero), buffer, element)


def _starts_at_zero(buffer: ir.Value, loop: ir.OpView) -> bool:
    earlier = [op for op in statements_using(block_of(loop), buffer) if op.is_before_in_block(loop)]
    if not earlier or earlier[-1].name != "tile.fill":
        return False
    return is_zero(earlier[-1].value) and earlier[-1].target == buffer
