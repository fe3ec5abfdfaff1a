"""Mbarriers in a serial reading, where copies are complete at once and only arrivals count."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from tilec.errors import SimulationError


def refuse(reason: str) -> NoReturn:
    raise SimulationError(f"the kernel has no serial reading, because {reason}; use the simulator")


class Barriers:
    def __init__(self, counts: Sequence[int]) -> None:
        self._counts, self._arrivals = np.array(counts), np.zeros(len(counts), np.int64)

    def pick(self, chosen: np.ndarray | int) -> Barriers:
        """All the threads of a block see the same."""
        return self

    def arrive(self, indices: np.ndarray) -> None:
        np.add.at(self._arrivals, self._checked(indices), 1)

    def wait(self, indices: np.ndarray, parities: np.ndarray) -> None:
        phases = (self._arrivals // self._counts)[self._checked(indices)]
        if (phases % 2 == parities).any():
            refuse("this waits for arrivals that come later in the program")

    def _checked(self, indices: np.ndarray) -> np.ndarray:
        if (outside := indices[(indices < 0) | (indices >= len(self._counts))]).size:
            raise SimulationError(
                f"out of bounds: the kernel uses barrier {outside[0]} of {len(self._counts)}"
            )
        return indices
