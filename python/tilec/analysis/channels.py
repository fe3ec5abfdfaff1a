"""How a channel's slots are used."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.views import accessors
from tilec.ir.partitions import CONSUMER, role_of
from tilec.ir.walk import users


def is_filled_twice(channel: ir.Value) -> bool:
    """Whether the producer may need one of its slots back within a step, before it makes its other loads."""
    return len(users(channel, "tile.acquire")) > 1


def is_among_consumers(channel: ir.Value) -> bool:
    """Whether the consumer's warps fill it for each other."""
    return any(role_of(op) == CONSUMER for op in users(channel, "tile.send"))


def is_handed_over(buffer: ir.Value) -> bool:
    """Whether such a channel orders the accesses to `buffer`."""
    releases = accessors(buffer, "tile.release") if "stages" in buffer.owner.attributes else []
    return any(is_among_consumers(op.channel) for op in releases)
