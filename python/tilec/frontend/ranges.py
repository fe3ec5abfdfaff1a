"""What can be proved about integer expressions while tracing."""

from __future__ import annotations

import collections
from typing import Any, cast

from tilec.frontend import arithmetic
from tilec.frontend.values import INT32, INT64, Constant, Operation, Scalar, Symbol, integer_range, nodes_of

# A polynomial maps each product, a sorted tuple of the identities of its factors, to a coefficient.
_Polynomial = dict[tuple[int, ...], int]
_MOST_TERMS = 64


def bounds(value: Any) -> tuple[int, int]:
    """The least and greatest value that an integer can take."""
    root = arithmetic.scalar(value)
    if root.bounds is None:
        for node in nodes_of(root, lambda node: node.bounds is None and _is_of_integers(node)):
            node.bounds = node.bounds or _bounds_from_operands(node)
    return cast(tuple[int, int], root.bounds)


def is_within(value: Any, lowest: int, highest: int) -> bool:
    least, greatest = bounds(value)
    return lowest <= least and greatest <= highest


def _is_of_integers(node: Operation) -> bool:
    return not any(operand.dtype.is_float for operand in node.operands)


def _bounds_from_operands(node: Scalar) -> tuple[int, int]:
    lowest, highest = integer_range(node.dtype)
    found = _bounds_if_nothing_wraps(node)
    return found if found and lowest <= found[0] and found[1] <= highest else (lowest, highest)


def _bounds_if_nothing_wraps(node: Scalar) -> tuple[int, int] | None:
    if isinstance(node, Constant):
        return int(node.value), int(node.value)
    if isinstance(node, Symbol):
        return 0, integer_range(node.dtype)[1]
    if not isinstance(node, Operation) or not _is_of_integers(node):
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

    def may_overflow(node: Operation) -> bool:
        return node.dtype == INT32 and node.name in ("add", "sub", "mul")

    wide: dict[Scalar, Any] = {}
    for node in nodes_of(index, may_overflow):
        if isinstance(node, Operation) and may_overflow(node):
            wide[node] = arithmetic.binary(node.name, *(wide[operand] for operand in node.operands))
        else:
            wide[node] = arithmetic.cast(node, INT64)
    return wide[index]


def difference(stop: Any, start: Any) -> Any:
    """`stop - start`, as a Python integer if the run-time terms cancel, as in `(k + 1) * 64 - k * 64`."""
    known: dict[int, _Polynomial] = {}
    terms = _add(_expand(arithmetic.scalar(stop), known), _expand(arithmetic.scalar(start), known), -1)
    return terms.get((), 0) if set(terms) <= {()} else stop - start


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
    return node.name in ("add", "sub", "mul")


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
