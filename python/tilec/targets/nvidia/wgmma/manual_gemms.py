"""Tracks the wgmmas that the author awaits, so that no register is used while one of them is in flight.

The pass carries forward which gemms may be unfinished, and how many others have surely started since each.
That tells each wait which accumulators it completes, and each gemm whether it continues another. If a
statement touches a gemm's registers before any wait is sure to cover it, the pass adds a wait and says so.

When a part of a shared buffer may be overwritten is left to the author, who knows which stage is in use.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import Access, accesses, is_collective, own_accesses
from tilec.analysis.gemms import adds_in_order
from tilec.analysis.indices import trip_count
from tilec.analysis.views import base_of, chain
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, enum_attribute, enum_case, scope_of
from tilec.ir.context import source_line
from tilec.ir.partitions import partitions_of
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import (
    LOOPS,
    blocks,
    body,
    covers,
    enclosing,
    integer_attribute,
    statements,
    terminator,
    threads_of,
    walk,
)
from tilec.passes.settings import Settings

_MOST_UNROLLED = 16


def _manual_gemms(op: ir.OpView) -> list[ir.OpView]:
    return [gemm for gemm in walk(op, "tile.gemm", "tile.wgmma") if _is_manual(gemm)]


def _is_manual(op: ir.OpView) -> bool:
    is_gemm = op.name == "tile.gemm" and "manual" in op.attributes and scope_of(op.c) == FRAGMENT
    return is_gemm or op.name == "tile.wgmma"


def _sums(gemm: ir.OpView) -> ir.Value:
    """The accumulator, of which one instruction may have only a part."""
    return base_of(gemm.c)


def _is_wait(op: ir.OpView) -> bool:
    return op.name == "tile.await" and enum_case(op.queue) == "gemm"


def _is_commit(op: ir.OpView) -> bool:
    return op.name == "tile.commit_group" and enum_case(op.queue) == "gemm"


def _is_tracked(op: ir.OpView) -> bool:
    """Whether the pass has to look at `op` by itself, and not as a part of the statement around it."""
    return is_collective(op) or _is_wait(op) or _is_commit(op) or op.name == "tile.wgmma"


def unroll_manual_gemms(kernel: ir.OpView, settings: Settings) -> None:
    """Unrolls now the short loops that would be unrolled later, so that their gemms can be counted."""
    for loop in reversed(walk(kernel, "scf.for")):
        trips = trip_count(loop)
        if "tile.unroll" not in loop.attributes or not trips or not _manual_gemms(loop):
            continue
        if trips > _MOST_UNROLLED:
            reason = f"it has over {_MOST_UNROLLED} iterations"
            build.remark(loop, f"waits do not count this loop's gemms one by one, because {reason}")
        else:
            variable = loop.induction_variable
            with build.before(loop):
                for value in range(*(int(constant_value(bound) or 0) for bound in loop.operands)):
                    mapping = {variable: constant(value, variable.type)}
                    for op in statements(loop.body):
                        build.clone(op, mapping)
            loop.erase()


def leave_waits_to_compiler(kernel: ir.OpView) -> None:
    """Makes ordinary gemms of the manual ones, which the compiler will await as late as it can."""
    for gemm in filter(_is_manual, walk(kernel, "tile.gemm")):
        build.remark(gemm, "the compiler places the wait for this gemm, since its producer loads the tiles")
        del gemm.attributes["manual"]
    if walk(kernel, "tile.wgmma"):
        return
    for op in [op for op in walk(kernel) if _is_wait(op) or _is_commit(op)]:
        op.erase()


@dataclass
class _State:
    #: For each gemm that may be in flight, the fewest groups closed after its own; -1 if that is open.
    ages: dict[ir.OpView, int] = field(default_factory=dict)
    #: The fragments that ordinary ops may have written since their last gemm.
    written: set[ir.Value] = field(default_factory=set)

    def __or__(self, other: _State) -> _State:
        ages = {gemm: min(age, other.ages.get(gemm, age)) for gemm, age in self.ages.items()}
        return _State(other.ages | ages, self.written | other.written)

    def in_flight_for(self, op: ir.OpView) -> list[ir.OpView]:
        """The gemms all of whose threads run `op`."""
        return [gemm for gemm in self.ages if covers(threads_of(op), threads_of(gemm))]

    def commit(self, op: ir.OpView) -> None:
        """Counts a group that `op` closes."""
        for gemm in self.in_flight_for(op):
            self.ages[gemm] += 1

    def complete(self, op: ir.OpView, pending: int) -> list[ir.Value]:
        """Returns the accumulators that a wait at `op` leaves idle."""
        finished = [gemm for gemm in self.in_flight_for(op) if self.ages[gemm] >= pending]
        for gemm in finished:
            del self.ages[gemm]
        busy = [*map(_sums, self.ages)]
        return [each for each in dict.fromkeys(map(_sums, finished)) if each not in busy]

    def await_at(self, op: ir.OpView, scope: ir.OpView, pending: int, rewrites: bool) -> None:
        """The threads of `scope` wait before `op`, for a group that they first close if `pending` is -1."""
        if pending < 0:
            self.commit(scope)
        idle = self.complete(scope, max(pending, 0))
        if rewrites:
            with build.before(op):
                if pending < 0:
                    tile.CommitGroupOp(enum_attribute("queue", "gemm"))
                build.wait_for("gemm", max(pending, 0), idle)

    def await_all_at(self, op: ir.OpView, scope: ir.OpView, rewrites: bool) -> None:
        self.await_at(op, scope, min(0, *(self.ages[gemm] for gemm in self.in_flight_for(scope))), rewrites)


def track_manual_gemms(kernel: ir.OpView, settings: Settings) -> None:
    if not _manual_gemms(kernel):
        return
    tracker = _Tracker()
    state = tracker.visit_block(body(kernel), _State(), rewrites=True)
    if state.ages:
        state.await_all_at(terminator(body(kernel)), kernel, rewrites=True)
    for accumulator in tracker.fenced_early:
        writers = (access.op for access in accesses(kernel) if access.writes and access.base == accumulator)
        for op in dict.fromkeys(map(_statement_around, writers)):
            if op.name not in ("tile.gemm", "tile.wgmma", "tile.await"):
                with build.after(op):
                    tile.FenceOp([accumulator])
    for gemm in tracker.chained:
        gemm.attributes["chained"] = ir.UnitAttr.get()
    for wait in tracker.replaced:
        wait.erase()


def _statement_around(op: ir.OpView) -> ir.OpView:
    """The largest that the pass takes as one."""
    if (loop := enclosing(op, "tile.parallel")) is not None:
        return loop
    while not any(map(_is_tracked, walk(op.parent.opview))):
        op = op.parent.opview
    return op


class _Tracker:
    """A loop is visited until its state settles, and only then once more with `rewrites`."""

    def __init__(self) -> None:
        #: A gemm cannot fence an accumulator that may be in flight, so these are fenced at each write.
        self.fenced_early: dict[ir.Value, None] = {}
        self.chained: list[ir.OpView] = []
        self.replaced: list[ir.OpView] = []

    def visit_block(self, block: ir.Block, entry: _State, rewrites: bool) -> _State:
        state = entry | _State()
        for op in statements(block):
            if op.name == "tile.warp_specialize":
                self._approach_groups(op, state, rewrites)
                for group in partitions_of(op):
                    state = self.visit_block(body(group), state, rewrites)
            elif _is_wait(op):
                self._visit_wait(op, state, rewrites)
            elif _is_commit(op):
                state.commit(op)
            elif is_collective(op) or op.name == "tile.wgmma" or not any(map(_is_tracked, walk(op))):
                self._visit_statement(op, state, rewrites)
            elif op.name in LOOPS:
                state = self._visit_loop(op, state, rewrites)
            else:
                ends = [self.visit_block(inner, state, rewrites) for inner in blocks(op)]
                state = ends[0] | (ends[1] if ends[1:] else state) if op.name == "scf.if" else ends[0]
        return state

    def _visit_loop(self, loop: ir.OpView, entry: _State, rewrites: bool) -> _State:
        def run_once(rewrites: bool) -> list[_State]:
            states = [entry]
            for block in blocks(loop):
                states.append(self.visit_block(block, states[-1], rewrites))
            return states

        while (merged := entry | (states := run_once(False))[-1]) != entry:
            entry = merged
        if rewrites:
            run_once(True)
        return states[1] if loop.name == "scf.while" or trip_count(loop) else entry

    def _visit_wait(self, wait: ir.OpView, state: _State, rewrites: bool) -> None:
        pending = integer_attribute(wait, "pending")
        if (idle := state.complete(wait, pending)) and rewrites:
            with build.before(wait):
                build.wait_for("gemm", pending, list(dict.fromkeys([*wait.buffers, *idle])))
            self.replaced.append(wait)

    def _approach_groups(self, op: ir.OpView, state: _State, rewrites: bool) -> None:
        """Some of a gemm's threads cannot wait for all of it, so all wait before they part."""
        scope = op.parent.opview
        in_flight = [gemm for gemm in state.in_flight_for(scope) if threads_of(gemm) == threads_of(scope)]
        early: list[ir.OpView] = []
        for each in partitions_of(op):
            if in_flight and threads_of(each) != threads_of(scope):
                own = accesses(each)
                early += (gemm for gemm in in_flight if _is_too_early(each, own, gemm))
        if early:
            self._await_before(op, scope, early, state, rewrites)

    def _await_before(
        self, op: ir.OpView, scope: ir.OpView, gemms: list[ir.OpView], state: _State, rewrites: bool
    ) -> None:
        """The threads of `scope` wait."""
        state.await_at(op, scope, min(state.ages[gemm] for gemm in gemms), rewrites)
        if rewrites:
            place = source_line(gemms[0].location)
            gemm = f"the gemm at line {place.line}" if place else "a gemm"
            build.remark(op, f"a wait was added, because {gemm} may still be using these buffers")

    def _visit_statement(self, op: ir.OpView, state: _State, rewrites: bool) -> None:
        # A thread's gemms must end before it does. Not all threads may leave, so they wait before deciding.
        if state.in_flight_for(op) and walk(op, "tile.exit"):
            state.await_all_at(op, op, rewrites)

        own = accesses(op)
        if early := [gemm for gemm in state.in_flight_for(op) if _is_too_early(op, own, gemm)]:
            self._await_before(op, op, early, state, rewrites)

        is_one_instruction = op.name == "tile.wgmma"
        if not is_one_instruction and (op.name != "tile.gemm" or "async" not in op.attributes):
            state.written.update(a.base for a in own if a.writes and a.scope in (FRAGMENT, LOCAL))
            return
        sums = _sums(op)
        if rewrites and sums in map(_sums, state.ages):
            self.chained.append(op)
            if sums in state.written:
                self.fenced_early[sums] = None
        state.written.discard(sums)
        if is_one_instruction:
            state.ages[op] = -1
            return
        state.commit(op)
        if "manual" in op.attributes:
            state.ages[op] = 0


def _is_too_early(op: ir.OpView, own: list[Access], gemm: ir.OpView) -> bool:
    if gemm.name == "tile.wgmma":
        # Only the author knows which part of a buffer a descriptor covers. Like instructions stay in order.
        is_alike = op.name == gemm.name and (op.c.type, op.a_type) == (gemm.c.type, gemm.a_type)
        held = [a for a in own_accesses(gemm) if a.scope == LOCAL and not (is_alike and a.view == gemm.c)]
        return any(access.conflicts_with(used) for used in held for access in own)
    is_chain = op.name == "tile.gemm" and "manual" in op.attributes and adds_in_order(op, gemm)
    for used in own_accesses(gemm):
        views = [view.name for view in chain(used.view)]
        is_authors = used.scope != FRAGMENT and "tile.slice" in views and "tile.slot" not in views
        is_safe = is_authors or (is_chain and used.view == gemm.c)
        if not is_safe and any(access.conflicts_with(used) for access in own):
            return True
    return False
