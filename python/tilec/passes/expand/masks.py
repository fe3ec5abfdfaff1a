"""Runs both arms of a branch for all frames together, where they disagree on its condition.

A branch for each frame would split their accesses into single elements, and make each wait for the last.
Under a mask every frame computes both arms, but accesses only what its own arm does.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.accesses import accesses
from tilec.analysis.indices import trip_count
from tilec.analysis.speculation import may_run_masked
from tilec.ir.buffers import GLOBAL, SHARED
from tilec.ir.walk import blocks, is_defined_in, terminator, walk
from tilec.layout.index import ALWAYS, NEVER
from tilec.passes.expand.kernel import Arm, Frame, Kernel, lowered_type

#: An arm with more ops than this is worth a test of whether any frame takes it.
_MOST_CHEAP_OPS = 24
#: An arm gets a second version only if it is this short, and this many frames gain from it.
_MOST_COPIED_OPS = 64
_FEWEST_TO_PICK_FROM = 4


def is_maskable(holder: ir.OpView) -> bool:
    """Whether all that a branch or loop holds can be made to have no effect in some frames."""

    def can_idle(op: ir.OpView) -> bool:
        if op.regions:
            return op.name == "scf.if" or (op.name == "scf.for" and trip_count(op) is not None)
        return op.name == "tile.alloc" or may_run_masked(op, holder)

    return all(map(can_idle, walk(holder)[1:]))


def touches_memory(op: ir.OpView) -> bool:
    return any(access.scope in (GLOBAL, SHARED) for access in accesses(op))


def is_costly(block: ir.Block) -> bool:
    ops = [inner for op in block.operations for inner in walk(op)]
    return len(ops) > _MOST_CHEAP_OPS or any(op.name in ("scf.for", "tile.libdevice") for op in ops)


def arms_of(kernel: Kernel, branch: ir.OpView) -> list[tuple[Arm, ir.Block]]:
    condition = kernel.indices.condition(branch.condition)
    return [(Arm(condition, not number), block) for number, block in enumerate(blocks(branch))]


def active(frames: Sequence[Frame]) -> list[Frame]:
    """Those that may be in the arms that are now being expanded."""
    return [frame for frame in frames if frame.mask != NEVER]


def run_masked(kernel: Kernel, branch: ir.OpView, frames: list[Frame]) -> None:
    """If the first arm picks out one iteration, the threads that lack it run the second without a mask."""
    (first, _), *others = arms_of(kernel, branch)
    if kernel.arms or branch.results or not others or not _picks_one(first, frames):
        return _run_arms(kernel, branch, frames)
    ops = [inner for op in others[0][1].operations for inner in walk(op)]
    if len(ops) > _MOST_COPIED_OPS or not any(op.name == "tile.store" and touches_memory(op) for op in ops):
        return _run_arms(kernel, branch, frames)
    with kernel.converged(False):
        kernel.builder.either(
            kernel.builder.any_of([frame.takes(first) for frame in frames]),
            lambda: _run_arms(kernel, branch, [frame.child({}) for frame in frames]),
            lambda: kernel.run(others[0][1], [frame.child({}) for frame in frames]),
        )


def _picks_one(arm: Arm, frames: Sequence[Frame]) -> bool:
    """Whether the frames test one index for equality, each with another constant."""
    guards = [frame.takes(arm) for frame in frames]
    differences = {bound.varying for when in guards for bound in when if -bound in when}
    return len(differences) == 2 and len(set(guards)) == len(frames) >= _FEWEST_TO_PICK_FROM


def _run_arms(kernel: Kernel, branch: ir.OpView, frames: list[Frame]) -> None:
    for arm, block in arms_of(kernel, branch):
        with kernel.masked([arm]):
            if group := active(frames):
                may_skip = is_costly(block) or (_is_rare(arm) and any(map(touches_memory, block.operations)))
                (_run_if_needed if may_skip else Kernel.run)(kernel, block, group)
    choose_results(kernel, branch, frames)


def _is_rare(arm: Arm) -> bool:
    """Few iterations pass a test for equality."""
    return arm.outcome and any(-bound in arm.condition for bound in arm.condition)


def _run_if_needed(kernel: Kernel, block: ir.Block, frames: list[Frame]) -> None:
    builder, branch = kernel.builder, block.owner
    yielded = [value for value in terminator(block).operands if is_defined_in(value, branch)]
    types = [lowered_type(value.type) for value in yielded] * len(frames)

    def run() -> list[ir.Value]:
        children = [frame.child({}) for frame in frames]
        kernel.run(block, children)
        return [child.value(value) for child in children for value in yielded]

    is_needed = builder.any_of([frame.mask for frame in frames])
    with kernel.converged(kernel.is_converged and is_needed == ALWAYS):
        results = iter(builder.choose(is_needed, types, run, lambda: [builder.constant(0, t) for t in types]))
    for frame in frames:
        for value in yielded:
            frame.bind(value, next(results))


def choose_results(kernel: Kernel, branch: ir.OpView, frames: list[Frame]) -> None:
    """Binds the branch's results, once its arms have run."""
    if not branch.results:
        return
    builder, arms = kernel.builder, arms_of(kernel, branch)
    for frame in frames:
        possible = (terminator(block) for arm, block in arms if frame.takes(arm) != NEVER)
        sides = [[*map(frame.value, end.operands)] for end in possible]
        choose = functools.partial(builder.select_by, frame.takes(arms[0][0]))
        frame.bind_results(branch, map(choose, *sides) if len(sides) > 1 else sides[0])
