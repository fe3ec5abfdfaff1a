"""The shared buffers that the author's instructions reach by raw address, and so depend on the layout of."""

from __future__ import annotations

from tilec._mlir import ir


def is_described(op: ir.OpView) -> bool:
    """Whether `op` is a TMA load through the author's own descriptor."""
    return op.name == "tile.bulk_fetch" and "swizzle" in op.attributes


def takes_address(op: ir.OpView) -> bool:
    """Whether `op` finds a shared buffer's bytes from one address, and may use them after it has ended."""
    return op.name in ("tile.shared_address", "tile.wgmma", "tile.try_cancel") or is_described(op)
