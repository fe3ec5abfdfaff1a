"""The base of both vendors' emitters: how warps divide a block's tile, and which lane holds each element.

A warp's part of each matrix is a grid of micro tiles. Within a micro tile, the lane number and the register
slot are each written as digits, and each digit steps along one dimension. The loads, the stores and the
layouts are all derived from those digits.

Dimension 0 of A is M and that of B is N, with K as dimension 1 of both, however they are stored.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilec.frontend.expressions.shapes import format_shape
from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Region, as_region
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT
from tilec.language.simt.pointers import slots_of
from tilec.language.tile.layouts import Fragment
from tilec.layout.distributed import Axis


def unrolled(*extents: int) -> contextlib.AbstractContextManager[list[Any]]:
    return control.nest(extents, "tile.unroll")


def _digits(number: Any, axes: Sequence[Axis]) -> Iterator[tuple[Axis, Any]]:
    for axis in axes:
        yield axis, number % axis.radix
        number = number // axis.radix


class MicroTile(NamedTuple):
    lanes: list[Axis]
    slots: list[Axis]

    @property
    def size(self) -> int:
        return math.prod(axis.radix for axis in self.slots)

    def element(self, lane: Any, slot: Any) -> list[Any]:
        digits = [*_digits(lane, self.lanes), *_digits(slot, self.slots)]
        return [sum(digit * axis.step for axis, digit in digits if axis.dim == dim) for dim in range(2)]


class Emitter:
    """A subclass sets `tiles`, and emits the multiplications."""

    WARP_SIZE: int
    #: A stores one in this many of its elements.
    SPARSE_FACTOR = 1
    #: For "A", "B" and "C".
    tiles: dict[str, MicroTile]

    def __init__(
        self,
        dtypes: Sequence[Any],
        transposed: Sequence[bool],
        warps: Sequence[int],
        warp_tile: Sequence[int],
        micro_tile: Sequence[int],
        reduce_k: int,
        is_m_first: bool | None,
        thread_var: Any,
    ) -> None:
        self.a_dtype, self.b_dtype, self.accum_dtype = map(as_dtype, dtypes)
        self.a_transposed, self.b_transposed = transposed
        self.block_row_warps, self.block_col_warps = warps
        self.warp_row_tiles, self.warp_col_tiles, self.chunk = warp_tile
        self.micro_size_x, self.micro_size_y, self.micro_size_k = m, n, k = micro_tile
        self.M_DIM, self.N_DIM, self.n_dim, self.k_dim = m, n, n, k
        if any(extent < 1 or extent % micro for extent, micro in zip(warp_tile, micro_tile, strict=True)):
            raise error(
                f"a warp's tile and chunk must be whole steps of {format_shape(micro_tile)} along M, N and "
                f"K, but are {format_shape(warp_tile)}"
            )
        self.warp_rows, self.warp_cols = self.warp_row_tiles // m, self.warp_col_tiles // n
        self.local_size_a, self.local_size_b, self.local_size_out = (
            elements // self.WARP_SIZE for elements in (m * k // self.SPARSE_FACTOR, n * k, m * n)
        )
        self.reduce_k, self.is_m_first, self.thread_var = reduce_k, bool(is_m_first), thread_var
        self.threads = self.WARP_SIZE * math.prod(warps) * reduce_k

    def get_thread_binding(self) -> Any:
        kernel = current().require_kernel(type(self).__name__)
        if self.thread_var is None and kernel.block_shape[0] < self.threads // self.reduce_k:
            raise error(
                f"the emitter's {self.block_row_warps}x{self.block_col_warps} warps are "
                f"{self.threads // self.reduce_k} threads, but the kernel has {kernel.block_shape[0]}"
            )
        return kernel.thread_index(0) if self.thread_var is None else self.thread_var

    def extract_thread_binding(self, thread_id: Any, is_m_first: bool | None = None) -> tuple[Any, Any, Any]:
        """The lane, and its warp's place along N and along M."""
        axes = self._warp_axes(self.is_m_first if is_m_first is None else is_m_first)
        places = {axis.dim: digit for axis, digit in _digits(thread_id // self.WARP_SIZE, axes)}
        return thread_id % self.WARP_SIZE, places[1], places[0]

    def _warp_axes(self, is_m_first: bool) -> list[Axis]:
        """Neighbouring warps step along M, or along N if `is_m_first` makes M the slowest index."""
        axes = [
            Axis(self.block_row_warps, 0, self.warp_row_tiles),
            Axis(self.block_col_warps, 1, self.warp_col_tiles),
        ]
        return axes[::-1] if is_m_first else axes

    def _thread(self, given: Any) -> tuple[Any, Any, Any]:
        return self.extract_thread_binding(self.get_thread_binding() if given is None else given)

    def _step_k(self) -> int:
        """How far along K one load goes."""
        return self.micro_size_k

    def _stored(self, matrix: str, k: Any) -> Any:
        """How many elements a row of the matrix stores for that much of K."""
        return k // self.SPARSE_FACTOR if matrix == "A" else k

    def _is_k_first(self, matrix: str) -> bool:
        return bool(self.a_transposed if matrix == "A" else not self.b_transposed)

    # Loads

    def ldmatrix_a(
        self, A_local_buf: Buffer, A_shared_buf: Any, ki: Any, rk: Any = 0, *, thread_bindings: Any = None
    ) -> None:
        """Loads the warp's rows of A for step `ki` of chunk `rk`."""
        self._load_step("A", A_local_buf, A_shared_buf, ki, rk, thread_bindings)

    def ldmatrix_b(
        self, B_local_buf: Buffer, B_shared_buf: Any, ki: Any, rk: Any = 0, *, thread_bindings: Any = None
    ) -> None:
        self._load_step("B", B_local_buf, B_shared_buf, ki, rk, thread_bindings)

    def _load_step(self, matrix: str, local: Buffer, source: Any, ki: Any, rk: Any, thread: Any) -> None:
        lane, warp_n, warp_m = self._thread(thread)
        warp, tiles, extent = (
            (warp_m, self.warp_rows, self.micro_size_x)
            if matrix != "B"
            else (warp_n, self.warp_cols, self.micro_size_y)
        )
        slots, region = slots_of(local, f"matrix {matrix}"), self._matrix(source, f"the source of {matrix}")
        with unrolled(tiles) as (tile,):
            start = (warp * tiles + tile) * extent
            k = rk * self._stored(matrix, self.chunk) + ki * self._stored(matrix, self._step_k())
            self._load(matrix, slots, self._first_slot(matrix, local, tile, ki), region, start, k, lane)

    def _load(
        self, matrix: str, slots: Buffer, first: Any, source: Region, start: Any, k: Any, lane: Any
    ) -> None:
        """Loads the micro tile at `(start, k)` into the slots from `first`."""
        micro = self.tiles[matrix]
        with control.serial(0, micro.size, hint="tile.vectorize") as slot:
            along, within_k = micro.element(lane, slot)
            slots[first + slot] = source.buffer.read(self._place(matrix, source, start + along, k + within_k))

    @staticmethod
    def _matrix(operand: Any, what: str) -> Region:
        region = as_region(operand, what)
        if len(region.origin) < 2:
            raise error(f"{what} must have two dimensions or more, but is {region}")
        return region

    def _place(self, matrix: str, region: Region, along: Any, k: Any) -> list[Any]:
        return region.place((-2, -1), (k, along) if self._is_k_first(matrix) else (along, k))

    def _first_slot(self, matrix: str, operand: Buffer, tile: Any, k_inner: Any) -> Any:
        """A fragment holds all the steps of a chunk, and a local buffer only one."""
        tiles = self.warp_cols if matrix == "B" else self.warp_rows
        return ((k_inner * tiles if operand.space == FRAGMENT else 0) + tile) * self.tiles[matrix].size

    # Stores

    def stmatrix(
        self,
        C_local_buf: Buffer,
        C_buf: Any,
        pid_m: Any = None,
        pid_n: Any = None,
        *,
        thread_bindings: Any = None,
    ) -> None:
        """Stores the sums to a matrix or a grid of micro tiles; to block `(pid_m, pid_n)` of it, if given."""
        region, micro = self._matrix(C_buf, "the destination of stmatrix"), self.tiles["C"]
        is_grid = len(region.origin) == 4 and (isinstance(C_buf, Buffer) or len(region.long_dims) > 2)
        lane, warp_n, warp_m = self._thread(thread_bindings)
        if pid_m is not None and pid_n is not None:
            warp_m, warp_n = warp_m + pid_m * self.block_row_warps, warp_n + pid_n * self.block_col_warps
        run, sums = micro.slots[0].radix, slots_of(C_local_buf, "matrix C")
        with (
            unrolled(self.warp_rows, self.warp_cols, micro.size // run) as (i, j, piece),
            control.serial(0, run, hint="tile.vectorize") as step,
        ):
            down, across = warp_m * self.warp_rows + i, warp_n * self.warp_cols + j
            row, column = micro.element(lane, piece * run)
            column = column + step * micro.slots[0].step
            if is_grid:
                place = region.place(range(4), (down, across, row, column))
            else:
                place = region.place(
                    (-2, -1), (down * self.micro_size_x + row, across * self.micro_size_y + column)
                )
            region.buffer.write(place, sums[(i * self.warp_cols + j) * micro.size + piece * run + step])

    # Layouts

    def _load_layout(self, local_buf: Buffer, matrix: str) -> Fragment:
        if matrix not in ("A", "B"):
            raise error(f'`matrix` must be "A" or "B", but is {matrix!r}')
        own, micro = "AB".index(matrix), self.tiles[matrix]
        tiles = Axis((self.warp_rows, self.warp_cols)[own], 0, (self.micro_size_x, self.micro_size_y)[own])
        warps = [
            a._replace(dim=0) if a.dim == own else Axis(a.radix) for a in self._warp_axes(self.is_m_first)
        ]
        step = self._stored(matrix, self._step_k())
        steps = Axis(local_buf.shape[0 if self._is_k_first(matrix) else -1] // step, 1, step)
        return _fragment(
            local_buf, micro.lanes + warps, [*micro.slots, tiles, steps], self._is_k_first(matrix)
        )

    def _store_layout(self, local_buf: Buffer) -> Fragment:
        micro, warps = self.tiles["C"], self._warp_axes(self.is_m_first)
        tiles = [Axis(self.warp_cols, 1, self.micro_size_y), Axis(self.warp_rows, 0, self.micro_size_x)]
        return _fragment(local_buf, micro.lanes + warps, micro.slots + tiles, is_transposed=False)


def _fragment(buffer: Buffer, threads: list[Axis], slots: list[Axis], is_transposed: bool) -> Fragment:
    order = slice(None, None, -1 if is_transposed else 1)
    shape = tuple(math.prod(axis.radix for axis in threads + slots if axis.dim == dim) for dim in range(2))[
        order
    ]
    if tuple(buffer.shape) != shape:
        raise error(f"the emitter's warps hold a tile of shape {format_shape(shape)}, which is not {buffer}")

    def forward(i: Any, j: Any, copy: Any = 0) -> tuple[Any, Any]:
        def number(axes: list[Axis]) -> Any:
            total: Any = 0
            for radix, dim, step in reversed(axes):
                total = total * radix + (copy if dim is None else (i, j)[order][dim] // step % radix)
            return total

        return number(threads), number(slots)

    return Fragment(shape, forward, replicate=math.prod(axis.radix for axis in threads if axis.dim is None))
