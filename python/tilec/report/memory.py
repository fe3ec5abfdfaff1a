"""The map of a kernel's memory: places along one axis, and the program's order along the other."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.shared_memory import place
from tilec.errors import SourceLine
from tilec.ir.context import source_line
from tilec.ir.walk import integer_attribute, walk
from tilec.passes.settings import Target
from tilec.passes.shared_plan import Region, describe_span, regions_of


class Area(NamedTuple):
    name: str
    where: SourceLine | None
    extent: range
    stages: int
    #: The periods in which it is live.
    periods: list[int]
    lifetime: str
    sharers: list[str]
    is_buffer: bool


class Map(NamedTuple):
    title: str
    unit: str
    used: int
    available: int
    #: The lines of each stretch of the program in which the same areas are live.
    periods: list[str]
    areas: list[Area]


def maps(kernel: ir.OpView, target: Target) -> list[Map]:
    ops, placement = walk(kernel), place(kernel)
    offsets = {value: integer_attribute(value.owner, "offset") for value in placement.offsets}
    shared = regions_of(kernel, dataclasses.replace(placement, offsets=offsets))
    used = integer_attribute(kernel, "shared_bytes")
    return (
        [Map("Shared memory", "bytes", used, target.shared_bytes, *_lay_out(ops, shared))] if shared else []
    )


def _lay_out(ops: Sequence[ir.OpView], regions: Sequence[Region]) -> tuple[list[str], list[Area]]:
    # What is live throughout needs no periods of its own, before and after all the others.
    parts = [region.live for region in regions if len(region.live) < len(ops)] or [range(len(ops))]
    cuts = sorted({end for live in parts for end in (live.start, live.stop)})
    spans = list(itertools.starmap(range, itertools.pairwise(cuts)))
    areas = [
        Area(
            region.name,
            source_line(region.op.location),
            region.extent,
            region.stages,
            [number for number, span in enumerate(spans) if span.start in region.live],
            describe_span(ops, region.live),
            list(dict.fromkeys(other.name for other in regions if region.overlaps(other))),
            region.op.name == "tile.alloc",
        )
        for region in regions
    ]
    return [describe_span(ops, span, "") for span in spans], areas
