"""Maps lanes and registers to the elements of `ldmatrix`, `mma.sync` and MFMA, on numbers or expressions."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.language.tile.layouts import Layout, make_linear_layout, make_swizzled_layout
from tilec.layout.shared import CHUNK_BYTES, PANEL_BYTES, panel_bytes_of, swizzled


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int | None = None
) -> tuple[Any, Any, Any]:
    """The panel, row and column at which a swizzled buffer keeps an element. See `#tile.swizzled`."""
    bits = as_dtype(dtype).bits
    panel_bytes = swizzle_bytes or panel_bytes_of(row_size * bits)
    if panel_bytes not in PANEL_BYTES or row_size * bits % (8 * panel_bytes):
        raise error(
            f"a swizzle cuts rows into panels of {', '.join(map(str, PANEL_BYTES))} bytes, but a row of "
            f"{row_size} {dtype} is not a multiple of {swizzle_bytes or CHUNK_BYTES}"
        )
    return swizzled(row_idx, col_idx, bits, panel_bytes)


def make_mma_swizzle_layout(shared_buf: Any, is_smooth: bool = False) -> Layout:
    """A layout that `ldmatrix` reads without bank conflicts; or row-major, if the rows are in its order."""
    return (make_linear_layout if is_smooth else make_swizzled_layout)(shared_buf)


def make_mfma_swizzle_layout(shared_buf: Any, vecSize: int | None = None) -> Layout:
    return make_swizzled_layout(shared_buf)


def get_ldmatrix_offset(
    matrix: str,
    row_idx: Any,
    col_idx: Any,
    stride: Any = None,
    dtype: Any = "float16",
    transposed: bool = False,
) -> tuple[Any, Any]:
    """The row and column of element `col_idx` of the 16 bytes that lane `row_idx` gives to `ldmatrix.x4`.

    The tile is 16 rows of 32 bytes. Its four matrices go down and then across, as A is [M, K] and B is
    [K, N]; or across and then down, as they are when `transposed`.
    """
    length = 8 * CHUNK_BYTES // as_dtype(dtype).bits
    if matrix not in ("A", "B"):
        raise error(f'`matrix` must be "A" or "B", but is {matrix!r}')
    if length != 8 and transposed != (matrix == "B"):
        raise error(f"ldmatrix transposes only 16-bit types, so with {dtype} A must be [M, K] and B [N, K]")
    first, second = row_idx // 8 % 2, row_idx // 16
    down, across = (second, first) if transposed else (first, second)
    return down * 8 + row_idx % 8, across * length + col_idx % length


def mfma_store_index_map(thread_id: Any, local_id: Any) -> tuple[Any, Any]:
    """The row and column that a lane's slot holds in a 16x16 accumulator, when B was the first operand."""
    return thread_id % 16, thread_id // 16 * 4 + local_id


def get_mma_micro_size(dtype: Any) -> tuple[int, int, int]:
    """M, N and K of one step of `TensorCoreIntrinEmitter`."""
    bits = as_dtype(dtype).bits
    return (8, 8, 4) if bits == 64 else (16, 16, 256 // bits)
