"""Inserts the barriers, fences and waits that make a kernel's memory behave as its serial reading says.

The pass carries forward the accesses made since the last barrier, and puts a new barrier before any statement
that has a hazard with one of them. Loops are repeated until that set stops growing. An asynchronous read
joins the set only when it is awaited, since no barrier before then covers it.

A barrier in a group orders that group alone. So an access is recent separately for each range of threads
that includes its own, and a hazard gets its barrier in the smallest range that has both accesses. If no
element passes from one warp to another, each warp gets a barrier of its own instead.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, fields

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import CALLS, ELEMENT_OPS, Access, accesses, is_ordered, manual_copies
from tilec.analysis.channels import is_handed_over
from tilec.analysis.gemms import form_of_addition
from tilec.analysis.hazard_index import HazardIndex
from tilec.analysis.hazards import Hazards, overlap
from tilec.analysis.loads import has_loads_in_flight
from tilec.analysis.reductions import joined_to
from tilec.analysis.tensor_memory import has_only_roles, is_issued, tmem_buffers
from tilec.analysis.threads import SIGNALS, has_own_protocol
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, chain, label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, TMEM, enum_attribute, enum_case, scope_of
from tilec.ir.context import source_line
from tilec.ir.partitions import (
    PRODUCER,
    is_in_one_lane,
    join_neighbours,
    partitions_of,
    role_of,
    roles,
    split_before,
)
from tilec.ir.walk import (
    LOOPS,
    are_disjoint,
    blocks,
    body,
    covers,
    enclosing,
    integer_attribute,
    may_precede,
    parents,
    statements,
    terminator,
    threads_of,
    users,
    walk,
)
from tilec.passes.settings import Settings
from tilec.passes.sync.hoist_barriers import hoist_barriers

#: A channel orders these, or they only mark where an earlier access ends.
_ORDERED_ELSEWHERE = ("tile.bulk_load", "tile.release", "tile.await", "tile.tensor_map")
#: With a scratch, these have a barrier of their own.
_EXCHANGES = ("tile.reduce", "tile.scan", "tile.convert_layout")
#: Their writes are complete when the author's mbarrier says so.
_ON_MBARRIERS = ("tile.bulk_fetch", "tile.try_cancel", "tile.copy_to_block")


def insert_barriers(kernel: ir.OpView, settings: Settings) -> None:
    join_neighbours(kernel)
    inserter = _Inserter(kernel, settings.options.barriers, settings.target.warp_size)
    # Channels order the roles, so each stands alone.
    for scope in roles(kernel) or [kernel]:
        if not is_in_one_lane(scope):
            _finish(scope, inserter.visit_block(body(scope), _State()), kernel)
    has_ordinary_uses = functools.cache(_has_ordinary_uses)
    for release in walk(kernel, "tile.release"):
        # TMA is about to overwrite what ordinary loads have read.
        if any(scope_of(buffer) == SHARED and has_ordinary_uses(buffer) for buffer in release.buffers):
            with build.before(release):
                tile.FenceOp([])
    _fence_after_copies(kernel)
    hoist_barriers(kernel, inserter.inserted)


def _finish(scope: ir.OpView, state: _State, kernel: ir.OpView) -> None:
    """Adds what the threads of `scope` have to wait for before they end."""
    with build.before(terminator(body(scope))):
        if walk(scope, "tile.send_loads"):
            # A thread has to outlive its copies.
            tile.CommitOp()
            build.wait_for("load", 0)
        if "store" in state.in_flight.values():
            # Shared memory has to outlive the stores that read it.
            if walk(scope, "tile.pick_rows"):
                tile.CommitGroupOp(enum_attribute("queue", "store"))
            build.wait_for("store", 0)
        if tmem_buffers(kernel) and (
            not has_only_roles(kernel) or any(a.scope == TMEM for a, _ in state.recent)
        ):
            # The first warp then gives tensor memory back.
            tile.BarrierOp()


def _has_ordinary_uses(buffer: ir.Value) -> bool:
    """Whether the consumer's threads use a ring, unless only threads fill it."""
    if is_handed_over(buffer):
        return False
    uses = [op for op in accessors(buffer) if op.name not in _ORDERED_ELSEWHERE and not _queue_of(op)]
    are_producers = {role_of(op) == PRODUCER for op in uses}
    return False in are_producers and (True not in are_producers or bool(accessors(buffer, "tile.bulk_load")))


def _fence_after_copies(kernel: ir.OpView) -> None:
    """A thread that arrives only once its copies land cannot fence them, so those that wait for it do."""
    copied = [a for op in walk(kernel, "tile.async_copy") for a in accesses(op) if a.writes]
    reads = [a for a in accesses(kernel) if _queue_of(a.op) and any(overlap(a, each) for each in copied)]
    late = {op.barriers for op in walk(kernel, "tile.arrive_after_loads")} if reads else set()
    for wait in walk(kernel, "tile.wait"):
        if wait.barriers in late:
            with build.after(wait):
                tile.FenceOp([])
    sends = filter(has_loads_in_flight, walk(kernel, "tile.send_loads"))
    for channel in dict.fromkeys(op.channel for op in sends):
        buffers = {buffer for release in users(channel, "tile.release") for buffer in release.buffers}
        readers = {role_of(op) for buffer in buffers for op in accessors(buffer) if _queue_of(op)}
        for receive in users(channel, "tile.receive"):
            if role_of(receive) in readers:
                with build.after(receive):
                    tile.FenceOp([])


def _queue_of(op: ir.OpView) -> str | None:
    """The queue in which `op` reads shared memory, if it does so asynchronously."""
    if op.name == "tile.bulk_store":
        return "store"
    if is_issued(op):
        return "tmem"
    is_wgmma = op.name == "tile.wgmma" or (op.name == "tile.gemm" and "async" in op.attributes)
    return "gemm" if is_wgmma else None


def _is_manual(op: ir.OpView) -> bool:
    return op.name == "tile.wgmma" or "manual" in op.attributes


def _is_awaited_by_compiler(op: ir.OpView) -> bool:
    return _queue_of(op) is not None and not _is_manual(op)


@dataclass(frozen=True)
class _Hold:
    """How an access in flight holds its buffer. Equal holds delay the same accesses."""

    base: ir.Value
    writes: bool
    #: Whether the compiler, and not the author, waits for it.
    is_awaited: bool
    #: Whether it is in tensor memory, where the tensor cores keep some operations in order.
    is_in_tmem: bool
    copies_scales: bool
    #: Its `form_of_addition`, if it adds to a whole accumulator.
    addition: Hashable
    #: Only for `overlap`, which looks no further than the base.
    access: Access = field(compare=False)

    @classmethod
    def of(cls, access: Access) -> _Hold:
        op, views = access.op, [each.name for each in chain(access.view)]
        adds = op.name == "tile.gemm" and access.view == op.c and "tile.slice" not in views
        return cls(
            access.base,
            access.writes,
            # The author cannot know when a pipeline refills a stage.
            is_awaited=_is_awaited_by_compiler(op) or (is_issued(op) and "tile.slot" in views),
            is_in_tmem=is_issued(op) and access.scope == TMEM,
            copies_scales=op.name == "tile.copy_scales",
            addition=form_of_addition(op) if adds else None,
            access=access,
        )

    def delays(self, later: Access) -> bool:
        """Whether the compiler has to wait for it."""
        if not (self.is_awaited and (self.writes or later.writes) and overlap(self.access, later)):
            return False
        if not (self.is_in_tmem and is_issued(later.op)):
            return True
        # The tensor cores keep the order of scales and their uses, and of like additions to one accumulator.
        has_scales = self.copies_scales or later.op.name == "tile.copy_scales"
        return not has_scales and self.addition != form_of_addition(later.op)


def _has_named_barrier(op: ir.OpView) -> bool:
    return any("id" in barrier.attributes for barrier in walk(op, "tile.barrier"))


@dataclass
class _State:
    #: Each access, with a range of threads that have passed no barrier together since.
    recent: dict[tuple[Access, range], None] = field(default_factory=dict)
    #: The recent accesses since which not even their own warps have passed a barrier.
    unconverged: dict[Access, None] = field(default_factory=dict)
    #: The accesses that an asynchronous unit does not see in order until their threads pass a fence.
    unfenced: dict[Access, None] = field(default_factory=dict)
    in_flight: dict[Access, str] = field(default_factory=dict)
    #: The writes of the author's asynchronous copies. Only the author knows which wait covers each.
    copies: dict[Access, None] = field(default_factory=dict)

    def __or__(self, other: _State) -> _State:
        return _State(*(getattr(self, each.name) | getattr(other, each.name) for each in fields(self)))


class _Inserter:
    def __init__(self, kernel: ir.OpView, covers_single_threads: bool, warp_size: int) -> None:
        self._kernel, self._warp_size = kernel, warp_size
        self._covers_single_threads = covers_single_threads
        self._uniformity = Uniformity(kernel)
        self._hazards = Hazards(kernel, self._uniformity)
        self._hazard_index = HazardIndex(kernel, self._hazards)
        self._threads_of = functools.cache(threads_of)
        self._hold_of = functools.cache(_Hold.of)
        self._scopes = list(dict.fromkeys(map(threads_of, walk(kernel, "tile.kernel", "tile.partition"))))
        self._has_own_protocol = has_own_protocol(kernel)
        #: What asynchronous units touch without a channel to order it.
        self._asynchronous = [a for a in accesses(kernel) if a.scope == SHARED and _queue_of(a.op)]
        self._asynchronous += [a for op, *_ in manual_copies(kernel) for a in accesses(op)]
        self._asynchronous += [
            a for op in walk(kernel, "tile.try_cancel", "tile.copy_to_block") for a in accesses(op)
        ]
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
            elif "id" in op.attributes:
                self._fence(op, state)
            elif not self._uniformity.is_divergent(op) or op in self.inserted:
                self._converge(op, state)
        elif op.name == "tile.sync_lanes":
            if self._is_beyond_reach(op):
                self._pass_barrier(op, state)
        elif op.name in SIGNALS:
            self._fence(op, state)
        elif op.name == "tile.fence":
            if not op.accumulators:
                self._pass_fence(op, state)
        elif op.name == "tile.await":
            if (queue := enum_case(op.queue)) == "load":
                self._note(accesses(op), state)
            else:
                self._complete(op, queue, integer_attribute(op, "pending"), state)
        elif op.name == "tile.exit" and op in self._uniformity.partial_exits:
            # No later barrier will order what these threads have done.
            everything = self._accesses_of(self._kernel)
            self._protect(op, [each for each in everything if may_precede(op, each.op, self._kernel)], state)
        elif op.name == "tile.warp_specialize":
            # A barrier between them would run them in turn, or never open if they wait for each other.
            groups = partitions_of(op)
            self._protect(op, [access for group in groups for access in self._accesses_of(group)], state)
            for number, group in enumerate(groups):
                if number and not self._has_own_protocol:
                    self._protect(group, self._accesses_of(group), state)
                    split_before(group)
                state = self.visit_block(body(group), state)
        elif op.name in LOOPS or op.name == "scf.if":
            # One barrier in front is better than one in each iteration or each branch.
            self._protect(op, self._leading_accesses(op), state)
            if op.name in LOOPS and state.unfenced and walk(op, *SIGNALS):
                self._fence(op, state)
            state = self._visit_loop(op, state) if op.name in LOOPS else self._visit_branch(op, state)
            if self._admits_no_barrier(op):
                # The author's barriers in there ordered only the threads that passed them.
                self._note(self._accesses_of(op), state)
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
                a
                for a in accesses(op)
                if a.scope in (SHARED, GLOBAL, TMEM) and a.op.name not in _ORDERED_ELSEWHERE
            ]
            is_left_to_author = not self._covers_single_threads and op.name in (*ELEMENT_OPS, *CALLS)
            self._accesses[op] = [
                a
                for a in found
                if not is_left_to_author and not (a.scope == GLOBAL and _is_awaited_by_compiler(a.op))
            ]
        return self._accesses[op]

    def _leading_accesses(self, op: ir.OpView) -> list[Access]:
        """The accesses in a loop or branch, up to the first barrier that it is sure to pass."""
        found: list[Access] = []
        for inner in (inner for block in blocks(op) for inner in statements(block)):
            is_barrier = inner.name in ("tile.barrier", "tile.await") and "warp" not in inner.attributes
            if is_barrier and not self._uniformity.branches(op):
                break
            if inner.name == "tile.copy" and scope_of(inner.target) == TMEM:
                # The gemm that it is for will get one.
                break
            found += (
                self._leading_accesses(inner)
                if inner.name in (*LOOPS, "scf.if")
                else self._accesses_of(inner)
            )
        return found

    def _note(self, own: Iterable[Access], state: _State) -> None:
        for access in own:
            threads = self._threads_of(access.op)
            state.recent.update({(access, scope): None for scope in self._scopes if covers(scope, threads)})
            state.unconverged[access] = None
            is_ordinary = not _queue_of(access.op) and access.op.name not in _ON_MBARRIERS
            if is_ordinary and any(
                (access.writes or each.writes) and overlap(access, each) for each in self._asynchronous
            ):
                state.unfenced[access] = None

    def _record(self, op: ir.OpView, own: list[Access], state: _State) -> None:
        if op.name in _EXCHANGES and "warp" not in op.attributes and "joined" not in op.attributes:
            # It writes its scratch, passes a barrier without a fence, and reads the scratch.
            self._forget(op, state)
            ops = joined_to(op) if op.name == "tile.reduce" else [op]
            return self._note((a for each in ops for a in self._accesses_of(each) if not a.writes), state)
        for access in own:
            if queue := _queue_of(op):
                state.in_flight[access] = queue
            elif access.writes and access.op.name == "tile.async_copy":
                state.copies[access] = None
            elif not (access.writes and (op.name in _ON_MBARRIERS or "async" in op.attributes)):
                self._note([access], state)

    def _complete(self, wait: ir.OpView, queue: str, pending: int, state: _State) -> None:
        """A thread awaits only its own ops, so the wait of a group does not cover those of the block.

        Only the author knows which of the manual ops a wait covers, so it may cover any.
        """
        scope = self._scope_around(wait)
        for access, its_queue in list(state.in_flight.items()):
            threads, is_manual = self._threads_of(access.op), _is_manual(access.op)
            is_reached = not are_disjoint(scope, threads) if is_manual else covers(scope, threads)
            if its_queue == queue and is_reached:
                if pending == 0 or is_manual:
                    self._note([access], state)
                if pending == 0:
                    del state.in_flight[access]

    def _scope_around(self, op: ir.OpView) -> range:
        """The threads that a barrier before `op` would wait for."""
        return self._threads_of(op.parent.opview)

    def _protect(self, op: ir.OpView, own: list[Access], state: _State) -> None:
        harmless: set[_Hold] = set()
        for earlier, queue in list(state.in_flight.items()):
            if (hold := self._hold_of(earlier)) in harmless or earlier not in state.in_flight:
                continue
            if not any(map(hold.delays, own)):
                harmless.add(hold)
            else:
                with build.before(op):
                    build.wait_for(queue, 0)
                self._complete(op, queue, 0, state)
        if any(a.base != b.base and b.writes and overlap(a, b) for a in state.copies for b in own):
            # A copy that the author never waited for must not land in the next buffer to have those bytes.
            with build.before(op):
                tile.CommitOp()
                build.wait_for("load", 0)
            self._note(state.copies, state)
            state.copies.clear()

        scope = self._scope_around(op)
        pairs = ((a, b) for b in own for a in self._hazard_index.among(state.recent, scope, b))
        hazards = (
            pair for pair in pairs if self._is_ordered_in(scope, *pair) and self._hazards.between(*pair)
        )
        is_divergent, must_converge = self._uniformity.is_divergent(op), False
        for earlier, later in hazards:
            is_near = self._hazards.stay_within_warps(earlier, later, self._warp_size)
            if is_near and earlier not in state.unconverged:
                continue
            if is_divergent and not self._needs_barrier_in_divergent_code(op, earlier, later):
                continue
            if not is_near:
                return self._pass_barrier(self._insert_before(op, for_warps=False), state)
            must_converge = True
        if must_converge:
            self._converge(self._insert_before(op, for_warps=True), state)

    def _insert_before(self, op: ir.OpView, for_warps: bool) -> ir.OpView:
        with build.before(op):
            self.inserted.append(tile.BarrierOp(warp=for_warps))
        return self.inserted[-1]

    def _is_ordered_in(self, scope: range, earlier: Access, later: Access) -> bool:
        """Whether a barrier for `scope` is what would order the two, and not a group's or the author's."""
        if len(self._scopes) == 1:
            return True
        first, second = self._threads_of(earlier.op), self._threads_of(later.op)
        if self._has_own_protocol and are_disjoint(first, second):
            return False
        around = (
            self._threads_of(each.opview) for each in parents(later.op) if each.name == "tile.partition"
        )
        return not any(len(threads) < len(scope) and covers(threads, first) for threads in around)

    def _needs_barrier_in_divergent_code(self, op: ir.OpView, earlier: Access, later: Access) -> bool:
        if later.scope == GLOBAL:
            # Indices into tensors are often beyond analysis, so only a clear exchange cuts a branch.
            ops = earlier.op, later.op
            is_exchange = earlier.writes != later.writes and not any(map(is_ordered, ops))
            return is_exchange and self._hazards.are_evident(earlier, later) and not self._is_beyond_reach(op)
        if not self._is_beyond_reach(op):
            return True
        if any(map(_has_named_barrier, filter(self._uniformity.branches, parents(op, self._kernel)))):
            return False
        # Threads that run different iterations have no order among them, so only a clear exchange is refused.
        is_exchange = earlier.op.name == "tile.store" and later.op.name in ("tile.load", "tile.load_matrices")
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

    def _fence(self, op: ir.OpView, state: _State) -> None:
        """Puts a fence before `op` if its threads need one."""
        if any(covers(self._scope_around(op), self._threads_of(access.op)) for access in state.unfenced):
            with build.before(op):
                tile.FenceOp([])
            self._pass_fence(op, state)

    def _pass_fence(self, op: ir.OpView, state: _State) -> None:
        scope = self._scope_around(op)
        state.unfenced = {a: None for a in state.unfenced if not covers(scope, self._threads_of(a.op))}

    def _converge(self, barrier: ir.OpView, state: _State) -> None:
        scope = self._scope_around(barrier)
        state.unconverged = {a: None for a in state.unconverged if not covers(scope, self._threads_of(a.op))}

    def _forget(self, barrier: ir.OpView, state: _State) -> None:
        self._converge(barrier, state)
        scope = self._scope_around(barrier)
        state.recent = {
            (access, threads): None
            for access, threads in state.recent
            if access in state.unfenced or not covers(scope, threads)
        }

    def _pass_barrier(self, barrier: ir.OpView, state: _State) -> None:
        self._fence(barrier, state)
        self._forget(barrier, state)
