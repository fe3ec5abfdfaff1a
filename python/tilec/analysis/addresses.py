"""The shared buffers that the author's instructions reach by raw address, and so depend on the layout of."""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.ir.buffers import shape_of, storage_bits

#: The widest swizzle repeats after this many bytes.
_SWIZZLE_PERIOD_BYTES = 1024


def alignment_for_calls(buffer: ir.Value) -> int:
    """The alignment of each stage of a shared buffer that C++ points into, and may swizzle by itself."""
    size_bytes = math.prod(shape_of(buffer)) * storage_bits(buffer.type.element_type) // 8
    return math.gcd(size_bytes, _SWIZZLE_PERIOD_BYTES)


def is_described(op: ir.OpView) -> bool:
    """Whether `op` is a TMA load through the author's own descriptor."""
    return op.name == "tile.bulk_fetch" and "swizzle" in op.attributes


def takes_address(op: ir.OpView) -> bool:
    """Whether `op` finds a shared buffer's bytes from one address, and may use them after it has ended."""
    if op.name == "tile.inlined_call":
        return "fence" in op.attributes
    return op.name in ("tile.shared_address", "tile.wgmma", "tile.try_cancel") or is_described(op)
