"""Finds the arguments of a call that share memory which the kernel writes.

This code is also recorded on a tape and repeated at each launch, so the usual case, of ranges that lie apart,
takes few operations and one branch. export/support.h has the same test in C.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tilec.compiler.assumptions import OverlapSets
from tilec.ir.host import Formula, Parameter, View
from tilec.runtime.arguments import arrays


class Footprint(NamedTuple):
    """The bytes that a tensor takes, from its address on."""

    item_bytes: int
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    span_bytes: int

    @classmethod
    def of(cls, item_bytes: int, shape: Sequence[int] = (), strides_bytes: Sequence[int] = ()) -> Footprint:
        span_bytes = arrays.span(shape, strides_bytes, item_bytes)
        return cls(item_bytes, tuple(shape), tuple(strides_bytes), span_bytes)

    def steps(self) -> list[tuple[int, int]]:
        """The stride and the size of each dimension that has more than one element."""
        return [
            (stride, size) for size, stride in zip(self.shape, self.strides_bytes, strict=True) if size > 1
        ]

    def width_within(self, period: int) -> int:
        """The span of its addresses modulo `period`."""
        return self.item_bytes + sum((size - 1) * (stride % period) for stride, size in self.steps())


#: For each parameter's number, all that the kernel can reach through it, or None if that is unknown.
Footprints = Mapping[int, Sequence[Footprint] | None]


def conflicts(parameters: Iterable[Parameter]) -> list[tuple[int, int]]:
    """The pairs of parameters whose overlap would matter, by their numbers."""
    used = [parameter for parameter in parameters if parameter.is_address and parameter.is_used]
    return [(a.number, b.number) for a, b in itertools.combinations(used, 2) if a.is_written or b.is_written]


def overlap_sets(pairs: Iterable[tuple[int, int]]) -> OverlapSets:
    """The smallest disjoint sets that each hold whole pairs."""
    sets: list[set[int]] = []
    for pair in pairs:
        joined = set(pair).union(*(each for each in sets if not each.isdisjoint(pair)))
        sets = [joined, *(each for each in sets if each.isdisjoint(pair))]
    return tuple(sorted(tuple(sorted(each)) for each in sets))


def overlapping(
    pairs: Iterable[tuple[int, int]], footprints: Footprints, addresses: Sequence[Any]
) -> list[tuple[int, int]]:
    """Those of `pairs` that may share a byte."""
    found = []
    for first, second in pairs:
        ours, theirs = footprints[first], footprints[second]
        if ours is None or theirs is None:
            found.append((first, second))
            continue
        for a, b in itertools.product(ours, theirs):
            if _may_overlap(addresses[first], a, addresses[second], b):
                found.append((first, second))
                break
    return found


def _may_overlap(address: int, a: Footprint, other: int, b: Footprint) -> bool:
    if operator.index((address + a.span_bytes <= other) | (other + b.span_bytes <= address)):
        return False
    if a.span_bytes == 0 or b.span_bytes == 0:
        return False
    # Views may interleave, as q, k and v do in one packed tensor: each keeps to its own part of some stride.
    return not any(
        a.width_within(period) <= (other - address) % period <= period - b.width_within(period)
        for period, _ in (*a.steps(), *b.steps())
        if period > a.item_bytes
    )


def overlaps_itself(footprint: Footprint) -> bool:
    """False if each stride passes all that the smaller ones reach, as in any slice or transpose."""
    reach = footprint.item_bytes
    for stride, size in sorted(footprint.steps()):
        if stride < reach:
            return bool(footprint.span_bytes != 0)
        reach += (size - 1) * stride
    return False


def footprint_of(view: View, values: Sequence[Any]) -> Footprint | None:
    """None if these values give it no sensible layout."""
    try:
        shape, strides = (
            [each.evaluate(values) if isinstance(each, Formula) else each for each in extents]
            for extents in (view.shape, view.strides)
        )
    except ZeroDivisionError:
        return None
    if any(extent < 0 for extent in (*shape, *strides)):
        return None
    if view.dtype.bits < 8:
        return Footprint.of((arrays.span(shape, strides) + 1) // 2)
    return Footprint.of(view.dtype.bytes, shape, [stride * view.dtype.bytes for stride in strides])
