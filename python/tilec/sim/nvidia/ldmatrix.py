"""`ldmatrix` and `stmatrix`: a warp moves 8x8 matrices of 16-bit elements.

Lane `8 * m + r` gives the address of row `r` of matrix `m`. Register `m` of lane `l` holds elements
`2 * (l % 4)` and the next of row `l / 4`, or of that column if the matrix is transposed.
"""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.arithmetic.values import attribute, case_of, type_of
from tilec.sim.execution.block import Strand
from tilec.sim.execution.buffers import Buffer
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import Lanes, lanes_of
from tilec.sim.nvidia.warps import WARP, require_whole_warps
from tilec.sim.ops.access import Place, element_place, pointer_place

_ROW_BYTES = 16
_FIRST_LANES = sum(1 << first for first in range(0, 1024, WARP))


def _rows(strand: Strand, place: Place, count: int, name: str, verb: str) -> tuple[Buffer, Lanes, np.ndarray]:
    """The buffer, the threads whose addresses are used, and those addresses."""
    require_whole_warps(strand, name)
    buffer, offset = place(strand)
    if not buffer.is_shared:
        raise SimulationError(f"{name} needs shared memory, which {buffer.name} is not in")
    lanes = lanes_of(strand.active & _FIRST_LANES * ((1 << 8 * count) - 1), strand.block.threads)
    return buffer, lanes, buffer.locate(lanes, offset, _ROW_BYTES, _ROW_BYTES, verb)


@instruction("nvgpu.ldmatrix")
def _load(builder: Builder, op: ir.Operation) -> None:
    memref, *indices = op.operands
    place, count, transposes = (
        element_place(builder, memref, indices),
        attribute(op, "numTiles"),
        attribute(op, "transpose"),
    )
    dtype, result = type_of(op.result).dtype, builder.define(op.result)

    def step(strand: Strand) -> None:
        buffer, lanes, addresses = _rows(strand, place, count, "ldmatrix", "reads")
        rows = buffer.read(strand, lanes, addresses, _ROW_BYTES, _ROW_BYTES)
        matrices = rows.view(np.uint16).reshape(-1, count, 8, 8)
        words = (matrices.mT.copy() if transposes else matrices).view(np.uint32).reshape(-1, count, WARP)
        strand.values[result] = strand.lanes.spread(words.mT.copy().reshape(-1, count).view(dtype))

    builder.emit(step)


@instruction("nvvm.stmatrix")
def _store(builder: Builder, op: ir.Operation) -> None:
    if case_of(op.attributes["eltType"]) != "b16":
        raise InternalError("the simulator knows only the 16-bit form of nvvm.stmatrix")
    pointer, *registers = op.operands
    place, sources = pointer_place(builder, pointer), builder.slots(registers)
    transposes = case_of(op.attributes["layout"]) == "col"

    def step(strand: Strand) -> None:
        buffer, lanes, addresses = _rows(strand, place, len(sources), "stmatrix", "writes")
        words = np.stack(
            [strand.lanes.take(strand.values[slot]).reshape(-1, WARP) for slot in sources], axis=1
        )
        matrices = np.ascontiguousarray(words).view(np.uint16).reshape(-1, 8, 8)
        rows = (matrices.mT.copy() if transposes else matrices).reshape(-1, 8).view(np.uint8)
        buffer.write(strand, lanes, addresses, rows, _ROW_BYTES)

    builder.emit(step)
