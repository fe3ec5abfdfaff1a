"""Places tiles in the kernel's tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tools.fuzz.generator.buffers import Buffer, Shape, Tile, put
from tools.fuzz.generator.numbers import SMALL, WIDENED, Index
from tools.fuzz.generator.writer import Writer
from tools.fuzz.harness import Tensor
from tools.fuzz.program import Parameter

#: Loops get tiles of their own only up to this many, so that tensors stay small.
_MOST_TILES = 48


def input_tile(w: Writer, shape: Shape, dtype: str, bound: int = SMALL) -> Tile:
    """A tile of a tensor that nothing writes. It most likely moves with the innermost loop."""
    movers = [loop.variable for loop in w.loops[-1:] if w.chance(0.9)]
    others = [each for each in w.uniforms + w.variables if each not in movers]
    movers += w.random.sample(others, min(len(others), w.pick(0, 1, 1, 2)))
    sizes, origin, axes = _arrange(w, shape, movers)
    dtype = WIDENED.get(dtype, dtype)
    alike = [x for x in w.inputs if (x.dtype, len(x.shape)) == (dtype, len(sizes)) and x.bound <= bound]
    if not alike or w.chance(0.85):
        alike = [_tensor(w, "A", sizes, axes, dtype, bound)]
        w.inputs += alike
        if w.chance(0.04):
            w.declarations.append((alike[0].name, f"T.annotate_safe_value({{{alike[0].name}: 1}})"))
    return Tile(w.pick(*alike), shape, tuple(origin), axes)


def output_tile(w: Writer, shape: Shape, dtype: str, owners: Sequence[Index] | None = None) -> Tile:
    """A tile of a new tensor, which has another for each value of the `owners`.

    By default these are the block and most of the loops.
    """
    if owners is None:
        owners = list(w.blocks)
        for loop in w.loops:
            tiles = math.prod(each.extent for each in (*owners, loop.variable))
            owners += [loop.variable] * (tiles <= _MOST_TILES and w.chance(0.8))
    sizes, origin, axes = _arrange(w, shape, owners)
    return Tile(_tensor(w, "Out", sizes, axes, WIDENED.get(dtype, dtype), SMALL), shape, tuple(origin), axes)


def whole_input(w: Writer, shape: Shape, dtype: str, bound: int = SMALL) -> Tile:
    """All of a new tensor, which nothing writes."""
    return Tile.whole(_tensor(w, "A", list(shape), (), WIDENED.get(dtype, dtype), bound))


def whole_output(w: Writer, shape: Shape, dtype: str) -> Tile:
    return Tile.whole(_tensor(w, "Out", list(shape), (), WIDENED.get(dtype, dtype), SMALL))


def block_tile(w: Writer, shape: Shape, dtype: str) -> Tile:
    """A tile of a new tensor, from which no index can reach another block's."""
    tensor = whole_output(w, (w.block.extent, *shape), dtype)
    return tensor.part(put(tensor.origin, 0, w.block.text), tensor.shape).without(0)


def overlapping_tiles(w: Writer, shape: Shape, dtype: str, is_same: bool) -> tuple[Tile, Tile]:
    """The block's tiles in two parameters that are one array, or views of it from different starts.

    They have one `Buffer`, so its bound holds for both, and what writes one does not read the other.
    """
    dtype, row = WIDENED.get(dtype, dtype), math.prod(shape[1:])
    shift = 0 if is_same else w.pick(1, 16, row, row * shape[0] // 2 or 1)
    rows = shape[0] + -(-shift // row)
    sizes = (w.block.extent * rows, *shape[1:])
    buffer = w.buffer("X", sizes, dtype, "global")
    memory = Tensor(dtype, (math.prod(sizes) + shift,), (1,), buffer.base, len(w.parameters))
    alias, annotation = w.name("X"), f'T.Tensor({sizes}, "{dtype}")'
    for name, offset in zip((buffer.name, alias), w.pick((0, shift), (shift, 0)), strict=True):
        view = Tensor(dtype, sizes, (row, 1)[-len(sizes) :], 0, 0, offset, within=memory)
        w.parameters[name] = Parameter(annotation, view)
    tile = Tile.whole(buffer)
    tile = tile.part(put(tile.origin, 0, f"{w.block.text} * {rows}"), shape)
    return tile, replace(tile, alias=alias)


def table(w: Writer, values: Sequence[float], dtype: str) -> str:
    """The name of a tensor that holds these values."""
    name, shape = w.name("Table"), (len(values),)
    argument = Tensor(dtype, shape, (1,), 0, 0, values=tuple(values))
    w.parameters[name] = Parameter(f'T.Tensor({shape}, "{dtype}")', argument)
    return name


def _arrange(w: Writer, shape: Shape, movers: Sequence[Index]) -> tuple[list[int], list[str], Shape]:
    """A tensor's sizes, and the tile's origin and axes. Each mover steps along an axis or a new dimension."""
    sizes, origin, axes = list(shape), ["0"] * len(shape), list(range(len(shape)))
    for mover in movers:
        text = f"({mover.extent - 1} - {mover.text})" if w.chance(0.07) and mover.extent > 1 else mover.text
        if w.chance(0.75) or len(sizes) == 4:
            axis = w.pick(*axes)
            step = f"{text} * {sizes[axis]}"
            origin[axis] = step if origin[axis] == "0" else f"{step} + {origin[axis]}"
            sizes[axis] *= mover.extent
        else:
            at = 0 if w.chance(0.7) else w.random.randint(0, len(sizes) - w.is_aligned)
            sizes.insert(at, mover.extent)
            origin.insert(at, text)
            axes = [axis + (axis >= at) for axis in axes]
    if w.oddly(0.07):
        # The tile can start before the tensor does. But what is negative at any size counts from the end.
        axis, shift = w.pick(*axes), w.pick(1, 8, 16, -3, -16)
        is_moved = any(each.text in origin[axis] for each in w.blocks)
        may_be_constant = shift > 0 or (is_moved and min(shape) >= -shift)
        origin[axis] += f" + {w.size(shift, dynamic=0.2 if may_be_constant else 1)}"
    return sizes, origin, tuple(axes)


def _tensor(w: Writer, prefix: str, sizes: list[int], axes: Shape, dtype: str, bound: int) -> Buffer:
    is_odd = w.oddly(0.07 if w.is_aligned else 0.23)
    for axis in axes:
        if w.chance(0.35):
            unit = 1 if is_odd or axis < len(sizes) - 1 else 16
            sizes[axis] = max(sizes[axis] + unit * w.pick(-1, -1, -2, -3, -8 // unit, 1), unit)
    buffer = w.buffer(prefix, tuple(sizes), dtype, "global")
    buffer.base = bound

    dynamic = w.pick(0, 0, 0, 0.5, 1)
    buffer.is_static = not dynamic
    shape = [f'T.dynamic("{w.name("m")}")' if w.chance(dynamic) else str(size) for size in sizes]
    if w.chance(0.02) and "dynamic" in shape[0]:
        sizes[0] = 0
    gap = w.pick(1, 3, 16) if is_odd else 16
    gap *= len(sizes) > 1 and w.chance(0.1)
    padded = [*sizes[:-1], sizes[-1] + gap]
    strides = tuple(math.prod(padded[dim + 1 :]) for dim in range(len(sizes)))
    annotation = f'T.Tensor({_tuple(shape)}, "{dtype}")'
    if gap:
        stated = [f'T.dynamic("{w.name("m")}")' if x > 1 and w.chance(dynamic) else str(x) for x in strides]
        annotation = f'T.StridedTensor({_tuple(shape)}, {_tuple(stated)}, "{dtype}")'
    offset = w.pick(1, 2, 4) * (is_odd and w.chance(0.2))
    argument = Tensor(dtype, tuple(sizes), strides, buffer.base, len(w.parameters), offset)
    w.parameters[buffer.name] = Parameter(annotation, argument)
    return buffer


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"
