"""Describes where a kernel's shared buffers were placed, and why some could share bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilec._mlir import ir, native
from tilec.analysis.shared_memory import (
    CHANNEL_SLOT_BYTES,
    MBARRIER_BYTES,
    Placement,
    consumer_replicas,
    is_private,
    size_bytes,
    stride_of,
)
from tilec.errors import SourceLine
from tilec.ir.context import source_line
from tilec.ir.walk import are_disjoint, integer_attribute, walk

_HEADINGS = ("buffer", "offset", "bytes", "live", "shares bytes with")


@dataclass(frozen=True)
class Region:
    """The bytes of a buffer, a channel or an array of barriers."""

    op: ir.OpView
    name: str
    extent: range
    stages: int
    #: The positions in the kernel's `walk` at which it holds something of use.
    live: range

    def overlaps(self, other: Region) -> bool:
        return other is not self and not are_disjoint(self.extent, other.extent)


def regions_of(kernel: ir.OpView, placement: Placement) -> list[Region]:
    """Those that are ever used, in the order of their offsets."""
    always, replicas = range(len(walk(kernel))), consumer_replicas(kernel)
    private = {each: placement.offsets[each] for each in placement.live if is_private(each)}
    starts = [(start, value) for value, start in placement.offsets.items()]
    starts += ((private[each] + n * stride_of(private), each) for each in private for n in range(1, replicas))
    return [
        Region(
            value.owner,
            _name(value),
            range(start, start + _size(value)),
            integer_attribute(value.owner, "stages", 1),
            live,
        )
        for start, value in sorted(starts, key=lambda item: item[0])
        if (live := placement.live.get(value, always))
    ]


def describe_span(ops: Sequence[ir.OpView], span: range, default: str = "in part") -> str:
    """The author's lines for some positions in `ops`, which is a kernel's `walk`."""
    if len(span) == len(ops):
        return "throughout"
    lines = {where.line for n in span if (where := _own_line(ops[n], ops[0]))}
    if len(lines) > 1:
        return f"lines {min(lines)}-{max(lines)}"
    return f"line {lines.pop()}" if lines else default


def describe_plan(kernel: ir.OpView, placement: Placement, available_bytes: int) -> str:
    """A table with a row for each region."""
    ops, regions = walk(kernel), regions_of(kernel, placement)
    rows = [_HEADINGS] + [
        (
            region.name,
            str(region.extent.start),
            _describe_size(region),
            describe_span(ops, region.live),
            ", ".join(other.name for other in regions if region.overlaps(other)) or "-",
        )
        for region in regions
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    title = (
        f"shared memory of the kernel at {source_line(kernel.location) or 'an unknown line'}: "
        f"{placement.total_bytes} of {available_bytes} bytes"
    )
    return "\n".join([title, *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])


def _own_line(op: ir.OpView, kernel: ir.OpView) -> SourceLine | None:
    """The line of a statement, unless it comes from a macro in another file, or from the compiler."""
    where, start = source_line(op.location), source_line(kernel.location)
    is_statement = not native.is_pure(op) and op.name != "tile.alloc"
    return where if is_statement and where and start and where.file == start.file and where != start else None


def _name(value: ir.Value) -> str:
    return "(channel)" if value.owner.name == "tile.channel" else str(value.owner.label.value)


def _size(value: ir.Value) -> int:
    if value.owner.name == "tile.channel":
        return integer_attribute(value.owner, "stages") * CHANNEL_SLOT_BYTES
    return (
        len(value.owner.counts) * MBARRIER_BYTES
        if value.owner.name == "tile.mbarriers"
        else size_bytes(value)
    )


def _describe_size(region: Region) -> str:
    size = len(region.extent)
    return f"{region.stages} x {size // region.stages}" if region.stages > 1 else str(size)
