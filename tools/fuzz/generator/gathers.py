"""Irregular loads: a tile's rows come page by page through a table, in the ways that authors write that.

Some page numbers are out of range. Some loads leave a part of the tile as it was, so they must not run ahead.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tools.fuzz.generator.buffers import Tile
from tools.fuzz.generator.tensors import table, whole_input
from tools.fuzz.generator.writer import Writer

Lines = list[str]
_CHANGES = "// 2", "+ 1", "- 1"


@dataclass
class _Pages:
    """The names and sizes that the spellings of one load share."""

    w: Writer
    target: Tile
    #: A page's rows, and a tile's pages.
    size: int
    count: int
    #: The number of the page at a position of the tile, and an element or slice of a numbered page.
    number: Callable[[str], str]
    place: Callable[[str, str, str], str]
    #: The position in the sequence of the tile's first row, and the sequence's length.
    first: str
    length: str

    def zero(self) -> str:
        return f"T.{self.target.dtype}({self.w.pick(0, 0, 0, 0, 0, 1)})"

    def mask(self, page: str, row: str) -> str:
        """A condition on a row, given by its page's position and its own within that."""
        position, number = f"{self.first} + ({page}) * {self.size} + {row}", self.number(page)
        ragged, is_page = f"{position} < {self.length}", f"{number} >= 0"
        window = f"{position} >= {self.length} - {self.size * self.count}"
        either = f"({position}) % 3 != 1", f"{position} < 5 or {window}", f"{number} % 2 == 0"
        return self.w.pick(
            ragged, ragged, is_page, f"{ragged} and {is_page}", f"{window} and {ragged}", *either
        )

    def rows(self, page: str) -> str:
        return f"{self.target.name}[({page}) * {self.size} : ({page} + 1) * {self.size}, :]"


def gather(w: Writer, target: Tile, bound: int) -> None:
    """Sets all of a buffer of two dimensions, in a loop."""
    pages = _pages(w, target, bound)
    lines = w.weighted({_elements: 5, _slices: 4, _either: 1.5, _cleared_first: 1.5, _stale: 1.5})(pages)
    target.buffer.assign(bound)
    w.write(target, "\n".join(lines), simpler=(f"T.fill({target.name}, 1)",))


def _pages(w: Writer, target: Tile, bound: int) -> _Pages:
    (rows, columns), step = target.shape, w.loops[-1].variable
    size = w.pick(*(each for each in (1, 4, 8, 16, 16, 16, 32, rows) if rows % each == 0))
    count, stored = rows // size, w.pick(2, 5)
    dtype = w.dtype() if target.dtype != "uint8" and w.oddly(0.05) else target.dtype
    form, head = w.pick("pages", "flat", "heads"), f"{w.block.text} % 2"
    shape = {"pages": (stored, size), "flat": (stored * size,), "heads": (stored, size, 2)}[form]
    cache = whole_input(w, (*shape, columns), "int8" if dtype == "uint8" != target.dtype else dtype, bound)

    def place(number: str, row: str, column: str) -> str:
        if form != "flat":
            return f"{cache.name}[{number}, {row}, {f'{head}, ' * (form == 'heads')}{column}]"
        start, _, stop = row.partition(":")
        rows = ":".join(f"{number} * {size} + {each}" for each in (start, stop) if each)
        return f"{cache.name}[{rows}, {column}]"

    integer = w.pick("int32", "int32", "int64", "int16")
    strays = [-1, stored, *[2**30] * (integer != "int16" and form != "flat")]
    numbers = w.random.choices([*range(stored)] * 3 + strays, k=step.extent * count + 1)
    number = _table_reader(
        w,
        table(w, numbers[: w.pick(None, None, -2) if len(numbers) > 2 else None], integer),
        integer,
        count,
        step.text,
    )
    length = w.size(w.random.randint(0, step.extent * rows), dynamic=0.8)
    return _Pages(w, target, size, count, number, place, f"{step.text} * {rows}", length)


def _table_reader(w: Writer, name: str, dtype: str, count: int, step: str) -> Callable[[str], str]:
    """The table may be copied to shared memory or a fragment first, and changed there."""
    if w.group or w.chance(0.7):
        start = w.pick(*[f"{step} * {count} + "] * 4, "")
        return lambda page: f"{name}[{start}{page}]"
    held, scope = w.name("pages"), w.pick("shared", "fragment")
    w.declarations.append((held, f'{held} = T.alloc_{scope}(({count},), "{dtype}")'))
    loop = f"for p in T.Parallel({count}):"
    fills = [
        [loop, f"    {held}[p] = {name}[{step} * {count} + p]"],
        [f"T.copy({name}[{step} * {count} : ({step} + 1) * {count}], {held})"],
    ]
    if scope == "shared" and count <= w.threads:
        fills.append([f"if tx < {count}:", f"    {held}[tx] = {name}[{step} * {count} + tx]"])
    fills.append([*fills[0], f"    {held}[p] = {held}[p] {w.pick(*_CHANGES)}"])
    changes = [
        [],
        [],
        [loop, f"    {held}[p] = {held}[p] {w.pick(*_CHANGES)}"],
        [f"if {step} == 1:", f"    T.fill({held}, 1)"],
    ]
    w.emit("\n".join(w.pick(*fills) + w.pick(*changes)), defines=held)
    return lambda page: f"{held}[{page}]"


def _indented(lines: Lines) -> Lines:
    return [f"    {line}" for line in lines]


def _over_elements(pages: _Pages, body: Callable[[str, str, str], Lines]) -> Lines:
    """`body` takes the target's element, the source's, and a mask."""
    size, count, (rows, columns) = pages.size, pages.count, pages.target.shape
    heads, page, row, column = pages.w.pick(
        *[([f"i, j in T.Parallel({rows}, {columns})"], f"i // {size}", f"i % {size}", "j")] * 4,
        ([f"p in range({count})", f"i, j in T.Parallel({size}, {columns})"], "p", "i", "j"),
        ([f"p, i in T.Parallel({count}, {size})", f"j in T.serial({columns})"], "p", "i", "j"),
        (
            [f"e in T.Parallel({rows * columns})"],
            f"e // {size * columns}",
            f"e // {columns} % {size}",
            f"e % {columns}",
        ),
    )
    element = f"{pages.target.name}[({page}) * {size} + {row}, {column}]"
    lines = body(element, pages.place(pages.number(page), row, column), pages.mask(page, row))
    for head in reversed(heads):
        lines = [f"for {head}:", *_indented(lines)]
    return lines


def _elements(pages: _Pages) -> Lines:
    def body(element: str, value: str, mask: str) -> Lines:
        zero, value = pages.zero(), f"T.{pages.target.dtype}({value})"
        return pages.w.pick(
            [f"{element} = {value}"],
            [f"{element} = {value}"],
            [f"{element} = T.if_then_else({mask}, {value}, {zero})"],
            [f"if {mask}:", f"    {element} = {value}", "else:", f"    {element} = {zero}"],
            [f"if {mask}:", f"    {element} = {zero}", "else:", f"    {element} = {value}"],
            [f"{element} = ({value} if {pages.first} != 64 else {zero}) if {mask} else {zero}"],
        )

    return _over_elements(pages, body)


def _slices(pages: _Pages, may_skip: bool = False) -> Lines:
    w, is_masked, is_cut = pages.w, may_skip or pages.w.chance(0.3), pages.w.chance(0.15)
    hint = w.pick(*[""] * 6, ", disable_tma=True")

    def copy(page: str) -> Lines:
        start = f"{pages.first} + {page} * {pages.size}"
        end = f"T.max(T.min({pages.size}, {pages.length} - ({start})), 0)" if is_cut else pages.size
        source = pages.place(pages.number(page), f"0:{end}", f"0:{pages.target.shape[1]}")
        lines = [f"T.copy({source}, {pages.rows(page)}{hint})"]
        if is_masked:
            lines = [f"if {start} < {pages.length}:", *_indented(lines)]
            lines += [] if may_skip else ["else:", f"    T.clear({pages.rows(page)})"]
        return lines

    if pages.count <= 8 and w.chance(0.5):
        return [line for page in w.random.sample(range(pages.count), pages.count) for line in copy(str(page))]
    return [f"for p in {w.pick('range', 'T.unroll')}({pages.count}):", *_indented(copy("p"))]


def _either(pages: _Pages) -> Lines:
    first, second = (pages.w.pick(_elements, _slices, _filled)(pages) for _ in range(2))
    is_full = f"{pages.first} + {pages.target.shape[0]} <= {pages.length}"
    return [f"if {is_full}:", *_indented(first), "else:", *_indented(second)]


def _filled(pages: _Pages) -> Lines:
    return [f"T.fill({pages.target.name}, {pages.zero()})"]


def _partly(pages: _Pages) -> Lines:
    (rows, columns), size, dtype = pages.target.shape, pages.size, pages.target.dtype
    left = f"{pages.length} - {pages.first}"
    match pages.w.pick("slices", "slices", "elements", "elements", "some rows", "some pages"):
        case "slices":
            return _slices(pages, may_skip=True)
        case "some rows":
            value = pages.place(pages.number(f"i // {size}"), f"i % {size}", "j")
            head = f"for i, j in T.Parallel(T.min({rows}, {left}), {columns}):"
            return [head, f"    {pages.target.name}[i, j] = T.{dtype}({value})"]
        case "some pages":
            source = pages.place(pages.number("p"), f"0:{size}", f"0:{columns}")
            head = f"for p in range(T.min({pages.count}, T.ceildiv({left}, {size}))):"
            return [head, f"    T.copy({source}, {pages.rows('p')})"]
    return _over_elements(
        pages, lambda element, value, mask: [f"if {mask}:", f"    {element} = T.{dtype}({value})"]
    )


def _cleared_first(pages: _Pages) -> Lines:
    return _filled(pages) + _partly(pages)


def _stale(pages: _Pages) -> Lines:
    """The buffer is set when the kernel starts, and a step may keep what an earlier one left."""
    w, name = pages.w, pages.target.name
    if w.group or not any(line.startswith(f"{name} = T.alloc") for _, line in w.declarations):
        return _cleared_first(pages)
    w.declarations.append((name, f"T.fill({name}, 1)"))
    return _partly(pages)
