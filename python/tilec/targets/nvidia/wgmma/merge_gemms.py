"""Makes one gemm of two that differ only in which buffers a branch gives them.

    if c: gemm(p, v0)
    else: gemm(p, v1)      =>     gemm(p, v[c ? 0 : 1])

That is how authors spell a ring of separate buffers. With a wgmma in flight from each side of a branch,
ptxas runs short of registers, and then serialises every wgmma in the kernel.
"""

from __future__ import annotations

from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.shared_memory import size_bytes
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED, scope_of
from tilec.ir.layouts import shared_layout
from tilec.ir.scalars import i32
from tilec.ir.walk import (
    blocks,
    body,
    integer_attribute,
    is_produced_by,
    set_integer_attribute,
    statements,
    walk,
)
from tilec.passes.settings import Settings


class _Stage(NamedTuple):
    """A whole shared buffer, or the slot `number` of one."""

    buffer: ir.Value
    number: ir.Value | None

    @property
    def offset(self) -> int:
        return integer_attribute(self.buffer.owner, "offset")


def merge_gemms(kernel: ir.OpView, settings: Settings) -> None:
    """Runs after allocation and the search for hazards, since it makes buffers that overlap others."""
    if not any("manual" in gemm.attributes for gemm in walk(kernel, "tile.gemm")):
        return
    for branch in reversed(walk(kernel, "scf.if")):
        while not branch.results and (gemms := _last_gemms(branch)) and _are_twins(*gemms):
            _sink(gemms[0], gemms[1], branch, kernel)


def _last_gemms(branch: ir.OpView) -> list[ir.OpView]:
    ends = [op for block in blocks(branch) for op in statements(block)[-1:]]
    are_gemms = all(
        op.name == "tile.gemm" and "manual" in op.attributes and scope_of(op.c) == FRAGMENT for op in ends
    )
    return ends if len(ends) == 2 and are_gemms else []


def _stage_of(view: ir.Value) -> _Stage | None:
    stage = _Stage(*view.owner.operands) if is_produced_by(view, "tile.slot") else _Stage(view, None)
    return stage if is_produced_by(stage.buffer, "tile.alloc") and scope_of(view) == SHARED else None


def _are_twins(first: ir.OpView, second: ir.OpView) -> bool:
    def are_in_one_ring(a: ir.Value, b: ir.Value) -> bool:
        if a.type != b.type or not isinstance(a.type, ir.MemRefType):
            return False
        one, other = _stage_of(a), _stage_of(b)
        if one is None or other is None or shared_layout(one.buffer) != shared_layout(other.buffer):
            return False
        return (one.offset - other.offset) % shared_layout(one.buffer).size_bytes == 0

    def form(gemm: ir.OpView) -> dict[str, ir.Attribute]:
        return {name: value for name, value in gemm.attributes.items() if name != build.REMARKS}

    pairs = zip(first.operands, second.operands, strict=False)
    return form(first) == form(second) and all(a == b or are_in_one_ring(a, b) for a, b in pairs)


def _sink(first: ir.OpView, second: ir.OpView, branch: ir.OpView, kernel: ir.OpView) -> None:
    """Each side of the branch only sets a variable to the number of its slot."""
    slots: dict[int, tuple[ir.Value, ir.Value]] = {}
    for position, views in enumerate(zip(first.operands, second.operands, strict=True)):
        if views[0] != views[1]:
            stages = [stage for view in views if (stage := _stage_of(view))]
            with ir.InsertionPoint.at_block_begin(body(kernel)), first.location:
                ring = _ring_over(stages)
            with build.before(branch):
                variable = build.alloc("slot", [], ir.IntegerType.get_signless(32), LOCAL)
            for gemm, stage in zip((first, second), stages, strict=True):
                with build.before(gemm):
                    number = i32((stage.offset - _Stage(ring, None).offset) // shared_layout(ring).size_bytes)
                    tile.StoreOp(
                        number if stage.number is None else arith.addi(number, stage.number), variable, []
                    )
            slots[position] = ring, variable
    second.erase()
    first.move_after(branch)
    with build.before(first):
        for position, (ring, variable) in slots.items():
            first.operands[position] = tile.slot(ring, build.load(variable, []))


def _ring_over(stages: list[_Stage]) -> ir.Value:
    """A buffer whose slots include theirs."""
    ring = build.clone(stages[0].buffer.owner, {})
    start, stop = (
        min(each.offset for each in stages),
        max(each.offset + size_bytes(each.buffer) for each in stages),
    )
    ring.attributes["label"] = ir.StringAttr.get(
        " or ".join(dict.fromkeys(label_of(each.buffer) for each in stages))
    )
    set_integer_attribute(ring, "offset", start)
    set_integer_attribute(ring, "stages", (stop - start) // shared_layout(ring.result).size_bytes)
    return ring.result
