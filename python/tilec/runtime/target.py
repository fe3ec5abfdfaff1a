"""Chooses the GPU generation to compile for."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from tilec.frontend.source import unsupported
from tilec.runtime import driver
from tilec.targets import NAMES

#: What `auto` and `hip` mean on a machine without such a GPU.
DEFAULT, DEFAULT_AMD = "sm_90a", "gfx942"
_SPELLINGS = {
    "sm_90": "sm_90a",
    "sm_100": "sm_100a",
    "sm_100f": "sm_100a",
    "sm_120a": "sm_120",
    "sm_120f": "sm_120",
}


def is_amd(target: str | None) -> bool:
    return target is not None and target.startswith("gfx")


def requested_target(target: Any) -> str | None:
    """The target that `target` names, or else TILEC_TARGET. None leaves the choice to the device."""
    given = _parse(target)
    if given in NAMES:
        return given
    preset = _parse(os.environ.get("TILEC_TARGET") or None)
    if "hip" in (given, preset):
        return next(filter(is_amd, (preset, automatic_target())), DEFAULT_AMD)
    return preset


def current_gpu() -> driver.Device | None:
    """PyTorch's current device if it has chosen one, or else the first."""
    if driver.device_count() == 0:
        return None
    torch = sys.modules.get("torch")
    return driver.device(torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0)


def automatic_target() -> str:
    gpu = current_gpu()
    return (gpu and gpu.best_target) or DEFAULT


def determine_target(target: Any = "auto") -> str:
    """What `compile` would choose for `target`, before it sees any tensor."""
    return requested_target(target) or automatic_target()


def _parse(target: Any) -> str | None:
    """A target's name, `hip` for any of AMD's, or None for any at all.

    TileLang also writes `cuda -arch=sm_90`, `hip -mcpu=gfx942` and `{"kind": "cuda", "arch": "sm_90"}`.
    """
    text = " ".join(map(str, target.values())) if isinstance(target, Mapping) else str(target)
    words = re.split(r"[\s=:]+", text.strip())
    archs = [word for word in words if re.fullmatch(r"sm_\d+[af]?|gfx\w+", word)]
    if target is None or words == ["auto"] or (not archs and {"cuda", "cutedsl", "nvptx"} & {*words}):
        return None
    if not archs and {"hip", "rocm"} & {*words}:
        return "hip"
    for name in NAMES:
        if archs and name == _SPELLINGS.get(archs[0], archs[0]):
            return name
    raise unsupported(f"cannot compile for target {target!r}; the targets are auto, {', '.join(NAMES)}")
