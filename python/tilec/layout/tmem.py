"""Where tensor memory keeps each element of a tile.

Tensor memory is a grid of 32-bit cells, 128 lanes high. A tile is cut into *bands* of 128 rows, which lie
side by side, and a row runs along one lane. If the rows do not divide so, bands are 64 high and use the
first half of every 32 lanes. Two bands of 128 x 3:

    lane 0      (0, 0)    (0, 1)    (0, 2)      (128, 0)  (128, 1)  (128, 2)
    lane 127    (127, 0)  (127, 1)  (127, 2)    (255, 0)  (255, 1)  (255, 2)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilec.layout.index import flatten

LANES, CELL_BITS = 128, 32
#: Each of four neighbouring warps can reach one quarter of the lanes.
QUARTERS = 4
LEAST_ROWS = LANES // 2


@dataclass(frozen=True)
class TmemLayout:
    """Narrow elements share a cell, low bits first, unless the buffer `is_unpacked` as accumulators are."""

    shape: tuple[int, ...]
    element_bits: int
    is_unpacked: bool = False
    #: 2 where a pair of blocks adds to bands of 64 rows, which have their right half in the upper lanes.
    folds: int = 1

    @property
    def band_rows(self) -> int:
        return LEAST_ROWS if self.shape[-2] % LANES else LANES

    @property
    def quarter_rows(self) -> int:
        """How many of a band's rows one warp reaches."""
        return self.band_rows * self.folds // QUARTERS

    @property
    def per_cell(self) -> int:
        return 1 if self.is_unpacked else CELL_BITS // self.element_bits

    @property
    def columns(self) -> int:
        """The distance from one stage of a buffer to the next."""
        return math.prod(self.shape) // self.band_rows // self.per_cell // self.folds

    def cell(self, coordinates: Sequence[Any]) -> tuple[Any, Any]:
        """The lane and column of an element."""
        *outer, row, column = coordinates
        height, quarter, width = self.band_rows, self.quarter_rows, self.shape[-1] // self.folds
        extents = (*self.shape[:-2], self.shape[-2] // height, width // self.per_cell)
        lane = row % height // quarter * (LANES // QUARTERS) + row % quarter
        if self.folds > 1:
            lane, column = lane + column // width * height, column % width
        return lane, flatten((*outer, row // height, column // self.per_cell), extents)
