"""Exchanges within a warp: shuffles, votes and reductions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import arithmetic, bitcasts, checks, conversions, lifting
from tilec.frontend.expressions.values import BOOL, INT32, UINT32, UINT64, Scalar
from tilec.frontend.source import error
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import enum_attribute
from tilec.language.core import combiners
from tilec.language.core.threads import ALL_LANES, WARP_SIZE

__all__ = [
    "activemask", "all_sync", "any_sync", "ballot", "ballot_sync", "match_all_sync", "match_any_sync",
    "shfl_down", "shfl_sync", "shfl_up", "shfl_xor", "tvm_warp_activemask", "tvm_warp_shuffle",
    "tvm_warp_shuffle_down", "tvm_warp_shuffle_up", "warp_reduce_bitand", "warp_reduce_bitor",
    "warp_reduce_max", "warp_reduce_min", "warp_reduce_sum",
]  # fmt: skip


@lifting.lanewise
def _shuffle(mode: str, operand: Any, lane: Any, width: Any, mask: Any) -> Scalar:
    tracer, value = current(), lifting.scalar(operand)
    tracer.require_kernel("a shuffle")
    if value.dtype.is_float and value.dtype.bits <= 8:
        bits = bitcasts.reinterpret(value, f"uint{value.dtype.bits}")
        return bitcasts.reinterpret(_shuffle(mode, bits, lane, width, mask), value.dtype)
    if (promoted := conversions.unwrapped(value)) is not value:
        return conversions.wrapped(_shuffle(mode, promoted, lane, width, mask), value.dtype)
    group = checks.static_integer(width, "`width`")
    if group not in (1, 2, 4, 8, 16, 32):
        advice = "; a warp is half a wave on AMD's GPUs" if group == 2 * WARP_SIZE else ""
        raise error(f"`width` must be a power of two up to {WARP_SIZE}, but is {group}{advice}")
    words = [conversions.cast(checks.integer(x, "a lane or mask"), INT32) for x in (lane, mask)]
    attributes = {"mode": enum_attribute("shuffle", mode), "width": group}
    op = tracer.effect(
        "tile.shuffle", tracer.values([value, *words]), [tracer.scalar_type(value.dtype)], attributes
    )
    return tracer.result(op.result, value.dtype)


def shfl_sync(value: Any, srcLane: Any, width: int = WARP_SIZE, mask: Any = ALL_LANES) -> Any:
    return _shuffle("index", value, srcLane, width, mask)


def _relative_shuffle(mode: str) -> Callable[..., Any]:
    def apply(value: Any, delta: Any, width: int = WARP_SIZE, mask: Any = ALL_LANES) -> Any:
        return _shuffle(mode, value, delta, width, mask)

    return apply


def _mask_first(mode: str) -> Callable[..., Any]:
    def apply(mask: Any, value: Any, offset: Any, width: int, warp_size: int) -> Any:
        return _shuffle(mode, value, offset, width, mask)

    return apply


shfl_xor, shfl_up, shfl_down = map(_relative_shuffle, ("xor", "up", "down"))
tvm_warp_shuffle_up, tvm_warp_shuffle_down = map(_mask_first, ("up", "down"))


def tvm_warp_shuffle(mask: Any, value: Any, warp_id: Any, width: int, warp_size: int) -> Any:
    """`shfl_sync`, where `warp_id` is the lane to read."""
    return shfl_sync(value, warp_id, width, mask)


def lane_mask(mask: Any) -> Scalar:
    """The operand that has a bit for each lane that takes part."""
    return conversions.cast(checks.integer(mask, "a mask of lanes"), INT32)


def _vote(name: str, *operands: Scalar, **attributes: bool) -> Scalar:
    tracer = current()
    tracer.require_kernel("a vote")
    op = tracer.effect(name, tracer.values(operands), [tracer.scalar_type(UINT32)], attributes)
    return tracer.result(op.result, UINT32)


def _ballot(predicate: Any, mask: Any) -> Scalar:
    return _vote("tile.ballot", conversions.cast(predicate, BOOL), lane_mask(mask))


def ballot_sync(predicate: Any, mask: Any = ALL_LANES) -> Any:
    """A uint64 with a bit set for each lane in `mask` whose `predicate` is true."""
    return conversions.cast(_ballot(predicate, mask), UINT64)


def ballot(predicate: Any) -> Any:
    return ballot_sync(predicate)


def any_sync(predicate: Any, mask: Any = ALL_LANES) -> Any:
    return conversions.cast(_ballot(predicate, mask) != 0, INT32)


def all_sync(predicate: Any, mask: Any = ALL_LANES) -> Any:
    return conversions.cast(_ballot(arithmetic.logical_not(predicate), mask) == 0, INT32)


def activemask() -> Any:
    """A uint64 with a bit set for each lane that runs this together with the calling one."""
    return conversions.cast(tvm_warp_activemask(), UINT64)


def tvm_warp_activemask() -> Any:
    """`activemask` as a uint32."""
    return _vote("tile.active_mask")


def _match(value: Any, mask: Any, all: bool) -> Scalar:
    lanes = lifting.lanes_of(value)
    bits = lanes[0].dtype.bits * len(lanes)
    if bits > 64:
        raise error(f"a match compares at most 64 bits, but got {bits}")
    if lanes[0].dtype.is_float or len(lanes) > 1:
        value = bitcasts.reinterpret(value, f"uint{bits}")
    word = conversions.cast(value, UINT64 if bits > 32 else UINT32)
    return _vote("tile.match", word, lane_mask(mask), all=all)


def match_any_sync(value: Any, mask: Any = ALL_LANES) -> Any:
    """A uint32 with a bit set for each lane in `mask` whose `value` has the same bits as this lane's."""
    return _match(value, mask, all=False)


def match_all_sync(value: Any, mask: Any = ALL_LANES) -> Any:
    """`mask` as a uint32 if `value` has the same bits in all its lanes, and otherwise 0."""
    return _match(value, mask, all=True)


def _warp_reduction(combiner: str) -> Callable[[Any], Any]:
    @lifting.lanewise
    def apply(value: Any) -> Any:
        threads = current().require_kernel("a warp reduction").threads
        if threads % WARP_SIZE:
            raise error(
                f"a warp reduction needs whole warps of {WARP_SIZE} threads, but the block has {threads}"
            )
        total = lifting.scalar(value)
        for distance in (16, 8, 4, 2, 1):
            total = combiners.combine(combiner, total, shfl_xor(total, distance))
        return total

    return apply


warp_reduce_sum, warp_reduce_max, warp_reduce_min = map(_warp_reduction, ("add", "max", "min"))
warp_reduce_bitand, warp_reduce_bitor = map(_warp_reduction, ("and", "or"))
