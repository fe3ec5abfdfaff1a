"""Helpers for the tests of kernels. The `requires_*` decorators are pytest marks."""

from __future__ import annotations

import functools
import importlib.util
import operator
import random
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tilec.runtime.arguments.arrays import has_torch
from tilec.runtime.driver.cuda import CudaDevice
from tilec.runtime.driver.hip import HipDevice
from tilec.runtime.profiling.comparison import torch_assert_close as torch_assert_close
from tilec.runtime.target import current_gpu, is_amd


def main() -> NoReturn:
    """Runs pytest on the calling file, with the command line's options."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


def set_random_seed(seed: int = 42) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if has_torch():
        importlib.import_module("torch").manual_seed(seed)


def _skip_unless(condition: bool, need: str) -> Any:
    import pytest

    return pytest.mark.skipif(not condition, reason=f"needs {need}")


def requires_cuda(test: Any) -> Any:
    return _skip_unless(isinstance(current_gpu(), CudaDevice), "an NVIDIA GPU")(test)


def requires_rocm(test: Any) -> Any:
    return _skip_unless(isinstance(current_gpu(), HipDevice), "an AMD GPU")(test)


def requires_cdna(test: Any) -> Any:
    gpu = current_gpu()
    return _skip_unless(gpu is not None and is_amd(gpu.best_target), "a CDNA GPU")(test)


def requires_cuda_or_cdna(test: Any) -> Any:
    gpu = current_gpu()
    return _skip_unless(gpu is not None and gpu.best_target is not None, "an NVIDIA or CDNA GPU")(test)


def requires_gfx950(test: Any) -> Any:
    gpu = current_gpu()
    return _skip_unless(gpu is not None and gpu.runs("gfx950"), "a gfx950 GPU")(test)


def requires_package(*names: str) -> Any:
    missing = [name for name in names if importlib.util.find_spec(name.partition(".")[0]) is None]
    return _skip_unless(not missing, ", ".join(missing))


def requires_cuda_compute_version(major_version: int, minor_version: int = 0, mode: str = "ge") -> Any:
    """`mode` is the comparison that the GPU's compute capability must pass: ge, gt, le, lt or eq."""
    if mode not in ("ge", "gt", "le", "lt", "eq"):
        raise ValueError(f"mode must be ge, gt, le, lt or eq, not {mode!r}")
    gpu = current_gpu()
    passes = isinstance(gpu, CudaDevice) and getattr(operator, mode)(
        gpu.capability, (major_version, minor_version)
    )
    return _skip_unless(passes, f"a GPU of compute capability {mode} {major_version}.{minor_version}")


requires_cuda_compute_version_ge = functools.partial(requires_cuda_compute_version, mode="ge")
requires_cuda_compute_version_gt = functools.partial(requires_cuda_compute_version, mode="gt")
requires_cuda_compute_version_le = functools.partial(requires_cuda_compute_version, mode="le")
requires_cuda_compute_version_lt = functools.partial(requires_cuda_compute_version, mode="lt")
requires_cuda_compute_version_eq = functools.partial(requires_cuda_compute_version, mode="eq")


def process_func(func: Callable[..., float], name: str | None = None, /, **arguments: Any) -> float:
    """Calls a benchmark that returns its milliseconds, and prints them."""
    latency = float(func(**arguments))
    print(f"{name or func.__module__}: {latency:.6f} ms")
    return latency


def regression(prefixes: tuple[str, ...] = ("regression_",), verbose: bool = True) -> None:
    """Calls each function of the calling file whose name starts with one of `prefixes`."""
    for name, value in sorted(sys._getframe(1).f_globals.items()):
        if name.startswith(tuple(prefixes)) and callable(value):
            value()
