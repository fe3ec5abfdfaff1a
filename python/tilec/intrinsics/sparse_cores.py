"""Emits one warp's part of a 2:4 sparse gemm as `ldmatrix` and `mma.sp` instructions."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer, Region
from tilec.intrinsics.emitter import Emitter, MicroTile, unrolled
from tilec.intrinsics.tensor_cores import TensorCoreIntrinEmitter
from tilec.layout.distributed import Axis
from tilec.layout.sparsity import ELEMENT_BITS, METADATA_BITS, depth_per_word


class SparseTensorCoreIntrinEmitter(TensorCoreIntrinEmitter):
    """Its steps are twice as deep. The metadata's local buffer has `warp_rows * local_size_e` elements."""

    SPARSE_FACTOR, SPARSE_SELECTOR = 2, 0

    def __init__(
        self, a_dtype: Any = "float16", e_dtype: Any = "uint8", b_dtype: Any = "float16",
        accum_dtype: Any = "float16", a_transposed: bool = False, b_transposed: bool = False,
        e_transposed: bool = False, block_row_warps: int = 2, block_col_warps: int = 2,
        warp_row_tiles: int = 16, warp_col_tiles: int = 16, warp_k: int = 32,
        reduce_k: int = 1, num_elems_per_byte: int = 1, is_m_first: bool | None = False,
        thread_var: Any = None,
    ) -> None:  # fmt: skip
        self.e_dtype, self.e_transposed, self.warp_k = as_dtype(e_dtype), e_transposed, warp_k
        bits, word_bits = as_dtype(a_dtype).bits, self.e_dtype.bits
        # A lane takes 32 bits of one row's metadata, or 16 bits from each of two rows.
        piece_bits = 32 if bits == 8 else 16
        if bits not in ELEMENT_BITS or word_bits not in METADATA_BITS or word_bits > piece_bits:
            raise error(f"the sparse emitter has no form for {a_dtype} with metadata of {e_dtype}")
        super().__init__(
            a_dtype, b_dtype, accum_dtype, a_transposed, b_transposed, block_row_warps, block_col_warps,
            warp_row_tiles, warp_col_tiles, warp_k, reduce_k, num_elems_per_byte, is_m_first, thread_var,
        )  # fmt: skip
        self.e_factor, self.local_size_e = depth_per_word(bits, word_bits), 32 // word_bits
        run, rows, lower_rows = piece_bits // word_bits, Axis(8, 0, 1), Axis(2, 0, 8)
        self.tiles["E"] = (
            MicroTile([lower_rows, Axis(2, 1, run), rows], [Axis(run, 1, 1)])
            if bits == 8
            else MicroTile([Axis(2, 1, run), Axis(2), rows], [Axis(run, 1, 1), lower_rows])
        )

    def _stored(self, matrix: str, k: Any) -> Any:
        return k // self.e_factor if matrix == "E" else super()._stored(matrix, k)

    def _is_k_first(self, matrix: str) -> bool:
        return bool(self.e_transposed) if matrix == "E" else super()._is_k_first(matrix)

    def _load(
        self, matrix: str, slots: Buffer, first: Any, source: Region, start: Any, k: Any, lane: Any
    ) -> None:
        load = Emitter._load if matrix == "E" else TensorCoreIntrinEmitter._load
        load(self, matrix, slots, first, source, start, k, lane)

    def ldmatrix_e(self, E_local_buf: Buffer, E_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads the metadata of the warp's rows for step `ki` of chunk `rk`."""
        self._load_step("E", E_local_buf, E_shared_buf, ki, rk, None)

    def mma_sp(
        self, A_local_buf: Buffer, E_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer,
        k_inner: Any = 0,
    ) -> None:  # fmt: skip
        """Adds one step's product to the sums. `k_inner` is that step, for an operand that is a fragment."""
        with unrolled(self.warp_rows, self.warp_cols) as (i, j):
            metadata = E_local_buf.data, self._first_slot("E", E_local_buf, i, k_inner), self.SPARSE_SELECTOR
            self._multiply(A_local_buf, B_local_buf, C_local_buf, i, j, k_inner, metadata)
