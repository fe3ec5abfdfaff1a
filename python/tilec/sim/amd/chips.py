"""What differs between the generations of CDNA."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilec._mlir import ir
from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import target_of

WAVE = 64


@dataclass(frozen=True)
class Chip:
    name: str
    lds_bytes: int
    banks: int
    #: For each format of MFMA, the numbers of inputs that a lane may give.
    mfma_inputs: Mapping[str, tuple[int, ...]]
    #: How the chip reads `fp8` and `bf8`. An instruction has no bit that chooses the encoding.
    encodings: Mapping[str, type]

    def encoding(self, format: str) -> np.dtype:
        if format not in self.encodings:
            raise SimulationError(f"{self.name} has no instructions for {format}")
        return np.dtype(self.encodings[format])


_COMMON = {"f64": (1,), "f32": (1,), "f16": (4,), "bf16": (4,)}
_CHIPS = (
    Chip("gfx90a", 64 * 1024, 32, {**_COMMON, "bf16": (2, 4), "i8": (4,)}, {}),
    Chip(
        "gfx942",
        64 * 1024,
        32,
        {**_COMMON, "xf32": (2,), "i8": (8,), "fp8": (8,), "bf8": (8,)},
        {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz},
    ),
    Chip(
        "gfx950",
        160 * 1024,
        64,
        {**_COMMON, "f16": (4, 8), "bf16": (4, 8), "i8": (8, 16), "fp8": (8, 32), "bf8": (8, 32)},
        {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2},
    ),
)


def find(target: str) -> Chip:
    for chip in _CHIPS:
        if chip.name == target:
            return chip
    names = ", ".join(chip.name for chip in _CHIPS)
    raise SimulationError(f"AMD code needs a `tile.target` among {names}, but has {target!r}")


def chip_of(op: ir.Operation) -> Chip:
    return find(target_of(op))


def format_of(type: ir.Type) -> str:
    """The ISA's name for a scalar type, or for a vector's elements. It says nothing of the encoding."""
    name = str(type.element_type if isinstance(type, ir.VectorType) else type)
    return "fp8" if name.startswith("f8E4M3") else "bf8" if name.startswith("f8E5M2") else name
