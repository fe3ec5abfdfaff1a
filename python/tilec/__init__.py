"""tilec compiles tile programs, written in TileLang's language, for GPUs.

    import tilec
    import tilec.language as T

Importing it needs no GPU, driver or PyTorch. Most names load when first used, so that a tool which
needs one layer of the compiler does not pay for the others.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from tilec.errors import (
    ArgumentError,
    CompileError,
    DriverError,
    FormatError,
    InternalError,
    SimulationError,
    TilecError,
    UnsupportedError,
)
from tilec.math import cdiv, next_power_of_2

if TYPE_CHECKING:
    from tilec.runtime.autotuner import autotune
    from tilec.runtime.cache import disable_cache, enable_cache, is_cache_enabled
    from tilec.runtime.export.loaded import load
    from tilec.runtime.jit import jit
    from tilec.runtime.kernel import JITKernel, compile
    from tilec.runtime.log import set_log_level
    from tilec.runtime.options import PassConfigKey
    from tilec.runtime.parallel import par_compile
    from tilec.runtime.profiler import Profiler
    from tilec.runtime.supply import TensorSupplyType
    from tilec.runtime.torch_ops import custom_op

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "CompileError",
    "DriverError",
    "FormatError",
    "InternalError",
    "JITKernel",
    "PassConfigKey",
    "Profiler",
    "SimulationError",
    "TensorSupplyType",
    "TilecError",
    "UnsupportedError",
    "autotune",
    "cdiv",
    "compile",
    "custom_op",
    "disable_cache",
    "enable_cache",
    "is_cache_enabled",
    "jit",
    "load",
    "next_power_of_2",
    "par_compile",
    "set_log_level",
]

_RUNTIME_MODULES = {
    "JITKernel": "kernel",
    "PassConfigKey": "options",
    "Profiler": "profiler",
    "TensorSupplyType": "supply",
    "autotune": "autotuner",
    "compile": "kernel",
    "custom_op": "torch_ops",
    "disable_cache": "cache",
    "enable_cache": "cache",
    "is_cache_enabled": "cache",
    "jit": "jit",
    "par_compile": "parallel",
    "load": "export.loaded",
    "set_log_level": "log",
}
_SUBMODULES = (
    "autotuner",
    "blockscaled",
    "compat",
    "intrinsics",
    "kernels",
    "language",
    "layout",
    "profiler",
    "testing",
    "utils",
)


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"tilec.{name}")
    if name not in _RUNTIME_MODULES:
        raise AttributeError(f"module 'tilec' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"tilec.runtime.{_RUNTIME_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})
