"""Has a small tile, such as a vector of scales, travel in the channel of a large one of the same step.

The consumer then has one wait, one release and one place in a ring for both. The large tile's slot is held no
longer than before, since it is the last of the two to be released.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.channels import is_filled_twice
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.views import label_of
from tilec.ir import build
from tilec.ir.walk import (
    COUNTED_LOOPS,
    block_of,
    in_program_order,
    integer_attribute,
    set_integer_attribute,
    users,
    walk,
)
from tilec.passes.settings import Settings

#: A tile is small if it has at most this share of the other's bytes, so that waiting for it delays nothing.
_SMALL_SHARE = 1 / 16


@dataclass(frozen=True)
class _Channel:
    """One that TMA alone fills, once in each step of a loop."""

    acquire: ir.OpView
    receive: ir.OpView
    release: ir.OpView

    @property
    def stages(self) -> int:
        return integer_attribute(self.acquire.channel.owner, "stages")

    @property
    def size_bytes(self) -> int:
        return integer_attribute(self.acquire, "bytes")


def merge_channels(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.gemm_scheduling or not any(map(is_async_gemm, walk(kernel, "tile.gemm"))):
        return
    if any(is_filled_twice(op.result) for op in walk(kernel, "tile.channel")):
        return
    for op in walk(kernel, "tile.channel"):
        if small := _plain(op):
            others = (_plain(each) for each in walk(kernel, "tile.channel") if each != op)
            if hosts := [each for each in others if each and _can_carry(each, small)]:
                _merge(small, _loaded_last(hosts, small))


def _plain(channel: ir.OpView) -> _Channel | None:
    others = [op for op in users(channel.result) if op.name != "tile.bulk_load" or op.multicast is not None]
    others.sort(key=lambda op: op.name)
    if [op.name for op in others] != ["tile.acquire", "tile.receive", "tile.release"]:
        return None
    return _Channel(*others) if all(op.parent.name in COUNTED_LOOPS for op in others) else None


def _can_carry(large: _Channel, small: _Channel) -> bool:
    pairs = (large.acquire, small.acquire), (large.receive, small.receive), (large.release, small.release)
    return (
        all(block_of(a) == block_of(b) for a, b in pairs)
        and large.stages == small.stages
        and small.size_bytes <= _SMALL_SHARE * large.size_bytes
        and small.release.is_before_in_block(large.release)
    )


def _loaded_last(hosts: list[_Channel], small: _Channel) -> _Channel:
    """The one that the producer starts just before `small`, or else its first, so that no load moves far."""
    order = in_program_order([small.acquire, *(each.acquire for each in hosts)])
    nearest = order[order.index(small.acquire) - 1 if order[0] != small.acquire else 1]
    return next(each for each in hosts if each.acquire == nearest)


def _merge(small: _Channel, large: _Channel) -> None:
    channel, total_bytes = small.acquire.channel, small.size_bytes + large.size_bytes
    names = (label_of(each.release.buffers[0]) for each in (small, large))
    build.remark(small.acquire, "`{}` comes in the channel of `{}`".format(*names))
    with build.before(large.release):
        tile.ReleaseOp(large.release.channel, [*large.release.buffers, *small.release.buffers])
    for op in (small.release, large.release):
        op.erase()
    set_integer_attribute(large.acquire, "bytes", total_bytes)
    for kept, dropped in ((large.acquire, small.acquire), (large.receive, small.receive)):
        if dropped.is_before_in_block(kept):
            kept.move_before(dropped)
        dropped.result.replace_all_uses_with(kept.result)
        dropped.erase()
    channel.replace_all_uses_with(large.acquire.channel)
    channel.owner.erase()
