"""Block-scaled gemms, whose narrow floats share a scale in each block along K."""

from __future__ import annotations

from typing import Any

from tilec.dtypes import dtype
from tilec.frontend.expressions import checks, conversions
from tilec.frontend.expressions.shapes import format_shape
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Region
from tilec.ir.buffers import SHARED
from tilec.language.core.memory import alloc_shared
from tilec.language.core.scalars import reinterpret
from tilec.language.tile.matmul import Extras, GemmWarpPolicy, Product, emit_gemm, matrix

__all__ = ["mma_gemm_blockscaled"]

_WHAT = "T.gemm_blockscaled"
_ELEMENTS = ("float8_e4m3fn", "float8_e5m2", "float4_e2m1fn")
_SCALES = ("float8_e8m0fnu", "float8_e4m3fn")
#: NVFP4's block. Every other is a multiple of it.
_LEAST_BLOCK = 16
_SCALES_PER_WORD = 4
_ORDERS = ("rowmajor", "blockscaled_chunk_kmajor")


def gemm_with_logical_scales(
    A: Any,
    B: Any,
    C: Any,
    scale_A: Any,
    scale_B: Any,
    transpose_A: bool,
    transpose_B: bool,
    policy: int,
    clear_accum: Any,
) -> None:
    """`C += (A * scale_A) @ (B * scale_B)`. The scales are (M, K / block) and (N, K / block)."""

    def scales(product: Product) -> Extras:
        check_scaled_operands(product)
        return _logical_scales(product, scale_A, scale_B)

    emit_gemm(A, B, C, transpose_A, transpose_B, policy, clear_accum, scales=scales)


def mma_gemm_blockscaled(
    A: Any,
    B: Any,
    C: Any,
    SFA: Any,
    SFB: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    k_start: Any,
    sf_a_granularity_k: int,
    sf_b_granularity_k: int,
    sf_layout: str | None = None,
) -> None:
    """TileLang's NVFP4 gemm, whose scales come four to a 32-bit word.

    In row-major order `k_start` says where in their rows this tile's scales are. The other order ignores it.
    """
    if (sf_a_granularity_k, sf_b_granularity_k) != (_LEAST_BLOCK, _LEAST_BLOCK):
        raise error(
            f"T.mma_gemm_blockscaled has a scale for each {_LEAST_BLOCK} of K, but the granularities are "
            f"{sf_a_granularity_k} and {sf_b_granularity_k}; {_WHAT} takes other blocks"
        )
    if sf_layout not in (None, *_ORDERS):
        raise error(f"`sf_layout` must be {' or '.join(map(repr, _ORDERS))}, but is {sf_layout!r}")
    start = None if sf_layout == _ORDERS[1] else checks.integer(k_start, "`k_start`")

    def scales(product: Product) -> Extras:
        check_scaled_operands(product)
        return _logical_scales(
            product,
            _unpacked(SFA, "SFA", product.m, product.k, start),
            _unpacked(SFB, "SFB", product.n, product.k, start),
        )

    emit_gemm(A, B, C, transpose_A, transpose_B, policy, clear_accum, scales=scales)


def _require_dtype(region: Region, role: str, names: tuple[str, ...], what: str = _WHAT) -> None:
    if region.dtype.lanes > 1 or region.dtype.mlir not in (dtype(name).mlir for name in names):
        raise error(f"{role} of {what} must be {' or '.join(names)}, but `{region.name}` is {region.dtype}")


def check_scaled_operands(product: Product, what: str = _WHAT) -> None:
    for role, region in (("A", product.a), ("B", product.b)):
        _require_dtype(region, role, _ELEMENTS, what)
        matrix(region, role, (SHARED,), what)
    _require_dtype(product.c, "C", ("float32",), what)


def require_words(region: Region, role: str, what: str) -> None:
    if not region.dtype.is_integer or region.dtype.bytes != 4 or region.dtype.lanes > 1:
        raise error(f"{role} of {what} must hold 32-bit words, but `{region.name}` is {region.dtype}")


def _logical_scales(product: Product, scale_a: Any, scale_b: Any) -> Extras:
    a, a_dims, a_shape = matrix(scale_a, "scale_A", (SHARED,), _WHAT)
    b, b_dims, b_shape = matrix(scale_b, "scale_B", (SHARED,), _WHAT)
    _require_dtype(a, "scale_A", _SCALES)
    _require_dtype(b, "scale_B, like scale_A,", (a.dtype,))
    blocks = a_shape[1]
    if [a_shape, b_shape] != [[product.m, blocks], [product.n, blocks]]:
        raise error(
            f"the scales of {_WHAT} must have shapes ({product.m}, K / block) and ({product.n}, K / block), "
            f"but `{a.name}` has {format_shape(a_shape)} and `{b.name}` has {format_shape(b_shape)}"
        )
    if not blocks or product.k % (blocks * _LEAST_BLOCK):
        raise error(
            f"a block of {_WHAT} must be a multiple of {_LEAST_BLOCK} elements, "
            f"but `{a.name}` has {blocks} scales for a K of {product.k}"
        )
    return Extras([a.operand(a_dims), b.operand(b_dims)])


def _unpacked(packed: Any, role: str, rows: int, depth: int, k_start: Any) -> Any:
    """A buffer of logical scales. With no `k_start`, the words are in the order of the hardware's chunks."""
    what, word_depth = "T.mma_gemm_blockscaled", _SCALES_PER_WORD * _LEAST_BLOCK
    region, dims, shape = matrix(packed, role, (SHARED,), what)
    words, row_unit = depth // word_depth, 32 if k_start is None else 1
    require_words(region, role, what)
    if depth % word_depth or rows % row_unit:
        raise error(
            f"{what} needs multiples of {row_unit} rows and of {word_depth} in K, not {rows} and {depth}"
        )
    if shape[0] != rows or shape[1] < words:
        raise error(
            f"{role} of {what} needs ({rows}, {words}) words, but `{region.name}` has {format_shape(shape)}"
        )

    scales = alloc_shared((rows, depth // _LEAST_BLOCK), "float8_e4m3fn")
    scales.rename(f"unpacked {region.name}")
    with control.parallel(scales.shape) as (row, block):
        column, byte = divmod(block + (0 if k_start is None else k_start // _LEAST_BLOCK), _SCALES_PER_WORD)
        place = [row, column]
        if k_start is None:
            place = list(divmod(column * rows + row % 32 * (rows // 32) + row // 32, words))
        word = region.buffer.read(region.place(dims, place))
        # These scales have no sign.
        code = conversions.cast(word >> byte * 8 & 0x7F, dtype("uint8"))
        scales.write([row, block], reinterpret(code, scales.dtype))
    return scales
