"""What the sanitizer keeps for a whole launch."""

from __future__ import annotations

from collections.abc import Iterable

from tilec.plan import Allocation
from tilec.sim.hardware.memory import GlobalMemory
from tilec.sim.sanitizer.agents import Agents
from tilec.sim.sanitizer.flags import Releases
from tilec.sim.sanitizer.garbage import Garbage
from tilec.sim.sanitizer.shadows import WIDEST_CELL_BYTES
from tilec.sim.sanitizer.tensors import Tensors


class Trace:
    def __init__(
        self,
        agents: Agents,
        memory: GlobalMemory,
        pointers: Iterable[tuple[int, bool]],
        garbage: Garbage,
        allocations: Iterable[Allocation] = (),
    ) -> None:
        self.agents = agents
        self.tensors = Tensors(memory, self.agents, pointers, allocations)
        self.releases = Releases()
        self.garbage = garbage
        #: Blocks are alike, so each starts with the cells that the last one needed.
        self.shared_cell_bytes = WIDEST_CELL_BYTES

    def finish(self) -> None:
        """Tells the call's later launches what this one has written."""
        for each in self.tensors.fresh.values():
            each.commit()
