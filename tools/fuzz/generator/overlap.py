"""Reads and writes of the same memory: within one buffer, or through two parameters."""

from __future__ import annotations

from collections.abc import Callable

from tools.fuzz.generator import control, copies, parallel
from tools.fuzz.generator.buffers import put
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.reductions import ATOMIC
from tools.fuzz.generator.tensors import output_tile, overlapping_tiles
from tools.fuzz.generator.writer import Writer


def views(w: Writer) -> None:
    """Brings two overlapping parameters into scope, for any later statement to read and write."""
    shape, is_same = w.shape(w.pick(1, 2)), w.chance(0.4)
    x, y = overlapping_tiles(w, shape, w.dtype(), is_same)
    if is_same and w.chance(0.7):
        with parallel.each_element(w, shape) as indices:
            own = [each.text for each in indices]
            place = Place(w, indices, [x.buffer], [(x, own)] * 3 + [(y, own)])
            parallel.assign(place, y, own, place.value())
    else:
        source = x if w.chance(0.5) else w.allocate(shape, x.dtype)
        if source is x or copies.copy(w, x, source):
            copies.copy(w, source, y)
    w.tiles += x, y


def shift(w: Writer) -> None:
    """Copies or adds a part of a tile to another part of the same memory."""
    match w.weighted({"any": 2, "shared": 1, "tensor": 1}):
        case "any":
            tile = copies.some_tile(w)
        case "shared":
            tile = copies.load(w, w.shape(), w.pick(*ATOMIC), "shared")
        case _:
            tile = output_tile(w, w.shape(), w.pick(*ATOMIC), w.blocks)
    other = w.find(lambda x: x.buffer is tile.buffer and x.shape == tile.shape) or tile
    dim = w.random.randrange(len(tile.shape))
    if tile.shape[dim] < 3:
        return
    most = w.random.randint(2, tile.shape[dim] - 1)
    count = w.size(w.pick(most, most, most // 2, 0), dynamic=1) if w.chance(0.5) else str(most)
    offsets = (w.size(w.random.randint(0, tile.shape[dim] - most), dynamic=0.5) for _ in range(2))
    source, target = (
        each.part(put(("0",) * len(tile.shape), dim, offset), tile.shape).first(count, dim)
        for each, offset in zip((w.read(tile), other), offsets, strict=True)
    )
    kind = w.pick("copy", *("add", "add", "max") * (tile.scope != "fragment" and tile.dtype in ATOMIC))
    if kind == "copy" or (kind == "add" and not w.add(tile, tile.buffer.bound)):
        w.emit(f"T.copy({source}, {target})")
    else:
        w.emit(f"T.atomic_{kind}({target}, {source})")
    tile.buffer.is_seen = False


def recurrence(w: Writer, disturb: Callable[[], None]) -> None:
    """A pipeline that loads through one parameter what an earlier step stored through another."""
    (rows, columns), steps = w.shape(2), w.pick(2, 3, 5)
    x, y = overlapping_tiles(w, ((steps + 1) * rows, columns), w.dtype(), is_same=w.chance(0.5))
    with control.loop(w, "pipelined", (w.size(steps, dynamic=0.3), steps)):
        row = f"{w.loops[-1].variable.text} * {rows}"
        tile = w.allocate((rows, columns), x.dtype, "shared")
        copies.copy(w, x.part([row, "0"], tile.shape), tile)
        disturb()
        copies.copy(w, tile, y.part([f"{row} + {w.pick(0, rows, rows, rows // 2)}", "0"], tile.shape))
