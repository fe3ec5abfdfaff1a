"""Answers one request for tuning: from a record if there is one, and otherwise by a sweep."""

from __future__ import annotations

import collections
import contextlib
import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilec.runtime import driver
from tilec.runtime.arguments import arrays
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.launch.kernel import deferring_compiles
from tilec.runtime.log import logger
from tilec.runtime.target import current_gpu, is_amd
from tilec.runtime.tuning import records
from tilec.runtime.tuning.describing import describe, digest
from tilec.runtime.tuning.executors import InlineExecutor, IsolatedExecutor, TrialExecutor
from tilec.runtime.tuning.inputs import Inputs
from tilec.runtime.tuning.options import TrialOptions, get_autotune_inputs
from tilec.runtime.tuning.results import AutotuneError, AutotuneResult, Config, Status, Trial
from tilec.runtime.tuning.sweep import Sweep

#: These cannot change which configuration is best. Every other option is part of a record's key.
_UNKEYED_OPTIONS = ("cache_input_tensors", "isolate", "devices", "ray", "progress")


@dataclass(frozen=True)
class Request:
    #: The user's function, which takes a configuration.
    function: Callable[..., Any]
    configs: Sequence[Config]
    options: TrialOptions
    #: Makes a configuration's kernel, and keeps no reference to it.
    draft: Callable[[Config], JITKernel]
    #: Makes the kernel that the user gets.
    build: Callable[[Config], JITKernel]
    #: The arguments of the call that asked for tuning, by name.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    #: The arguments that do not make it another problem.
    ignored: Collection[str] = ()

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def trace(self, config: Config) -> JITKernel:
        with deferring_compiles():
            return self.draft(config)

    def is_answered_by(self, result: AutotuneResult) -> bool:
        """Whether the winner of an earlier search still traces to the program that was checked and timed."""
        try:
            return _program_digest(self.trace(result.config)) == _program_digest(result.kernel)
        except Exception:
            return False


def search(request: Request) -> AutotuneResult:
    if not request.configs:
        raise ValueError("there are no configurations to tune")
    with _device_of([*(get_autotune_inputs() or ()), *request.arguments.values()]):
        first, inputs = _first_kernel(request), Inputs(request.options, request.arguments)
        try:
            sample = inputs.given(first)
        except Exception:
            sample = None  # Each candidate that needs these inputs gives the reason.
        gpu, gpu_name = _choose_gpu(first, request.options)
        key = _key(request, first, sample, gpu_name)
        if result := _recall(request, key, inputs, can_run=gpu is not None or gpu_name is None):
            return result

        sweep = Sweep(request.configs, request.trace, inputs, request.options, sample, gpu_name is not None)
        sweep.run(request.name, *_executors(request.options, gpu, gpu_name))
        trials = [(dict(config), sweep.trials[number]) for number, config in enumerate(request.configs)]
        if (best := sweep.best) is None:
            raise _all_failed(trials)
        if gpu_name is None:
            logger.warning("tilec: %s was tuned on a CPU, whose times say nothing of a GPU's", request.name)

        try:
            ref_latency = inputs.time_reference(best.kernel)
        except Exception as error:
            logger.warning("tilec: the reference of %s could not be timed: %s", request.name, error)
            ref_latency = None
        described = [(describe(config), trial) for config, trial in trials]
        record = records.Record(key, described, best.number, _program_digest(best.kernel), ref_latency)
        records.store(record)
        with deferring_compiles():
            kernel = request.build(request.configs[best.number])
        kernel.steps = best.steps.result()
        return _result(request, record, kernel, is_recalled=False)


def _device_of(values: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    """Makes the tensors' GPU current, so that it decides the target and runs the trials."""
    for value in values:
        array = arrays.describe(arrays.borrow(value) if arrays.is_foreign(value) else value)
        if array and array.place.gpu is not None:
            return importlib.import_module("torch").cuda.device(array.place.gpu)
    return contextlib.nullcontext()


def _first_kernel(request: Request) -> JITKernel:
    """The kernel of the first configuration that traces."""
    failures = []
    for config in request.configs:
        try:
            return request.trace(config)
        except Exception as error:
            failures.append((config, Trial.failed(Status.COMPILE, error)))
            last = error
    raise _all_failed(failures) from last


def _choose_gpu(kernel: JITKernel, options: TrialOptions) -> tuple[int | None, str | None]:
    """This machine's GPU for the kernel, and the name of the GPU to tune for. No name means the CPU."""
    if options.uses_ray:
        from tilec.runtime.tuning import cluster

        cluster.connect()
    if kernel.execution_backend != "auto":
        return None, None
    gpu = driver.device(options.devices[0]) if options.devices else current_gpu()
    if gpu is not None and gpu.runs(kernel.target) and arrays.has_torch():
        return gpu.index, gpu.name
    return None, cluster.gpu_name() if options.uses_ray else None


def _executors(
    options: TrialOptions, gpu: int | None, gpu_name: str | None
) -> tuple[Sequence[TrialExecutor], TrialExecutor | None]:
    """The executors to use, and a fallback in case none of them opens."""
    if options.uses_ray:
        from tilec.runtime.tuning import cluster

        return cluster.executors(gpu_name), None
    if not options.isolate:
        return [InlineExecutor(gpu)], None
    if gpu is not None and _is_exclusive(driver.device(gpu)):
        logger.warning("tilec: the GPU admits one process, so a fault is fatal and `timeout` has no effect")
        return [InlineExecutor(gpu)], None
    if gpu is not None and options.devices:
        indices = dict.fromkeys(driver.device(index).index for index in options.devices)
        return [IsolatedExecutor(index, gpu_name) for index in indices], None
    return [IsolatedExecutor(gpu)], InlineExecutor(gpu)


def _is_exclusive(gpu: driver.Device) -> bool:
    return not is_amd(gpu.best_target) and gpu.attribute("COMPUTE_MODE") != 0


def _key(
    request: Request, first: JITKernel, sample: Sequence[Any] | None, gpu_name: str | None
) -> dict[str, Any]:
    """Tracing every configuration would be exact, but a sweep may have thousands.

    The first program stands for them here, and `_recall` sees that the winner's is the one that was checked.
    """
    options = request.options
    ignored = [value for name, value in request.arguments.items() if name in request.ignored]
    return {
        "function": request.name,
        "code": digest(describe(request.function)),
        "first_program": _program_digest(first),
        "configs": digest(list(map(describe, request.configs))),
        "arguments": {
            name: describe(value) for name, value in request.arguments.items() if name not in request.ignored
        },
        "inputs": sample and [describe(v) for v in sample if not any(v is other for other in ignored)],
        "options": {
            name: describe(value) for name, value in vars(options).items() if name not in _UNKEYED_OPTIONS
        },
        "gpu": gpu_name or ("reference" if first.execution_backend == "reference" else "simulator"),
        "target": first.target,
    }


#: Options that came after the records' format count only where they are not at these defaults.
_UNRECORDED: tuple[tuple[str, object], ...] = (
    ("compile_flags", []),
    ("headers", []),
    ("added_stages", True),
    ("batched_loads", True),
)


def _program_digest(kernel: JITKernel) -> str:
    name, options = describe(kernel.options)
    options = {key: value for key, value in options.items() if (key, value) not in _UNRECORDED}
    return digest([kernel.prim_func.script(), [name, options], kernel.out_idx])


def _recall(request: Request, key: Mapping[str, Any], inputs: Inputs, can_run: bool) -> AutotuneResult | None:
    """`can_run` says whether this process has what the trials ran on."""
    record = records.load(key)
    if record is None or len(record.trials) != len(request.configs):
        return None
    config = request.configs[record.best]
    try:
        if _program_digest(request.trace(config)) != record.best_program:
            return None
        kernel = request.build(config)
        if not (record.is_strict or request.options.skip_check):
            if not can_run:
                return None
            inputs.recheck(kernel)
    except Exception as error:
        logger.info("tilec: tuning %s again, as %s no longer works: %s", request.name, config, error)
        return None
    logger.info("tilec: a record gives %s for %s", config, request.name)
    return _result(request, record, kernel, is_recalled=True)


def _result(request: Request, record: records.Record, kernel: JITKernel, is_recalled: bool) -> AutotuneResult:
    trials = [
        (dict(config), trial) for config, (_, trial) in zip(request.configs, record.trials, strict=True)
    ]
    config, trial = trials[record.best]
    assert trial.latency is not None
    result = AutotuneResult(kernel, config, trial.latency, record.ref_latency, trials, is_recalled)
    result.describe(kernel)
    return result


def _all_failed(trials: Sequence[tuple[Config, Trial]]) -> AutotuneError:
    alike = collections.defaultdict(list)
    for config, trial in trials:
        alike[trial].append(config)
    lines = [
        f"\n  {config}{f' and {len(others)} more' if others else ''} ({trial.status}): {trial.reason}"
        for trial, (config, *others) in alike.items()
    ]
    return AutotuneError(f"all {len(trials)} configurations failed:{''.join(lines)}")
