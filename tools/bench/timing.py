"""Times several functions on one GPU so that their figures can be compared.

A GPU's clock drifts as it warms up, so the contenders take turns: in each round every one runs for a
short while, with the L2 cache flushed before each call. To use this from a script of your own, put
this folder on `sys.path`:

    times = compare({"tilec": lambda: kernel(a, b), "cuBLAS": lambda: a @ b.T})
    print(times["cuBLAS"].median_ms / times["tilec"].median_ms)
"""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tilec.runtime.profiling.timing import cache_flusher, time_with_events

_flusher = functools.cache(cache_flusher)


@dataclass(frozen=True)
class Timing:
    #: The median time of a call in each round.
    rounds_ms: tuple[float, ...]

    @property
    def median_ms(self) -> float:
        return statistics.median(self.rounds_ms)

    @property
    def spread(self) -> float:
        """The range of the rounds, as a share of their median. A smaller difference is noise."""
        return (max(self.rounds_ms) - min(self.rounds_ms)) / self.median_ms


class Turn:
    """Calling it runs `function` for about `turn_ms`, and returns the median milliseconds of a call."""

    def __init__(self, function: Callable[[], Any], turn_ms: float = 40) -> None:
        self._function, self._turn_ms = function, turn_ms

    def __call__(self) -> float:
        return self._median_ms(self._calls)

    @functools.cached_property
    def _calls(self) -> int:
        self._function()
        return min(max(3, round(self._turn_ms / self._median_ms(3))), 200)

    def _median_ms(self, calls: int) -> float:
        return statistics.median(time_with_events(self._function, _flusher(), calls))


def compare(
    contenders: Mapping[str, Callable[[], Any]], rounds: int = 5, turn_ms: float = 40, pause_s: float = 0.05
) -> dict[str, Timing]:
    return take_turns({name: Turn(each, turn_ms) for name, each in contenders.items()}, rounds, pause_s)


def take_turns(
    turns: Mapping[str, Callable[[], float]], rounds: int, pause_s: float = 0.05
) -> dict[str, Timing]:
    """`pause_s` before each turn keeps the card from throttling."""
    names = list(turns)
    medians: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        # Each round starts with another contender, so that none always follows the same one.
        first = number % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(pause_s)
            medians[name].append(turns[name]())
    return {name: Timing(tuple(times)) for name, times in medians.items()}


def host_microseconds(function: Callable[[], Any], calls: int = 500, rounds: int = 9) -> float:
    """The time that the host spends on a call, which must give the GPU less work than that."""
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            function()
        times.append((time.perf_counter() - started) / calls * 1e6)
    torch.cuda.synchronize()
    return statistics.median(times)
