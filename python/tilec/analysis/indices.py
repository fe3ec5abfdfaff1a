"""Reads the integer values of a kernel's IR as symbolic indices, and its conditions as guards.

    %a = arith.muli %thread, %c8
    %b = arith.addi %a, %c3          Indices(kernel).of(%b) == 8 * thread + 3

A value that has no such form becomes a variable, with whatever bounds and alignment can be proved.

Sums and products are taken as mathematical, so an index that overflows its type is out of range and does not
wrap back into it. An op that could tell the difference, such as a division or a comparison, is read
symbolically only if its operands are known not to overflow.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.facts import Facts, conjuncts, divisor_of_remainder, facts_of
from tilec.ir.host.reading.function import argument_attribute
from tilec.ir.scalars import constant_value
from tilec.ir.walk import (
    COUNTED_LOOPS,
    body,
    integer_attribute,
    producer,
    thread_count,
)
from tilec.layout import intervals
from tilec.layout.index import LARGEST_SIZE, Guard, Index, Variable, guard

_MAX_TERMS = 24
#: No size or stride of a tensor comes near this.
_MAX_SIZE = 1 << 48
#: With these second operands, the ops bring a 64-bit position into 32 bits.
INT32_LIMITS = {"arith.minsi": 2**31 - 1, "arith.maxsi": -(2**31)}


def trip_count(loop: ir.OpView) -> int | None:
    """How often an `scf.for` or a `tile.pipeline` runs, if that is a constant."""
    start, stop, step = [*map(constant_value, list(loop.operands)[:3]), 1][:3]
    return (
        None
        if start is None or stop is None or step is None or step <= 0
        else len(range(int(start), int(stop), int(step)))
    )


class Indices:
    """A variable's `source` is the value that it stands for. All thread numbers are the one `thread`."""

    def __init__(self, kernel: ir.OpView) -> None:
        self.thread = Variable("thread", 0, thread_count(kernel) - 1)
        self._indices: dict[ir.Value, Index] = {}
        self._variables: dict[ir.Value, Variable] = {}
        #: The ops whose results count as unknowns only because their expressions are too large.
        self.too_complex: list[ir.OpView] = []

    def of(self, value: ir.Value) -> Index:
        if (index := self._indices.get(value)) is None:
            op = producer(value)
            index = self._argument(value) if op is None else self._result(op, value)
            if (
                op is not None
                and index is not None
                and (len(index.terms) > _MAX_TERMS or index.size > LARGEST_SIZE)
            ):
                self.too_complex.append(op)
            if index is None or len(index.terms) > _MAX_TERMS or (op is not None and not index.fits(96)):
                index = self._unknown(value)
            elif index.size > LARGEST_SIZE:
                low, high = (index.low, index.high) if index.fits(value.type.width) else (-math.inf, math.inf)
                index = self._unknown(value, low, high, index.multiple)
            self._indices[value] = index
        return index

    def exact(self, value: ir.Value) -> Index:
        """Like `of`, but a value that may overflow becomes a variable, so the index is its signed value."""
        index = self.of(value)
        return index if index.fits(value.type.width) else self._unknown(value, multiple=index.multiple)

    def variable(self, argument: ir.Value) -> Variable:
        """The variable that stands for an argument of a loop or a kernel."""
        self.of(argument)
        return self._variables[argument]

    def loop_variables(self, loop: ir.OpView) -> list[Variable]:
        return [self.variable(argument) for argument in body(loop).arguments]

    def condition(self, value: ir.Value) -> Guard:
        return guard(bound for part in conjuncts(value) for bound in self._term(part))

    def _term(self, value: ir.Value) -> Guard:
        op = producer(value)
        if (constant := constant_value(value)) is not None:
            return guard([Index(0 if constant else -1)])
        if op is not None and op.name == "arith.cmpi" and op.lhs.type.width >= 32:
            excess = self.exact(op.lhs) - self.exact(op.rhs)
            bounds = {"slt": [-excess - 1], "sle": [-excess], "sgt": [excess - 1], "sge": [excess]}
            bounds["eq"] = [excess, -excess]
            if (name := arith.CmpIPredicate(op.predicate.value).name) in bounds and excess.fits(64):
                return guard(bounds[name])
        return (self._unknown(value, 0, 1) - 1,)

    def _unknown(
        self,
        value: ir.Value,
        low: float = -math.inf,
        high: float = math.inf,
        multiple: int = 1,
        limits: Iterable[Index] = (),
    ) -> Index:
        end = 1 << max(value.type.width - 1, 1)
        if not (math.isfinite(low) and math.isfinite(high)):
            multiple = math.gcd(multiple, end)  # Wrapping keeps no other factor.
        low = int(min(max(low, -end), end - 1))
        variable = self._variables.setdefault(
            value,
            Variable(
                value, low, int(max(min(high, end - 1), low)), tuple(each for each in limits if each.terms)
            ),
        )
        return Index.of(variable) // multiple * multiple if multiple else Index()

    def _argument(self, argument: ir.BlockArgument) -> Index | None:
        op, number = argument.owner.owner, argument.arg_number
        name = op.operation.name
        if name == "tile.scheduler" and number >= len(op.grid):
            return self._end_of_piece(argument, op.steps, is_stop=number > len(op.grid))
        if name in ("tile.kernel", "tile.scheduler", "tile.parallel"):
            extent = self.exact(op.operands[number])
            # A parallel loop's layout may have iterations past its extent.
            return self._unknown(
                argument, 0, extent.high - 1, limits=[] if name == "tile.parallel" else [extent]
            )
        if name == "tile.remap":
            size = op.source.type.shape[number]
            return self._unknown(argument, 0, size - 1 if size > 0 else math.inf)
        if name in COUNTED_LOOPS and number == 0:
            start, stop = self.exact(op.operands[0]), self.exact(op.operands[1])
            step = self.exact(op.operands[2]).multiple if name == "scf.for" else 1
            return self._unknown(argument, start.low, stop.high - 1, math.gcd(start.multiple, step), [stop])
        if name == "func.func":
            kind, multiple = (argument_attribute(argument, f"tile.{key}") for key in ("kind", "multiple"))
            low, high = (
                (0, _MAX_SIZE) if kind is not None and kind.value == "symbol" else (-math.inf, math.inf)
            )
            # The host checks these before it launches anything.
            checks = (each for each in body(op).operations if each.operation.name == "tile.assert")
            facts = facts_of(check.condition for check in checks).get(argument, Facts())
            return self._known(argument, low, high, 1 if multiple is None else multiple.value, facts)
        return None

    def _end_of_piece(self, value: ir.Value, steps: ir.Value, is_stop: bool) -> Index:
        count = self.exact(steps)
        return self._unknown(value, 0, count.high - (not is_stop), limits=[count + 1])

    def _known(
        self,
        value: ir.Value,
        low: float,
        high: float,
        multiple: int,
        facts: Facts,
        limits: Iterable[Index] = (),
    ) -> Index:
        """An unknown of which `facts` hold as well. It has not wrapped, so any factor counts."""
        end = 1 << value.type.width - 1
        low, high = max(low, facts.low, -end), min(high, facts.high, end - 1)
        return self._unknown(value, low, high, math.lcm(multiple, facts.multiple), limits)

    def _assumed(self, op: ir.OpView) -> Index:
        before = self.exact(op.value)
        low, high = (
            default if each is None else each.value
            for each, default in ((op.low, -math.inf), (op.high, math.inf))
        )
        limit = None if op.limit is None else self.exact(op.limit)
        facts = Facts(
            integer_attribute(op, "multiple", 1), low, high if limit is None else min(high, limit.high - 1)
        )
        return self._known(
            op.result, before.low, before.high, before.multiple or 1, facts, [] if limit is None else [limit]
        )

    def _result(self, op: ir.OpView, value: ir.Value) -> Index | None:
        if op.name == "arith.constant":
            return Index(integer_attribute(op, "value"))
        if op.name == "tile.thread_id":
            return Index.of(self.thread)
        if op.name == "tile.assumed":
            return self._assumed(op)
        if op.name == "tile.piece":
            return self._end_of_piece(value, op.steps, is_stop=value == op.stop)
        if value.type.width < 32 or not op.name.startswith("arith."):
            return None
        name = op.name.removeprefix("arith.")
        if name in ("extsi", "extui", "trunci"):
            return self._cast(name, op.operands[0], value)
        if name == "select":
            return self._either(value, self.exact(op.operands[1]), self.exact(op.operands[2]))
        if name == "subi" and (divisor := divisor_of_remainder(op)) is not None:
            return self._binary("floormod", op.lhs, divisor, value)
        if len(op.operands) == 2 and len(op.results) == 1:
            return self._binary(name, op.operands[0], op.operands[1], value)
        return None

    def _cast(self, name: str, operand: ir.Value, value: ir.Value) -> Index | None:
        width = operand.type.width
        if width < 32:
            low = 0 if name == "extui" else -(1 << width - 1)
            return self._unknown(value, low, low + (1 << width) - 1)
        index = self.exact(operand)
        if name == "extui" and index.low < 0:
            return self._unknown(value, 0, (1 << width) - 1)
        return index if index.fits(value.type.width) else self._unknown(value, multiple=index.multiple)

    def _either(self, value: ir.Value, a: Index, b: Index) -> Index:
        return self._unknown(value, *intervals.union(a.bounds, b.bounds), math.gcd(a.multiple, b.multiple))

    def _binary(self, name: str, left: ir.Value, right: ir.Value, value: ir.Value) -> Index | None:
        if name in ("addi", "subi", "muli"):
            a, b = self.of(left), self.of(right)
            return a * b if name == "muli" else a + b if name == "addi" else a - b

        a, b = self.exact(left), self.exact(right)
        if name in ("shli", "shrsi", "shrui") and b.is_constant and 0 <= b.constant < value.type.width:
            if name == "shli":
                return self.of(left) * (1 << b.constant)
            name, b = "floordivsi" if name == "shrsi" else "divui", Index(1 << b.constant)
        if name == "andi" and b.is_constant and b.constant > 0 and b.constant & (b.constant + 1) == 0:
            name, b = "floormod", b + 1
        if a.low >= 0 and b.low >= 0:
            name = _FOR_NATURAL_NUMBERS.get(name, name)

        if name in ("floordivsi", "floormod") and b.is_constant and b.constant > 0:
            return a // b.constant if name == "floordivsi" else a % b.constant
        if name == "floordivsi" and b.low >= 0:
            return self._unknown(value, *intervals.floor_divide(a.bounds, b.bounds))
        if name == "floormod" and b.low >= 0:
            divisors = intervals.maximum(b.bounds, (1, 1))  # A remainder by zero is undefined.
            bounds = intervals.floor_mod(a.bounds, divisors)
            return bounds and self._unknown(value, *bounds)
        if name in ("minsi", "maxsi"):
            pick = intervals.minimum if name == "minsi" else intervals.maximum
            if (a - b).high <= 0 or (a - b).low >= 0:
                return a if ((a - b).high <= 0) == (name == "minsi") else b
            # A position that saturates is past every element, so its alignment need not be given up.
            multiple = a.multiple if b == INT32_LIMITS[f"arith.{name}"] else math.gcd(a.multiple, b.multiple)
            return self._unknown(
                value, *pick(a.bounds, b.bounds), multiple, [a + 1, b + 1] if name == "minsi" else []
            )
        if name == "andi" and (bounds := intervals.bitwise_and(a.bounds, b.bounds)):
            return self._unknown(value, *bounds, max(side.multiple & -side.multiple for side in (a, b)))
        if name in ("xori", "ori") and (bounds := intervals.bitwise_or(a.bounds, b.bounds)):
            if name == "xori":
                return a ^ b
            if any(low.high < high.multiple & -high.multiple for low, high in ((a, b), (b, a))):
                return a + b
            common = math.gcd(a.multiple, b.multiple)
            return self._unknown(value, *bounds, common & -common)
        return None


_FOR_NATURAL_NUMBERS = {
    "divsi": "floordivsi",
    "divui": "floordivsi",
    "remsi": "floormod",
    "remui": "floormod",
    "minui": "minsi",
    "maxui": "maxsi",
}


def is_sure_to_run(op: ir.OpView, indices: Indices) -> bool:
    """Whether `op` is a counted loop with at least one iteration."""
    if op.name not in COUNTED_LOOPS:
        return False
    return (indices.exact(op.operands[1]) - indices.exact(op.operands[0])).low > 0
