"""The shapes of `tcgen05.ld` and `tcgen05.st`: which cell each register has, and which shape to use."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilec.layout.distributed import Axis, Distributed
from tilec.layout.tmem import CELL_BITS, TmemLayout
from tilec.targets.nvidia.limits import WARP

_ROW, _COLUMN = 0, 1
#: ptxas needs an instruction's registers side by side, which is hard to arrange for more than this.
_MOST_REGISTERS = 32


@dataclass(frozen=True)
class Shape:
    """One repeat of an instruction, with steps in lanes and in words."""

    name: str
    lanes: int
    words: int
    threads: tuple[Axis, ...]
    registers: tuple[Axis, ...] = ()

    @property
    def parts(self) -> int:
        """Into how many stretches, one for each part of the warp, the instruction cuts a row."""
        return WARP // math.prod(axis.radix for axis in self.threads)


WHOLE_ROWS = Shape("32x32b", 32, 1, (Axis(32, _ROW, 1),))
HALF_ROWS = Shape("16x32bx2", 16, 1, (Axis(16, _ROW, 1),))
#: These two hold a tile as `mma.sync` does, so `stmatrix` takes them.
SINGLES = Shape("16x128b", 16, 4, (Axis(4, _COLUMN, 1), Axis(8, _ROW, 1)), (Axis(2, _ROW, 8),))
PAIRS = Shape(
    "16x256b", 16, 8, (Axis(4, _COLUMN, 2), Axis(8, _ROW, 1)), (Axis(2, _COLUMN, 1), Axis(2, _ROW, 8))
)


def rank_shapes(lanes: int, element_bits: int, narrowest_bits: int) -> list[Shape]:
    """The shapes for a warp that has that many lanes to itself, best first.

    The best gives a thread the same elements whatever their type, down to the narrowest that the kernel keeps
    in tensor memory. A converted accumulator is then the next gemm's left operand as it lies.
    """
    matrices = [PAIRS, SINGLES] if element_bits == CELL_BITS else [SINGLES, PAIRS]
    if lanes == WARP:
        return [WHOLE_ROWS, *matrices, HALF_ROWS]
    return [HALF_ROWS, *matrices] if narrowest_bits < 16 else [*matrices, HALF_ROWS]


def split_repeats(repeats: int, registers_each: int) -> Iterator[int]:
    """The fewest powers of two, each one instruction, that add up to `repeats`."""
    while repeats:
        count = min(1 << repeats.bit_length() - 1, _MOST_REGISTERS // registers_each)
        yield count
        repeats -= count


@dataclass(frozen=True)
class Transfer:
    """How warpgroups share a copy of `rows` x `columns` of a buffer.

    They take different bands first, then the two halves of each warp's lanes, and only then different
    columns. So a row stays within one warp wherever it can.
    """

    shape: Shape
    buffer: TmemLayout
    rows: int
    columns: int
    warpgroups: int

    @property
    def per_word(self) -> int:
        return CELL_BITS // self.buffer.element_bits

    @property
    def packs(self) -> bool:
        """Whether a register's elements come from a cell each."""
        return self.per_word != self.buffer.per_cell

    @property
    def shares(self) -> tuple[int, int, int]:
        """Among how many warpgroups the bands, the lanes of a quarter, and the columns are divided."""
        bands = math.gcd(self.warpgroups, self.rows // self.buffer.band_rows)
        lanes = math.gcd(self.warpgroups // bands, self.buffer.quarter_rows // self.shape.lanes)
        return bands, lanes, self.warpgroups // bands // lanes

    @property
    def stretch(self) -> int:
        """How many columns of the tile the repeats of one row of instructions cover."""
        return self.columns // self.buffer.folds // self.shares[2] // self.shape.parts

    @property
    def repeats(self) -> int:
        return self.stretch // (self.shape.words * self.per_word)

    @property
    def is_possible(self) -> bool:
        covered = self.repeats * self.shape.words * self.per_word * self.shape.parts * self.shares[2]
        return self.shape.lanes <= self.buffer.quarter_rows and covered * self.buffer.folds == self.columns

    def layout(self) -> Distributed:
        """The registers are in the order of the instructions' operands."""
        shape, band, (bands, halves, stretches) = self.shape, self.buffer.band_rows, self.shares
        quarter, folds = self.buffer.quarter_rows, self.buffer.folds

        def in_elements(axes: tuple[Axis, ...]) -> list[Axis]:
            return [a._replace(step=a.step * self.per_word) if a.dim == _COLUMN else a for a in axes]

        threads = [
            *in_elements(shape.threads),
            Axis(shape.parts, _COLUMN, self.stretch),
            Axis(band // quarter, _ROW, quarter),
            Axis(folds, _COLUMN, self.columns // folds),
            Axis(halves, _ROW, shape.lanes),
            Axis(bands, _ROW, band),
            Axis(stretches, _COLUMN, self.columns // folds // stretches),
        ]
        registers = [
            Axis(self.per_word, _COLUMN, 1),
            *in_elements(shape.registers),
            Axis(self.repeats, _COLUMN, shape.words * self.per_word),
            Axis(quarter // shape.lanes // halves, _ROW, shape.lanes),
            Axis(self.rows // band // bands, _ROW, band * bands),
        ]
        return Distributed.from_axes(2, threads, registers)


def transfers(
    buffer: TmemLayout, rows: int, columns: int, warpgroups: int, narrowest_bits: int
) -> list[Transfer]:
    """The ways to make a copy, best first."""
    halves = Transfer(PAIRS, buffer, rows, columns, warpgroups).shares[1]
    shapes = rank_shapes(buffer.quarter_rows // halves, buffer.element_bits, narrowest_bits)
    found = (Transfer(shape, buffer, rows, columns, warpgroups) for shape in shapes)
    return [each for each in found if each.is_possible]
