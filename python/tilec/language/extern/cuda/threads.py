"""Barriers, fences, clocks, and the exchanges within a warp."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import arithmetic, conversions, lifting
from tilec.frontend.expressions.values import INT32, INT64, UINT32
from tilec.frontend.tracing.buffers import Region
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import enum_attribute
from tilec.language.core import combiners
from tilec.language.core.scalars import cast, popcount
from tilec.language.core.threads import ALL_LANES, WARP_SIZE
from tilec.language.extern.assembly import inline_asm
from tilec.language.extern.cuda.families import ANY, POINTER, Function, define, family, store
from tilec.language.simt import barriers, shuffles

define("__syncthreads", [], barriers.sync_threads)
define("__syncwarp", [UINT32], barriers.sync_warp, optional=1)
define("__barrier_sync", [ANY], barriers.sync_threads)
define("__barrier_sync_count", [ANY, ANY], barriers.sync_threads)
# A sleep may last anything from no time to twice the duration.
define(
    "__nanosleep", [UINT32], functools.partial(inline_asm, "nanosleep.u32 $0;", meaning=lambda duration: None)
)


@family("__syncthreads_{and,or,count}")
def _voting_barrier(name: str) -> Function:
    return Function([INT32], getattr(barriers, f"syncthreads_{name}"))


@family("__threadfence{_block,,_cluster,_system}")
def _fence(scope: str) -> Function:
    """A cluster gets the device's fence, which covers it."""

    def apply() -> None:
        among = scope[1:] if scope in ("_block", "_system") else "device"
        current().require_kernel("a fence")
        current().effect(
            "tile.memory_fence", [], [], {"order": enum_attribute("order", "seq_cst"), "among": among}
        )

    return Function([], apply)


@family("clock{,64}")
def _clock(is_wide: str) -> Function:
    def apply() -> Any:
        tracer = current()
        tracer.require_kernel("the clock")
        cycles = tracer.result(tracer.effect("tile.clock", [], [tracer.scalar_type(INT64)]).result, INT64)
        return cycles if is_wide else cast(cycles, UINT32)

    return Function([], apply)


def _mask_first(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda mask, *others: function(*others, mask=mask)


@family("__{ballot,any,all}_sync")
def _vote(name: str) -> Function:
    return Function([UINT32, INT32], _mask_first(getattr(shuffles, f"{name}_sync")))


@family("__shfl{,_xor,_up,_down}_sync")
def _shuffle(mode: str) -> Function:
    return Function(
        [UINT32, ANY, INT32, ANY], _mask_first(getattr(shuffles, f"shfl{mode or '_sync'}")), optional=1
    )


def _is_uniform(mask: Any, predicate: Any) -> Any:
    votes = cast(shuffles.ballot_sync(predicate, mask), UINT32)
    return (votes == 0) | (votes == mask)


def _match_all(mask: Any, value: Any, agreed: Region | None = None) -> Any:
    lanes = shuffles.match_all_sync(value, mask)
    if agreed is not None:
        store(agreed, lanes != 0)
    return lanes


define("__uni_sync", [UINT32, INT32], _is_uniform)
define("__activemask", [], shuffles.tvm_warp_activemask)
define("__match_any_sync", [UINT32, ANY], _mask_first(shuffles.match_any_sync))
define("__match_all_sync", [UINT32, ANY, POINTER], _match_all, optional=1)


@family("__reduce_{add,min,max,and,or,xor}_sync")
def _reduce(combiner: str) -> Function:
    def by_shuffles(value: Any, mask: Any) -> Any:
        if conversions.truth(mask == ALL_LANES) is True:
            for distance in (16, 8, 4, 2, 1):
                value = combiners.combine(combiner, value, shuffles.shfl_xor(value, distance))
            return value
        total = combiners.identity(combiner, value.dtype)
        for lane in range(WARP_SIZE):
            # A lane outside the mask has nothing to read, so the lowest one in it is read instead.
            is_member = mask >> lane & 1 != 0
            source = arithmetic.select(is_member, lane, popcount((mask & -mask) - 1))
            other = shuffles.shfl_sync(value, source, mask=mask)
            total = arithmetic.select(is_member, combiners.combine(combiner, total, other), total)
        return total

    def apply(mask: Any, value: Any) -> Any:
        type = UINT32 if lifting.scalar(value).dtype == UINT32 else INT32
        letter = "b" if combiner in ("and", "or", "xor") else "u" if type == UINT32 else "s"
        text = f"redux.sync.{combiner}.{letter}32 $0, $1, $2;"
        return inline_asm(text, cast(value, type), mask, results=type, meaning=by_shuffles)

    return Function([UINT32, ANY], apply)
