"""Layouts and index arithmetic, as plain values without MLIR.

    intervals, index         bounds of integers, and symbolic indices
    distributed, coalesced   which thread and register hold each element of a fragment
    reduction, scan          how threads exchange the partial results of a reduction or a scan
    conversion               the cheapest way from one layout to another: by `shuffles` or by `staging`,
                             which both start from the `placement` of the tile's digits
    shared, tmem, scales     where shared memory and tensor memory keep each element, and block scales

Its modules import no other part of tilec. Programs also look up `tilec.layout.Layout` and its makers here, so
the package forwards those names when they are first used.
"""

from __future__ import annotations

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    """Programs expect `Layout` and `make_swizzled_layout` here, though they belong to the language."""
    if name == "make_mma_swizzle_layout":
        return getattr(importlib.import_module("tilec.intrinsics"), name)
    if name in ("Layout", "Fragment") or name.startswith("make_"):
        return getattr(importlib.import_module("tilec.language.tile.layouts"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
