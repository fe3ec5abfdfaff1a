"""What can be proved about integer expressions while tracing."""

from __future__ import annotations

import collections
from typing import Any

from tilec.frontend import arithmetic
from tilec.frontend.values import INT32, INT64, Constant, Operation, Scalar, Symbol, integer_range

# A polynomial maps each product, a sorted tuple of the identities of its factors, to a coefficient.
_Polynomial = dict[tuple[int, ...], int]
_MOST_TERMS = 64


def bounds(value: Any) -> tuple[int, int]:
    """The least and greatest value that an integer can take."""
    node = arithmetic.scalar(value)
    if node.bounds is None:
        lowest, highest = integer_range(node.dtype)
        found = _bounds_if_nothing_wraps(node)
        node.bounds = found if found and lowest <= found[0] and found[1] <= highest else (lowest, highest)
    return node.bounds


def is_within(value: Any, lowest: int, highest: int) -> bool:
    least, greatest = bounds(value)
    return lowest <= least and greatest <= highest


def _bounds_if_nothing_wraps(node: Scalar) -> tuple[int, int] | None:
    if isinstance(node, Constant):
        return int(node.value), int(node.value)
    if isinstance(node, Symbol):
        return 0, integer_range(node.dtype)[1]
    if not isinstance(node, Operation) or any(operand.dtype.is_float for operand in node.operands):
        return None
    if node.name == "cast":
        return bounds(node.operands[0])
    if len(node.operands) < 2:
        return None
    (a, b), (c, d) = map(bounds, node.operands[-2:])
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


def widen(index: Scalar) -> Any:
    """An int32 expression, computed in 64 bits so that it cannot overflow."""
    if isinstance(index, Operation) and index.dtype == INT32 and index.name in ("add", "sub", "mul"):
        return arithmetic.binary(index.name, *map(widen, index.operands))
    return arithmetic.cast(index, INT64)


def difference(stop: Any, start: Any) -> Any:
    """`stop - start`, as a Python integer if the run-time terms cancel, as in `(k + 1) * 64 - k * 64`."""
    known: dict[int, _Polynomial] = {}
    terms = _add(_expand(arithmetic.scalar(stop), known), _expand(arithmetic.scalar(start), known), -1)
    return terms.get((), 0) if set(terms) <= {()} else stop - start


def _expand(node: Scalar, known: dict[int, _Polynomial]) -> _Polynomial:
    if id(node) not in known:
        terms = _expand_operation(node, known) if isinstance(node, Operation) else None
        if isinstance(node, Constant):
            terms = {(): int(node.value)}
        known[id(node)] = {(id(node),): 1} if terms is None or len(terms) > _MOST_TERMS else terms
    return known[id(node)]


def _expand_operation(node: Operation, known: dict[int, _Polynomial]) -> _Polynomial | None:
    first = node.operands[0]
    if node.name == "cast" and first.dtype.is_integer and first.dtype.bits <= node.dtype.bits:
        return _expand(first, known) if first.dtype.bits >= 32 or not isinstance(first, Operation) else None
    if node.name not in ("add", "sub", "mul"):
        return None
    a, b = (_expand(operand, known) for operand in node.operands)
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
