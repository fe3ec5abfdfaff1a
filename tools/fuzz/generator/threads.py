"""Statements that only some of a block's threads run."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import replace

from tools.fuzz.generator import control, copies, numbers, parallel
from tools.fuzz.generator.buffers import Tile, put
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import SMALL, Index
from tools.fuzz.generator.tensors import input_tile, output_tile
from tools.fuzz.generator.writer import Writer


def share_a_fragment(w: Writer) -> None:
    """Several groups each write a part of one fragment, which may have no values yet."""
    size = 128 if w.threads >= 256 and w.chance(0.7) else 64
    old = w.find(lambda x: x.scope == "fragment") if w.chance(0.4) else None
    shape = old.shape if old else w.shape(w.pick(1, 2, 2))
    dim = w.random.randrange(len(shape))
    count = min(w.threads // size, shape[dim] // 2, w.pick(2, 2, 3))
    if count < 2:
        return
    tile = old or w.allocate(shape, w.dtype(), "fragment")
    cuts = [shape[dim] * each // count for each in range(count + 1)]
    groups, pieces = w.random.sample(range(w.threads // size), count), [w.name("part") for _ in range(count)]
    for group, piece, (start, stop) in zip(groups, pieces, itertools.pairwise(cuts), strict=True):
        part = tile.part(put(("0",) * len(shape), dim, str(start)), put(shape, dim, stop - start))
        with w.under(_only(group, size), opening=(), defines=piece):
            _set(w, part)
    tile.buffer.assign(min(SMALL, tile.buffer.room))
    if old is None:
        # It has values only once all the parts are written.
        w.statements[-count:] = (replace(each, opening=None) for each in w.statements[-count:])
        w.statements[-1] = replace(w.statements[-1], defines=tile.name, needs=tuple(pieces[:-1]))
        w.tiles.append(tile)
    if w.chance(0.6):
        with w.under(_only(w.pick(*groups), size), opening=()):
            w.emit(f"T.copy({w.read(tile).region}, {output_tile(w, shape, tile.dtype).region})")


def _only(group: int, size: int) -> str:
    return f"with T.ws({group}):" if size == 128 else f"if {group * size} <= tx < {(group + 1) * size}:"


def _set(w: Writer, part: Tile) -> None:
    source = input_tile(w, part.shape, part.dtype, min(SMALL, part.buffer.room))
    match w.weighted({"copy": 3, "fill": 1, "loop": 1}):
        case "copy":
            w.emit(f"T.copy({source.region}, {part.region})")
        case "fill":
            w.emit(f"T.fill({part.region}, {w.pick(0, 1)})")
        case _:
            with parallel.each_element(w, part.shape) as indices:
                own = [each.text for each in indices]
                w.emit(f"{part.element(own)} = {source.element(own)}")


def return_early(w: Writer) -> None:
    """Ends a kernel. Parts of warps leave, and the other threads go on, with no more tile operations."""
    with w.scope():
        tile = copies.load(w, w.shape(), w.dtype(), "shared")
        w.tiles[:] = [tile] * (tile.scope == "shared")
        for _ in range(w.pick(1, 1, 2, 3)):
            is_loop = w.chance(0.3)
            with control.loop(w, w.pick("serial", "while")) if is_loop else contextlib.nullcontext():
                _leave_or_store(w)


def _leave_or_store(w: Writer) -> None:
    place = Place(w, [Index("tx", w.threads)])
    tail = f"tx + {place.uniform().text} >= {w.size(w.random.randint(1, w.threads), dynamic=0.7)}"
    with w.under(f"if {tail if w.chance(0.5) else place.condition()}:"):
        w.emit("return")
    if w.chance(0.2):
        parallel.by_threads(w)
    if w.chance(0.7):
        parallel.assign(place, output_tile(w, (w.threads,), w.dtype()), ["tx"], place.value(1))
    else:
        target, term = output_tile(w, (4,), "int32"), numbers.narrow(place.value(1), SMALL)
        w.emit(f"T.atomic_add({target.element([place.index(4)])}, {term.text})")
