"""The facts about a GPU from which the library chooses tiles: its target, SMs and shared memory."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import torch

from tilec import targets
from tilec.runtime import driver
from tilec.runtime.target import automatic_target, requested_target
from tilec.targets import availability

#: The simulator has no such number, so kernels choose for it as for an H100.
_SIMULATED_MULTIPROCESSORS = 132


@dataclass(frozen=True)
class Machine:
    target: str
    multiprocessors: int
    #: The most that one block may use.
    shared_bytes: int

    @property
    def has_tma(self) -> bool:
        return self.target in availability.TMA


@functools.cache
def machine_of(device: torch.device) -> Machine:
    """TILEC_TARGET is read at the first call for each device."""
    gpu = driver.device(device.index) if device.type == "cuda" else None
    name = requested_target(None) or (gpu and gpu.best_target) or automatic_target()
    multiprocessors = gpu.multiprocessors if gpu else _SIMULATED_MULTIPROCESSORS
    return Machine(name, multiprocessors, targets.find(name).shared_bytes)
