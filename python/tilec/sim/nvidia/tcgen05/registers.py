"""`tcgen05.ld` and `tcgen05.st`: a warp moves registers from and to its quarter of tensor memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import case_of, type_of
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.execution.queues import Queue
from tilec.sim.hardware.lanes import describe, groups, lanes_of, lowest, span
from tilec.sim.nvidia.chips import BLACKWELL, require_target
from tilec.sim.nvidia.tcgen05.layouts import COLUMNS, QUARTER, register_cells
from tilec.sim.nvidia.tcgen05.memory import GARBAGE, Region, TensorMemory, split_address
from tilec.sim.nvidia.tcgen05.ordering import LD, Accesses, Fences, Use, Work
from tilec.sim.nvidia.warps import WARP, require_whole_warps

_HALF = 0xFFFF


class _Loads(Queue):
    pass


class _Stores(Queue):
    pass


def _warps(
    builder: Builder, op: ir.Operation, count: int, is_packed: bool
) -> Callable[[Strand], Iterator[tuple[Work, np.ndarray]]]:
    """Checks each warp's access, and finds the cell of each of its registers in the flattened memory."""
    require_target(op, BLACKWELL)
    view, name = op.opview, op.name.removeprefix("nvvm.")
    address, use = builder.slot(view.tmemAddr), Use.READS if name == LD else Use.WRITES
    split = 0 if view.offset is None else builder.known(view.offset)
    if split is None or np.ndim(split) or split < 0:
        raise SimulationError(f"the offset of {name}'s second half must be a constant that is not negative")
    shape = case_of(op.attributes["shape"]).removeprefix("shape_")
    lanes, columns = register_cells(shape, count, is_packed, int(split))
    cells, height = lanes * COLUMNS + columns, int(lanes.max()) + 1
    reach = sum(span(int(column), 1 + is_packed) for column in np.unique(columns))

    def warps(strand: Strand) -> Iterator[tuple[Work, np.ndarray]]:
        require_whole_warps(strand, name)
        block = strand.block
        for warp in groups(strand.active, WARP):
            same, (value,) = next(lanes_of(warp, block.threads).by_value(strand.values[address]))
            if same != warp:
                raise SimulationError(f"the address of {name} differs in {describe(warp & ~same)}")
            work, (lane, column) = Work.of(name, strand, warp), split_address(value)
            if lane // QUARTER != work.warp % 4 or lane % height:
                first = work.warp % 4 * QUARTER
                raise SimulationError(
                    f"{name} reaches lanes {lane} to {lane + height - 1} of tensor memory, but warp "
                    f"{work.warp} has lanes {first} to {first + QUARTER - 1}, in aligned runs of {height}"
                )
            block.unit(TensorMemory).check_allocated(name, reach << column)
            block.unit(Accesses).add(work, use, Region(span(lane, height), reach << column))
            yield work, cells + (lane * COLUMNS + column)

    return warps


def _complete(block: Block, work: Work, threads: int) -> None:
    work.is_in_flight = False
    if block.sanitizer:
        work.completed = block.unit(Fences).mark(threads)
        block.unit(Fences).unfenced[work.warp].append(work)


@instruction("nvvm.tcgen05.ld")
def _load(builder: Builder, op: ir.Operation) -> None:
    type, is_packed = type_of(op.result), "pack" in op.attributes
    warps, result = _warps(builder, op, type.count, is_packed), builder.define(op.result)

    def deliver(block: Block, work: Work, registers: np.ndarray, data: np.ndarray, threads: int) -> None:
        registers[lowest(threads) :][:WARP] = data
        _complete(block, work, threads)

    def step(strand: Strand) -> None:
        block = strand.block
        memory = block.unit(TensorMemory).cells.ravel()
        # Unlike any other value, this one changes: the wait fills it in.
        registers = np.full((block.threads, type.count), GARBAGE, np.uint32)
        strand.values[result] = registers.view(np.int32) if type.shape else registers.view(np.int32)[:, 0]
        for work, cells in warps(strand):
            data = memory[cells] & _HALF | memory[cells + 1] << 16 if is_packed else memory[cells]
            block.unit(_Loads).start(work.threads, functools.partial(deliver, block, work, registers, data))

    builder.emit(step)


@instruction("nvvm.tcgen05.st")
def _store(builder: Builder, op: ir.Operation) -> None:
    count, is_packed = type_of(op.opview.val).count, "unpack" in op.attributes
    warps, source = _warps(builder, op, count, is_packed), builder.slot(op.opview.val)

    def step(strand: Strand) -> None:
        block = strand.block
        memory = block.unit(TensorMemory).cells.ravel()
        for work, cells in warps(strand):
            data = lanes_of(work.threads, block.threads).take(strand.values[source])
            data = data.view(np.uint32).reshape(WARP, count)
            if is_packed:
                # The ISA does not say what the upper halves get.
                memory[cells], memory[cells + 1] = data | _HALF << 16, data >> 16 | _HALF << 16
            else:
                memory[cells] = data
            block.unit(_Stores).start(work.threads, functools.partial(_complete, block, work))

    builder.emit(step)


@instruction("nvvm.tcgen05.wait")
def _wait(builder: Builder, op: ir.Operation) -> None:
    require_target(op, BLACKWELL)
    kind = _Loads if case_of(op.attributes["kind"]) == "load" else _Stores

    def step(strand: Strand) -> None:
        require_whole_warps(strand, "tcgen05.wait")
        queue = strand.block.unit(kind)
        queue.commit(strand.active)
        queue.wait(strand.active, 0)

    builder.emit(step)
