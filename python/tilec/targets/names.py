"""The names of the targets, which can be listed without loading the compiler."""

from __future__ import annotations

NVIDIA = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_120")
AMD = ("gfx90a", "gfx942", "gfx950")
NAMES = (*NVIDIA, *AMD)


def last_stages(name: str) -> tuple[str, str]:
    """What a target's assembly text and its binary are called."""
    return ("amdgcn", "hsaco") if name in AMD else ("ptx", "cubin")


def architecture(name: str) -> str:
    """What the vendor's tools call a target. Of the forms of sm_120, the plain one has no `setmaxnreg`."""
    return "sm_120a" if name == "sm_120" else name
