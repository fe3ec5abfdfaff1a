"""Turns copies from shared to global memory into TMA stores, which finish while the block goes on."""

from __future__ import annotations

from collections import Counter

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, admits_other_writers, is_written, own_accesses
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.threads import has_own_protocol
from tilec.analysis.views import Box, accessors, base_of, box_of, label_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, scope_of
from tilec.ir.layouts import shared_layout
from tilec.ir.partitions import roles
from tilec.ir.walk import (
    LOOPS,
    are_disjoint,
    enclosing,
    is_defined_in,
    parents,
    thread_count,
    threads_of,
    walk,
)
from tilec.passes.rewiring import in_place_of
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARPGROUP, limits_of
from tilec.targets.nvidia.tma import awaited_stores, tensor_maps


def check_plain(copy: ir.OpView) -> None:
    """Raises `Declined` if the copy is not for TMA, wherever its two sides are."""
    if "no_bulk" in copy.attributes:
        raise Declined("the program asks for that")
    if copy.source.type.element_type != copy.target.type.element_type:
        raise Declined("the copy converts its elements")


def check_bulk_copy(copy: ir.OpView, indices: Indices) -> None:
    is_store = scope_of(copy.target) == GLOBAL
    tensor, shared = (box_of(view, indices) for view in (copy.source, copy.target)[:: -1 if is_store else 1])
    check_plain(copy)
    if tensor is None or shared is None or not shared.is_whole:
        raise Declined("the copy is not between a box of a tensor and a whole buffer")
    tensor_maps.check(tensor, shared_layout(shared.base), indices, is_store)


def select_bulk_stores(kernel: ir.OpView, settings: Settings) -> None:
    """Turns copies from shared to global memory into bulk stores, in kernels that stay to do more work."""
    copies = walk(kernel, "tile.copy") if wants_bulk_stores(kernel, settings) else []
    stores = [copy for copy in copies if (scope_of(copy.source), scope_of(copy.target)) == (SHARED, GLOBAL)]
    if not stores:
        return
    indices, touched_once = Indices(kernel), tensors_touched_once(kernel)
    has_roles = has_own_protocol(kernel) and not any(map(_may_signal, walk(kernel)))
    late, awaited = [], []
    for copy in stores:
        try:
            try:
                _check_late_store(copy, touched_once, indices)
                late.append(copy)
            except Declined:
                # A warpgroup copies a tile as fast as TMA does, if it then has to wait.
                if not has_roles or thread_count(copy) >= WARPGROUP:
                    raise
                check_plain(copy)
                awaited_stores.check(copy, kernel, indices)
                awaited.append(copy)
        except Declined as reason:
            build.remark(copy, f"`{label_of(copy.target)}` is not stored by TMA, because {reason}")
    if awaited:
        awaited_stores.replace(awaited, kernel)
    for copy in late:
        with in_place_of(copy, copy.target) as target:
            tile.BulkStoreOp(copy.source, target, eviction=copy.eviction)


def _check_late_store(copy: ir.OpView, touched_once: set[ir.Value], indices: Indices) -> None:
    check_bulk_copy(copy, indices)
    source, kernel = base_of(copy.source), enclosing(copy, "tile.kernel")
    if accessors(source, "tile.release"):
        raise Declined("the producer refills its source")
    others = (op for op in accessors(source) if are_disjoint(threads_of(op), threads_of(copy)))
    if any(is_written(source, own_accesses(op)) for op in others) and has_own_protocol(kernel):
        raise Declined("another group refills its source")
    check_can_finish_late(copy, box_of(copy.target, indices), touched_once, indices)


def wants_bulk_stores(kernel: ir.OpView, settings: Settings) -> bool:
    is_possible = settings.options.bulk_copies and limits_of(settings).has_tma
    return is_possible and bool(walk(kernel, "tile.gemm") or roles(kernel)) and not walk(kernel, "tile.exit")


def tensors_touched_once(kernel: ir.OpView) -> set[ir.Value]:
    """Those that one access of the kernel has to itself. There are none if it may signal to others."""
    if any(map(_may_signal, walk(kernel))):
        return set()
    found = [access for access in accesses(kernel) if access.scope == GLOBAL]
    single = (base for base, count in Counter(access.base for access in found).items() if count == 1)
    return {base for base in single if sum(access.may_alias(base) for access in found) == 1}


def check_can_finish_late(
    op: ir.OpView, box: Box | None, touched_once: set[ir.Value], indices: Indices
) -> None:
    """Nothing orders a bulk store's writes before the kernel ends, so nothing else may touch the box."""
    assert box is not None
    if box.base not in touched_once:
        raise Declined("the kernel may depend on when the store finishes")
    for loop in parents(op):
        if loop.name not in LOOPS or loop.name == "tile.scheduler":
            continue
        if loop.name == "scf.while" or not (trip_count(loop) == 1 or _moves_past_itself(box, loop, indices)):
            raise Declined("a later iteration may store to the same elements")


def _may_signal(op: ir.OpView) -> bool:
    return "order" in op.attributes or (
        admits_other_writers(op) and op.name in ("tile.inline_asm", "tile.inlined_call", "tile.memory_fence")
    )


def _moves_past_itself(box: Box, loop: ir.OpView, indices: Indices) -> bool:
    (variable,) = indices.loop_variables(loop)[:1]
    for start, extent in zip(box.origin, box.extents, strict=True):
        others = [each for each in start.variables if each is not variable and each is not indices.thread]
        if abs(start.coefficient(variable) or 0) >= extent and not any(
            is_defined_in(v.source, loop) for v in others
        ):
            return True
    return False
