"""Finds the index of the element at an address, for messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tilec._mlir import ir
from tilec.plan import Allocation
from tilec.sim.arithmetic.values import attribute


def _subscript(indices: Iterable[int]) -> str:
    return f"[{', '.join(map(str, indices))}]"


def index_in(allocation: Allocation, address: int) -> str:
    """To follow the name of an array in global memory."""
    offset = rest = address - allocation.address
    indices = [0] * len(allocation.shape)
    for stride, dim in sorted(zip(allocation.strides_bytes, range(len(indices)), strict=True), reverse=True):
        if stride > 0:
            indices[dim] = min(rest // stride, allocation.shape[dim] - 1)
            rest -= indices[dim] * stride
    return _subscript(indices) if indices else f" at byte {offset}"


class View(NamedTuple):
    """A buffer in shared memory. Where its `memref.view` gives a shape, it holds stages of such a tile."""

    size_bytes: int
    element_bytes: int
    shape: tuple[int, ...] = ()
    stage_bytes: int = 0
    #: If not zero, the tile is cut into swizzled panels of this width, whose rows are padded to eights.
    panel_bytes: int = 0
    chunk_bytes: int = 0

    @staticmethod
    def arrangement_of(op: ir.Operation) -> tuple[Any, ...]:
        """The fields from `shape` on."""
        shape, swizzle = (
            tuple(op.attributes[name]) if name in op.attributes else ()
            for name in ("tile.shape", "tile.swizzle")
        )
        return shape, attribute(op, "tile.stage_bytes", 0), *swizzle

    def index_at(self, offset_bytes: int) -> str:
        """To follow the buffer's name."""
        flat = f" at offset {offset_bytes // self.element_bytes}"
        if not self.shape:
            return flat
        stage, offset = divmod(offset_bytes, self.stage_bytes)
        shape = self.shape
        if self.panel_bytes:
            offset ^= (offset >> 7) * self.chunk_bytes & self.panel_bytes - self.chunk_bytes
            width = self.panel_bytes // self.element_bytes
            shape = (*shape[:-2], shape[-1] // width, -(-shape[-2] // 8) * 8, width)
        if offset // self.element_bytes >= np.prod(shape):
            return flat
        indices = [int(index) for index in np.unravel_index(offset // self.element_bytes, shape)]
        if self.panel_bytes:
            panel, row, column = indices[-3:]
            indices[-3:] = row, panel * width + column
        return _subscript(indices) + (f" of stage {stage}" if self.size_bytes > self.stage_bytes else "")
