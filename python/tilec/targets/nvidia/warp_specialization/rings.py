"""Plans how a producer would fill a shared buffer: each part by TMA, by its threads' `cp.async`, or both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, own_accesses
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_tf32_gemm
from tilec.analysis.indices import Indices
from tilec.analysis.loads import Lifetime, check_only_fills, is_load, lifetimes, unit_of
from tilec.analysis.lookahead import Scope, prerequisites
from tilec.analysis.views import accessors, box_of, is_clipped
from tilec.ir.buffers import GLOBAL, scope_of
from tilec.ir.layouts import STATED, shared_layout
from tilec.ir.walk import LOOPS, enclosing, is_inside, walk
from tilec.targets.nvidia.tma import tensor_maps
from tilec.targets.nvidia.tma.pages import Pages, find_pages
from tilec.targets.nvidia.tma.select_stores import check_bulk_copy, check_plain


@dataclass(frozen=True)
class Transfer:
    """How one part of a lifetime is loaded."""

    part: ir.OpView
    #: Why TMA cannot load it, unless it can.
    obstacle: str | None = None
    #: If it is a parallel loop that TMA can load.
    pages: Pages | None = None
    #: Whether TMA can load only the full tiles, and threads have to load the others.
    may_be_cut: bool = False

    @property
    def needs_threads(self) -> bool:
        return self.obstacle is not None or self.may_be_cut


@dataclass(frozen=True)
class Ring:
    """A buffer that the producer could fill, and how."""

    buffer: ir.Value
    stages: int
    lifetimes: list[Lifetime]
    #: For the parts of each lifetime.
    transfers: list[list[Transfer]]
    prerequisites: set[ir.OpView]

    @property
    def all_transfers(self) -> list[Transfer]:
        return [each for own in self.transfers for each in own]

    @property
    def needs_threads(self) -> bool:
        return any(each.needs_threads for each in self.all_transfers)

    @property
    def obstacle(self) -> str | None:
        return next((each.obstacle for each in self.all_transfers if each.obstacle), None)

    @property
    def is_irregular(self) -> bool:
        """Whether it has slices, branches or pages, or a loop that loads its addresses."""
        if not all(lifetime.is_simple for lifetime in self.lifetimes):
            return True
        return any(each.pages or len(accesses(each.part)) > 2 for each in self.all_transfers)


def plan_ring(buffer: ir.Value, scope: Scope, indices: Indices) -> Ring:
    """`scope` surveys the kernel.

    Raises:
        Declined: if the buffer cannot be filled apart from the rest of the kernel.
    """
    found = lifetimes(buffer, indices)
    if not found or not all(lifetime.statements for lifetime in found):
        raise Declined("it is not loaded whole before each use")
    parts = [part for lifetime in found for part in lifetime.parts]
    writers = (op for op in accessors(buffer) if any(a.writes and a.base == buffer for a in own_accesses(op)))
    are_loads = all(any(map(_is_from_tensor, lifetime.parts)) for lifetime in found)
    if not are_loads or not all(unit_of(op) in parts for op in writers):
        raise Declined("the kernel also writes it in other ways")

    transfers = [[_plan(part, lifetime, buffer, indices) for part in lifetime.parts] for lifetime in found]
    for lifetime, own in zip(found, transfers, strict=True):
        if any(each.needs_threads for each in own):
            _check_threads_can_fill(buffer, lifetime, own)
    needed: set[ir.OpView] = set()
    for part in parts:
        check_only_fills(part, buffer)
        needed |= prerequisites(part, buffer, scope)
    outside = [op for op in needed if not any(op == part or is_inside(op, part) for part in parts)]
    if any(op.name == "tile.thread_id" for op in needed) or any(op.name == "tile.parallel" for op in outside):
        raise Declined("its address takes more than one thread to compute")
    return Ring(buffer, max(1, *(lifetime.depth for lifetime in found)), found, transfers, set(outside))


def _is_from_tensor(part: ir.OpView) -> bool:
    return scope_of(part.source) == GLOBAL if part.name == "tile.copy" else is_load(part)


def _plan(part: ir.OpView, lifetime: Lifetime, buffer: ir.Value, indices: Indices) -> Transfer:
    try:
        if part.name == "tile.parallel":
            pages = find_pages(part, buffer, indices)
            return Transfer(part, pages=pages, may_be_cut=bool(pages.corners))
        if part.name != "tile.copy" or scope_of(part.source) != GLOBAL:
            raise Declined("a part of it is not from a tensor")
        _check_copy(part, buffer, indices)
    except Declined as reason:
        return Transfer(part, obstacle=str(reason))
    return Transfer(
        part, may_be_cut=is_clipped(part.source) and not _is_cleared_by_consumer(lifetime, buffer)
    )


def _is_cleared_by_consumer(lifetime: Lifetime, buffer: ir.Value) -> bool:
    """That takes no threads in the producer, but it keeps a loop from rotating."""
    if not lifetime.is_simple or lifetime.depth < 2:
        return lifetime.is_simple
    (copy,) = lifetime.parts
    may_rotate = len(walk(enclosing(copy, *LOOPS), "tile.gemm")) > 1
    return (
        not may_rotate or STATED in copy.attributes or any(map(is_tf32_gemm, accessors(buffer, "tile.gemm")))
    )


def _check_copy(copy: ir.OpView, buffer: ir.Value, indices: Indices) -> None:
    source, target = box_of(copy.source, indices), box_of(copy.target, indices)
    if source is None or target is None or target.is_whole:
        return check_bulk_copy(copy, indices)
    check_plain(copy)
    tensor_maps.check(source, shared_layout(buffer), indices, False, target)


def _check_threads_can_fill(buffer: ir.Value, lifetime: Lifetime, transfers: Sequence[Transfer]) -> None:
    obstacle = next((each.obstacle for each in transfers if each.obstacle), "a mask may cut its tiles")
    if not lifetime.depth or not any(map(is_load, lifetime.parts)):
        raise Declined(obstacle)
    if any(name in part.attributes for part in lifetime.parts for name in (STATED, "layout")):
        raise Declined(f"{obstacle}, and its loop has a layout for the kernel's own threads")
    if any(map(is_tf32_gemm, accessors(buffer, "tile.gemm"))):
        raise Declined(f"{obstacle}, and the threads that load it have to round it to TF32")
