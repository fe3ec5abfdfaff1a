"""Choosing a kernel's configuration by trying each."""

from tilec.runtime.tuning.autotuner import AutoTuner, autotune
from tilec.runtime.tuning.options import get_autotune_inputs, set_autotune_inputs
from tilec.runtime.tuning.results import AutotuneError, AutotuneResult, Status, Trial

__all__ = [
    "AutoTuner",
    "AutotuneError",
    "AutotuneResult",
    "Status",
    "Trial",
    "autotune",
    "get_autotune_inputs",
    "set_autotune_inputs",
]
