"""The options of `@autotune`, and `set_autotune_inputs`."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tilec.environment import is_set
from tilec.runtime.profiling import timing
from tilec.runtime.profiling.supply import TensorSupplyType

_captured_inputs: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("inputs", default=None)


@dataclass(frozen=True)
class TrialOptions:
    """How each configuration is checked and timed, and where."""

    warmup: float = 25
    rep: float = 100
    backend: str = "event"
    #: The seconds that one configuration may take to run, be checked and be timed. None or 0 is no limit.
    timeout: float | None = 100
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
    #: Accepted for TileLang's sake. Inputs are always kept.
    cache_input_tensors: bool = False

    #: False runs trials in the caller's process, where a fault is fatal and `timeout` has no effect.
    isolate: bool = True
    #: The indices of this machine's GPUs to run trials on. By default, only that of the inputs.
    devices: Sequence[int] | None = None
    #: Runs trials on the GPUs of a Ray cluster. By default, TILEC_AUTOTUNE_RAY decides.
    ray: bool | None = None
    #: Whether to show a progress bar. By default, only on a terminal or in a notebook.
    progress: bool | None = None

    def __post_init__(self) -> None:
        timing.check_backend(self.backend)
        for name in ("warmup", "rep", "timeout", "rtol", "atol", "max_mismatched_ratio"):
            if not (getattr(self, name) or 0) >= 0:
                raise ValueError(f"{name} must not be negative, but is {getattr(self, name)}")
        if self.early_stop and self.early_stop_factor < 1:
            raise ValueError(f"early_stop_factor must be at least 1, not {self.early_stop_factor}")
        if not self.isolate and (self.ray or self.devices):
            raise ValueError("isolate=False keeps trials in this process, so it excludes `ray` and `devices`")
        if self.ray and self.devices:
            raise ValueError("`devices` are this machine's GPUs, so they exclude `ray`")

    @property
    def checks(self) -> bool:
        return self.ref_prog is not None and not self.skip_check

    @property
    def uses_ray(self) -> bool:
        if self.ray is None:
            return self.isolate and not self.devices and is_set("TILEC_AUTOTUNE_RAY")
        return self.ray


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
