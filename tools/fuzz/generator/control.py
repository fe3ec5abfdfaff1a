"""Loops, branches and variables that all of a block's threads agree on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from tools.fuzz.generator import copies
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import Index, bare
from tools.fuzz.generator.writer import Loop, Writer


@contextlib.contextmanager
def observed(w: Writer, loop: Loop | None = None) -> Iterator[None]:
    """A scope at whose end the tiles that nothing has read are stored, so that their values are compared."""
    first = len(w.tiles)
    with w.scope(loop):
        yield
        for tile in w.tiles[first:]:
            if not tile.buffer.is_seen and tile.scope != "global":
                copies.store(w, tile)


def _stop(w: Writer) -> tuple[str, int]:
    """The text of a loop's end, and the most that it can be."""
    most = w.weighted(
        {0: 0.5, 1: 1, 2: 3, 3: 3, 4: 1.5, 5: 1, 7: 0.3} if not w.loops else {0: 1, 1: 2, 2: 5, 3: 2}
    )
    match w.weighted({"size": 7, "uniform": 2, "any": 1}):
        case "size":
            return w.size(most, dynamic=0.4), most
        case "uniform":
            uniform = w.pick(*w.uniforms)
            if uniform.extent <= 4:
                return f"{uniform.text} + {w.pick(0, 1, 1, 2)}".removesuffix(" + 0"), uniform.extent + 1
    return bare(Place(w).index(most + 1)), most


@contextlib.contextmanager
def loop(w: Writer, kind: str) -> Iterator[None]:
    stop, most = _stop(w)
    most, name, start = max(most, 1), w.name("k"), w.pick("", "", "", "", "1, ")
    simpler = [f"for {name} in range({start}{stop}):"]
    stages = w.weighted({0: 1, 1: 1.5, 2: 4, 3: 3, 4: 1}) if kind == "pipelined" else 0
    if kind == "pipelined":
        header = f"for {name} in T.Pipelined({start}{stop}, num_stages={stages}):"
    elif kind == "while":
        counter = w.name("v")
        w.emit(f'{counter} = T.alloc_var("int32")', defines=counter)
        if not stop.isdigit():
            w.emit(f"{counter}_stop = {stop}", defines=f"{counter}_stop")
            stop = f"{counter}_stop"
        header, simpler = f"while {counter} < {stop}:", []
    else:
        forms = "range({0}{1})", "T.serial({1} - 1, -1, -1)", "T.serial(0, {1}, 2)", "T.unroll({0}{1})"
        header = f"for {name} in {w.pick(*forms[: 3 + stop.isdigit()]).format(start, stop)}:"
    opening = None if kind == "while" else (f"{name} = 0",)
    with (
        w.under(header, simpler=tuple(simpler), opening=opening),
        observed(w, Loop(Index(name, most), most, stages)),
    ):
        if kind == "while":
            w.emit(f"{name}, {counter} = {counter}, {counter} + 1", is_needed=True)
        yield


def branch(w: Writer, write_block: Callable[[], None]) -> None:
    header, arms = f"if {bare(Place(w).condition())}:", []
    for _ in range(w.pick(1, 1, 2)):
        with w.collect() as arm, observed(w):
            write_block()
        arms.append(tuple(arm))
    if arms[0]:
        w.emit(header, body=arms[0], otherwise=arms[1] if arms[1:] else (), opening=())


def leave(w: Writer) -> None:
    if w.loops:
        with w.under(f"if {bare(Place(w).condition())}:"):
            w.emit(w.pick("break", "continue"))


def variable(w: Writer) -> None:
    """Names a small number, which later indices and conditions use, or changes one."""
    place, extent = Place(w), w.pick(2, 3, 4)
    if w.variables and w.chance(0.6):
        old = w.pick(*w.variables)
        return w.emit(f"{old.text} = ({old.text} + {w.pick('1', place.index(4))}) % {old.extent}")
    name = w.name("v")
    if w.chance(0.7):
        w.emit(f'{name} = T.alloc_var("int32", init={bare(place.index(extent))})', defines=name)
        w.variables.append(Index(name, extent))
    else:
        w.emit(f"{name} = T.int32({place.load().text}) % {extent}", defines=name)
        w.uniforms.append(Index(name, extent))
