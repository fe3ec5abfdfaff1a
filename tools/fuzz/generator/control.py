"""Loops, branches and variables that all of a block's threads agree on."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator

from tools.fuzz.generator import copies, limits
from tools.fuzz.generator.expressions import Place
from tools.fuzz.generator.numbers import INT32_MAX, Index
from tools.fuzz.generator.writer import Loop, Writer
from tools.fuzz.program import Statement


@contextlib.contextmanager
def observed(w: Writer, loop: Loop | None = None) -> Iterator[None]:
    """A scope at whose end the tiles that nothing has read are stored, so that their values are compared."""
    outer = list(w.tiles)
    with w.scope(loop):
        yield
        for tile in list(w.tiles):
            if tile not in outer and not tile.buffer.is_seen and tile.scope != "global":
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
    return Place(w).index(most + 1), most


def _header(w: Writer, kind: str, name: str, stop: str, most: int, stages: int) -> tuple[str, str | None]:
    """The head of a loop over some of `range(stop)`, and the line that sets `name` if the head does not."""
    if kind == "while":
        counter = w.name("v")
        w.emit(f'{counter}, {counter}_stop = T.alloc_var("int32"), {stop}', defines=counter)
        return f"while {counter} < {counter}_stop:", f"{name}, {counter} = {counter}, {counter} + 1"
    if kind == "serial" and stop == str(most) != "0" and w.chance(2 * w.farness):
        return limits.far_loop(w, name, most)
    if kind == "serial" and w.chance(0.5):
        forms = "T.serial({} - 1, -1, -1)", "T.serial(0, {}, 2)", "T.unroll({})"
        return f"for {name} in {w.pick(*forms[: 2 + stop.isdigit()]).format(stop)}:", None
    call = "range({})" if kind == "serial" else f"T.Pipelined({{}}, num_stages={stages})"
    if w.chance(w.farness):
        start = w.scalar(w.pick(INT32_MAX - most, INT32_MAX - max(most - 1, 0), -INT32_MAX - 1))
    elif w.chance(0.7):
        return f"for {name} in {call.format(stop)}:", None
    else:
        start = w.pick(w.size(w.pick(1, -2, 1000), dynamic=0.3), w.pick(*w.uniforms).text)
    return f"for step in {call.format(f'{start}, {start} + ({stop})')}:", f"{name} = step - ({start})"


@contextlib.contextmanager
def loop(w: Writer, kind: str, end: tuple[str, int] | None = None) -> Iterator[None]:
    """`end` is as `_stop` gives it."""
    (stop, most), name = end or _stop(w), w.name("k")
    stages = w.weighted({0: w.oddity / 2, 1: 1, 2: 4, 3: 3, 4: 1}) if kind == "pipelined" else 0
    header, first_line = _header(w, kind, name, stop, most, stages)
    with w.collect() as body, observed(w, Loop(Index(name, max(most, 1)), max(most, 1), stages)):
        if first_line:
            w.emit(first_line, is_needed=True)
        yield
    simpler = [re.sub(r"T.Pipelined(.*), num.*", r"range\1):", header)] * (kind == "pipelined")
    if kind == "pipelined" and body and w.oddly(0.07):
        header, simpler = _scheduled(w, header, body), [*simpler, header]
    if body:
        w.emit(
            header, body=tuple(body), simpler=tuple(simpler), opening=None if first_line else (f"{name} = 0",)
        )


def _scheduled(w: Writer, header: str, body: list[Statement]) -> str:
    """Adds a manual schedule, in which the leading loads run ahead."""
    lines = [line.strip() for statement in body for line in statement.lines()]
    if any(re.match(r"break|continue|return|[vk]\d|T.reducer|.*(;|T.alloc)", line) for line in lines):
        return header
    if any("\n" in statement.text for statement in body):
        return header
    loads = len(list(itertools.takewhile(lambda x: re.match(r"T.copy\(A.*, s\d+\)", x.text), body)))
    if len({statement.text.split()[-1] for statement in body[:loads]}) < loads:
        return header  # Loads into one buffer have to keep their order.
    stage = [w.pick(0, 0, 1) for _ in range(loads)] + [w.pick(1, 2)] * (len(body) - loads)
    order = list(range(len(body)))
    if loads and max(stage[:loads]) < stage[-1]:
        order = w.pick(order, order[-loads:] + order[:-loads])
    return f"{header.rpartition(',')[0]}, order={order}, stage={stage}):"


def branch(w: Writer, write_block: Callable[[], None]) -> None:
    header, arms = f"if {Place(w).condition()}:", []
    for _ in range(w.pick(1, 1, 2)):
        with w.collect() as arm, observed(w):
            write_block()
        arms.append(tuple(arm))
    if arms[0]:
        w.emit(header, body=arms[0], otherwise=arms[1] if arms[1:] else (), opening=())


def leave(w: Writer) -> None:
    if ways := ["break", "continue"] * bool(w.loops and not w.group) + ["return"] * w.may_return:
        with w.under(f"if {Place(w).condition()}:"):
            w.emit(w.pick(*ways))


def synchronize(w: Writer) -> None:
    w.emit("T.sync_threads()")


def group(w: Writer, write_block: Callable[[], None]) -> None:
    """Statements that a range of whole waves runs. What they define outlasts them, as they always run."""
    first = w.random.randrange(0, w.threads, 64)
    w.group = threads = range(first, min(first + w.pick(64, 128, 128), w.threads))
    hidden = [x for x in w.tiles if x.scope == "fragment" and (x.buffer.home or threads) != threads]
    w.tiles[:] = (tile for tile in w.tiles if tile not in hidden)
    for tile in w.tiles:
        tile.buffer.home = threads
    uniforms, variables, w.variables = list(w.uniforms), w.variables, []
    with w.under(f"if {threads.start} <= tx < {threads.stop}:", opening=()):
        write_block()
    w.group, w.uniforms[:], w.variables = None, uniforms, variables
    w.tiles += hidden


def variable(w: Writer) -> None:
    """Names a small number, which later indices and conditions use, or changes one."""
    place, extent = Place(w), w.pick(2, 3, 4)
    if w.variables and w.chance(0.6):
        old = w.pick(*w.variables)
        return w.emit(f"{old.text} = ({old.text} + {w.pick('1', place.index(4))}) % {old.extent}")
    name = w.name("v")
    if w.chance(0.7):
        w.emit(f'{name} = T.alloc_var("int32", init={place.index(extent)})', defines=name)
        w.variables.append(Index(name, extent))
    else:
        w.emit(f"{name} = T.int32({place.load().text}) % {extent}", defines=name)
        w.uniforms.append(Index(name, extent))
