"""`tcgen05.mma`: a thread has the tensor cores of a block, or of a pair, multiply into tensor memory.

Each block of a pair has half the rows of A and of D, and half the columns of B. Arrays here have a first
axis for the four quarters of a block's lanes, or of length one if all have the same.
"""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.arithmetic.values import case_of
from tilec.sim.execution.block import Block, Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import span
from tilec.sim.nvidia import fragments
from tilec.sim.nvidia.chips import group_of
from tilec.sim.nvidia.tcgen05 import formats
from tilec.sim.nvidia.tcgen05.descriptors import K_BYTES, Input, Instruction, decode_instruction, place_matrix
from tilec.sim.nvidia.tcgen05.layouts import COLUMNS, LANES, QUARTER, data_path, scale_cells
from tilec.sim.nvidia.tcgen05.memory import ALL_LANES, Region, describe_columns, split_address
from tilec.sim.nvidia.tcgen05.ordering import MMA, Use
from tilec.sim.nvidia.tcgen05.pipeline import Issue, issuers

_EACH_QUARTER = sum(1 << lane for lane in range(0, LANES, QUARTER))


class _Multiply:
    def __init__(self, issue: Issue, form: Instruction, accumulator: int) -> None:
        self._issue, self._form, self._accumulator = issue, form, accumulator
        self._path = data_path(form.m, form.n, len(issue.blocks))
        self._lane, self._height = split_address(accumulator)[0], self._path.rows.shape[1]
        if self._lane not in range(0, QUARTER, self._height):
            starts = "0" if self._height == QUARTER else "0 or 16"
            raise SimulationError(f"with an M of {form.m}, D starts at lane {starts}, not {self._lane}")
        issue.work.target = accumulator, form.m, form.n, form.a.element_bytes
        self._sums = span(split_address(accumulator)[1], self._path.columns.shape[1])

    def _use(self, block: Block, use: Use, region: Region, keeps: bool = False) -> np.ndarray:
        if use is not Use.WRITES and (both := region.columns & self._sums):
            raise SimulationError(
                f"{MMA} has both D and an operand in {describe_columns(both)} of tensor memory"
            )
        return self._issue.cells(block, use, region, keeps)

    def _cells(self, block: Block, use: Use, address: int, width: int, keeps: bool = False) -> np.ndarray:
        lane, column = split_address(address)
        if lane != self._lane:
            raise SimulationError(f"A starts at lane {lane} of tensor memory, but D at lane {self._lane}")
        region = Region(span(lane, self._height) * _EACH_QUARTER, span(column, width))
        quarters = self._use(block, use, region, keeps).reshape(4, QUARTER, COLUMNS)
        return quarters[:, lane : lane + self._height, column : column + width]

    def _shared(self, block: Block, descriptor: int, extent: int, input: Input) -> np.ndarray:
        rows = self._issue.read_shared(block, place_matrix(descriptor, extent, input))
        if input.format in formats.NARROW_BITS:
            rows = formats.widen(rows, formats.NARROW_BITS[input.format])
        numbers = formats.decode(rows, input.format)
        return numbers.T if input.is_transposed else numbers

    def a_in_shared(self, block: Block, descriptor: int) -> np.ndarray:
        form = self._form
        return self._shared(block, descriptor, form.m // len(self._issue.blocks), form.a)[self._path.rows]

    def a_in_tensor_memory(self, block: Block, address: int) -> np.ndarray:
        if self._form.a.is_transposed:
            raise SimulationError("A in tensor memory is K-major, but the descriptor transposes it")
        cells = self._cells(block, Use.READS, address, K_BYTES // 4)
        return formats.decode(cells.copy().view(np.uint8), self._form.a.format)

    def b(self, descriptor: int) -> np.ndarray:
        blocks, form = self._issue.blocks, self._form
        parts = [self._shared(block, descriptor, form.n // len(blocks), form.b) for block in blocks]
        return np.concatenate(parts)[self._path.columns]

    def scale(self, block: Block, a: np.ndarray, b: np.ndarray, addresses: list[int]) -> list[np.ndarray]:
        form, scaled = self._form, []
        assert form.scale_format is not None
        indices = self._path.rows, np.arange(b.shape[1])[None]
        for numbers, input, address, rows in zip((a, b), (form.a, form.b), addresses, indices, strict=True):
            (lane, column), (lanes, columns) = split_address(address), scale_cells(rows)
            if lane:
                raise SimulationError(f"scales are in all {LANES} lanes, so they start at lane 0, not {lane}")
            region = Region(ALL_LANES, span(column, int(columns.max()) + 1))
            cells = self._use(block, Use.SCALES, region)[lanes, column + columns]
            codes = cells[..., None].view(np.uint8)[..., input.scale_bytes]
            scaled.append(formats.scale(numbers, codes, form.scale_format))
        return scaled

    def accumulate(self, block: Block, a: np.ndarray, b: np.ndarray, keeps: bool) -> None:
        form, products = self._form, a @ b.swapaxes(1, 2)
        if form.a.is_negated != form.b.is_negated:
            products = -products
        cells = self._cells(block, Use.WRITES, self._accumulator, b.shape[1], keeps)
        if form.output == "f16":
            # The ISA does not say what the upper halves get.
            cells |= 0xFFFF_0000
            sums = cells.view(np.float16)[..., ::2]
        else:
            sums = cells.view(np.int32 if form.output == "s32" else np.float32)
        old = sums if keeps else np.zeros((), sums.dtype)
        sums[...] = fragments.accumulate(old, products, form.saturates)


@instruction("nvvm.tcgen05.mma", "nvvm.tcgen05.mma.block_scale")
def _mma(builder: Builder, op: ir.Operation) -> None:
    view, group, kind = op.opview, group_of(op), case_of(op.attributes["kind"])
    options = [getattr(view, name, None) for name in ("scaleInputD", "disableOutputLane")]
    if "aShift" in op.attributes or any(option is not None for option in options):
        raise InternalError(f"the simulator knows {MMA} only without a shift of A, or a scale or mask of D")
    block_size = case_of(op.attributes["blockScale"]) if "blockScale" in op.attributes else "default"
    find_a = _Multiply.a_in_shared if str(view.matrixA.type) == "i64" else _Multiply.a_in_tensor_memory
    slots = builder.slots([view.matrixD, view.matrixA, view.matrixB, view.idesc, view.enableInputD])
    slots += builder.slots([view.scaleA, view.scaleB] if op.name.endswith("block_scale") else [])

    def step(strand: Strand) -> None:
        for thread, operands in issuers(strand, *(strand.values[slot] for slot in slots)):
            d, a, b, descriptor, keeps, *scales = operands
            form = decode_instruction(descriptor % 2**32, kind, group, block_size)
            issue = Issue(MMA, strand, thread, group)
            multiply = _Multiply(issue, form, d)
            columns = multiply.b(b)
            for block in issue.blocks:
                left, right = find_a(multiply, block, a), columns
                if scales:
                    left, right = multiply.scale(block, left, right, scales)
                multiply.accumulate(block, left, right, bool(keeps))

    builder.emit(step)
