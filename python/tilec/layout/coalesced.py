"""The default layout of a fragment, in which a warp's accesses to memory coalesce."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence

from tilec.layout.distributed import Axis, Distributed


def coalesced(
    shape: Sequence[int],
    threads: int,
    vector: int = 1,
    order: Sequence[int] = (),
    least: int = 1,
    spans: Mapping[int, int] | None = None,
) -> Distributed:
    """Gives each thread runs of up to `vector` elements, and neighbouring threads neighbouring runs.

    `order` lists the dimensions, the contiguous one first; by default it is row-major. Any shape works on any
    number of threads, by padding. No element is replicated. Runs are shortened to occupy all the threads,
    but not below `least`. `spans` has the most threads that may lie along some of the dimensions.
    """
    if not shape:
        return Distributed.replicated(shape, threads)
    order = order or range(len(shape))[::-1]
    extents = [shape[dim] for dim in order]
    while vector > 1 and (
        extents[0] % vector or (vector > least and math.prod(shape) <= threads * vector // 2)
    ):
        vector //= 2
    extents[0] //= vector

    def repeats(counts: Sequence[int]) -> list[int]:
        return [-(-extent // count) for extent, count in zip(extents, counts, strict=True)]

    def cost(counts: Sequence[int]) -> float:
        # A few spare registers are worth it if they let a warp's accesses fill whole memory sectors.
        scattered = max(0.0, 1 - counts[0] / min(extents[0], max(32 // vector, 8)))
        return math.prod(repeats(counts)) * (1 + scattered)

    limits = [(spans or {}).get(dim, threads) for dim in order]
    allowed = (each for each in _factorizations(threads, len(shape)) if all(map(operator.le, each, limits)))
    counts = min(allowed, key=cost)
    thread_axes, register_axes = [], [Axis(vector, order[0], 1)]
    for dim, count, repeat in zip(order, counts, repeats(counts), strict=True):
        step = vector if dim == order[0] else 1
        thread_axes.append(Axis(count, dim, step))
        register_axes.append(Axis(repeat, dim, step * count))
    return Distributed.from_axes(len(shape), thread_axes, register_axes)


@functools.lru_cache(maxsize=256)
def _factorizations(number: int, length: int) -> Sequence[tuple[int, ...]]:
    """The ways to write `number` as a product of `length` factors, with the largest first factor first."""
    if length == 1:
        return [(number,)]
    factors = (factor for factor in range(number, 0, -1) if number % factor == 0)
    return [(factor, *rest) for factor in factors for rest in _factorizations(number // factor, length - 1)]
