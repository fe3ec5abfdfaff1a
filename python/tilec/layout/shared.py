"""Maps an element's coordinates to its offset in shared memory: row-major, swizzled, or by a formula.

A swizzled buffer is cut into panels of 16 to 128 bytes. Within a panel, the position of each chunk is xor-ed
with bits of its row number, so that the chunks of one column fall in different banks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tilec.layout.index import Index, Variable, flatten

#: A swizzle moves chunks of this many bytes, and leaves the bytes within one in order.
CHUNK_BYTES = 16
#: One swizzle moves chunks of this size instead, in panels of 128 bytes.
WIDE_CHUNK_BYTES = 32
#: A swizzle repeats after this many rows.
PERIOD_ROWS = 8
#: The bytes that one pass over all the banks covers, and so the widest useful panel.
LINE_BYTES = 128
PANEL_BYTES = (16, 32, 64, 128)


class Swizzle(NamedTuple):
    """See `#tile.swizzled`."""

    panel_bytes: int
    chunk_bytes: int = CHUNK_BYTES
    #: Each 16 elements of 4 bits fill the first half of a chunk, so they take as much room as bytes do.
    is_padded: bool = False


@dataclass(frozen=True, eq=False)
class Mapped:
    """See `#tile.mapped`. The source of each variable in `offset` is the number of a dimension."""

    offset: Index
    size: int

    @classmethod
    def row_major(cls, shape: Sequence[int]) -> Mapped:
        indices = [Index.of(Variable(dim, 0, extent - 1)) for dim, extent in enumerate(shape)]
        return cls(Index.of(flatten(indices, shape)), math.prod(shape))

    def offset_of(self, coordinates: Sequence[Any]) -> Any:
        return self.offset.evaluate(lambda variable: coordinates[variable.source])


@dataclass(frozen=True)
class SharedLayout:
    """Row-major, or with `panel_bytes` as `#tile.swizzled` describes, or `mapped`."""

    shape: tuple[int, ...]
    element_bits: int
    panel_bytes: int | None = None
    chunk_bytes: int = CHUNK_BYTES
    mapped: Mapped | None = None
    is_padded: bool = False

    @property
    def pitch_bits(self) -> int:
        """The room that an element takes, with its share of any padding."""
        return 8 if self.is_padded else self.element_bits

    @property
    def is_row_major(self) -> bool:
        """Whether every element is at its row-major offset, however the layout is written."""
        grid = np.indices(self.shape, sparse=True)
        return bool(np.all(self.offset(grid) == flatten(grid, self.shape)))

    @property
    def panel_columns(self) -> int:
        return self.panel_bytes * 8 // self.pitch_bits if self.panel_bytes else self.shape[-1]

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
        count = self.mapped.size if self.mapped else math.prod(shape)
        return round_up(round_up(count * self.pitch_bits, 8) // 8, self.alignment_bytes)

    def offset(self, coordinates: Sequence[Any], swizzle: bool = True) -> Any:
        """The element's position, in elements. Hardware that swizzles by itself takes `swizzle=False`."""
        if self.mapped:
            return self.mapped.offset_of(coordinates)
        if not self.panel_bytes:
            return flatten(coordinates, self.shape)
        *outer, row, column = coordinates
        width = self.panel_columns
        place = (
            swizzled(row, column, self.pitch_bits, self.panel_bytes, self.chunk_bytes)
            if swizzle
            else (column // width, row, column % width)
        )
        shape = (*self.shape[:-2], self.shape[-1] // width, self.panel_rows, width)
        offset = flatten((*outer, *place), shape)
        return 2 * offset - column % CHUNK_BYTES if self.is_padded else offset


def swizzled(
    row: Any, column: Any, element_bits: int, panel_bytes: int, chunk_bytes: int = CHUNK_BYTES
) -> tuple[Any, Any, Any]:
    """An element's panel, and its row and column there."""
    width, chunk = panel_bytes * 8 // element_bits, chunk_bytes * 8 // element_bits
    phase = row // (LINE_BYTES // panel_bytes) % (panel_bytes // chunk_bytes)
    return column // width, row, ((column % width // chunk) ^ phase) * chunk + column % width % chunk


def panel_bytes_of(row_bits: int) -> int:
    """The widest panel that divides a row. It may be too narrow to swizzle."""
    return math.gcd(row_bits, 8 * LINE_BYTES) // 8


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit
