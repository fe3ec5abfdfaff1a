"""Where shared memory keeps each element of a tile."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilec.layout.index import flatten

#: A swizzle moves chunks of this many bytes, and leaves the bytes within one in order.
CHUNK_BYTES = 16
#: A swizzle repeats after this many rows.
PERIOD_ROWS = 8
#: The bytes that one pass over all the banks covers, and so the widest useful panel.
LINE_BYTES = 128


@dataclass(frozen=True)
class SharedLayout:
    """Row-major, or with `panel_bytes` as `#tile.swizzled` describes."""

    shape: tuple[int, ...]
    element_bits: int
    panel_bytes: int | None = None

    @property
    def panel_columns(self) -> int:
        return self.panel_bytes * 8 // self.element_bits if self.panel_bytes else self.shape[-1]

    @property
    def panel_rows(self) -> int:
        return round_up(self.shape[-2], PERIOD_ROWS)

    @property
    def alignment_bytes(self) -> int:
        return max(LINE_BYTES, PERIOD_ROWS * (self.panel_bytes or 0))

    @property
    def size_bytes(self) -> int:
        """The distance from one stage of a buffer to the next."""
        shape = (*self.shape[:-2], self.panel_rows, self.shape[-1]) if self.panel_bytes else self.shape
        return round_up(round_up(math.prod(shape) * self.element_bits, 8) // 8, self.alignment_bytes)

    def offset(self, coordinates: Sequence[Any], swizzle: bool = True) -> Any:
        """The element's position, in elements. Hardware that swizzles by itself takes `swizzle=False`."""
        if not self.panel_bytes:
            return flatten(coordinates, self.shape)
        *outer, row, column = coordinates
        width = self.panel_columns
        panel, column = column // width, column % width
        if swizzle:
            chunk = CHUNK_BYTES * 8 // self.element_bits
            phase = row // (LINE_BYTES // self.panel_bytes) % (self.panel_bytes // CHUNK_BYTES)
            column = ((column // chunk) ^ phase) * chunk + column % chunk
        shape = (*self.shape[:-2], self.shape[-1] // width, self.panel_rows, width)
        return flatten((*outer, panel, row, column), shape)


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
