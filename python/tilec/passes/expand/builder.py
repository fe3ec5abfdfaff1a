"""Emits scalar code at the current insertion point, without repeating what is already in scope."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from tilec._mlir import ir
from tilec._mlir.dialects import arith, memref, scf, vector
from tilec.ir.scalars import constant_value, scalar_attribute
from tilec.ir.walk import is_produced_by
from tilec.layout.index import ALWAYS, NEVER, Atom, Field, Guard, Index, Variable, Xor, guard

_T = TypeVar("_T")


def integer_type(bits: int) -> ir.Type:
    return ir.IntegerType.get_signless(bits)


def _unpacked_from(values: Sequence[ir.Value]) -> list[ir.Value]:
    """The vectors of two, or of four, whose elements in order are `values`; else nothing."""
    if not all(is_produced_by(value, "vector.to_elements") for value in values):
        return []
    size = len(values[0].owner.results)
    makers = [value.owner for value in values[::size]]
    is_whole = all(len(op.results) == size for op in makers) and [*values] == [
        result for op in makers for result in op.results
    ]
    pieces = [op.operands[0] for op in makers] if is_whole and size in (2, 4) else []
    # Loaded pairs are usually taken apart again, which LLVM does better if it sees their bytes.
    return [] if size == 2 and all(is_produced_by(each, "vector.load") for each in pieces) else pieces


def _flag_in(bound: Index) -> ir.Value | None:
    """The i1 that `bound` says is true, as `flag - 1 >= 0`, or false, as `-flag >= 0`."""
    (atom, step), *others = bound.terms.items()
    if others or not isinstance(atom, Variable) or atom.source.type.width != 1:
        return None
    return atom.source if (atom.low, step, bound.constant) in ((0, 1, -1), (0, -1, 0)) else None


class Builder:
    def __init__(self, entry: ir.Block) -> None:
        self._entry = entry
        self._constants: dict[Hashable, ir.Value] = {}
        #: For some values: a guard, and what the value is wherever that fails.
        self._defaults: dict[ir.Value, tuple[Guard, ir.Value]] = {}
        self._variables: dict[Hashable, Index] = {}
        #: Ordered by age, so that leaving a scope drops a suffix.
        self._known: dict[Hashable, Any] = {}

    def once(self, key: Hashable, emit: Callable[[], _T]) -> _T:
        """What `emit` returned for `key` at a point that dominates this one, or else what it returns now."""
        if (known := self._known.get(key)) is None:
            known = self._known[key] = emit()
        return known

    @contextlib.contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        size = len(self._known)
        with ir.InsertionPoint(block):
            yield
        while len(self._known) > size:
            self._known.popitem()

    def pure(
        self, name: str, operands: Sequence[ir.Value], type: ir.Type | None = None, **attributes: Any
    ) -> ir.Value:
        """The result of an op without effects. By default it has the type of the first operand."""
        return self.pure_results(name, operands, [type or operands[0].type], attributes)[0]

    def pure_results(
        self, name: str, operands: Sequence[ir.Value], types: Sequence[ir.Type], attributes: dict[str, Any]
    ) -> list[ir.Value]:
        key = (name, *operands, *types, *attributes.values())
        return self.once(key, lambda: list(ir.Operation.create(name, types, operands, attributes).results))

    def constant(self, value: float, type: ir.Type) -> ir.Value:
        key = (repr(value), type)
        if key not in self._constants:
            self._constants[key] = self.constant_attribute(scalar_attribute(value, type))
        return self._constants[key]

    def constant_attribute(self, value: ir.Attribute) -> ir.Value:
        if value not in self._constants:
            ip = ir.InsertionPoint.at_block_begin(self._entry)
            self._constants[value] = ir.Operation.create(
                "arith.constant", [value.type], [], {"value": value}, ip=ip
            ).result
        return self._constants[value]

    def i32(self, value: Index | int) -> ir.Value:
        return self.integer(Index.of(value), 32)

    def registers(self, label: str, count: int, element: ir.Type) -> ir.Value:
        """An array in the entry block, which LLVM turns into registers if all its indices are constants."""
        type = ir.MemRefType.get([count], element)
        array = memref.AllocaOp(type, [], [], ip=ir.InsertionPoint.at_block_begin(self._entry))
        array.attributes["tile.name"] = ir.StringAttr.get(label)
        return array.result

    def pack(self, values: Sequence[ir.Value], columns: int | None = None) -> ir.Value:
        """With `columns`, a matrix. MLIR lowers that to far fewer ops than a change of a vector's shape."""
        shape = [len(values)] if columns is None else [len(values) // columns, columns]
        type = ir.VectorType.get(shape, values[0].type)
        if columns is None and values[0].type.width == 8 and len(pieces := _unpacked_from(values)) > 1:
            # LLVM would move each byte by itself.
            whole = integer_type(8 * len(values) // len(pieces))
            return self.bitcast(self.pack([self.bitcast(piece, whole) for piece in pieces]), type)
        return self.pure("vector.from_elements", values, type)

    def unpack(self, value: ir.Value) -> list[ir.Value]:
        return list(vector.ToElementsOp(value).results)

    def bitcast(self, value: ir.Value, type: ir.Type) -> ir.Value:
        """Between any scalars and one-dimensional vectors of equal size."""
        if value.type == type:
            return value
        is_scalar = not isinstance(value.type, ir.VectorType) and not isinstance(type, ir.VectorType)
        return self.pure("arith.bitcast" if is_scalar else "llvm.bitcast", [value], type)

    def resize(self, value: ir.Value, bits: int, is_signed: bool = False) -> ir.Value:
        if value.type.width == bits:
            return value
        if value.type.width == 4 < bits and is_produced_by(value, "arith.trunci"):
            # LLVM 22 would load a vector of 4-bit elements, and reserve stack to take it apart.
            top = self.arithmetic("shli", self.resize(value.owner.operands[0], bits), bits - 4)
            return self.arithmetic("shrsi" if is_signed else "shrui", top, bits - 4)
        name = "trunci" if value.type.width > bits else "extsi" if is_signed else "extui"
        return self.pure(f"arith.{name}", [value], integer_type(bits))

    def compare(self, predicate: str, left: ir.Value, right: ir.Value | int) -> ir.Value:
        right = self.constant(right, left.type) if isinstance(right, int) else right
        number = ir.IntegerAttr.get(integer_type(64), arith.CmpIPredicate[predicate])
        return self.pure("arith.cmpi", [left, right], integer_type(1), predicate=number)

    def arithmetic(self, name: str, left: ir.Value, right: ir.Value | float) -> ir.Value:
        right = right if isinstance(right, ir.Value) else self.constant(right, left.type)
        return self.pure(f"arith.{name}", [left, right])

    def select(self, condition: ir.Value, chosen: ir.Value, otherwise: ir.Value | float) -> ir.Value:
        otherwise = otherwise if isinstance(otherwise, ir.Value) else self.constant(otherwise, chosen.type)
        return self.pure("arith.select", [condition, chosen, otherwise], chosen.type)

    # Symbolic indices and guards

    def variable(self, value: ir.Value, low: int, high: int) -> Index:
        """An index that stands for an emitted value."""
        key = (value, low, high)
        if key not in self._variables:
            number = constant_value(value)
            number = number and (abs(number) if value.type.width == 1 else number)
            self._variables[key] = Index.of(Variable(value, low, high) if number is None else int(number))
        return self._variables[key]

    def integer(self, index: Index, bits: int | None = None) -> ir.Value:
        """The value of `index` modulo `2**bits`; by default, in the narrower of i32 and i64 that holds it."""
        bits = bits or (32 if index.fits(32) else 64)
        if index.is_constant:
            return self.constant(index.constant, integer_type(bits))
        if index.constant:
            return self.arithmetic("addi", self.integer(index.varying, bits), index.constant)

        def total() -> ir.Value:
            terms = [(self._atom(atom, bits), coefficient) for atom, coefficient in index.terms.items()]
            scaled = [value if step == 1 else self.arithmetic("muli", value, step) for value, step in terms]
            return functools.reduce(functools.partial(self.arithmetic, "addi"), scaled)

        return self.once((index, bits), total)

    def position(self, index: Index) -> ir.Value:
        """An operand for a memref access. The constant comes last, so that it folds into the instruction."""
        type = ir.IndexType.get()
        if index.is_constant:
            return self.constant(index.constant, type)
        start = self.pure("arith.index_cast", [self.integer(index.varying)], type)
        return self.arithmetic("addi", start, index.constant) if index.constant else start

    def _atom(self, atom: Atom, bits: int) -> ir.Value:
        if isinstance(atom, Variable):
            value = atom.source
        elif isinstance(atom, Field):
            value = self._field(atom)
        elif isinstance(atom, Xor):
            value = self.arithmetic("xori", self.integer(atom.left, bits), self.integer(atom.right, bits))
        else:
            value = self.arithmetic("muli", self.integer(atom.left, bits), self.integer(atom.right, bits))
        return self.resize(value, bits, is_signed=atom.low < 0)

    def _field(self, field: Field) -> ir.Value:
        is_narrow = field.base.fits(32) and max(field.divisor, field.modulus or 0) < 1 << 31
        value, is_signed = self.integer(field.base, 32 if is_narrow else 64), field.base.low < 0

        def divide(dividend: ir.Value, divisor: int) -> ir.Value:
            if divisor.bit_count() == 1:
                return self.arithmetic("shrsi" if is_signed else "shrui", dividend, divisor.bit_length() - 1)
            return self.arithmetic("floordivsi" if is_signed else "divui", dividend, divisor)

        if field.divisor > 1:
            value = divide(value, field.divisor)
        if field.modulus is None:
            return value
        if field.modulus.bit_count() == 1:
            return self.arithmetic("andi", value, field.modulus - 1)
        return self.arithmetic(
            "subi", value, self.arithmetic("muli", divide(value, field.modulus), field.modulus)
        )

    def test(self, condition: Guard) -> ir.Value:
        if condition in (ALWAYS, NEVER):
            return self.constant(condition == ALWAYS, integer_type(1))

        def holds(bound: Index) -> ir.Value:
            if (flag := _flag_in(bound)) is not None:
                return flag if bound.constant else self.arithmetic("xori", flag, 1)
            is_upper = all(coefficient < 0 for coefficient in bound.terms.values())
            value, limit = (-bound.varying, bound.constant) if is_upper else (bound.varying, -bound.constant)
            return self.compare("sle" if is_upper else "sge", self.integer(value), limit)

        def is_zero(difference: Index) -> ir.Value:
            # The two sides may fit in 32 bits even if their difference does not.
            right = Index(0, {atom: -step for atom, step in difference.terms.items() if step < 0})
            bits = 32 if right.fits(32) and (difference + right).fits(32) else 64
            return self.compare("eq", self.integer(difference + right, bits), self.integer(right, bits))

        tests = (
            is_zero(bound) if -bound in condition else holds(bound)
            for number, bound in enumerate(condition)
            if -bound not in condition[:number]
        )
        return functools.reduce(functools.partial(self.arithmetic, "andi"), tests)

    def negate(self, condition: Guard) -> Guard:
        if condition in (ALWAYS, NEVER):
            return NEVER if condition == ALWAYS else ALWAYS
        return guard(
            [-condition[0] - 1 if len(condition) == 1 else -self.variable(self.test(condition), 0, 1)]
        )

    def any_of(self, conditions: Iterable[Guard]) -> Guard:
        """The condition that at least one of them holds."""
        possible = [each for each in dict.fromkeys(conditions) if each != NEVER]
        if len(possible) < 2:
            return possible[0] if possible else NEVER
        common = tuple(bound for bound in possible[0] if all(bound in each for each in possible))
        rests = [tuple(bound for bound in each if bound not in common) for each in possible]
        if ALWAYS in rests:
            return common
        if all(len(rest) == 1 and rest[0].varying == rests[0][0].varying for rest in rests):
            return (*common, max((rest[0] for rest in rests), key=lambda bound: bound.constant))
        either = functools.reduce(functools.partial(self.arithmetic, "ori"), map(self.test, rests))
        return guard([*common, self.variable(either, 0, 1) - 1])

    def note_default(self, values: Iterable[ir.Value], condition: Guard, default: ir.Value) -> None:
        """Records that each value is `default` wherever `condition` fails."""
        self._defaults.update(dict.fromkeys(values, (condition, default)))

    def select_by(self, condition: Guard, chosen: ir.Value, otherwise: ir.Value) -> ir.Value:
        """A `select`, unless `chosen` is known to be `otherwise` already where the condition fails."""
        known, default = self._defaults.get(chosen, (ALWAYS, otherwise))
        if known and default == otherwise and set(guard(known + condition)) == set(known):
            return chosen
        return self.select(self.test(condition), chosen, otherwise)

    # Control flow

    @contextlib.contextmanager
    def when(self, condition: Guard | ir.Value) -> Iterator[None]:
        if condition == ALWAYS:
            yield
            return
        branch = scf.IfOp(condition if isinstance(condition, ir.Value) else self.test(condition))
        with self.inside(branch.then_block):
            yield
            scf.YieldOp([])

    def either(self, condition: Guard, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
        """A `choose` with no results."""

        def side(emit: Callable[[], None]) -> list[ir.Value]:
            emit()
            return []

        self.choose(condition, [], functools.partial(side, if_true), functools.partial(side, if_false))

    def choose(
        self,
        condition: Guard | ir.Value,
        types: Sequence[ir.Type],
        if_true: Callable[[], Sequence[ir.Value]],
        if_false: Callable[[], Sequence[ir.Value]],
    ) -> Sequence[ir.Value]:
        if not isinstance(condition, ir.Value):
            if condition in (ALWAYS, NEVER):
                return if_true() if condition == ALWAYS else if_false()
            condition = self.test(condition)
        branch = scf.IfOp(condition, types, has_else=True)
        for block, emit in ((branch.then_block, if_true), (branch.else_block, if_false)):
            with self.inside(block):
                scf.YieldOp(emit())
        return list(branch.results)

    @contextlib.contextmanager
    def loop(
        self, start: Index, stop: Index, step: Index, bits: int = 32, stays_rolled: bool = False
    ) -> Iterator[ir.Value]:
        loop = scf.ForOp(*(self.integer(bound, bits) for bound in (start, stop, step)))
        if stays_rolled:
            annotation = "#llvm.loop_annotation<unroll = <disable = true>>"
            loop.attributes["loop_annotation"] = ir.Attribute.parse(annotation)
        with self.inside(loop.body):
            yield loop.induction_variable
            scf.YieldOp([])

    def loop_while(
        self, start: Index, stop: Index, step: Index, bits: int, iterate: Callable[[ir.Value], ir.Value]
    ) -> None:
        """A `loop` whose body, which `iterate` emits, also says whether to go on."""
        first, last, stride = (self.integer(bound, bits) for bound in (start, stop, step))
        loop = scf.WhileOp([first.type], [first, goes_on := self.constant(1, integer_type(1))])
        with self.inside(test := loop.before.blocks.append(first.type, goes_on.type)):
            number, goes_on = test.arguments
            scf.ConditionOp(self.arithmetic("andi", goes_on, self.compare("slt", number, last)), [number])
        with self.inside(work := loop.after.blocks.append(first.type)):
            goes_on = iterate(number := work.arguments[0])
            scf.YieldOp([self.arithmetic("addi", number, stride), goes_on])
