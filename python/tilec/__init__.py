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
from tilec.version import __version__ as __version__

if TYPE_CHECKING:
    from tilec.runtime.compile.cache import disable_cache, enable_cache, is_cache_enabled
    from tilec.runtime.jit.custom_op import custom_op
    from tilec.runtime.jit.decorator import jit
    from tilec.runtime.jit.kernel import JITKernel, compile
    from tilec.runtime.jit.loaded import load
    from tilec.runtime.jit.parallel import par_compile
    from tilec.runtime.log import set_log_level
    from tilec.runtime.options import PassConfigKey
    from tilec.runtime.profiling.profiler import Profiler
    from tilec.runtime.profiling.supply import TensorSupplyType
    from tilec.runtime.tuning.autotuner import autotune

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
    "JITKernel": "jit.kernel",
    "PassConfigKey": "options",
    "Profiler": "profiling.profiler",
    "TensorSupplyType": "profiling.supply",
    "autotune": "tuning.autotuner",
    "compile": "jit.kernel",
    "custom_op": "jit.custom_op",
    "disable_cache": "compile.cache",
    "enable_cache": "compile.cache",
    "is_cache_enabled": "compile.cache",
    "jit": "jit.decorator",
    "par_compile": "jit.parallel",
    "load": "jit.loaded",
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
