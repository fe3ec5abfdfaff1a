"""Chooses the tiles of a matrix product, by estimating how long each that fits would take.

The rates are an H100's, fitted to the times of some 600 pairs of shape and tile. Other GPUs use them too,
with their own shared memory and number of multiprocessors.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator

from tilec.analysis.step_times import SumTimes
from tilec.dtypes import dtype
from tilec.kernels.machine import Machine
from tilec.kernels.matmul_program import SCALE_BLOCK, Problem, Tiles
from tilec.math import cdiv, next_power_of_2

#: In each nanosecond a multiprocessor makes this many products of bytes, and can load this many bytes.
_PRODUCT_RATE, _LOAD_RATE = 6600, 150
#: The bytes that the L2 cache and memory deliver in a nanosecond, for each multiprocessor of the GPU.
_CACHE_RATE, _MEMORY_RATE = 61, 21
#: The nanoseconds from asking for a stage until it is full, while memory is busy.
_LATENCY = 1400
#: How well products overlap loads, and both overlap the reading of memory; see `_overlapped`.
_LOAD_OVERLAP, _MEMORY_OVERLAP = 14, 6
#: How much longer memory would take with all the multiprocessors idle but one.
_IDLE_SHARE = 0.08
#: The nanoseconds that storing a byte takes, and how much longer for each further piece that a line is in.
_STORE_TIME, _PIECE_SHARE = 0.009, 0.4
#: The nanoseconds that a scheduler takes to plan how blocks share K.
_PLANNING_TIME = 1200
#: Multicast pays from this many waves, of tiles that take this many nanoseconds.
_PAIRED_WAVES, _PAIRED_TIME = 4, 40_000
#: The most columns that one warpgroup can hold, of a tile of 128 rows that it takes in its turn.
_WIDEST_IN_TURN = 192

#: The rows that a matrix instruction takes, and the threads that run it.
ROWS, THREADS = 64, 128
#: A step along K is at least a cache line. Beyond the most, a longer one gains nothing.
_LINE_BYTES, _MOST_K_BYTES = 128, 512
#: Fewer stages than this leave the multiprocessor waiting for memory. More than the most gain nothing.
_ENOUGH_STAGES, _MOST_STAGES = 5, 8
#: Shared memory for barriers and alignment.
SPARE_BYTES, _BARRIER_BYTES = 1024, 384
#: A TMA store stages each row of the result in two buffers of 128 bytes.
_STAGING_BYTES = 256
#: The widest tile whose sums and latest product fit in registers together.
_WIDEST_PROMOTED = 208
#: With more rows of tiles than this, some would come to B after it has left the cache.
_STREAMING_ROWS = 4
#: The fewest rows of a swapped tile with two warpgroups. With fewer they wait for shared memory.
_LEAST_SWAPPED = 136
#: The fewest columns of a tile that may share a block scale.
_LEAST_STRIP = 32


def choose_tiles(M: int, problem: Problem, machine: Machine) -> Tiles:
    return min(candidates(M, problem, machine), key=lambda tiles: nanoseconds(M, problem, tiles, machine))


def candidates(M: int, problem: Problem, machine: Machine) -> Iterator[Tiles]:
    """Each shape that fits, with whole tiles and with blocks that share K."""
    for shape in _shapes(M, problem, machine):
        if (tiles := _with_pipeline(*shape, problem, machine)) is None:
            continue
        rows, waves = cdiv(M, tiles.m), _count(M, problem, tiles) / machine.multiprocessors
        is_long = waves >= _PAIRED_WAVES and _tile_time(M, problem, tiles, machine, 1) >= _PAIRED_TIME
        tiles = dataclasses.replace(
            tiles,
            # The blocks that share a tile of B then run at the same time.
            streams_b=rows <= _STREAMING_ROWS,
            has_waves=waves > 1,
            is_paired=is_long
            and rows % 2 == 0
            and not tiles.is_swapped
            and machine.target == "sm_90a"
            and not problem.promotes,
        )
        yield tiles
        if waves % 1 and (waves <= 0.5 or machine.has_tma):
            yield dataclasses.replace(tiles, shares_k=True)


def _shapes(M: int, problem: Problem, machine: Machine) -> Iterator[tuple[int, int, bool]]:
    """Rows, columns, and whether to swap them."""
    if M <= ROWS // 2:
        yield max(next_power_of_2(M), 8), ROWS, True
        return
    for m, n in itertools.product((ROWS, 2 * ROWS), range(16, 257, 16)):
        # Block scales need registers too: some for each strip of columns.
        has_room = problem.a_scaling != "block" or n % _LEAST_STRIP == 0
        if n <= 2 * m and has_room and (machine.target == "sm_90a" or not _is_in_pieces(n, problem)):
            yield m, n, False
    if machine.target == "sm_90a" and not problem.promotes:
        # Swapped, the rows can be divided evenly among any number of tiles.
        yield from ((m, 2 * ROWS, True) for m in range(_LEAST_SWAPPED, 4 * ROWS, 8))


def _is_in_pieces(n: int, problem: Problem) -> bool:
    """Whether a tile's product fits in registers only as wgmma computes it, a piece at a time."""
    return problem.promotes and n > _WIDEST_PROMOTED


def _with_pipeline(m: int, n: int, is_swapped: bool, problem: Problem, machine: Machine) -> Tiles | None:
    """The deepest step that leaves enough stages, or else the shallowest. None if two do not fit."""
    size, rows = dtype(problem.a_dtype).bytes, n if is_swapped else m
    room = machine.shared_bytes - SPARE_BYTES - (rows * _STAGING_BYTES if machine.has_tma else 0)
    scale_bytes = 0
    if problem.a_scaling == "block":
        # The scales of A and B take what barriers leave of the spare bytes.
        b_bytes = 4 * n // math.gcd(n, SCALE_BLOCK) * cdiv(problem.K, SCALE_BLOCK)
        room, scale_bytes = room + SPARE_BYTES - _BARRIER_BYTES - b_bytes, 4 * m

    def stages(k_bytes: int) -> int:
        return min(room // ((m + n) * k_bytes + scale_bytes), _MOST_STAGES)

    k_bytes = _LINE_BYTES if problem.promotes else _MOST_K_BYTES
    while k_bytes > _LINE_BYTES and (stages(k_bytes) < _ENOUGH_STAGES or k_bytes > problem.K * size):
        k_bytes //= 2
    if stages(k_bytes) < 2:
        return None
    threads = THREADS * rows // ROWS
    return Tiles(m, n, k_bytes // size, stages(k_bytes), threads, is_swapped)


def _count(M: int, problem: Problem, tiles: Tiles) -> int:
    return cdiv(M, tiles.m) * cdiv(problem.N, tiles.n)


def nanoseconds(M: int, problem: Problem, tiles: Tiles, machine: Machine) -> float:
    """The estimate for a whole call, less what every launch takes."""
    count, size = _count(M, problem, tiles), dtype(problem.a_dtype).bytes
    waves, left = divmod(count, machine.multiprocessors)
    row_bytes = tiles.n * dtype(problem.c_dtype).bytes
    pieces = _LINE_BYTES // math.gcd(row_bytes, _LINE_BYTES)
    storing = tiles.m * row_bytes * _STORE_TIME * (1 + _PIECE_SHARE * (pieces - 1))
    takes_turns = (
        machine.target == "sm_90a" and max(tiles.m, tiles.n) <= _WIDEST_IN_TURN and not problem.promotes
    )
    working = waves * _tile_time(M, problem, tiles, machine, 1) + storing * (
        1 if takes_turns else waves + bool(left)
    )
    last, adding = _last_wave(M, left, problem, tiles, machine) if left else (0, 0)
    reading = (M + problem.N) * problem.K * size / (_MEMORY_RATE * machine.multiprocessors)
    # Fewer blocks have fewer loads in flight.
    blocks = count * (machine.multiprocessors // count if tiles.shares_k and not waves else 1)
    reading *= 1 + _IDLE_SHARE * max(1 - blocks / machine.multiprocessors, 0)
    return _overlapped(_MEMORY_OVERLAP, working + last, reading) + adding


def _tile_time(M: int, problem: Problem, tiles: Tiles, machine: Machine, busy: float) -> float:
    """That of its main loop, while this share of the multiprocessors is at work."""
    computing = tiles.m * tiles.n / _PRODUCT_RATE
    # The two multiprocessors of a pair ask the cache only once for an operand that they both load.
    rows = cdiv(M, tiles.m)
    merged = tiles.m / 2 if rows == 1 else tiles.n * (rows // 2) / rows
    loading = max((tiles.m + tiles.n) / _LOAD_RATE, (tiles.m + tiles.n - merged) * busy / _CACHE_RATE)
    k_bytes = cdiv(problem.K, tiles.k) * tiles.k * dtype(problem.a_dtype).bytes
    # Each piece reads A's tile again. With block scales, a narrower tile's strips cost as much.
    computing *= 1.1 if _is_in_pieces(tiles.n, problem) and problem.a_scaling != "block" else 1
    waiting = cdiv(problem.K, tiles.k) * _LATENCY / tiles.stages
    return _overlapped(_LOAD_OVERLAP, k_bytes * computing, k_bytes * loading, waiting)


def _last_wave(M: int, left: int, problem: Problem, tiles: Tiles, machine: Machine) -> tuple[float, float]:
    """The time of the main loops of the tiles that are `left`, and that of adding up their pieces."""
    processors, sums = machine.multiprocessors, SumTimes(4 * tiles.m * tiles.n)
    if not tiles.shares_k:
        return _tile_time(M, problem, tiles, machine, left / processors), 0
    plans = []
    for equal in range(1, min(processors // left, max(cdiv(problem.K, tiles.k) // 3, 1)) + 1):
        whole = _tile_time(M, problem, tiles, machine, equal * left / processors)
        is_in_series = equal <= sums.most_in_series
        waiting = sums.handover * (1 - is_in_series / equal)
        plans.append((whole / equal, _PLANNING_TIME + waiting + sums.adding(equal)))
    if machine.has_tma and equal < sums.most_in_series and (spare := processors - equal * left):
        # The spare blocks each take the ends of several tiles.
        whole, tails = _tile_time(M, problem, tiles, machine, 1), equal * cdiv(left, spare)
        if (tail := (whole - tails * sums.handover) / (tails + 1)) >= sums.handover:
            plans.append(
                (
                    (whole - tail) / equal,
                    _PLANNING_TIME + sums.handover * (1 - 1 / equal) + sums.adding(equal + 1),
                )
            )
    return min(plans, key=sum)


def _overlapped(power: float, *times: float) -> float:
    """The time for all at once. The nearer they are, the more each holds the others up."""
    return float(sum(each**power for each in times) ** (1 / power))
