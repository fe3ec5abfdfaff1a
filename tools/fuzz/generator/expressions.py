"""Random scalars: indices, values and conditions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from tools.fuzz.generator import limits, numbers
from tools.fuzz.generator.buffers import Buffer, Tile
from tools.fuzz.generator.numbers import SMALL, Index, Value
from tools.fuzz.generator.tensors import input_tile
from tools.fuzz.generator.writer import Writer


@dataclass
class Place:
    """Where an expression stands. Without `indices`, all threads agree on its value."""

    w: Writer
    #: What differs between the iterations or threads that run it.
    indices: Sequence[Index] = ()
    #: The buffers that they write, and the elements of those that are each one's own.
    written: list[Buffer] = field(default_factory=list)
    own: list[tuple[Tile, list[str]]] = field(default_factory=list)
    named: list[Value] = field(default_factory=list)

    def uniform(self) -> Index:
        return self.w.pick(*self.w.uniforms, *self.w.uniforms[-1:], *self.w.variables)

    def index(self, extent: int) -> str:
        """A number in `range(extent)`."""
        w = self.w
        if extent == 1 or w.chance(0.1 if self.indices else 0.6):
            return str(w.random.randrange(extent))
        a, b = (w.pick(*self.indices) if self.indices else self.uniform() for _ in range(2))
        step = w.pick(2, 3, 4, 8)
        forms = [
            a,
            Index(f"({a.extent - 1} - {a.text})", a.extent),
            Index(f"({a.text} // {step})", (a.extent - 1) // step + 1),
            Index(f"({a.text} + {step - 1})", a.extent + step - 1),
            Index(f"({a.text} * {step})", (a.extent - 1) * step + 1),
            Index(f"({a.text} * {b.extent} + {b.text})", a.extent * b.extent),
            Index(f"({a.text} ^ {step - 1})", a.extent + 2 * step),
            Index(f"({a.text} - {self.uniform().text})", extent + 1),
        ]
        chosen = w.pick(*forms)
        if w.chance(0.07):
            chosen = Index(numbers.cast(self.load(), "int32").text, extent + 1)
        return chosen.text if chosen.extent <= extent else f"({chosen.text} % {extent})"

    def load(self) -> Value:
        w = self.w
        if self.own and w.chance(0.4):
            tile, indices = w.pick(*self.own)
            return w.read(tile).value(indices)
        extents = [each.extent for each in self.indices]
        is_plain = w.chance(0.75)
        found = w.find(
            lambda x: (
                x.buffer not in self.written
                and (not is_plain or not extents or all(extent in extents for extent in x.shape))
            )
        )
        if found is None or w.chance(0.15):
            shape = w.pick(extents, extents[:1], extents[-1:]) or [w.pick(1, 4)]
            found = input_tile(w, tuple(shape), w.dtype())
        unused, indices = list(self.indices), []
        for extent in found.shape:
            match = next((each for each in unused if each.extent == extent), None)
            if match and (is_plain or w.chance(0.5)):
                unused.remove(match)
                indices.append(match.text)
            else:
                indices.append(self.index(extent))
        return w.read(found).value(indices)

    def value(self, depth: int = 2) -> Value:
        w = self.w
        if depth == 0 or w.chance(0.2):
            kind = w.weighted({"load": 8, "named": 4 * bool(self.named), "index": 1, "constant": 1})
            if kind == "index":
                return w.pick(*self.indices, self.uniform()).value
            if kind == "constant":
                return Value(w.pick("1", "2", "(-3)"), "int32", SMALL)
            return self.load() if kind == "load" else w.pick(*self.named)
        a = self.value(depth - 1)
        match w.weighted({"binary": 10, "choice": 3, "unary": 1, "divide": 1}):
            case "binary":
                return numbers.binary(w.pick("+", "+", "-", "*", "*", "min", "max"), a, self.value(depth - 1))
            case "choice":
                b = self.value(depth - 1)
                bound = max(a.bound, b.bound)
                a, b = numbers.unify(a, b, bound)
                form = w.pick("({1} if {0} else {2})", "T.if_then_else({0}, {1}, {2})")
                return Value(form.format(self.condition(), a.text, b.text), a.dtype, bound)
            case "unary":
                a, _ = numbers.unify(a, a, a.bound)
                return a._replace(text=w.pick("(-{})", "T.abs({})").format(a.text))
        form = w.pick("({} // 3)", "({} // 4)", "({} >> 1)", "T.truncdiv({}, 2)", "T.truncmod({}, 5)")
        return Value(form.format(numbers.cast(a, "int32").text), "int32", a.bound)

    def condition(self) -> str:
        w = self.w
        if w.chance(0.15):
            return f"({self.condition()} {w.pick('and', 'or')} {self.condition()})"
        if w.chance(w.farness):
            return limits.far_condition(w, w.pick(*self.indices or w.blocks))
        a = w.pick(*self.indices) if self.indices else self.uniform()
        operator = w.pick("<", "<=", ">", ">=", "==", "!=")
        match w.weighted({"limit": 3, "parity": 2, "diagonal": 3 * bool(self.indices), "data": 2}):
            case "limit":
                return f"{a.text} {operator} {w.random.randrange(a.extent)}"
            case "parity":
                return f"{a.text} % {w.pick(2, 3)} {w.pick('==', '!=')} 0"
            case "diagonal":
                b = w.pick(*self.indices)
                left, right = (f"{self.uniform().text} * {x.extent} + {x.text}" for x in (a, b))
                return f"{left} {operator} {right}"
        small = w.find(lambda x: x.scope == "shared" and x.dtype == "int32" and math.prod(x.shape) <= 64)
        if small and not self.indices and small.buffer not in self.written:
            return f"T.{w.pick('any_of', 'all_of')}({w.read(small).region})"
        value = self.load()
        return f"{numbers.unify(value, value, value.bound)[0].text} {operator} {w.pick(0, 0, 1)}"
