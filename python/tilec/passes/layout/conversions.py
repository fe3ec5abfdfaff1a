"""Builds `tile.convert_layout`, with the scratch that its plan needs and a remark for the author."""

from __future__ import annotations

import functools

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.shared_memory import consumer_replicas, most_bytes
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, storage_bits
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.layout.conversion import USUAL_SCRATCH_BYTES, Conversion
from tilec.layout.distributed import Distributed
from tilec.layout.shared import LINE_BYTES
from tilec.layout.staging import Staging
from tilec.passes.rewiring import temporary
from tilec.passes.target import Target


def fragment_like(fragment: ir.Value, layout: Distributed) -> ir.Value:
    """A new fragment that differs from that one only in its layout."""
    result = temporary(fragment, FRAGMENT)
    set_distributed_layout(result.owner, layout)
    return result


class Converter:
    """Serves one kernel."""

    def __init__(self, kernel: ir.OpView, target: Target) -> None:
        self._kernel, self._target = kernel, target

    @functools.cached_property
    def _room_bytes(self) -> int:
        """Scratch buffers overlay each other, so each may take what the kernel's own buffers leave."""
        used = most_bytes(self._kernel) + self._target.reserved_shared_bytes(self._kernel)
        spare = (self._target.shared_bytes - used) // consumer_replicas(self._kernel)
        return min(spare - LINE_BYTES, USUAL_SCRATCH_BYTES)

    def convert(self, source: ir.Value, target: ir.Value, reason: str) -> None:
        """Copies between two whole fragments, at the insertion point. `reason` ends the remark."""
        element, gpu = source.type.element_type, self._target
        layouts = [distributed_layout(each.owner) for each in (source, target)]
        bits = max(storage_bits(element), 8)
        plan = Conversion.plan(*layouts, bits, gpu.warp_size, gpu.moves_matrices, self._room_bytes)
        if isinstance(staging := plan.method, Staging):
            unit = element if element.width >= 8 else ir.IntegerType.get_signless(8)
            shape = [staging.size // staging.chunk, staging.chunk]
            scratch = build.alloc(label_of(source), shape, unit, SHARED)
            op = tile.ConvertLayoutOp(source, target, scratch=scratch, warp=staging.is_by_warp)
        else:
            op = tile.ConvertLayoutOp(source, target)
        if plan.cost:
            build.remark(op, f"`{label_of(source)}` {plan.kind.value}, {reason}")
