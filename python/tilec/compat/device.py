"""TileLang's questions about the GPU. Without one, the simulator answers those that it can."""

from __future__ import annotations

from typing import Any

from tilec.runtime import driver
from tilec.runtime.target import automatic_target, capability_of, current_gpu, requested_target

__all__ = [
    "check_cuda_availability",
    "check_hip_availability",
    "determine_target",
    "get_device_name",
    "get_max_dynamic_shared_size_bytes",
    "get_num_sms",
    "get_persisting_l2_cache_max_size",
    "get_registers_per_block",
    "get_shared_memory_per_block",
    "get_target_compute_version",
    "parse_compute_version",
    "target_is_gfx950",
]


def check_cuda_availability() -> bool:
    return driver.device_count() > 0


def check_hip_availability() -> bool:
    return False


def target_is_gfx950(target: Any) -> bool:
    return "gfx950" in str(target)


def determine_target(target: Any = "auto", return_object: bool = False) -> str:
    return requested_target(target) or automatic_target()


def get_target_compute_version(target: Any = None) -> str:
    """For example "9.0"."""
    requested, gpu = requested_target(target), current_gpu()
    major, minor = gpu.capability if gpu and not requested else capability_of(determine_target(target))
    return f"{major}.{minor}"


def parse_compute_version(version: str) -> tuple[int, int]:
    major, minor, *_ = version.split(".")
    return int(major), int(minor)


def get_device_name(device_id: int = 0) -> str:
    return driver.device(device_id).name if driver.device_count() else "tilec simulator"


def get_num_sms(device_id: int = 0) -> int:
    if driver.device_count() == 0:
        from tilec.sim import RESIDENT_BLOCKS

        return int(RESIDENT_BLOCKS)
    return driver.device(device_id).multiprocessors


def get_registers_per_block(device_id: int = 0) -> int:
    return driver.device(device_id).attribute("MAX_REGISTERS_PER_BLOCK")


def get_persisting_l2_cache_max_size(device_id: int = 0) -> int:
    return driver.device(device_id).attribute("MAX_PERSISTING_L2_CACHE_SIZE")


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    return _in_unit(driver.device(device_id).attribute("MAX_SHARED_MEMORY_PER_BLOCK"), format)


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    return _in_unit(driver.device(device_id).attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"), format)


def _in_unit(size_bytes: int, unit: str) -> int:
    shifts = {"bytes": 0, "kb": 10, "mb": 20}
    if unit not in shifts:
        raise ValueError(f"format must be bytes, kb or mb, not {unit!r}")
    return size_bytes >> shifts[unit]
