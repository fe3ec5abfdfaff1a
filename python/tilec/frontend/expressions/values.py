"""Run-time scalars, as immutable expressions.

An expression becomes IR only when a statement needs it. Until then it can be compared, bounded and
simplified, and it can exist outside any program, as `T.dynamic("m") + 1` does. Equal expressions are
one object, so `is` compares them.
"""

from __future__ import annotations

import ctypes
import enum
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NoReturn, Protocol

from tilec.dtypes import dtype
from tilec.frontend.source import error
from tilec.ir.walk import bottom_up

BOOL, INT32, UINT32, INT64, UINT64 = map(dtype, ("bool", "int32", "uint32", "int64", "uint64"))
FLOAT32, FLOAT64, HANDLE = map(dtype, ("float32", "float64", "handle"))


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        return Value._operate(name, *(operands[::-1] if reflected else operands))

    return apply


class Value:
    """Anything that acts as a number when the kernel runs."""

    dtype: dtype
    _operate: ClassVar[Callable[..., Any]]

    @staticmethod
    def define_operators(operate: Callable[..., Any]) -> None:
        """Makes `a + b` mean `operate("add", a, b)`, and likewise for the other operators."""
        Value._operate = operate

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __and__, __rand__ = _operator("and"), _operator("and", reflected=True)
    __or__, __ror__ = _operator("or"), _operator("or", reflected=True)
    __xor__, __rxor__ = _operator("xor"), _operator("xor", reflected=True)
    __lshift__, __rlshift__ = _operator("shl"), _operator("shl", reflected=True)
    __rshift__, __rrshift__ = _operator("shr"), _operator("shr", reflected=True)
    __lt__, __le__, __gt__, __ge__ = _operator("lt"), _operator("le"), _operator("gt"), _operator("ge")
    __eq__, __ne__ = _operator("eq"), _operator("ne")
    __neg__, __invert__, __abs__ = _operator("neg"), _operator("invert"), _operator("abs")
    astype = _operator("cast")
    __hash__ = object.__hash__
    # Makes a NumPy scalar on the left defer to the reflected operators.
    __array_ufunc__ = None

    def __pos__(self) -> Value:
        return self

    def __bool__(self) -> bool:
        raise error(
            "Python needs to know if this is true, but it is a run-time value. `if`, `and`, "
            "`or` and `not` take one only in the body of a kernel or a @T.macro; "
            "elsewhere use T.if_then_else, `&` and `|`"
        )

    def __index__(self) -> int:
        raise error(
            "Python needs an integer here, but this is a run-time value; use T.cast in place of `int`, "
            "a buffer in place of a list, and `range` only straight after `for ... in`"
        )

    def __float__(self) -> float:
        raise error(
            "Python needs a number here, but this is a run-time value; use T.cast and T's math functions"
        )

    def __iter__(self) -> Iterator[Any]:
        raise error("a run-time scalar is not a sequence; give it one name, or count up to it with `range`")

    def __getitem__(self, index: Any) -> Any:
        raise error("a run-time scalar cannot be indexed")

    def __setitem__(self, index: Any, value: Any) -> None:
        raise error("a run-time scalar cannot be indexed")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __round__(self) -> NoReturn:
        raise error("Python's round does not take a run-time value; use T.round")


class Ingredient(enum.IntFlag):
    """What an expression is made of, which tells a position from data."""

    #: A loop variable, a block or thread index, or a dynamic size.
    COUNTER = enum.auto()
    LOAD = enum.auto()
    #: An exclusive or of integers, or a product with a large odd constant.
    HASH = enum.auto()


class Scalar(Value):
    """One lane. The subclasses are the kinds of node in an expression."""

    operands: tuple[Scalar, ...] = ()
    #: The length of the longest chain of operations below it.
    depth = 0
    #: The least and greatest value of an integer, once they have been worked out.
    bounds: tuple[int, int] | None = None
    #: Likewise for an int32 sum or product, if nothing in it wrapped.
    exact_bounds: tuple[int, int] | None = None
    #: A union of `Ingredient`s.
    ingredients = 0

    @property
    def is_position(self) -> bool:
        """Whether it is an index or a size, as opposed to data or a hash. A position must never wrap."""
        is_data = self.ingredients & (Ingredient.COUNTER | Ingredient.LOAD) == Ingredient.LOAD
        return not (is_data or self.ingredients & Ingredient.HASH)

    def __deepcopy__(self, memo: object) -> Scalar:
        return self


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_interning = threading.RLock()
os.register_at_fork(
    before=_interning.acquire, after_in_parent=_interning.release, after_in_child=_interning.release
)


def _intern(key: tuple[Any, ...], node: Scalar) -> Any:
    with _interning:  # A weak dictionary's `setdefault` is not atomic.
        return _interned.setdefault(key, node)


class Constant(Scalar):
    """A number with a dtype. As an integer, a Python int wraps and a Python float saturates.

    Floats narrower than float32 are rounded as they become IR.
    """

    value: Any

    def __new__(cls, value: float, type: dtype) -> Constant:
        value = float(value) if type.is_float else bool(value) if type == BOOL else _to_integer(value, type)
        value = ctypes.c_float(value).value if type == FLOAT32 else value
        self = super().__new__(cls)
        self.value, self.dtype = value, type
        # The text tells -0.0 from 0.0, and makes NaN equal itself.
        return _intern((cls, repr(value), type), self)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        if self.dtype.is_float:
            raise error(f"an integer is needed here, but got {self}")
        return int(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        return repr(self.value)


class Symbol(Scalar):
    """A size or stride that is read from the arguments of each call."""

    name: str
    ingredients = Ingredient.COUNTER.value

    def __new__(cls, name: str, type: dtype) -> Symbol:
        self = super().__new__(cls)
        self.name, self.dtype = name, type
        return _intern((cls, name, type), self)

    def __repr__(self) -> str:
        return self.name


class Operation(Scalar):
    """A function of its operands alone. `name` is one that `emission` knows, or an op's with its attributes.

    Arithmetic on integers of fewer than 32 bits gives a `wrap` of an int32. It has the narrow dtype, but
    further arithmetic goes on from the int32, as in C.
    """

    name: str

    def __new__(cls, name: str, type: dtype, *operands: Scalar) -> Operation:
        self = super().__new__(cls)
        self.name, self.dtype, self.operands = name, type, operands
        self.depth = 1 + max(operand.depth for operand in operands)
        self.ingredients = Ingredient.HASH.value if type.is_integer and _scrambles(name, operands) else 0
        for operand in operands:
            self.ingredients |= operand.ingredients
        return _intern((name, type, *map(id, operands)), self)

    def __repr__(self) -> str:
        return _describe(self, depth=3)


def _scrambles(name: str, operands: Sequence[Scalar]) -> bool:
    factors = (each.value for each in operands if name == "mul" and isinstance(each, Constant))
    return name == "xor" or any(factor % 2 and abs(factor) > 1 << 24 for factor in factors)


class Result(Scalar):
    """A value that exists only in the IR, such as a loop variable or the old value of an atomic.

    One with `bounds` is a counter, which counts up from `start`.
    """

    def __init__(self, type: dtype, bounds: tuple[int, int] | None = None) -> None:
        self.dtype, self.bounds = type, bounds
        self.start: Scalar | None = Constant(bounds[0], type) if bounds else None
        self.ingredients = Ingredient.COUNTER.value if bounds else 0
        self.name = "?"

    def __repr__(self) -> str:
        return self.name


class Storage(Protocol):
    """What an expression needs to know about the buffer that it reads."""

    name: str
    dtype: dtype
    space: str
    sizes: tuple[Any, ...]

    def handle(self) -> Any: ...
    def load(self, indices: Sequence[Any]) -> Scalar | Vector: ...
    def store(self, indices: Sequence[Any], value: Any) -> None: ...
    def __setitem__(self, key: Any, value: Any) -> None: ...
    def read(self, place: Sequence[Any]) -> Scalar: ...
    def rename(self, name: str) -> None: ...


class Load(Scalar):
    """What an element held when it was named. It also stands for the element's place, as in `T.copy`."""

    ingredients = Ingredient.LOAD.value
    #: Whether it was last reached through a plain name, as a value that nothing can be assigned to.
    is_by_name = False

    def __init__(self, buffer: Storage, indices: Sequence[Scalar]) -> None:
        self.buffer, self.operands, self.dtype = buffer, tuple(indices), buffer.dtype.element

    @property
    def indices(self) -> tuple[Scalar, ...]:
        return self.operands

    # A variable reads as a load, and may also be used as an array of one element.
    def __getitem__(self, index: Any) -> Any:
        return self if self._is_variable_at(index) else super().__getitem__(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        if not self._is_variable_at(index):
            super().__setitem__(index, value)
        self.buffer[()] = value

    def _is_variable_at(self, index: Any) -> bool:
        return not self.operands and isinstance(index, int) and index == 0

    def __repr__(self) -> str:
        return f"{self.buffer.name}[...]" if self.operands else self.buffer.name


class Vector(Value):
    """A value of a dtype such as `float16x2`. Its lanes are traced one by one."""

    def __init__(self, lanes: Sequence[Scalar]) -> None:
        self.lanes = tuple(lanes)
        self.dtype = lanes[0].dtype.with_lanes(len(lanes))

    def __getitem__(self, index: Any) -> Any:
        return self.lanes[index]

    def __repr__(self) -> str:
        return f"{self.dtype}{self.lanes}"


class Reference(Value):
    """A variable, or an element passed as `T.Ref`. Reading it loads, and assigning to its name stores."""

    def __init__(self, buffer: Storage, indices: Sequence[Any] = ()) -> None:
        self.buffer, self.indices, self.dtype = buffer, tuple(indices), buffer.dtype
        #: Only the first name that it is assigned to becomes the variable. Later ones get its value.
        self.is_claimed = False

    def load(self) -> Scalar | Vector:
        return self.buffer.load(self.indices)

    def store(self, value: Any) -> None:
        self.buffer.store(self.indices, value)

    def __getitem__(self, index: Any) -> Any:
        return self.load()[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        self.load()[index] = value

    def __repr__(self) -> str:
        return self.buffer.name


def integer_range(type: dtype) -> tuple[int, int]:
    if type == BOOL:
        return 0, 1
    lowest = -(1 << type.bits - 1) if type.kind == "int" else 0
    return lowest, lowest + (1 << type.bits) - 1


def fits(value: int, type: dtype) -> bool:
    lowest, highest = integer_range(type)
    return lowest <= value <= highest


def _to_integer(value: float, type: dtype) -> int:
    lowest, highest = integer_range(type)
    return min(max(int(value), lowest), highest) if isinstance(value, float) else wrap(int(value), type)


def wrap(value: int, type: dtype) -> int:
    lowest = integer_range(type)[0]
    return (value - lowest) % (1 << type.bits) + lowest


def as_dtype(value: Any) -> dtype:
    try:
        return dtype(value)
    except TypeError as problem:
        raise error(str(problem)) from None


def nodes_of(root: Scalar, opens: Callable[[Operation], bool] = lambda node: True) -> Iterator[Scalar]:
    """Each node once, after its operands. It looks only into the operations that `opens` picks."""
    return bottom_up(root, lambda node: node.operands if isinstance(node, Operation) and opens(node) else ())


def leaves(root: Scalar) -> list[Scalar]:
    """The nodes of an expression that are not operations, each once."""
    return [node for node in nodes_of(root) if not isinstance(node, Operation)]


_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "//", "floormod": "%"}


def _describe(node: Scalar, depth: int) -> str:
    if not isinstance(node, Operation):
        return repr(node)
    if depth == 0:
        return "..."
    operands = [_describe(operand, depth - 1) for operand in node.operands]
    if node.name == "wrap":
        return operands[0]
    if node.name in _SIGNS:
        return f"({operands[0]} {_SIGNS[node.name]} {operands[1]})"
    return f"{node.dtype if node.name == 'cast' else node.name}({', '.join(operands)})"
