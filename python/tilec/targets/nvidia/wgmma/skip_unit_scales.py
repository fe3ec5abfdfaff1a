"""Skips scaling a large accumulator by rows, in the warps and steps where every factor is 1.

An online softmax rescales by exactly 1 unless a row's maximum has grown, which soon becomes rare. The test
ends a basic block, so it is made only where many multiplications would hold up a gemm.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.indices import Indices
from tilec.analysis.pressure import registers_of
from tilec.analysis.views import label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import LOCAL
from tilec.ir.scalars import constant, i32
from tilec.ir.walk import COUNTED_LOOPS, body, is_produced_by, statements, walk
from tilec.passes.settings import Settings
from tilec.targets.nvidia.wgmma.motion import is_rotated

#: The multiplications in a thread from which the test pays.
_FEWEST_REGISTERS = 128


def skip_unit_scales(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts. A rotated loop already scales under another gemm."""
    if not settings.options.mask_skipping:
        return
    for serial in walk(kernel, *COUNTED_LOOPS):
        gemms = [*filter(is_async_gemm, statements(body(serial)))]
        large = [gemm.c for gemm in gemms if registers_of(gemm.c) >= _FEWEST_REGISTERS]
        if large and not is_rotated(serial):
            for loop in statements(body(serial)):
                if loop.name == "tile.parallel" and (factor := _factor_of_rows(loop, large)) is not None:
                    _skip(loop, factor, loop_shape(loop, Indices(kernel)))


def _factor_of_rows(loop: ir.OpView, accumulators: list[ir.Value]) -> ir.OpView | None:
    """The load of `f`, if the loop is `c[i, j] *= f[i]` for one of the accumulators."""
    ops, own = statements(body(loop)), list(body(loop).arguments)
    if len(ops) != 4 or (store := ops[-1]).name != "tile.store" or store.buffer not in accumulators:
        return None
    if list(store.indices) != own or not is_produced_by(store.value, "arith.mulf"):
        return None
    loads = [each.owner for each in store.value.owner.operands if each.owner in ops[:2]]
    if len(loads) != 2 or any(op.name != "tile.load" or "order" in op.attributes for op in loads):
        return None
    element, factor = sorted(loads, key=lambda op: op.buffer != store.buffer)
    is_in_place = element.buffer == store.buffer and list(element.indices) == own
    return factor if is_in_place and list(factor.indices) == own[:1] else None


def _skip(loop: ir.OpView, factor: ir.OpView, shape: tuple[int, ...]) -> None:
    build.remark(loop, f"a warp skips this loop where its `{label_of(factor.buffer)}` is all ones")
    bit = ir.IntegerType.get_signless(1)
    with build.before(loop):
        differs = build.alloc("differs", [], bit, LOCAL)
        tile.StoreOp(constant(0, bit), differs, [])
        with build.parallel(shape) as (test, (row, _)):
            test.layout = loop.layout
            value = build.load(factor.buffer, [row])
            is_other = arith.cmpf(arith.CmpFPredicate.UNE, value, constant(1, value.type))
            tile.StoreOp(arith.ori(build.load(differs, []), is_other), differs, [])
        votes = tile.BallotOp(build.load(differs, []), i32(-1)).result
        with build.when(arith.cmpi(arith.CmpIPredicate.ne, votes, i32(0))) as branch:
            build.move_to_end([loop], body(branch))
