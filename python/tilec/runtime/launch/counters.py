"""Memory that is zero when a kernel starts, and that the kernel leaves zero, so it is cleared only once.

Kernels on one stream run in turn, so they all use the same. A graph can be replayed on any stream, so each
launch in it has its own. Nothing says when a graph is destroyed, so those come out of a fixed reserve.
"""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tilec.layout.shared import round_up
from tilec.runtime import driver

_STREAM_BYTES, _RESERVE_BYTES, _LINE_BYTES = 1 << 14, 1 << 21, 128
#: This handle names another stream in each thread.
_PER_THREAD_STREAM = 2

#: What is left of each device's reserve.
_reserves: dict[driver.Device, Any] = {}
_lock = threading.Lock()


def counters(device: driver.Device, stream: int, size_bytes: int) -> Any:
    """A tensor of at least that many bytes, which no launch uses at the same time as one on `stream`."""
    if not device.is_capturing(stream):
        owner = threading.current_thread() if stream == _PER_THREAD_STREAM else stream
        return _of_stream(device, owner, round_up(size_bytes, _STREAM_BYTES))
    with _lock:
        size_bytes, reserve = round_up(size_bytes, _LINE_BYTES), _reserves.get(device)
        if reserve is not None and len(reserve) >= size_bytes:
            _reserves[device] = reserve[size_bytes:]
            return reserve[:size_bytes]
    # The graph then clears it in each replay.
    return _zeros(device, size_bytes)


@functools.cache
def _of_stream(device: driver.Device, owner: Hashable, size_bytes: int) -> Any:
    """The reserve is made here too, since nothing lasting can be cleared during a capture."""
    with _lock:
        if device not in _reserves:
            _reserves[device] = _lasting_zeros(device, _RESERVE_BYTES)
    return _lasting_zeros(device, size_bytes)


def _lasting_zeros(device: driver.Device, size_bytes: int) -> Any:
    """Another thread allocates them, or `torch.compile` might put them in the pool of a graph in warm-up."""
    cuda = importlib.import_module("torch").cuda

    def allocate() -> Any:
        with cuda.stream(stream := cuda.Stream(device.index)):
            memory = _zeros(device, size_bytes)
        stream.synchronize()
        return memory

    with ThreadPoolExecutor(1) as other:
        return other.submit(allocate).result()


def _zeros(device: driver.Device, size_bytes: int) -> Any:
    torch = importlib.import_module("torch")
    return torch.zeros(size_bytes, dtype=torch.uint8, device=torch.device("cuda", device.index))
