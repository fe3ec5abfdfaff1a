"""Cuts a tile into pieces that each thread has a part of, so that work on it can go a piece at a time."""

from __future__ import annotations

from tilec.layout.distributed import Distributed


def first_columns(layout: Distributed, width: int) -> Distributed | None:
    """The layout of the first `width` columns, if every further `width` repeat it in other registers."""
    return leading_columns(layout, width) if layout.padded[1] % width == 0 else None


def leading_columns(layout: Distributed, width: int) -> Distributed | None:
    """Likewise, but the last repetition may be cut short."""
    if (axes := layout.axes()) is None or any(a.dim == 1 and width % (a.step * a.radix) for a in axes[0]):
        return None
    registers = []
    for axis in axes[1]:
        radix = min(axis.radix, max(width // axis.step, 1)) if axis.dim == 1 else axis.radix
        if axis.radix % radix and axis.step * axis.radix != layout.padded[1]:
            return None
        registers.append(axis._replace(radix=radix))
    piece = Distributed.from_axes(2, axes[0], registers)
    return piece if piece.padded[1] == width else None
