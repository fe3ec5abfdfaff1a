"""Builds vectors, and takes them apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec.frontend.expressions import checks, lifting
from tilec.frontend.expressions.values import Scalar, Vector, as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Region
from tilec.language.core.scalars import cast

__all__ = [
    "Broadcast", "Ramp", "Shuffle", "broadcast", "extract_lane", "get_active_lane_mask", "ramp",
    "vectorcombine", "vectorhigh", "vectorlow",
]  # fmt: skip

_LANE_COUNTS = (1, 2, 4, 8, 16, 32, 64)


def _lanes(value: Any) -> tuple[Scalar, ...]:
    return lifting.lanes_of(value.vector() if isinstance(value, Region) else value)


def _count(lanes: Any) -> int:
    if (count := checks.static_integer(lanes, "the number of lanes")) not in _LANE_COUNTS:
        raise error(f"a vector has a power of two of lanes, up to {_LANE_COUNTS[-1]}, but got {count}")
    return count


def _vector(lanes: Sequence[Scalar]) -> Any:
    if len(types := {lane.dtype for lane in lanes}) > 1:
        raise error(f"the lanes of a vector have one dtype, but got {' and '.join(sorted(types))}")
    return Vector(lanes) if _count(len(lanes)) > 1 else lanes[0]


def Broadcast(value: Any, lanes: int, span: Any = None) -> Any:
    """A vector with `value` in every lane."""
    return _vector([lifting.scalar(value)] * _count(lanes))


def Ramp(base: Any, stride: Any, lanes: int, span: Any = None) -> Any:
    """The vector `base, base + stride, ...`. As a last index, it picks an element for each lane."""
    return _vector([lifting.scalar(base + stride * lane) for lane in range(_count(lanes))])


broadcast, ramp = Broadcast, Ramp


def Shuffle(vectors: Sequence[Any], indices: Sequence[int], span: Any = None) -> Any:
    """The lanes at `indices` of all the `vectors`, which may be scalars, put end to end."""
    lanes = [lane for vector in vectors for lane in _lanes(vector)]
    numbers = [checks.static_integer(index, "a lane's number") for index in indices]
    if outside := [number for number in numbers if not 0 <= number < len(lanes)]:
        raise error(f"there is no lane {outside[0]} among {len(lanes)}")
    return _vector([lanes[number] for number in numbers])


def extract_lane(vector: Any, lane: int, span: Any = None) -> Any:
    """`vector[lane]`."""
    return Shuffle([vector], [lane])


def vectorcombine(dtype: Any, vec1: Any, vec2: Any) -> Any:
    """The lanes of `vec1`, and then those of `vec2`."""
    return cast(_vector([*_lanes(vec1), *_lanes(vec2)]), dtype)


def vectorlow(dtype: Any, vec: Any) -> Any:
    """The first half of the lanes."""
    lanes = _lanes(vec)
    return cast(_vector(lanes[: len(lanes) // 2]), dtype)


def vectorhigh(dtype: Any, vec: Any) -> Any:
    """The second half of the lanes."""
    lanes = _lanes(vec)
    return cast(_vector(lanes[len(lanes) // 2 :]), dtype)


def get_active_lane_mask(dtype: Any, base: Any, limit: Any) -> Any:
    """For each lane of `dtype`, whether `base + lane` is below `limit`."""
    return Ramp(base, 1, as_dtype(dtype).lanes) < limit
