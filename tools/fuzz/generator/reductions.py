"""Statements that combine many values into one: reductions, scans, reducers and atomics."""

from __future__ import annotations

import math
import operator

from tools.fuzz.generator import numbers
from tools.fuzz.generator.buffers import Shape, Tile, drop
from tools.fuzz.generator.copies import part_of, some_tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import ARITHMETIC, EXACT
from tools.fuzz.generator.parallel import each_element
from tools.fuzz.generator.tensors import output_tile
from tools.fuzz.generator.writer import Writer

ATOMIC = ("float16", "bfloat16", "float32", "float64", "int32", "int64")


def _source(w: Writer) -> Tile | None:
    some_tile(w)
    tile = w.find(lambda x: x.scope != "global" and x.is_whole)
    if tile and w.chance(0.15) and min((part := part_of(w, tile)).shape) > 1:
        return part
    return tile


def _old_result(w: Writer, shape: Shape) -> Tile | None:
    """A tile in use, or a part of one, which may overlap the source."""

    def fits(tile: Tile) -> bool:
        is_large = len(tile.shape) >= len(shape) and all(map(operator.ge, tile.shape[::-1], shape[::-1]))
        return (
            tile.scope != "global"
            and tile.dtype in ARITHMETIC
            and is_large
            and len(tile.shape) <= len(shape) + 1
        )

    tile = w.find(lambda x: fits(x) and x.shape == shape) or (w.find(fits) if min(shape) > 1 else None)
    if tile is None or tile.shape == shape:
        return tile
    return part_of(w, tile, (1, *shape)[-len(tile.shape) :])


def _dtype_with(w: Writer, bound: int, like: str) -> str | None:
    dtypes = [dtype for dtype in ARITHMETIC if EXACT[dtype] >= bound]
    if like in dtypes and w.chance(0.7):
        return like
    return w.pick(*dtypes) if dtypes else None


def reduce_into(w: Writer, kind: str, source: Tile, dim: int, target: Tile, clear: bool) -> None:
    bound = w.read(source).buffer.bound * (source.shape[dim] if "sum" in kind else 1)
    if kind.startswith("bit"):
        bound = 1 << max(bound, target.buffer.bound).bit_length()
        w.read(target)
    if kind == "sum" and not clear:
        if not w.add(target, bound):
            return
    elif bound <= min(target.buffer.room, EXACT[target.dtype]):
        target.buffer.assign(bound)
    else:
        return
    options = f"dim={source.axes[dim]}{', clear=False' * (not clear)}"
    w.write(target, f"T.reduce_{kind}({source.region}, {target.region}, {options})")


def reduce(w: Writer) -> None:
    if (source := _source(w)) is None:
        return
    dim = w.pick(len(source.shape) - 1, w.random.randrange(len(source.shape)))
    shape = drop(source.shape, dim) or (1,)
    kind = w.pick("sum", "sum", "sum", "max", "max", "min", "absmax", "abssum")
    target = _old_result(w, shape)
    if target and w.chance(0.6):
        return reduce_into(w, kind, source, dim, target, clear=kind == "abssum" or w.chance(0.3))
    if dtype := _dtype_with(
        w, source.buffer.bound * (source.shape[dim] if "sum" in kind else 2), source.dtype
    ):
        if not numbers.is_float(dtype) and "sum" not in kind and w.chance(0.4):
            kind = w.pick("bitand", "bitor", "bitxor")
        reduce_into(w, kind, source, dim, w.allocate(shape, dtype), clear=True)


def scan(w: Writer) -> None:
    if (source := _source(w)) is None:
        return
    kind, dim = w.pick("cumsum", "cumsum", "cummax"), w.random.randrange(len(source.shape))
    bound = w.read(source).buffer.bound * (source.shape[dim] if kind == "cumsum" else 1)
    options = f"dim={source.axes[dim]}{', reverse=True' * w.chance(0.3)}"
    old = source if source.dtype in ARITHMETIC and w.chance(0.6) else _old_result(w, source.shape)
    if old and bound <= min(old.buffer.room, EXACT[old.dtype]) and w.chance(0.6):
        old.buffer.assign(bound)
        w.emit(f"T.{kind}({source.region}, {f'{old.region}, ' * (old != source)}{options})")
    elif dtype := _dtype_with(w, bound, source.dtype):
        target = w.allocate(source.shape, dtype)
        target.buffer.assign(bound)
        w.write(target, f"T.{kind}({source.region}, {target.region}, {options})")


def reducer(w: Writer) -> None:
    shape, size = some_tile(w).shape, w.pick(1, 2, 5, 12, 64)
    name, op, dtype = w.name("total"), w.pick("sum", "sum", "max", "min"), w.pick("float32", "int32")
    w.declarations.append((name, f'{name} = T.alloc_reducer(({size},), "{dtype}", op="{op}")'))
    w.emit(f"T.reducer_init({name}, 0)", defines=name)
    with each_element(w, shape) as indices:
        place = Place(w, indices)
        term = numbers.narrow(place.value(1), 100)
        w.emit(f"T.reducer_update({name}[{place.index(size)}], {numbers.cast(term, dtype).text})")
    target = w.allocate((size,), dtype)
    target.buffer.assign(term.bound * math.prod(shape))
    w.write(target, f"T.finalize_reducer({name}, {target.region})")


def atomic(w: Writer) -> None:
    """Updates a shared tile, or a tensor that all blocks update and none reads."""
    source, kind = some_tile(w), w.pick("add", "add", "add", "max", "min")
    target = w.find(lambda x: x.scope == "shared" and x.dtype in ATOMIC and x.buffer is not source.buffer)
    blocks = 1
    if target is None or w.chance(0.6):
        shape = source.shape if w.chance(0.7) else w.shape(1)
        target = output_tile(w, shape, w.pick(*ATOMIC, "float32"), w.blocks[: w.pick(0, 1)])
        blocks = math.prod(each.extent for each in w.blocks)

    def has_room(bound: int, per_element: int) -> bool:
        if kind == "add":
            return w.add(target, bound * per_element * blocks)
        if fits := bound <= min(target.buffer.room, EXACT[target.dtype]):
            target.buffer.assign(bound)
        return fits

    if source.shape == target.shape and w.chance(0.5):
        if has_room(w.read(source).buffer.bound, 1):
            w.emit(f"T.atomic_{kind}({target.region}, {source.region})")
        return
    with each_element(w, source.shape) as indices:
        place = Place(w, indices, [target.buffer])
        is_own = source.shape == target.shape and w.chance(0.7)
        element = target.element([x.text for x in indices] if is_own else [*map(place.index, target.shape)])
        term = numbers.narrow(place.value(1), w.pick(numbers.SMALL, 100))
        if has_room(term.bound, 1 if is_own else math.prod(source.shape)):
            w.emit(f"T.atomic_{kind}({element}, {term.text})")
