"""The GPUs that tilec compiles for. Each vendor has a package."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tilec.errors import UnsupportedError

if TYPE_CHECKING:
    from tilec.passes.target import Target
    from tilec.targets.backend import Backend

_NVIDIA = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120")
_AMD = ("gfx90a", "gfx942", "gfx950")
NAMES = (*_NVIDIA, *_AMD)


def last_stages(name: str) -> tuple[str, str]:
    """What a target's assembly text and its binary are called."""
    return ("amdgcn", "hsaco") if name in _AMD else ("ptx", "cubin")


def architecture(name: str) -> str:
    """What the vendor's tools call a target. Of the forms of sm_120, the plain one has no `setmaxnreg`."""
    return "sm_120a" if name == "sm_120" else name


def find(name: str) -> Target:
    if name in _AMD:
        from tilec.targets.amd.target import Amd

        return Amd(name)
    if name in _NVIDIA:
        from tilec.targets.nvidia.target import Nvidia

        return Nvidia(name)
    raise UnsupportedError(f"there is no target {name!r}; the targets are {', '.join(NAMES)}")


def find_backend(name: str) -> Backend[Any]:
    if find(name).name in _AMD:
        from tilec.targets.amd.backend import AmdBackend

        return AmdBackend()
    from tilec.targets.nvidia.backend import NvidiaBackend

    return NvidiaBackend()
