"""Happens-before through atomics: a release fence and an atomic write, then an atomic read and an acquire.

Within a block, atomics pass on clocks. A clock has no room for the whole grid, so between blocks they pass on
a set of *releases*, each of which is one cluster's clock. An atomic read that finds such a set is a
*sighting*. It has a time like any other access, so a thread that has heard of the sighting has the set too.
"""

from __future__ import annotations

import bisect
from collections import defaultdict

import numpy as np

from tilec.sim.hardware.lanes import groups, lowest
from tilec.sim.sanitizer.agents import Agents, History
from tilec.sim.sanitizer.clocks import ACQUIRED, GLOBAL_PROXY, HEARD, RELEASED, Clock, Clocks, join


class Releases:
    """Those of a launch. A set of them is an integer with a bit for each."""

    def __init__(self) -> None:
        self._count = 0
        #: Each cluster's, by the number of its first agent.
        self._made: defaultdict[int, list[tuple[int, Clock]]] = defaultdict(list)
        #: What atomic writes have left at each address.
        self.left: dict[int, int] = {}

    def add(self, cluster: int, clock: Clock) -> int:
        made, clock = self._made[cluster], clock[: GLOBAL_PROXY + 1]
        if not made or not np.array_equal(made[-1][1], clock):
            made.append((self._count, clock.copy()))
            self._count += 1
        return 1 << made[-1][0]

    def cover(self, known: int, row: int, agents: np.ndarray, times: np.ndarray, columns: int) -> np.ndarray:
        """Whether one of the releases `known` has heard from each of `agents` at the matching time."""
        is_covered, (clusters, within) = np.zeros(len(agents), np.bool_), np.divmod(agents, columns)
        for cluster in np.unique(clusters).tolist() if known else ():
            left = np.flatnonzero(clusters == cluster)
            for number, clock in reversed(self._made[cluster * columns]):
                if known >> number & 1:
                    is_covered[left] = is_heard = clock[row, within[left]] >= times[left]
                    if not len(left := left[~is_heard]):
                        break
        return is_covered


class Sightings:
    """Those of a cluster."""

    def __init__(self) -> None:
        #: For each thread's column, the times at which it found more, and all that it had found by then.
        self._of: defaultdict[int, tuple[list[int], list[int]]] = defaultdict(lambda: ([0], [0]))

    def add(self, column: int, time: int, releases: int) -> None:
        times, found = self._of[column]
        if releases & ~found[-1]:
            times.append(time)
            found.append(found[-1] | releases)

    def up_to(self, heard: np.ndarray) -> int:
        known = 0
        for column, (times, found) in self._of.items():
            known |= found[bisect.bisect_right(times, heard[column]) - 1]
        return known


class Flags:
    """One block's fences and atomics."""

    def __init__(
        self, agents: Agents, history: History, clocks: Clocks, releases: Releases, sightings: Sightings
    ) -> None:
        self._width, self._history, self._clocks = agents.warp_width, history, clocks
        self._releases, self.sightings = releases, sightings
        self._cluster = history.first_agent - clocks.first
        #: For each warp, what its last release fence passes on, and what its next acquire fence will learn.
        self._released: dict[int, Clock] = {}
        self._observed: dict[int, Clock] = {}
        #: What the block's atomic writes have left at each address.
        self._left: dict[int, Clock] = {}

    def fence(self, threads: int, releases: bool, acquires: bool, reaches_grid: bool) -> None:
        for members in (warp & threads for warp in groups(threads, self._width)):
            warp = lowest(members) // self._width
            if acquires and warp in self._observed:
                self._clocks.acquire(members, self._observed[warp])
            if releases:
                self._released[warp] = self._clocks.release(members)
        if reaches_grid:
            self._clocks.fence(
                threads, slice(RELEASED if releases else ACQUIRED, None if acquires else ACQUIRED)
            )

    def released(self, threads: int, into: Clock | None) -> Clock | None:
        """What the last release fences of `threads` pass on, joined with `into`."""
        for warp in groups(threads, self._width):
            if (clock := self._released.get(lowest(warp) // self._width)) is not None:
                into = join(clock, into)
        return into

    def read(self, threads: np.ndarray, addresses: np.ndarray) -> None:
        if not (self._left or self._releases.left):
            return
        pairs = list(zip(threads.tolist(), addresses.tolist(), strict=True))
        for warp, address in {(thread // self._width, address) for thread, address in pairs}:
            if address in self._left:
                self._observed[warp] = join(self._left[address], self._observed.get(warp))
        for thread, address in pairs:
            if releases := self._releases.left.get(address):
                self.sightings.add(self._clocks.first + thread, self._history.now, releases)

    def write(self, threads: np.ndarray, addresses: np.ndarray, is_global: bool) -> None:
        if not self._released:
            return
        for warp in np.unique(threads // self._width).tolist():
            is_member = threads // self._width == warp
            places = np.unique(addresses[is_member]).tolist()
            for address in places if warp in self._released else ():
                self._left[address] = join(self._released[warp], self._left.get(address))
            if is_global and (releases := self._publish(sum(1 << t for t in threads[is_member].tolist()))):
                for address in places:
                    self._releases.left[address] = self._releases.left.get(address, 0) | releases

    def _publish(self, threads: int) -> int:
        """The fence may be another thread's, as when all fence, pass a barrier, and leave the flag to one."""
        clock = self._clocks.release(threads)
        clock = np.minimum(clock, clock[RELEASED])
        if not clock[HEARD].any():
            return 0
        return self._releases.add(self._cluster, clock) | self.sightings.up_to(clock[ACQUIRED])

    def cover(self, clock: Clock, row: int, agents: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Whether `row` of `clock` has each of these accesses, directly or through releases."""
        columns = agents - self._cluster
        is_covered = (
            (clock[row].take(columns, mode="clip") >= times) & (columns >= 0) & (columns < clock.shape[1])
        )
        if is_covered.all() or not self._releases.left or row > GLOBAL_PROXY:
            return is_covered
        is_covered |= self._releases.cover(
            self.sightings.up_to(clock[ACQUIRED]), row, agents, times, clock.shape[1]
        )
        if row == GLOBAL_PROXY:
            # The proxy fence may follow the acquire, in place of coming before the release.
            fenced = self.sightings.up_to(np.minimum(clock[ACQUIRED], clock[row]))
            is_covered |= self._releases.cover(fenced, HEARD, agents, times, clock.shape[1])
        return is_covered
