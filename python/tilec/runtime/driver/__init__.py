"""The GPUs of this machine, through CUDA's driver or HIP's. Neither driver is loaded until it is needed.

`interface` declares `Device` and `Function`, which `cuda` and `hip` implement. Of the runtime, they import
only `arguments` and `log`.
"""

from __future__ import annotations

import sys
from types import ModuleType

from tilec.errors import DriverError
from tilec.runtime.driver import cuda, hip
from tilec.runtime.driver.interface import Device, Function

__all__ = ["Device", "Function", "device", "device_count"]


def _vendor() -> ModuleType:
    """PyTorch calls the GPUs of either vendor `cuda`, so its build says whose an index is."""
    version = getattr(sys.modules.get("torch"), "version", None)
    if getattr(version, "hip", None):
        return hip
    return cuda if getattr(version, "cuda", None) or cuda.device_count() else hip


def device_count() -> int:
    """Zero on a machine without a GPU or without its driver."""
    return int(_vendor().device_count())


def device(index: int) -> Device:
    if not 0 <= index < device_count():
        raise DriverError(f"there is no GPU {index}: the driver shows {device_count()}")
    found: Device = _vendor().device(index)
    return found
