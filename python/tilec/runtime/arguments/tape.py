"""Records what Python code does with integers, so that C++ can do the same with others.

The code runs once, on `Traced` numbers. Arithmetic on them adds instructions to a tape, and each branch adds
the requirement that it goes the same way again:

    blocks = (m + 127) // 128       r2 = add m, 127;  r4 = floordiv r2, 128
    if blocks > 65535: ...          r6 = lt 65535, r4;  require r6, 0

Any other use of a number, such as `range(m)`, fixes it: the tape then holds only for that value. A `Traced`
is no `int`, so nothing can read it unseen.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

#: Host code that loops for longer than this stays in Python.
_MAX_REGISTERS = 2**15
_WORD = range(-(2**127), 2**127)
#: The right operand with which each operator changes nothing.
_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}
_COMMUTATIVE, _COMPARISONS = ("add", "mul"), ("eq", "ne", "lt", "le")


class Untraceable(Exception):
    """The code did something that a tape cannot repeat."""


class Tape:
    def __init__(self, inputs: Sequence[int]) -> None:
        #: The value that each register has in this run.
        self._values = list(inputs)
        self.inputs = [Traced(self, register, value) for register, value in enumerate(inputs)]
        #: The registers that will have that value in every run.
        self._fixed: set[int] = set()
        #: Those that are 0 or 1.
        self.flags: set[int] = set()
        self._constants: dict[int, int] = {}
        #: The result of each operator and pair of operands, in the order of execution.
        self._instructions: dict[tuple[str, int, int], int] = {}
        self._functions: list[Callable[[int], int]] = []

    def register(self, number: Traced | int) -> int:
        if isinstance(number, Traced):
            return number.register
        number = operator.index(number)
        if number not in self._constants:
            self._constants[number] = self.reserve(number)
            self._fixed.add(self._constants[number])
        return self._constants[number]

    def reserve(self, value: int = 0) -> int:
        """A new register."""
        if value not in _WORD or len(self._values) >= _MAX_REGISTERS:
            raise Untraceable("its arithmetic is too wide or too long")
        self._values.append(value)
        return len(self._values) - 1

    def emit(self, op: str, left: Traced | int, right: Traced | int, value: int) -> Traced:
        """Adds an instruction, by its name in `_launch.Op`, whose result in this run is `value`."""
        key = op, self.register(left), self.register(right)
        if key not in self._instructions:
            self._instructions[key] = self.reserve(value)
            if op in _COMPARISONS:
                self.flags.add(self._instructions[key])
        return Traced(self, self._instructions[key], value)

    def call(self, function: Callable[[int], int], argument: Traced | int) -> Traced:
        """Each run calls `function` again."""
        self._functions.append(function)
        return self.emit("call", argument, len(self._functions) - 1, function(example(argument)))

    def fix(self, number: Traced) -> int:
        if not self.is_fixed(number):
            self._fixed.add(number.register)
            if number.register >= len(self.inputs):
                self.emit("require", number, number.value, 0)
        return number.value

    def is_fixed(self, number: Traced | int) -> bool:
        return not isinstance(number, Traced) or number.register in self._fixed

    def finish(self) -> Any:
        """The `_launch.Tape`."""
        from tilec.runtime import _launch

        count = len(self.inputs)
        return _launch.Tape(
            {register: self._values[register] for register in self._fixed if register < count},
            self._values[count:],
            [(_launch.Op[op], result, a, b) for (op, a, b), result in self._instructions.items()],
            self._functions,
        )


def example(number: Traced | int) -> int:
    """The value in this run, without fixing it."""
    return number.value if isinstance(number, Traced) else number


def _operator(op: str, is_swapped: bool = False) -> Callable[[Traced, Any], Any]:
    function = getattr(operator, op)

    def apply(self: Traced, other: Any) -> Any:
        if not isinstance(other, (Traced, int)):
            return function(other, int(self)) if is_swapped else function(int(self), other)
        left, right = (other, self) if is_swapped else (self, other)
        value = function(example(left), example(right))
        if self.tape.is_fixed(left) and self.tape.is_fixed(right):
            return value
        if op in _IDENTITIES:
            for kept, dropped in [(left, right), (right, left)][: 1 + (op in _COMMUTATIVE)]:
                if self.tape.is_fixed(dropped) and example(dropped) == _IDENTITIES[op]:
                    return kept
        return self.tape.emit(op, left, right, int(value))

    return apply


class Traced:
    """An integer in a register of a tape."""

    __slots__ = ("register", "tape", "value")

    def __init__(self, tape: Tape, register: int, value: int) -> None:
        self.tape, self.register, self.value = tape, register, value

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __lshift__, __rlshift__ = _operator("lshift"), _operator("lshift", True)
    __rshift__, __rrshift__ = _operator("rshift"), _operator("rshift", True)
    __and__, __rand__ = _operator("and_"), _operator("and_", True)
    __or__, __ror__ = _operator("or_"), _operator("or_", True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __eq__: Any = _operator("eq")
    __ne__: Any = _operator("ne")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Traced:
        return self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(operator.index(self if self.register in self.tape.flags else self != 0))

    def __index__(self) -> int:
        return self.tape.fix(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(int(self), dtype)

    def bit_count(self) -> int:
        return int(self).bit_count()

    def __repr__(self) -> str:
        return repr(int(self))


def _fixing(function: Any) -> Any:
    return lambda self, *others: function(float(self), *others)


class TracedFloat:
    """A float whose bits, in the format of the MLIR type named `type`, are on a tape.

    It can reach a kernel unchanged. To compute with it is to fix it.
    """

    __slots__ = ("_value", "bits", "type")

    def __init__(self, value: float, type: str, bits: Traced) -> None:
        self._value, self.type, self.bits = value, type, bits

    def __float__(self) -> float:
        self.bits.tape.fix(self.bits)
        return self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(float(self), dtype)

    __int__, __bool__, __neg__, __abs__ = map(_fixing, (int, bool, operator.neg, abs))
    __eq__, __ne__ = map(_fixing, (operator.eq, operator.ne))
    __lt__, __le__, __gt__, __ge__ = map(_fixing, (operator.lt, operator.le, operator.gt, operator.ge))
