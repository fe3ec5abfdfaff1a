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
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import is_collective, own_accesses
from tilec.analysis.facts import conjuncts
from tilec.analysis.indices import Indices
from tilec.analysis.threads import in_each_thread
from tilec.analysis.uniformity import Uniformity
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import TMEM, shape_of
from tilec.ir.context import source_line
from tilec.ir.partitions import add_partition, join_neighbours, warp_specialize
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import blocks, body, integer_attribute, preceding, statements, terminator, threads_of, walk
from tilec.layout.shared import round_up
from tilec.layout.tmem import QUARTERS
from tilec.passes.settings import Settings

#: Ops that only make sense in a kernel whose threads have roles.
_OF_ROLES = ("tile.mbarriers", "tile.set_registers", "tile.barrier_arrive", "tile.bulk_store")
_BARRIERS = 16
#: Every way to copy tensor memory can give a warpgroup this many columns.
_LEAST_COLUMNS = 8


def form_groups(kernel: ir.OpView, settings: Settings) -> None:
    """A group is a range of whole warps. A branch that selects other threads stays as it is."""
    former = _Former(kernel, settings.target.warp_size)
    branches = filter(former.is_on_thread, walk(kernel, "scf.if"))
    needy = [each for each in branches if any(map(is_collective, walk(each)))]
    # A condition that is constant also follows from the thread's number, but divides no threads.
    if walk(kernel, *_OF_ROLES) or (needy and any(map(Uniformity(kernel).branches, needy))):
        former.visit(statements(body(kernel)), threads_of(kernel))
    for branch in former.replaced:
        branch.erase()
    for op in walk(kernel, "tile.copy", "tile.fill"):
        former.leave_tmem_to_warpgroups(op)
    for op in walk(kernel, "tile.warp_specialize"):
        _close_gap_before(op)
    join_neighbours(kernel)
    former.unite_register_requests(kernel)
    _fold_shared_values(kernel)


def _is_declaration(op: ir.OpView) -> bool:
    return op.name == "tile.alloc" or (not op.regions and native.is_pure(op))


class _Former:
    def __init__(self, kernel: ir.OpView, warp_size: int) -> None:
        self._indices, self._warp_size, self._block = Indices(kernel), warp_size, threads_of(kernel)
        self._warpgroup = QUARTERS * warp_size
        taken = {integer_attribute(op, "id") for op in walk(kernel, "tile.barrier", "tile.barrier_arrive")}
        self._free_barriers = [number for number in range(1, _BARRIERS) if number not in taken]
        self._barriers: dict[range, int] = {}
        #: The branches that have been emptied, inner ones first.
        self.replaced: list[ir.OpView] = []

    def is_on_thread(self, op: ir.OpView) -> bool:
        """Whether `op` branches on the thread's number; or partly so, if its `else` is for other threads."""
        if op.name != "scf.if" or op.results or (is_chosen := self._chosen(op)) is None:
            return False
        first, *others = blocks(op)
        return not self._other_conditions(first) or all(self._is_idle(each, is_chosen) for each in others)

    def _chosen(self, branch: ir.OpView) -> np.ndarray | None:
        """The threads whose numbers let them take the first side, if the condition asks about those."""
        tables = [table for part in conjuncts(branch.condition) if (table := self._table(part)) is not None]
        return np.logical_and.reduce(tables) if tables else None

    def _is_idle(self, block: ir.Block, mask: np.ndarray) -> bool:
        """Whether `block` has nothing to do for the threads in `mask`."""
        return all(
            _is_declaration(op)
            or (self.is_on_thread(op) and all(self._is_idle(*arm) for arm in self._arms(op, mask)))
            for op in statements(block)
        )

    def _table(self, condition: ir.Value) -> np.ndarray | None:
        return in_each_thread(condition, self._indices)

    def visit(self, ops: list[ir.OpView], scope: range) -> None:
        for op in ops:
            if self.is_on_thread(op) and self._can_lift(op, self._mask(scope)):
                self._lift(op, self._mask(scope), scope)
            elif op.name != "tile.parallel" and not self.is_on_thread(op):
                for inner in blocks(op):
                    self.visit(statements(inner), scope)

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
        is_taken = self._chosen(branch)
        assert is_taken is not None
        arms = zip(blocks(branch), (mask & is_taken, mask & ~is_taken), strict=False)
        return [(block, threads) for block, threads in arms if threads.any()]

    def _other_conditions(self, side: ir.Block) -> list[ir.Value]:
        """What else has to hold for threads to run one side of a branch."""
        parts = conjuncts(side.owner.condition) if side == body(side.owner) else []
        return [part for part in parts if self._table(part) is None]

    def _only_divides(self, block: ir.Block, mask: np.ndarray) -> bool:
        """Whether a side of a branch just divides its threads further, as an `elif` does."""
        return not self._other_conditions(block) and all(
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
            if conditions := self._other_conditions(block):
                with build.before(end), build.when(functools.reduce(arith.andi, conditions)) as rest:
                    end = terminator(body(rest))
            for op in ops:
                op.move_before(end)
            self.visit(ops, own)
        self.replaced.append(branch)

    def leave_tmem_to_warpgroups(self, op: ir.OpView) -> None:
        """Only whole warpgroups reach all the lanes of tensor memory, and they take equal parts of a tile."""
        if not any(access.scope == TMEM for access in own_accesses(op)):
            return
        scope, columns = threads_of(op), shape_of(op.target)[-1]
        first = round_up(scope.start, self._warpgroup)
        counts = range((scope.stop - first) // self._warpgroup, 0, -1)
        count = next((count for count in counts if count == 1 or columns % (count * _LEAST_COLUMNS) == 0), 0)
        if count and (threads := range(first, first + count * self._warpgroup)) != scope:
            with build.before(op):
                op.move_before(terminator(body(self._group(threads, op))))

    def unite_register_requests(self, kernel: ir.OpView) -> None:
        """A warpgroup sets its registers in one instruction, though each warp's role may begin by asking."""
        requests: dict[tuple[ir.OpView, int], list[ir.OpView]] = {}
        for group in walk(kernel, "tile.partition"):
            first = next((op for op in statements(body(group)) if not _is_declaration(op)), group)
            if first.name == "tile.set_registers" and len(threads_of(group)) < self._warpgroup:
                key = group.parent.opview, integer_attribute(first, "count")
                requests.setdefault(key, []).append(first)
        for (start, _), ops in requests.items():
            if threads := self._range(np.logical_or.reduce([self._mask(threads_of(op)) for op in ops])):
                with build.before(start):
                    ops[0].move_before(terminator(body(self._group(threads, ops[0]))))
                for op in ops[1:]:
                    op.erase()

    def _group(self, threads: range, branch: ir.OpView) -> ir.OpView:
        if threads not in self._barriers:
            if not self._free_barriers:
                raise CompileError(
                    f"each range of threads needs one of the hardware's {_BARRIERS} barriers, and none is "
                    f"left for threads {threads.start} to {threads.stop - 1}",
                    source_line(branch.location),
                )
            self._barriers[threads] = self._free_barriers.pop()
        return add_partition(warp_specialize(), threads, barrier=self._barriers[threads])


def _close_gap_before(group: ir.OpView) -> None:
    """Moves away the declarations between `group` and the groups before it, so that they are adjacent."""
    gap: list[ir.OpView] = []
    first = None
    for op in preceding(group):
        if op.name == group.name:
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
    for group in walk(kernel, "tile.partition"):
        threads = threads_of(group)
        for op in walk(group):
            for number, operand in enumerate(op.operands):
                values = table(operand) if constant_value(operand) is None else None
                if values is not None and len(own := np.unique(values[threads.start : threads.stop])) == 1:
                    with build.before(op):
                        op.operands[number] = constant(int(own[0]), operand.type)
