"""Statements that move and set tiles."""

from __future__ import annotations

import math

from tools.fuzz.generator import explicit, gathers
from tools.fuzz.generator.buffers import Shape, Tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import SMALL, converted
from tools.fuzz.generator.tensors import input_tile, output_tile
from tools.fuzz.generator.writer import Writer


def copy(w: Writer, source: Tile, target: Tile, function: str = "copy") -> bool:
    """Emits nothing if `target` cannot take the values."""
    was_seen = source.buffer.is_seen
    bound = converted(w.read(source).buffer.bound, source.dtype, target.dtype)
    if bound is None or bound > target.buffer.room:
        source.buffer.is_seen = was_seen
        return False
    target.buffer.assign(bound)
    sides = [source.region, target.region]
    at = w.pick(0, 1) if source.scope == target.scope else int(target.scope == "global")
    tile, other = (source, target)[at], (target, source)[at]
    # A point with room for them also takes the other side's extents of 1.
    keeps_shape = other.corner or len(other.origin) > len(tile.origin)
    if function == "copy" and not tile.is_whole and tile.corner and w.chance(0.6) and keeps_shape:
        sides[at] = tile.corner
    is_less_local = tile.scope != other.scope and (tile.scope == "global" or other.scope == "fragment")
    if is_ragged := function == "copy" and is_less_local and w.chance(w.raggedness):
        sides[at] = _cut_short(w, tile)
    if function == "copy" and w.oddly(0.02):
        sides.append(w.pick("disable_tma=True", 'eviction_policy="evict_first"'))
    plain = f"T.{function}({', '.join(sides)})"
    w.write_either(target, None if is_ragged else explicit.bulk_copy(w, source, target), plain)
    return True


def _cut_short(w: Writer, tile: Tile) -> str:
    """Its region, with a slice that may be shorter, or empty. A copy must stop at the end of that."""
    dim = w.pick(0, w.random.randrange(len(tile.shape)))
    extent = tile.shape[dim]
    if w.loops and w.chance(0.5):
        step = w.loops[-1].variable
        total = w.size(w.random.randint(0, step.extent * extent), dynamic=1)
        return tile.first(f"T.min({extent}, {total} - {step.text} * {extent})", dim)
    count = w.pick(0, extent, w.random.randint(0, extent), w.random.randint(0, extent))
    return tile.first(w.size(count, dynamic=0.7 if count > 1 else 1), dim)


def dtype_for(w: Writer, source: Tile) -> str:
    """One that the source's values can be converted to."""
    dtype = source.dtype if w.chance(0.6) else w.dtype()
    return source.dtype if converted(source.buffer.bound, source.dtype, dtype) is None else dtype


def load(w: Writer, shape: Shape, dtype: str, scope: str | None = None, bound: int = SMALL) -> Tile:
    old = w.find(lambda x: (x.shape, x.dtype) == (shape, dtype) and scope in (None, x.scope))
    if old and w.chance(w.thrift):
        copy(w, input_tile(w, shape, dtype, min(bound, old.buffer.room)), old)
        return old
    target = w.allocate(shape, dtype, scope)
    if target.scope == "shared" and len(shape) == 2 and w.loops and w.chance(w.irregularity):
        gathers.gather(w, target, bound)
        target.buffer.base = bound
        return target
    stored = dtype if dtype == "uint8" or not w.oddly(0.05) else w.dtype()
    source = input_tile(w, shape, stored, bound)
    if len(shape) == 2 and w.oddly(0.05):
        value = source.element("ij")
        if w.chance(0.4):
            rows = w.size(w.random.randint(0, shape[0]), dynamic=0.7)
            value = f"T.if_then_else(i < {rows}, {value}, T.{source.dtype}(0))"
        with w.under(f"for i, j in T.Parallel{shape}:"):
            w.write(target, f"{target.element('ij')} = {value}")
    else:
        copy(w, source, target)
    # Only what is read from a tensor can be known to be less than `SMALL`.
    target.buffer.base = bound
    return target


def store(w: Writer, source: Tile) -> None:
    dtype = dtype_for(w, source)
    if source.scope == "fragment" and w.has_shared_room(source.shape, dtype) and w.chance(0.3):
        staging = w.allocate(source.shape, dtype, "shared")
        source = staging if copy(w, source, staging) else source
    target = output_tile(w, source.shape, dtype)
    if copy(w, source, target) and w.chance(0.2):
        w.tiles.append(target)


def some_tile(w: Writer) -> Tile:
    return w.find() or load(w, w.shape(), w.dtype())


def part_of(w: Writer, tile: Tile, shape: Shape | None = None) -> Tile:
    """A box within `tile`, which may be elsewhere each time that the statement runs."""
    shape = shape or tuple(w.pick(x, x, (x + 1) // 2, w.random.randint(1, x)) for x in tile.shape)
    offsets = []
    for outer, inner in zip(tile.shape, shape, strict=True):
        if outer >= 2 * inner and w.chance(0.6):
            index = Place(w).index(outer // inner)
            offsets.append(str(int(index) * inner) if index.isdigit() else f"({index} * {inner})")
        else:
            offsets.append(Place(w).index(outer - inner + 1))
        if "[" in offsets[-1]:
            # The box must stay where it is while a loop writes it.
            name = w.name("v")
            w.emit(f"{name} = {offsets[-1]}", defines=name)
            offsets[-1] = name
    part = tile.part(offsets, shape)
    return part.without(0) if len(shape) > 1 and shape[0] == 1 else part


def new_load(w: Writer, scope: str | None = None) -> None:
    like = w.find() if w.chance(w.thrift) else None
    load(w, like.shape if like else w.shape(), like.dtype if like else w.dtype(), scope)


def reload(w: Writer) -> None:
    target = some_tile(w)
    target = part_of(w, target) if w.chance(0.4) else target
    copy(w, input_tile(w, target.shape, target.dtype, min(SMALL, target.buffer.room)), target)


def move(w: Writer) -> None:
    """Copies to a new tile, or between parts of two old ones, which may be the same."""
    source = some_tile(w)
    target = w.find(lambda x: len(x.shape) == len(source.shape))
    if target is None or not w.chance(0.3 + w.thrift):
        source = part_of(w, source) if w.chance(0.3) else source
        target = w.allocate(source.shape, dtype_for(w, source))
    elif source.shape != target.shape or source == target or w.chance(0.3):
        shape = tuple(
            w.pick(min(pair), (min(pair) + 1) // 2) for pair in zip(source.shape, target.shape, strict=True)
        )
        source, target = part_of(w, source, shape), part_of(w, target, shape)
    copy(w, source, target)


def reshape(w: Writer) -> None:
    """Copies from or to a buffer that is seen with another shape."""
    if (tile := w.find(lambda x: x.is_whole and x.scope != "global")) is None:
        return
    size = math.prod(tile.shape)
    rows = w.pick(*(x for x in (1, 2, 3, 4, 8, tile.shape[-1]) if size % x == 0))
    shape = (rows, size // rows) if 1 < rows < size else (size,)
    view = f"T.reshape({tile.region}, {shape})"
    if tile.dtype == "int32" and size <= 2048 and w.chance(0.5):
        target = w.allocate((*shape[:-1], shape[-1] * 4), "int8")
        target.buffer.assign(128)
        w.write(target, f'T.copy(T.view({w.read(tile).region}, {target.shape}, "int8"), {target.region})')
    elif w.chance(0.7):
        target = w.allocate(shape, tile.dtype)
        target.buffer.assign(w.read(tile).buffer.bound)
        w.write(target, f"T.copy({view}, {target.region})")
    else:
        source = load(w, shape, tile.dtype, bound=1)
        tile.buffer.assign(1)
        w.write(tile, f"T.copy({w.read(source).region}, {view})")


def copy_some_rows(w: Writer) -> None:
    """Their number is known only at run time."""
    tile = some_tile(w)
    rows = w.size(w.random.randint(0, tile.shape[0]), dynamic=1)
    if w.chance(0.5):
        source, target = w.read(tile), output_tile(w, tile.shape, tile.dtype)
    else:
        source, target = input_tile(w, tile.shape, tile.dtype, bound=1), tile
    target.buffer.assign(source.buffer.bound)
    sides = source.first(rows), target.first(rows)
    # If only the more local side is cut short, it still sets the extents.
    if tile.scope != "global" and w.chance(0.3):
        sides = (sides[0], target.region) if tile is source else (source.region, sides[1])
    w.emit(f"T.copy({', '.join(sides)})")


def transpose(w: Writer) -> None:
    if source := w.find(lambda x: len(x.shape) == 2 and min(x.shape) > 1):
        copy(w, source, w.allocate(source.shape[::-1], dtype_for(w, source)), "transpose")


def fill(w: Writer, target: Tile | None = None, value: int | None = None) -> Tile:
    if target is None:
        target = part_of(w, some_tile(w)) if w.chance(0.6) else w.allocate(w.shape(), w.dtype())
    value = w.pick(0, 0, 1) if value is None else value
    target.buffer.assign(value)
    w.write(target, f"T.fill({target.region}, {value})" if value else f"T.clear({target.region})")
    return target


def store_something(w: Writer) -> None:
    source = some_tile(w)
    store(w, part_of(w, source) if w.chance(0.3) else source)
