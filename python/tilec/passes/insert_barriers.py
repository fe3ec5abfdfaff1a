"""Inserts the barriers, fences and waits that make a kernel's memory behave as its serial reading says.

The pass carries forward the accesses made since the last barrier, and puts a new barrier before any statement
that has a hazard with one of them. Loops are repeated until that set stops growing. An asynchronous read
joins the set only when it is awaited, since no barrier before then covers it.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses
from tilec.analysis.hazards import Hazards, overlap
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, enum_case
from tilec.ir.context import source_line
from tilec.ir.walk import (
    LOOPS,
    blocks,
    body,
    enclosing,
    integer_attribute,
    parents,
    statements,
    terminator,
    walk,
)
from tilec.passes.hoist_barriers import hoist_barriers
from tilec.passes.settings import Settings

#: A channel orders these, or they only mark where an earlier access ends.
_ORDERED_ELSEWHERE = ("tile.bulk_load", "tile.release", "tile.await")


def insert_barriers(kernel: ir.OpView, settings: Settings) -> None:
    roles = walk(kernel, "tile.roles")
    block = body(roles[0], 1) if roles else body(kernel)
    inserter = _Inserter(kernel, settings.options.barriers)
    state = inserter.visit_block(block, _State())
    if "store" in state.in_flight.values():
        # Shared memory has to outlive the stores that read it.
        with build.before(terminator(block)):
            build.wait_for("store", 0)
    for release in walk(kernel, "tile.release"):
        # The copy engine is about to overwrite what ordinary loads have read.
        if any(
            op.name not in _ORDERED_ELSEWHERE and not _queue_of(op)
            for b in release.buffers
            for op in accessors(b)
        ):
            with build.before(release):
                tile.FenceOp([])
    hoist_barriers(kernel, inserter.inserted)


def _queue_of(op: ir.OpView) -> str | None:
    """The queue in which `op` reads shared memory, if it does so asynchronously."""
    if op.name == "tile.bulk_store":
        return "store"
    return "gemm" if op.name == "tile.gemm" and "async" in op.attributes else None


def _has_named_barrier(op: ir.OpView) -> bool:
    return any("id" in barrier.attributes for barrier in walk(op, "tile.barrier"))


@dataclass
class _State:
    recent: dict[Access, None] = field(default_factory=dict)
    in_flight: dict[Access, str] = field(default_factory=dict)
    #: The writes of the author's asynchronous copies. Only the author knows which wait covers each.
    copies: dict[Access, None] = field(default_factory=dict)

    def __or__(self, other: _State) -> _State:
        return _State(
            self.recent | other.recent, self.in_flight | other.in_flight, self.copies | other.copies
        )

    def complete(self, queue: str) -> None:
        for access in [access for access, its_queue in self.in_flight.items() if its_queue == queue]:
            del self.in_flight[access]
            self.recent[access] = None


class _Inserter:
    def __init__(self, kernel: ir.OpView, covers_single_threads: bool) -> None:
        self._kernel = kernel
        self._covers_single_threads = covers_single_threads
        self._uniformity = Uniformity(kernel)
        self._hazards = Hazards(kernel, self._uniformity)
        self._asynchronous_reads = [a for a in accesses(kernel) if a.scope == SHARED and _queue_of(a.op)]
        self._accesses: dict[ir.OpView, list[Access]] = {}
        self.inserted: list[ir.OpView] = []

    def visit_block(self, block: ir.Block, entry: _State) -> _State:
        state = entry | _State()
        for op in statements(block):
            state = self._visit(op, state)
        return state

    def _visit(self, op: ir.OpView, state: _State) -> _State:
        if op.name == "tile.barrier":
            # A barrier for some threads is trusted only where none for the whole block could go.
            if not ("warp" in op.attributes or "id" in op.attributes) or self._is_beyond_reach(op):
                self._pass_barrier(op, state)
        elif op.name == "tile.await":
            if (queue := enum_case(op.queue)) == "load":
                state.recent.update(dict.fromkeys(accesses(op)))
            elif integer_attribute(op, "pending") == 0:
                state.complete(queue)
        elif op.name in LOOPS or op.name == "scf.if":
            # One barrier in front is better than one in each iteration or each branch.
            self._protect(op, self._leading_accesses(op), state)
            state = self._visit_loop(op, state) if op.name in LOOPS else self._visit_branch(op, state)
            if self._admits_no_barrier(op):
                # The author's barriers in there ordered only the threads that passed them.
                state.recent.update(dict.fromkeys(self._accesses_of(op)))
        elif own := self._accesses_of(op):
            self._protect(op, own, state)
            self._record(op, own, state)
        return state

    def _visit_loop(self, loop: ir.OpView, entry: _State) -> _State:
        while True:
            state = merged = entry
            for block in blocks(loop):
                state = self.visit_block(block, state)
                merged |= state
            if merged == entry:
                return merged
            entry = merged

    def _visit_branch(self, branch: ir.OpView, entry: _State) -> _State:
        first = self.visit_block(body(branch), entry)
        # If the threads disagree then both sides run, one after the other.
        is_divergent = self._uniformity.branches(branch)
        start = first if is_divergent else entry
        second = self.visit_block(body(branch, 1), start) if branch.regions[1].blocks else entry
        return first | second | (entry if is_divergent else _State())

    def _accesses_of(self, op: ir.OpView) -> list[Access]:
        if op not in self._accesses:
            found = [
                a for a in accesses(op) if a.scope in (SHARED, GLOBAL) and a.op.name not in _ORDERED_ELSEWHERE
            ]
            is_left_to_author = not self._covers_single_threads and op.name in ELEMENT_OPS
            self._accesses[op] = [
                a for a in found if not is_left_to_author and not (a.writes and _queue_of(a.op))
            ]
        return self._accesses[op]

    def _leading_accesses(self, op: ir.OpView) -> list[Access]:
        """The accesses in a loop or branch, up to the first barrier that it is sure to pass."""
        found: list[Access] = []
        for inner in (inner for block in blocks(op) for inner in statements(block)):
            if inner.name in ("tile.barrier", "tile.await") and not self._uniformity.branches(op):
                break
            found += (
                self._leading_accesses(inner)
                if inner.name in (*LOOPS, "scf.if")
                else self._accesses_of(inner)
            )
        return found

    def _record(self, op: ir.OpView, own: list[Access], state: _State) -> None:
        if op.name == "tile.reduce":
            # It writes its scratch, passes a barrier without a fence, and reads the scratch.
            state.recent = dict.fromkeys(filter(self._needs_fence, state.recent))
        for access in own:
            if queue := _queue_of(op):
                state.in_flight[access] = queue
            elif access.writes and op.name == "tile.async_copy":
                state.copies[access] = None
            elif not (access.writes and (op.name == "tile.reduce" or "async" in op.attributes)):
                state.recent[access] = None

    def _protect(self, op: ir.OpView, own: list[Access], state: _State) -> None:
        for earlier, queue in list(state.in_flight.items()):
            if earlier in state.in_flight and any(
                access.writes and overlap(earlier, access) for access in own
            ):
                with build.before(op):
                    build.wait_for(queue, 0)
                state.complete(queue)
        if any(a.base != b.base and b.writes and overlap(a, b) for a in state.copies for b in own):
            # A copy that the author never waited for must not land in the next buffer to have those bytes.
            with build.before(op):
                tile.CommitOp()
                build.wait_for("load", 0)
            state.recent |= state.copies
            state.copies.clear()

        hazards = ((a, b) for a in state.recent for b in own if self._hazards.between(a, b))
        if self._uniformity.is_divergent(op):
            hazards = (pair for pair in hazards if self._needs_barrier_in_divergent_code(op, *pair))
        if next(hazards, None):
            with build.before(op):
                self.inserted.append(tile.BarrierOp())
            self._pass_barrier(self.inserted[-1], state)

    def _needs_barrier_in_divergent_code(self, op: ir.OpView, earlier: Access, later: Access) -> bool:
        if later.scope == GLOBAL:
            return False
        if not self._is_beyond_reach(op):
            return True
        if any(map(_has_named_barrier, filter(self._uniformity.branches, parents(op, self._kernel)))):
            return False
        # Threads that run different iterations have no order among them, so only a clear exchange is refused.
        is_exchange = earlier.op.name == "tile.store" and later.op.name == "tile.load"
        if (
            is_exchange
            and not self._hazards.have_equal_indices(earlier, later)
            and enclosing(earlier.op, *LOOPS)
        ):
            raise CompileError(
                f"this may read what another thread wrote to `{label_of(later.view)}`, in a loop that "
                "threads run a different number of times, so no barrier can go between; give the loop "
                "the same bounds in all",
                source_line(later.op.location),
            )
        return False

    def _admits_no_barrier(self, op: ir.OpView) -> bool:
        """A branch that threads disagree on can be cut in two, unless the author synchronises its sides."""
        return self._uniformity.branches(op) and (op.name in LOOPS or _has_named_barrier(op))

    def _is_beyond_reach(self, op: ir.OpView) -> bool:
        return any(map(self._admits_no_barrier, parents(op, self._kernel)))

    def _needs_fence(self, access: Access) -> bool:
        return access.writes and any(overlap(access, read) for read in self._asynchronous_reads)

    def _pass_barrier(self, barrier: ir.OpView, state: _State) -> None:
        if any(map(self._needs_fence, state.recent)):
            siblings = statements(barrier.operation.block)
            previous = siblings[max(siblings.index(barrier) - 1, 0)]
            if previous.name != "tile.fence" or previous.accumulators:
                with build.before(barrier):
                    tile.FenceOp([])
        state.recent.clear()
