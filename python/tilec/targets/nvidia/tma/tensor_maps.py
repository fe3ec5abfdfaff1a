"""Decides whether TMA can do a copy, and emits its tensor map and instruction.

TMA itself pads, clips and swizzles the tile.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import dataclass, replace

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nv, nvvm
from tilec.analysis.addresses import is_described
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.views import Box, alignment_bytes, base_of, box_of, label_of, locate
from tilec.ir import build
from tilec.ir.buffers import shape_of
from tilec.ir.layouts import shared_layout
from tilec.ir.walk import enclosing, integer_attribute, is_produced_by
from tilec.layout.index import Index, Variable
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES, SharedLayout
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.memory import SharedMemory, address_of
from tilec.passes.expand.registers import storage_type
from tilec.targets.nvidia import eviction
from tilec.targets.nvidia.limits import WARP, Limits

_MAX_RANK = 5
_MAX_BOX_EXTENT = 256
#: Beyond this many instructions for one tile, threads copy it faster.
_MAX_PIECES = 64
#: Coordinates are i32. Larger ones are clamped to these, which are still outside any tensor.
_LOWEST, _HIGHEST = -(1 << 30), (1 << 31) - 1


@dataclass(frozen=True)
class Plan:
    """One descriptor, and the instructions that cover the tile with its box."""

    #: The tensor's dimensions that the descriptor has, and the box's extent in each.
    dims: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    #: For each instruction, where it starts in the shared buffer and, along `dims`, in the tensor.
    pieces: list[tuple[tuple[Index, ...], tuple[Index, ...]]]


def check(
    box: Box,
    layout: SharedLayout,
    indices: Indices,
    is_store: bool,
    part: Box | None = None,
    alignment: int = 0,
) -> None:
    """Whether TMA can copy between `box` and the whole shared buffer, or `part` of it.

    A piece starts at a multiple of `alignment` bytes, or else where the swizzle's pattern does.
    Later passes keep the indices' values, but may hide what was proved of them. So `plan` asks no more.
    """
    if layout.chunk_bytes != CHUNK_BYTES:
        raise Declined(f"a gemm needs it swizzled in chunks of {layout.chunk_bytes} bytes")
    dims, (origin, tile) = _described_dims(box), _in_buffer(layout, part)
    _check_tensor(box, dims, layout.element_bits, indices, is_store)
    if layout.is_padded:
        _check_padded(box, layout, indices, is_store)
    if _pair_dims(box, tile).get(dims[-1]) != len(tile) - 1:
        raise Declined("the tile's rows do not run along the tensor's last dimension")
    width = layout.panel_columns
    if layout.panel_bytes and (tile[-1] % width or not origin[-1].is_multiple_of(width)):
        raise Declined(f"the tile's rows are not whole panels of {layout.panel_bytes} bytes")

    starts = [in_shared for in_shared, _ in plan(box, layout, part).pieces]
    if len(starts) > _MAX_PIECES:
        raise Declined(f"it would take {len(starts)} instructions")
    alignment = alignment or layout.alignment_bytes
    unit = 8 * alignment // layout.element_bits
    if not all(Index.of(layout.offset(start, swizzle=False)).is_multiple_of(unit) for start in starts):
        raise Declined(f"its pieces would not be aligned to {alignment} bytes")


def plan(box: Box, layout: SharedLayout, part: Box | None, band: int = 0) -> Plan:
    """With a `band`, each instruction takes that many rows, and the warps share the instructions out."""
    dims, (origin, tile) = _described_dims(box), _in_buffer(layout, part)
    paired, piece = (
        _pair_dims(box, tile),
        (band, layout.panel_columns) if band else _piece_shape(layout, tile),
    )
    steps = itertools.product(*(range(0, whole, size) for whole, size in zip(tile, piece, strict=True)))

    def in_shared(step: tuple[int, ...]) -> tuple[Index, ...]:
        return tuple(start + offset for start, offset in zip(origin, step, strict=True))

    def in_tensor(step: tuple[int, ...]) -> tuple[Index, ...]:
        return tuple(box.origin[dim] + (step[paired[dim]] if dim in paired else 0) for dim in dims)

    swizzle_bytes = 0 if layout.panel_bytes in (None, CHUNK_BYTES) else layout.panel_bytes or 0
    extents = tuple(piece[paired[dim]] if dim in paired else 1 for dim in dims)
    return Plan(dims, extents, swizzle_bytes, [(in_shared(step), in_tensor(step)) for step in steps])


def picked_rows(view: ir.Value) -> Box | None:
    """If `view` is a `tile.pick_rows`, a box that stands for it. The author answers for where it starts."""
    if not is_produced_by(view, "tile.pick_rows"):
        return None
    first = Index.of(Variable("picked row", 0, _HIGHEST))
    return Box(base_of(view), (first, Index()), (0, 1), shape_of(view))


def check_rows(box: Box, layout: SharedLayout, indices: Indices, is_store: bool, part: Box) -> None:
    """`check`, for `picked_rows`."""
    check(box, layout, indices, is_store, part, LINE_BYTES)
    if plan(box, layout, part).box[0] != box.shape[0]:
        raise Declined("its four rows are not adjacent in shared memory")


def start_of(shared: ir.Value, frame: Frame) -> ir.Value:
    """The address of a view's first element, as hardware that swizzles by itself takes it."""
    kernel = frame.kernel
    location = locate(shared, [Index()] * len(shape_of(shared)), kernel.indices)
    memory = SharedMemory(kernel, location, storage_type(shared.type.element_type))
    offset = memory.offset_of(frame, memory.coordinates(frame), swizzle=False)
    return address_of(kernel, memory.array(frame), offset // (memory.unit.width // memory.type.width))


def _described_dims(box: Box) -> tuple[int, ...]:
    """A descriptor can leave out a dimension of size 1 that the box is sure to be within."""
    sizes = enumerate(shape_of(box.base))
    return tuple(dim for dim, size in sizes if size != 1 or box.origin[dim] != 0 or box.extents[dim] != 1)


def _in_buffer(layout: SharedLayout, part: Box | None) -> tuple[tuple[Index, ...], tuple[int, ...]]:
    """The tile's origin and extents."""
    return (part.origin, part.extents) if part else ((Index(),) * len(layout.shape), layout.shape)


def _pair_dims(box: Box, tile: tuple[int, ...]) -> dict[int, int]:
    """The two sides differ only in dimensions of extent 1."""
    long = ([dim for dim, extent in enumerate(side) if extent > 1] for side in (box.extents, tile))
    return dict(zip(*long, strict=True))


def _check_tensor(box: Box, dims: tuple[int, ...], bits: int, indices: Indices, is_store: bool) -> None:
    tensor, name = box.base.owner, f"`{label_of(box.base)}`"
    if not 1 <= len(dims) <= _MAX_RANK:
        raise Declined(f"it takes 1 to {_MAX_RANK} dimensions")
    if enclosing(tensor, "tile.kernel") is not None:
        raise Declined(f"{name} is described inside the kernel")
    if "padding" in tensor.attributes and not is_store:
        raise Declined(f"{name} is padded with another value than zero")

    unit = 8 * CHUNK_BYTES // bits
    sizes, strides = (
        [indices.exact(values[dim]) for dim in dims] for values in (tensor.sizes, tensor.strides)
    )
    if strides[-1] != 1:
        raise Declined(f"the last dimension of {name} is not contiguous")
    if not (sizes[-1] * bits).is_multiple_of(8):
        raise Declined(f"the rows of {name} may end within a byte")
    if alignment_bytes(box.base) % CHUNK_BYTES or not all(
        stride.is_multiple_of(unit) for stride in strides[:-1]
    ):
        raise Declined(f"the rows of {name} may not start at multiples of {CHUNK_BYTES} bytes")
    if not box.origin[dims[-1]].is_multiple_of(unit):
        raise Declined(f"the tile may not start at a multiple of {CHUNK_BYTES} bytes")
    if any(
        size.low > _HIGHEST or (size.high > _HIGHEST and tensor.sizes[dim].type.width > 32)
        for dim, size in zip(dims, sizes, strict=True)
    ):
        raise Declined(f"a dimension of {name} may not fit in 32 bits")
    if is_store and (not sizes[-1].is_multiple_of(unit) or any(start.low < 0 for start in box.origin)):
        raise Declined(f"the tile may start before {name} does, or end within {CHUNK_BYTES} bytes")


def _check_padded(box: Box, layout: SharedLayout, indices: Indices, is_store: bool) -> None:
    """The driver checks the last rule, that the tensor starts at a multiple of 32 bytes."""
    tensor = box.base.owner
    counts = [box.origin[-1], *map(indices.exact, (tensor.sizes[-1], *list(tensor.strides)[:-1]))]
    if is_store or layout.panel_bytes != LINE_BYTES or not all(n.is_multiple_of(LINE_BYTES) for n in counts):
        raise Declined(f"it pads 4-bit elements only in loads of rows that are multiples of {LINE_BYTES}")


def _piece_shape(layout: SharedLayout, tile: tuple[int, ...]) -> tuple[int, ...]:
    """The largest box of `tile` that is contiguous in the buffer, and whose repetitions stay aligned."""

    def longest(extent: int, unit_bits: int) -> int:
        fitting = (part for part in range(min(extent, _MAX_BOX_EXTENT), 0, -1) if extent % part == 0)
        return next(
            (
                part
                for part in fitting
                if part == extent or part * unit_bits % (8 * layout.alignment_bytes) == 0
            ),
            1,
        )

    columns = longest(min(layout.panel_columns, tile[-1]), layout.element_bits)
    if columns * layout.element_bits % (8 * CHUNK_BYTES):
        raise Declined(f"the tile's rows do not divide into multiples of {CHUNK_BYTES} bytes")
    if len(layout.shape) == 1:
        return (columns,)
    rows = longest(tile[-2], columns * layout.element_bits) if columns == layout.panel_columns else 1
    return (*[1] * (len(layout.shape) - 2), rows, columns)


class TensorMaps:
    """Emits bulk copies, and has the host encode each descriptor that they need."""

    def __init__(self, kernel: Kernel, limits: Limits) -> None:
        self._kernel, self._limits = kernel, limits
        self._known: dict[Hashable, ir.Value] = {}

    @property
    def parameters(self) -> list[ir.Value]:
        return list(self._known.values())

    def load(
        self,
        op: ir.OpView,
        frame: Frame,
        barrier: ir.Value,
        receivers: ir.Value | None = None,
        group: ir.Attribute | None = None,
    ) -> None:
        hint = eviction.policy(op.eviction)
        mode = ir.Attribute.parse("#nvvm.tma_load_mode<tile_gather4>") if picked_rows(op.source) else None
        pieces = (
            [self._described(op, frame)]
            if is_described(op)
            else self._pieces(op.source, op.target, frame, is_tf32=op.tf32)
        )
        for descriptor, address, coordinates in pieces:
            # Without multicast, ptxas calls a routine for an address in the cluster, and drops `setmaxnreg`.
            if self._limits.has_multicast:
                address = llvm.AddrSpaceCastOp(ir.Type.parse("!llvm.ptr<7>"), address).result
            nvvm.CpAsyncBulkTensorGlobalToSharedClusterOp(
                address,
                descriptor,
                coordinates,
                barrier,
                [],
                multicastMask=receivers,
                l2CacheHint=hint,
                mode=mode,
                group=group,
                isCTAOnly=not self._limits.has_multicast,
            )

    def store(self, op: ir.OpView, frame: Frame, band: int, warp: Index) -> None:
        """With a `band`, stores only the rows of that warp."""
        hint = eviction.policy(op.eviction)
        mode = ir.Attribute.parse("#nvvm.tma_store_mode<tile_scatter4>") if picked_rows(op.target) else None
        for descriptor, address, coordinates in self._pieces(op.target, op.source, frame, band, warp):
            nvvm.CpAsyncBulkTensorSharedCTAToGlobalOp(
                descriptor, address, coordinates, l2CacheHint=hint, mode=mode
            )
        if mode is None:
            nvvm.CpAsyncBulkCommitGroupOp()

    def for_author(self, op: ir.OpView) -> ir.Value:
        """The parameter for a `tile.tensor_map`. Its author's code may add through it, so it has a type."""
        found = Plan(tuple(range(len(op.box))), tuple(op.box), integer_attribute(op, "swizzle"), [])
        return self._descriptor(op.tensor, found, tf32=op.tf32, typed=True)

    def _described(self, op: ir.OpView, frame: Frame) -> tuple[ir.Value, ir.Value, list[ir.Value]]:
        box = box_of(op.source, self._kernel.indices)
        assert box is not None
        found = Plan(tuple(range(len(box.origin))), box.extents, integer_attribute(op, "swizzle"), [])
        coordinates = [self._coordinate(frame.index(start)) for start in reversed(box.origin)]
        return self._descriptor(box.base, found, tf32=op.tf32), start_of(op.target, frame), coordinates

    def _pieces(
        self,
        tensor: ir.Value,
        shared: ir.Value,
        frame: Frame,
        band: int = 0,
        warp: Index | int = 0,
        is_tf32: bool = False,
    ) -> list[tuple[ir.Value, ir.Value, list[ir.Value]]]:
        """The operands of each instruction. It takes its coordinates innermost first."""
        kernel = self._kernel
        rows = picked_rows(tensor)
        box, part = rows or box_of(tensor, kernel.indices), box_of(shared, kernel.indices)
        assert box is not None and part is not None
        location = locate(shared, [Index()] * len(shape_of(shared)), kernel.indices)
        memory = SharedMemory(kernel, location, storage_type(shared.type.element_type))
        found = plan(box, shared_layout(location.base), part, band)
        described = replace(found, box=(1, found.box[1])) if rows else found
        descriptor = self._descriptor(box.base, described, padded=memory.layout.is_padded, tf32=is_tf32)
        pieces = []
        for in_shared, in_tensor in found.pieces:
            if rows:
                *numbers, column = map(kernel.indices.of, (*tensor.owner.rows, tensor.owner.column))
                in_tensor = (*reversed(numbers), column + in_tensor[1])
            here, there = [*map(frame.index, in_shared)], [*map(frame.index, in_tensor)]
            if band:
                if in_shared[0].constant % (band * kernel.threads // WARP):
                    continue
                here[0] += warp * band
                there[found.dims.index(box.dims[0])] += warp * band
            # TMA sees pairs of 4-bit elements as bytes, unless it pads them.
            per_unit = memory.unit.width // memory.type.width
            there[-1] //= 1 if memory.layout.is_padded else per_unit
            offset = memory.offset_of(frame, here, swizzle=False) // per_unit
            address = address_of(kernel, memory.array(frame), offset)
            pieces.append((descriptor, address, [*map(self._coordinate, reversed(there))]))
        return pieces

    def _coordinate(self, index: Index) -> ir.Value:
        builder = self._kernel.builder
        value = builder.integer(index)
        if not index.fits(32):
            value = builder.arithmetic(
                "minsi", builder.arithmetic("maxsi", value, _LOWEST), _HIGHEST // 1024 * 1024
            )
        return builder.resize(value, 32)

    def _descriptor(self, tensor: ir.Value, found: Plan, **flags: bool) -> ir.Value:
        fields, names = (
            (tensor, found.dims, found.box, found.swizzle_bytes),
            sorted(name for name in flags if flags[name]),
        )
        key = (*fields, *names)
        if key not in self._known:
            with build.before(self._kernel.op):
                encoded = nv.TensorMapOp(ir.Type.parse("!llvm.ptr"), *fields).result
            for name in names:
                encoded.owner.attributes[name] = ir.UnitAttr.get()
            self._known[key] = self._kernel.parameter(encoded, encoded.type)
        return self._known[key]
