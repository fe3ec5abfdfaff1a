"""TileLang's functions that query the GPU. Without a GPU, they describe the simulator where they can."""

from __future__ import annotations

import os
from typing import Any

from tilec.runtime import driver

__all__ = [
    "device_synchronize", "get_available_cpu_count", "get_cuda_device_properties", "get_current_device",
    "get_device_name", "get_max_dynamic_shared_memory", "get_max_dynamic_shared_size_bytes", "get_num_sms",
    "get_persisting_l2_cache_max_size", "get_registers_per_block", "get_shared_memory_per_block",
]  # fmt: skip

#: Few, so that a persistent block takes several tiles, and even, since programs divide it into pairs.
_SIMULATED_MULTIPROCESSORS = 6


def get_current_device() -> int | None:
    """PyTorch's current GPU. Without one it is None, which as a `device=` means the CPU."""
    import torch

    return torch.cuda.current_device() if torch.cuda.is_available() else None


def device_synchronize(device: Any = None) -> None:
    import torch

    if torch.cuda.is_available():
        torch.cuda.synchronize(device)


def get_cuda_device_properties(device_id: int = 0) -> Any:
    import torch

    return torch.cuda.get_device_properties(device_id) if torch.cuda.is_available() else None


def get_available_cpu_count() -> int:
    return len(os.sched_getaffinity(0))


def get_device_name(device_id: int = 0) -> str:
    return driver.device(device_id).name if driver.device_count() else "tilec simulator"


def get_num_sms(device_id: int = 0) -> int:
    return driver.device(device_id).multiprocessors if driver.device_count() else _SIMULATED_MULTIPROCESSORS


def get_registers_per_block(device_id: int = 0) -> int:
    return driver.device(device_id).attribute("MAX_REGISTERS_PER_BLOCK")


def get_persisting_l2_cache_max_size(device_id: int = 0) -> int:
    return driver.device(device_id).attribute("MAX_PERSISTING_L2_CACHE_SIZE")


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    return _in_unit(driver.device(device_id).attribute("MAX_SHARED_MEMORY_PER_BLOCK"), format)


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    return _in_unit(driver.device(device_id).attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), format)


def get_max_dynamic_shared_memory(device: Any = None) -> int:
    """`device` is a number or a `torch.device`, by default the current one."""
    number = getattr(device, "index", device)
    return get_max_dynamic_shared_size_bytes((get_current_device() or 0) if number is None else number)


def _in_unit(size_bytes: int, unit: str) -> int:
    shifts = {"bytes": 0, "kb": 10, "mb": 20}
    if unit not in shifts:
        raise ValueError(f"format must be bytes, kb or mb, not {unit!r}")
    return size_bytes >> shifts[unit]
