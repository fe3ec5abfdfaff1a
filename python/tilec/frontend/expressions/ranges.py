"""What can be proved about integer expressions while tracing."""

from __future__ import annotations

import collections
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

Bounds = tuple[int, int]
#: The operations that are exact in a position, where int32 would overflow.
SUMS_AND_PRODUCTS = ("add", "sub", "mul")

# A polynomial maps each product, a sorted tuple of the identities of its factors, to a coefficient.
_Polynomial = dict[tuple[int, ...], int]
_MOST_TERMS = 64
#: Stands for no bound at all. Unlike a float's infinity, it can be multiplied by zero.
_UNBOUNDED = 1 << 256


def bounds(value: Any) -> Bounds:
    """The least and greatest value that an integer can take."""
    root = value.load() if isinstance(value, Reference) else value
    if not isinstance(root, Scalar):
        return int(root), int(root)
    if root.bounds is None:
        for node in nodes_of(root, lambda node: node.bounds is None and _is_of_integers(node)):
            if node.bounds is None:
                _infer_bounds(node)
    return cast(Bounds, root.bounds)


def exact_bounds(node: Scalar) -> Bounds:
    """The bounds of an int32's sums and products as they are in mathematics, where nothing wraps."""
    found = bounds(node)
    return node.exact_bounds or found


def is_within(value: Any, lowest: int, highest: int) -> bool:
    return _covers((lowest, highest), bounds(value))


def may_overflow(node: Scalar) -> bool:
    """Whether `node` is an int32 sum or product that may not fit in 32 bits."""
    return node.dtype == INT32 and exact_bounds(node) != bounds(node)


def _covers(outer: Bounds, inner: Bounds) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def _is_of_integers(node: Operation) -> bool:
    return not any(operand.dtype.is_float for operand in node.operands)


def _infer_bounds(node: Scalar) -> None:
    is_exact = isinstance(node, Operation) and node.dtype == INT32 and node.name in SUMS_AND_PRODUCTS
    whole, found = integer_range(node.dtype), _transfer(node, exact_bounds if is_exact else bounds)
    node.bounds = found if found and _covers(whole, found) else whole
    if is_exact and found and _covers((-_UNBOUNDED, _UNBOUNDED), found):
        node.exact_bounds = found


def _transfer(node: Scalar, bounds_of: Callable[[Scalar], Bounds]) -> Bounds | None:
    """The bounds of `node` if it does not wrap, from those of its operands."""
    if isinstance(node, Constant):
        return int(node.value), int(node.value)
    if isinstance(node, Symbol):
        return 0, integer_range(node.dtype)[1]
    if not isinstance(node, Operation) or not _is_of_integers(node):
        return None
    if node.name in ("cast", "wrap"):
        return bounds_of(node.operands[0])
    if len(node.operands) < 2:
        return None
    (a, b), (c, d) = map(bounds_of, node.operands[-2:])
    corners = [(x, y) for x in (a, b) for y in (c, d)]
    match node.name:
        case "add":
            values = [a + c, b + d]
        case "sub":
            values = [a - d, b - c]
        case "mul":
            values = [x * y for x, y in corners]
        case "floordiv" if c > 0:
            values = [x // y for x, y in corners]
        case "floordiv":
            values = [0, a, b] if c == 0 else [a, b, -a, -b]
        case "floormod" if c > 0:
            values = [0, min(b, d - 1) if a >= 0 else d - 1]
        case "shl" | "shr" if c >= 0 and d < node.dtype.bits:
            values = [x << y if node.name == "shl" else x >> y for x, y in corners]
        case "min":
            values = [min(a, c), min(b, d)]
        case "max":
            values = [max(a, c), max(b, d)]
        case "select" | "choose":
            values = [a, b, c, d]
        case "and" if a >= 0 or c >= 0:
            values = [0, min(top for bottom, top in ((a, b), (c, d)) if bottom >= 0)]
        case "or" | "xor" if a >= 0 and c >= 0:
            values = [0, (1 << max(b, d).bit_length()) - 1]
        case _:
            return None
    return min(values), max(values)


def is_always_negative(index: Scalar) -> bool:
    """Whether `index` is negative however far its loops, grid and block extend.

    `-i - 1` is. `i - 64` is not, even in a loop of 64, so an index means the same at every size.
    """
    if bounds(index)[1] >= 0:
        return False
    found, everything = dict[Scalar, Bounds](), (-_UNBOUNDED, _UNBOUNDED)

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
        elif node.exact_bounds or _covers(integer_range(node.dtype), _transfer(node, bounds) or everything):
            found[node] = _transfer(node, found.__getitem__) or everything
        else:
            found[node] = bounds(node)
    return found[index][1] < 0


def constant_difference(stop: Scalar, start: Scalar) -> int | None:
    """`stop - start`, if the run-time terms cancel, as in `(k + 1) * 64 - k * 64`."""
    known: dict[int, _Polynomial] = {}
    terms = _add(_expand(stop, known), _expand(start, known), -1)
    return terms.get((), 0) if set(terms) <= {()} else None


def _expand(root: Scalar, known: dict[int, _Polynomial]) -> _Polynomial:
    for node in nodes_of(root, lambda node: id(node) not in known and _is_polynomial(node)):
        if id(node) not in known:
            terms: _Polynomial | None = {(): int(node.value)} if isinstance(node, Constant) else None
            if isinstance(node, Operation) and _is_polynomial(node):
                terms = _expand_operation(node, known)
            known[id(node)] = {(id(node),): 1} if terms is None or len(terms) > _MOST_TERMS else terms
    return known[id(root)]


def _is_polynomial(node: Operation) -> bool:
    first = node.operands[0]
    if node.name == "cast" and first.dtype.is_integer and first.dtype.bits <= node.dtype.bits:
        return first.dtype.bits >= 32 or not isinstance(first, Operation)
    return node.name in SUMS_AND_PRODUCTS


def _expand_operation(node: Operation, known: dict[int, _Polynomial]) -> _Polynomial | None:
    if node.name == "cast":
        return known[id(node.operands[0])]
    a, b = (known[id(operand)] for operand in node.operands)
    if node.name != "mul":
        return _add(a, b, 1 if node.name == "add" else -1)
    product: _Polynomial = collections.Counter()
    for left, x in a.items():
        for right, y in b.items():
            product[tuple(sorted(left + right))] += x * y
    return product if max(map(len, product), default=0) <= _MOST_TERMS else None


def _add(a: _Polynomial, b: _Polynomial, sign: int) -> _Polynomial:
    total = {factors: a.get(factors, 0) + sign * b.get(factors, 0) for factors in (*a, *b)}
    return {factors: coefficient for factors, coefficient in total.items() if coefficient}
