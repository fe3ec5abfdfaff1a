"""The constants of `tvm.tirx`, formerly `tvm.tir`, which `T.const` is not."""

from __future__ import annotations

from typing import Any

import tilec.language as T

__all__ = ["const"]


def const(value: float, dtype: Any = None) -> Any:
    """Without a dtype, a number has the type that it has as a literal in a kernel."""
    return value if dtype is None else T.cast(value, dtype)
