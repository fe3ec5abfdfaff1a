"""Split-K in one launch: several blocks share a tile of a product, each with a part of K.

Every block writes its sums to scratch memory and increments the tile's counter. The last to arrive adds them
all up, in a fixed order, and sets the counter back to zero. No block waits, and no launch has to clear
anything.
"""

import functools
from typing import Any

import torch

import tilec.language as T

#: The most tiles that a split product may have. With more, it has enough blocks without splitting.
MAX_TILES = 1024


@T.macro
def is_last_to_arrive(sums: Any, Partials: Any, Arrivals: Any, tile: Any, split: Any) -> Any:
    """Whether this block is the tile's last. If so, the fragment `sums` now holds the tile's total.

    `Partials` is (tiles, splits, *sums.shape).
    """
    splits = Partials.shape[1]
    earlier = T.alloc_shared((1,), "int32")
    T.copy(sums, Partials[tile, split, :, :])
    T.sync_threads()
    if T.get_thread_binding() == 0:
        earlier[0] = T.atomic_add(Arrivals[tile], 1, "acq_rel", return_prev=True, scope="device")
    is_last = earlier[0] == splits - 1
    if is_last:
        for i, j in T.Parallel(*sums.shape):
            sums[i, j] = sum(
                [Partials[tile, each, i, j] for each in range(1, splits)], Partials[tile, 0, i, j]
            )
        Arrivals[tile] = 0
    return is_last


def arrivals(device: torch.device) -> torch.Tensor:
    """Arrival counters that are zero, and that no concurrent launch uses."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        # A graph can be replayed in any stream, so it gets counts of its own.
        return torch.zeros(MAX_TILES, dtype=torch.int32, device=device)
    return _arrivals_in_stream(device, torch._C._cuda_getCurrentRawStream(device.index))


@functools.cache
def _arrivals_in_stream(device: torch.device, stream: int) -> torch.Tensor:
    return torch.zeros(MAX_TILES, dtype=torch.int32, device=device)
