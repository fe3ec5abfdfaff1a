"""A block's tensor memory, and the blocks that an instruction works on."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import scalar_type
from tilec.sim.execution.block import Block, Unit
from tilec.sim.hardware.lanes import lanes_of, lowest, span
from tilec.sim.nvidia.tcgen05.layouts import COLUMNS, LANES
from tilec.sim.sanitizer.garbage import Unset

ALL_LANES = span(0, LANES)
GARBAGE = 0xFFFF_FFFF


class Region(NamedTuple):
    """The cells where a set of lanes crosses a set of columns. Each set has a bit for each member."""

    lanes: int
    columns: int

    @property
    def column_numbers(self) -> list[int]:
        return lanes_of(self.columns, COLUMNS).numbers.tolist()


class TensorMemory(Unit):
    def __init__(self, block: Block) -> None:
        super().__init__(block)
        self.cells = np.full((LANES, COLUMNS), GARBAGE, np.uint32)
        #: The set of columns of each allocation, by its address.
        self.allocations: dict[int, int] = {}
        #: The number of blocks that its instructions work on, once one has said.
        self.group = 0
        self.unset: Unset | None = None
        if block.sanitizer:
            words = self.cells.view(np.int32).T
            self.unset = Unset(words, scalar_type("i32"), block.sanitizer.garbage, _describe_cell)

    def check_allocated(self, name: str, columns: int) -> None:
        if all(columns & ~allocation for allocation in self.allocations.values()):
            held = " and ".join(map(describe_columns, self.allocations.values())) or "none"
            raise SimulationError(
                f"out of bounds: {name} reaches {describe_columns(columns)} of tensor memory, "
                f"but the block has allocated {held}"
            )


def _describe_cell(column: int, lane: int) -> str:
    return f"column {column} of tensor memory in lane {lane}"


def describe_columns(columns: int) -> str:
    return f"columns {lowest(columns)} to {columns.bit_length() - 1}"


def split_address(address: int) -> tuple[int, int]:
    """The lane and the column."""
    return divmod(address % 2**32, 1 << 16)


def blocks_of(block: Block, group: int) -> list[Block]:
    """The block alone, or its pair with the even one first."""
    memory = block.unit(TensorMemory)
    if memory.group not in (0, group):
        raise SimulationError(
            f"a kernel has one cta_group, but this is {group} and another was {memory.group}"
        )
    memory.group = group
    if group == 2 and block.rank | 1 >= len(block.cluster):
        raise SimulationError("cta_group 2 needs a cluster that is made of pairs of blocks")
    return block.cluster[block.rank & -group :][:group]
