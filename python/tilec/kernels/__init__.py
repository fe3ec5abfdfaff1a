"""Tuned kernels that take and return PyTorch tensors.

Each tile program is written in the public language alone. The function around it checks its arguments, and
chooses tiles from the shapes and the GPU; for that it may import `runtime` and `targets`.
"""

from __future__ import annotations

import importlib
import sys
import types
from typing import Any

#: The module that defines each name. It is imported when the name is first used.
_HOMES = {
    "PackedW4": "w4a16",
    "attention": "attention",
    "block_scaled_matmul": "matmul",
    "matmul": "matmul",
    "microscaled_matmul": "microscaled",
    "mla_decode": "mla",
    "pack_w4": "w4a16",
    "rms_norm": "rows",
    "softmax": "rows",
    "w4a16_matmul": "w4a16",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


class _Package(types.ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        # Importing a module sets it as an attribute here, where it would hide the function of the same name.
        if not (name in _HOMES and isinstance(value, types.ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
