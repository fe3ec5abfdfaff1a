"""Makes one parallel loop of each nest of loops and branches that loads a part of a buffer in a pipeline.

    for p in range(4):                                   parallel i, d:
        copy(K[T[p]], s[16 * p : 16 * p + 16])    ->         s[i, d] = K[T[i // 16], i % 16, d]

However its author spelled a gather, later passes then see one form, in which all the threads have work. It
sets every element, so that no value passes from step to step. One that the nest skips gets the value of the
fill that came before it, or else is loaded again as it last was; see `last_loads.py`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered, is_collective
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.loads import box_written, check_room, reads_tensor
from tilec.analysis.lookahead import DEPTH, depth_of
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import label_of, statements_using
from tilec.ir import build
from tilec.ir.buffers import LOCAL, SHARED, shape_of
from tilec.ir.layouts import STATED
from tilec.ir.scalars import constant, constant_value, i32
from tilec.ir.walk import blocks, body, integer_attribute, statements, terminator, walk
from tilec.passes.schedule.last_loads import LastLoads
from tilec.passes.schedule.stored_elements import StoredElements, fill_value
from tilec.passes.settings import Settings

_MOST_SLICES = 64
_Element = Callable[[Sequence[ir.Value]], ir.Value]


def join_loads(kernel: ir.OpView, settings: Settings) -> None:
    """The new loops hold dead ops, and the old ones may be empty, so a clean-up has to follow."""
    loops = [loop for loop in walk(kernel, "tile.pipeline") if integer_attribute(loop, "stages")]
    for nest in [op for op in walk(kernel, "scf.for") if depth_of(op) > 1 and trip_count(op) is None]:
        _give_constant_length(nest, Indices(kernel))
    joiner = _Joiner(kernel, settings.target.shared_bytes)
    for buffer, run in [each for loop in loops for each in joiner.runs_in(body(loop))]:
        try:
            joiner.join(run, buffer)
        except Declined as reason:
            build.remark(run[-1], f"this does not load `{label_of(buffer)}` in one piece, because {reason}")
    for op in joiner.replaced:
        op.erase()


def _only_fills(op: ir.OpView) -> bool:
    """Whether a statement only brings values to shared memory, by tile operations that any thread may do."""
    own = accesses(op)
    written = {access.base for access in own if access.writes}
    if not all(each.scope in (SHARED, LOCAL) if each.writes else each.base not in written for each in own):
        return False
    is_laid_out = any(STATED in each.attributes for each in walk(op, "tile.parallel", "tile.copy"))
    is_nest = op.name in ("scf.for", "scf.if", "tile.parallel", "tile.copy", "tile.fill")
    return is_nest and any(map(is_collective, walk(op))) and not (holds_ordered(op) or is_laid_out)


def _give_constant_length(nest: ir.OpView, indices: Indices) -> None:
    """Runs a loop over a few pages up to the most that it can have, under a condition."""
    start, stop, step = nest.operands
    most = indices.exact(stop).high
    if (
        (constant_value(start), constant_value(step)) != (0, 1)
        or not 0 < most <= _MOST_SLICES
        or nest.results
    ):
        return
    if reads_tensor(nest) and _only_fills(nest):
        work = statements(body(nest))
        with build.before(nest):
            nest.operands[1] = constant(most, stop.type)
        with build.before(terminator(body(nest)), nest.location):
            is_run = arith.cmpi(arith.CmpIPredicate.slt, nest.induction_variable, stop)
            with build.when(is_run) as branch:
                build.move_to_end(work, body(branch))


def _is_mask(branch: ir.OpView) -> bool:
    """Whether it chooses between one load and a constant, or none. Otherwise each arm has its own loads."""
    buffers = {each.base for each in accesses(branch) if each.writes}
    loading = [arm for arm in blocks(branch) if any(map(reads_tensor, statements(arm)))]
    counts = (len(statements_using(arm, buffer)) for arm in blocks(branch) for buffer in buffers)
    return len(loading) == 1 and max(counts, default=0) == 1


class _Joiner:
    def __init__(self, kernel: ir.OpView, shared_bytes: int) -> None:
        self._kernel, self._shared_bytes, self._indices = kernel, shared_bytes, Indices(kernel)
        #: The ops to erase once all are joined.
        self.replaced: list[ir.OpView] = []

    @functools.cached_property
    def _uniformity(self) -> Uniformity:
        return Uniformity(self._kernel)

    def runs_in(self, block: ir.Block) -> Iterator[tuple[ir.Value, list[ir.OpView]]]:
        """The statements that load a buffer between two of its other uses, if some have yet to be joined."""
        loading = [op for op in statements(block) if op.regions and reads_tensor(op) and _only_fills(op)]
        nests = [op for op in loading if op.name != "scf.if" or _is_mask(op)]
        for op in (op for op in statements(block) if op.name == "scf.if" and op not in nests):
            yield from (each for arm in blocks(op) for each in self.runs_in(arm))
        writes = (each for op in nests for each in accesses(op) if each.writes and each.scope == SHARED)
        for buffer in dict.fromkeys(each.base for each in writes if not each.base.owner.sizes):
            using = statements_using(block, buffer)
            for is_run, group in itertools.groupby(using, functools.partial(self._writes, buffer=buffer)):
                run = [*group]
                if is_run and any(op in nests and not box_written(op, buffer, self._indices) for op in run):
                    yield buffer, run

    def _writes(self, op: ir.OpView, buffer: ir.Value) -> bool:
        return _only_fills(op) and all(each.writes for each in accesses(op) if each.base == buffer)

    def join(self, run: list[ir.OpView], buffer: ir.Value) -> None:
        default = fill_value(run[0], buffer, self._indices)
        fill = None if default is None else run[0]
        parts = [
            StoredElements(op, buffer, self._indices, self._uniformity) for op in run[fill is not None :]
        ]
        if any(a.overlaps(b) for a, b in itertools.combinations(parts, 2)):
            raise Declined("some of its elements are written more than once")
        is_whole = sum(math.prod(each.shape) for each in parts) == math.prod(shape_of(buffer))
        if not is_whole and (fill is not None or not all(each.is_total for each in parts)):
            raise Declined("some of its elements may keep their old values")
        check_room(self._kernel, self._shared_bytes)

        if fill is None and not all(each.is_total for each in parts):
            last = LastLoads(parts, buffer, self._indices)
            fill, values = last.fill, [functools.partial(last.at, each) for each in parts]
        else:
            values = [functools.partial(each.at, otherwise=lambda: default) for each in parts]
        for part, value in zip(parts, values, strict=True):
            if not box_written(part.statement, buffer, self._indices):
                self._replace(part, value, buffer)
        self.replaced += [] if fill is None else [fill]

    def _replace(self, part: StoredElements, value_at: _Element, buffer: ir.Value) -> None:
        with build.before(part.statement, part.writers[0].location), build.parallel(part.shape) as (loop, at):
            place = [arith.addi(i32(start), each) for start, each in zip(part.origin, at, strict=True)]
            tile.StoreOp(value_at(at), buffer, place)
        for op in walk(part.statement, "tile.copy", "tile.parallel"):
            for name in {DEPTH, "no_bulk"}.intersection(op.attributes.keys()):
                loop.attributes[name] = op.attributes[name]
        self.replaced += part.writers
