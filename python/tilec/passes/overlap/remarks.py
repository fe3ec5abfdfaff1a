"""Makes sure that a pipeline says why, wherever its stages have no effect."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from tilec._mlir import ir
from tilec.analysis.accesses import Access
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.loads import is_load, reads_tensor, unit_of
from tilec.analysis.lookahead import Scope, depth_of
from tilec.analysis.views import accessors, base_of, label_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, scope_of
from tilec.ir.walk import enclosing, integer_attribute, is_defined_in, is_produced_by, walk

_Load = TypeVar("_Load")


def take_loads(scope: Scope, plan: Callable[[ir.Value], _Load]) -> dict[ir.Value, _Load]:
    """Plans each shared buffer that a pipeline loads, and leaves a remark on those that `plan` declines."""
    loop, found, is_explained = scope.op, {}, False
    for write in _loaded_in(scope):
        try:
            found[write.base] = plan(write.base)
        except Declined as reason:
            build.remark(write.op, f"`{label_of(write.base)}` is not loaded ahead, because {reason}")
            is_explained = True
    if not (found or is_explained or any(_is_staged(op, loop) for op in walk(loop, "tile.slot"))):
        stages = integer_attribute(loop, "stages")
        build.remark(loop, f"this loop's {stages} stages have no effect, because it loads no shared buffer")
    return found


def _is_staged(slot: ir.OpView, loop: ir.OpView) -> bool:
    return scope_of(slot.result) == SHARED and enclosing(slot, "tile.pipeline") == loop


def _loaded_in(scope: Scope) -> Iterator[Access]:
    """For each shared buffer with one stage that gets values from tensors, the first such write."""
    for buffer, writes in scope.writes.items():
        if scope_of(buffer) == SHARED and "stages" not in buffer.owner.attributes:
            own = (each for each in writes if enclosing(each.op, "tile.pipeline") == scope.op)
            if first := next((each for each in own if _is_from_tensor(each, scope)), None):
                yield first


def _is_from_tensor(write: Access, scope: Scope) -> bool:
    """A store of what another load brought is not, though its mask or its scale may come from one."""
    if write.op.name != "tile.store":
        return reads_tensor(write.op)
    inputs = (each for each in inputs_of([write.op.value], scope.op) if is_defined_in(each, scope.op))
    sources = [base_of(each.owner.buffer) for each in inputs if is_produced_by(each, "tile.load")]
    scopes = {*map(scope_of, sources)}
    return GLOBAL in scopes and not any(scope_of(each) == SHARED and _is_loaded(each) for each in sources)


def _is_loaded(buffer: ir.Value) -> bool:
    units = map(unit_of, accessors(buffer, "tile.copy", "tile.store"))
    return "stages" in buffer.owner.attributes or any(depth_of(unit) and is_load(unit) for unit in units)
