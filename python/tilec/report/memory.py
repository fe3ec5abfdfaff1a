"""Maps a kernel's memory: where each buffer lies, and for which part of the program it is live."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.tensor_memory import tmem_buffers
from tilec.analysis.views import label_of
from tilec.errors import SourceLine
from tilec.ir.context import source_line
from tilec.ir.layouts import tmem_layout
from tilec.ir.walk import integer_attribute, walk
from tilec.passes.memory.allocate_shared import choose_placement
from tilec.passes.memory.shared_plan import Region, describe_span, regions_of
from tilec.passes.target import Target
from tilec.targets.nvidia.limits import LIMITS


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


def maps(kernel: ir.OpView, target: Target) -> Iterator[Map]:
    ops, placement = walk(kernel), choose_placement(kernel, target)
    offsets = {value: integer_attribute(value.owner, "offset") for value in placement.offsets}
    if shared := regions_of(kernel, dataclasses.replace(placement, offsets=offsets)):
        used = integer_attribute(kernel, "shared_bytes")
        yield Map("Shared memory", "bytes", used, target.shared_bytes, *_lay_out(ops, shared))
    if tmem := [_columns(buffer, range(len(ops))) for buffer in tmem_buffers(kernel)]:
        used = integer_attribute(kernel, "tmem_columns")
        yield Map("Tensor memory", "columns", used, LIMITS[target.name].tmem_columns, *_lay_out(ops, tmem))


def _columns(buffer: ir.Value, live: range) -> Region:
    first, stages = integer_attribute(buffer.owner, "offset"), integer_attribute(buffer.owner, "stages", 1)
    extent = range(first, first + stages * tmem_layout(buffer).columns)
    return Region(buffer.owner, label_of(buffer), extent, stages, live)


def _lay_out(ops: Sequence[ir.OpView], regions: Sequence[Region]) -> tuple[list[str], list[Area]]:
    cuts = sorted({0, len(ops), *(end for each in regions for end in (each.live.start, each.live.stop))})
    # A period in which none of the author's lines run is shown only for the sake of what starts in it.
    spans = [
        span
        for span in itertools.starmap(range, itertools.pairwise(cuts))
        if describe_span(ops, span, "") or any(region.live.start == span.start for region in regions)
    ]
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
