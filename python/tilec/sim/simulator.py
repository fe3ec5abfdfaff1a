"""Launches the kernels of a module in the `gpu` stage."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SourceLine
from tilec.ir.context import parse
from tilec.plan import Allocation, TensorMap
from tilec.sim import access, amd, control, nvidia, vectors  # noqa: F401 (they register their ops)
from tilec.sim.block import Block, Launch
from tilec.sim.memory import GlobalMemory
from tilec.sim.program import Builder, Program
from tilec.sim.values import attribute, target_of, type_of

#: The number of blocks that a persistent launch gets. It is small and odd, so that even in a small
#: problem blocks take several tiles, and unequal numbers of them.
RESIDENT_BLOCKS = 3

# Blocks run one after another, unless one waits for another. Then at most this many are started.
_MAX_WAITING_BLOCKS = 256


class Simulator:
    """Runs kernels on the CPU. `sanitize` defaults to whether `TILEC_SANITIZE` is 1 at the launch."""

    def __init__(self, text: str, sanitize: bool | None = None) -> None:
        self._module = parse(text)
        self._sanitize = sanitize
        ops = (view.operation for view in self._module.body.operations)
        self._kernels = {attribute(op, "sym_name"): op for op in ops if op.name.endswith(".func")}
        self._programs: dict[tuple[str, int], Program] = {}
        target = target_of(self._module.operation)
        self._machine = amd.machine(target) if target.startswith("gfx") else nvidia.MACHINE
        #: For each AMD kernel, the cycles that its latest launch lost to bank conflicts in shared memory,
        #: by source line and by "read" or "write".
        self.bank_conflicts: dict[str, Counter[tuple[SourceLine | None, str]]] = {}

    def launch(
        self,
        name: str,
        grid: Sequence[int],
        threads: int,
        shared_bytes: int,
        arguments: Sequence[float | TensorMap],
        allocations: Sequence[Allocation],
        cooperative: bool = False,
    ) -> None:
        """Runs kernel `name` to its end. Pointers are host addresses, within `allocations`.

        The blocks of a `cooperative` launch all start at once.
        """
        if name not in self._kernels:
            raise InternalError(f"the module has no kernel `{name}`")
        kernel, sanitize = self._kernels[name], self._sanitize
        if sanitize is None:
            sanitize = os.environ.get("TILEC_SANITIZE") == "1"
        grid = (*grid, 1, 1)[:3]
        self._machine.check_launch(grid, threads, shared_bytes)
        with np.errstate(all="ignore"):
            if (name, threads) not in self._programs:
                self._programs[name, threads] = Builder(kernel, threads).program
            program, values = self._programs[name, threads], _bind(kernel, arguments)
            memory = GlobalMemory(allocations)
            launch = Launch(program, grid, values, shared_bytes, memory, self._machine, sanitize)
            _run(launch, cooperative)
        if self._machine.count_conflicts:
            conflicts = self.bank_conflicts[name] = Counter()
            for (step, kind), cycles in launch.conflicts.items():
                conflicts[program.line(step), kind] += cycles


def _bind(kernel: ir.Operation, arguments: Sequence[float | TensorMap]) -> list[object]:
    parameters = kernel.regions[0].blocks[0].arguments
    if len(arguments) != len(parameters):
        raise InternalError(f"the kernel takes {len(parameters)} arguments, but got {len(arguments)}")
    return [
        argument if isinstance(argument, TensorMap) else type_of(parameter).number(argument)
        for parameter, argument in zip(parameters, arguments, strict=True)
    ]


def _run(launch: Launch, cooperative: bool) -> None:
    indices = (index[::-1] for index in itertools.product(*map(range, reversed(launch.grid))))
    waiting = [Block(launch, index) for index in indices] if cooperative else []
    while True:
        moved = [block.advance() for block in waiting]
        waiting = [block for block in waiting if block.alive]
        if any(moved):
            continue
        index = next(indices, None) if len(waiting) < _MAX_WAITING_BLOCKS else None
        if waiting and (index is None or not waiting[-1].polls_memory()):
            raise waiting[-1].deadlock()
        if index is None:
            return
        waiting.append(Block(launch, index))
