"""The GPUs that tilec compiles for. Each vendor has a package."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tilec.errors import UnsupportedError

if TYPE_CHECKING:
    from tilec.targets.nvidia.target import Nvidia

NAMES = ("sm_80", "sm_86", "sm_89", "sm_90a")


def find(name: str) -> Nvidia:
    from tilec.targets.nvidia.target import Nvidia

    if name not in NAMES:
        raise UnsupportedError(f"there is no target {name!r}; the targets are {', '.join(NAMES)}")
    return Nvidia(name)
