"""How a channel's slots are used."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.ir.walk import users


def is_filled_twice(channel: ir.Value) -> bool:
    """Whether the producer may need one of its slots back within a step, before it makes its other loads."""
    return len(users(channel, "tile.acquire")) > 1
