"""Checking and timing kernels."""

from tilec.runtime.profiling.profiler import Profiler
from tilec.runtime.profiling.supply import TensorSupplyType
from tilec.runtime.profiling.timing import do_bench

__all__ = ["Profiler", "TensorSupplyType", "do_bench"]
