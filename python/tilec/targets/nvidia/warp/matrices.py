"""`ldmatrix` and `stmatrix`, with which a warp moves up to four 8x8 matrices of 16-bit values at once.

Lane `4 * row + quad` gets one word of each matrix: word `quad` of row `row` or, transposed, elements
`2 * quad` and the next of column `row`. The address of row `r` of matrix `m` comes from lane `8 * m + r`.

Nothing here knows of gemms. It writes the thread number as `32 * warp + 4 * row + quad`, and looks for that
pattern in the coordinates that a thread was going to access anyway.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import nvgpu, nvvm
from tilec.layout.index import Index, Variable
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.instructions import Addressing
from tilec.passes.expand.kernel import Kernel
from tilec.passes.expand.memory import address_of
from tilec.targets.nvidia.limits import WARP

_QUAD, _ROW = Variable("quad", 0, 3), Variable("row", 0, 7)

_Point = tuple[Index, ...]


class Instruction(NamedTuple):
    matrices: int
    is_transposed: bool
    #: The start of the row whose address this lane gives.
    offset: Index


def load(kernel: Kernel, memory: ir.Value, instructions: list[Instruction]) -> list[ir.Value]:
    type, values = memory.type.element_type, []
    for matrices, is_transposed, offset in instructions:
        shape = [matrices, 32 // type.width]
        position = kernel.builder.position(offset)
        loaded = nvgpu.LdMatrixOp(ir.VectorType.get(shape, type), memory, [position], is_transposed, matrices)
        values += kernel.builder.unpack(loaded.result)
    return values


def store(
    kernel: Kernel, memory: ir.Value, instructions: list[Instruction], values: Sequence[ir.Value]
) -> None:
    builder, width, rest = kernel.builder, memory.type.element_type.width, iter(values)
    for matrices, is_transposed, offset in instructions:
        words = [builder.pack([next(rest) for _ in range(32 // width)]) for _ in range(matrices)]
        nvvm.StMatrixOp(
            address_of(kernel, memory, offset),
            [builder.bitcast(word, integer_type(32)) for word in words],
            ir.Attribute.parse(f"#nvvm.mma_layout<{'col' if is_transposed else 'row'}>"),
            ir.Attribute.parse("#nvvm.ld_st_matrix_shape<m = 8, n = 8>"),
            ir.Attribute.parse("#nvvm.ld_st_matrix_elt_type<b16>"),
        )


def plan(kernel: Kernel, bits: int, addressing: Addressing, elements: Sequence[_Point]) -> list[Instruction]:
    """Instructions that move all the elements in order, or none."""
    if (
        not 8 <= bits <= 32
        or kernel.threads % WARP
        or len(elements) % (per_word := 32 // bits)
        or len(elements) < 2
    ):
        return []
    thread, warp = kernel.thread, Variable("warp", 0, kernel.threads // WARP - 1)
    in_parts = dict.fromkeys(thread.variables, Index.of(warp) * WARP + Index.of(_ROW) * 4 + Index.of(_QUAD))
    split = functools.cache(lambda varying: varying.substitute(in_parts))
    lane_row, lane_matrix = thread % 8, thread // 8 % 4

    def first_of_row(word: Sequence[_Point]) -> tuple[bool, _Point] | None:
        """Whether the word's matrix is transposed, and where the row starts that this lane would address."""
        first = [split(each.varying) + each.constant for each in word[0]]
        steps = [_difference(point, word[0]) for point in word]
        along = [*[0] * (len(first) - 1), 1]
        by_quad, by_row = ([each.coefficient(variable) for each in first] for variable in (_QUAD, _ROW))
        if by_quad == [per_word * n for n in along] and steps == [
            [e * n for n in along] for e in range(per_word)
        ]:
            lanes = {_QUAD: Index(), _ROW: lane_row, warp: thread // WARP}
            return False, tuple(each.substitute(lanes) for each in first)
        if (
            bits == 16
            and by_row == along
            and by_quad[-1] == 0
            and (step := steps[1]) is not None
            and step[-1] == 0
        ):
            lanes = {_QUAD: lane_row // 2, _ROW: Index(), warp: thread // WARP}
            return True, tuple(
                each.substitute(lanes) + lane_row % 2 * n for each, n in zip(first, step, strict=True)
            )
        return None

    rows = []
    for first in range(0, len(elements), per_word):
        if (row := first_of_row(elements[first : first + per_word])) is None:
            return []
        rows.append(row)

    instructions, length = [], 8 * CHUNK_BYTES // bits
    while rows:
        is_transposed, start = rows[0]
        steps = [_difference(point, start) if kind == is_transposed else None for kind, point in rows[:4]]
        count = 2 if len(steps) >= 2 and steps[1] is not None else 1
        if (
            len(steps) == 4
            and steps[1]
            and steps[2]
            and steps[3] == [a + b for a, b in zip(steps[1], steps[2], strict=True)]
        ):
            count = 4
        for bit in range(count // 2):
            start = tuple(
                at + lane_matrix // (bit + 1) % 2 * n
                for at, n in zip(start, steps[bit + 1] or (), strict=True)
            )
        offset = addressing(start)
        if (
            not offset.is_multiple_of(length)
            or addressing((*start[:-1], start[-1] + length - 1)) != offset + length - 1
        ):
            return []
        instructions.append(Instruction(count, is_transposed, offset))
        del rows[:count]
    return instructions


def _difference(point: _Point, origin: _Point) -> list[int] | None:
    differences = [a - b for a, b in zip(point, origin, strict=True)]
    return [each.constant for each in differences] if all(each.is_constant for each in differences) else None
