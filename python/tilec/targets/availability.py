"""Which targets have the instruction that an explicit op names. Every other op runs on all of them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from tilec._mlir import ir
from tilec.errors import UnsupportedError
from tilec.ir.buffers import TMEM, enum_case, scope_of
from tilec.ir.context import source_line
from tilec.targets.amd import explicit as amd
from tilec.targets.amd.chips import CHIPS
from tilec.targets.amd.lowering.special import SPECIAL
from tilec.targets.nvidia.limits import LIMITS
from tilec.targets.nvidia.warp import explicit as nvidia


class Need(NamedTuple):
    """An instruction, as an author would name it, and the targets that have it."""

    instruction: str
    targets: Collection[str]


NVIDIA = tuple(LIMITS)
TMA = tuple(name for name, limits in LIMITS.items() if limits.has_tma)
_MULTICAST = tuple(name for name, limits in LIMITS.items() if limits.has_multicast)
_WGMMA = tuple(name for name, limits in LIMITS.items() if limits.has_wgmma)
_GATHER = tuple(name for name, limits in LIMITS.items() if limits.has_gather)
_CLC = tuple(name for name, limits in LIMITS.items() if limits.has_launch_control)
_TMEM = Need("tensor memory", tuple(name for name, limits in LIMITS.items() if limits.tmem_columns))
_QUEUES = {"tmem": _TMEM, "gemm": Need("wgmma", _WGMMA), "store": Need("TMA", TMA)}

#: By the op's name. A function looks at the op's attributes and types, and gives None if any target will do.
_NEEDS: dict[str, Need | Callable[[ir.OpView], Need | None]] = {
    "tile.async_copy": Need("cp.async", NVIDIA),
    "tile.barrier_arrive": Need("barrier that threads can arrive at without waiting", NVIDIA),
    "tile.mbarriers": Need("mbarrier", TMA),
    "tile.bulk_fetch": lambda op: None if op.multicast is None else Need("multicast", _MULTICAST),
    "tile.bulk_store": _QUEUES["store"],
    "tile.fence": Need("proxy fence", TMA),
    "tile.set_registers": Need("setmaxnreg", TMA),
    "tile.gemm": lambda op: _QUEUES["gemm"] if "manual" in op.attributes and scope_of(op.c) != TMEM else None,
    "tile.alloc": lambda op: _TMEM if scope_of(op.result) == TMEM else None,
    **dict.fromkeys(("tile.arrive_after_gemms", "tile.copy_scales"), _TMEM),
    **dict.fromkeys(("tile.await", "tile.commit_group"), lambda op: _QUEUES.get(enum_case(op.queue))),
    "tile.wgmma": _QUEUES["gemm"],
    "tile.tensor_map": Need("TMA", TMA),
    "tile.pick_rows": Need("TMA for gathered rows", _GATHER),
    **dict.fromkeys(("tile.try_cancel", "tile.query_cancel"), Need("cluster launch control", _CLC)),
    "tile.kernel": lambda op: Need("clusters", TMA) if "cluster" in op.attributes else None,
    **dict.fromkeys(("tile.cluster_arrive", "tile.cluster_rank", "tile.cluster_wait"), Need("clusters", TMA)),
    **dict.fromkeys(("tile.copy_to_block", "tile.multicast"), Need("clusters", TMA)),
    **dict.fromkeys(("tile.pdl_sync", "tile.pdl_trigger"), Need("dependent launch", TMA)),
    "tile.rounded": lambda op: (
        Need(f"float64 {op.function.value} with a directed rounding", NVIDIA)
        if op.result.type.width == 64 and op.rounding.value != "nearest"
        else None
    ),
    "tile.libdevice": lambda op: (
        None if op.function.value in SPECIAL else Need(f"`{op.function.value}`", NVIDIA)
    ),
    "tile.load_matrices": Need("ldmatrix", NVIDIA),
    "tile.mfma": lambda op: Need(amd.describe(op), [n for n in CHIPS if amd.has_mfma(op, CHIPS[n])]),
    "tile.mma": lambda op: Need(nvidia.describe(op), [n for n in LIMITS if nvidia.has_mma(op, LIMITS[n])]),
}


def require(op: ir.OpView, target: str) -> None:
    need = _NEEDS.get(op.name)
    need = need(op) if callable(need) else need
    if need is not None and target not in need.targets:
        others = f"the targets that have it are {', '.join(need.targets)}"
        raise UnsupportedError(
            f"{target} has no {need.instruction}; {others if need.targets else 'no target has'}",
            source_line(op.location),
        )
