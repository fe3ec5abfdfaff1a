"""Allocates Blackwell's tensor memory, and starts the `tcgen05.mma` gemms that an author schedules."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NoReturn

from tilec.frontend.expressions import checks
from tilec.frontend.expressions.shapes import as_shape, format_shape
from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Region, allocate
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import TMEM
from tilec.language.nvidia.launches import block_rank_in_cluster
from tilec.language.nvidia.mbarriers import require_pairs, tcgen05_mma_arrive
from tilec.language.tile.matmul import GemmWarpPolicy, check_annotations, emit_gemm
from tilec.layout.tmem import CELL_BITS, LEAST_ROWS

__all__ = [
    "alloc_tmem", "deallocate_tmem", "tcgen05_after_thread_sync", "tcgen05_before_thread_sync",
    "tcgen05_gemm", "tcgen05_mma",
]  # fmt: skip


class TensorMemory(Buffer):
    """What `T.alloc_tmem` returns. An element of it only stands for the origin of a copy."""

    def __getitem__(self, key: Any) -> Region:
        keys = self._keys(key)
        if any(isinstance(key, slice) for key in keys):
            return self._region(keys)
        return Region(self, tuple(self._places(keys)[0]), (1,) * self.ndim, is_point=True)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise error(
            f"`{self.name}` is in tensor memory, where single elements are out of reach; "
            "T.copy a tile of a fixed size to or from a fragment"
        )

    read = write = load = _refuse
    data = property(_refuse)


def alloc_tmem(shape: Any, dtype: Any) -> Buffer:
    """Allocates a tile in tensor memory. Dimensions before the last two make an array of tiles."""
    extents, type = as_shape(shape), as_dtype(dtype)
    if type.lanes > 1 or type.bits not in (8, 16, CELL_BITS) or not (type.is_float or type.is_integer):
        raise error(f"tensor memory holds numbers of 8, 16 or {CELL_BITS} bits, but got {type}")
    per_cell, is_static = CELL_BITS // type.bits, all(isinstance(extent, int) for extent in extents)
    if len(extents) < 2 or (is_static and (extents[-2] % LEAST_ROWS or extents[-1] % per_cell)):
        columns = f" and of {per_cell} columns" if per_cell > 1 else ""
        raise error(
            f"a tile of {type} in tensor memory has a multiple of {LEAST_ROWS} rows{columns}, "
            f"but got the shape {format_shape(extents)}"
        )
    return allocate(TensorMemory(extents, type, TMEM))


def deallocate_tmem(tmem: Any) -> None:
    """A block holds its columns for as long as it runs, so this only checks its argument."""
    current().require_kernel("T.deallocate_tmem")
    if not isinstance(tmem, TensorMemory):
        raise error(f"T.deallocate_tmem needs a buffer from T.alloc_tmem, but got {tmem!r}")


def tcgen05_before_thread_sync() -> None:
    """Emits nothing, since the compiler puts both fences around every use of tensor memory."""
    current().require_kernel("a tcgen05 fence")


tcgen05_after_thread_sync = tcgen05_before_thread_sync


@contextlib.contextmanager
def issuing(what: str, use_2cta: Any, mbar: Any = None) -> Iterator[bool]:
    """Runs the body in the blocks that issue a tcgen05 instruction, and yields whether it is for a pair."""
    current().require_block(what)
    is_pair = bool(checks.static_integer(use_2cta, "`use_2cta`"))
    if is_pair:
        require_pairs(f"{what} with `use_2cta`")
    with control.when(not is_pair or block_rank_in_cluster() % 2 == 0):
        yield is_pair
        if mbar is not None:
            tcgen05_mma_arrive(mbar, is_pair)


def tcgen05_gemm(
    A: Any,
    B: Any,
    C: Any,
    transpose_A: bool = False,
    transpose_B: bool = False,
    policy: int = GemmWarpPolicy.Square,
    clear_accum: Any = False,
    *,
    mbar: Any = None,
    use_2cta: bool = False,
    annotations: Any = None,
) -> None:
    """Has one thread start `T.gemm` into tensor memory, and arrive at `mbar` when it has finished.

    With `use_2cta` the block of even rank starts it for its pair, and each block holds half of B along N.
    """
    check_annotations(annotations, "T.tcgen05_gemm")
    with issuing("T.tcgen05_gemm", use_2cta, mbar) as is_pair:
        emit_gemm(A, B, C, transpose_A, transpose_B, policy, clear_accum, manual=TMEM, is_pair=is_pair)


tcgen05_mma = tcgen05_gemm
