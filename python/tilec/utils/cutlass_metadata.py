"""The orders in which CUTLASS and PyTorch store the metadata of a 2:4 sparse matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.dtypes import dtype
from tilec.language.tile.layouts import Layout
from tilec.layout.index import flatten
from tilec.math import cdiv
from tilec.runtime.target import determine_target

__all__ = ["make_cutlass_metadata_layout"]

#: Hopper's order has tiles of this many rows, and at most this much of K.
_TILE_ROWS, _MOST_DEPTH = 64, 128


def make_cutlass_metadata_layout(
    buffer: Any, mma_dtype: Any = "float16", arch: str | None = None, block_k: int | None = None
) -> Layout:
    """The layout to give `T.annotate_layout` for metadata that CUTLASS's compressor wrote.

    Args:
        mma_dtype: that of the sparse matrix.
        arch: a compute capability, such as "8.0" or "9.0". By default it is the target's.
        block_k: the depth of the compressor's tiles, which the order depends on from "9.0".
    """
    if len(buffer.shape) != 2:
        raise ValueError(f"metadata is a matrix, but `{buffer.name}` has {len(buffer.shape)} dimensions")
    return Layout(buffer.shape, cutlass_offset(buffer.shape, buffer.dtype, dtype(mma_dtype), arch, block_k))


def metadata_dtype(element: dtype, arch: str | None) -> dtype:
    """The type in which CUTLASS stores the metadata."""
    return dtype("int32" if element.bits == 8 else "int16") if _is_ampere(arch) else dtype("uint8")


def cutlass_offset(
    shape: tuple[Any, ...], word: dtype, element: dtype, arch: str | None, block_k: int | None
) -> Callable[[Any, Any], Any]:
    """The function from the row and column of a word of metadata, or arrays of them, to its position."""
    if word.bits != (expected := metadata_dtype(element, arch)).bits:
        raise ValueError(
            f"CUTLASS's metadata for {element} has {expected.bits} bits here, but this is {word}"
        )
    if _is_ampere(arch):
        return lambda row, column: _ampere_offset(row, column, shape[0], word.bits)
    if block_k is None or block_k <= 0 or block_k % (step := 512 // element.bits):
        raise ValueError(
            f"`block_k` must be a multiple of {512 // element.bits} for {element}, not {block_k}"
        )
    steps = min(block_k, _MOST_DEPTH) // step
    return lambda row, column: _hopper_offset(row, column, shape[0], element.bits, steps)


def _is_ampere(arch: str | None) -> bool:
    return str(arch or determine_target()).removeprefix("sm_").startswith("8")


def _ampere_offset(row: Any, column: Any, rows: Any, word_bits: int) -> Any:
    """Pairs of columns follow each other. In one, the rows that a lane needs are together."""
    pairs = 32 // word_bits
    band = 16 * pairs
    within = flatten((row % 8, row // 16 % pairs, column % 2, row // 8 % 2), (8, pairs, 2, 2))
    return (column // 2 * rows + row // band * band) * 2 + within


def _hopper_offset(row: Any, column: Any, rows: Any, element_bits: int, steps: int) -> Any:
    """Tiles go down the rows first. In one, the bytes that a lane needs for all its steps are together."""
    if element_bits == 8:
        width = 8 * steps
        within = row % _TILE_ROWS * width + column % width
    else:
        run = 32 // element_bits
        width = 2 * run * steps
        digits = (
            row // 16 % 4,
            column // run % 2,
            row % 8,
            column // (2 * run) % steps,
            row // 8 % 2,
            column % run,
        )
        within = flatten(digits, (4, 2, 8, steps, 2, run))
    return (column // width * cdiv(rows, _TILE_ROWS) + row // _TILE_ROWS) * (_TILE_ROWS * width) + within
