"""Arithmetic on 8- and 16-bit integers, whose results do not fit in their operands' dtype."""

from __future__ import annotations

from collections.abc import Callable

from tools.fuzz.generator import copies, parallel
from tools.fuzz.generator.tensors import input_tile, output_tile
from tools.fuzz.generator.writer import Writer

_HIGHEST = {"uint8": 255, "int8": 127, "uint16": 65535, "int16": 32767}
#: Each with a bound on its result, from those on its operands.
_FORMS: dict[str, Callable[[int, int], int]] = {
    "({a} + {b})": lambda a, b: a + b,
    "({a} - {b})": lambda a, b: a + b,
    "({a} * {b})": lambda a, b: a * b,
    "(({a} & 15) - ({b} & 15))": lambda a, b: 15,
    "({a} << 4 | {b})": lambda a, b: 32 * a + 2 * b,
    "(({a} - {b}) >> 1)": lambda a, b: a + b,
    "(({a} - {b}) // 3)": lambda a, b: a + b,
    "(({a} - {b}) % 5)": lambda a, b: 5,
    "(-{a})": lambda a, b: a,
    "(~{a})": lambda a, b: a + 1,
    "T.abs({a} - {b})": lambda a, b: a + b,
    "T.max({a} - {b}, {b})": lambda a, b: a + b,
    "({a} - {b} if {a} + {b} > {a} else {b})": lambda a, b: a + b,
    'T.cast({a} + {b}, "{dtype}")': lambda a, b: 65535,
}


def narrow_integers(w: Writer) -> None:
    """Its tiles hold more than other statements expect, so they go out of scope."""
    shape, dtype = w.shape(w.pick(1, 2)), w.pick(*_HIGHEST, "uint8")
    with w.scope():
        tiles = []
        for each in (dtype, dtype, w.pick(*_HIGHEST)):
            tiles.append(input_tile(w, shape, each, _HIGHEST[each]))
            if w.chance(0.3):
                copies.copy(w, tiles.pop(), staged := w.allocate(shape, each))
                tiles.append(staged)
        target = output_tile(w, shape, w.pick("int32", "int32", "float32", dtype, "int8"))
        with parallel.each_element(w, shape) as indices:
            own = [each.text for each in indices]
            terms = [(tile.element(own), _HIGHEST[tile.dtype]) for tile in tiles]
            if w.chance(0.15):
                flipped = dtype.removeprefix("u") if dtype.startswith("u") else f"u{dtype}"
                terms.append((f'T.reinterpret({terms[0][0]} - {terms[1][0]}, "{flipped}")', 65535))
            for _ in range(w.pick(1, 2, 3)):
                (a, most_a), (b, most_b), form = terms[-1], w.pick(*terms[:-1]), w.pick(*_FORMS)
                # C does not say what happens past 32 bits.
                if (bound := _FORMS[form](most_a, most_b)) >= 1 << 30:
                    continue
                text = form.format(a=a, b=b, dtype=dtype)
                if w.chance(0.4):
                    name = w.name("v")
                    w.emit(f"{name} = {text}", defines=name)
                    text = name
                terms.append((text, bound))
            w.emit(f"{target.element(own)} = {terms[-1][0]}")
