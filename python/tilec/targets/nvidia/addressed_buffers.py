"""Fixes the layout of each shared buffer that the author's descriptors point into.

The author has to know where its elements are. So it has its stated layout, or else the one that a gemm gave
it, or else is row-major.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import CALLS
from tilec.analysis.addresses import is_described, takes_address
from tilec.analysis.shared_memory import shared_buffers
from tilec.analysis.views import accessors, label_of
from tilec.errors import CompileError
from tilec.ir.context import source_line
from tilec.ir.layouts import STATED, shared_layout
from tilec.passes.settings import Settings


def pin_addressed_buffers(kernel: ir.OpView, settings: Settings) -> None:
    """Runs after gemms have chosen their swizzles, and before any copy is planned for a layout."""
    for buffer in shared_buffers(kernel):
        use = next((op for op in accessors(buffer) if takes_address(op) or op.name in CALLS), None)
        if use is not None and (problem := _pin(buffer)):
            raise CompileError(
                f"this needs `{label_of(buffer)}` to have the stated layout, but {problem}",
                source_line(use.location),
            )


def _pin(buffer: ir.Value) -> str | None:
    attributes, before, has_gemm = (
        buffer.owner.attributes,
        shared_layout(buffer),
        accessors(buffer, "tile.gemm"),
    )
    if STATED not in attributes:
        if "layout" in attributes and not has_gemm:
            del attributes["layout"]
        return None
    if isinstance(attributes[STATED], ir.StringAttr):
        return str(attributes[STATED].value)
    attributes["layout"] = attributes[STATED]
    del attributes[STATED]
    if shared_layout(buffer).mapped and shared_layout(buffer).is_row_major:
        del attributes["layout"]
    layout = shared_layout(buffer)
    # A gemm can read any narrower panels than it asked for.
    is_narrower = 0 < (layout.panel_bytes or 0) <= (before.panel_bytes or 0)
    if has_gemm and layout != before and not (is_narrower and layout.chunk_bytes == before.chunk_bytes):
        return "a gemm needs another"
    by_tma = (op for op in accessors(buffer, "tile.bulk_fetch", "tile.bulk_store") if not is_described(op))
    return "TMA needs another" if layout.mapped and any(True for _ in by_tma) else None
