"""Translates a kernel, once, into a flat list of Python closures.

Each SSA value has a slot in a list. What depends only on constants and on the thread's number, as
most address arithmetic does, is computed here and costs nothing when the kernel runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tilec._mlir import ir
from tilec.errors import InternalError, TilecError
from tilec.ir.context import source_line
from tilec.sim.arithmetic.scalars import FUNCTIONS, Function
from tilec.sim.arithmetic.values import Value, attribute
from tilec.sim.execution.block import Program, Step, Strand

Rule = Callable[["Builder", ir.Operation], None]

_INSTRUCTIONS: dict[str, Rule] = {}


def instruction(*names: str) -> Callable[[Rule], Rule]:
    """Registers how to translate ops that are more than a function of their operands."""

    def register(rule: Rule) -> Rule:
        _INSTRUCTIONS.update(dict.fromkeys(names, rule))
        return rule

    return register


@dataclass
class Label:
    """The number of a step, which may be set after the steps that jump to it are made."""

    step: int = -1


class Builder:
    def __init__(self, kernel: ir.Operation, threads: int) -> None:
        self.program = Program(threads)
        self._slots: dict[ir.Value, int] = {}
        self._location = kernel.location
        body = kernel.regions[0].blocks[0]
        self.define_all(body.arguments)
        self.translate(body.operations)

    def translate(self, ops: Iterable[ir.OpView]) -> None:
        outer = self._location
        for view in ops:
            op = view.operation
            self._location, name = op.location, _name(op)
            try:
                if name in FUNCTIONS:
                    self.compute(op.result, FUNCTIONS[name](op), op.operands)
                elif name in _INSTRUCTIONS:
                    _INSTRUCTIONS[name](self, op)
                else:
                    raise InternalError(f"the simulator does not know {name}")
            except TilecError as error:
                error.where = error.where or source_line(op.location)
                raise
        self._location = outer

    def define(self, value: ir.Value, known: Value = None) -> int:
        slot = self._slots[value] = len(self.program.slots)
        self.program.slots.append(known)
        return slot

    def define_all(self, values: Iterable[ir.Value]) -> list[int]:
        return [self.define(value) for value in values]

    def slot(self, value: ir.Value) -> int:
        return self._slots[value]

    def slots(self, values: Iterable[ir.Value]) -> list[int]:
        return [self._slots[value] for value in values]

    def slot_or(self, value: ir.Value | None, default: Value) -> int:
        """The slot of an optional operand, or else a new one that holds `default`."""
        if value is not None:
            return self._slots[value]
        self.program.slots.append(default)
        return len(self.program.slots) - 1

    def known(self, value: ir.Value) -> Value:
        return self.program.slots[self._slots[value]]

    def emit(self, step: Step) -> None:
        self.program.steps.append(step)
        self.program.locations.append(self._location)

    def place(self, label: Label) -> None:
        label.step = len(self.program.steps)

    def compute(self, result: ir.Value, function: Function, operands: Iterable[ir.Value]) -> None:
        """Defines `result` as `function` of `operands`. Inactive threads compute it too."""
        sources = self.slots(operands)
        known = [self.program.slots[slot] for slot in sources]
        if all([value is not None for value in known]):  # noqa: C419
            self.define(result, function(*known))
        else:
            self.emit(_apply(function, sources, self.define(result)))


def _name(op: ir.Operation) -> str:
    """An LLVM intrinsic that has no op of its own goes by its name in LLVM."""
    return str(attribute(op, "intrin") if op.name == "llvm.call_intrinsic" else op.name)


def _apply(function: Function, sources: list[int], target: int) -> Step:
    # Most steps are these, so the common arities avoid building a list.
    a, b = sources[0], sources[-1]

    def unary(strand: Strand) -> None:
        values = strand.values
        values[target] = function(values[a])

    def binary(strand: Strand) -> None:
        values = strand.values
        values[target] = function(values[a], values[b])

    def general(strand: Strand) -> None:
        values = strand.values
        values[target] = function(*[values[slot] for slot in sources])

    return unary if len(sources) == 1 else binary if len(sources) == 2 else general
