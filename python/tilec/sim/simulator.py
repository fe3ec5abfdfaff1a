"""Launches the kernels of a module in the `gpu` stage."""

from __future__ import annotations

import dataclasses
import itertools
import operator
import os
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError, SourceLine
from tilec.ir.context import parse
from tilec.plan import Allocation, TensorMap
from tilec.sim import access, amd, assembly, control, nvidia, vectors  # noqa: F401 (they register their ops)
from tilec.sim.block import Block, Launch, Strand
from tilec.sim.machine import Machine
from tilec.sim.memory import GlobalMemory
from tilec.sim.program import Builder, Program, Step
from tilec.sim.values import attribute, target_of, type_of

#: The number of blocks that a persistent launch gets. It is small and odd, so that even in a small
#: problem blocks take several tiles, and unequal numbers of them.
RESIDENT_BLOCKS = 3

# Blocks run one after another, unless one waits for another. Then at most this many are started.
_MAX_WAITING_BLOCKS = 256

#: A count for each source line, and for "read" or "write".
Cycles = Counter[tuple[SourceLine | None, str]]


def machine_of(target: str) -> Machine:
    return amd.machine(target) if target.startswith("gfx") else nvidia.machine(target)


class Simulator:
    """Runs kernels on the CPU. `sanitize` defaults to whether `TILEC_SANITIZE` is 1 at the launch."""

    def __init__(self, text: str, sanitize: bool | None = None) -> None:
        self._module = parse(text)
        self._sanitize = sanitize
        ops = (view.operation for view in self._module.body.operations)
        self._kernels = {attribute(op, "sym_name"): op for op in ops if op.name.endswith(".func")}
        self._programs: dict[tuple[str, int], Program] = {}
        self._machine = machine_of(target_of(self._module.operation))
        #: For each kernel, the cycles that shared memory took in its latest launch, and those of them that
        #: were lost to bank conflicts.
        self.bank_cycles: dict[str, Cycles] = {}
        self.bank_conflicts: dict[str, Cycles] = {}

    def launch(
        self,
        name: str,
        grid: Sequence[int],
        threads: int,
        shared_bytes: int,
        arguments: Sequence[float | TensorMap],
        allocations: Sequence[Allocation],
        cooperative: bool = False,
        cluster: Sequence[int] | None = None,
        sample_steps: int | None = None,
    ) -> None:
        """Runs kernel `name` to its end. Pointers are host addresses, within `allocations`.

        The blocks of a `cooperative` launch all start at once, and so do those of a `cluster`. With
        `sample_steps`, no others follow the first to start, and to take more steps than that is an error.
        """
        if name not in self._kernels:
            raise InternalError(f"the module has no kernel `{name}`")
        kernel, sanitize = self._kernels[name], self._sanitize
        if sanitize is None:
            sanitize = os.environ.get("TILEC_SANITIZE") == "1"
        grid, cluster = (*grid, 1, 1)[:3], tuple(cluster or (1, 1, 1))
        if any(map(operator.mod, grid, cluster)):
            raise SimulationError(f"the grid {grid} is not made of whole clusters of {cluster}")
        self._machine.check_launch(grid, threads, shared_bytes)
        with np.errstate(all="ignore"):
            if (name, threads) not in self._programs:
                self._programs[name, threads] = Builder(kernel, threads).program
            program, values = self._programs[name, threads], _bind(kernel, arguments)
            if sample_steps is not None:
                program = _limited(program, sample_steps)
            memory = GlobalMemory(allocations)
            launch = Launch(program, grid, values, shared_bytes, memory, self._machine, sanitize, cluster)
            try:
                _run(launch, cooperative, is_sample=sample_steps is not None)
            finally:
                self.bank_cycles[name] = _by_line(program, launch.bank_cycles)
                self.bank_conflicts[name] = _by_line(program, launch.conflicts)


def _by_line(program: Program, by_step: Counter[tuple[int, str]]) -> Cycles:
    cycles: Cycles = Counter()
    for (step, kind), count in by_step.items():
        cycles[program.line(step), kind] += count
    return cycles


def _limited(program: Program, limit: int) -> Program:
    taken = itertools.count()

    def counted(step: Step) -> Step:
        def run(strand: Strand) -> bool | None:
            if next(taken) >= limit:
                raise SimulationError(f"the sample reached its limit of {limit} steps")
            return step(strand)

        return run

    return dataclasses.replace(program, steps=list(map(counted, program.steps)))


def _bind(kernel: ir.Operation, arguments: Sequence[float | TensorMap]) -> list[object]:
    parameters = kernel.regions[0].blocks[0].arguments
    if len(arguments) != len(parameters):
        raise InternalError(f"the kernel takes {len(parameters)} arguments, but got {len(arguments)}")
    return [
        argument if isinstance(argument, TensorMap) else type_of(parameter).number(argument)
        for parameter, argument in zip(parameters, arguments, strict=True)
    ]


def _points(stops: Sequence[int], steps: Sequence[int] = (1, 1, 1)) -> Iterator[tuple[int, ...]]:
    """The first dimension counts fastest."""
    axes = [range(0, stop, step) for stop, step in zip(stops, steps, strict=True)]
    return (point[::-1] for point in itertools.product(*reversed(axes)))


def _start_cluster(launch: Launch, corner: tuple[int, ...]) -> list[Block]:
    cluster: list[Block] = []
    for rank, within in enumerate(_points(launch.cluster)):
        cluster.append(Block(launch, tuple(map(operator.add, corner, within)), cluster, rank))
    return cluster


def _run(launch: Launch, cooperative: bool, is_sample: bool) -> None:
    corners = _points(launch.cluster if is_sample and not cooperative else launch.grid, launch.cluster)
    waiting = [block for corner in corners for block in _start_cluster(launch, corner)] if cooperative else []
    while True:
        moved = [block.advance() for block in waiting]
        waiting = [block for block in waiting if block.alive]
        if any(moved):
            continue
        corner = next(corners, None) if len(waiting) < _MAX_WAITING_BLOCKS else None
        stuck = [block for block in waiting[-1].cluster if block.alive] if waiting else []
        if stuck and (corner is None or not any(block.polls_memory() for block in stuck)):
            reports = [block.deadlock() for block in stuck]
            raise SimulationError("\n".join(report.message for report in reports), reports[0].where)
        if corner is None:
            return
        waiting += _start_cluster(launch, corner)
