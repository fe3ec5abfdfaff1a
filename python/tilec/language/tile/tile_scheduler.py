"""Tile schedulers for persistent kernels, in which a fixed number of blocks each work through many tiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilec.frontend.expressions.arithmetic import ceildiv, maximum, minimum
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.tracer import current
from tilec.language.core.memory import alloc_var

__all__ = ["Persistent", "PersistentTileScheduler", "index_to_coordinates"]


def index_to_coordinates(index: Any, shape: Sequence[Any]) -> list[Any]:
    """The indices of the element at a row-major position."""
    coordinates = []
    for extent in reversed(shape):
        coordinates.append(index % extent)
        index //= extent
    return coordinates[::-1]


def _banded(position: Any, rows: Any, columns: Any, band_width: Any) -> tuple[Any, Any]:
    """The (row, column) at `position`, when bands of columns are visited in turn, each row by row."""
    first = position // (rows * band_width) * band_width
    width = maximum(minimum(band_width, columns - first), 1)
    within = position - first * rows
    return within // width, first + within % width


def Persistent(domain: Sequence[Any], wave_size: Any, index: Any, group_size: Any = 8) -> control.Loop:
    """Visits every `wave_size`th point of `domain`, from the `index`th, in bands along the last dimension."""
    if not isinstance(domain, (list, tuple)) or not domain:
        raise error(f"T.Persistent needs a list of extents, but got {domain!r}")
    *outer, columns = domain
    rows = math.prod(outer)

    @contextlib.contextmanager
    def open_loop() -> Iterator[Any]:
        with control.serial(index, rows * columns, wave_size) as position:
            row, column = _banded(position, maximum(rows, 1), columns, maximum(group_size or 1, 1))
            yield (*index_to_coordinates(row, outer), column) if outer else column

    return control.Loop(open_loop)


class PersistentTileScheduler:
    """Hands tiles to a block in a `while scheduler.valid()` loop.

    By default each block of the grid is a worker.
    """

    def __init__(
        self,
        num_m_tiles: Any,
        num_n_tiles: Any,
        num_workers: Any = None,
        swizzle_size: int = 1,
        column_major: bool = True,
        cluster_size: int = 1,
        stateful: bool = True,
        name: str | None = None,
    ) -> None:
        if num_workers is None:
            num_workers = current().require_kernel("T.PersistentTileScheduler").grid[0] // cluster_size
        self.num_workers, self.swizzle_size, self.cluster_size = num_workers, swizzle_size, cluster_size
        self._tiles = ceildiv(num_m_tiles, cluster_size), num_n_tiles
        self._is_column_major = column_major
        if stateful:
            self._position, self._trips = alloc_var("int32"), alloc_var("int32")

    def coord(self, tile_id: Any) -> tuple[Any, Any]:
        m, n = self._tiles
        if self._is_column_major:
            return _banded(tile_id, maximum(m, 1), n, self.swizzle_size)
        return _banded(tile_id, maximum(n, 1), m, self.swizzle_size)[::-1]

    def init(self, worker_id: Any) -> None:
        self._position.store(worker_id)
        self._trips.store(0)

    def valid(self) -> Any:
        return self._position < math.prod(self._tiles)

    def next_tile(self) -> None:
        self._position.store(self._position + self.num_workers)
        self._trips.store(self._trips + 1)

    @property
    def linear_idx(self) -> Any:
        return self._position.load()

    @property
    def current_iter(self) -> Any:
        return self._trips.load()

    @property
    def m_idx(self) -> Any:
        return self.coord(self.linear_idx)[0]

    @property
    def n_idx(self) -> Any:
        return self.coord(self.linear_idx)[1]
