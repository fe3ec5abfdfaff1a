"""Starts the loads of several iterations of a serial loop before the first of them runs.

A thread that waits for each iteration's few bytes leaves memory idle. LLVM and ptxas unroll such loops, but
cannot move a load past a branch, a barrier or a store that might alias.
Loads that are made together can also form vectors.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tilec._mlir import ir
from tilec.analysis.early_loads import EarlyLoads
from tilec.ir.walk import body, thread_count
from tilec.layout.index import Guard, Index, Variable
from tilec.passes.expand import masks
from tilec.passes.expand.iterations import Iterations
from tilec.passes.expand.kernel import Frame, Kernel, Preloads

#: For a thread's loads in flight. That covers the latency of HBM even with few threads resident. A loop that
#: waits at barriers needs other blocks to fill its gaps, so it takes half.
_MOST_REGISTERS = 36
#: A block that has an SM to itself has to hide all of its own latency.
_MOST_IDLE_REGISTERS = 128
#: A quarter of an SM's, so that a large block does not spill.
_MOST_REGISTERS_OF_BLOCK = 1 << 14
_MOST_ITERATIONS = 64
#: A loop of run-time length may have a single iteration, and then pays for the guards of a whole batch.
_MOST_GUARDED_ITERATIONS = 8
#: The most ops that the iterations of one batch may expand to.
_LONGEST_BATCH = 2048
#: Once a kernel has this many, time to compile matters more.
_LONG_KERNEL = 1 << 14


def batch_size(kernel: Kernel, early: EarlyLoads, frames: int, iterations: int | None) -> int:
    """How many iterations to load for at once. One that divides a known number of them needs no guards."""
    if not kernel.settings.options.batched_loads or kernel.ops_expanded > _LONG_KERNEL:
        return 1
    registers = _MOST_REGISTERS / 2 if early.has_exchanges else _MOST_REGISTERS
    registers = max(registers, min(kernel.idle_registers, _MOST_IDLE_REGISTERS))
    registers = min(registers, _MOST_REGISTERS_OF_BLOCK / thread_count(kernel.op))
    most = int(min(registers / early.registers, _LONGEST_BATCH / early.length) / frames)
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

    def run(block: ir.Block, frames: list[Frame], place: tuple[Index, ...]) -> None:
        for op in kernel.statements(block):
            if early.ops.isdisjoint(members := kernel.bundled_with(op)):
                continue
            if op.name == "scf.if":
                for arm, side in masks.arms_of(kernel, op):
                    with kernel.masked([arm]):
                        if group := masks.active(frames):
                            run(side, group, place)
                if not early.values.isdisjoint(op.results):
                    masks.choose_results(kernel, op, frames)
            elif op.regions:
                if inner := [each for frame in frames for each in _inner_frames(kernel, op, frame)]:
                    run(body(op), inner, (*place, *map(kernel.indices.of, body(op).arguments)))
            else:
                kernel.run_op(op, frames)
                if op.name == "tile.load" and op not in outer:
                    found[op] = Preloads(place, frames, members)

    pairs = [(frame, when) for frames, when in zip(batch, guards, strict=True) for frame in frames]
    number = Variable(body(loop), 0, len(pairs))
    for each, (frame, _) in enumerate(pairs):
        frame.bind(number.source, Index(each))
    with kernel.converged(False):
        if frames := masks.active([frame.child({}, when) for frame, when in pairs]):
            run(body(loop), frames, (Index.of(number),))
    kernel.preloads = outer | found
    yield
    kernel.preloads = outer


def _inner_frames(kernel: Kernel, loop: ir.OpView, frame: Frame) -> list[Frame]:
    if loop.name == "scf.for":
        start, stop, step = (kernel.indices.of(bound).constant for bound in loop.operands)
        return [frame.child({loop.induction_variable: Index(each)}) for each in range(start, stop, step)]
    iterations = Iterations(kernel, loop)
    found = iterations.frames(frame, map(Index, range(iterations.layout.register_count)))
    return [each.child({}, exists) for exists, each in found]
