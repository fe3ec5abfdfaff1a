"""Decodes the bytes of a `tcgen05.mma` operand into numbers."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tilec.sim.nvidia import fragments

#: The bits of the formats that are narrower than a byte.
NARROW_BITS = {"e2m1": 4, "e2m3": 6, "e3m2": 6}

_BYTES = np.arange(256, dtype=np.uint8)
_E2M1 = _BYTES[:16].view(ml_dtypes.float4_e2m1fn).astype(np.float32)
_E2M1_PAIRS = np.stack([_E2M1[_BYTES & 15], _E2M1[_BYTES >> 4]], axis=1)
_NARROW = {
    "e2m1": _E2M1[_BYTES >> 2 & 15],
    "e2m3": (_BYTES & 63).view(ml_dtypes.float6_e2m3fn).astype(np.float32),
    "e3m2": (_BYTES & 63).view(ml_dtypes.float6_e3m2fn).astype(np.float32),
}
# In f64 a scaled number cannot overflow before the other operand's scale is applied.
_SCALES = {
    "ue8m0": np.where(_BYTES < 255, 2.0 ** (np.arange(256) - 127), np.nan),
    "ue4m3": np.where(_BYTES < 128, fragments.decode(_BYTES, "e4m3"), np.nan).astype(np.float64),
}


def widen(rows: np.ndarray, bits: int) -> np.ndarray:
    """Gives each narrow number a byte. Shared memory has sixteen of them, then padding, in 16 bytes."""
    stream = np.unpackbits(rows.reshape(len(rows), -1, 16)[..., : 2 * bits], axis=-1, bitorder="little")
    codes = np.packbits(stream.reshape(len(rows), -1, bits), axis=-1, bitorder="little")[..., 0]
    return codes << (6 - bits)


def decode(rows: np.ndarray, format: str) -> np.ndarray:
    """The numbers in each row of bytes. `e2m1x2` has two in a byte, and the other narrow formats one."""
    if format == "e2m1x2":
        return _E2M1_PAIRS.take(rows, axis=0).reshape(*rows.shape[:-1], -1)
    return _NARROW[format].take(rows) if format in _NARROW else fragments.decode(rows, format)


def scale(numbers: np.ndarray, codes: np.ndarray, format: str) -> np.ndarray:
    """Multiplies equal parts of each row by that row's scales."""
    blocks = numbers.reshape(*numbers.shape[:-1], codes.shape[-1], -1)
    scaled = blocks * _SCALES[format].take(codes)[..., None]
    return scaled.reshape(*scaled.shape[:-2], -1)
