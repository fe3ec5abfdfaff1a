"""Choosing a kernel's configuration by trying each."""

from tilec.runtime.autotuner import AutoTuner, autotune
from tilec.runtime.tuning import AutotuneError, AutotuneResult, get_autotune_inputs, set_autotune_inputs

__all__ = [
    "AutoTuner",
    "AutotuneError",
    "AutotuneResult",
    "autotune",
    "get_autotune_inputs",
    "set_autotune_inputs",
]
