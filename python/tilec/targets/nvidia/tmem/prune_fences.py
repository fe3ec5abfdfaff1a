"""Marks the redundant fences and waits of copies to and from tensor memory, so that expansion skips them.

By itself a copy to or from tensor memory has a fence, its instructions, a wait, and another fence. The first
fence is for the gemms that other threads awaited, and the second for the gemms that they will start.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable

from tilec._mlir import ir
from tilec.analysis.accesses import Access, own_accesses
from tilec.analysis.hazards import Hazards
from tilec.analysis.indices import Indices, is_sure_to_run
from tilec.analysis.tensor_memory import has_only_roles, is_issued, is_tmem_copy, sides_of
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import base_of
from tilec.ir.buffers import TMEM, enum_case, scope_of
from tilec.ir.walk import LOOPS, blocks, following, preceding, statements, users, walk
from tilec.passes.settings import Settings


def prune_tmem_fences(kernel: ir.OpView, settings: Settings) -> None:
    copies = [op for op in walk(kernel, "tile.copy") if is_tmem_copy(op)]
    if not copies or not has_only_roles(kernel):
        return
    paths, marks = _Paths(Indices(kernel)), list[tuple[ir.OpView, str]]()
    relays = {barrier for barrier in walk(kernel, "tile.barrier") if _relays_a_wait(barrier, paths)}

    def follows_copies(op: ir.OpView) -> bool:
        return _are_copies(paths.before(op, lambda each: _hears_of_gemms(each) or each in relays))

    if not _exchange_cells(copies, kernel):
        marks += ((copy, "skip_first_fence") for copy in copies if follows_copies(copy))
        marks += _last_fences(copies, paths)
    for release in filter(_hands_over_sums, walk(kernel, "tile.release")):
        # A copy's instructions bring the lanes together.
        if follows_copies(release):
            marks.append((release, "skip_warp_barrier"))
    # The last wait of a role only keeps the block alive until its commits have arrived.
    idle = [
        op
        for op in walk(kernel, "tile.await")
        if _awaits_gemms(op)
        and not any(each is not None and _is_unseen(each) for each in paths.before(op, _commits))
    ]
    for op, name in marks:
        op.attributes[name] = ir.UnitAttr.get()
    for op in idle:
        op.erase()


def _exchange_cells(copies: list[ir.OpView], kernel: ir.OpView) -> bool:
    """Whether one thread may copy cells that another has, which takes both fences too."""
    hazards, on = Hazards(kernel, Uniformity(kernel)), dict[ir.Value, dict[Hashable, Access]]()
    for access in (access for copy in copies for access in own_accesses(copy) if access.scope == TMEM):
        on.setdefault(access.base, {})[access.writes, hazards.cells_of_threads(access)] = access
    pairs = (pair for each in on.values() for pair in itertools.product(each.values(), repeat=2))
    return any(itertools.starmap(hazards.between, pairs))


def _last_fences(copies: list[ir.OpView], paths: _Paths) -> list[tuple[ir.OpView, str]]:
    """A copy leaves its fence to the next ones, if they come before the barrier that a gemm needs."""
    at_once = {
        copy: paths.after(copy, lambda op: _leads_to_gemms(op) or op.name == "tile.barrier")
        for copy in copies
    }
    followed = {copy: later for copy, later in at_once.items() if _are_copies(later)}
    carriers = {each for later in followed.values() for each in later}

    def waits_for(later: ir.OpView | None, copy: ir.OpView) -> bool:
        """A wait covers all the stores so far."""
        return later is not None and later not in followed and _stores(later) and not _is_on(later, copy)

    def stands_for(later: ir.OpView | None, copy: ir.OpView) -> bool:
        """Any gemm that depends on `copy` then depends on `later` too, and so gets a barrier after that."""
        return later is None or (
            is_tmem_copy(later) and _is_on(later, copy) and _stores(later) >= _stores(copy)
        )

    marks = [(copy, "skip_last_fence") for copy in followed]
    for copy in copies:
        if copy in followed:
            marks += [(copy, "skip_wait")] * (
                _stores(copy) and all(waits_for(each, copy) for each in followed[copy])
            )
        elif copy not in carriers and all(
            stands_for(each, copy) for each in paths.after(copy, _leads_to_gemms)
        ):
            marks.append((copy, "skip_last_fence"))
    return marks


def _are_copies(ops: Iterable[ir.OpView | None]) -> bool:
    return all(op is None or is_tmem_copy(op) for op in ops)


def _stores(copy: ir.OpView) -> bool:
    return scope_of(copy.target) == TMEM


def _is_on(copy: ir.OpView, other: ir.OpView) -> bool:
    return bool(base_of(sides_of(copy)[0]) == base_of(sides_of(other)[0]))


def _awaits_gemms(op: ir.OpView) -> bool:
    return op.name == "tile.await" and enum_case(op.queue) == "tmem"


def _hands_over_sums(op: ir.OpView) -> bool:
    return bool(users(op.channel, "tile.send"))


def _hears_of_gemms(op: ir.OpView) -> bool:
    return is_tmem_copy(op) or _awaits_gemms(op) or (op.name == "tile.receive" and _hands_over_sums(op))


def _relays_a_wait(barrier: ir.OpView, paths: _Paths) -> bool:
    """One warp waits for gemms. The others hear of them at the next barrier."""
    earlier = paths.before(barrier, lambda op: _awaits_gemms(op) or op.name == "tile.barrier")
    return any(op is not None and _awaits_gemms(op) for op in earlier)


def _leads_to_gemms(op: ir.OpView) -> bool:
    return is_tmem_copy(op) or is_issued(op) or (op.name == "tile.release" and _hands_over_sums(op))


def _is_unseen(op: ir.OpView) -> bool:
    """Whether `op` starts something in the `tmem` queue that no thread need wait for."""
    return is_issued(op) or "after_gemms" in op.attributes


def _commits(op: ir.OpView) -> bool:
    return _is_unseen(op) or _awaits_gemms(op) or op.name == "tile.send"


class _Paths:
    """Finds the nearest matching op on each path through a role. None stands for its start or end."""

    def __init__(self, indices: Indices) -> None:
        self._indices = indices

    def before(self, op: ir.OpView, matches: Callable[[ir.OpView], bool]) -> list[ir.OpView | None]:
        return self._search(op, matches, -1)

    def after(self, op: ir.OpView, matches: Callable[[ir.OpView], bool]) -> list[ir.OpView | None]:
        return self._search(op, matches, 1)

    def _search(
        self, op: ir.OpView, matches: Callable[[ir.OpView], bool], direction: int
    ) -> list[ir.OpView | None]:
        found: list[ir.OpView | None] = []

        def stops(ops: Iterable[ir.OpView]) -> bool:
            for each in ops:
                if matches(each):
                    found.append(each)
                    return True
                inner = [stops(statements(block)[::direction]) for block in blocks(each)]
                is_entered = is_sure_to_run(each, self._indices) or (
                    each.name == "scf.if" and len(inner) == 2
                )
                if is_entered and all(inner):
                    return True
            return False

        while op.name != "tile.kernel" and "role" not in op.attributes:
            if stops(following(op) if direction == 1 else preceding(op)):
                return found
            op = op.parent.opview
            for block in blocks(op) if op.name in LOOPS else ():
                stops(statements(block)[::direction])
        return [*found, None]
