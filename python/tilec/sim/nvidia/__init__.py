"""NVIDIA's instructions, one module for each family. Importing a module registers its ops."""

from __future__ import annotations

from tilec.sim.machine import Machine
from tilec.sim.nvidia import barriers, clusters, cp_async, fp8, ldmatrix, mbarrier, mma, tma, warps, wgmma  # noqa: F401
from tilec.sim.nvidia.banks import BANKS

MACHINE = Machine((warps.WARPGROUP, warps.WARP), 227 * 1024, lambda threads: (2**31 - 1, 65535, 65535), BANKS)
