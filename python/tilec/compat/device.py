"""TileLang's functions that query the GPU. Without a GPU, they describe the simulator where they can."""

from __future__ import annotations

from typing import Any

from tilec.dtypes import dtype
from tilec.errors import UnsupportedError
from tilec.runtime import driver
from tilec.runtime import target as targets
from tilec.runtime.driver import cuda, hip

__all__ = [
    "check_cuda_availability",
    "check_hip_availability",
    "determine_fp8_type",
    "determine_target",
    "determine_torch_fp8_type",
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

_FP8_TYPES = {"e4m3": ("float8_e4m3fn", "float8_e4m3fnuz"), "e5m2": ("float8_e5m2", "float8_e5m2fnuz")}
#: Few, so that a persistent block takes several tiles, and even, since programs divide it into pairs.
_SIMULATED_MULTIPROCESSORS = 6


def check_cuda_availability() -> bool:
    return cuda.device_count() > 0


def check_hip_availability() -> bool:
    return hip.device_count() > 0


def target_is_gfx950(target: Any) -> bool:
    return "gfx950" in str(target)


def determine_target(target: Any = "auto", return_object: bool = False) -> str:
    return targets.determine_target(target)


def determine_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> dtype:
    """The encoding of an 8-bit float that the automatic target multiplies natively."""
    if fp8_format not in _FP8_TYPES:
        raise ValueError(f"fp8_format must be e4m3 or e5m2, not {fp8_format!r}")
    standard, fnuz = _FP8_TYPES[fp8_format]
    return dtype(fnuz if determine_target() == "gfx942" else standard)


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> Any:
    return determine_fp8_type(fp8_format).as_torch()


def get_target_compute_version(target: Any = None) -> str:
    """For example "9.0"."""
    name, gpu = determine_target(target), targets.current_gpu()
    if targets.is_amd(name):
        raise UnsupportedError(f"only NVIDIA's targets have a compute version, but the target is {name}")
    major, minor = cuda.capability_of(name)
    if isinstance(gpu, cuda.CudaDevice) and not targets.requested_target(target):
        major, minor = gpu.capability
    return f"{major}.{minor}"


def parse_compute_version(version: str) -> tuple[int, int]:
    major, minor, *_ = version.split(".")
    return int(major), int(minor)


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


def _in_unit(size_bytes: int, unit: str) -> int:
    shifts = {"bytes": 0, "kb": 10, "mb": 20}
    if unit not in shifts:
        raise ValueError(f"format must be bytes, kb or mb, not {unit!r}")
    return size_bytes >> shifts[unit]
