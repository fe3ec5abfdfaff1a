"""Rewrites a sparse gemm, where the target has no instruction for it, into a dense one.

    gemm a, b into c metadata e      =>      dense[m, k] = the element of a that e puts there, or 0
                                             gemm dense, b into c

The dense operand is a fragment, so each thread builds just the elements that it multiplies. A gemm into
tensor memory reads it from shared memory instead.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import depth_of_sum, is_sparse
from tilec.analysis.tensor_memory import is_tmem_gemm
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import label_of
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, shape_of
from tilec.ir.context import source_line
from tilec.ir.scalars import constant, i32
from tilec.ir.walk import walk
from tilec.layout.sparsity import GROUP_BITS, POSITION_BITS, depth_per_word, group_size
from tilec.passes.settings import Settings

_KEPT_ATTRIBUTES = ("transpose_b", "policy", "truncate")


def decompress_gemms(kernel: ir.OpView, settings: Settings) -> None:
    """Afterwards the target has an instruction for each gemm that has metadata."""
    for gemm in filter(is_sparse, walk(kernel, "tile.gemm")):
        try:
            settings.target.check_sparse_gemm(gemm)
        except Declined as reason:
            build.remark(gemm, f"this gemm decompresses `{label_of(gemm.a)}`, because {reason}")
            _replace(gemm, kernel)


def _replace(gemm: ir.OpView, kernel: ir.OpView) -> None:
    is_in_tmem = is_tmem_gemm(gemm)
    if is_in_tmem and Uniformity(kernel).is_divergent(gemm):
        raise UnsupportedError(
            f"whole warps decompress `{label_of(gemm.a)}` for this gemm, so all their threads must run it",
            source_line(gemm.location),
        )
    shape = [shape_of(gemm.c)[0], depth_of_sum(gemm)]
    with build.before(gemm):
        label, scope = f"dense {label_of(gemm.a)}", SHARED if is_in_tmem else FRAGMENT
        dense = build.alloc(label, shape, gemm.a.type.element_type, scope)
        with build.parallel(shape) as (_, place):
            tile.StoreOp(_element(gemm, *place), dense, place)
        replacement = tile.GemmOp(dense, gemm.b, gemm.c, clear=gemm.clear)
    # The author's waits at tensor memory would not cover the new buffer, so the compiler awaits that gemm.
    for name in _KEPT_ATTRIBUTES if is_in_tmem else (*_KEPT_ATTRIBUTES, "manual"):
        if name in gemm.attributes:
            replacement.attributes[name] = gemm.attributes[name]
    gemm.erase()


def _element(gemm: ir.OpView, row: ir.Value, k: ir.Value) -> ir.Value:
    """Builds one element of the dense A."""

    def load(view: ir.Value, flag: str, along_k: ir.Value, type: ir.Type | None = None) -> ir.Value:
        return build.load(view, [along_k, row] if flag in gemm.attributes else [row, along_k], type)

    bits = gemm.a.type.element_type.width
    size, depth = group_size(bits), depth_per_word(bits, gemm.metadata.type.element_type.width)
    kept = size // 2
    word = load(gemm.metadata, "transpose_metadata", arith.floordivsi(k, i32(depth)), k.type)
    group_in_word = arith.floordivsi(arith.remsi(k, i32(depth)), i32(size))
    positions = arith.shrui(word, arith.muli(group_in_word, i32(GROUP_BITS)))
    own = arith.muli(arith.remsi(k, i32(size)), i32(2 // kept))
    first = arith.muli(arith.floordivsi(k, i32(size)), i32(kept))

    element = constant(0, gemm.a.type.element_type)
    for number in range(kept):
        position = arith.andi(arith.shrui(positions, i32(number * POSITION_BITS)), i32(2**POSITION_BITS - 1))
        value = load(gemm.a, "transpose_a", arith.addi(first, i32(number)))
        element = arith.select(arith.cmpi(arith.CmpIPredicate.eq, position, own), value, element)
    return element
