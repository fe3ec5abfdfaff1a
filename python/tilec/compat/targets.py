"""TileLang's questions about a target. Each takes whatever `tilec.compile` takes as one."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from tilec.dtypes import dtype
from tilec.errors import UnsupportedError
from tilec.runtime import target as targets
from tilec.runtime.driver import cuda, hip

__all__ = [
    "Target", "check_cuda_availability", "check_hip_availability", "determine_fp8_type", "determine_target",
    "determine_torch_fp8_type", "get_target_arch", "get_target_compute_version", "have_bf16", "have_fp8",
    "have_fp16", "have_int8", "have_mbarrier", "have_pdl", "have_tensorcore", "have_tma", "is_hopper",
    "parse_compute_version", "target_get_warp_size", "target_has_async_copy", "target_has_bulk_copy",
    "target_has_ldmatrix", "target_has_stmatrix", "target_is_ampere", "target_is_cdna", "target_is_cuda",
    "target_is_gfx950", "target_is_hip", "target_is_hopper", "target_is_metal", "target_is_rdna",
    "target_is_sm120", "target_is_turing", "target_is_volta",
]  # fmt: skip

_FP8_TYPES = {"e4m3": ("float8_e4m3fn", "float8_e4m3fnuz"), "e5m2": ("float8_e5m2", "float8_e5m2fnuz")}


class Target(str):
    """A target's name, with the attributes that programs read of TVM's object."""

    def __new__(cls, target: Any = "auto", host: Any = None) -> Target:
        return super().__new__(cls, targets.determine_target(target))

    @staticmethod
    def current(allow_none: bool = True) -> Target:
        return Target()

    @property
    def kind(self) -> types.SimpleNamespace:
        return types.SimpleNamespace(name="hip" if targets.is_amd(self) else "cuda")

    @property
    def attrs(self) -> dict[str, str]:
        return {"mcpu" if targets.is_amd(self) else "arch": str(self)}

    arch = mcpu = property(str)


def determine_target(target: Any = "auto", return_object: bool = False) -> Target:
    return Target(target)


def check_cuda_availability() -> bool:
    return cuda.device_count() > 0


def check_hip_availability() -> bool:
    return hip.device_count() > 0


def target_is_hip(target: Any) -> bool:
    return targets.is_amd(Target(target))


def target_is_cuda(target: Any) -> bool:
    return not target_is_hip(target)


def target_is_gfx950(target: Any) -> bool:
    return Target(target) == "gfx950"


def target_get_warp_size(target: Any) -> int:
    return 64 if target_is_hip(target) else 32


def _majors(first: int, last: int = 99) -> Callable[..., bool]:
    """Whether a target is NVIDIA's, with a compute capability in that range."""
    return lambda target: target_is_cuda(target) and first <= cuda.capability_of(Target(target))[0] <= last


def _never(target: Any) -> bool:
    """tilec has no such target."""
    return False


target_is_cdna = target_is_hip
target_is_volta = target_is_turing = target_is_rdna = target_is_metal = _never
target_is_ampere, target_is_sm120 = _majors(8, 8), _majors(12, 12)
target_is_hopper = is_hopper = _majors(9, 9)
target_has_async_copy = target_has_ldmatrix = _majors(8)
target_has_bulk_copy = target_has_stmatrix = have_tma = have_pdl = have_mbarrier = _majors(9)


def get_target_compute_version(target: Any = None) -> str:
    """For example "9.0"."""
    name, gpu = Target(target), targets.current_gpu()
    if targets.is_amd(name):
        raise UnsupportedError(f"only NVIDIA's targets have a compute version, but the target is {name}")
    major, minor = cuda.capability_of(name)
    if isinstance(gpu, cuda.CudaDevice) and not targets.requested_target(target):
        major, minor = gpu.capability
    return f"{major}.{minor}"


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    major, minor, *_ = compute_version.split(".")
    return int(major), int(minor)


def get_target_arch(compute_version: str | tuple[int, int]) -> str:
    """For example "90a"."""
    is_text = isinstance(compute_version, str)
    major, minor = parse_compute_version(str(compute_version)) if is_text else map(int, compute_version)
    return f"{major}{minor}{'a' if major >= 9 else ''}"


def _since(*first: int) -> Callable[..., bool]:
    def has(compute_version: str | None = None, target: Any = None) -> bool:
        return parse_compute_version(compute_version or get_target_compute_version(target)) >= first

    return has


have_fp16, have_int8, have_tensorcore = _since(5, 3), _since(6), _since(7)
have_bf16, have_fp8 = _since(8), _since(8, 9)


def determine_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> dtype:
    """The encoding of an 8-bit float that the automatic target multiplies natively."""
    if fp8_format not in _FP8_TYPES:
        raise ValueError(f"fp8_format must be e4m3 or e5m2, not {fp8_format!r}")
    standard, fnuz = _FP8_TYPES[fp8_format]
    return dtype(fnuz if Target() == "gfx942" else standard)


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> Any:
    return determine_fp8_type(fp8_format).as_torch()
