"""What each generation of CDNA has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

WAVE = 64
#: What the language calls a warp is an aligned half of a wave.
WARP = 32


@dataclass(frozen=True)
class Chip:
    lds_bytes: int
    #: Those of its usual card, or of one die where each is a device.
    compute_units: int
    #: For each type that MFMA multiplies, how many elements of an operand a lane may give, fewest first.
    mfma_inputs: Mapping[str, tuple[int, ...]]
    #: The types that this chip's instructions mean by `fp8` and `bf8`. No bit of theirs chooses another.
    fp8_formats: Mapping[str, str]
    has_xf32: bool = False


_COMMON = {"f64": (1,), "f32": (1,), "f16": (4,), "bf16": (4,)}
_FNUZ = {"f8E4M3FNUZ": "fp8", "f8E5M2FNUZ": "bf8"}
_OCP = {"f8E4M3FN": "fp8", "f8E5M2": "bf8"}

CHIPS = {
    "gfx90a": Chip(64 * 1024, 110, {**_COMMON, "i8": (4,)}, {}),
    "gfx942": Chip(64 * 1024, 304, {**_COMMON, "i8": (8,), **dict.fromkeys(_FNUZ, (8,))}, _FNUZ, True),
    "gfx950": Chip(
        160 * 1024,
        256,
        {**_COMMON, "f16": (4, 8), "bf16": (4, 8), "i8": (8, 16), **dict.fromkeys(_OCP, (8,))},
        _OCP,
    ),
}
