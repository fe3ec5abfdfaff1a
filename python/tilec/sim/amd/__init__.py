"""AMD's CDNA instructions, one module for each family. Importing a module registers its ops."""

from __future__ import annotations

from tilec.sim.amd import banks, barriers, buffers, floats, mfma, waves  # noqa: F401
from tilec.sim.amd.chips import WAVE, find
from tilec.sim.hardware.machine import Machine


def machine(target: str) -> Machine:
    chip = find(target)
    return Machine((WAVE,), chip.lds_bytes, _max_grid, banks.banks_of(chip.banks))


def _max_grid(threads: int) -> tuple[int, ...]:
    """A dispatch counts the threads along each axis in 32 bits."""
    return (2**32 - 1) // threads, 2**32 - 1, 2**32 - 1
