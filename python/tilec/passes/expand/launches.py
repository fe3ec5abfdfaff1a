"""The host code that launches one kernel.

That is one `tile.launch`, unless the grid may be larger than a launch takes, or shared memory has a run-time
size. Then it is a loop over parts of the grid, or a choice among amounts of memory.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.analysis.indices import Indices
from tilec.analysis.shared_memory import DYNAMIC_ALIGNMENT_BYTES, dynamic_buffers
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.buffers import storage_bits
from tilec.ir.scalars import i32
from tilec.ir.walk import integer_attribute, terminator, walk
from tilec.layout.shared import round_up
from tilec.passes.target import Target

#: In the second or third dimension of one launch.
_MOST_BLOCKS = 65535
#: A launch's shared memory is fixed, so there is one for each of these numbers of resident blocks.
_RESIDENT_BLOCKS = (16, 12, 8, 6, 4, 3, 2)
#: What a driver may keep for itself, for each block.
_RESERVED_BYTES = 1024


class Part(NamedTuple):
    """The blocks of one launch."""

    grid: list[ir.Value]
    #: For each dimension that is split, the index of the first block.
    starts: dict[int, ir.Value]


@contextlib.contextmanager
def each_part(kernel: ir.OpView) -> Iterator[Part]:
    """Opens a loop for each dimension of the grid that may be too long. Clusters stay whole."""
    part, indices = Part(list(kernel.grid), {}), Indices(kernel)
    with contextlib.ExitStack() as loops:
        for dim, size in list(enumerate(kernel.grid))[1:]:
            if indices.exact(size).high <= _MOST_BLOCKS or kernel.cooperative:
                continue
            step = i32(_MOST_BLOCKS - _MOST_BLOCKS % (kernel.cluster[dim] if kernel.cluster else 1))
            # An empty or negative grid still gets to the launch, which skips the one and refuses the other.
            count = arith.addi(arith.divsi(arith.subi(arith.maxsi(size, i32(1)), i32(1)), step), i32(1))
            loop = loops.enter_context(build.serial(i32(0), count))
            if not part.starts:
                kernel.move_before(
                    loop
                )  # What the host computes for it, such as tensor maps, goes before it.
            start = arith.muli(loop.induction_variable, step)
            part.starts[dim], part.grid[dim] = start, arith.minsi(arith.subi(size, start), step)
        yield part


def place_dynamic_buffers(
    kernel: ir.OpView, target: Target
) -> tuple[dict[ir.Value, ir.Value], ir.Value | None]:
    """Each one's offset in bytes, after all else in shared memory, and where the last one ends."""
    if not (buffers := dynamic_buffers(kernel)):
        return {}, None
    offsets, end = {}, i32(round_up(integer_attribute(kernel, "shared_bytes"), DYNAMIC_ALIGNMENT_BYTES))
    for buffer in buffers:
        bits = arith.muli(buffer.owner.sizes[0], i32(storage_bits(buffer.type.element_type)))
        units = arith.ceildivsi(bits, i32(8 * DYNAMIC_ALIGNMENT_BYTES))
        offsets[buffer], end = end, arith.addi(end, arith.muli(units, i32(DYNAMIC_ALIGNMENT_BYTES)))
    names = ", ".join(f"`{label_of(buffer)}`" for buffer in buffers)
    message = f"with these arguments, {names} must fit in {target.shared_bytes} bytes of shared memory"
    tile.AssertOp(_is_at_most(end, target.shared_bytes), message, loc=buffers[0].owner.location)
    return offsets, end


def launch(
    kernel: ir.OpView,
    name: str,
    grid: Sequence[ir.Value],
    arguments: Sequence[ir.Value],
    threads: int,
    needed_bytes: ir.Value | None,
    target: Target,
) -> None:
    """`needed_bytes` is the run-time amount of shared memory, if there is one."""
    window = _take_cache_window(kernel)

    def emit(shared_bytes: int) -> None:
        if window is not None:
            build.clone(window, {})
        op = tile.LaunchOp(name, grid, arguments, threads, shared_bytes)
        for key in ("persistent", "cooperative", "cluster", build.REMARKS):
            if key in kernel.attributes:
                op.attributes[key] = kernel.attributes[key]
        if kernel.cluster is not None and walk(kernel, "tile.scheduler"):
            # The shape is that of a box of the scheduler's grid. The launch's has one dimension.
            op.attributes["cluster"] = ir.DenseI64ArrayAttr.get([math.prod(kernel.cluster), 1, 1])
        # A cooperative kernel needs the whole GPU from its start, and perhaps a counter that was just reset.
        if walk(kernel, "tile.pdl_sync") and not kernel.cooperative:
            op.attributes["dependent"] = ir.UnitAttr.get()

    fixed_bytes = integer_attribute(kernel, "shared_bytes")
    shares = (target.shared_bytes // count - _RESERVED_BYTES for count in _RESIDENT_BLOCKS)
    with contextlib.ExitStack() as otherwise:
        for share in shares if needed_bytes is not None else ():
            if share > fixed_bytes:
                choice = scf.IfOp(_is_at_most(needed_bytes, share), has_else=True)
                for block in choice.then_block, choice.else_block:
                    scf.YieldOp([], ip=ir.InsertionPoint(block))
                with ir.InsertionPoint(terminator(choice.then_block)):
                    emit(share)
                otherwise.enter_context(ir.InsertionPoint(terminator(choice.else_block)))
        emit(fixed_bytes if needed_bytes is None else target.shared_bytes)
    if window is not None:
        window.erase()


def _is_at_most(value: ir.Value, limit: int) -> ir.Value:
    return arith.cmpi(arith.CmpIPredicate.sle, value, i32(limit))


def _take_cache_window(kernel: ir.OpView) -> ir.OpView | None:
    """The `tile.cache_window` for this kernel, which applies only to the launch that follows it."""
    found = None
    for op in kernel.operation.block:
        if op == kernel:
            return found
        found = op if op.name == "tile.cache_window" else None if walk(op, "tile.kernel") else found
    raise AssertionError("a block holds its ops")
