"""Chooses the tiles of a matrix product, by estimating how long each that fits would take.

The rates are an H100's, fitted to the times of some 600 pairs of shape and tile. Other GPUs use them too,
with their own shared memory and number of multiprocessors.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator

from tilec.dtypes import dtype
from tilec.kernels import split_k
from tilec.kernels.machine import Machine
from tilec.kernels.matmul_program import SCALE_BLOCK, Problem, Tiles
from tilec.math import cdiv, next_power_of_2

#: In each nanosecond a multiprocessor loads this many bytes, and makes this many products of 8-bit numbers.
_LOAD_RATE, _PRODUCT_RATE = 100, 7400
#: The bytes that the whole GPU reads from its memory in a nanosecond, for each multiprocessor.
_MEMORY_RATE = 20
#: Adding up a split tile takes this many nanoseconds, and reads the partial sums at this rate.
_SPLIT_TIME, _SPLIT_RATE = 2000, 20
#: Storing a tile costs about as much as this many more bytes of K, and more for each piece that a line is in.
_STORE_BYTES, _PIECE_BYTES = 384, 64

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
#: The fewest columns of a tile that may share a block scale.
_LEAST_STRIP = 32


def choose_tiles(M: int, problem: Problem, machine: Machine) -> Tiles:
    candidates = [
        tiles
        for shape in _shapes(M, problem, machine)
        for splits in (1, 2, 4, 8, 16)
        if (tiles := _with_pipeline(*shape, splits, problem, machine))
        and (splits == 1 or _count(M, problem, tiles) <= split_k.MAX_TILES)
    ]
    best = min(candidates, key=lambda tiles: _nanoseconds(M, problem, tiles, machine))
    # The blocks that share a tile of B then run at the same time.
    return dataclasses.replace(best, streams_b=cdiv(M, best.m) <= 2)


def _shapes(M: int, problem: Problem, machine: Machine) -> Iterator[tuple[int, int]]:
    """Rows and columns."""
    if M <= ROWS // 2:
        yield max(next_power_of_2(M), 8), ROWS
        return
    for m, n in itertools.product((ROWS, 2 * ROWS), (32, 48, 64, 96, 112, 128, 160, 192, 208, 224, 256)):
        # Block scales need registers too: some for each strip of columns.
        has_room = problem.a_scaling != "block" or n % _LEAST_STRIP == 0
        if n <= 2 * m and has_room and (machine.target == "sm_90a" or not _is_in_pieces(n, problem)):
            yield m, n


def _is_in_pieces(n: int, problem: Problem) -> bool:
    """Whether a tile's product fits in registers only as wgmma computes it, a piece at a time."""
    return problem.promotes and n > _WIDEST_PROMOTED


def _with_pipeline(m: int, n: int, splits: int, problem: Problem, machine: Machine) -> Tiles | None:
    """The deepest step that leaves enough stages, or else the shallowest. None if two do not fit."""
    size, is_swapped = dtype(problem.a_dtype).bytes, m < ROWS
    room = machine.shared_bytes - SPARE_BYTES - (m * _STAGING_BYTES if splits == 1 and machine.has_tma else 0)
    scale_bytes = 0
    if problem.a_scaling == "block":
        # The scales of A and B take what barriers leave of the spare bytes.
        b_bytes = 4 * n // math.gcd(n, SCALE_BLOCK) * cdiv(problem.K, SCALE_BLOCK * splits)
        room, scale_bytes = room + SPARE_BYTES - _BARRIER_BYTES - b_bytes, 4 * m

    def stages(k_bytes: int) -> int:
        return min(room // ((m + n) * k_bytes + scale_bytes), _MOST_STAGES)

    k_bytes = _LINE_BYTES if problem.promotes else _MOST_K_BYTES
    while k_bytes > _LINE_BYTES and (stages(k_bytes) < _ENOUGH_STAGES or k_bytes > problem.K * size):
        k_bytes //= 2
    if stages(k_bytes) < 2:
        return None
    threads = THREADS * max(m // ROWS, 1)
    return Tiles(m, n, k_bytes // size, stages(k_bytes), threads, splits, is_swapped)


def _count(M: int, problem: Problem, tiles: Tiles) -> int:
    return cdiv(M, tiles.m) * cdiv(problem.N, tiles.n)


def _nanoseconds(M: int, problem: Problem, tiles: Tiles, machine: Machine) -> float:
    size, area = dtype(problem.a_dtype).bytes, tiles.m * tiles.n
    waves = cdiv(_count(M, problem, tiles) * tiles.splits, machine.multiprocessors)
    pieces = _LINE_BYTES // math.gcd(tiles.n * dtype(problem.c_dtype).bytes, _LINE_BYTES)
    k_bytes = cdiv(problem.K, tiles.k * tiles.splits) * tiles.k * size + _STORE_BYTES + _PIECE_BYTES * pieces
    # Loads and products overlap, but the nearer their times, the more each holds the other up.
    computing, loading = area / _PRODUCT_RATE, (tiles.m + tiles.n) / _LOAD_RATE
    working = waves * k_bytes * (max(computing, loading) + min(computing, loading) / 4)
    # Each piece reads A's tile again. With block scales, a narrower tile's strips cost as much.
    working *= 1.1 if _is_in_pieces(tiles.n, problem) and problem.a_scaling != "block" else 1
    reading = (M + problem.N) * problem.K * size / (_MEMORY_RATE * machine.multiprocessors)
    adding = 0 if tiles.splits == 1 else waves * (_SPLIT_TIME + tiles.splits * 4 * area / _SPLIT_RATE)
    return (working**4 + reading**4) ** 0.25 + adding
