"""Blackwell's cluster launch control, by which a cluster takes the work of one that has not started."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tilec.frontend.expressions import conversions
from tilec.frontend.expressions.values import INT32, UINT32, UINT64
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import SHARED
from tilec.language.core.mbarrier_arrays import barrier_operands
from tilec.language.simt.pointers import pointer, run_at
from tilec.language.simt.vector_accesses import lds128

__all__ = [
    "clc_get_first_ctaid_x", "clc_get_first_ctaid_y", "clc_get_first_ctaid_z", "clc_is_canceled",
    "clc_try_cancel", "clc_try_cancel_multicast",
]  # fmt: skip


def _try_cancel(what: str, result: Any, mbarrier: Any, multicast: bool) -> None:
    tracer, name = current(), f"the result of {what}"
    tracer.require_block(what)
    operands = [run_at(pointer(result, name), 4, UINT32, SHARED, name), *barrier_operands(mbarrier, what)]
    tracer.effect("tile.try_cancel", operands, [], {"multicast": multicast})


def clc_try_cancel(result: Any, mbarrier: Any) -> None:
    """Asks to cancel a cluster. The answer is 16 bytes in shared memory, which `mbarrier` must expect."""
    _try_cancel("T.clc_try_cancel", result, mbarrier, multicast=False)


def clc_try_cancel_multicast(result: Any, mbarrier: Any) -> None:
    """Likewise, but every block of this cluster gets the answer."""
    _try_cancel("T.clc_try_cancel_multicast", result, mbarrier, multicast=True)


def _query(result: Any, dim: int | None) -> Any:
    tracer = current()
    words = [conversions.cast(word, UINT64) for word in lds128(result).lanes]
    halves = tracer.values([low | high << 32 for low, high in (words[:2], words[2:])])
    type = INT32 if dim is None else UINT32
    value = tracer.pure("tile.query_cancel", halves, tracer.scalar_type(type), attributes={"dim": dim})
    return tracer.result(value, type)


def clc_is_canceled(result: Any) -> Any:
    """1 if the answer in `result` gives this cluster another's work, and 0 if none is left."""
    return _query(result, None)


def _first_block(dim: int) -> Callable[[Any], Any]:
    def apply(result: Any) -> Any:
        """An index of the first block of the cluster that was cancelled."""
        return _query(result, dim)

    return apply


clc_get_first_ctaid_x, clc_get_first_ctaid_y, clc_get_first_ctaid_z = map(_first_block, range(3))
