"""Parallel loops whose iterations update the same elements, at indices that are hard to see through."""

from __future__ import annotations

import contextlib
import math

from tools.fuzz.generator import copies, numbers, parallel
from tools.fuzz.generator.buffers import Tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import ARITHMETIC, EXACT, SMALL
from tools.fuzz.generator.tensors import output_tile, table
from tools.fuzz.generator.writer import Writer

_SUMS = "{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0} = {0} + {1}"
_EXTREMES = "{0} = T.max({0}, {1})", "{0} = T.min({0}, {1})", "{0} = T.max({1}, {0})"
_BITS = "{0} &= {1}", "{0} |= {1}", "{0} ^= {1}"


def _index(place: Place, extent: int) -> str:
    w = place.w
    (x, count), last = w.pick(*place.indices), extent - 1
    match w.weighted({"clamp": 2, "hop": 2, "factor": 1, "data": 3, "any": 1}):
        case "clamp":
            limit = w.size(w.random.randint(0, last), dynamic=0.4)
            return w.pick(f"T.min({x}, {limit})", f"T.max({limit} - {x}, 0)")
        case "hop":
            run = min(w.pick(1, 4, 16), extent)
            hop = w.random.randint(0, (extent - run) // max((count - 1) // run, 1))
            return f"({x} // {run} * {w.size(hop, dynamic=1)} + {x} % {run})"
        case "factor":
            return f"({x} * {w.size(w.pick(0, 1, 2, 3), dynamic=1)} % {extent})"
        case "data":
            choices = w.random.sample(range(extent), w.pick(extent, min(extent, 3)))
            return f"{table(w, w.random.choices(choices, k=count), 'int32')}[{x}]"
    return place.index(extent)


def _has_room(w: Writer, target: Tile, form: str, bound: int, iterations: int) -> bool:
    buffer = target.buffer
    if form in _SUMS:
        return w.add(target, bound * iterations)
    if form in _BITS:
        bound = 1 << max(bound, buffer.bound).bit_length()
    if bound > min(buffer.room, EXACT[target.dtype]) or (form in _BITS and buffer.growth):
        return False
    buffer.assign(bound)
    # If a later statement of a loop gave it larger values, the next iteration would mix their bits.
    buffer.is_sealed |= form in _BITS and len(w.loops) > buffer.depth
    return True


def scatter(w: Writer) -> None:
    target = w.find(lambda x: x.dtype in ARITHMETIC and not x.buffer.is_sealed) if w.chance(0.5) else None
    if target is None:
        shape, dtype = w.shape(w.pick(1, 1, 2)), w.pick(*ARITHMETIC, "int32", "int32", "float32")
        target = output_tile(w, shape, dtype) if w.chance(0.4) else copies.fill(w, w.allocate(shape, dtype))
    shape = w.pick((32,), (100,), (128,), (256,), (4, 16), (24, 5))
    form = w.pick(*_SUMS, *_EXTREMES, *_BITS * (not numbers.is_float(target.dtype)))
    with parallel.each_element(w, shape) as indices, contextlib.ExitStack() as stack:
        place = Place(w, indices, [target.buffer])
        at = [_index(place, extent) for extent in target.shape]
        term = numbers.narrow(place.value(1), w.pick(SMALL, SMALL, 100))
        if not _has_room(w, target, form, term.bound, math.prod(shape)):
            return
        if w.chance(0.3):
            name = w.name("v")
            w.emit(f"{name} = {at[0]}", defines=name)
            at[0] = name
        if w.chance(0.2):
            stack.enter_context(w.under(f"if {place.condition()}:", opening=()))
        w.emit(form.format(target.element(at), numbers.cast(term, target.dtype).text))
