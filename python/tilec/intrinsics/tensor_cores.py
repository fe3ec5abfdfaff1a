"""Emits one warp's part of a gemm as `ldmatrix` and `mma.sync` instructions."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer, Pointer, Region
from tilec.intrinsics.emitter import Emitter, MicroTile, unrolled
from tilec.intrinsics.indices import get_mma_micro_size
from tilec.ir.buffers import SHARED
from tilec.language.simt.warp_instructions import emit_mma, ptx_ldmatrix
from tilec.language.tile.layouts import Fragment
from tilec.layout.distributed import Axis

#: Every matrix is made of pieces of this many rows, each shared by this many lanes.
_ROWS, _QUAD = 8, 4
#: What one `ldmatrix` can load.
_MOST_MATRICES = 4


class TensorCoreIntrinEmitter(Emitter):
    """Each of `block_row_warps` x `block_col_warps` warps sums `warp_row_tiles` x `warp_col_tiles` elements.

    Its local buffers have `warp_rows * local_size_a`, `warp_cols * local_size_b` and
    `warp_rows * warp_cols * local_size_out` elements.
    """

    WARP_SIZE = 32

    def __init__(
        self, a_dtype: Any = "float16", b_dtype: Any = "float16", accum_dtype: Any = "float16",
        a_transposed: bool = False, b_transposed: bool = False,
        block_row_warps: int = 2, block_col_warps: int = 2,
        warp_row_tiles: int = 16, warp_col_tiles: int = 16, chunk: int = 16,
        reduce_k: int = 1, num_elems_per_byte: int = 1, is_m_first: bool | None = False,
        thread_var: Any = None,
    ) -> None:  # fmt: skip
        (m, n, k), word = get_mma_micro_size(a_dtype), max(32 // as_dtype(a_dtype).bits, 1)
        if as_dtype(a_dtype).bits != as_dtype(b_dtype).bits:
            raise error(f"mma.sync multiplies types of one width, but got {a_dtype} and {b_dtype}")
        n = n if warp_col_tiles % n == 0 else _ROWS
        k = self.SPARSE_FACTOR * (k if chunk % k == 0 or self.SPARSE_FACTOR > 1 else _QUAD * word)
        super().__init__(
            (a_dtype, b_dtype, accum_dtype), (a_transposed, b_transposed), (block_row_warps, block_col_warps),
            (warp_row_tiles, warp_col_tiles, chunk), (m, n, k), reduce_k, is_m_first, thread_var,
        )  # fmt: skip
        self.num_elems_per_byte, self.mma_prefix = num_elems_per_byte, f"m{m}n{_ROWS}k{k}"
        lanes, in_word = [Axis(_QUAD, 1, word), Axis(_ROWS, 0, 1)], Axis(word, 1, 1)
        down, along_k = Axis(m // _ROWS, 0, _ROWS), Axis(k // (_QUAD * word), 1, _QUAD * word)
        self.tiles = {
            "A": MicroTile(
                lanes, [in_word, down, along_k._replace(radix=along_k.radix // self.SPARSE_FACTOR)]
            ),
            "B": MicroTile(lanes, [in_word, along_k, Axis(n // _ROWS, 0, _ROWS)]),
            "C": MicroTile([Axis(_QUAD, 1, 2), lanes[1]], [Axis(2, 1, 1), down, Axis(n // _ROWS, 1, _ROWS)]),
        }

    def _load(
        self, matrix: str, slots: Buffer, first: Any, source: Region, start: Any, k: Any, lane: Any
    ) -> None:
        micro, bits, transposes = self.tiles[matrix], self.a_dtype.bits, self._is_k_first(matrix)
        is_plain = source.buffer.space == SHARED and source.dtype == slots.dtype and slots.dtype.bits == bits
        if not is_plain or bits > 32 or (transposes and bits != 16):
            return super()._load(matrix, slots, first, source, start, k, lane)
        # Each word of the lane's slots is one matrix, whose rows come from eight lanes.
        word = micro.slots[0].radix
        count = min(micro.size // word, _MOST_MATRICES)
        for slot in range(0, micro.size, count * word):
            along, depth = micro.element(0, slot + lane // _ROWS * word)
            along, depth = (along, depth + lane % _ROWS) if transposes else (along + lane % _ROWS, depth)
            row = Pointer(source.buffer, tuple(self._place(matrix, source, start + along, k + depth)))
            ptx_ldmatrix(transposes, count, row, slots.access_ptr(offset=first + slot))

    def mma(self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer, k_inner: Any = 0) -> None:
        """Adds one step's product to the sums. `k_inner` is that step, for an operand that is a fragment."""
        with unrolled(self.warp_rows, self.warp_cols) as (i, j):
            self.mma_atom(A_local_buf, B_local_buf, C_local_buf, i, j, k_inner)

    def mma_atom(
        self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer,
        inst_m_idx: Any, inst_n_idx: Any, k_inner: Any = 0,
    ) -> None:  # fmt: skip
        """The same for one micro tile."""
        self._multiply(A_local_buf, B_local_buf, C_local_buf, inst_m_idx, inst_n_idx, k_inner)

    def _multiply(
        self, A_local_buf: Buffer, B_local_buf: Buffer, C_local_buf: Buffer,
        inst_m_idx: Any, inst_n_idx: Any, k_inner: Any, sparsity: tuple[Any, Any, int] | None = None,
    ) -> None:  # fmt: skip
        a = self._first_slot("A", A_local_buf, inst_m_idx, k_inner)
        b = self._first_slot("B", B_local_buf, inst_n_idx, k_inner)
        c = (inst_m_idx * self.warp_cols + inst_n_idx) * self.local_size_out
        halves = self.micro_size_y // _ROWS
        for half in range(halves):
            places = (
                (A_local_buf.data, a),
                (B_local_buf.data, b + half * self.local_size_b // halves),
                (C_local_buf.data, c + half * self.local_size_out // halves),
            )
            dtypes = self.a_dtype, self.b_dtype, self.accum_dtype
            emit_mma(self.mma_prefix, dtypes, places, rounds=True, sparsity=sparsity)

    def make_mma_load_layout(self, local_buf: Buffer, matrix: str = "A") -> Fragment:
        """The layout in which `mma` takes the block's whole tile of A or B as a fragment."""
        return self._load_layout(local_buf, matrix)

    def make_mma_store_layout(self, local_buf: Buffer) -> Fragment:
        return self._store_layout(local_buf)
