"""What a pass is, and the two ways to make one: from a Python function, or from MLIR's own passes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilec._mlir import ir
from tilec._mlir.passmanager import PassManager
from tilec.ir.walk import walk

if TYPE_CHECKING:
    from tilec.passes.settings import Settings

Rewrite = Callable[[ir.OpView, "Settings"], None]


@dataclass(frozen=True)
class Pass:
    """`name` is its flag in `tile-opt`, and `run` takes a module."""

    name: str
    summary: str
    run: Rewrite
    #: A pass that only checks the IR needs no verification after it.
    changes_ir: bool = True


def kernel_pass(name: str, rewrite: Rewrite, summary: str, changes_ir: bool = True) -> Pass:
    """The pass `tile-NAME`, which calls `rewrite` on each `tile.kernel`."""

    def run(module: ir.OpView, settings: Settings) -> None:
        for kernel in walk(module, "tile.kernel"):
            rewrite(kernel, settings)

    return Pass(f"tile-{name}", summary, run, changes_ir)


def upstream(*pipelines: str) -> Rewrite:
    """Verifies between `pipelines`, and not within one, where that would cost as much as the passes."""

    def run(module: ir.OpView, settings: Settings) -> None:
        for number, pipeline in enumerate(pipelines):
            if number:
                module.operation.verify()
            passes = PassManager.parse(f"builtin.module({pipeline})")
            passes.enable_verifier(False)
            passes.run(module.operation)

    return run


CLEAN_UP = Pass(
    "tile-clean-up", "fold constants, and remove repeated and dead ops", upstream("canonicalize,cse")
)
