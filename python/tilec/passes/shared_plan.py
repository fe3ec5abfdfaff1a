"""Describes where a kernel's shared buffers were placed, and why some could share bytes."""

from __future__ import annotations

from tilec._mlir import ir, native
from tilec.analysis.shared_memory import CHANNEL_SLOT_BYTES, MBARRIER_BYTES, Placement, size_bytes
from tilec.errors import SourceLine
from tilec.ir.context import source_line
from tilec.ir.walk import integer_attribute, walk

_HEADINGS = ("buffer", "offset", "bytes", "live", "shares bytes with")


def describe_plan(kernel: ir.OpView, placement: Placement, available_bytes: int) -> str:
    """A table with a row for each buffer, channel and array of barriers, in the order of their offsets."""
    ops, live = walk(kernel), placement.live
    extents = {
        value: range(start, start + _size(value))
        for value, start in placement.offsets.items()
        if live.get(value, True)
    }

    def lifetime(value: ir.Value) -> str:
        span = live.get(value, range(len(ops)))
        if len(span) == len(ops):
            return "throughout"
        lines = {where.line for n in span if (where := _own_line(ops[n], kernel))}
        if len(lines) > 1:
            return f"lines {min(lines)}-{max(lines)}"
        return f"line {lines.pop()}" if lines else "in part"

    def sharers(value: ir.Value) -> str:
        own = extents[value]
        return ", ".join(
            _name(other)
            for other, extent in extents.items()
            if other != value and extent.start < own.stop and own.start < extent.stop
        )

    rows = [_HEADINGS] + [
        (_name(value), str(extent.start), _describe_size(value), lifetime(value), sharers(value) or "-")
        for value, extent in sorted(extents.items(), key=lambda item: item[1].start)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    title = (
        f"shared memory of the kernel at {source_line(kernel.location) or 'an unknown line'}: "
        f"{placement.total_bytes} of {available_bytes} bytes"
    )
    return "\n".join([title, *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])


def _own_line(op: ir.OpView, kernel: ir.OpView) -> SourceLine | None:
    """The line of a statement, unless it comes from a macro in another file."""
    where, start = source_line(op.location), source_line(kernel.location)
    is_statement = not native.is_pure(op) and op.name != "tile.alloc"
    return where if is_statement and where and start and where.file == start.file else None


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


def _describe_size(value: ir.Value) -> str:
    stages = integer_attribute(value.owner, "stages", 1)
    return f"{stages} x {_size(value) // stages}" if stages > 1 else str(_size(value))
