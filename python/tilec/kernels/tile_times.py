"""Estimates the nanoseconds that a matrix product takes with given tiles.

The rates are an H100's, fitted so as to rank over a hundred measured pairs of shape and tile. Other GPUs use
them too, with their own number of multiprocessors.
"""

from __future__ import annotations

import math

from tilec.analysis.step_times import SECTOR_BYTES, SumTimes, cache_time
from tilec.dtypes import dtype
from tilec.kernels.machine import Machine
from tilec.kernels.matmul_program import Problem, Tiles
from tilec.math import cdiv

#: In each nanosecond a multiprocessor makes this many products of bytes, and can load this many bytes.
_PRODUCT_RATE, _LOAD_RATE = 6100, 160
#: The bytes that memory delivers in a nanosecond, for each multiprocessor of the GPU.
_MEMORY_RATE = 17
#: From asking for a stage until it is full, while memory is busy.
_LATENCY = 1950
#: How well products overlap loads, and both overlap the reading of memory; see `_overlapped`.
_LOAD_OVERLAP, _MEMORY_OVERLAP = 18, 5
#: The share of the multiprocessors that keeps memory busy, and how much longer it takes for each that lacks.
_ENOUGH_BLOCKS, _IDLE_SHARE = 0.94, 0.11
#: The time to store a byte, and how much longer it is for each further piece that a line is in.
_STORE_TIME, _PIECE_SHARE = 0.015, 0.65
#: For a scheduler to plan how blocks share K.
_PLANNING_TIME = 2500
_LINE_BYTES = 128
#: The most columns of a tile of 128 rows that one warpgroup holds in ping-pong, and that two hold together
#: with the latest product.
_WIDEST_IN_TURN, _WIDEST_PROMOTED = 192, 208


def is_in_pieces(n: int, problem: Problem) -> bool:
    """Whether a tile's product fits in registers only as wgmma computes it, a piece at a time."""
    return problem.promotes and n > _WIDEST_PROMOTED


class Estimate:
    """The times for one call, with `rows` rows of tiles and `count` tiles in all."""

    def __init__(self, M: int, problem: Problem, tiles: Tiles, machine: Machine) -> None:
        self.problem, self.tiles, self.machine = problem, tiles, machine
        self._M, self._size, self._steps = M, dtype(problem.a_dtype).bytes, cdiv(problem.K, tiles.k)
        self.rows = 2 * cdiv(M, 2 * tiles.m) if tiles.is_paired else cdiv(M, tiles.m)
        self.count = self.rows * cdiv(problem.N, tiles.n)
        self.is_aligned = math.gcd(problem.a_stride, problem.b_stride) * self._size % SECTOR_BYTES == 0

    @property
    def total(self) -> float:
        """That of the whole call, less what every launch takes."""
        waves, left = divmod(self.count, self.machine.multiprocessors)
        last, adding = self._last_wave(left) if left else (0, 0)
        working = waves * self.tile(1) + last + self._storing(waves + bool(left))
        return _overlapped(_MEMORY_OVERLAP, working, self._reading()) + adding

    def tile(self, busy: float) -> float:
        """That of a tile's main loop, while this share of the multiprocessors is at work."""
        tiles, problem = self.tiles, self.problem
        k_bytes = self._steps * tiles.k * self._size
        computing = k_bytes * tiles.m * tiles.n / _PRODUCT_RATE
        # Each piece reads A's tile again. With block scales, a narrower tile's strips cost as much.
        computing *= 1.1 if is_in_pieces(tiles.n, problem) and problem.a_scaling != "block" else 1
        # Two neighbours ask the cache only once for an operand that they both load, unless it is not aligned.
        merged = tiles.m / 2 if self.rows == 1 else tiles.n * (self.rows // 2) / self.rows
        asked = tiles.m + tiles.n - (merged if self.is_aligned or tiles.is_paired else 0)
        loading = k_bytes * max((tiles.m + tiles.n) / _LOAD_RATE, busy * cache_time(asked, self.is_aligned))
        return _overlapped(_LOAD_OVERLAP, computing, loading, self._steps * _LATENCY / tiles.stages)

    def _reading(self) -> float:
        processors = self.machine.multiprocessors
        blocks = self.count * (max(processors // self.count, 1) if self.tiles.shares_k else 1)
        size_bytes = (self._M + self.problem.N) * self.problem.K * self._size
        # Fewer blocks have fewer loads in flight.
        lacking = max(_ENOUGH_BLOCKS - blocks / processors, 0)
        return size_bytes / (_MEMORY_RATE * processors) * (1 + _IDLE_SHARE * lacking)

    def _storing(self, waves: int) -> float:
        tiles, problem = self.tiles, self.problem
        row_bytes = tiles.n * dtype(problem.c_dtype).bytes
        pieces = _LINE_BYTES // math.gcd(row_bytes, _LINE_BYTES)
        takes_turns = self.machine.target == "sm_90a" and max(tiles.m, tiles.n) <= _WIDEST_IN_TURN
        # Ping-pong hides all but the last store, though parts of lines still hold up the loads.
        exposed = 1 if takes_turns and not problem.promotes else waves
        return tiles.m * row_bytes * _STORE_TIME * (exposed + waves * _PIECE_SHARE * (pieces - 1))

    def _last_wave(self, left: int) -> tuple[float, float]:
        """The time of the main loops of the tiles that are `left`, and that of adding up their pieces."""
        processors, sums = self.machine.multiprocessors, SumTimes(4 * self.tiles.m * self.tiles.n)
        if not self.tiles.shares_k:
            return self.tile(left / processors), 0

        def adding(equal: int, pieces: int) -> float:
            # In series, the first piece runs on while the others hand their sums over.
            waiting = sums.handover * (1 - (pieces <= sums.most_in_series) / equal)
            return _PLANNING_TIME + waiting + sums.adding(pieces)

        most = min(processors // left, max(self._steps // 3, 1))
        counts = {most, min(most, sums.most_in_series), cdiv(most, 2)}
        plans = [(self.tile(n * left / processors) / n, adding(n, n)) for n in counts]
        if self.machine.has_tma and most < sums.most_in_series and (spare := processors - most * left):
            # The spare blocks each take the ends of several tiles.
            whole, tails = self.tile(1), most * cdiv(left, spare)
            if (tail := (whole - tails * sums.handover) / (tails + 1)) >= sums.handover:
                plans.append(((whole - tail) / most, adding(most, most + 1)))
        return min(plans, key=sum)


def _overlapped(power: float, *times: float) -> float:
    """The time for all at once. The nearer they are, the more each holds the others up."""
    return float(sum(each**power for each in times) ** (1 / power))
