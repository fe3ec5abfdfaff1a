"""Checks the author's explicit TMA copies. One that TMA cannot do becomes a copy by the threads."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import manual_copies
from tilec.analysis.addresses import is_described
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import counts_for_pair
from tilec.analysis.threads import require_known_starter
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import box_of, is_clipped, label_of, locate
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import enum_case, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import shared_layout
from tilec.ir.walk import set_integer_attribute, walk
from tilec.layout.index import Index
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.rewiring import in_place_of
from tilec.passes.settings import Settings
from tilec.targets.nvidia.tma import tensor_maps


def _check_chunks(op: ir.OpView, indices: Indices) -> None:
    start = locate(op.source, [Index()] * len(shape_of(op.source)), indices)
    layout = shared_layout(start.base)
    offset_bits = Index.of(layout.offset(start.coordinates)) * layout.element_bits + start.bit
    if not layout.is_row_major or not offset_bits.is_multiple_of(8 * CHUNK_BYTES):
        raise CompileError(
            f"the scales in `{label_of(op.source)}` have to start at a multiple of {CHUNK_BYTES} bytes, "
            "in a buffer that is no gemm's operand",
            source_line(op.location),
        )


def check_manual_copies(kernel: ir.OpView, settings: Settings) -> None:
    """A copy by the threads is complete at once, which is among the things that a bulk copy may be."""
    indices = Indices(kernel)
    for op in walk(kernel, "tile.copy_scales"):
        _check_chunks(op, indices)
    if not (copies := manual_copies(kernel)):
        return
    uniformity, declined, partial = Uniformity(kernel), [], []
    for op, tensor, shared in copies:
        where = source_line(op.location)
        if "per_thread" not in op.attributes:
            require_known_starter(op, indices, uniformity)
        if is_described(op):
            continue
        rows = tensor_maps.picked_rows(tensor)
        try:
            there, here = rows or box_of(tensor, indices), box_of(shared, indices)
            if there is None or here is None:
                raise Declined("the copy reshapes or reorders a buffer")
            is_store = op.name == "tile.bulk_store"
            check = tensor_maps.check_rows if rows else tensor_maps.check
            check(there, shared_layout(here.base), indices, is_store, here)
            if is_clipped(tensor):
                partial.append(op)
                raise Declined("its slice may end within the tile")
        except Declined as reason:
            what = f"{'a partial tile of ' * (op in partial)}`{label_of(shared)}`"
            message = f"{what} cannot be copied by TMA, because {reason}"
            is_for_others = op.name == "tile.bulk_fetch" and (op.multicast is not None or counts_for_pair(op))
            # The threads' copy would not bring the bytes that the author has told the barrier of.
            is_instruction = rows or "expected" in op.attributes
            if (
                is_for_others
                or is_instruction
                or uniformity.is_divergent(op)
                or any(map(uniformity.varies, op.operands))
            ):
                raise CompileError(message, where) from None
            build.remark(op, message)
            declined.append((op, op in partial))

    if any(op.name == "tile.bulk_store" for op, _ in declined):
        # The author's counts included those stores.
        for wait in walk(kernel, "tile.await"):
            if enum_case(wait.queue) == "store":
                set_integer_attribute(wait, "pending", 0)
    for op, is_partial in declined:
        if is_partial:
            number = int(op.name == "tile.bulk_store")
            with in_place_of(op, op.operands[number]) as tensor:
                build.clone(op, {op.operands[number]: tensor})
        with build.before(op):
            tile.CopyOp(op.source, op.target, no_bulk=True)
            # Perhaps only one of the threads arrives at the barrier that tells others of the copy.
            tile.BarrierOp()
        op.erase()
