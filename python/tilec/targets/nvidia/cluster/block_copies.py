"""Copies to another block's shared memory: by TMA as runs of bytes, or else by the threads' own stores."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from tilec._mlir import ir
from tilec._mlir.dialects import nvvm, tile
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.threads import require_known_starter
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import Box, Location, box_of, label_of, locate
from tilec.errors import UnsupportedError
from tilec.ir import build
from tilec.ir.buffers import shape_of, storage_bits
from tilec.ir.context import source_line
from tilec.ir.layouts import shared_layout
from tilec.ir.walk import walk
from tilec.layout.coalesced import coalesced
from tilec.layout.index import Index, Variable, within
from tilec.layout.shared import CHUNK_BYTES, PERIOD_ROWS
from tilec.passes.expand import vectors
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.memory import Memory, SharedMemory, address_of
from tilec.passes.expand.registers import storage_type
from tilec.passes.settings import Settings
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.limits import limits_of

#: Beyond this many instructions for one tile, threads copy it faster.
_MOST_RUNS = 64


class Run(NamedTuple):
    """Bytes that are adjacent on both sides, from an offset into each buffer."""

    source: Index
    target: Index
    size: int


def select_block_copies(kernel: ir.OpView, settings: Settings) -> None:
    """Marks as `bulk` the copies that TMA can do. It runs once the buffers have their layouts."""
    if not (copies := walk(kernel, "tile.copy_to_block")):
        return
    indices, uniformity = Indices(kernel), Uniformity(kernel)
    for op in copies:
        try:
            if op.barriers is None:
                raise Declined("it has no barrier")
            if not (settings.options.bulk_copies and limits_of(settings).has_multicast):
                raise Declined("TMA is not used between blocks here")
            _runs(op, indices)
        except Declined as reason:
            message = f"threads copy `{label_of(op.source)}` to the other block, because {reason}"
            if uniformity.is_divergent(op) or any(map(uniformity.varies, op.operands)):
                message += "; so whole warps must run this, with equal operands"
                raise UnsupportedError(message, source_line(op.location)) from None
            if op.barriers is not None:
                build.remark(op, message)
            continue
        require_known_starter(op, indices, uniformity)
        op.attributes["bulk"] = ir.UnitAttr.get()


def _runs(op: ir.OpView, indices: Indices) -> list[Run]:
    """Cuts the tile into rows, or into the panels of a swizzle, and joins those that follow each other."""
    boxes = [box for view in (op.source, op.target) if (box := box_of(view, indices))]
    if len(boxes) < 2:
        raise Declined("the copy reshapes a buffer")
    (piece, other), shape = (_piece(box) for box in boxes), shape_of(op.source)
    if piece != other or len({shared_layout(box.base).panel_bytes for box in boxes}) > 1:
        raise Declined("the two buffers are swizzled differently")
    bits, runs = storage_bits(op.source.type.element_type), list[Run]()
    size = math.prod(piece) * bits

    def start_in(box: Box, step: tuple[int, ...]) -> Index:
        steps = dict(zip(box.dims, step, strict=True))
        place = [start + steps.get(dim, 0) for dim, start in enumerate(box.origin)]
        return Index.of(shared_layout(box.base).offset(place, swizzle=False)) * bits

    for step in itertools.product(*(range(0, whole, part) for whole, part in zip(shape, piece, strict=True))):
        source, target = (start_in(box, step) for box in boxes)
        if runs and (source, target) == (runs[-1].source + runs[-1].size, runs[-1].target + runs[-1].size):
            runs[-1] = runs[-1]._replace(size=runs[-1].size + size)
        elif len(runs) < _MOST_RUNS:
            runs.append(Run(source, target, size))
        else:
            raise Declined(f"it would take over {_MOST_RUNS} instructions")
    if not all(Index.of(each).is_multiple_of(8 * CHUNK_BYTES) for run in runs for each in run):
        raise Declined(f"its rows may not start and end at multiples of {CHUNK_BYTES} bytes")
    return [Run(run.source // 8, run.target // 8, run.size // 8) for run in runs]


def _piece(box: Box) -> tuple[int, ...]:
    """The shape of a part of `box` whose bytes are adjacent, and in the same order wherever it lies."""
    layout, rank = shared_layout(box.base), len(box.origin)
    inner: tuple[int, ...] = (box.shape[-1],)
    if layout.panel_bytes:
        units = PERIOD_ROWS, layout.panel_columns
        edges = zip(box.origin[-2:], box.extents[-2:], units, strict=True)
        if not all(start.is_multiple_of(unit) and extent % unit == 0 for start, extent, unit in edges):
            raise Declined(f"the tile is not whole panels of `{label_of(box.base)}`")
        inner = box.extents[-2], layout.panel_columns
    is_plain = not (layout.mapped or layout.is_padded or layout.chunk_bytes != CHUNK_BYTES)
    if not is_plain or box.dims[-len(inner) :] != tuple(range(rank - len(inner), rank)):
        raise Declined(f"the tile's rows are not adjacent in `{label_of(box.base)}`")
    return (*[1] * (len(box.shape) - len(inner)), *inner)


def start_bulk(kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
    """Runs in one thread. Its arrival tells the receiver's barrier how many bytes to expect."""
    builder, rank, runs = kernel.builder, frame.value(op.rank), _runs(op, kernel.indices)

    def address(view: ir.Value, offset: Index) -> ir.Value:
        location = locate(view, [Index()] * len(shape_of(view)), kernel.indices)
        array = SharedMemory(kernel, location, integer_type(8)).array(frame)
        return address_of(kernel, array, frame.index(offset))

    barrier = mbarriers.in_block(mbarriers.barrier_of(op, frame), rank)
    nvvm.MBarrierArriveExpectTxOp(None, barrier, builder.i32(sum(run.size for run in runs)))
    for run in runs:
        nvvm.CpAsyncBulkSharedCTAToSharedClusterOp(
            mbarriers.in_block(address(op.target, run.target), rank),
            address(op.source, run.source),
            mbarriers.as_shared(barrier),
            builder.i32(run.size),
        )


def array_in_block(kernel: Kernel, own: ir.Value, rank: ir.Value) -> ir.Value:
    """The same flat memref in the shared memory of the block of that rank. It can only be stored to."""

    def emit() -> ir.Value:
        start = mbarriers.in_block(address_of(kernel, own, Index()), rank)
        space = ir.IntegerAttr.get(integer_type(64), mbarriers.CLUSTER_SPACE)
        type = ir.MemRefType.get(
            [ir.ShapedType.get_dynamic_size()], own.type.element_type, memory_space=space
        )
        count = kernel.builder.constant(own.type.shape[0], integer_type(64))
        return tile.MemrefAtOp(type, own.owner.attributes["tile.name"].value, start, count).result

    return kernel.builder.once(("other block", own, rank), emit)


class _OtherBlock(Memory):
    """Where a buffer's elements are in the block of some rank."""

    def __init__(self, kernel: Kernel, location: Location, type: ir.Type, rank: ir.Value) -> None:
        super().__init__(kernel, location, type)
        self._own, self._rank = SharedMemory(kernel, location, type), rank
        self.alignment_bytes = self._own.alignment_bytes

    def array(self, frame: Frame) -> ir.Value:
        return array_in_block(self.kernel, self._own.array(frame), self._rank)

    def offset(self, frame: Frame) -> Index:
        return self._own.offset(frame)


def store(kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
    """Each thread loads vectors of the source, and stores them in the other block."""
    shape, type = shape_of(op.source), storage_type(op.source.type.element_type)
    layout = coalesced(shape, kernel.threads, 8 * CHUNK_BYTES // type.width, least=32 // type.width)
    variables = [Variable(f"copy index {dim}", 0, extent - 1) for dim, extent in enumerate(layout.padded)]
    at = [Index.of(variable) for variable in variables]
    points = (layout.coordinates(kernel.thread, Index(number)) for number in range(layout.register_count))
    frames = [
        frame.child({each.source: value for each, value in zip(variables, point, strict=True)})
        for point in points
    ]
    source = SharedMemory(kernel, locate(op.source, at, kernel.indices), type)
    target = _OtherBlock(kernel, locate(op.target, at, kernel.indices), type, frame.value(op.rank))
    with kernel.converged(False):
        values = vectors.load(source, frames, within(at, shape), kernel.builder.constant(0, type))
    vectors.store(target, frames, values, within(at, shape))
