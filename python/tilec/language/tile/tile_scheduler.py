"""Tile schedulers for persistent kernels, in which a fixed number of blocks each work through many tiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilec.frontend.expressions import checks
from tilec.frontend.expressions.arithmetic import ceildiv, maximum, minimum
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.tracer import current
from tilec.language.core.memory import alloc_var

__all__ = ["BaseTileScheduler", "Persistent", "PersistentTileScheduler", "index_to_coordinates"]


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


def Persistent(
    domain: Sequence[Any],
    wave_size: Any,
    index: Any,
    group_size: Any = 8,
    num_stages: int = 0,
    *,
    annotations: Any = None,
) -> control.Loop:
    """Visits every `wave_size`th point of `domain`, from the `index`th, in bands along the last dimension.

    With `num_stages`, the loop is a `T.Pipelined` one.
    """
    if not isinstance(domain, (list, tuple)) or not domain:
        raise error(f"T.Persistent needs a list of extents, but got {domain!r}")
    *outer, columns = domain
    rows, stages = math.prod(outer), checks.static_integer(num_stages, "`num_stages`")

    @contextlib.contextmanager
    def open_loop() -> Iterator[Any]:
        with _positions(index, rows * columns, wave_size, stages) as position:
            row, column = _banded(position, maximum(rows, 1), columns, maximum(group_size or 1, 1))
            yield (*index_to_coordinates(row, outer), column) if outer else column

    return control.Loop(open_loop)


@contextlib.contextmanager
def _positions(first: Any, total: Any, step: Any, stages: int) -> Iterator[Any]:
    if stages <= 0:
        with control.serial(first, total, step) as position:
            yield position
    else:
        with control.pipeline(0, ceildiv(total - first, step), stages, {}) as trip:
            yield first + trip * step


class BaseTileScheduler:
    """The state of a scheduler. A subclass sets `_total_tiles`, and defines `update_current_idx`."""

    def __init__(self, stateful: bool = True, name: str | None = None) -> None:
        self._total_tiles: Any = 0
        if stateful:
            self._m_idx, self._n_idx, self._linear_idx, self._current_iter = (
                alloc_var("int32") for _ in range(4)
            )

    def update_current_idx(self, linear_idx: Any) -> None:
        """Stores the tile at that position in `_m_idx[0]` and `_n_idx[0]`."""
        raise NotImplementedError(f"{type(self).__name__} must define update_current_idx")

    def init(self, linear_init: Any) -> None:
        self._move(linear_init, 0)

    def next_tile(self, step: Any) -> None:
        self._move(self.linear_idx + step, self.current_iter + 1)

    def valid(self) -> Any:
        return self.linear_idx < self._total_tiles

    def _move(self, position: Any, trips: Any) -> None:
        self._linear_idx[0], self._current_iter[0] = position, trips
        self.update_current_idx(self.linear_idx)

    m_idx = property(lambda self: self._m_idx[0])
    n_idx = property(lambda self: self._n_idx[0])
    linear_idx = property(lambda self: self._linear_idx[0])
    current_iter = property(lambda self: self._current_iter[0])


class PersistentTileScheduler(BaseTileScheduler):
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
        super().__init__(stateful)
        self._total_tiles = math.prod(self._tiles)

    def coord(self, tile_id: Any) -> tuple[Any, Any]:
        m, n = self._tiles
        if self._is_column_major:
            return _banded(tile_id, maximum(m, 1), n, self.swizzle_size)
        return _banded(tile_id, maximum(n, 1), m, self.swizzle_size)[::-1]

    def update_current_idx(self, linear_idx: Any) -> None:
        """The tile is computed where it is used, which shows the compiler its range."""

    m_idx = property(lambda self: self.coord(self.linear_idx)[0])
    n_idx = property(lambda self: self.coord(self.linear_idx)[1])

    def init(self, worker_id: Any) -> None:
        super().init(worker_id)

    def next_tile(self, step: Any = None) -> None:
        super().next_tile(self.num_workers if step is None else step)
