"""Emits one wave's part of a gemm as MFMA instructions.

B is the instruction's first operand. That transposes the result, so that a lane's sums lie along a row of C.
"""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error, unsupported
from tilec.frontend.tracing.buffers import Buffer
from tilec.intrinsics.emitter import Emitter, MicroTile, unrolled
from tilec.language.simt.warp_instructions import tvm_mfma
from tilec.language.tile.layouts import Fragment
from tilec.layout.distributed import Axis


class MatrixCoreIntrinEmitter(Emitter):
    """Like `TensorCoreIntrinEmitter`, for waves of 64 lanes.

    One load brings `k_pack` instructions' operands, so the local buffers of A and B are that much longer.
    """

    WARP_SIZE = 64

    def __init__(
        self, a_dtype: Any = "float16", b_dtype: Any = "float16", accum_dtype: Any = "float32",
        a_transposed: bool = False, b_transposed: bool = False,
        block_row_warps: int = 2, block_col_warps: int = 2,
        warp_row_tiles: int = 16, warp_col_tiles: int = 16, chunk: int = 16,
        reduce_k: int = 1, num_elems_per_byte: int = 1, k_pack: int | None = None,
        is_m_first: bool | None = False, b_preshuffle: bool | None = False, thread_var: Any = None,
        target: Any = None, mfma_shape: tuple[int, int, int] | None = None,
    ) -> None:  # fmt: skip
        bits, self.k_pack = as_dtype(a_dtype).bits, k_pack or 1
        m, n, k = mfma_shape or (16, 16, {8: 32, 16: 16}.get(bits, 4))
        if b_preshuffle:
            raise unsupported("the emitter takes B as a plain matrix, not shuffled beforehand")
        if m != n or m not in (16, 32) or m * k % self.WARP_SIZE:
            raise error(f"an MFMA is 16x16 or 32x32, with whole elements in each lane, but got {m}x{n}x{k}")
        if chunk % (k * self.k_pack):
            raise error(f"`chunk` must be a multiple of {k} times `k_pack`, but is {chunk}")
        super().__init__(
            (a_dtype, b_dtype, accum_dtype), (a_transposed, b_transposed), (block_row_warps, block_col_warps),
            (warp_row_tiles, warp_col_tiles, chunk), (m, n, k), reduce_k, is_m_first, thread_var,
        )  # fmt: skip
        self.num_elems_per_byte = num_elems_per_byte
        self.mfma_suffix = f"{self.accum_dtype.mlir}_{m}x{n}x{k}_{self.a_dtype.mlir.lower()}"
        # The lanes of one row are interleaved along it. Any order along K will do, if A and B agree on it.
        row_lanes = self.WARP_SIZE // m
        inputs, run = self.local_size_a * self.k_pack, 1 if bits == 64 else 4
        operand = MicroTile([Axis(m, 0, 1), Axis(row_lanes, 1, inputs)], [Axis(inputs, 1, 1)])
        sums = [Axis(run, 1, 1), Axis(self.local_size_out // run, 1, row_lanes * run)]
        self.tiles = {
            "A": operand,
            "B": operand,
            "C": MicroTile([Axis(m, 0, 1), Axis(row_lanes, 1, run)], sums),
        }

    def _step_k(self) -> int:
        return self.micro_size_k * self.k_pack

    def mfma(self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Any = 0) -> None:
        inputs = self.local_size_a
        types = (self.b_dtype.with_lanes(inputs), self.a_dtype.with_lanes(inputs))
        with unrolled(self.k_pack, self.warp_rows, self.warp_cols) as (part, i, j):
            tvm_mfma(
                self.mfma_suffix, "row", "row", *types, self.accum_dtype.with_lanes(self.local_size_out),
                B_local_buf.data, self._first_slot("B", B_local_buf, j, k_inner) // inputs + part,
                A_local_buf.data, self._first_slot("A", A_local_buf, i, k_inner) // inputs + part,
                C_local_buf.data, i * self.warp_cols + j,
            )  # fmt: skip

    def make_mfma_load_layout(self, local_buf: Buffer, matrix: str = "A") -> Fragment:
        return self._load_layout(local_buf, matrix)

    def make_mfma_store_layout(self, local_buf: Buffer) -> Fragment:
        return self._store_layout(local_buf)
