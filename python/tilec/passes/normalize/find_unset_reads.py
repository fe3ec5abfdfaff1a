"""Marks each fragment and local buffer that is read before anything writes it, for expansion to clear.

A sum whose author forgot `T.clear` would otherwise start from whatever an earlier kernel left in the
registers. That is often zero, so such a kernel passes its tests and then fails at random.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import Access, accesses
from tilec.ir.buffers import FRAGMENT, LOCAL, UNSET
from tilec.passes.settings import Settings


def find_unset_reads(kernel: ir.OpView, settings: Settings) -> None:
    first: dict[ir.Value, Access] = {}
    for access in accesses(kernel):
        if access.scope in (FRAGMENT, LOCAL):
            earlier = first.setdefault(access.base, access)
            if earlier.op == access.op and _uses_old_values(access):
                access.base.owner.attributes[UNSET] = ir.UnitAttr.get()


def _uses_old_values(access: Access) -> bool:
    if access.op.name == "tile.gemm":
        return not access.writes and access.op.clear is None
    return not access.writes and access.op.name in ("tile.load", "tile.atomic", "tile.copy", "tile.reduce")
