"""Orders the gemms in tensor memory with what other threads do.

One thread starts such a gemm, and only it can tell when the gemm has finished. `insert_barriers` has it wait
before a statement that depends on the gemm. This pass sees to the dependences that no access shows.
"""

from __future__ import annotations

import functools

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.tensor_memory import has_only_roles, is_issued, is_tmem_gemm
from tilec.analysis.views import accessors
from tilec.ir import build
from tilec.ir.partitions import roles
from tilec.ir.walk import body, statement_in, terminator, walk
from tilec.passes.settings import Settings

_NO_READERS = ("tile.bulk_load", "tile.release")


def await_tmem_gemms(kernel: ir.OpView, settings: Settings) -> None:
    gemms = [op for op in walk(kernel) if is_issued(op) and "manual" not in op.attributes]
    if not has_only_roles(kernel):
        # Any thread may go on to tell others that the operands are free.
        for gemm in filter(is_tmem_gemm, gemms):
            with build.after(gemm):
                build.wait_for("tmem", 0)
                tile.BarrierOp()
        return
    for role in map(body, roles(kernel) or [kernel]):
        if own := [gemm for gemm in gemms if statement_in(role, gemm) is not None]:
            _release_after(set(own), role, kernel)
            # The block must outlast its gemms, and the arrivals that follow them.
            with build.before(terminator(role), own[-1].location):
                build.wait_for("tmem", 0)


def _release_after(gemms: set[ir.OpView], role: ir.Block, kernel: ir.OpView) -> None:
    @functools.cache
    def readers_are_gemms(buffer: ir.Value) -> set[bool]:
        readers = (op for op in accessors(buffer) if op.name not in _NO_READERS)
        return {op in gemms for op in readers if statement_in(role, op) is not None}

    for release in (op for op in walk(kernel, "tile.release") if statement_in(role, op) is not None):
        answers = set().union(*map(readers_are_gemms, release.buffers))
        if False not in answers:
            release.attributes["after_gemms"] = ir.UnitAttr.get()
        elif True in answers:
            with build.before(release):
                build.wait_for("tmem", 0)
