"""The results of tuning: how each trial ended, and which configuration won."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilec.errors import TilecError
from tilec.runtime.jit.kernel import JITKernel

Config = dict[str, Any]


class AutotuneError(TilecError, RuntimeError):
    """No configuration worked, or there was nowhere to try them."""


class Status(enum.StrEnum):
    """How a trial ended. Records store these strings."""

    OK = "ok"
    #: Tracing or compiling failed.
    COMPILE = "compile"
    #: The inputs could not be made, or the reference failed on them.
    INPUTS = "inputs"
    #: The call or its launch was refused.
    LAUNCH = "launch"
    #: The results differ from the reference's.
    MISMATCH = "mismatch"
    #: The kernel faulted, wrote where it must not, or took its process down.
    FAULT = "fault"
    TIMEOUT = "timeout"


@dataclass(frozen=True)
class Trial:
    """One configuration's fate: a latency in milliseconds, or else a reason."""

    status: Status
    latency: float | None = None
    reason: str | None = None

    @classmethod
    def failed(cls, status: Status, error: BaseException) -> Trial:
        name = type(error).__name__
        return cls(status, reason=f"{name}: {error}" if str(error) else name)


@dataclass
class AutotuneResult:
    kernel: JITKernel
    config: Config
    latency: float
    ref_latency: float | None
    #: Every configuration, in the order given.
    trials: Sequence[tuple[Config, Trial]]
    #: Whether this came from a record, so that nothing ran.
    is_recalled: bool = False

    @property
    def failures(self) -> list[tuple[Config, Trial]]:
        return [(config, trial) for config, trial in self.trials if trial.status != Status.OK]

    @property
    def func(self) -> Any:
        return self.kernel.prim_func

    @property
    def libcode(self) -> str:
        return self.kernel.get_kernel_source()

    def describe(self, kernel: JITKernel) -> None:
        """Records on `kernel` that it has this configuration."""
        kernel.latency, kernel.config, kernel.ref_latency = self.latency, self.config, self.ref_latency
