"""Starts each wgmma of a loop before the work that it does not depend on, so that this work runs under it.

    s = scales(k);  p = a @ b;  c += p * s      =>      p = a @ b;  s = scales(k);  c += p * s

A gemm takes with it the receives and the scalars that it needs. Gemms keep their order, and none moves so far
that the kernel would need more registers.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, is_collective, own_accesses
from tilec.analysis.pressure import Pressure
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL
from tilec.ir.walk import COUNTED_LOOPS
from tilec.passes.settings import Settings
from tilec.targets.nvidia.wgmma.motion import earlier_places, gemms_to_schedule, is_rotated


def hoist_gemms(kernel: ir.OpView, settings: Settings) -> None:
    """Leaves a rotated loop alone, since its warpgroups take turns with all their gemms."""
    for gemm in gemms_to_schedule(kernel, settings):
        loop = gemm.parent.opview
        if loop.name in COUNTED_LOOPS and not is_rotated(loop):
            _hoist(gemm, kernel)


def _starts_loads(op: ir.OpView) -> bool:
    """Loads into registers do not hold up the gemm, and are best started before the wait for its tiles."""
    found = accesses(op)
    is_private = all(each.scope in (FRAGMENT, LOCAL) for each in found if each.writes)
    return is_private and any(each.scope == GLOBAL for each in found)


def _hoist(gemm: ir.OpView, kernel: ir.OpView) -> None:
    held, pressure, found = {access.base for access in own_accesses(gemm)}, None, None
    for op, along, can_pass in earlier_places(gemm):
        if not can_pass or _starts_loads(op):
            break
        if is_collective(op):
            pressure = pressure or Pressure(kernel)
            if pressure.peak(op, held=held) > pressure.peak():
                break
        if is_collective(op) or (found and op.name == "tile.receive"):
            found = op, along
    if found:
        build.remark(gemm, "this gemm starts early, and runs during the work before it")
        for op in (*found[1], gemm):
            op.move_before(found[0])
