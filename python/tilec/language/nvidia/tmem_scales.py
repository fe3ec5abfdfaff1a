"""Copies block scales to tensor memory by hand, and starts the `tcgen05.mma` gemms that read them there."""

from __future__ import annotations

import math
from typing import Any

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.frontend.expressions import checks, conversions
from tilec.frontend.expressions.values import INT32
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Region, as_region, new_buffer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, SHARED, TMEM
from tilec.language.core.pairing import Side
from tilec.language.nvidia.tensor_memory import issuing
from tilec.language.tile.layouts import Layout
from tilec.language.tile.matmul import Extras, GemmWarpPolicy, Product, emit_gemm, matrix
from tilec.language.tile.scaled_matmul import check_scaled_operands, require_words
from tilec.layout.scales import CHUNK_COLUMNS, CHUNK_ROWS, CHUNK_SCALES, CHUNK_WORDS, byte_in_chunk
from tilec.layout.tmem import LANES
from tilec.math import cdiv

__all__ = [
    "make_blockscaled_gemm_layout", "tcgen05_cp_warpx4", "tcgen05_gemm_blockscaled",
    "tcgen05_mma_blockscaled", "tcgen05_sf_warp_transpose",
]  # fmt: skip

#: The K of one instruction, which takes one scale for each row.
_LEAST_GRANULE = 32


def _words(operand: Any, what: str) -> tuple[Side, int]:
    """A run of whole chunks in shared memory, and how many there are."""
    region = as_region(operand, f"the source of {what}")
    require_words(region, "the source", what)
    side = Side(region, region.long_dims)
    first = min(side.dims, default=0)
    is_run = (
        all(isinstance(extent, int) for extent in region.extents)
        and region.extents[first + 1 :] == region.buffer.sizes[first + 1 :]
    )
    if region.buffer.space != SHARED or not is_run or math.prod(region.extents) % CHUNK_WORDS:
        raise error(
            f"{what} needs a multiple of {CHUNK_WORDS} adjacent words in shared memory, but got {region}"
        )
    return side, math.prod(region.extents) // CHUNK_WORDS


def _cells(operand: Any, role: str, what: str, chunks: int, skipped: Any = 0) -> ir.Value:
    """The columns of `operand` that hold that many chunks, after those `skipped`."""
    region, dims, (rows, columns) = matrix(operand, role, (TMEM,), what)
    require_words(region, role, what)
    needed = chunks * CHUNK_COLUMNS
    if rows != LANES or conversions.truth(skipped + needed > columns) is True:
        raise error(f"{role} of {what} needs {LANES} rows and {skipped + needed} columns, but is {region}")
    part = Region(region.buffer, tuple(region.place(dims, [0, skipped])), (*region.extents[:-1], needed))
    return part.operand(dims)


def tcgen05_sf_warp_transpose(smem_src: Any) -> None:
    """Turns each 128 words, which are one for each row, into a chunk."""
    what = "T.tcgen05_sf_warp_transpose"
    current().require_block(what)
    side, chunks = _words(smem_src, what)
    words = side.region.buffer

    def place(number: Any) -> list[Any]:
        strides = (math.prod(side.extents[dim + 1 :]) for dim in range(len(side.dims)))
        return side.place([number // step % size for step, size in zip(strides, side.extents, strict=True)])

    kept = new_buffer((chunks, CHUNK_ROWS), words.dtype, FRAGMENT, words.name)
    with control.parallel(kept.shape) as (chunk, row):
        kept.write([chunk, row], words.read(place(chunk * CHUNK_WORDS + row)))
    with control.parallel(kept.shape) as (chunk, row):
        word = byte_in_chunk(row, 0) // CHUNK_SCALES
        words.write(place(chunk * CHUNK_WORDS + word), kept.read([chunk, row]))


def tcgen05_cp_warpx4(
    smem_src: Any, tmem_dst: Any, tmem_col_offset: Any = 0, *, use_2cta: bool = False
) -> None:
    """Has one thread start to copy each chunk to 4 columns, ahead of the gemms that it starts later."""
    what = "T.tcgen05_cp_warpx4"
    with issuing(what, use_2cta) as is_pair:
        side, chunks = _words(smem_src, what)
        cells = _cells(tmem_dst, "the destination", what, chunks, tmem_col_offset)
        attributes = {"bands": chunks, "manual": True, "pair": is_pair}
        current().effect("tile.copy_scales", [side.region.operand(side.dims), cells], [], attributes)


def tcgen05_gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA_tmem: Any,
    SFB_tmem: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Any = False,
    wg_wait: int = 0,
    mbar: Any = None,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    use_2cta: bool = False,
) -> None:
    """`T.tcgen05_gemm`, where depth `k` is scaled by byte `(k_start + k) // granularity % 4` of a word."""
    what = "T.tcgen05_gemm_blockscaled"
    # A barrier in this place was meant for `mbar`.
    checks.static_integer(wg_wait, "`wg_wait`")
    depths = [checks.static_integer(x, "a granularity") for x in (sf_a_granularity_k, sf_b_granularity_k)]
    if any(depth <= 0 or depth % _LEAST_GRANULE for depth in depths):
        raise error(f"the granularities of {what} must be multiples of {_LEAST_GRANULE}, but are {depths}")

    def scales(product: Product) -> Extras:
        check_scaled_operands(product, what)
        tracer, start = current(), conversions.cast(checks.integer(k_start, "`k_start`"), INT32)
        operands = [
            _cells(SFA_tmem, "SFA_tmem", what, cdiv(product.m, CHUNK_ROWS)),
            _cells(SFB_tmem, "SFB_tmem", what, cdiv(product.n, CHUNK_ROWS)),
            tracer.value(start),
        ]
        attributes = {
            "scale_type": ir.TypeAttr.get(tracer.element_type(dtype("float8_e8m0fnu"))),
            "scale_depths": ir.DenseI64ArrayAttr.get(depths),
        }
        return Extras(operands, attributes)

    with issuing(what, use_2cta, mbar) as is_pair:
        emit_gemm(
            A, B, C, transpose_A, transpose_B, GemmWarpPolicy.Square, clear_accum, TMEM, is_pair, scales
        )


tcgen05_mma_blockscaled = tcgen05_gemm_blockscaled


def make_blockscaled_gemm_layout(C: Any, A: Any, transpose_A: bool = False) -> Layout:
    """What TileLang has `T.annotate_layout` give an accumulator in tensor memory, which needs none here."""
    return Layout(matrix(C, "C", (TMEM,), "T.make_blockscaled_gemm_layout")[0].buffer.shape, lambda *at: at)
