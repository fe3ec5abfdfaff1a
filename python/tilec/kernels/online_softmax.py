"""A softmax over rows whose elements arrive a tile at a time."""

from typing import Any

import tilec.language as T


@T.macro
def start(largest: Any, total: Any, out: Any) -> None:
    T.fill(largest, -T.infinity("float32"))
    T.clear(total)
    T.clear(out)


@T.macro
def take_in(scores: Any, scale: float, largest: Any, total: Any, weights: Any, out: Any) -> None:
    """Sets `weights` to `2 ** (scale * (scores - largest))`, and rescales the sums if `largest` has grown."""
    decay = T.alloc_fragment(largest.shape, "float32")
    T.copy(largest, decay)
    T.reduce_max(scores, largest, dim=1, clear=False)
    for i in T.Parallel(*decay.shape):
        decay[i] = T.exp2((decay[i] - largest[i]) * scale)
        total[i] *= decay[i]
    for i, j in T.Parallel(*scores.shape):
        scores[i, j] = T.exp2(scores[i, j] * scale - largest[i] * scale)
    T.reduce_sum(scores, total, dim=1, clear=False)
    T.copy(scores, weights)
    for i, j in T.Parallel(*out.shape):
        out[i, j] *= decay[i]
