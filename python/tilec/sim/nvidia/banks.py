"""The lanes of a warp that shared memory serves together.

A group is a run of lanes: the whole warp for up to 4 bytes each, half of it for 8, and a quarter for 16. The
eight lanes that give the rows of a matrix to `ldmatrix` or `stmatrix` are such a quarter. TMA and
wgmma do not go through the lanes, and are not counted.

A read's groups are twice as long if, throughout the warp, lanes that are 1 apart want the same bytes, or
lanes that are 2 apart do. NVIDIA does not document this; an H100's counters show it.
"""

from __future__ import annotations

import numpy as np

from tilec.sim.hardware.banks import Banks

_WARP = 32


def _groups(threads: np.ndarray, places: np.ndarray, size: int, is_write: bool) -> np.ndarray:
    groups = threads // size
    if is_write or size == _WARP:
        return groups
    is_paired = _is_paired(threads, places, 1) | _is_paired(threads, places, 2)
    return np.where(is_paired, groups & ~1, groups)


def _is_paired(threads: np.ndarray, places: np.ndarray, distance: int) -> np.ndarray:
    """For each thread, whether no two active lanes of its warp differ that are partners at `distance`."""
    partners = np.minimum(np.searchsorted(threads, threads ^ distance), len(threads) - 1)
    differs = (threads[partners] == threads ^ distance) & (places[partners] != places)
    return ~np.isin(threads // _WARP, threads[differs] // _WARP)


BANKS = Banks(32, _groups)
