"""Vector clocks: for each agent of a cluster, the latest time that happens before a thread's next step.

The thread is said to have *heard* of the agent's accesses up to that time. A clock has one row for these
times, and one for each kind of fence, with the times that have also passed such a fence. So a fence copies
the first row to its own, and a barrier passes all the rows on.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from tilec.sim.hardware.lanes import groups, lanes_of, lowest, span
from tilec.sim.sanitizer.agents import Agents, History

#: What a release hands to an acquire. It is never modified.
Clock = np.ndarray

#: The rows. The last two are for fences that reach beyond the block.
HEARD, GLOBAL_PROXY, SHARED_PROXY, RELEASED, ACQUIRED = _ROWS = range(5)


def join(clock: Clock, other: Clock | None) -> Clock:
    return clock if other is None or other is clock else np.maximum(clock, other)


@functools.lru_cache(maxsize=4096)
def _by_warp(threads: int, total: int, width: int) -> tuple[list[int], list[int], list[int]]:
    """The warps that `threads` are in, those that they fill, and their parts of the others."""
    warps = {lowest(warp) // width: warp & span(0, total) for warp in groups(threads, width)}
    whole = [number for number, warp in warps.items() if not warp & ~threads]
    return list(warps), whole, [warp & threads for warp in warps.values() if warp & ~threads]


class Clocks:
    """Those of a block's threads. The lanes of a warp share one, to which some of them may have added."""

    def __init__(self, agents: Agents, history: History, threads: int, blocks: int, rank: int) -> None:
        self._history, self._threads, self._width = history, threads, agents.warp_width
        #: The columns of the block's first thread and first copier.
        self.first = rank * agents.per_block
        self.first_copier = self.first + agents.copiers
        self.columns = blocks * agents.per_block
        self.of_warps = np.zeros((agents.copiers // self._width, len(_ROWS), self.columns), np.int32)
        #: What some lanes of a warp have heard and the others may not have.
        self._ahead: dict[int, Clock] = {}
        #: The time of each thread's latest finished copy.
        self.copied = np.zeros(threads, np.int32)

    def empty(self) -> Clock:
        return np.zeros_like(self.of_warps[0])

    def release(self, threads: int) -> Clock:
        """What `threads` have done and heard of."""
        first, *warps = _by_warp(threads, self._threads, self._width)[0]
        clock = self.of_warps[first].copy()
        for warp in warps:
            np.maximum(clock, self.of_warps[warp], out=clock)
        for lanes, ahead in self._ahead.items():
            if lanes & threads:
                np.maximum(clock, ahead, out=clock)
        own = lanes_of(threads, self._threads).selector
        clock[HEARD, self.first :][own] = self._history.now
        copiers = clock[HEARD, self.first_copier :]
        copiers[own] = np.maximum(copiers[own], self.copied[own])
        return clock

    def acquire(self, threads: int, clock: Clock) -> None:
        _, whole, parts = _by_warp(threads, self._threads, self._width)
        for warp in whole:
            np.maximum(self.of_warps[warp], clock, out=self.of_warps[warp])
        for lanes in [lanes for lanes in self._ahead if not lanes & ~threads]:
            if (self._ahead[lanes] <= clock).all():
                del self._ahead[lanes]
        for lanes in parts:
            self._ahead[lanes] = join(clock, self._ahead.get(lanes))

    def converge(self, threads: int) -> None:
        """Synchronises those of `threads` that share a warp."""
        parts = _by_warp(threads, self._threads, self._width)[2]
        for lanes in parts:
            self.acquire(lanes, self.release(lanes))
        if threads := threads & ~sum(parts):
            for lanes in [lanes for lanes in self._ahead if lanes & threads]:
                clock = self.of_warps[lowest(lanes) // self._width]
                np.maximum(clock, self._ahead.pop(lanes), out=clock)
            numbers, heard = lanes_of(threads, self._threads).numbers, self.of_warps[:, HEARD]
            warps = numbers // self._width
            heard[warps, self.first + numbers] = self._history.now
            if self.copied.any():
                copiers = warps, self.first_copier + numbers
                heard[copiers] = np.maximum(heard[copiers], self.copied[numbers])

    def fence(self, threads: int, rows: slice) -> None:
        for warp in groups(threads, self._width):
            fenced = self.empty()
            fenced[rows] = self.release(warp & threads)[HEARD]
            self.acquire(warp & threads, fenced)

    def known_to(self, threads: int) -> Iterator[tuple[int, Clock]]:
        """Sets of threads, and what all of a set have heard. Together they are all that `threads` have."""
        warps = _by_warp(threads, self._threads, self._width)[0]
        for lanes, ahead in self._ahead.items():
            if lanes & threads:
                yield lanes, np.maximum(ahead, self.of_warps[lowest(lanes) // self._width])
        # After a barrier this answers for them all.
        yield threads, self.of_warps[warps].min(axis=0)
        for warp in warps:
            yield span(warp * self._width, self._width) & threads, self.of_warps[warp]

    def copies_so_far(self, threads: int) -> Clock:
        """The clock of the end of the copies that `threads` have started."""
        clock = self.empty()
        clock[HEARD, self.first_copier :][lanes_of(threads, self._threads).selector] = self._history.now
        return clock
