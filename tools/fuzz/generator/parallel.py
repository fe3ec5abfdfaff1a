"""Loops over the elements of tiles."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from tools.fuzz.generator import numbers
from tools.fuzz.generator.buffers import Shape, Tile
from tools.fuzz.generator.copies import fill, part_of, some_tile
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import ARITHMETIC, SMALL, Index, Value
from tools.fuzz.generator.tensors import output_tile
from tools.fuzz.generator.writer import Writer


@contextlib.contextmanager
def each_element(w: Writer, shape: Shape, form: str | None = None) -> Iterator[list[Index]]:
    """Opens a parallel loop that visits each index once, in one of the ways that authors write that."""
    names, last = list("hij"[-len(shape) :]), shape[-1]
    extents, lines = [str(extent) for extent in shape], []
    form = form or w.weighted({"plain": 10, "fused": 3, "swapped": 1, "split": 2, "nested": 1, "inner": 1})
    variables, factor = names, w.pick(*(x for x in (1, 2, 3, 4, 8) if last % x == 0))
    if form == "fused":
        variables, extents = ["e"], [str(math.prod(shape))]
        for dim, extent in enumerate(shape):
            quotient = f"e // {math.prod(shape[dim + 1 :])}".removesuffix(" // 1")
            lines.append((names[dim], f"{quotient} % {extent}" if dim else quotient))
    elif form == "swapped":
        variables, extents = names[::-1], extents[::-1]
    elif form in ("split", "inner"):
        variables, extents = [*names[:-1], "p", "q"], [*extents[:-1], str(last // factor), str(factor)]
        lines.append(("j", f"p * {factor} + q"))
    elif form == "dynamic":
        dim = w.random.randrange(len(shape))
        extents[dim] = w.size(w.random.randint(0, shape[dim]), dynamic=1)

    loops = [("Parallel", variables, extents)]
    if form in ("nested", "inner") and len(variables) > 1:
        inner = "Parallel" if form == "nested" else w.pick("serial", "vectorized", "unroll")
        loops = [("Parallel", variables[:-1], extents[:-1]), (inner, variables[-1:], extents[-1:])]
    with contextlib.ExitStack() as stack:
        for kind, over, sizes in loops:
            stack.enter_context(w.under(f"for {', '.join(over)} in T.{kind}({', '.join(sizes)}):"))
        with w.collect() as body:
            yield [Index(name, extent) for name, extent in zip(names, shape, strict=True)]
        if body and lines:
            w.emit(" = ".join(", ".join(side) for side in zip(*lines, strict=True)), is_needed=True)
        w.statements += body


def assign(place: Place, target: Tile, indices: list[str], value: Value) -> None:
    value = numbers.storable(value, target.dtype, target.buffer.room)
    target.buffer.assign(value.bound)
    element = target.element(indices)
    place.w.write(target, f"{element} = {value.text}", simpler=(f"{element} = 1",))


def _sum_in_variable(place: Place) -> Value:
    """An inner serial loop, as in a dot product."""
    w, count = place.w, place.w.pick(2, 3, min(place.w.extents))
    name, step = w.name("v"), Index(w.name("r"), count)
    inner = Place(w, [*place.indices, step], place.written, place.own, place.named)
    term = numbers.narrow(inner.value(1), numbers.LARGEST // count)
    dtype = "float32" if numbers.is_float(term.dtype) else "int32"
    stop = f"{place.index(count)} + 1" if w.chance(0.3) else count
    w.emit(f'{name} = T.alloc_var("{dtype}")', defines=name)
    with w.under(f"for {step.text} in range({stop}):"):
        w.emit(f"{name} += {numbers.cast(term, dtype).text}")
    return Value(name, dtype, term.bound * count)


def elementwise(w: Writer, target: Tile | None = None) -> None:
    """Computes one or two tiles, each element from its own old value and from anything in other tiles."""
    if target is None:
        like = some_tile(w)
        match w.weighted({"new": 4, "old": 4, "part": 1, "output": 2}):
            case "new":
                target = w.allocate(like.shape if w.chance(0.7) else w.shape(), w.dtype())
            case "output":
                target = output_tile(w, like.shape, w.dtype())
            case kind:
                target = like if kind == "old" else part_of(w, like)
    targets = [target, *[w.allocate(target.shape, w.dtype()) for _ in range(w.chance(0.15))]]
    old = [x for x in targets if x.scope == "global" or any(x.buffer is y.buffer for y in w.tiles)]
    is_partial = old == targets and w.chance(0.1)
    with each_element(w, target.shape, "dynamic" if is_partial else None) as indices:
        own = [each.text for each in indices]
        if w.chance(0.07):
            own[-1] = f"({indices[-1].extent - 1} - j)"
        place = Place(w, indices, [x.buffer for x in targets], [(x, own) for x in old])
        if w.chance(0.12):
            place.named.append(_sum_in_variable(place))
        for tile in targets:
            if tile in old and w.chance(0.25):
                with w.under(f"if {place.condition()}:", opening=()):
                    assign(place, tile, own, place.value())
            else:
                assign(place, tile, own, place.value())
            place.own.append((tile, own))


def accumulate(w: Writer) -> None:
    """Adds to a tile in place. With fewer dimensions than the loop, iterations add to the same element."""
    target = w.find(lambda x: x.dtype in ARITHMETIC and not x.buffer.is_sealed)
    target = target or fill(w, w.allocate(w.shape(), "float32"))
    shape, dim = target.shape, None
    if len(shape) == 1 and w.chance(0.5):
        dim = w.pick(0, 1)
        shape = (*shape, w.pick(*w.extents))[:: 1 if dim else -1]
    elif len(shape) == 2 and w.chance(0.2):
        dim = w.pick(0, 1, 2)
        shape = (*shape[:dim], w.pick(2, 3), *shape[dim:])
    with each_element(w, shape) as indices:
        term = numbers.narrow(Place(w, indices, [target.buffer]).value(1), w.pick(SMALL, 100))
        if w.add(target, term.bound * math.prod(shape) // math.prod(target.shape)):
            element = target.element([each.text for at, each in enumerate(indices) if at != dim])
            w.emit(f"{element} {w.pick('+=', '-=')} {numbers.cast(term, target.dtype).text}")


def by_threads(w: Writer) -> None:
    """Some threads each write one element, outside any parallel loop. They may read each other's."""
    first = w.find(lambda x: min(x.shape) > 1 or x.scope != "fragment") or output_tile(
        w, w.shape(), w.dtype()
    )
    targets = [first, *(w.find(lambda x: x.scope == "shared") or first for _ in range(w.pick(0, 0, 1, 2)))]
    count = min(w.pick(w.threads, 1, 32, 33, w.threads // 2), *(math.prod(x.shape) for x in targets))
    # Within a branch, the compiler orders only the exchanges through tensors that it can see.
    unread = [x.buffer for x in targets if x.scope != "shared"]
    with w.under(f"if tx < {count}{w.pick('', '', ' and tx % 3 != 1')}:"):
        for target in targets:
            strides = [math.prod(target.shape[dim + 1 :]) for dim in range(len(target.shape))]
            own = [f"(tx // {stride} % {size})" for stride, size in zip(strides, target.shape, strict=True)]
            place = Place(w, [Index("tx", count)], unread, [(target, own)])
            assign(place, target, own, place.value(1))


def by_rows(w: Writer) -> None:
    """Some threads each copy a short run of one tile to another, through an array of their own."""
    tiles = [x for x in w.tiles if len(x.shape) == 2 and min(x.shape) > 1 and x.scope != "global"]
    if len(tiles) < 2:
        return
    source, target = w.random.sample(tiles, 2)
    bound = numbers.converted(w.read(source).buffer.bound, source.dtype, target.dtype)
    if bound is None or bound > target.buffer.room:
        return
    count, length = min(target.shape[0], w.threads), min(source.shape[1], target.shape[1], w.pick(2, 4, 8))
    name, row = w.name("run"), Place(w, [Index("tx", count)], [target.buffer]).index(source.shape[0])
    w.declarations.append((name, f'{name} = T.alloc_local(({length},), "{source.dtype}")'))
    target.buffer.assign(bound)
    taken, given = source.part([row, "0"], (1, length)), target.part(["tx", "0"], (1, length))
    with w.under(f"if tx < {count}:"):
        w.emit(f"T.copy({taken.without(0).region}, {name}); T.copy({name}, {given.without(0).region})")


def one_element(w: Writer) -> None:
    """Every thread writes the same value to the same element, or to each of a row's in turn."""
    target = some_tile(w)
    if w.chance(0.4) and target.shape[-1] <= 256:
        step = Index(w.name("r"), target.shape[-1])
        row = [*map(Place(w, written=[target.buffer]).index, target.shape[:-1])]
        place = Place(w, [step], [target.buffer])
        with w.under(f"for {step.text} in T.serial({step.extent}):"):
            assign(place, target, [*row, step.text], place.value(1))
        return
    place = Place(w, written=[target.buffer])
    assign(place, target, [*map(place.index, target.shape)], place.value(1))


def through_locals(w: Writer) -> None:
    """Each thread takes a run of a row into an array of its own, and writes it to a new tile reversed."""
    source = some_tile(w)
    length = w.pick(*(x for x in (2, 4, 8, 1) if source.shape[-1] % x == 0))
    name, target = w.name("run"), w.allocate(source.shape, source.dtype, "shared")
    w.declarations.append((name, f'{name} = T.alloc_local(({length},), "{source.dtype}")'))
    target.buffer.assign(w.read(source).buffer.bound)
    with each_element(w, (*source.shape[:-1], source.shape[-1] // length), "plain") as indices:
        element = [*(each.text for each in indices[:-1]), f"j * {length} + q"]
        with w.under(f"for q in T.{w.pick('vectorized', 'serial')}({length}):"):
            w.emit(f"{name}[q] = {source.element(element)}", defines=name)
        with w.under(f"for q in T.{w.pick('vectorized', 'unroll')}({length}):"):
            w.write(target, f"{target.element(element)} = {name}[{length - 1} - q]")
