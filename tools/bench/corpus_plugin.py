"""The pytest plugin in each worker of the `corpus` suite.

Workers share the sample by claiming tests, so one that a GPU fault ends costs only its test. Each appends the
outcome of its tests, and the time of each kernel that they launch, to one file of JSON lines.
"""

from __future__ import annotations

import fcntl
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest
import torch
from corpus_libraries import LIBRARIES, digest, sample

#: The compiler, the library, the run's folder, the sample's number, and whether to time kernels.
JOB = json.loads(os.environ["CORPUS_JOB"])
FOLDER = Path(JOB["folder"])
_RUNS, _MOST_KERNELS, _SLOW_US = 9, 24, 5000
_CACHE_BYTES = 1 << 28
#: These tests watch the launches themselves, or make very many.
_UNTIMED = re.compile("compile|opcheck|graph|tune|dynamo")

if JOB["compiler"] == "tilec":
    import tilec.compat

    tilec.compat.install()

#: The kernels of the running test, by their identity and their arguments' shapes.
_kernels: dict[tuple[int, str], dict[str, Any]] = {}


def _record(test: str, outcome: str, **details: Any) -> None:
    with open(FOLDER / "results.jsonl", "a") as results:
        results.write(
            json.dumps({"library": JOB["library"], "test": test, "outcome": outcome, **details}) + "\n"
        )


def _claim(test: str) -> bool:
    try:
        (FOLDER / "claims" / digest(JOB["library"] + test)).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def pytest_collectreport(report: pytest.CollectReport) -> None:
    if report.failed and _claim(report.nodeid):
        _record(report.nodeid, "failed", error=report.longreprtext[-1200:])


def pytest_runtestloop(session: pytest.Session) -> bool:
    items = {
        item.nodeid: item
        for item in session.items
        if not any(map(item.get_closest_marker, ("skip", "benchmark")))
    }
    for test in filter(_claim, sample(LIBRARIES[JOB["library"]], items, JOB["sample"])):
        _record(test, "unfinished")
        _kernels.clear()
        session.config.hook.pytest_runtest_protocol(item=items[test], nextitem=None)
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            pytest.exit("the GPU has faulted", returncode=3)
        torch.cuda.empty_cache()
    (FOLDER / f"{JOB['library']}.done").touch()
    return True


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.when == "call" or (report.when == "setup" and not report.passed):
        text = report.longreprtext
        error = " ".join(re.findall(r"^E +(.*)", text, re.MULTILINE)) or text
        timed = [each for each in _kernels.values() if each]
        _record(
            report.nodeid,
            report.outcome,
            seconds=report.duration,
            error=error[:1200],
            trace=text[-1500:],
            kernels=timed,
        )


@pytest.fixture(autouse=True)
def _timed_kernels(request: pytest.FixtureRequest) -> Iterator[None]:
    import tilelang

    kernel_type = tilelang.JITKernel
    call, record = kernel_type.__call__, getattr(kernel_type, "call_and_record", None)

    def timed_call(kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        if not keywords:
            _time_once(kernel, call, arguments)
        return call(kernel, *arguments, **keywords)

    def timed_eager_call(kernel: Any, fast: Any, route: Any, *given: Any) -> Any:
        """tilec's eager functions do not call their kernel. A blank fast path makes each call come here."""
        if fast is not kernel._fast:
            _time_once(kernel, call, route(*given))
            fast = type(fast)()
        return record(kernel, fast, route, *given)

    with pytest.MonkeyPatch.context() as patch:
        if JOB["is_timed"] and not _UNTIMED.search(request.node.nodeid):
            patch.setattr(kernel_type, "__call__", timed_call)
            if record is not None:
                patch.setattr(kernel_type, "call_and_record", timed_eager_call)
        yield


def _time_once(kernel: Any, call: Callable[..., Any], arguments: Sequence[Any]) -> None:
    tensors = [each for each in arguments if torch.is_tensor(each)]
    shapes = " ".join(
        "x".join(map(str, each.shape)) + str(each.dtype).removeprefix("torch") for each in tensors
    )
    if (id(kernel), shapes) in _kernels or len(_kernels) > _MOST_KERNELS:
        return
    if not any(each.is_cuda for each in tensors) or torch.cuda.is_current_stream_capturing():
        return
    entry = _kernels[id(kernel), shapes] = {}
    with torch.no_grad():
        microseconds = _least_microseconds(lambda *copies: call(kernel, *copies), arguments)
    name = str(kernel.prim_func.attrs["global_symbol"])
    if JOB["compiler"] == "tilec":
        files = {"mlir": kernel.asm["tile"], "txt": kernel.explain()}
    else:
        files = {"cu": kernel.get_kernel_source()}
    stem = f"{name[:60]}-{digest(next(iter(files.values())))}"
    for suffix, text in files.items():
        (FOLDER / "code" / f"{stem}.{suffix}").write_text(text)
    size = sum(each.numel() * each.element_size() for each in tensors)
    entry.update(name=name, shapes=shapes, us=microseconds, code=stem, bytes=size)


def _least_microseconds(run: Callable[..., Any], arguments: Sequence[Any]) -> float:
    """Runs on copies, which are restored each time, with a cold L2 cache. Other workers' tests add noise."""
    copies = [_copy(each) if torch.is_tensor(each) and each.is_cuda else each for each in arguments]
    pairs = [(copy, each) for copy, each in zip(copies, arguments, strict=True) if copy is not each]
    flush, times = torch.empty(_CACHE_BYTES, dtype=torch.int8, device="cuda"), []
    run(*copies)
    with open(FOLDER / "timing.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while len(times) < (3 if min(times, default=0) > _SLOW_US else _RUNS):
            for copy, original in pairs:
                copy.untyped_storage().copy_(original.untyped_storage())
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            # Twice, so that the GPU is still busy when the host has made the call.
            flush.zero_().zero_()
            start.record()
            run(*copies)
            end.record()
            end.synchronize()
            times.append(1000 * start.elapsed_time(end))
    return min(times)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides and alignment."""
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
