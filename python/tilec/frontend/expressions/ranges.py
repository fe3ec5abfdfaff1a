"""Bounds integer expressions while tracing, and finds when two of them differ by a constant.

For a loop variable `i` in 0..7, `bounds(4 * i + 1)` is `(1, 29)`. The arithmetic is that of
`layout.intervals` and `layout.index`. This module applies it to expressions, and adds what their dtypes
imply: a value that may wrap has the whole range of its dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from tilec.frontend.expressions.values import (
    INT32,
    Constant,
    Operation,
    Reference,
    Result,
    Scalar,
    Symbol,
    integer_range,
    nodes_of,
)
from tilec.ir.walk import bottom_up
from tilec.layout import intervals
from tilec.layout.index import LARGEST_SIZE, Index, Variable
from tilec.layout.intervals import Interval, covers

#: The operations that are exact in a position, where int32 would overflow.
SUMS_AND_PRODUCTS = ("add", "sub", "mul")

_RULES: dict[str, Callable[[Interval, Interval], Interval | None]] = {
    "add": intervals.add,
    "sub": intervals.subtract,
    "mul": intervals.multiply,
    "floordiv": intervals.floor_divide,
    "floormod": intervals.floor_mod,
    "shl": intervals.shift_left,
    "shr": intervals.shift_right,
    "min": intervals.minimum,
    "max": intervals.maximum,
    "and": intervals.bitwise_and,
    "or": intervals.bitwise_or,
    "xor": intervals.bitwise_or,
    "select": intervals.union,
    "choose": intervals.union,
}
#: Stands for no bound at all. Unlike a float's infinity, it can be multiplied by zero.
_UNBOUNDED = 1 << 256


def bounds(value: Any) -> Interval:
    """The least and greatest value that an integer can take."""
    root = value.load() if isinstance(value, Reference) else value
    if not isinstance(root, Scalar):
        return int(root), int(root)
    if root.bounds is None:
        for node in nodes_of(root, lambda node: node.bounds is None and _is_of_integers(node)):
            if node.bounds is None:
                _infer_bounds(node)
    return cast(Interval, root.bounds)


def exact_bounds(node: Scalar) -> Interval:
    """The bounds of an int32's sums and products as they are in mathematics, where nothing wraps."""
    found = bounds(node)
    return node.exact_bounds or found


def is_within(value: Any, lowest: int, highest: int) -> bool:
    return covers((lowest, highest), bounds(value))


def may_overflow(node: Scalar) -> bool:
    """Whether `node` is an int32 sum or product that may not fit in 32 bits."""
    return node.dtype == INT32 and exact_bounds(node) != bounds(node)


def _is_of_integers(node: Operation) -> bool:
    return not any(operand.dtype.is_float for operand in node.operands)


def _infer_bounds(node: Scalar) -> None:
    is_exact = isinstance(node, Operation) and node.dtype == INT32 and node.name in SUMS_AND_PRODUCTS
    whole, found = integer_range(node.dtype), _transfer(node, exact_bounds if is_exact else bounds)
    node.bounds = found if found and covers(whole, found) else whole
    if is_exact and found and covers((-_UNBOUNDED, _UNBOUNDED), found):
        node.exact_bounds = found


def _transfer(node: Scalar, bounds_of: Callable[[Scalar], Interval]) -> Interval | None:
    """The bounds of `node` if it does not wrap, from those of its operands."""
    if isinstance(node, Constant):
        return int(node.value), int(node.value)
    if isinstance(node, Symbol):
        return 0, integer_range(node.dtype)[1]
    if not isinstance(node, Operation) or not _is_of_integers(node):
        return None
    if node.name in ("cast", "wrap"):
        return bounds_of(node.operands[0])
    if node.name not in _RULES:
        return None
    a, b = map(bounds_of, node.operands[-2:])
    if node.name in ("shl", "shr") and not covers((0, node.dtype.bits - 1), b):
        return None
    return _RULES[node.name](a, b)


def is_always_negative(index: Scalar) -> bool:
    """Whether `index` is negative however far its loops, grid and block extend.

    `-i - 1` is. `i - 64` is not, even in a loop of 64, so an index means the same at every size.
    """
    if bounds(index)[1] >= 0:
        return False
    found, everything = dict[Scalar, Interval](), (-_UNBOUNDED, _UNBOUNDED)

    def below(node: Scalar) -> tuple[Scalar, ...]:
        if isinstance(node, Result):
            return () if node.start is None else (node.start,)
        return node.operands if isinstance(node, Operation) and _is_of_integers(node) else ()

    for node in bottom_up(index, below):
        if isinstance(node, Result) and node.start is not None:
            found[node] = found[node.start][0], _UNBOUNDED
        elif isinstance(node, Operation) and node.name == "floormod" and bounds(node.operands[1]) == (1, 1):
            # A coordinate that was split from a flat number, in a dimension that has extent 1 here.
            found[node] = 0, _UNBOUNDED
        elif node.exact_bounds or covers(integer_range(node.dtype), _transfer(node, bounds) or everything):
            found[node] = _transfer(node, found.__getitem__) or everything
        else:
            found[node] = bounds(node)
    return found[index][1] < 0


def constant_difference(stop: Scalar, start: Scalar) -> int | None:
    """`stop - start`, if the run-time terms cancel, as in `(k + 1) * 64 - k * 64`."""
    known: dict[Scalar, Index] = {}
    difference = _as_index(stop, known) - _as_index(start, known)
    return difference.constant if difference.is_constant else None


def _as_index(root: Scalar, known: dict[Scalar, Index]) -> Index:
    """Multiplies out sums, products and exact quotients. Any other node, or a huge one, is a variable."""
    for node in nodes_of(root, lambda node: node not in known and _is_polynomial(node)):
        if node not in known:
            index = Index(int(node.value)) if isinstance(node, Constant) else None
            if isinstance(node, Operation) and _is_polynomial(node):
                index = _apply(node.name, [known[operand] for operand in node.operands])
            if index is None or index.size > LARGEST_SIZE:
                index = Index.of(Variable(node, *integer_range(node.dtype)))
            known[node] = index
    return known[root]


def _is_polynomial(node: Operation) -> bool:
    first = node.operands[0]
    if node.name == "cast" and first.dtype.is_integer and first.dtype.bits <= node.dtype.bits:
        return first.dtype.bits >= 32 or not isinstance(first, Operation)
    is_quotient = node.name == "floordiv" and isinstance(node.operands[1], Constant)
    return node.name in SUMS_AND_PRODUCTS or (is_quotient and node.dtype.kind == "int")


def _apply(name: str, operands: list[Index]) -> Index | None:
    if name == "cast":
        return operands[0]
    a, b = operands
    if name == "floordiv":
        return a // b.constant if b.constant > 0 and a.is_multiple_of(b.constant) else None
    if name == "mul":
        return a * b if len(a.terms) * len(b.terms) <= LARGEST_SIZE else None
    return a + b if name == "add" else a - b
