"""Bank conflicts in shared memory.

A warp's access is served one group of lanes at a time, and a group's words could fill each bank once. A bank
gives one 4-byte word in a cycle, to all the lanes that want it. So a group takes as many cycles as its
busiest bank has different words. Vendors differ in which lanes make a group.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tilec.sim.hardware.lanes import Lanes

WORD_BYTES, WIDEST_BYTES = 4, 16


@dataclass(frozen=True, eq=False)
class Banks:
    count: int
    #: Each thread's group, from their numbers, their addresses, the size of a group, and whether they write.
    groups: Callable[[np.ndarray, np.ndarray, int, bool], np.ndarray]

    def cycles(
        self, lanes: Lanes, addresses: np.ndarray, size: int, alignment: int, is_write: bool
    ) -> tuple[int, int]:
        """Those taken, and those lost. A vector is as many instructions as its alignment needs."""
        width = math.gcd(size, alignment, WIDEST_BYTES)
        taken, lost = _cycles(self, lanes, addresses.tobytes(), max(width, WORD_BYTES), is_write)
        return size // width * taken, size // width * lost


# Loops and blocks repeat the same few patterns.
@functools.lru_cache(maxsize=4096)
def _cycles(banks: Banks, lanes: Lanes, addresses: bytes, unit: int, is_write: bool) -> tuple[int, int]:
    # An aligned access takes a run of banks, so two collide in all of theirs or in none.
    runs = banks.count * WORD_BYTES // unit
    places = np.frombuffer(addresses, np.int64) // unit
    groups = banks.groups(lanes.numbers, places, runs, is_write)
    count = int(groups.max()) + 1
    wanted = np.sort(places * count + groups)
    different = wanted[np.append(True, wanted[1:] != wanted[:-1])]
    cycles = np.bincount(different % (runs * count), minlength=runs * count).reshape(runs, count).max(axis=0)
    return int(cycles.sum()), int(cycles.sum() - np.count_nonzero(cycles))
