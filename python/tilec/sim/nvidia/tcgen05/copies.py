"""`tcgen05.cp`: a thread copies rows from shared memory to lanes of tensor memory."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError, SimulationError
from tilec.sim.arithmetic.values import case_of
from tilec.sim.execution.block import Strand
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.lanes import span
from tilec.sim.nvidia.chips import group_of
from tilec.sim.nvidia.tcgen05 import formats
from tilec.sim.nvidia.tcgen05.descriptors import Input, place_matrix
from tilec.sim.nvidia.tcgen05.layouts import LANES, QUARTER
from tilec.sim.nvidia.tcgen05.memory import ALL_LANES, Region, split_address
from tilec.sim.nvidia.tcgen05.ordering import CP, Use
from tilec.sim.nvidia.tcgen05.pipeline import Issue, issuers

# Which 32 rows each quarter gets.
_MULTICASTS = {
    "none": (0, 1, 2, 3),
    "warpx2_02_13": (0, 1, 0, 1),
    "warpx2_01_23": (0, 0, 1, 1),
    "warpx4": (0, 0, 0, 0),
}
_PADDED_BITS = {"b4x16_p64": 4, "b6x16_p32": 6}
_BYTES = Input("u8")


@instruction("nvvm.tcgen05.cp")
def _copy(builder: Builder, op: ir.Operation) -> None:
    cases = {
        name: case_of(op.attributes[name])
        for name in ("shape", "multicast", "srcFormat")
        if name in op.attributes
    }
    rows, row_bits = map(int, cases["shape"].removeprefix("shape_").removesuffix("b").split("x"))
    if rows < QUARTER:
        raise InternalError(f"the simulator does not know the {cases['shape']} of {CP}")
    sources = (
        np.array(_MULTICASTS[cases.get("multicast", "none")])[:, None] * QUARTER + np.arange(QUARTER)
    ).ravel()
    group, slots, width = group_of(op), builder.slots(op.operands), row_bits // 32

    def step(strand: Strand) -> None:
        for thread, (address, descriptor) in issuers(strand, *(strand.values[slot] for slot in slots)):
            lane, column = split_address(address)
            if lane:
                raise SimulationError(f"{CP} fills all {LANES} lanes, so it starts at lane 0, not {lane}")
            issue, placement = (
                Issue(CP, strand, thread, group),
                place_matrix(descriptor, rows, _BYTES, 4 * width),
            )
            for block in issue.blocks:
                data = issue.read_shared(block, placement)
                if "srcFormat" in cases:
                    data = formats.widen(data, _PADDED_BITS[cases["srcFormat"]])
                cells = issue.cells(block, Use.WRITES, Region(ALL_LANES, span(column, width)))
                cells[:, column : column + width] = data[sources].view(np.uint32)

    builder.emit(step)
