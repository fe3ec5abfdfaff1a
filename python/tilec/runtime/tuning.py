"""Finds the fastest of several configurations of a kernel.

Every trial runs on fresh copies of its inputs, so tuning changes no tensor of the caller's and one
trial cannot affect the next.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilec.errors import DriverError, InternalError, TilecError
from tilec.runtime import arrays
from tilec.runtime.kernel import JITKernel
from tilec.runtime.log import logger
from tilec.runtime.profiler import Profiler, as_list, assert_outputs_close
from tilec.runtime.supply import TensorSupplyType
from tilec.runtime.timing import do_bench, has_gpu

Config = dict[str, Any]

_captured_inputs: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("inputs", default=None)


class AutotuneError(TilecError, RuntimeError):
    """No configuration worked."""


@dataclass(frozen=True)
class TrialOptions:
    """How each configuration is checked and timed."""

    warmup: float = 25
    rep: float = 100
    backend: str = "event"
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    #: Takes the kernel's input parameters, and returns a tensor for each.
    supply_prog: Callable[[list[Any]], Sequence[Any]] | None = None
    #: Takes the inputs, and returns the outputs that the kernel must match.
    ref_prog: Callable[..., Any] | None = None
    #: Takes the kernel's outputs and the reference's, in place of the comparison by tolerances.
    manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None
    rtol: float = 1e-2
    atol: float = 1e-2
    max_mismatched_ratio: float = 0.01
    skip_check: bool = False
    #: Stops timing a configuration once it is `early_stop_factor` times slower than the best.
    early_stop: bool = False
    early_stop_factor: float = 2.0
    # Accepted for TileLang's sake. A running kernel cannot be stopped, and inputs are always kept.
    timeout: float = 100
    cache_input_tensors: bool = False


@dataclass
class AutotuneResult:
    kernel: JITKernel
    config: Config
    latency: float
    ref_latency: float | None = None
    #: Each configuration that was skipped, and why.
    failures: list[tuple[Config, Exception]] = field(default_factory=list)

    @property
    def func(self) -> Any:
        return self.kernel.prim_func

    @property
    def libcode(self) -> str:
        return self.kernel.get_kernel_source()

    def describe(self, kernel: JITKernel) -> None:
        """Records on `kernel` that it has this configuration."""
        kernel.latency, kernel.config, kernel.ref_latency = self.latency, self.config, self.ref_latency


@contextlib.contextmanager
def set_autotune_inputs(*inputs: Any) -> Iterator[None]:
    """Within the block, tuning uses copies of these arguments. They may come as one list."""
    is_list = len(inputs) == 1 and isinstance(inputs[0], (list, tuple))
    token = _captured_inputs.set(list(inputs[0] if is_list else inputs))
    try:
        yield
    finally:
        _captured_inputs.reset(token)


def get_autotune_inputs() -> list[Any] | None:
    return _captured_inputs.get()


def search(
    build: Callable[[Config], JITKernel],
    configs: Sequence[Config],
    options: TrialOptions,
    arguments: Mapping[str, Any] | None = None,
) -> AutotuneResult:
    """`arguments` are those of the call that asked for tuning, by name."""
    if not configs:
        raise ValueError("there are no configurations to tune")
    trials = _Trials(options, arguments or {})
    best: AutotuneResult | None = None
    failures = []
    for config in configs:
        try:
            kernel = build(config)
            baseline = best.latency * options.early_stop_factor if best and options.early_stop else None
            latency = trials.run(kernel, baseline)
        except Exception as error:
            _raise_if_gpu_is_lost(config)
            log = logger.warning if isinstance(error, (AssertionError, InternalError)) else logger.info
            log("tilec: skipping %s: %s", config, error)
            failures.append((config, error.with_traceback(None)))
            continue
        logger.info("tilec: %s takes %.4f ms", config, latency)
        if best is None or latency < best.latency:
            best = AutotuneResult(kernel, dict(config), latency)

    if best is None:
        reasons = "".join(f"\n  {config}: {type(error).__name__}: {error}" for config, error in failures)
        raise AutotuneError(f"all {len(configs)} configurations failed:{reasons}")
    best.failures, best.ref_latency = failures, trials.time_reference(best.kernel)
    best.describe(best.kernel)
    return best


class _Trials:
    def __init__(self, options: TrialOptions, arguments: Mapping[str, Any]) -> None:
        self._options, self._arguments = options, arguments
        self._made: dict[Any, Sequence[Any]] = {}

    def run(self, kernel: JITKernel, baseline_ms: float | None) -> float:
        options = self._options
        if options.ref_prog is not None and not options.skip_check:
            expected = as_list(options.ref_prog(*self._inputs(kernel)))
            inputs = self._inputs(kernel)
            # A kernel that returns nothing is judged by the tensors that it writes.
            written = [value for p, value in zip(kernel.binder.inputs, inputs, strict=True) if p.is_written]
            actual = as_list(kernel(*inputs)) or (written if expected else [])
            if options.manual_check_prog is not None:
                options.manual_check_prog(actual, expected)
            else:
                assert_outputs_close(
                    actual, expected, options.atol, options.rtol, options.max_mismatched_ratio
                )
        return self._time(kernel, kernel, baseline_ms)

    def time_reference(self, kernel: JITKernel) -> float | None:
        reference = self._options.ref_prog
        return None if reference is None else self._time(reference, kernel, None)

    def _time(self, function: Callable[..., Any], kernel: JITKernel, baseline_ms: float | None) -> float:
        options, call = self._options, functools.partial(function, *self._inputs(kernel))
        return float(
            do_bench(
                call, options.warmup, options.rep, backend=options.backend, early_stop_baseline=baseline_ms
            )
        )

    def _inputs(self, kernel: JITKernel) -> list[Any]:
        parameters = kernel.binder.inputs
        originals: Sequence[Any] | None = get_autotune_inputs()
        supply_prog = self._options.supply_prog
        if originals is None and supply_prog is None and all(p.name in self._arguments for p in parameters):
            originals = [self._arguments[parameter.name] for parameter in parameters]
        if originals is None:
            # A configuration may change the shapes.
            key = tuple((p.dtype, p.shape, p.strides) for p in parameters)
            if key not in self._made:
                profiler = Profiler(kernel, self._options.supply_type)
                self._made = {key: supply_prog(list(parameters)) if supply_prog else profiler.make_inputs()}
            originals = self._made[key]
        return [arrays.duplicate(value) for value in originals]


def _raise_if_gpu_is_lost(config: Config) -> None:
    """A kernel that faults takes the process's CUDA context with it, so every later trial would fail."""
    if has_gpu():
        import torch

        try:
            torch.cuda.synchronize()
        except RuntimeError as error:
            raise DriverError(f"tuning cannot go on, as {config} faulted on the GPU: {error}") from error
