"""Bank conflicts in the LDS.

The LDS serves a wave's access one group of lanes at a time, and a group's words could fill each bank once.
A bank gives one 4-byte word in a cycle, to all the lanes that want it. So a group takes as many cycles as
its busiest bank has different words.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from tilec.sim.amd.chips import WAVE
from tilec.sim.lanes import Lanes

_WORD_BYTES, _WIDEST_BYTES = 4, 16

# The groups of a 16-byte read are not runs of lanes. This is the group of each four lanes in half a wave.
_WIDE_READ_GROUPS = {32: (0, 1, 2, 3, 1, 0, 3, 2), 64: (0, 1, 1, 0, 1, 0, 0, 1)}


def count_conflicts(
    banks: int, lanes: Lanes, addresses: np.ndarray, size: int, alignment: int, is_write: bool
) -> int:
    """The cycles beyond one for each group. A vector is as many instructions as its alignment needs."""
    width = math.gcd(size, alignment, _WIDEST_BYTES)
    return size // width * _count(banks, lanes, addresses.tobytes(), width, is_write)


# Loops and blocks repeat the same few patterns.
@functools.lru_cache(maxsize=4096)
def _count(banks: int, lanes: Lanes, addresses: bytes, width: int, is_write: bool) -> int:
    # An aligned access takes a run of banks, so two collide in all of theirs or in none.
    unit = max(width, _WORD_BYTES)
    runs = banks * _WORD_BYTES // unit
    groups = _groups(lanes.numbers, banks, runs, is_scattered=unit == _WIDEST_BYTES and not is_write)
    group, place = np.unique(np.stack([groups, np.frombuffer(addresses, np.int64) // unit]), axis=1)
    cycles = np.zeros((group.max() + 1, runs), np.int64)
    np.add.at(cycles, (group, place % runs), 1)
    return int(np.maximum(cycles.max(axis=1) - 1, 0).sum())


def _groups(threads: np.ndarray, banks: int, lanes_in_group: int, is_scattered: bool) -> np.ndarray:
    if not is_scattered:
        return threads // lanes_in_group
    halves, lanes = np.divmod(threads, WAVE // 2)
    return halves * (WAVE // 2 // lanes_in_group) + np.take(_WIDE_READ_GROUPS[banks], lanes // 4)
