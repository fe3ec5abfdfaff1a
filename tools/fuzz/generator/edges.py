"""Indices at the edges of a buffer: before its start, and counted from its end."""

from __future__ import annotations

from tools.fuzz.generator import copies, numbers, parallel
from tools.fuzz.generator.buffers import Tile, put
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import Index
from tools.fuzz.generator.tensors import block_tile, whole_input
from tools.fuzz.generator.writer import Writer

#: The forms of loop whose variables are not remainders, from which a constant could be taken for good.
_FORMS = "plain", "plain", "nested", "split", "inner"


def halo(w: Writer) -> None:
    """A stencil on the block's part of a tensor, whose margin starts before the tensor does."""
    shape, block, margin = w.shape(w.pick(1, 2)), w.pick(*w.blocks), w.pick(1, 1, 2, 8)
    dim = w.random.randrange(len(shape))
    tensor = whole_input(w, put(shape, dim, shape[dim] * block.extent), w.dtype())
    origin = put(("0",) * len(shape), dim, f"{block.text} * {shape[dim]} - {margin}")
    source = tensor.part(origin, put(shape, dim, shape[dim] + 2 * margin))
    if w.chance(0.7):
        copies.copy(w, source, source := w.allocate(source.shape, source.dtype))
    target = w.allocate(shape, "float32")
    with parallel.each_element(w, shape) as indices:
        own = tuple(each.text for each in indices)
        left, right = (w.read(source).value(put(own, dim, own[dim] + x)) for x in ("", f" + {2 * margin}"))
        parallel.assign(Place(w, indices), target, list(own), numbers.binary("-", left, right))


def _one_to_one(w: Writer, index: Index) -> str:
    """Those that are negative whatever the extent is count from the end. The others fall off the start."""
    x, n, block = index.text, index.extent, w.pick(*w.blocks).text
    return w.pick(
        *(x, f"-{x} - 1", f"-{x} - 2"),
        *(f"{x} - 1", f"{x} - {n}", f"{n // 2} - {x}", f"{block} - 1 - {x}", f"{block} * {n} - {n} + {x}"),
        f"{x} + {w.size(-w.random.randint(1, n), dynamic=0.7)}",
    )


def negative_indices(w: Writer) -> None:
    """Moves elements to a tensor, from another or from the end of a tile."""
    tile = w.find(lambda x: x.is_whole) if w.chance(0.4) else None
    source = w.read(tile or whole_input(w, w.shape(), w.dtype()))
    target = block_tile(w, source.shape, source.dtype)
    with parallel.each_element(w, source.shape, w.pick(*_FORMS)) as indices:
        taken = [w.pick(x.text, f"-{x.text} - 1") if tile else _one_to_one(w, x) for x in indices]
        if w.chance(0.2):
            taken[w.random.randrange(len(taken))] = "-1"
        given = [_one_to_one(w, x) if w.chance(0.4) else x.text for x in indices]
        w.emit(f"{target.element(given)} = {source.element(taken)}")


def negative_slices(w: Writer) -> None:
    """Copies a part of a tile whose bounds count from the end."""
    source: Tile | None = w.find(lambda x: x.is_whole and x.shape[0] > 2)
    if source is None:
        return
    rows = source.shape[0]
    count = w.random.randint(2, rows - 1)
    skipped = w.random.randint(1, rows - count)
    bounds = w.pick(f"-{count}:", f":-{rows - count}", f"-{count + skipped}:-{skipped}")
    target = w.allocate((count, *source.shape[1:]), source.dtype)
    target.buffer.assign(w.read(source).buffer.bound)
    w.write(target, f"T.copy({source.name}[{bounds}{', :' * len(source.shape[1:])}], {target.region})")
