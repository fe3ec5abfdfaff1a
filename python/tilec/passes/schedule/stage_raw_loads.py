"""Splits a pipeline's load that converts or scales its elements, so that the load itself can run ahead.

    s[i] = f(G[T[i]])          ->          raw[i] = G[T[i]];  s[i] = f(raw[i])

The stages then go to `raw`, which for a cache of fp8 takes less room than those of `s` would have.
"""

from __future__ import annotations

import contextlib

from tilec._mlir import ir
from tilec._mlir.dialects import scf, tile
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.dataflow import branches_around, inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.loads import check_steps, is_load, pipelines
from tilec.analysis.lookahead import DEPTH, Scope, depth_of, prerequisites
from tilec.analysis.moves import alternatives, reads_as_is
from tilec.analysis.shared_memory import most_bytes, size_bytes
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import label_of, locate_element, loop_shape
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, shape_of, storage_bits
from tilec.ir.layouts import STATED
from tilec.ir.scalars import constant, constant_value
from tilec.ir.walk import LOOPS, blocks, body, enclosing, walk
from tilec.passes.settings import Settings

#: Less than this is likely to be a table or a row of scales, which the cache holds.
_LEAST_BYTES = 2048


def stage_raw_loads(kernel: ir.OpView, settings: Settings) -> None:
    """Only beside gemms. Elsewhere it costs less to batch the loads in registers."""
    for loop in (loop for loop in pipelines(kernel) if walk(loop, "tile.gemm")):
        for unit in walk(loop, "tile.copy", "tile.parallel"):
            if enclosing(unit, *LOOPS) == loop and depth_of(unit) >= 2 and _computes_tile(unit):
                with contextlib.suppress(Declined):
                    _stage(unit, loop, kernel, settings.target.shared_bytes)


def _computes_tile(unit: ir.OpView) -> bool:
    own = accesses(unit)
    writes = [access for access in own if access.writes]
    if len(writes) != 1 or writes[0].scope != SHARED or not any(access.scope == GLOBAL for access in own):
        return False
    if is_load(unit) or holds_ordered(unit) or STATED in unit.attributes or walk(unit, *LOOPS):
        return False
    return not any(access.base == writes[0].base for access in own if not access.writes)


def _stage(unit: ir.OpView, loop: ir.OpView, kernel: ir.OpView, shared_bytes: int) -> None:
    indices, (write,) = Indices(kernel), (access for access in accesses(unit) if access.writes)
    prerequisites(unit, write.base, Scope(loop))
    check_steps(unit, loop, indices)
    if Uniformity(kernel).tells_threads_apart(unit):
        raise Declined("it depends on its layout")
    if unit.name == "tile.copy":
        shape, reads = shape_of(unit.source), [(unit, unit.source)]
    else:
        shape, reads = (
            loop_shape(unit, indices),
            [(op, op.buffer) for op in _tile_loads(unit, write.op, indices)],
        )
    for op, source in reads:
        with build.before(loop, op.location):
            raw = build.alloc(f"{label_of(write.base)} (raw)", shape, source.type.element_type, SHARED)
        # The estimate already counts the stages that the target will not need.
        growth = (depth_of(unit) - 1) * (
            size_bytes(raw) - size_bytes(write.base) * (len(accesses(unit)) == 2)
        )
        is_worth = size_bytes(raw) >= _LEAST_BYTES and storage_bits(raw.type.element_type) >= 8
        if not is_worth or most_bytes(kernel) + size_bytes(raw) + growth > shared_bytes:
            raw.owner.erase()
        elif op == unit:
            with build.before(unit):
                build.clone(unit, {unit.target: raw})
            unit.operands[0] = raw
        else:
            _load_first(op, unit, raw)


def _tile_loads(unit: ir.OpView, store: ir.OpView, indices: Indices) -> list[ir.OpView]:
    """The loads that have an element for each iteration, in rows that run along the loop's last dimension."""
    if store.name != "tile.store" or None in map(constant_value, unit.operands):
        return []
    if sum(map(reads_as_is, alternatives(store.value))) > 1 and unit.parent.name != "tile.pipeline":
        # Each tensor would take a buffer, for the few steps that lie between them.
        return []
    counters, last = {*body(unit).arguments}, indices.loop_variables(unit)[-1]
    loads = [op for op in walk(unit, "tile.load") if reads_as_is(op.result) and op.indices]
    addresses = inputs_of((value for op in loads for value in op.operands), unit)
    return [
        op
        for op in loads
        if op.result not in addresses
        and counters <= inputs_of(op.operands, unit)
        and locate_element(op, indices).coordinates[-1].coefficient(last) == 1
    ]


def _load_first(load: ir.OpView, unit: ir.OpView, raw: ir.Value) -> None:
    """Copies what `load` reads to `raw`, under the same conditions, and makes it read that."""

    def value_within(branches: list[tuple[ir.Value, bool]], mapping: dict[ir.Value, ir.Value]) -> ir.Value:
        if not branches:
            return build.recompute(load.result, unit, mapping)
        (condition, outcome), *inner = branches
        choice = scf.IfOp(build.recompute(condition, unit, mapping), [load.result.type], has_else=True)
        for side, block in enumerate(blocks(choice)):
            with ir.InsertionPoint(block):
                is_taken = side != outcome
                scf.YieldOp(
                    [value_within(inner, dict(mapping)) if is_taken else constant(0, load.result.type)]
                )
        return choice.results[0]

    with build.before(unit, load.location), build.parallel(shape_of(raw)) as (first, element):
        mapping = dict(zip(body(unit).arguments, element, strict=True))
        tile.StoreOp(value_within(branches_around(load, unit), mapping), raw, element)
    for name in {DEPTH, "no_bulk"}.intersection(unit.attributes.keys()):
        first.attributes[name] = unit.attributes[name]
    with build.before(load):
        load.result.replace_all_uses_with(build.load(raw, list(body(unit).arguments)))
    load.erase()
