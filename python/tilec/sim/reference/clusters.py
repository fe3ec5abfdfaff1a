"""Cuts a grid into clusters, and counts their arrivals at the barrier that each has."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence

import numpy as np


class Member:
    """A block of a cluster."""

    def __init__(self, index: tuple[int, ...], cluster: list[Member], threads: int) -> None:
        self.index, self.cluster = index, cluster
        self.arrivals = np.zeros(threads, np.int64)
        self.has_ended = False

    def must_wait(self, threads: np.ndarray) -> bool:
        due = self.arrivals[threads].max()
        return any(not other.has_ended and other.arrivals.max() < due for other in self.cluster)

    def progress(self) -> int:
        return sum(int(other.arrivals.sum()) + other.has_ended for other in self.cluster)


def clusters(grid: Sequence[int], shape: Sequence[int], threads: int) -> Iterator[list[Member]]:
    """Each cluster's blocks, by rank. In both orders the first dimension counts fastest."""
    for corner in _points(range(0, size, step) for size, step in zip(grid, shape, strict=True)):
        cluster: list[Member] = []
        for within in _points(map(range, shape)):
            cluster.append(Member(tuple(map(operator.add, corner, within)), cluster, threads))
        yield cluster


def _points(axes: Iterable[range]) -> Iterator[tuple[int, ...]]:
    return (point[::-1] for point in itertools.product(*reversed(list(axes))))
