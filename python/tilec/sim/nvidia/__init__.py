"""NVIDIA's instructions, one module for each family. Importing a module registers its ops."""

from __future__ import annotations

from tilec.errors import SimulationError
from tilec.sim.nvidia import barriers, cp_async, fp8, ldmatrix, mbarrier, mma, tma, warps, wgmma  # noqa: F401

GROUP_WIDTHS = (warps.WARPGROUP, warps.WARP)

_MAX_THREADS = 1024
_MAX_SHARED_BYTES = 227 * 1024
_MAX_GRID = (2**31 - 1, 65535, 65535)


def check_launch(grid: tuple[int, ...], threads: int, shared_bytes: int) -> None:
    if not 1 <= threads <= _MAX_THREADS:
        raise SimulationError(f"a block has 1 to {_MAX_THREADS} threads, not {threads}")
    if shared_bytes > _MAX_SHARED_BYTES:
        raise SimulationError(f"a block has at most {_MAX_SHARED_BYTES} shared bytes, not {shared_bytes}")
    if any(size > limit for size, limit in zip(grid, _MAX_GRID, strict=True)):
        raise SimulationError(f"the grid is at most {_MAX_GRID}, not {grid}")
