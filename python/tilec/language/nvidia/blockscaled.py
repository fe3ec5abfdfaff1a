"""`T.gemm_blockscaled`, which takes its scales as logical tiles or as any of the hardware's words."""

from __future__ import annotations

from typing import Any

from tilec.frontend.source import error
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, SHARED, TMEM
from tilec.language.core.memory import alloc_var
from tilec.language.nvidia.mbarriers import alloc_barrier, mbarrier_wait_parity
from tilec.language.nvidia.tensor_memory import issuing
from tilec.language.nvidia.tmem_scales import tcgen05_gemm_blockscaled
from tilec.language.tile.matmul import GemmWarpPolicy, check_annotations, matrix
from tilec.language.tile.scaled_matmul import gemm_with_logical_scales, mma_gemm_blockscaled

__all__ = ["gemm_blockscaled"]

_WHAT = "T.gemm_blockscaled"


def gemm_blockscaled(
    A: Any, B: Any, C: Any, scale_A: Any = None, scale_B: Any = None,
    transpose_A: bool = False, transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square, clear_accum: Any = False,
    *,
    SFA: Any = None, SFB: Any = None, k_start: Any = None,
    sf_a_granularity_k: int | None = None, sf_b_granularity_k: int | None = None,
    mbar: Any = None, use_2cta: bool = False, sf_layout: str | None = None, annotations: Any = None,
) -> None:  # fmt: skip
    """`C += (A * scale_A) @ (B * scale_B)`, complete on return. The scales are (M or N, K / block).

    With `k_start` and the granularities they are packed in words instead, as for `T.mma_gemm_blockscaled`
    or, if `C` is in tensor memory, `T.tcgen05_gemm_blockscaled`. `SFA` and `SFB` are their other names.
    """
    check_annotations(annotations, _WHAT)
    if (scale_A is None) == (SFA is None) or (scale_B is None) == (SFB is None):
        raise error(f"{_WHAT} needs one tile of scales for A and one for B")
    operands = A, B, C, SFA if scale_A is None else scale_A, SFB if scale_B is None else scale_B
    packing: dict[str, Any] = {
        "k_start": k_start,
        "sf_a_granularity_k": sf_a_granularity_k,
        "sf_b_granularity_k": sf_b_granularity_k,
    }
    given = [each is not None for each in packing.values()]
    is_in_tmem = matrix(C, "C", (FRAGMENT, SHARED, TMEM), _WHAT)[0].buffer.space == TMEM
    if not all(given):
        if any(given) or mbar is not None or use_2cta or sf_layout is not None:
            raise error(f"{_WHAT} with packed scales needs all of {', '.join(packing)}")
        gemm_with_logical_scales(*operands, transpose_A, transpose_B, policy, clear_accum)
    elif is_in_tmem:
        if mbar is None:
            raise error(f"{_WHAT} with scales in tensor memory needs `mbar`")
        tcgen05_gemm_blockscaled(
            *operands, transpose_A, transpose_B, clear_accum, mbar=mbar, use_2cta=use_2cta, **packing
        )
        _await_gemms(use_2cta)
    elif use_2cta:
        raise error(f"{_WHAT} with `use_2cta` needs C in tensor memory")
    else:
        mma_gemm_blockscaled(
            *operands, transpose_A, transpose_B, policy, clear_accum, sf_layout=sf_layout, **packing
        )


def _await_gemms(use_2cta: bool) -> None:
    """Waits at a barrier of its own, since other calls may advance the author's."""
    tracer = current()
    kernel = tracer.enclosing(Kind.KERNEL)
    assert kernel is not None
    done, phase = alloc_barrier(1), tracer.within(kernel, lambda: alloc_var("int32"))
    with issuing(_WHAT, use_2cta, done):
        pass
    mbarrier_wait_parity(done, phase.load())
    phase.store(phase.load() ^ 1)
