"""Tile operations and atomics in NumPy. Each reads all of its sources before it writes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tools.fuzz.meaning.memory import Buffer, Element, Operand, Region
from tools.fuzz.meaning.values import Scalar, Value, cast, loaded, storage, truth, value_of

_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "max": np.fmax,
    "min": np.fmin,
    "bitand": np.bitwise_and,
    "bitor": np.bitwise_or,
    "bitxor": np.bitwise_xor,
}
_MOST_LOCAL_FIRST = {"local": 0, "fragment": 0, "shared": 1, "global": 2}


def _from_point(point: Region, other: Region) -> tuple[Region, Region]:
    """A point takes the other side's extents in its trailing dimensions."""
    if len(point.origin) >= len(other.origin):
        other = replace(other, extents=other.box)
    indexed = (None,) * (len(point.origin) - len(other.shape))
    return replace(point, extents=(*indexed, *other.shape)), other


def _paired(src: Operand, dst: Operand) -> tuple[Region, Region, tuple[int, ...]]:
    """Regions of one rank, and the extents of a copy between them."""
    source, target = Region.of(src), Region.of(dst)
    if isinstance(src, Element):
        source, target = _from_point(source, target)
    elif isinstance(dst, Element):
        target, source = _from_point(target, source)
    if len(source.shape) != len(target.shape):
        source, target = (
            replace(each, extents=tuple(None if extent == 1 else extent for extent in each.extents))
            for each in (source, target)
        )
    return source, target, min(source, target, key=lambda each: _MOST_LOCAL_FIRST[each.buffer.scope]).shape


def _copy(src: Operand, dst: Operand) -> None:
    source, target, shape = _paired(src, dst)
    target.write(source.read(shape))


def _transpose(src: Operand, dst: Operand) -> None:
    matrix = Region.of(src).read()
    Region.of(dst).write(replace(matrix, data=matrix.data.T))


def _fill(region: Operand, value: Scalar = 0) -> None:
    target, scalar = Region.of(region), value_of(value)
    target.write(replace(scalar, data=np.full(target.shape, scalar.data)))


def _view(buffer: Buffer, shape: tuple[int, ...], dtype: str | None = None) -> Buffer:
    return replace(buffer, data=buffer.data.reshape(-1).view(storage(dtype or buffer.dtype)).reshape(shape))


def _gemm(
    a: Operand,
    b: Operand,
    c: Operand,
    transpose_A: bool = False,
    transpose_B: bool = False,
    clear_accum: Scalar = False,
) -> None:
    left, right, sums = (Region.of(each).read().data.astype(np.float64) for each in (a, b, c))
    product = (left.T if transpose_A else left) @ (right.T if transpose_B else right)
    Region.of(c).write(Value(product if truth(clear_accum).all() else sums + product, "float64"))


def _terms(src: Operand, target: Region) -> np.ndarray:
    """The source, with all the dimensions of its buffer, in the dtype of the result."""
    source = Region.of(src)
    return cast(source.read(), target.buffer.dtype).data.reshape(source.box)


def _reduce(kind: str, src: Operand, out: Operand, dim: int, clear: bool = True) -> None:
    target, combine = Region.of(out), _COMBINERS[kind.removeprefix("abs")]
    terms = _terms(src, target)
    result = combine.reduce(abs(terms) if kind.startswith("abs") else terms, dim).reshape(target.shape)
    target.write(loaded(result if clear else combine(target.read().data, result)))


def _scan(kind: str, src: Operand, dst: Operand | None = None, dim: int = 0, reverse: bool = False) -> None:
    target, flipped = Region.of(dst or src), (dim,) * reverse
    result = np.flip(_COMBINERS[kind].accumulate(np.flip(_terms(src, target), flipped), dim), flipped)
    target.write(loaded(result.reshape(target.shape)))


def _vote(function: Callable[[np.ndarray], Any], region: Operand) -> Value:
    return Value(np.array(function(truth(Region.of(region).read())), np.int64), "bool")


def _update_region(kind: str, dst: Operand, src: Operand) -> None:
    source, target, shape = _paired(src, dst)
    terms = cast(source.read(shape), target.buffer.dtype)
    target.write(loaded(_COMBINERS[kind](target.read(shape).data, terms.data)))


def update_elements(kind: str, element: Element, value: Scalar, count: int) -> None:
    """Each of `count` threads or iterations combines its value with its element."""
    buffer, (is_inside, indices) = element.buffer, element.places((count,))
    terms = np.broadcast_to(cast(value, buffer.dtype).data, count)[is_inside]
    results = loaded(buffer.data).data
    _COMBINERS[kind or buffer.combiner].at(results, indices, terms)
    Element(buffer, indices).store(loaded(results[indices]))


def _annotate_safe_value(values: dict[Buffer, int]) -> None:
    for buffer, value in values.items():
        buffer.safe_value = value


#: The functions that update an element, with their combiners. A reducer knows its own.
UPDATES = {"atomic_add": "sum", "atomic_max": "max", "atomic_min": "min", "reducer_update": ""}

#: By their names in `T`.
OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("copy", "tma_copy", "finalize_reducer"), _copy),
    **dict.fromkeys(("fill", "clear", "reducer_init"), _fill),
    **dict.fromkeys(("gemm", "wgmma_gemm"), _gemm),
    **dict.fromkeys(("view", "reshape"), _view),
    **{f"reduce_{kind}": partial(_reduce, kind) for kind in (*_COMBINERS, "absmax", "abssum")},
    **{f"cum{kind}": partial(_scan, kind) for kind in ("sum", "max")},
    **{name: partial(_update_region, kind) for name, kind in UPDATES.items() if kind},
    "transpose": _transpose,
    "any_of": partial(_vote, np.any),
    "all_of": partial(_vote, np.all),
    "annotate_safe_value": _annotate_safe_value,
    "alloc_shared": partial(Buffer.uninitialised, scope="shared"),
    "alloc_fragment": partial(Buffer.uninitialised, scope="fragment"),
    "alloc_reducer": lambda shape, dtype, op: replace(
        Buffer.uninitialised(shape, dtype, "fragment"), combiner=op
    ),
}
