"""Makes groups of the branches on the thread's number, so that tile operations can run in them.

    if tx < 128: A              group [0, 128): A
    elif tx < 256: B     =>     group [128, 256): B
    else: C                     group [256, 384): C

Other kernels keep their branches, which the barrier pass can cut in two where threads exchange values.
"""

from __future__ import annotations

import functools

import numpy as np

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import is_collective
from tilec.analysis.indices import Indices
from tilec.analysis.threads import conjuncts, in_each_thread
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.context import source_line
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import blocks, body, integer_attribute, statements, terminator, threads_of, walk
from tilec.passes.settings import Settings

#: Ops that only make sense in a kernel whose threads have roles.
_OF_ROLES = ("tile.mbarriers", "tile.set_registers", "tile.barrier_arrive", "tile.bulk_store")
_BARRIERS = 16


def form_groups(kernel: ir.OpView, settings: Settings) -> None:
    """A group is a range of whole warps. A branch that selects other threads stays as it is."""
    former = _Former(kernel, settings.target.warp_size)
    branches = filter(former.is_on_thread, walk(kernel, "scf.if"))
    if not walk(kernel, *_OF_ROLES) and not any(is_collective(op) for each in branches for op in walk(each)):
        return
    former.visit(body(kernel), threads_of(kernel))
    for branch in former.replaced:
        branch.erase()
    for group in walk(kernel, "tile.group"):
        _close_gap_before(group)
    _fold_shared_values(kernel)


def _is_declaration(op: ir.OpView) -> bool:
    return op.name == "tile.alloc" or (not op.regions and native.is_pure(op))


class _Former:
    def __init__(self, kernel: ir.OpView, warp_size: int) -> None:
        self._indices, self._warp_size, self._block = Indices(kernel), warp_size, threads_of(kernel)
        taken = {integer_attribute(op, "id") for op in walk(kernel, "tile.barrier", "tile.barrier_arrive")}
        self._free_barriers = [number for number in range(1, _BARRIERS) if number not in taken]
        self._barriers: dict[range, int] = {}
        #: The branches that have been emptied, inner ones first.
        self.replaced: list[ir.OpView] = []

    def is_on_thread(self, op: ir.OpView) -> bool:
        """Whether `op` is a branch on the thread's number; or partly so, if it has no `else`."""
        if op.name != "scf.if" or op.results:
            return False
        parts = [op.condition] if op.regions[1].blocks else conjuncts(op.condition)
        return any(self._table(part) is not None for part in parts)

    def _table(self, condition: ir.Value) -> np.ndarray | None:
        return in_each_thread(condition, self._indices)

    def visit(self, block: ir.Block, scope: range) -> None:
        for op in statements(block):
            if self.is_on_thread(op) and self._can_lift(op, self._mask(scope)):
                self._lift(op, self._mask(scope), scope)
            elif op.name != "tile.parallel" and not self.is_on_thread(op):
                for inner in blocks(op):
                    self.visit(inner, scope)

    def _mask(self, threads: range) -> np.ndarray:
        return np.isin(self._block, threads)

    def _range(self, mask: np.ndarray) -> range | None:
        numbers = np.flatnonzero(mask)
        threads = range(int(numbers[0]), int(numbers[-1]) + 1)
        is_whole = threads.stop % self._warp_size == 0 or threads.stop == self._block.stop
        return (
            threads
            if len(threads) == len(numbers) and threads.start % self._warp_size == 0 and is_whole
            else None
        )

    def _arms(self, branch: ir.OpView, mask: np.ndarray) -> list[tuple[ir.Block, np.ndarray]]:
        """Each side that some of the threads in `mask` take, and those threads."""
        tables = [table for part in conjuncts(branch.condition) if (table := self._table(part)) is not None]
        is_taken = np.logical_and.reduce(tables)
        arms = zip(blocks(branch), (mask & is_taken, mask & ~is_taken), strict=False)
        return [(block, threads) for block, threads in arms if threads.any()]

    def _other_conditions(self, branch: ir.OpView) -> list[ir.Value]:
        return [part for part in conjuncts(branch.condition) if self._table(part) is None]

    def _only_divides(self, block: ir.Block, mask: np.ndarray) -> bool:
        """Whether a side of a branch just divides its threads further, as an `elif` does."""
        return not self._other_conditions(block.owner) and all(
            _is_declaration(op) or (self.is_on_thread(op) and self._can_lift(op, mask))
            for op in statements(block)
        )

    def _can_lift(self, branch: ir.OpView, mask: np.ndarray) -> bool:
        arms = self._arms(branch, mask)
        return all(self._range(threads) or self._only_divides(block, threads) for block, threads in arms)

    def _lift(self, branch: ir.OpView, mask: np.ndarray, scope: range) -> None:
        """Moves the sides of `branch` in front of it."""
        for block, threads in self._arms(branch, mask):
            ops, own = statements(block), self._range(threads)
            if own is None or self._only_divides(block, threads):
                for op in ops:
                    op.move_before(branch)
                    if not _is_declaration(op):
                        self._lift(op, threads, scope)
                continue
            with build.before(branch):
                end = branch if own == scope else terminator(body(self._group(own, branch)))
            with build.before(end):
                always = constant(1, branch.condition.type)
                with build.when(functools.reduce(arith.andi, self._other_conditions(branch), always)) as rest:
                    build.move_to_end(ops, body(rest))
            self.visit(body(rest), own)
        self.replaced.append(branch)

    def _group(self, threads: range, branch: ir.OpView) -> ir.OpView:
        if threads not in self._barriers:
            if not self._free_barriers:
                raise CompileError(
                    f"each range of threads needs one of the hardware's {_BARRIERS} barriers, and none is "
                    f"left for threads {threads.start} to {threads.stop - 1}",
                    source_line(branch.location),
                )
            self._barriers[threads] = self._free_barriers.pop()
        group = tile.GroupOp(threads.start, len(threads), self._barriers[threads])
        build.empty_body(group)
        return group


def _close_gap_before(group: ir.OpView) -> None:
    """Moves away the declarations between `group` and the groups before it, so that they are adjacent."""
    earlier = statements(group.operation.block)
    earlier = earlier[: earlier.index(group)]
    gap: list[ir.OpView] = []
    first = None
    for op in reversed(earlier):
        if op.name == "tile.group":
            first = op
        elif first is None and _is_declaration(op):
            gap.insert(0, op)
        else:
            break
    for op in gap if first else ():
        op.move_before(first)


def _fold_shared_values(kernel: ir.OpView) -> None:
    """Replaces what all of a group's threads agree on, such as `tx // 128`, by a constant."""
    indices = Indices(kernel)
    table = functools.cache(lambda value: in_each_thread(value, indices))
    for group in walk(kernel, "tile.group"):
        threads = threads_of(group)
        for op in walk(group):
            for number, operand in enumerate(op.operands):
                values = table(operand) if constant_value(operand) is None else None
                if values is not None and len(own := np.unique(values[threads.start : threads.stop])) == 1:
                    with build.before(op):
                        op.operands[number] = constant(int(own[0]), operand.type)
