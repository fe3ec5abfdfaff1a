"""Gives each shared buffer its own loop, where one parallel loop in a pipeline loads several.

A load runs ahead only together with the whole loop that holds it, and only if that loop fills one buffer.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, holds_ordered
from tilec.analysis.lookahead import is_in_pipeline
from tilec.analysis.moves import alternatives, reads_as_is
from tilec.analysis.views import base_of
from tilec.ir import build
from tilec.ir.buffers import SHARED, scope_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import walk
from tilec.passes.settings import Settings


def split_loads(kernel: ir.OpView, settings: Settings) -> None:
    """The new loops hold dead ops, which a clean-up has to remove."""
    for loop in walk(kernel, "tile.parallel"):
        if not is_in_pipeline(loop) or holds_ordered(loop):
            continue
        found = accesses(loop)
        stores = [access.op for access in found if access.writes]
        targets = {base_of(store.buffer) for store in stores if _stores_load(store)}
        if len(stores) > 1 and len(targets) == sum(access.base in targets for access in found) == len(stores):
            with build.before(loop):
                for store in stores:
                    build.clone_only([loop], {*walk(loop)} - {*stores} | {store}, {})
            loop.erase()


def _stores_load(op: ir.OpView) -> bool:
    if op.name != "tile.store" or scope_of(op.buffer) != SHARED:
        return False
    values = [value for value in alternatives(op.value) if constant_value(value) is None]
    return bool(values) and all(map(reads_as_is, values))
