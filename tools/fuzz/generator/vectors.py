"""Loops in which a thread has runs of elements, with the branches and recurrences that could cut them."""

from __future__ import annotations

import contextlib

from tools.fuzz.generator import copies, numbers, parallel
from tools.fuzz.generator.buffers import Shape, Tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import Index, Value
from tools.fuzz.generator.tensors import block_tile, input_tile, output_tile, whole_input
from tools.fuzz.generator.writer import Writer


def _target(w: Writer, shape: Shape) -> Tile:
    """A tile that has values, and that nothing else has read."""
    return output_tile(w, shape, w.dtype()) if w.chance(0.7) else copies.fill(w, w.allocate(shape, w.dtype()))


def _condition(place: Place) -> str:
    (last, extent), w = place.indices[-1], place.w
    limit = w.size(w.random.randint(0, extent), dynamic=0.7)
    return w.pick(f"{last} {w.pick('<', '<', '>=', '>=', '==')} {limit}", place.condition())


def _assign_under_branches(place: Place, target: Tile, own: list[str], depth: int = 2) -> None:
    w = place.w
    if not depth or w.chance(0.3):
        return parallel.assign(place, target, own, place.value(1))
    header, arms = f"if {_condition(place)}:", []
    for _ in range(w.pick(1, 2)):
        with w.collect() as arm:
            _assign_under_branches(place, target, own, depth - 1)
        arms.append(tuple(arm))
    w.emit(header, body=arms[0], otherwise=arms[1] if arms[1:] else (), opening=())


def wide_rows(w: Writer) -> None:
    """Each iteration has one element, or a few neighbours, which it reads and writes in any order."""
    rows, group = w.pick(1, 1, 2, 3), w.pick(1, 1, 2, 2, 4)
    count = w.threads * w.pick(2, 4, 8, 8) // group + w.pick(0, 0, 0, -3, 8, 1)
    shape = (rows, count * group)
    target, source = _target(w, shape), input_tile(w, shape, w.dtype())
    with parallel.each_element(w, (rows, count), w.pick("plain", "plain", "fused", "dynamic")) as indices:
        places = [["i", f"(j * {group} + {each})"] for each in range(group)]
        place = Place(w, indices, [target.buffer], [(tile, at) for tile in (target, source) for at in places])
        for own in w.random.choices(places, k=w.pick(0, 0, 1)) + w.random.sample(places, group):
            _assign_under_branches(place, target, own, 2 if group == 1 else w.pick(0, 0, 1))


def odd_rows(w: Writer) -> None:
    """Each iteration has a run of a row that starts anywhere, and may pass the row's end."""
    rows, width, run = w.pick(3, 9, 17), w.pick(29, 61, 66, 100, 131), w.pick(2, 4, 8, 8, 16)
    source, target = whole_input(w, (rows, width), w.dtype()), block_tile(w, (rows, width), w.dtype())
    count = -(-width // run)
    with (
        parallel.each_element(w, (rows + w.pick(0, 1), count), "plain") as (row, _),
        w.under(f"for q in T.vectorized({run}):"),
    ):
        column = Index(f"(j * {run} + q)", count * run)
        shifted = ["i", f"({column.text} + {w.size(w.pick(0, 0, 1, 3), dynamic=0.3)})"]
        place = Place(w, [row, column], [target.buffer], [(source, shifted)], [w.read(source).value(shifted)])
        _assign_under_branches(place, target, ["i", column.text], w.pick(0, 0, 1))


def running_totals(w: Writer) -> None:
    """Sums along rows or down columns, in a serial loop that also stores each partial sum."""
    steps, lines = w.pick(3, 8, 8, 16, 20, 37), w.pick(w.threads, 2 * w.threads, w.threads - 5, 24)
    is_outer, is_along_rows = w.chance(0.5), w.chance(0.5)
    shape, own = ((lines, steps), ["j", "r"]) if is_along_rows else ((steps, lines), ["r", "j"])
    target, source = _target(w, shape), input_tile(w, shape, w.dtype())
    stop = w.size(w.pick(steps, steps, w.random.randint(0, steps)), dynamic=0.4)
    kind = w.pick("serial", "serial", "unroll", "vectorized") if stop.isdigit() else "serial"
    name = w.name("v")
    serial, spread = f"for r in T.{kind}({w.pick('0', '0', '1')}, {stop}):", f"for j in T.Parallel({lines}):"
    with contextlib.ExitStack() as stack:
        if is_outer:
            w.declarations.append((name, f'{name} = T.alloc_fragment(({lines},), "float32")'))
            w.emit(f"T.clear({name})", defines=name)
        stack.enter_context(w.under(serial if is_outer else spread))
        if not is_outer:
            w.emit(f'{name} = T.alloc_var("float32")', defines=name)
        stack.enter_context(w.under(spread if is_outer else serial))
        indices = [Index(*each) for each in zip(own, shape, strict=True)]
        place = Place(w, indices, [target.buffer], [(source, own), (source, own), (target, own)])
        if w.chance(0.3):
            # What an earlier step stored, so its bound has to be known now.
            target.buffer.assign(min(target.buffer.room, 256))
            place.own.append((target, [each.replace("r", "T.max(r - 1, 0)") for each in own]))
        if w.chance(0.4):
            stack.enter_context(w.under(f"if {_condition(place)}:", opening=()))
        total, term = f"{name}[j]" if is_outer else name, numbers.narrow(place.value(1), 6)
        w.emit(f"{total} += {numbers.cast(term, 'float32').text}")
        parallel.assign(place, target, own, Value(total, "float32", term.bound * steps))
