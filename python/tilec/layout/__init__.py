"""Layout algebra, on plain values: which thread holds an element, and where memory keeps it."""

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
