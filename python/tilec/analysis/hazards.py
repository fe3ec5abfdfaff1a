"""Whether two accesses to memory need a barrier between them."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access
from tilec.analysis.channels import is_handed_over
from tilec.analysis.indices import Indices
from tilec.analysis.ownership import is_counted, tabulate
from tilec.analysis.shared_memory import size_bytes
from tilec.analysis.tensor_memory import is_issued, is_tmem_copy, sides_of
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import box_of, locate_element
from tilec.ir.buffers import SHARED, TMEM, storage_bits
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import (
    LOOPS,
    block_of,
    body,
    enclosing,
    integer_attribute,
    is_defined_in,
    parents,
    threads_of,
    users,
)
from tilec.layout.index import Index, Variable, variables_of


def overlap(a: Access, b: Access) -> bool:
    """Whether the two buffers share bytes that different warps touch, once shared memory is allocated."""
    if a.base == b.base and ("band" in a.base.owner.attributes or is_handed_over(a.base)):
        return False
    if a.scope != SHARED or b.scope != SHARED or a.base.owner.sizes or b.base.owner.sizes:
        return a.may_alias(b.base)
    starts = [integer_attribute(access.base.owner, "offset") for access in (a, b)]
    return starts[0] < starts[1] + size_bytes(b.base) and starts[1] < starts[0] + size_bytes(a.base)


@dataclass(frozen=True)
class Footprint:
    """`threads[i]` touches the element at `origin + offsets[:, i]`. The origin is the same in all threads."""

    origin: tuple[Index, ...]
    offsets: np.ndarray
    threads: np.ndarray
    #: False if an index depends on data, and so stands for all the values that it could have.
    is_exact: bool

    @functools.cached_property
    def elements(self) -> np.ndarray:
        """A key for each touch. Two elements may get one key, which errs toward a barrier."""
        return self.keys([0] * len(self.origin))

    def keys(self, periods: Sequence[int]) -> np.ndarray:
        """Likewise, where offsets count only modulo the period of their dimension, unless that is 0."""
        keys = np.zeros(len(self.threads), np.int64)
        for offsets, period in zip(self.offsets, periods, strict=True):
            keys = keys * 1_000_003 + (offsets % period if period else offsets)
        return keys


class Hazards:
    def __init__(self, kernel: ir.OpView, uniformity: Uniformity) -> None:
        self._kernel = kernel
        self._indices = Indices(kernel)
        self._uniformity = uniformity
        self._footprints: dict[ir.OpView, Footprint | None] = {}
        self._answers: dict[tuple[Access, Access], bool] = {}
        self._within_warps: dict[tuple[Access, Access], bool] = {}

    def between(self, a: Access, b: Access) -> bool:
        """Whether one thread may write, in `a` or `b`, what another thread touches in the other."""
        if not (a.writes or b.writes):
            return False
        if (a, b) not in self._answers:
            commute = a.op.name == b.op.name == "tile.atomic"
            commute = commute and (a.op == b.op or (a.op.combiner == b.op.combiner and not is_observed(a, b)))
            self._answers[a, b] = overlap(a, b) and not commute and not self._stay_apart(a, b)
        return self._answers[a, b]

    def stay_within_warps(self, a: Access, b: Access, warp_size: int) -> bool:
        """Whether a barrier for each warp is enough between two accesses that have a hazard."""
        if (a, b) not in self._within_warps:
            is_comparable = a.scope != TMEM and threads_of(a.op) == threads_of(b.op)
            self._within_warps[a, b] = is_comparable and self._have_own_elements(a, b, warp_size)
        return self._within_warps[a, b]

    def are_evident(self, a: Access, b: Access) -> bool:
        """Whether the answer of `between` comes from their elements, and not from doubt about them."""
        if a.base != b.base or a.op.name not in ELEMENT_OPS or b.op.name not in ELEMENT_OPS:
            return False
        first, second = self.footprint(a.op), self.footprint(b.op)
        if first is None or second is None or not (first.is_exact and second.is_exact):
            return False
        return first.origin == second.origin and not self.may_move(first.origin, a.op)

    def have_equal_indices(self, a: Access, b: Access) -> bool:
        is_by_element = a.op.name in ELEMENT_OPS and b.op.name in ELEMENT_OPS
        return is_by_element and locate_element(a.op, self._indices) == locate_element(b.op, self._indices)

    def cells_of_threads(self, access: Access) -> Hashable:
        """Two copies with one answer, other than None, give each cell of tensor memory to the same thread."""
        if not is_tmem_copy(access.op):
            return None
        box = box_of(access.view, self._indices)
        if box and not all(map(Index.is_multiple_of, box.origin, box.extents)):
            return None
        return threads_of(access.op), distributed_layout(sides_of(access.op)[1].owner)

    def _stay_apart(self, a: Access, b: Access) -> bool:
        if is_issued(a.op) and is_issued(b.op):
            # One thread starts both, and waits in between if it has to.
            return threads_of(a.op) == threads_of(b.op)
        if a.scope == TMEM:
            return self.cells_of_threads(a) == self.cells_of_threads(b) is not None
        if a.op.name == "tile.convert_layout" and a.base == b.base:
            # Each warp has its own part of the scratch, and starts with a barrier.
            return bool(a.op.warp)
        return self._have_own_elements(a, b, 1)

    def _have_own_elements(self, a: Access, b: Access, team: int) -> bool:
        """Whether all that touch an element in both accesses are in one team of that many threads."""
        if a.base != b.base or a.op.name not in ELEMENT_OPS or b.op.name not in ELEMENT_OPS:
            return False
        first, second = self.footprint(a.op), self.footprint(b.op)
        if first is None or second is None:
            return False
        if not len(first.threads) or not len(second.threads):
            return True
        teams = np.concatenate([first.threads, second.threads]) // team
        if (teams == teams[0]).all():
            return True
        if len(first.origin) != len(second.origin):
            return False
        # Where the origins may differ, as a stage's number does, they differ by a multiple of the period.
        periods = [
            math.gcd(x.multiple, y.multiple) if x != y or self.may_move((x,), a.op) else 0
            for x, y in zip(first.origin, second.origin, strict=True)
        ]
        keys = np.concatenate([first.keys(periods), second.keys(periods)])
        elements, numbers = np.unique(keys, return_inverse=True)
        halves = np.split(numbers, [len(first.threads)])
        is_common = np.logical_and(*(np.bincount(half, minlength=len(elements)) for half in halves))
        some_team = np.empty(len(elements), int)
        some_team[numbers] = teams
        return bool((some_team[numbers] == teams)[is_common[numbers]].all())

    def may_move(self, origin: tuple[Index, ...], op: ir.OpView) -> bool:
        """Whether `origin` may differ from one run of `op` to the next."""
        loops = [parent for parent in parents(op, self._kernel) if parent.name in LOOPS]
        return any(is_defined_in(each.source, loop) for each in variables_of(origin) for loop in loops)

    def footprint(self, op: ir.OpView) -> Footprint | None:
        if op not in self._footprints:
            self._footprints[op] = self._enumerate(op)
        return self._footprints[op]

    def _enumerate(self, op: ir.OpView) -> Footprint | None:
        indices, loop = self._indices, enclosing(op, "tile.parallel")
        location = locate_element(op, indices)
        widths = {storage_bits(view.type.element_type) for view in (op.buffer, location.base)}
        if location.remap is not None or len(widths) > 1:
            return None
        own = [indices.thread, *([] if loop is None else indices.loop_variables(loop))]

        def is_enumerated(variable: Variable) -> bool:
            return variable in own or is_counted(variable)

        def is_uniform(index: Index) -> bool:
            return not any(
                is_enumerated(each) or self._uniformity.varies(each.source) for each in index.variables
            )

        origin = tuple(
            Index(0, {atom: step for atom, step in coordinate.terms.items() if is_uniform(Index.of(atom))})
            for coordinate in location.coordinates
        )
        offsets = [coordinate - start for coordinate, start in zip(location.coordinates, origin, strict=True)]
        bounds = [bound for bound in self._conditions(op) if all(map(is_enumerated, bound.variables))]
        table = tabulate(op, [*offsets, *bounds], indices)
        is_exact = table is not None and all(map(is_enumerated, variables_of(offsets)))
        if table is None:
            # Nothing is known of the elements, but the conditions may still leave just one thread.
            origin, offsets = (Index.of(Variable(op.buffer, 0, 1)),), [Index()]
            if (table := tabulate(op, bounds, indices)) is None:
                return None

        is_run = table.is_run.copy()
        for bound in bounds:
            is_run &= table.evaluate(bound) >= 0
        if loop is not None and op.name != "tile.load" and (layout := distributed_layout(loop)):
            is_run &= layout.copy_number(table.thread) == 0
        touched = np.array([table.evaluate(offset)[is_run] for offset in offsets], np.int64)
        return Footprint(origin, touched, table.values[indices.thread][is_run], is_exact)

    def _conditions(self, op: ir.OpView) -> list[Index]:
        """Bounds that are at least zero wherever `op` runs."""
        bounds: list[Index] = []
        for parent in parents(op, self._kernel):
            if parent.name == "scf.if" and block_of(op) == body(parent):
                bounds += self._indices.condition(parent.operands[0])
            op = parent
        return bounds


def is_observed(*atomics: Access) -> bool:
    return any(users(access.op.result) for access in atomics)
