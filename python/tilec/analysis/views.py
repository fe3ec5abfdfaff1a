"""Sees through slices, views and slots to the buffer underneath."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilec._mlir import ir, native
from tilec.analysis.indices import Indices
from tilec.ir.buffers import (
    FRAGMENT,
    scope_of,
    shape_of,
    storage_bits,
)
from tilec.ir.host.reading.function import argument_attribute
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import body, is_produced_by, users
from tilec.layout.index import ALWAYS, Guard, Index, flatten, unflatten

VIEWS = (
    "tile.slice",
    "tile.view",
    "tile.slot",
    "tile.remap",
    "tile.clip",
    "tile.registers",
    "tile.pick_rows",
)
_SCRATCH_ALIGNMENT_BYTES = 16


def chain(view: ir.Value) -> list[ir.OpView]:
    """The ops through which `view` derives from its base, outermost first."""
    ops = []
    while is_produced_by(view, *VIEWS):
        ops.append(view.owner)
        view = view.owner.operands[0]
    return ops


def base_of(view: ir.Value) -> ir.Value:
    """The `tile.alloc` or `tile.tensor` underneath."""
    return ops[-1].operands[0] if (ops := chain(view)) else view


def whole(view: ir.Value) -> ir.Value:
    """`view`, or its base if that is a fragment of one element, which any slice of it covers."""
    is_sliced = scope_of(view) == FRAGMENT and all(op.name == "tile.slice" for op in chain(view))
    return base_of(view) if is_sliced and math.prod(shape_of(base_of(view))) == 1 else view


def label_of(view: ir.Value) -> str:
    return str(base_of(view).owner.label.value)


def accessors(buffer: ir.Value, *names: str) -> list[ir.OpView]:
    """The ops that use `buffer` or a view of it, other than to make a view. `names` are as for `users`."""
    return native.users(buffer, names, VIEWS)


def statements_using(block: ir.Block, *buffers: ir.Value) -> list[ir.OpView]:
    """The ops of `block` that are or hold `accessors` of the buffers, in order. Others cost nothing."""
    return native.statements_using(block, buffers, VIEWS)


def is_punned(buffer: ir.Value) -> bool:
    """Whether some view gives `buffer` elements of another width."""
    width = storage_bits(buffer.type.element_type)
    views = [user.result for user in users(buffer, *VIEWS)]
    return any(storage_bits(view.type.element_type) != width or is_punned(view) for view in views)


def alignment_bytes(tensor: ir.Value) -> int:
    """What the address of a `tile.tensor`'s first element is known to be a multiple of."""
    pointer = tensor.owner.base
    if is_produced_by(pointer, "tile.scratch"):
        return _SCRATCH_ALIGNMENT_BYTES
    is_argument = isinstance(pointer, ir.BlockArgument)
    multiple = argument_attribute(pointer, "tile.multiple") if is_argument else None
    return max(1 if multiple is None else multiple.value, storage_bits(tensor.type.element_type) // 8)


@dataclass(frozen=True)
class Location:
    """Where an element of a view is: `bit` bits into the element of `base` at `coordinates`."""

    base: ir.Value
    coordinates: tuple[Index, ...]
    bit: Index
    stage: Index
    remap: ir.OpView | None
    #: For each `tile.clip` on the way, an index that is at least zero if the element is before its end.
    clips: Guard = ALWAYS


def locate(view: ir.Value, coordinates: Sequence[Index], indices: Indices) -> Location:
    bit, stage, remap, clips = Index(), Index(), None, ALWAYS
    for op in chain(view):
        source = op.operands[0]
        if op.name == "tile.slice":
            within = dict(zip(op.dims, coordinates, strict=True))
            coordinates = [indices.of(start) + within.get(dim, 0) for dim, start in enumerate(op.origin)]
        elif op.name == "tile.view":
            bit += flatten(coordinates, shape_of(view)) * storage_bits(view.type.element_type)
            width = storage_bits(source.type.element_type)
            coordinates, bit = unflatten(bit // width, shape_of(source)), bit % width
        elif op.name == "tile.slot":
            stage = indices.of(op.stage)
        elif op.name == "tile.clip":
            clips += (indices.exact(op.end) - coordinates[op.dim.value] - 1,)
        elif op.name == "tile.registers":
            layout = distributed_layout(source.owner)
            assert layout is not None
            # Every thread uses the register that thread 0 does, so its element stands for theirs.
            coordinates = layout.coordinates(Index(), coordinates[0])
        else:
            remap = remap or op
        view = source
    return Location(view, tuple(coordinates), bit, stage, remap, clips)


def locate_element(op: ir.OpView, indices: Indices) -> Location:
    """The location that a load, store or atomic touches."""
    return locate(op.buffer, [indices.of(index) for index in op.indices], indices)


@dataclass(frozen=True)
class Box:
    """Extent `shape[d]` along dimension `dims[d]` of `base`, from `origin`."""

    base: ir.Value
    origin: tuple[Index, ...]
    dims: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def extents(self) -> tuple[int, ...]:
        """The extent along each dimension of the base."""
        along = dict(zip(self.dims, self.shape, strict=True))
        return tuple(along.get(dim, 1) for dim in range(len(self.origin)))

    @property
    def is_whole(self) -> bool:
        return all(start == 0 for start in self.origin) and self.extents == shape_of(self.base)


def is_clipped(view: ir.Value) -> bool:
    return any(op.name == "tile.clip" for op in chain(view))


def box_of(view: ir.Value, indices: Indices) -> Box | None:
    """The part of its base that a view of static shape is; None if it reshapes or reorders.

    Like `box_swept_by`, it gives the whole box even if the view `is_clipped`.
    """
    shape = shape_of(view)
    dims: Sequence[int] = range(len(shape))
    for op in chain(view):
        if op.name == "tile.slice":
            dims = [op.dims[dim] for dim in dims]
        elif op.name in ("tile.remap", "tile.pick_rows") or (
            op.name == "tile.view" and shape_of(op.result) != shape_of(op.source)
        ):
            return None
    location = locate(view, [Index()] * len(shape), indices)
    return Box(location.base, location.coordinates, tuple(dims), shape)


def loop_shape(loop: ir.OpView, indices: Indices) -> tuple[int, ...]:
    """The extents of a parallel loop, or their upper bounds."""
    return tuple(indices.exact(extent).high for extent in loop.operands)


def box_swept_by(loop: ir.OpView, op: ir.OpView, indices: Indices) -> Box | None:
    """The box of which each iteration of a parallel loop touches its own element in `op`, if there is one.

    Its dimensions are the loop's of extent above 1, in order. Its origin may still vary within the loop.
    """
    location = locate_element(op, indices)
    if (
        location.remap is not None
        or op.buffer.type.element_type.width != location.base.type.element_type.width
    ):
        return None
    origin, dims, shape = list(location.coordinates), [], []
    for variable, extent in zip(indices.loop_variables(loop), loop_shape(loop, indices), strict=True):
        steps = [coordinate.coefficient(variable) for coordinate in origin]
        if extent > 1:
            if steps.count(1) != 1 or steps.count(0) != len(steps) - 1 or steps.index(1) in dims:
                return None
            dims.append(steps.index(1))
            shape.append(extent)
            origin[dims[-1]] -= Index.of(variable)
    return Box(location.base, tuple(origin), tuple(dims), tuple(shape))


def overwrites(op: ir.OpView, buffer: ir.Value, indices: Indices) -> bool:
    """Whether `op` sets every element of `buffer` without reading one."""
    if op.name in ("tile.copy", "tile.fill", "tile.bulk_load", "tile.convert_layout"):
        is_read = op.name != "tile.fill" and base_of(op.source) == buffer
        return not is_read and base_of(op.target) == buffer and _bits(op.target) == _bits(buffer)
    touching = statements_using(body(op), buffer) if op.name == "tile.parallel" else []
    if len(touching) != 1 or touching[0].name != "tile.store":
        return False
    box = box_swept_by(op, touching[0], indices)
    return box is not None and box.is_whole and all(indices.of(extent).is_constant for extent in op.operands)


def _bits(view: ir.Value) -> int:
    return math.prod(shape_of(view)) * storage_bits(view.type.element_type)


def is_whole_fragment(view: ir.Value) -> bool:
    return scope_of(view) == FRAGMENT and is_produced_by(view, "tile.alloc")
