"""Expands a conversion between layouts, as `layout/conversion.py` plans it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tilec._mlir import ir
from tilec.errors import RejectedCodeError
from tilec.ir.buffers import shape_of, storage_bits
from tilec.ir.context import source_line
from tilec.layout.conversion import plan_shuffles, plan_staging
from tilec.layout.index import ALWAYS, NEVER, Guard, Index, guard
from tilec.layout.placement import SOURCE, TARGET
from tilec.layout.shuffles import Emitter, Shuffles
from tilec.layout.staging import Slot, Staging
from tilec.passes.expand.exchange import Scratch, from_word, layout_of, to_word
from tilec.passes.expand.kernel import Frame, Kernel, group_by, rule
from tilec.passes.expand.registers import read_all, write_all


@rule("tile.convert_layout")
def _convert_layout(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    (frame,) = frames
    builder, target = kernel.builder, kernel.settings.target
    bits = max(storage_bits(op.source.type.element_type), 8)
    problem = (layout_of(op.source), layout_of(op.target), bits, target.warp_size)
    values = read_all(builder, frame.value(op.source))
    if is_narrow := values[0].type.width < 8:
        values = [builder.resize(value, 8) for value in values]

    if op.scratch is None and (shuffles := plan_shuffles(*problem)):
        values = _shuffle(kernel, shuffles, values)
    else:
        room = 0 if op.scratch is None else math.prod(shape_of(op.scratch))
        staging = plan_staging(*problem, target.moves_matrices, room * bits // 8)
        if staging.size > room or staging.is_by_warp != op.warp:
            message = "the scratch of this tile.convert_layout does not suit its layouts"
            raise RejectedCodeError(message, source_line(op.location))
        values = _stage(frame, op, staging, values)
    write_all(
        builder, frame.value(op.target), [builder.resize(x, 4) for x in values] if is_narrow else values
    )


def _shuffle(kernel: Kernel, plan: Shuffles, values: Sequence[ir.Value]) -> list[ir.Value]:
    builder = kernel.builder

    def select(digit: Index, options: Sequence[ir.Value]) -> ir.Value:
        chosen, *others = options
        for number, option in enumerate(others, 1):
            chosen = builder.select(builder.compare("eq", builder.i32(digit), number), option, chosen)
        return chosen

    emit = Emitter(
        lambda registers: to_word(builder, [values[each] for each in registers]),
        select,
        lambda word, sender: kernel.instructions.read_lane(word, builder.i32(sender)),
    )
    results: dict[int, ir.Value] = {}
    for registers, word in plan.apply(kernel.thread, emit):
        results.update(zip(registers, from_word(builder, word, values[0].type), strict=True))
    return [results[register] for register in range(len(results))]


def _stage(frame: Frame, op: ir.OpView, plan: Staging, values: Sequence[ir.Value]) -> list[ir.Value]:
    kernel, scratch = frame.kernel, Scratch(frame, op.scratch)
    barrier = kernel.instructions.warp_barrier if plan.is_by_warp else kernel.instructions.barrier
    stores, loads = (
        [plan.slot(side, kernel.thread, register) for register in range(layout_of(fragment).register_count)]
        for side, fragment in ((SOURCE, op.source), (TARGET, op.target))
    )
    results = [kernel.builder.constant(0, values[0].type)] * len(loads)
    for piece in range(plan.pieces):
        # Passes order the block's earlier accesses to the scratch, but not a warp's own.
        if piece or plan.is_by_warp:
            barrier()
        for when, registers in _in_piece(stores, piece, plan.order(SOURCE)).items():
            scratch.store(_offsets(stores, registers), [values[each] for each in registers], when)
        barrier()
        for when, registers in _in_piece(loads, piece, plan.order(TARGET)).items():
            old = [results[each] for each in registers]
            load = functools.partial(scratch.load, _offsets(loads, registers), when == ALWAYS)
            new = kernel.builder.choose(when, [each.type for each in old], load, old.copy)
            for register, value in zip(registers, new, strict=True):
                results[register] = value
    return results


def _in_piece(slots: Sequence[Slot], piece: int, order: Sequence[int]) -> dict[Guard, list[int]]:
    """The registers that a piece may have, in that order, by the condition that it does."""
    bounds = ((slots[each].piece - piece, piece - slots[each].piece, *slots[each].bounds) for each in order)
    groups = group_by(guard(map(Index.of, each)) for each in bounds)
    return {when: [order[each] for each in members] for when, members in groups.items() if when != NEVER}


def _offsets(slots: Sequence[Slot], registers: Sequence[int]) -> list[Index]:
    return [Index.of(slots[each].offset) for each in registers]
