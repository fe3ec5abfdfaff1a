"""The lanes of a wave that the LDS serves together."""

from __future__ import annotations

import functools

import numpy as np

from tilec.sim.amd.chips import WAVE
from tilec.sim.hardware.banks import WIDEST_BYTES, WORD_BYTES, Banks

# The groups of a 16-byte read are not runs of lanes. This is the group of each four lanes in half a wave.
_WIDE_READ_GROUPS = {32: (0, 1, 2, 3, 1, 0, 3, 2), 64: (0, 1, 1, 0, 1, 0, 0, 1)}


@functools.cache
def banks_of(count: int) -> Banks:
    def groups(threads: np.ndarray, places: np.ndarray, size: int, is_write: bool) -> np.ndarray:
        if is_write or size != count * WORD_BYTES // WIDEST_BYTES:
            return threads // size
        halves, lanes = np.divmod(threads, WAVE // 2)
        return halves * (WAVE // 2 // size) + np.take(_WIDE_READ_GROUPS[count], lanes // 4)

    return Banks(count, groups)
