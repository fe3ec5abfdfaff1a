"""Replaces a branch's condition by a constant, where its operands' ranges decide it."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.indices import Indices
from tilec.ir import build
from tilec.ir.scalars import constant
from tilec.ir.walk import walk
from tilec.layout.index import ALWAYS, NEVER
from tilec.passes.settings import Settings


def fold_conditions(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    for branch in walk(kernel, "scf.if"):
        if (condition := indices.condition(branch.condition)) in (ALWAYS, NEVER):
            with build.before(branch):
                branch.operands[0] = constant(condition == ALWAYS, branch.condition.type)
