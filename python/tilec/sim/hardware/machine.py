"""What the vendor-neutral parts of the simulator need to know about a GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tilec.errors import SimulationError
from tilec.sim.hardware.banks import Banks

_MAX_THREADS = 1024


@dataclass(frozen=True)
class Machine:
    #: The sizes of the groups of threads that run together, largest first. The last is a warp or wave.
    group_widths: tuple[int, ...]
    shared_bytes: int
    #: The largest grid, for a number of threads.
    max_grid: Callable[[int], tuple[int, ...]]
    banks: Banks

    @property
    def warp_width(self) -> int:
        return self.group_widths[-1]

    def check_launch(self, grid: tuple[int, ...], threads: int, shared_bytes: int) -> None:
        if not 1 <= threads <= _MAX_THREADS:
            raise SimulationError(f"a block has 1 to {_MAX_THREADS} threads, not {threads}")
        if shared_bytes > self.shared_bytes:
            raise SimulationError(f"a block has at most {self.shared_bytes} shared bytes, not {shared_bytes}")
        if any(size > limit for size, limit in zip(grid, self.max_grid(threads), strict=True)):
            raise SimulationError(f"the grid is at most {self.max_grid(threads)}, not {grid}")
