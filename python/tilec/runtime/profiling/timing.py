"""`do_bench`: how long a function keeps the GPU busy."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilec.runtime import driver
from tilec.runtime.log import logger

_Function = Callable[[], Any]
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "median": statistics.median,
}
_ESTIMATE_RUNS = 5
_GRAPH_REPLAYS = 10


def do_bench(
    fn: _Function,
    warmup: float = 25,
    rep: float = 100,
    _n_warmup: int = 0,
    _n_repeat: int = 0,
    quantiles: Sequence[float] | None = None,
    fast_flush: bool = True,
    backend: str = "event",
    return_mode: str = "mean",
    device: Any = None,
    cache_size: int = 256,
    early_stop_baseline: float | None = None,
) -> Any:
    """Returns the milliseconds that one call of `fn` takes, or a list of them for several `quantiles`.

    Without a GPU it reads the host's clock, which says nothing of how a kernel would run on one.

    Args:
        warmup: milliseconds to spend before measuring, unless `_n_warmup` gives a number of calls.
        rep: milliseconds to spend measuring, unless `_n_repeat` gives a number of calls.
        fast_flush: has no effect.
        backend: `event` times each call between CUDA events. `cupti` adds up its kernels and copies alone.
            `cudagraph` replays the calls back to back, so it flushes the cache only between replays.
        cache_size: the megabytes written to flush the L2 cache before each call.
        early_stop_baseline: if a first estimate exceeds this, it is the result.
    """
    check_backend(backend)
    if return_mode not in _SUMMARIES:
        raise ValueError(f"return_mode must be one of {', '.join(_SUMMARIES)}, not {return_mode!r}")

    if has_gpu():
        import torch

        with torch.cuda.device(device):
            flush = cache_flusher(cache_size)
            fn()
            started = _synchronized_clock_ms()
            times = time_with_events(fn, flush, _ESTIMATE_RUNS)
            cycle_ms = (_synchronized_clock_ms() - started) / _ESTIMATE_RUNS
            if early_stop_baseline is None or min(times) <= early_stop_baseline:
                for _ in range(_n_warmup or max(1, int(warmup / cycle_ms))):
                    fn()
                times = _BACKENDS[backend](fn, flush, _n_repeat or max(1, int(rep / cycle_ms)))
    else:
        _warn_of_host_clock()
        times = time_on_host(fn, rep, _n_repeat)

    if quantiles is None:
        return _SUMMARIES[return_mode](times)
    values = np.quantile(times, quantiles).tolist()
    return values[0] if len(values) == 1 else values


def check_backend(backend: str) -> None:
    if backend not in _BACKENDS:
        raise ValueError(f"backend must be one of {', '.join(_BACKENDS)}, not {backend!r}")


def has_gpu() -> bool:
    if driver.device_count() == 0:
        return False
    import torch

    return bool(torch.cuda.is_available())


def cache_flusher(megabytes: int = 256) -> _Function:
    """A function that evicts the L2 cache. It also keeps the GPU busy while the host prepares a launch."""
    import torch

    # The type gives its kernel a name that `_time_with_cupti` can tell from the function's own.
    buffer = torch.empty(max(1, megabytes * 2**20 // 8), dtype=torch.complex64, device="cuda")
    flush = functools.partial(buffer.fill_, 1)
    flush()
    return flush


def time_with_events(fn: _Function, flush: _Function, count: int) -> list[float]:
    """The milliseconds of each of `count` calls."""
    import torch

    events = [
        (torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(count)
    ]
    for start, end in events:
        flush()
        start.record()
        fn()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) for start, end in events]


def _time_with_cupti(fn: _Function, flush: _Function, count: int) -> list[float]:
    import torch

    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(count):
            flush()
            fn()
        torch.cuda.synchronize()

    times: list[float] = []
    on_device = [e for e in profile.events() if e.device_type.name == "CUDA" and not e.is_user_annotation]
    for event in sorted(on_device, key=lambda event: event.time_range.start):
        if "FillFunctor" in event.name and "complex" in event.name:
            times.append(0.0)
        elif times:
            times[-1] += event.time_range.elapsed_us() / 1000
    if not any(times):
        logger.warning("tilec: CUPTI recorded no work, so do_bench uses CUDA events")
        return time_with_events(fn, flush, count)
    return times


def _time_with_graph(fn: _Function, flush: _Function, count: int) -> list[float]:
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(count):
            fn()
    graph.replay()
    return [total / count for total in time_with_events(graph.replay, flush, _GRAPH_REPLAYS)]


_BACKENDS = {"event": time_with_events, "cupti": _time_with_cupti, "cudagraph": _time_with_graph}


def _synchronized_clock_ms() -> float:
    import torch

    torch.cuda.synchronize()
    return time.perf_counter() * 1000


def time_on_host(fn: _Function, budget_ms: float, count: int = 0) -> list[float]:
    """The milliseconds of each of `count` calls, or else of as many as fit the budget, but at least one."""
    times: list[float] = []
    deadline = time.perf_counter() + budget_ms / 1000
    while not times or (len(times) < count if count else time.perf_counter() < deadline):
        started = time.perf_counter()
        fn()
        times.append((time.perf_counter() - started) * 1000)
    return times


@functools.cache
def _warn_of_host_clock() -> None:
    logger.warning("tilec: there is no GPU, so do_bench measures time on the CPU")
