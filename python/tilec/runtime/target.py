"""Chooses the GPU generation to compile for."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from tilec.errors import UnsupportedError
from tilec.runtime import driver
from tilec.targets import NAMES

#: What `auto` means on a machine without a GPU.
DEFAULT = "sm_90a"


def requested_target(target: Any) -> str | None:
    """The target that `target` names, or else TILEC_TARGET. None leaves the choice to the device."""
    return _parse(target) or _parse(os.environ.get("TILEC_TARGET") or None)


def current_gpu() -> driver.Device | None:
    """PyTorch's current device if it has chosen one, or else the first."""
    if driver.device_count() == 0:
        return None
    torch = sys.modules.get("torch")
    return driver.device(torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0)


def best_target(capability: tuple[int, int]) -> str | None:
    """The newest target whose code runs on a GPU of this compute capability."""
    return max((name for name in NAMES if runs_on(name, capability)), key=capability_of, default=None)


def automatic_target() -> str:
    gpu = current_gpu()
    return (gpu and best_target(gpu.capability)) or DEFAULT


def runs_on(target: str, capability: tuple[int, int]) -> bool:
    """Later GPUs can compile a target's PTX, unless it ends in `a` and so belongs to one generation."""
    return (
        capability_of(target) == capability if target.endswith("a") else capability_of(target) <= capability
    )


def shares_machine_code(target: str, capability: tuple[int, int]) -> bool:
    return runs_on(target, capability) and capability_of(target)[0] == capability[0]


def capability_of(target: str) -> tuple[int, int]:
    return divmod(int(target.removeprefix("sm_").removesuffix("a")), 10)


def _parse(target: Any) -> str | None:
    """Also reads TileLang's `cuda`, `cuda -arch=sm_90` and `{"kind": "cuda", "arch": "sm_90"}`."""
    text = " ".join(map(str, target.values())) if isinstance(target, Mapping) else str(target)
    words = re.split(r"[\s=]+", text.strip())
    archs = [word for word in words if re.fullmatch(r"sm_\d+[af]?", word)]
    is_cuda = any(word in ("cuda", "cutedsl", "nvptx") for word in words)
    if target is None or words == ["auto"] or (is_cuda and not archs):
        return None
    for name in NAMES:
        if archs and archs[0] in (name, name.removesuffix("a")):
            return name
    raise UnsupportedError(f"cannot compile for target {target!r}; the targets are auto, {', '.join(NAMES)}")
