"""What each generation has, from the CUDA programming guide's table of compute capabilities."""

from __future__ import annotations

from dataclasses import dataclass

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
    has_fp8_conversions: bool = False
    #: TMA, wgmma, stmatrix and setmaxnreg.
    is_hopper: bool = False


LIMITS = {
    "sm_80": Limits(164 * 1024, 108),
    "sm_86": Limits(100 * 1024, 84),
    "sm_89": Limits(100 * 1024, 142, has_fp8_conversions=True),
    "sm_90a": Limits(228 * 1024, 132, has_fp8_conversions=True, is_hopper=True),
}
