"""Chooses the tiles of a matrix product: of those that fit, the ones that `tile_times` finds quickest."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator

from tilec.dtypes import dtype
from tilec.kernels.machine import Machine
from tilec.kernels.matmul_program import SCALE_BLOCK, Problem, Tiles
from tilec.kernels.tile_times import Estimate, is_in_pieces
from tilec.math import cdiv, next_power_of_2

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
#: The rows of tiles in a band, and the most that go in one so as not to leave a thin one.
_BAND, _WIDEST_BAND = 16, 24
#: Multicast pays, by drawing less power, from this many waves of tiles that take this many nanoseconds.
_PAIRED_WAVES, _PAIRED_TIME = 4, 40_000
#: The fewest rows of a swapped tile with two warpgroups. With fewer they wait for shared memory.
_LEAST_SWAPPED = 136
#: Neighbours share only its smaller operand, so over several waves a larger one waits for the cache.
_MOST_SWAPPED_IN_WAVES = 192
#: The fewest columns of a tile that may share a block scale.
_LEAST_STRIP = 32


def choose_tiles(M: int, problem: Problem, machine: Machine) -> Tiles:
    return min(candidates(M, problem, machine), key=lambda tiles: Estimate(M, problem, tiles, machine).total)


def candidates(M: int, problem: Problem, machine: Machine) -> Iterator[Tiles]:
    """Each shape that fits, alone and in pairs, with whole tiles and with blocks that share K."""
    for shape in _shapes(M, problem, machine):
        if (plain := _with_pipeline(*shape, problem, machine)) is None:
            continue
        for is_paired in _pairings(Estimate(M, problem, plain, machine)):
            tiles = dataclasses.replace(plain, is_paired=is_paired)
            estimate = Estimate(M, problem, tiles, machine)
            rows, waves = estimate.rows, estimate.count / machine.multiprocessors
            if tiles.is_swapped and tiles.m > _MOST_SWAPPED_IN_WAVES and waves > 1:
                continue
            yield (
                tiles := dataclasses.replace(
                    tiles,
                    band=1 if rows == 1 else _WIDEST_BAND if _BAND < rows <= _WIDEST_BAND else _BAND,
                    # The blocks that share a tile of the operand then run at the same time. Rows that are not
                    # aligned share sectors with the next step, so they have to stay.
                    streams_a=estimate.is_aligned and waves <= 1,
                    streams_b=estimate.is_aligned and (waves <= 1 or rows <= _WIDEST_BAND),
                    has_waves=waves > 1,
                )
            )
            if waves % 1 and (waves <= 0.5 or machine.has_tma):
                yield dataclasses.replace(tiles, shares_k=True)


def _pairings(alone: Estimate) -> tuple[bool, ...]:
    """Whether blocks should be alone or in pairs; or both, for the estimates to decide."""
    if alone.machine.target != "sm_90a" or alone.problem.promotes or alone.rows == 1:
        return (False,)
    if not alone.is_aligned:
        return False, True
    is_long = alone.count >= _PAIRED_WAVES * alone.machine.multiprocessors and alone.tile(1) >= _PAIRED_TIME
    return (is_long and alone.rows % 2 == 0 and not alone.tiles.is_swapped,)


def _shapes(M: int, problem: Problem, machine: Machine) -> Iterator[tuple[int, int, bool]]:
    """Rows, columns, and whether to swap them."""
    if M <= ROWS // 2:
        yield max(next_power_of_2(M), 8), ROWS, True
        return
    for m, n in itertools.product((ROWS, 2 * ROWS), range(16, 257, 16)):
        # Block scales need registers too: some for each strip of columns.
        has_room = problem.a_scaling != "block" or n % _LEAST_STRIP == 0
        if n <= 2 * m and has_room and (machine.target == "sm_90a" or not is_in_pieces(n, problem)):
            yield m, n, False
    if machine.target == "sm_90a" and not problem.promotes:
        # Swapped, the rows can be divided evenly among any number of tiles.
        yield from ((m, 2 * ROWS, True) for m in range(_LEAST_SWAPPED, 4 * ROWS, 8))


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
