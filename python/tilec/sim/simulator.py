"""Launches the kernels of a module in the `gpu` stage."""

from __future__ import annotations

import dataclasses
import itertools
import math
import operator
import os
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tilec._mlir import ir
from tilec.environment import is_set
from tilec.errors import ArgumentError, InternalError, SimulationError, SourceLine
from tilec.ir.context import parse
from tilec.plan import Allocation, TensorMap
from tilec.sim import amd, nvidia, ops  # noqa: F401 (they register their ops)
from tilec.sim.arithmetic.values import Value, attribute, target_of, type_of
from tilec.sim.execution.block import Block, Launch, Program
from tilec.sim.execution.builder import Builder
from tilec.sim.execution.schedule import Schedule, SeededSchedule
from tilec.sim.hardware.descriptors import MapAddress
from tilec.sim.hardware.machine import Machine
from tilec.sim.hardware.memory import GlobalMemory
from tilec.sim.sanitizer import Trace
from tilec.sim.sanitizer.agents import Agents
from tilec.sim.sanitizer.garbage import Garbage
from tilec.sim.sanitizer.replays import check_garbage
from tilec.sim.sanitizer.tensors import is_only_read

#: The number of blocks that a persistent launch gets. It is small and odd, so that even in a small
#: problem blocks take several tiles, and unequal numbers of them.
RESIDENT_BLOCKS = 3

# Blocks run one after another, unless one waits for another. Then at most this many are started.
_MAX_WAITING_BLOCKS = 256

# Its size, and the counter of the grid's barrier.
_WORKSPACE_WORDS = 2
# A replay that is this much longer than its launch has a loop whose bound is uninitialised.
_REPLAY_FACTOR, _REPLAY_SPARE_STEPS = 4, 20_000

#: A count for each source line, and for "read" or "write".
Cycles = Counter[tuple[SourceLine | None, str]]


def machine_of(target: str) -> Machine:
    return amd.machine(target) if target.startswith("gfx") else nvidia.machine(target)


class Simulator:
    """Runs kernels on the CPU. With a `seed`, it interleaves warps and blocks at random.

    The defaults are read at each launch: whether `TILEC_SANITIZE` is 1, and `TILEC_SIMULATE_SEED`.
    """

    def __init__(self, text: str, sanitize: bool | None = None, seed: int | None = None) -> None:
        self._module = parse(text)
        self._sanitize, self._seed = sanitize, seed
        symbols = (view.operation for view in self._module.body.operations)
        self._kernels = {attribute(op, "sym_name"): op for op in symbols if op.name.endswith(".func")}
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
            sanitize = is_set("TILEC_SANITIZE")
        seed = _default_seed() if self._seed is None else self._seed
        grid, shape = (*grid, 1, 1)[:3], tuple(cluster or (1, 1, 1))
        if any(map(operator.mod, grid, shape)):
            raise SimulationError(f"the grid {grid} is not made of whole clusters of {shape}")
        self._machine.check_launch(grid, threads, shared_bytes)
        with np.errstate(all="ignore"):
            if (name, threads) not in self._programs:
                self._programs[name, threads] = Builder(kernel, threads).program
            program, values = self._programs[name, threads], _bind(kernel, arguments)
            words = np.zeros(_WORKSPACE_WORDS if cooperative else 0, np.uint32)
            workspace = Allocation("the grid's workspace", words.ctypes.data * cooperative, words.nbytes)
            memory = GlobalMemory([*allocations, workspace])

            def start_trace(garbage: Garbage) -> Trace:
                pointers = _pointers(kernel, values)
                agents = Agents(program.threads, self._machine.warp_width, program.line)
                return Trace(agents, memory, pointers, garbage, allocations)

            def prepare(trace: Trace | None, step_limit: float) -> Launch:
                schedule = Schedule(step_limit) if seed is None else SeededSchedule(seed, step_limit)
                return Launch(
                    program,
                    grid,
                    values,
                    shared_bytes,
                    memory,
                    self._machine,
                    schedule,
                    trace,
                    shape,
                    workspace.address,
                )

            launch = prepare(start_trace(Garbage()) if sanitize else None, sample_steps or math.inf)
            try:
                _run(launch, cooperative, is_sample=sample_steps is not None)
            finally:
                self.bank_cycles[name] = _by_line(program, launch.bank_cycles)
                self.bank_conflicts[name] = _by_line(program, launch.conflicts)
            if launch.trace and sample_steps is None:
                limit = _REPLAY_FACTOR * launch.schedule.steps + _REPLAY_SPARE_STEPS
                check_garbage(
                    launch.trace, start_trace, lambda trace: _run(prepare(trace, limit), cooperative)
                )
                launch.trace.finish()


def _default_seed() -> int | None:
    text = os.environ.get("TILEC_SIMULATE_SEED")
    try:
        return int(text) if text else None
    except ValueError:
        raise ArgumentError(f"TILEC_SIMULATE_SEED is an integer, not {text!r}") from None


def _by_line(program: Program, by_step: Counter[tuple[int, str]]) -> Cycles:
    cycles: Cycles = Counter()
    for (step, kind), count in by_step.items():
        cycles[program.line(step), kind] += count
    return cycles


def _bind(kernel: ir.Operation, arguments: Sequence[float | TensorMap]) -> list[Value]:
    parameters = kernel.regions[0].blocks[0].arguments
    if len(arguments) != len(parameters):
        raise InternalError(f"the kernel takes {len(parameters)} arguments, but got {len(arguments)}")
    return [
        MapAddress(argument) if isinstance(argument, TensorMap) else type_of(parameter).number(argument)
        for parameter, argument in zip(parameters, arguments, strict=True)
    ]


def _pointers(kernel: ir.Operation, values: list[Value]) -> Iterator[tuple[int, bool]]:
    """Each argument that may be an address, and whether the kernel only reads through it."""
    for parameter, value in zip(kernel.regions[0].blocks[0].arguments, values, strict=True):
        if value.dtype == np.int64:
            yield value.map.address if isinstance(value, MapAddress) else value, is_only_read(parameter)


def _points(stops: Sequence[int], steps: Sequence[int] = (1, 1, 1)) -> Iterator[tuple[int, ...]]:
    """The first dimension counts fastest."""
    axes = [range(0, stop, step) for stop, step in zip(stops, steps, strict=True)]
    return (point[::-1] for point in itertools.product(*reversed(axes)))


def _start_cluster(launch: Launch, corner: tuple[int, ...]) -> list[Block]:
    cluster: list[Block] = []
    for rank, within in enumerate(_points(launch.cluster)):
        cluster.append(Block(launch, tuple(map(operator.add, corner, within)), cluster, rank))
    return cluster


def _run(launch: Launch, cooperative: bool, is_sample: bool = False) -> None:
    corners = _points(launch.cluster if is_sample and not cooperative else launch.grid, launch.cluster)
    launch = dataclasses.replace(launch, unstarted=corners)
    waiting = [block for corner in corners for block in _start_cluster(launch, corner)] if cooperative else []
    resident = launch.schedule.resident_clusters * math.prod(launch.cluster)
    while True:
        while len(waiting) <= resident - math.prod(launch.cluster) and (corner := next(corners, None)):
            waiting += _start_cluster(launch, corner)
        moved = [block.advance() for block in launch.schedule.order(waiting)]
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
