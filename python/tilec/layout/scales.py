"""The order in which tensor cores take block scales: chunks of 128 rows by 4 scales, of 512 bytes each."""

from __future__ import annotations

from typing import Any

CHUNK_ROWS, CHUNK_SCALES = 128, 4
CHUNK_WORDS = CHUNK_ROWS * CHUNK_SCALES // 4
#: A chunk is this many lines of 16 bytes. Each goes to one lane of tensor memory, where it fills 4 columns.
CHUNK_LINES, CHUNK_COLUMNS = 32, 4


def byte_in_chunk(row: Any, scale: Any) -> Any:
    """Rows that are 32 apart share a line."""
    word = row % CHUNK_LINES * CHUNK_COLUMNS + row // CHUNK_LINES % CHUNK_COLUMNS
    return word * CHUNK_SCALES + scale % CHUNK_SCALES


def chunk_column(band: Any, word: Any, bands: int) -> Any:
    """Where in tensor memory the chunk goes that has rows from `128 * band` and scales from `4 * word`."""
    return (word * bands + band) * CHUNK_COLUMNS
