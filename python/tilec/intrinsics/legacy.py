"""The index functions and emitters with the signatures that older TileLang programs use."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer
from tilec.intrinsics import indices
from tilec.intrinsics.tensor_cores import TensorCoreIntrinEmitter
from tilec.language.simt.accumulators import mma_store_index_map
from tilec.layout.shared import panel_bytes_of

__all__ = ["TensorCorePTXMacroGenerator", "get_ldmatrix_offset", "get_swizzle_layout", "mma_store_index_map"]


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any]:
    """The row and column of an element, with the panels side by side."""
    panel, row, column = indices.get_swizzle_layout(row_idx, col_idx, row_size, dtype, swizzle_bytes)
    bits = as_dtype(dtype).bits
    return row, panel * ((swizzle_bytes or panel_bytes_of(row_size * bits)) * 8 // bits) + column


def get_ldmatrix_offset(
    matrix: str, row_idx: Any, col_idx: Any, stride: Any, dtype: Any = "float16", transposed: bool = False
) -> Any:
    """One offset, in a buffer whose rows have `stride` elements."""
    row, column = indices.get_ldmatrix_offset(matrix, row_idx, col_idx, stride, dtype, transposed)
    return row * stride + column


class TensorCorePTXMacroGenerator(TensorCoreIntrinEmitter):
    """Its macros take the generator as their first argument, though they are called on it."""

    def __init__(self, *arguments: Any, threads: int | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        if threads not in (None, self.threads):
            raise error(f"the generator's warps are {self.threads} threads, but `threads` is {threads}")

    @staticmethod
    def LDMATRIX_A(
        inst: TensorCoreIntrinEmitter, A_local_buf: Buffer, A_shared_buf: Any, ki: Any,
        thread_bindings: Any = None, rk: Any = 0,
    ) -> None:  # fmt: skip
        inst.ldmatrix_a(A_local_buf, A_shared_buf, ki, rk, thread_bindings=thread_bindings)

    @staticmethod
    def LDMATRIX_B(
        inst: TensorCoreIntrinEmitter, B_local_buf: Buffer, B_shared_buf: Any, ki: Any,
        thread_bindings: Any = None, rk: Any = 0,
    ) -> None:  # fmt: skip
        inst.ldmatrix_b(B_local_buf, B_shared_buf, ki, rk, thread_bindings=thread_bindings)

    @staticmethod
    def MMA(
        inst: TensorCoreIntrinEmitter, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer
    ) -> None:
        inst.mma(A_local_buf, B_local_buf, C_local_buf)

    @staticmethod
    def STMATRIX(
        inst: TensorCoreIntrinEmitter, C_local_buf: Buffer, C_shared_buf: Any, thread_bindings: Any = None
    ) -> None:
        inst.stmatrix(C_local_buf, C_shared_buf, thread_bindings=thread_bindings)
