"""Memory that is zero when a kernel starts, and that the kernel leaves zero.

Kernels on one stream run in turn, so they all use the same memory, and it is cleared only once.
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

_UNIT_BYTES = 16 * 1024
#: This handle names another stream in each thread.
_PER_THREAD_STREAM = 2


def counters(gpu: int, stream: int, size_bytes: int) -> Any:
    """A tensor of at least that many bytes, which no launch uses at the same time as one on `stream`."""
    torch = importlib.import_module("torch")
    if driver.device(gpu).is_capturing(stream):
        # A graph can be replayed on any stream, so it gets memory of its own.
        return torch.zeros(size_bytes, dtype=torch.uint8, device=torch.device("cuda", gpu))
    owner = threading.current_thread() if stream == _PER_THREAD_STREAM else stream
    return _kept(gpu, owner, round_up(size_bytes, _UNIT_BYTES))


@functools.cache
def _kept(gpu: int, owner: Hashable, size_bytes: int) -> Any:
    """Another thread allocates it, or `torch.compile` might put it in the pool of a graph in warm-up."""
    torch = importlib.import_module("torch")
    stream = torch.cuda.current_stream(gpu)

    def allocate() -> Any:
        with torch.cuda.stream(stream):
            return torch.empty(size_bytes, dtype=torch.uint8, device=stream.device)

    with ThreadPoolExecutor(1) as other:
        memory = other.submit(allocate).result()
    return memory.zero_()
