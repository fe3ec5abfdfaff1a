"""Where registers and matrices lie in tensor memory (PTX ISA 9.7.16.2.3 and 9.7.16.10.5).

The lanes form four *quarters*. Each is reached by one warp of a warpgroup, and has its own tensor core,
which sees no other quarter. So what several cores need, such as B's scales, must be in each.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

LANES, COLUMNS, QUARTER = 128, 512, 32


@functools.cache
def register_cells(shape: str, count: int, is_packed: bool, split: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the column of thread `t`'s register `r`, at `[t, r]`, from the instruction's address.

    A packed register has the low halves of that cell and of the next column's.
    """
    t, r = np.indices((32, count))
    lane, column = {
        "32x32b": (t, r),
        "16x64b": (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r),
        "16x128b": (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4),
        "16x256b": (t // 4 + r // 2 % 2 * 8, t % 4 * 2 + r % 2 + r // 4 * 8),
        "16x32bx2": (t % 16, r),
    }[shape]
    return lane, column * (1 + is_packed) + t // 16 * split


class DataPath(NamedTuple):
    """The rows and the columns of a block's part of D that each quarter has, in its lanes and columns.

    A in tensor memory has the same rows in the same lanes.
    """

    rows: np.ndarray
    columns: np.ndarray


@functools.cache
def data_path(m: int, n: int, group: int) -> DataPath:
    rows, columns = np.arange(m // group), np.arange(n)
    if (m, group) == (128, 2):
        return DataPath(np.tile(rows.reshape(2, -1), (2, 1)), columns.reshape(2, -1).repeat(2, axis=0))
    return DataPath(rows.reshape(4, -1), columns[None])


def scale_cells(indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the column where each quarter finds the scales for its row of `indices`.

    These are a block's rows for A, and for B the quarter's own columns, counted from zero.
    """
    return np.arange(0, LANES, QUARTER)[:, None] + indices % QUARTER, indices // QUARTER
