"""`T.gemm_sp` and its explicit forms, whose A is 2:4 sparse. See docs/sparsity.md."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions import checks
from tilec.frontend.expressions.shapes import format_shape
from tilec.frontend.source import error
from tilec.ir.buffers import FRAGMENT, SHARED, TMEM
from tilec.language.tile.matmul import (
    Extras,
    GemmWarpPolicy,
    Product,
    check_annotations,
    emit_gemm,
    matrix,
)
from tilec.layout.sparsity import ELEMENT_BITS, METADATA_BITS, depth_per_word

__all__ = ["gemm_sp", "gemm_sp_v2", "tcgen05_gemm_sp", "wgmma_gemm_sp"]


def gemm_sp(
    A_sparse: Any, E: Any, B: Any, C: Any,
    transpose_A: bool = False, transpose_E: bool = False, transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square, clear_accum: Any = False,
    k_pack: int = 1, wg_wait: Any = 0, annotations: Any = None,
) -> None:  # fmt: skip
    """`C += A @ B`, where `A_sparse` holds half of A's elements and the metadata `E` says which.

    `k_pack` and `wg_wait` tune what the compiler decides here, so they change nothing.
    """
    checks.static_integer(k_pack, "`k_pack`")
    # TileLang dropped `k_pack`, which moved `annotations` to the place of `wg_wait`.
    check_annotations(annotations if isinstance(wg_wait, int) else wg_wait, "T.gemm_sp")
    _emit(A_sparse, E, B, C, transpose_A, transpose_E, transpose_B, policy, clear_accum)


def gemm_sp_v2(
    A_sparse: Any, E: Any, B: Any, C: Any,
    transpose_A: bool = False, transpose_B: bool = False, transpose_E: bool = False,
    *options: Any, **named: Any,
) -> None:  # fmt: skip
    """The older spelling of `T.gemm_sp`, with `transpose_B` before `transpose_E`."""
    gemm_sp(A_sparse, E, B, C, transpose_A, transpose_E, transpose_B, *options, **named)


def wgmma_gemm_sp(
    A_sparse: Any, E: Any, B: Any, C: Any,
    transpose_A: bool = False, transpose_E: bool = False, transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square, clear_accum: Any = False, annotations: Any = None,
) -> None:  # fmt: skip
    """Starts a `T.gemm_sp` by wgmma. `T.wait_wgmma` awaits it."""
    check_annotations(annotations, "T.wgmma_gemm_sp")
    _emit(A_sparse, E, B, C, transpose_A, transpose_E, transpose_B, policy, clear_accum, FRAGMENT)


def tcgen05_gemm_sp(
    A_sparse: Any, E: Any, B: Any, C: Any,
    transpose_A: bool = False, transpose_E: bool = False, transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square, clear_accum: Any = False, annotations: Any = None,
) -> None:  # fmt: skip
    """Starts a `T.gemm_sp` into tensor memory. `T.tcgen05_mma_arrive` signals its end."""
    check_annotations(annotations, "T.tcgen05_gemm_sp")
    _emit(A_sparse, E, B, C, transpose_A, transpose_E, transpose_B, policy, clear_accum, TMEM)


def _emit(
    A: Any, E: Any, B: Any, C: Any, transpose_A: Any, transpose_E: Any, transpose_B: Any,
    policy: int, clear_accum: Any, manual: str | None = None,
) -> None:  # fmt: skip
    if isinstance(transpose_B, GemmWarpPolicy):
        raise error("T.gemm_sp takes transpose_A, transpose_E and transpose_B before `policy`; name them")
    matrix(A, "A", (SHARED, FRAGMENT), "T.gemm_sp")
    is_transposed = checks.static_flag(transpose_E, "`transpose_E`")
    emit_gemm(
        *(A, B, C, transpose_A, transpose_B, policy, clear_accum, manual),
        metadata=lambda product: _metadata(product, E, is_transposed),
    )


def _metadata(product: Product, E: Any, is_transposed: bool) -> Extras:
    a, (e, dims, shape) = product.a, matrix(E, "E", (SHARED, FRAGMENT), "T.gemm_sp")
    if a.dtype.bits not in ELEMENT_BITS:
        raise error(f"T.gemm_sp needs elements of 8, 16 or 32 bits, but `{a.name}` is {a.dtype}")
    if not e.dtype.is_integer or e.dtype.lanes > 1 or e.dtype.bits not in METADATA_BITS:
        raise error(f"E of T.gemm_sp must be integers of 8, 16 or 32 bits, but `{e.name}` is {e.dtype}")
    depth = depth_per_word(a.dtype.bits, e.dtype.bits)
    covers = f"each {e.dtype} of `{e.name}` covers {depth} of K"
    if product.k % depth:
        raise error(f"{covers}, but T.gemm_sp has a K of {product.k}; use a multiple, or narrower metadata")
    expected = [product.m, product.k // depth][:: -1 if is_transposed else 1]
    if shape != expected:
        hint = "; check transpose_E" if shape == expected[::-1] else ""
        raise error(
            f"{covers}, so T.gemm_sp needs it of shape {format_shape(expected)}, "
            f"but it has {format_shape(shape)}{hint}"
        )
    if e.buffer is product.c.buffer:
        raise error(f"T.gemm_sp cannot accumulate into `{e.name}` while it reads it")
    return Extras([e.operand(dims)], {"transpose_metadata": is_transposed})
