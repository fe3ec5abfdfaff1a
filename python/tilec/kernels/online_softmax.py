"""Online softmax: the running maximum and sum of rows whose elements arrive a tile at a time."""

from typing import Any

import tilec.language as T

#: `largest * scale` starts here. From -inf, scores of -inf would differ by NaN. And if a finite mask could
#: take it lower, its rounding error alone would overflow the weights.
_LEAST_SHIFT = -(2.0**27)


@T.macro
def start(scale: float, largest: Any, total: Any, out: Any) -> None:
    T.fill(largest, max(_LEAST_SHIFT / scale, -(2.0**127)))
    T.clear(total)
    T.clear(out)


@T.macro
def take_in(
    scores: Any, scale: float, largest: Any, total: Any, weights: Any, out: Any, slack: int = 0
) -> None:
    """Sets `weights` to `2 ** (scale * (scores - largest))`, and rescales the sums if `largest` has grown.

    `largest` lags behind while the weights stay below `2 ** slack`, so that nearly all factors are exactly 1.
    """
    decay = T.alloc_fragment(largest.shape, "float32")
    T.copy(largest, decay)
    T.reduce_max(scores, largest, dim=1, clear=False)
    for i in T.Parallel(*decay.shape):
        if slack:
            largest[i] = T.Select((largest[i] - decay[i]) * scale > slack, largest[i], decay[i])
        decay[i] = T.exp2((decay[i] - largest[i]) * scale)
        total[i] *= decay[i]
    for i, j in T.Parallel(*scores.shape):
        scores[i, j] = T.exp2(scores[i, j] * scale - largest[i] * scale)
    T.reduce_sum(scores, total, dim=1, clear=False)
    T.copy(scores, weights)
    for i, j in T.Parallel(*out.shape):
        out[i, j] *= decay[i]


@T.macro
def finish(largest: Any, total: Any, out: Any) -> None:
    """Divides `out` by `total`. A row whose scores were all -inf stays zero, and gets a total of 1."""
    for i in T.Parallel(*total.shape):
        total[i] = T.Select((total[i] == 0) & (largest[i] < 0), 1.0, total[i])
    for i, j in T.Parallel(*out.shape):
        out[i, j] /= total[i]
