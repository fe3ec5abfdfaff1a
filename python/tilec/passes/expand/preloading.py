"""Starts the loads of several iterations of a serial loop before the first of them runs.

A thread that waits for each iteration's few bytes leaves memory idle. LLVM and ptxas unroll such loops, but
cannot move a load past a branch, a barrier or a store that might alias. Loads that are made together can also
form vectors.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator

from tilec._mlir import ir
from tilec.analysis.early_loads import EarlyLoads
from tilec.analysis.traffic import SECTOR_BYTES
from tilec.analysis.views import locate_element
from tilec.ir.buffers import GLOBAL, scope_of
from tilec.ir.walk import body, thread_count
from tilec.layout.index import ALWAYS, NEVER, Guard, Index, Variable
from tilec.passes.expand import masks
from tilec.passes.expand.covering import Element, elements_of
from tilec.passes.expand.iterations import Iterations
from tilec.passes.expand.kernel import Frame, Kernel, Preloads
from tilec.passes.expand.memory import Memory
from tilec.passes.expand.registers import storage_type

#: For a thread's loads in flight. That covers the latency of HBM even with few threads resident. A loop that
#: waits at barriers needs other blocks to fill its gaps, so it takes half.
_MOST_REGISTERS = 40
#: A block that has an SM to itself has to hide all of its own latency.
_MOST_IDLE_REGISTERS = 128
#: A quarter of an SM's, so that a large block does not spill.
_MOST_REGISTERS_OF_BLOCK = 1 << 14
_MOST_ITERATIONS = 64
#: A loop of run-time length may have a single iteration, and then pays for the guards of a whole batch.
_MOST_GUARDED_ITERATIONS = 8
#: The most ops that the iterations of one batch may expand to.
_LONGEST_BATCH = 5000
#: Once a kernel has this many, time to compile matters more.
_LONG_KERNEL = 1 << 14


def batch_size(kernel: Kernel, early: EarlyLoads, frames: int, iterations: int | None) -> int:
    """How many iterations to load for at once. One that divides a known number of them needs no guards."""
    if not kernel.settings.options.batched_loads or kernel.ops_expanded > _LONG_KERNEL:
        return 1
    registers = _MOST_REGISTERS / 2 if early.has_exchanges else _MOST_REGISTERS
    registers = max(registers, min(kernel.idle_registers, _MOST_IDLE_REGISTERS))
    registers = min(registers, _MOST_REGISTERS_OF_BLOCK / thread_count(kernel.op))
    fitting = (registers / frames - early.reused) / (early.registers - early.reused)
    most = int(min(fitting, _LONGEST_BATCH / early.length / frames))
    most = min(most, _MOST_ITERATIONS if iterations else _MOST_GUARDED_ITERATIONS)
    if iterations is not None and iterations <= most:
        return iterations
    power = 1 << max(most, 1).bit_length() - 1
    even = (size for size in (power, *range(most, power // 2, -1)) if iterations and iterations % size == 0)
    return next(even, power)


@contextlib.contextmanager
def preloaded(
    kernel: Kernel, loop: ir.OpView, early: EarlyLoads, batch: list[list[Frame]], guards: list[Guard]
) -> Iterator[None]:
    """Makes the early loads of each iteration whose guard holds. Within the context, loads reuse them."""
    outer, found = kernel.preloads, dict[ir.OpView, Preloads]()

    def load(op: ir.OpView, frames: list[Frame], place: tuple[Index, ...]) -> None:
        kernel.run_op(op, frames)
        if op not in outer:
            found[op] = Preloads(place, frames, kernel.bundled_with(op))

    pairs = [(frame, when) for frames, when in zip(batch, guards, strict=True) for frame in frames]
    number = Variable(body(loop), 0, len(pairs))
    for each, (frame, _) in enumerate(pairs):
        frame.bind(number.source, Index(each))
    existing = [frame.child({}, when) for frame, when in pairs]
    _reach_loads(kernel, early, body(loop), existing, (Index.of(number),), load)
    kernel.preloads = outer | found
    yield
    kernel.preloads = outer


def should_prefetch(kernel: Kernel, early: EarlyLoads) -> bool:
    """A block that waits at barriers has all its threads load at one time, and then leaves memory idle."""
    is_cheap = not early.are_chained and early.registers <= _MOST_IDLE_REGISTERS / 2
    return kernel.settings.options.batched_loads and early.has_exchanges and is_cheap


def prefetch(kernel: Kernel, loop: ir.OpView, early: EarlyLoads, frames: list[Frame]) -> None:
    """Has the cache fetch what the early loads of those iterations will read. That takes no registers."""

    def load(op: ir.OpView, frames: list[Frame], place: tuple[Index, ...]) -> None:
        if scope_of(op.buffer) != GLOBAL:
            return kernel.run_op(op, frames)
        memory = Memory.at(
            kernel, locate_element(op, kernel.indices), storage_type(op.buffer.type.element_type)
        )
        for sector in sectors_of(memory, frames):
            kernel.instructions.prefetch(*sector)

    # What has been preloaded is for other iterations.
    preloads, kernel.preloads = kernel.preloads, {}
    _reach_loads(kernel, early, body(loop), frames, (), load)
    kernel.preloads = preloads


def sectors_of(memory: Memory, frames: list[Frame]) -> list[tuple[ir.Value, Index, Guard]]:
    """For each sector that the frames touch: the array, the position of one of their elements, and when."""
    sectors: dict[Hashable, Element] = {}
    for each in (each for each in elements_of(memory, frames, ALWAYS) if each.when != NEVER):
        sector = each.offset.constant * memory.type.width // (8 * SECTOR_BYTES)
        sectors.setdefault((each.array, each.offset.varying, sector), each)
    per_unit = memory.unit.width // memory.type.width
    return [(array, offset // per_unit, when) for _, array, offset, when in sectors.values()]


def _reach_loads(
    kernel: Kernel,
    early: EarlyLoads,
    block: ir.Block,
    frames: list[Frame],
    place: tuple[Index, ...],
    load: Callable[[ir.OpView, list[Frame], tuple[Index, ...]], None],
) -> None:
    """Expands what leads to the early loads, for all the frames together, and leaves each to `load`.

    The variables of the loops on the way are added to `place`.
    """
    if not (frames := masks.active(frames)):
        return
    for op in (op for op in kernel.statements(block) if not early.ops.isdisjoint(kernel.bundled_with(op))):
        if op.name == "scf.if":
            for arm, side in masks.arms_of(kernel, op):
                with kernel.masked([arm]):
                    _reach_loads(kernel, early, side, frames, place, load)
            if not early.values.isdisjoint(op.results):
                masks.choose_results(kernel, op, frames)
        elif op.regions:
            inner = [each for frame in frames for each in _inner_frames(kernel, op, frame)]
            variables = map(kernel.indices.of, body(op).arguments)
            _reach_loads(kernel, early, body(op), inner, (*place, *variables), load)
        elif op.name == "tile.load":
            with kernel.converged(False):
                load(op, frames, place)
        else:
            kernel.run_op(op, frames)


def _inner_frames(kernel: Kernel, loop: ir.OpView, frame: Frame) -> list[Frame]:
    if loop.name == "scf.for":
        start, stop, step = (kernel.indices.of(bound).constant for bound in loop.operands)
        return [frame.child({loop.induction_variable: Index(each)}) for each in range(start, stop, step)]
    iterations = Iterations(kernel, loop)
    found = iterations.frames(frame, map(Index, range(iterations.layout.register_count)))
    return [each.child({}, exists) for exists, each in found]
