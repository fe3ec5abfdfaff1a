"""Evaluates the Python function of a layout, to a table of its results and to symbolic indices.

Over the shape (2, 3), `lambda i, j: [j * 2 + i]` gives the table `[0, 2, 4, 1, 3, 5]` and the index `2 * j +
i`. A function that `Index` cannot express gives only the table.
"""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilec.errors import CompileError
from tilec.frontend.expressions import checks, lifting
from tilec.frontend.expressions.values import INT32, Constant, Operation, Result, Scalar, nodes_of
from tilec.frontend.source import error
from tilec.frontend.tracing.tracer import on_stand_ins
from tilec.layout.index import LARGEST_SIZE, Index, Variable, flatten

_WHAT = "an index of a layout"


@dataclass(frozen=True)
class Formula:
    """The results of a function of indices. A variable's `source` is the number of its dimension."""

    shape: tuple[int, ...]
    #: One row for each result, with a column for each element in row-major order.
    table: np.ndarray
    #: None if `Index` cannot express the function.
    indices: list[Index] | None

    def element(self, position: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(position, self.shape)))

    def collision(self) -> tuple[int, int] | None:
        """The positions of two elements with the same results, none of which may be negative."""
        extents = [int(row.max()) + 1 for row in self.table]
        keys = self.table
        if math.prod(extents) < 1 << 63:
            keys = np.broadcast_to(flatten([*self.table], extents), (1, self.table.shape[1]))
        order = np.lexsort(keys)
        repeats = np.flatnonzero((np.diff(keys[:, order]) == 0).all(axis=0))
        return (int(order[repeats[0]]), int(order[repeats[0] + 1])) if len(repeats) else None


def read(
    function: Callable[..., Sequence[Any]], shape: Sequence[int], by_element: bool = True
) -> Formula | None:
    """Evaluates `function` symbolically, or failing that element by element if `by_element` allows.

    Gives None if neither applies, or if a result depends on a run-time value.
    """
    grid = np.indices(shape).reshape(len(shape), -1) if shape else np.zeros((0, 1), int)
    if (indices := _as_indices(function, shape)) is not None:
        rows = [np.broadcast_to(each.evaluate(lambda v: grid[v.source]), grid.shape[1]) for each in indices]
        return Formula(tuple(shape), np.array(rows, np.int64).reshape(len(rows), grid.shape[1]), indices)
    if not by_element:
        return None
    results = [
        [each if type(each) is int else lifting.plain(checks.integer(each, _WHAT)) for each in function(*at)]
        for at in itertools.product(*map(range, shape))
    ]
    if len(set(map(len, results))) > 1:
        raise error("a layout must give every element the same number of indices")
    is_known = all(isinstance(each, int) for row in results for each in row)
    return Formula(tuple(shape), np.array(results, np.int64).T, None) if is_known else None


class _NotAnIndexError(Exception):
    pass


def _as_indices(function: Callable[..., Sequence[Any]], shape: Sequence[int]) -> list[Index] | None:
    scalars = [Result(INT32, (0, extent - 1)) for extent in shape]
    known: dict[Scalar, Index] = {
        each: Index.of(Variable(dim, 0, shape[dim] - 1)) for dim, each in enumerate(scalars)
    }

    def convert(root: Scalar) -> Index:
        for node in nodes_of(root):
            if isinstance(node, Constant) and node.dtype.is_integer:
                known[node] = Index(node.value)
            elif node not in known:
                if not isinstance(node, Operation) or not node.dtype.is_integer or node.dtype.bits < 32:
                    raise _NotAnIndexError
                known[node] = _apply(node.name, *(known[operand] for operand in node.operands))
                if known[node].size > LARGEST_SIZE:
                    raise _NotAnIndexError
        return known[root]

    try:
        with on_stand_ins():
            results = [checks.integer(each, _WHAT) for each in function(*scalars)]
        return [*map(convert, results)]
    except (_NotAnIndexError, CompileError):
        # Python's own `if`, or a list of offsets, takes numbers only.
        return None


def _apply(name: str, a: Index, b: Index | None = None, *more: Index) -> Index:
    if b is None and name in ("cast", "neg"):
        return a if name == "cast" else -a
    if b is None or more:
        raise _NotAnIndexError
    if name in ("add", "sub", "mul"):
        return a * b if name == "mul" else a + b if name == "add" else a - b
    if name in ("shl", "shr") and b.is_constant and 0 <= b.constant < 31:
        return a * (1 << b.constant) if name == "shl" else a // (1 << b.constant)
    name = {"div": "floordiv", "truncmod": "floormod"}.get(name, name) if a.low >= 0 else name
    if name in ("floordiv", "floormod") and b.is_constant and b.constant > 0:
        return a // b.constant if name == "floordiv" else a % b.constant
    if name not in ("and", "or", "xor") or a.low < 0:
        raise _NotAnIndexError
    if name == "and" and b.is_constant:
        ones = re.finditer("1+", f"{b.constant & (1 << a.high.bit_length()) - 1:b}"[::-1])
        return sum((a // 2 ** run.start() % 2 ** len(run[0]) * 2 ** run.start() for run in ones), Index())
    if b.low < 0:
        raise _NotAnIndexError
    if name == "or" and any(low.high < high.multiple & -high.multiple for low, high in ((a, b), (b, a))):
        return a + b
    # A sum has the bits that differ once, and the common ones twice.
    return {"xor": a ^ b, "or": (a + b + (a ^ b)) // 2, "and": (a + b - (a ^ b)) // 2}[name]
