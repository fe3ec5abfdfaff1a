"""Rounds to TF32 the f32 operands that wgmma and `tcgen05.mma` read from memory, and would truncate.

A buffer that only gemms read is rounded as it is written:

    by TMA                          on the way, for nothing
    by `cp.async` in a pipeline     in place, once it has landed
    by threads                      in their registers

Any other buffer has to keep its values. A target then chooses an instruction whose operands pass through
registers, and rounds them there. If the author chose the instruction, it reads a copy instead.
"""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import is_written, own_accesses
from tilec.analysis.gemms import is_tf32_gemm, must_stay_exact
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import depth_of
from tilec.analysis.moves import move_into
from tilec.analysis.tensor_memory import is_tmem_gemm
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import accessors, base_of, label_of, overwrites
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.tf32 import round_to_tf32
from tilec.ir.walk import is_produced_by, walk
from tilec.passes.rewiring import route_through
from tilec.passes.settings import Settings

_BY_TMA = ("tile.bulk_load", "tile.bulk_fetch")


def copy_exact_operands(kernel: ir.OpView, settings: Settings) -> None:
    """Afterwards a gemm whose instruction the author chose reads no buffer that `must_stay_exact`."""
    for gemm in () if settings.options.tf32_rounding else walk(kernel, "tile.gemm"):
        if is_tf32_gemm(gemm):
            gemm.attributes["truncate"] = ir.UnitAttr.get()
    uses = [
        (gemm, number)
        for gemm in walk(kernel, "tile.gemm")
        if "manual" in gemm.attributes or is_tmem_gemm(gemm)
        for number in (0, 1)
        if must_stay_exact(gemm, gemm.operands[number])
    ]
    for gemm, number in uses:
        view = gemm.operands[number]
        reason = f"`{label_of(view)}` has other uses, which need it exact"
        if "manual" in gemm.attributes and is_tmem_gemm(gemm):
            if "pair" in gemm.attributes or Uniformity(kernel).is_divergent(gemm):
                raise UnsupportedError(
                    f"this gemm needs its float32 operands rounded to TF32, but {reason}; give the gemm a "
                    "buffer that only gemms read, and that T.copy, T.tma_copy or assignments fill",
                    source_line(gemm.location),
                )
            # The author's waits do not cover the copy, so the compiler has to await the gemm too.
            del gemm.attributes["manual"]
        build.remark(gemm, f"this gemm reads a copy that is rounded to TF32, because {reason}")
        with build.before(gemm):
            copy = build.alloc(label_of(view), shape_of(view), view.type.element_type, scope_of(view))
        route_through(gemm, number, copy, reads=True, writes=False)


def round_operands(kernel: ir.OpView, settings: Settings) -> None:
    """Runs once copies have become loops. It marks the operands that expansion need not round again."""
    readers: dict[ir.Value, list[tuple[ir.OpView, str]]] = {}
    for gemm in filter(is_tf32_gemm, walk(kernel, "tile.gemm")):
        for side, view in (("a", gemm.a), ("b", gemm.b)):
            if scope_of(view) != FRAGMENT:
                readers.setdefault(base_of(view), []).append((gemm, side))
            elif _holds_widened_values(base_of(view)):
                gemm.attributes[f"rounded_{side}"] = ir.UnitAttr.get()

    for buffer, uses in readers.items():
        writers = [op for op in accessors(buffer) if _fills(op, buffer)]
        is_free = all(op.name in _BY_TMA for op in writers) and not must_stay_exact(uses[0][0], buffer)
        if is_free or any("async" in gemm.attributes for gemm, _ in uses):
            _round_writes(buffer, writers, Indices(kernel))
            for gemm, side in uses:
                gemm.attributes[f"rounded_{side}"] = ir.UnitAttr.get()


def _holds_widened_values(fragment: ir.Value) -> bool:
    """Whether all its values come from floats of 16 bits or fewer, which TF32 holds exactly."""
    writers = [op for op in accessors(fragment) if is_written(fragment, own_accesses(op))]
    return all(
        op.name == "tile.store"
        and op.buffer == fragment
        and is_produced_by(op.value, "arith.extf", "tile.widen")
        for op in writers
    )


def _fills(op: ir.OpView, buffer: ir.Value) -> bool:
    return op.name in (*_BY_TMA, "tile.store", "tile.copy") and is_written(buffer, own_accesses(op))


def _round_writes(buffer: ir.Value, writers: Sequence[ir.OpView], indices: Indices) -> None:
    for op in writers:
        if op.name in _BY_TMA:
            op.attributes["tf32"] = ir.UnitAttr.get()
        elif op.name == "tile.copy":
            # It goes from a fragment to tensor memory, and the fragment may have other uses.
            with build.before(op):
                rounded = build.clone(op.source.owner, {}).result
                _round_tile(op.source, rounded)
            op.operands[0] = rounded
        elif move_into(op) and depth_of(loop := op.parent.opview) >= 2 and overwrites(loop, buffer, indices):
            build.remark(
                op, f"threads round `{label_of(buffer)}` to TF32 in place, since TMA does not load it"
            )
            with build.after(loop):
                _round_tile(buffer, buffer)
        else:
            with build.before(op):
                op.operands[0] = round_to_tf32(op.value)


def _round_tile(source: ir.Value, target: ir.Value) -> None:
    with build.parallel(shape_of(target)) as (_, at):
        tile.StoreOp(round_to_tf32(build.load(source, at)), target, at)
