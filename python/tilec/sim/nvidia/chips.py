"""How NVIDIA's targets differ."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import case_of, target_of
from tilec.sim.hardware.machine import Machine
from tilec.sim.nvidia.banks import BANKS
from tilec.sim.nvidia.warps import WARP, WARPGROUP

HOPPER, BLACKWELL = "sm_90a", "sm_100a"
#: The most that a block can have, where that is less than on those two.
_SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_89": 99, "sm_120": 99}


def machine(target: str) -> Machine:
    shared_kib = _SHARED_KIB.get(target, 227)
    return Machine((WARPGROUP, WARP), shared_kib * 1024, lambda threads: (2**31 - 1, 65535, 65535), BANKS)


def require_target(op: ir.Operation, target: str) -> None:
    """For the instructions that one generation has and the next one lacks."""
    if (found := target_of(op)) not in (target, ""):
        raise SimulationError(f"{op.name.partition('.')[2]} needs {target}, but the target is {found}")


def group_of(op: ir.Operation) -> int:
    """The number of blocks that one of Blackwell's instructions works on."""
    require_target(op, BLACKWELL)
    named = [case_of(op.attributes[name]) for name in ("group", "ctaGroup") if name in op.attributes]
    return 2 if "cta_2" in named else 1
