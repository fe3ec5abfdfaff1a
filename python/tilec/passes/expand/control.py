"""Expands branches and serial loops. Frames that take the same path share one emitted loop or branch."""

from __future__ import annotations

import contextlib
import functools

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.accesses import WARP_OPS, is_collective, is_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.early_loads import EarlyLoads, early_loads
from tilec.errors import CompileError, UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import LOCAL, scope_of
from tilec.ir.context import source_line
from tilec.ir.walk import blocks, body, has_unroll_hint, statements, terminator, walk
from tilec.layout.index import ALWAYS, NEVER, Index, guard
from tilec.passes.expand import masks
from tilec.passes.expand.kernel import Frame, Kernel, group_by, lowered_type, rule
from tilec.passes.expand.parallel import BATCH, indexes_registers
from tilec.passes.expand.preloading import batch_size, prefetch, preloaded, should_prefetch
from tilec.passes.expand.recurrences import Recurrence

#: No loop is unrolled if that would take the kernel past this many ops.
_UNROLL_BUDGET = 1 << 16
_MAX_UNROLLED_ITERATIONS = 512
_MAX_UNROLLED_STEPS = 16
#: A loop that turns out to be this short would spend more on the guards of a batch than it gains.
_FEW_ITERATIONS = 2


@rule("scf.if")
def _branch(kernel: Kernel, branch: ir.OpView, frames: list[Frame]) -> None:
    condition = kernel.indices.condition(branch.condition)
    types = [lowered_type(result.type) for result in branch.results]

    def side(region: int, group: list[Frame]) -> list[ir.Value]:
        if not branch.regions[region].blocks:
            return []
        kernel.run(body(branch, region), group)
        return [frame.value(value) for frame in group for value in terminator(body(branch, region)).operands]

    groups = group_by(frame.guard(condition) for frame in frames)
    if len(groups) > 1 and not groups.keys() <= {ALWAYS, NEVER} and _is_worth_masking(branch):
        return masks.run_masked(kernel, branch, frames)
    for taken, members in groups.items():
        group = [frames[member] for member in members]
        stays_converged = kernel.is_converged and (
            taken in (ALWAYS, NEVER) or not kernel.uniformity.branches(branch)
        )
        with kernel.converged(stays_converged):
            sides = (functools.partial(side, region, group) for region in (0, 1))
            results = iter(kernel.builder.choose(taken, types * len(group), *sides))
        for frame in group:
            frame.bind_results(branch, [next(results) for _ in types])


def _is_worth_masking(branch: ir.OpView) -> bool:
    gains = masks.touches_memory(branch) or not any(map(masks.is_costly, blocks(branch)))
    return gains and masks.is_maskable(branch)


@rule("scf.for", "tile.pipeline")
def _counted_loop(kernel: Kernel, loop: ir.OpView, frames: list[Frame]) -> None:
    _refuse_carried_values(loop)
    bounds = [*map(kernel.indices.exact, loop.operands), Index(1)][:3]
    for (start, stop, step), members in group_by(tuple(map(frame.index, bounds)) for frame in frames).items():
        group = [frames[member] for member in members]
        if step.high <= 0:
            raise CompileError("the step of this loop is never positive", source_line(loop.location))
        distance = stop - start
        offsets = (
            range(0, distance.constant, step.constant) if distance.is_constant and step.is_constant else None
        )
        if offsets is not None and _should_unroll(kernel, loop, len(offsets), len(group)):
            _unroll(kernel, loop, group, [start + each for each in offsets])
            continue
        early = early_loads(loop, kernel.indices) if step.is_constant and distance.high > 0 else None
        count = None if offsets is None else len(offsets)
        size = batch_size(kernel, early, len(group), count) if early else 1
        with kernel.converged(kernel.is_converged and not kernel.uniformity.branches(loop)):
            gains = early and (size > 1 or should_prefetch(kernel, early))
            if early and gains and ((distance - 1) // (size * step.constant) + 1).fits(32):
                is_short = guard([_FEW_ITERATIONS * step - distance]) if size > _FEW_ITERATIONS else NEVER
                kernel.builder.either(
                    is_short,
                    functools.partial(_roll, kernel, loop, group, start, stop, step, stays_rolled=True),
                    functools.partial(
                        _roll_in_batches, kernel, loop, group, start, stop, step.constant, early, size
                    ),
                )
            else:
                _roll(kernel, loop, group, start, stop, step)


def _unroll(kernel: Kernel, loop: ir.OpView, frames: list[Frame], values: list[Index]) -> None:
    recurrence, argument = Recurrence(kernel, loop), body(loop).arguments[0]
    early = early_loads(loop, kernel.indices) if len(values) > 1 and recurrence.holds_loads_back else None
    size = batch_size(kernel, early, len(frames), len(values)) if early else 1
    early, size = (early, size) if size > 1 else (None, max(BATCH // len(frames), 16))
    for first in range(0, len(values), size):
        batch = [[frame.child({argument: each}) for frame in frames] for each in values[first : first + size]]
        with (
            preloaded(kernel, loop, early, batch, [ALWAYS] * len(batch))
            if early
            else contextlib.nullcontext()
        ):
            recurrence.run(batch)


def _roll_in_batches(
    kernel: Kernel,
    loop: ir.OpView,
    frames: list[Frame],
    start: Index,
    stop: Index,
    step: int,
    early: EarlyLoads,
    size: int,
) -> None:
    """Each trip makes the early loads of `size` iterations, and then runs those that the loop has."""
    builder, argument, recurrence = kernel.builder, body(loop).arguments[0], Recurrence(kernel, loop)
    trips = (stop - start - 1) // (size * step) + 1
    with builder.loop(Index(), trips, Index(1), stays_rolled=True) as number:
        first = start + builder.variable(number, 0, trips.high - 1) * (size * step)
        values = [first + each * step for each in range(size)]
        # Each trip has its first iteration, and all of them if the length is a multiple of the batch's.
        whole = (stop - start).is_multiple_of(size * step)
        guards = [ALWAYS if whole or each == first else guard([stop - each - 1]) for each in values]
        ahead = [[frame.child({argument: each}) for frame in frames] for each in values]
        with preloaded(kernel, loop, early, ahead, guards) if size > 1 else contextlib.nullcontext():
            if should_prefetch(kernel, early):
                later = [each + size * step for each in values]
                following = [
                    frame.child({argument: at}, guard([stop - at - 1])) for at in later for frame in frames
                ]
                prefetch(kernel, loop, early, following)
            for when, members in group_by(guards).items():
                with builder.when(when):
                    recurrence.run([ahead[member] for member in members])


def _roll(
    kernel: Kernel,
    loop: ir.OpView,
    frames: list[Frame],
    start: Index,
    stop: Index,
    step: Index,
    stays_rolled: bool = False,
) -> None:
    builder, argument, gate = kernel.builder, body(loop).arguments[0], _gate_of(kernel, loop)

    def iterate(iteration: ir.Value) -> list[Frame]:
        kernel.run(body(loop), children := [frame.child({argument: iteration}) for frame in frames])
        return children

    def any_passed(iteration: ir.Value) -> ir.Value:
        passed = [frame.value(gate) for frame in iterate(iteration)]
        return functools.reduce(functools.partial(builder.arithmetic, "ori"), passed)

    if gate is None:
        with builder.loop(start, stop, step, argument.type.width, stays_rolled) as iteration:
            iterate(iteration)
    else:
        builder.loop_while(start, stop, step, argument.type.width, any_passed)


def _gate_of(kernel: Kernel, loop: ir.OpView) -> ir.Value | None:
    """A test of variables without which an iteration does nothing, such as `break` is traced to.

    Once it has failed, nothing changes the variables, so the loop can end.
    """
    *before, branch = statements(body(loop)) or [None]
    if branch is None or branch.name != "scf.if" or any(statements(side) for side in blocks(branch)[1:]):
        return None
    inputs = inputs_of([branch.condition], loop)
    loads = [op for op in before if op.name == "tile.load" and scope_of(op.operands[0]) == LOCAL]
    if body(loop).arguments[0] in inputs or not any(op.result in inputs for op in loads):
        return None
    others = [op for op in before if op not in loads and not op.name.startswith("arith.")]
    # With nothing between them, further barriers order no more than the first. All must skip them, though.
    are_barriers = all(op.name == "tile.barrier" and "id" not in op.attributes for op in others)
    return (
        branch.condition if not others or (are_barriers and not kernel.uniformity.branches(branch)) else None
    )


def _should_unroll(kernel: Kernel, loop: ir.OpView, iterations: int, frames: int) -> bool:
    """Unrolls where the author asks, where addresses then fold, and where registers need constant numbers."""
    is_needed = iterations <= 1 or has_unroll_hint(loop) or indexes_registers(loop)
    is_needed = is_needed or (bool(kernel.preloads) and any(op in kernel.preloads for op in walk(loop)))
    if not is_needed and not _is_a_step_of_instructions(loop):
        return False
    if iterations > (most := _MAX_UNROLLED_ITERATIONS if is_needed else _MAX_UNROLLED_STEPS):
        reason = f"it has over {most} iterations"
    elif kernel.ops_expanded + iterations * frames * len(walk(loop)) > _UNROLL_BUDGET:
        reason = "the kernel would be too long"
    else:
        return True
    build.remark(loop, f"this loop is not unrolled, because {reason}")
    return False


def _is_a_step_of_instructions(loop: ir.OpView) -> bool:
    """Whether a loop only issues the author's instructions, whose addresses fold once it is unrolled."""
    ops = walk(loop)
    has_instructions = any(op.name in ("tile.async_copy", *WARP_OPS) for op in ops)
    return has_instructions and not any(is_collective(op) or is_ordered(op) for op in ops)


@rule("scf.while")
def _while(kernel: Kernel, loop: ir.OpView, frames: list[Frame]) -> None:
    _refuse_carried_values(loop)
    test, work = blocks(loop)
    passed = list(terminator(test).operands)
    for frame in frames:
        emitted = scf.WhileOp([], [])
        with kernel.converged(False):
            with kernel.builder.inside(emitted.before.blocks.append()):
                inner = frame.child({})
                kernel.run(test, [inner])
                scf.ConditionOp(inner.value(passed[0]), [])
            with kernel.builder.inside(emitted.after.blocks.append()):
                kernel.run(work, [frame.child({})])
                scf.YieldOp([])


def _refuse_carried_values(loop: ir.OpView) -> None:
    if loop.results or (loop.name == "scf.while" and loop.operands):
        raise UnsupportedError(
            "a loop in a kernel cannot carry values; keep them in local buffers", source_line(loop.location)
        )
