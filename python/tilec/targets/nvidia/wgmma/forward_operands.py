"""Takes a gemm's A from registers, if the threads that stored it to shared memory are those that need it.

wgmma then reads only B from shared memory, and need not wait for a barrier. The store stays if others
read it.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, holds_ordered, is_written
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import Indices
from tilec.analysis.pressure import Pressure
from tilec.analysis.views import accessors, label_of, overwrites
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import COUNTED_LOOPS, body, is_produced_by, preceding, walk
from tilec.passes.rewiring import temporary
from tilec.passes.settings import Settings
from tilec.targets.nvidia.wgmma import mma_async
from tilec.targets.nvidia.wgmma.motion import gemms_to_schedule


def forward_operands(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts. It forwards nothing that would need more registers."""
    for gemm in gemms_to_schedule(kernel, settings):
        if gemm.parent.name in COUNTED_LOOPS and (store := _store_of_a(gemm, kernel)) is not None:
            _forward(store, gemm, kernel)


def _store_of_a(gemm: ir.OpView, kernel: ir.OpView) -> ir.OpView | None:
    """The store that last set all of A, if each thread had there what the gemm would take from it."""
    if scope_of(gemm.a) != SHARED or not is_produced_by(gemm.a, "tile.alloc"):
        return None
    if gemm.transpose_a or is_sparse(gemm) or gemm.a.type.element_type.width > 16:
        return None
    loop = next((op for op in preceding(gemm) if holds_ordered(op) or is_written(gemm.a, accesses(op))), None)
    if loop is None or loop.name != "tile.parallel" or "async" in loop.attributes:
        return None
    if distributed_layout(loop) != mma_async.tiling_of(gemm).a() or not overwrites(
        loop, gemm.a, Indices(kernel)
    ):
        return None
    store = next(op for op in walk(loop, "tile.store") if op in accessors(gemm.a))
    return store if store.buffer == gemm.a and list(store.indices) == list(body(loop).arguments) else None


def _forward(store: ir.OpView, gemm: ir.OpView, kernel: ir.OpView) -> None:
    loop, buffer, most = store.parent.opview, gemm.a, Pressure(kernel).peak()
    with build.before(loop):
        fragment = temporary(buffer, FRAGMENT)
    fragment.owner.layout = loop.layout
    with build.after(store):
        kept = tile.StoreOp(store.value, fragment, store.indices)
    gemm.operands[0] = fragment
    if Pressure(kernel).peak() > most:
        gemm.operands[0] = buffer
        kept.erase()
        fragment.owner.erase()
        return
    build.remark(gemm, f"this gemm takes `{label_of(buffer)}` from the registers that stored it")
    if accessors(buffer) == [store]:
        store.erase()
