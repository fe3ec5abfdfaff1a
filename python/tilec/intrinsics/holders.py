"""The lane and the register slot that hold each element of one instruction's operand, by TileLang's names.

In a name, `sr` says that the indices are M or N and then K, and `rs` that K comes first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Holder = Callable[[Any, Any], tuple[Any, Any]]


def _mma(matrix: str, per_word: int) -> Holder:
    """A tile has two pieces of 8 rows by two of 4 words. A's go down first, and B's along K."""

    def holder(i: Any, j: Any) -> tuple[Any, Any]:
        down, along_k = i // 8, j // (4 * per_word)
        piece = 2 * along_k + down if matrix == "a" else 2 * down + along_k
        return 4 * (i % 8) + j // per_word % 4, piece * per_word + j % per_word

    return holder


def _mfma(rows: int, per_lane: int) -> Holder:
    return lambda i, j: (i + rows * (j // per_lane), j % per_lane)


def _k_first(holder: Holder) -> Holder:
    return lambda i, j: holder(j, i)


def _by_name() -> dict[str, Holder]:
    holders = {}
    for per_word in (1, 2, 4):
        for matrix in "ab":
            shape, own, holder = f"shared_16x{8 * per_word}", f"32x{4 * per_word}", _mma(matrix, per_word)
            holders[f"{shape}_to_mma_{matrix}_{own}_layout"] = holder
            holders[f"{shape}_to_mma_{own}_layout_sr_{matrix}"] = holder
            holders[f"{shape}_to_mma_{own}_layout_rs_{matrix}"] = _k_first(holder)
    for rows, per_lane in ((16, 1), (16, 4), (16, 8), (16, 16), (32, 16)):
        name = f"shared_{rows}x{64 // rows * per_lane}_to_local_64x{per_lane}_layout"
        holders[f"{name}_A"], holders[f"{name}_B"] = (holder := _mfma(rows, per_lane)), _k_first(holder)
    holders["shared_4x16_to_local_64x1_layout_B"] = holders.pop("shared_16x4_to_local_64x1_layout_B")
    # This one alone has N first.
    holders["shared_16x64_to_local_64x16_layout_B"] = _mfma(16, 16)
    return holders


globals().update(_HOLDERS := _by_name())
__all__ = sorted(_HOLDERS)
