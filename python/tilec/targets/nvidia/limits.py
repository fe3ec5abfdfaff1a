"""What each generation has, from the CUDA programming guide's table of compute capabilities."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilec.passes.settings import Settings

WARP = 32
WARPGROUP = 4 * WARP
MAX_THREADS = 1024
REGISTERS_PER_SM = 64 * 1024
#: The system keeps this much shared memory for each resident block.
RESERVED_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Limits:
    shared_bytes_per_sm: int
    #: The SMs of the generation's usual card in a data centre.
    processors: int
    threads_per_sm: int = 2048
    #: The version of the PTX ISA to write, times ten. Each needs a newer driver than the one before.
    ptx_version: int = 84
    has_fp8_conversions: bool = False
    #: TMA and what came with it: mbarriers that count bytes, clusters, stmatrix, setmaxnreg, dependent
    #: launch and vector atomics.
    has_tma: bool = False
    #: Whether TMA itself can write to the shared memory of other blocks.
    has_multicast: bool = False
    has_wgmma: bool = False
    #: Cluster launch control, and TMA's gather and scatter of four rows.
    has_launch_control: bool = False
    has_gather: bool = False
    #: Its columns. With it come the `tcgen05` instructions.
    tmem_columns: int = 0


_HOPPER = Limits(228 * 1024, 132, has_fp8_conversions=True, has_tma=True, has_multicast=True, has_wgmma=True)

LIMITS = {
    "sm_80": Limits(164 * 1024, 108),
    "sm_86": Limits(100 * 1024, 84, threads_per_sm=1536),
    "sm_89": Limits(100 * 1024, 142, threads_per_sm=1536, has_fp8_conversions=True),
    "sm_90a": _HOPPER,
    "sm_100a": replace(
        _HOPPER,
        processors=148,
        ptx_version=88,
        has_wgmma=False,
        has_launch_control=True,
        has_gather=True,
        tmem_columns=512,
    ),
    "sm_120": Limits(
        100 * 1024,
        188,
        threads_per_sm=1536,
        ptx_version=88,
        has_fp8_conversions=True,
        has_tma=True,
        has_launch_control=True,
    ),
}


def limits_of(settings: Settings) -> Limits:
    return LIMITS[settings.target.name]
