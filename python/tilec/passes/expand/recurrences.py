"""Expands iterations that pass values to each other, running only that recurrence in sequence.

for j in T.vectorized(8):         x[0:8] = X[t, 0:8]                 before: all iterations together
    x[j] = X[t, j]         ->     total += x[0]; total += x[1]; ...  within: one iteration after another
    total += x[j]                 Y[t, 0:8] = the eight totals       after: all together again
    Y[t, j] = total
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_collective, is_ordered
from tilec.analysis.recurrences import carried_buffers
from tilec.ir.buffers import GLOBAL
from tilec.ir.walk import body, terminator, walk
from tilec.passes.expand import masks
from tilec.passes.expand.kernel import Arm, Frame, Kernel


class _Step(NamedTuple):
    """An op and the arms that mask it. For a branch that `is_opened`, only the choice of its results."""

    op: ir.OpView
    arms: tuple[Arm, ...]
    inputs: list[ir.Value]
    outputs: list[ir.Value]
    accesses: list[Access]
    is_opened: bool = False


class Recurrence:
    """A loop's body, divided into the steps before, within and after its accesses to `carried_buffers`."""

    def __init__(self, kernel: Kernel, loop: ir.OpView) -> None:
        self._kernel, self._block = kernel, body(loop)
        is_plain = not any(is_ordered(op) or is_collective(op) for op in walk(loop)[1:])
        is_plain = is_plain and all(access.op.name in ELEMENT_OPS for access in accesses(loop))
        is_parallel = loop.name == "tile.parallel" and not walk(loop, "tile.exit")
        self._carried = carried_buffers(loop, kernel.indices) if is_plain or is_parallel else set()
        #: Whether the iterations have to run whole, one after another.
        self._is_rigid = not is_plain and (not is_parallel or bool(self._carried))
        if is_plain and self._carried:
            self._before, self._within, self._after = self._divide([*self._steps(self._block, (), [])])

    @property
    def holds_loads_back(self) -> bool:
        """Whether some load from memory runs one iteration at a time."""
        if self._is_rigid or not self._carried:
            return self._is_rigid
        return any(a.scope == GLOBAL and not a.writes for step in self._within for a in step.accesses)

    def run(self, iterations: Sequence[list[Frame]]) -> None:
        """Each iteration has one frame, or several that are independent of each other."""
        everyone = [frame for frames in zip(*iterations, strict=True) for frame in frames]
        if self._is_rigid:
            for frames in iterations:
                self._kernel.run(self._block, frames)
        elif not self._carried or len(iterations) == 1:
            self._kernel.run(self._block, everyone)
        else:
            self._run(self._before, everyone)
            for frames in iterations:
                self._run(self._within, frames)
            self._run(self._after, everyone)

    def _run(self, steps: Sequence[_Step], frames: list[Frame]) -> None:
        kernel = self._kernel
        for step in steps:
            with kernel.masked(step.arms):
                if group := masks.active(frames):
                    if step.is_opened:
                        masks.choose_results(kernel, step.op, group)
                    else:
                        kernel.run_op(step.op, group)

    def _steps(self, block: ir.Block, arms: tuple[Arm, ...], conditions: list[ir.Value]) -> Iterator[_Step]:
        for op in self._kernel.statements(block):
            if op.name == "scf.if" and self._is_mixed(op):
                inner, yielded = [*conditions, op.condition], []
                for arm, side in masks.arms_of(self._kernel, op):
                    yield from self._steps(side, (*arms, arm), inner)
                    yielded += terminator(side).operands
                yield _Step(op, arms, inner + yielded, [*op.results], [], is_opened=True)
            else:
                members = self._kernel.bundled_with(op)
                inputs = [value for each in members for inner in walk(each) for value in inner.operands]
                outputs = [value for each in members for value in each.results]
                own = [access for each in members for access in accesses(each)]
                yield _Step(op, arms, conditions + inputs, outputs, own)

    def _is_mixed(self, branch: ir.OpView) -> bool:
        """Whether a branch would keep accesses to memory in the recurrence that need not be."""
        inside = accesses(branch)
        has_others = any(masks.touches_memory(a.op) and a.base not in self._carried for a in inside)
        return has_others and any(a.base in self._carried for a in inside) and masks.is_maskable(branch)

    def _divide(self, steps: list[_Step]) -> tuple[list[_Step], ...]:
        is_carried = [any(a.base in self._carried for a in step.accesses) for step in steps]
        makers = {value: number for number, step in enumerate(steps) for value in step.outputs}
        touched: dict[Access, int] = {}
        needs: list[set[int]] = []
        for number, step in enumerate(steps):
            needs.append({makers[value] for value in step.inputs if value in makers})
            for access in step.accesses:
                needs[-1].update(
                    earlier for other, earlier in touched.items() if access.conflicts_with(other)
                )
            touched.update(dict.fromkeys(step.accesses, number))

        follows, precedes = list(is_carried), list(is_carried)
        for number in range(len(steps)):
            follows[number] |= any(follows[each] for each in needs[number])
        for number in reversed(range(len(steps))):
            for each in needs[number]:
                precedes[each] |= precedes[number]
        phases = [0 if not late else 1 if early else 2 for late, early in zip(follows, precedes, strict=True)]
        return tuple([step for step, at in zip(steps, phases, strict=True) if at == n] for n in range(3))
