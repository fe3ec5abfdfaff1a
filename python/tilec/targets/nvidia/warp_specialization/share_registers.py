"""Adds `setmaxnreg` to the author's groups, moving registers from the one that only loads to the others."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, is_collective
from tilec.analysis.threads import side_by_side
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT
from tilec.ir.walk import body, statements, thread_count, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARPGROUP, limits_of
from tilec.targets.nvidia.occupancy import plan_registers


def share_registers(kernel: ir.OpView, settings: Settings) -> None:
    ops = statements(body(kernel))
    groups = [op for op in ops if op.name == "tile.group"]
    if not groups or walk(kernel, "tile.set_registers") or groups != side_by_side(groups[0]):
        return
    others = [op for op in ops if op not in groups]
    rest = ops[ops.index(groups[-1]) + 1 :]
    if any(access.scope == FRAGMENT for op in others for access in accesses(op)) or any(map(accesses, rest)):
        return
    loaders = [group for group in groups if not any(map(is_collective, walk(group)))]
    if len(loaders) != 1 or sum(map(thread_count, groups)) != thread_count(kernel):
        return
    are_whole = thread_count(loaders[0]) == WARPGROUP and not any(thread_count(g) % WARPGROUP for g in groups)
    if not are_whole or not (limits := limits_of(settings)).has_tma:
        return
    plan = plan_registers(kernel, limits, thread_count(kernel) - WARPGROUP)
    if plan.moves_registers:
        build.remark(
            loaders[0], f"this group keeps {plan.producer} registers, so that the others have {plan.consumer}"
        )
        for group in groups:
            is_consumer = group != loaders[0]
            with ir.InsertionPoint.at_block_begin(body(group)), group.location:
                tile.SetRegistersOp(plan.consumer if is_consumer else plan.producer, increase=is_consumer)
