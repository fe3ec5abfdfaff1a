"""The register in which `mma.sp` and sparse wgmma take the positions of A's elements.

An instruction needs 32 bits for each of a tile's 16 rows, or 64 if its elements are bytes. The four lanes
that share rows `r` and `r + 8` hold them as:

    lane              0                1                2                3
    bytes             r, first word    r + 8, first     r, second word   r + 8, second
    wider elements    16 bits of r, and above them the same 16 bits of r + 8; each lane has the next 16

So with wider elements one register serves two steps along K, and a selector says which pair of lanes counts.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilec._mlir import ir
from tilec.layout.distributed import Axis, Distributed
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.operands import load_operand
from tilec.targets.nvidia.warp.fragments import Tiling

_HALF = 16


class Selection(NamedTuple):
    """What one instruction takes."""

    register: ir.Value
    selector: int


@dataclass(frozen=True)
class Metadata:
    """The metadata of a sparse gemm, as its warps hold it."""

    tiling: Tiling

    @property
    def _bits(self) -> int:
        return int(self.tiling.gemm.metadata.type.element_type.width)

    @property
    def _steps_per_register(self) -> int:
        return 1 if self.tiling.per_word == 4 else 2

    @property
    def _registers_k(self) -> int:
        return -(-self.tiling.tiles_k // self._steps_per_register)

    def layout(self) -> Distributed:
        """The elements of each register, with K running fastest. Two lanes share one that is too wide."""
        tiling, bits = self.tiling, self._bits
        m, k = (1, 0) if "transpose_metadata" in tiling.gemm.attributes else (0, 1)
        if self._steps_per_register == 1:
            lanes, register = [Axis(2, m, 8), Axis(2, k, 32 // bits)], [Axis(32 // bits, k, 1)]
        elif bits > _HALF:
            lanes, register = [Axis(2), Axis(2, k, 1)], [Axis(2, m, 8)]
        else:
            lanes, register = [Axis(4, k, _HALF // bits)], [Axis(_HALF // bits, k, 1), Axis(2, m, 8)]
        threads = [*lanes, Axis(8, m, 1), *tiling.warps_along(m), Axis(tiling.warps_n)]
        tiles = [Axis(self._registers_k, k, 64 // bits), Axis(tiling.tiles_m, m, tiling.tile_step)]
        return Distributed.from_axes(2, threads, register + tiles)

    def load(self, kernel: Kernel, frame: Frame) -> list[ir.Value]:
        """All the thread's registers."""
        builder, view, layout = kernel.builder, self.tiling.gemm.metadata, self.layout()
        parts = load_operand(
            kernel, frame, view, layout, range(layout.register_count), view.type.element_type
        )
        if self._steps_per_register == 2 and self._bits > _HALF:
            shift = builder.i32(kernel.thread % 2 * _HALF)
            parts = [builder.resize(builder.arithmetic("shrui", each, shift), _HALF) for each in parts]
        if (count := 32 // parts[0].type.width) == 1:
            return parts
        words = (builder.pack(parts[first : first + count]) for first in range(0, len(parts), count))
        return [builder.bitcast(word, integer_type(32)) for word in words]

    def select(self, registers: list[ir.Value], tile: int, step: int) -> Selection:
        """The part of those registers that is for a tile along M, and a step along K."""
        along_k, selector = divmod(step, self._steps_per_register)
        return Selection(registers[tile * self._registers_k + along_k], selector)
