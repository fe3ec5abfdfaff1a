"""NVIDIA's instructions, one module for each family. Importing a module registers its ops."""

from __future__ import annotations

from tilec.sim.nvidia import (  # noqa: F401
    barriers,
    block_copies,
    clusters,
    cp_async,
    fp8,
    launch_control,
    ldmatrix,
    mbarrier,
    mma,
    tcgen05,
    tf32,
    tma,
    warps,
    wgmma,
)
from tilec.sim.nvidia.chips import machine

__all__ = ["machine"]
