"""What each op reads and writes. Every dependence starts here, from the effects declared in ODS."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from tilec._mlir import ir, native
from tilec.analysis.views import base_of
from tilec.ir.buffers import GLOBAL, LOCAL, enum_case, scope_of
from tilec.ir.host.reading.function import argument_attribute
from tilec.ir.walk import is_produced_by, users, walk

ELEMENT_OPS = ("tile.load", "tile.store", "tile.atomic")
#: Each lane's result depends on the others of its warp.
LANE_OPS = ("tile.shuffle", "tile.ballot", "tile.match", "tile.active_mask")
#: Instructions that all the lanes of a warp run together.
WARP_OPS = ("tile.load_matrices", "tile.mma", "tile.mfma", "tile.wgmma")
#: Calls of C++, before and after it is compiled.
CALLS = ("tile.call_extern", "tile.inlined_call")


@dataclass(frozen=True)
class Access:
    op: ir.OpView
    view: ir.Value
    base: ir.Value
    scope: str
    writes: bool

    def may_alias(self, base: ir.Value) -> bool:
        if self.scope != GLOBAL or scope_of(base) != GLOBAL:
            return bool(self.base == base)
        first, second = pointers = self.base.owner.base, base.owner.base
        # An address that the kernel computed could point into any tensor.
        if first == second or any(isinstance(each.type, ir.IntegerType) for each in pointers):
            return True
        return (number := _overlap_set(first)) is not None and number == _overlap_set(second)

    def conflicts_with(self, other: Access) -> bool:
        return (self.writes or other.writes) and self.may_alias(other.base)


def _overlap_set(pointer: ir.Value) -> int | None:
    number = (
        argument_attribute(pointer, "tile.overlap_set") if isinstance(pointer, ir.BlockArgument) else None
    )
    return None if number is None else int(number.value)


def own_accesses(op: ir.OpView) -> list[Access]:
    """Those of `op` itself, without the ops in its regions."""
    return [
        Access(op, view, base_of(view), scope_of(view), effect == "write")
        for effect, view in native.memory_effects(op) or ()
        if effect in ("read", "write") and view is not None and isinstance(view.type, ir.MemRefType)
    ]


def accesses(op: ir.OpView) -> list[Access]:
    return [access for inner in walk(op) for access in own_accesses(inner)]


def is_written(base: ir.Value, among: Iterable[Access]) -> bool:
    return any(access.writes and access.may_alias(base) for access in among)


def is_ordered(op: ir.OpView) -> bool:
    """Whether `op` itself has an effect that is not on a buffer, as a barrier, a shuffle or a print has."""
    effects = native.memory_effects(op)
    if effects is None:
        return len(op.regions) == 0
    return "order" in op.attributes or any(view is None for _, view in effects)


def holds_ordered(op: ir.OpView) -> bool:
    """Whether `op` or one within it `is_ordered`."""
    return any(map(is_ordered, walk(op)))


def admits_other_writers(op: ir.OpView) -> bool:
    """Whether any tensor may change at `op`, by writes that the kernel does not show."""
    if op.name == "tile.inline_asm":
        return "pure" not in op.attributes
    if op.name == "tile.inlined_call":
        return "fence" in op.attributes
    return op.name in ("tile.pdl_sync", "tile.cluster_wait", "tile.memory_fence")


def acquires_from_outside(op: ir.OpView) -> bool:
    """Whether `op` may learn that another running kernel, or the host, has written any tensor."""
    if op.name not in ("tile.load", "tile.atomic") or "order" not in op.attributes:
        return False
    return _is_public(op.buffer) and enum_case(op.order) not in ("relaxed", "release")


def _is_public(view: ir.Value) -> bool:
    return scope_of(view) == GLOBAL and not is_produced_by(base_of(view).owner.base, "tile.scratch")


def sync_scope(op: ir.OpView) -> str | None:
    """LLVM's name for the threads among which an atomic access is atomic and ordered; None for the system."""
    if not _is_public(op.buffer):
        return "device" if scope_of(op.buffer) == GLOBAL else "block"
    is_for_system = not is_plain_addition(op) if op.among is None else op.among.value == "system"
    return None if is_for_system else "device"


def is_collective(op: ir.OpView) -> bool:
    """Whether `op` is a tile operation, which happens once for the whole block."""
    if op.name in ("tile.copy", "tile.fill"):
        return all(access.scope != LOCAL for access in own_accesses(op))
    return op.name in ("tile.parallel", "tile.gemm", "tile.reduce", "tile.scan", "tile.convert_layout")


def is_plain_addition(op: ir.OpView) -> bool:
    """Whether `op` is a relaxed atomic addition of floats to global memory, whose old value nothing uses."""
    if op.name != "tile.atomic" or enum_case(op.combiner) != "add" or scope_of(op.buffer) != GLOBAL:
        return False
    is_relaxed = "order" not in op.attributes or enum_case(op.order) == "relaxed"
    return is_relaxed and isinstance(op.result.type, ir.FloatType) and not users(op.result)


def touching(ops: Iterable[ir.OpView], buffer: ir.Value) -> list[ir.OpView]:
    return [op for op in ops if any(access.base == buffer for access in accesses(op))]


def manual_copies(kernel: ir.OpView) -> list[tuple[ir.OpView, ir.Value, ir.Value]]:
    """Each TMA copy that the author wrote, with its side in global memory and its side in shared memory."""
    return [
        (op, op.source, op.target) if op.name == "tile.bulk_fetch" else (op, op.target, op.source)
        for op in walk(kernel, "tile.bulk_fetch", "tile.bulk_store")
        if op.name == "tile.bulk_fetch" or "manual" in op.attributes
    ]
