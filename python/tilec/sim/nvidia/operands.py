"""Reads an operand of wgmma or `tcgen05.mma` from shared memory, as its matrix descriptor lays it out."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.hardware.memory import SHARED_BASE, SharedMemory
from tilec.sim.nvidia.swizzle import CHUNK_BYTES, swizzle

#: The start address, the two strides and the base offset, which Hopper and Blackwell put in the same bits.
COMMON_FIELDS = 0x3FFF | 0x3FFF << 16 | 0x3FFF << 32 | 7 << 49


class Placement(NamedTuple):
    #: The address of each 16 bytes. A row is an M or N index, or a K index if the matrix is transposed.
    chunks: np.ndarray
    start: int
    stop: int


@functools.lru_cache(maxsize=4096)
def place(
    descriptor: int, rows: int, row_bytes: int, is_transposed: bool, width: int, atom: int = CHUNK_BYTES
) -> Placement:
    """`width` and `atom` are the bytes of the descriptor's swizzle."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    row, byte = np.arange(rows)[:, None], np.arange(0, row_bytes, CHUNK_BYTES)
    if not width:
        down, across = (leading, stride) if is_transposed else (stride, leading)
        addresses = start + row % 8 * CHUNK_BYTES + row // 8 * down + byte // CHUNK_BYTES * across
    else:
        phase, period = descriptor >> 49 & 7, 128 // atom
        if not is_transposed and row_bytes > width:
            raise SimulationError(
                f"an operand's {row_bytes} bytes along K do not fit in a swizzle of {width}"
            )
        within = byte % width + byte // width * leading
        addresses = start + row % period * width + row // period * stride + within
        addresses = swizzle(addresses - 128 * phase, width, atom) + 128 * phase
    return Placement(addresses, int(addresses.min()), int(addresses.max()) + CHUNK_BYTES)


class Operand:
    """A matrix in shared memory, as it was when the instruction `reader` issued."""

    def __init__(self, reader: str, shared: SharedMemory, placement: Placement) -> None:
        self.chunks, start, stop = placement
        if start < SHARED_BASE or stop > shared.end:
            first, last, size = start - SHARED_BASE, stop - SHARED_BASE - 1, shared.end - SHARED_BASE
            raise SimulationError(
                f"out of bounds: {reader} reads {shared.name_at(start)} from shared byte {first} to {last}, "
                f"but the block has {size}"
            )
        self._reader, self._shared, self._writes = reader, shared, shared.writes

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """The bytes of each row. The sanitizer has to hear of the read first, as it may fill in garbage."""
        return self._read()

    def _read(self) -> np.ndarray:
        return self._shared.read(self.chunks, CHUNK_BYTES, CHUNK_BYTES).reshape(len(self.chunks), -1)

    def change(self) -> str | None:
        """The fault, if it is not the same now."""
        if self._shared.writes == self._writes or self._read().tobytes() == self.rows.tobytes():
            return None
        return f"{self._shared.name_at(self.chunks[0, 0])} changes while this {self._reader} is reading it"
