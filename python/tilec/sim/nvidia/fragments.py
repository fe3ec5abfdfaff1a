"""How a warp's registers hold the matrices of the tensor cores.

Every matrix is made of 8-row pieces, one to a register. Lane `l` has a part of row `l / 4`: the
`l % 4`th quarter. A register of an input holds 32 bits of the row (or one f64), and the accumulator
has two columns in each lane.
"""

from __future__ import annotations

import ml_dtypes
import numpy as np

from tilec.sim.nvidia.warps import WARP

FORMATS = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "tf32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "s8": np.dtype(np.int8),
    "u8": np.dtype(np.uint8),
}

# A table is several times faster than NumPy's conversions of small floats.
with np.errstate(invalid="ignore"):
    _VALUES = {
        name: np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)
        for name, dtype in FORMATS.items()
        if dtype.itemsize <= 2
    }


def decode(rows: np.ndarray, format: str) -> np.ndarray:
    """The numbers in each row. f32 holds one instruction's sum of 8-bit integers exactly."""
    if format == "f64":
        return rows.view(np.float64)
    if format == "tf32":
        return (rows.view(np.int32) & -(1 << 13)).view(np.float32)
    if format in ("s4", "u4"):
        nibbles = np.stack([rows.view(np.uint8) & 15, rows.view(np.uint8) >> 4], axis=-1).astype(np.float32)
        return (nibbles - 16 * (format == "s4") * (nibbles > 7)).reshape(*rows.shape[:-1], -1)
    return _VALUES[format].take(rows.view(f"u{FORMATS[format].itemsize}"))


def input_matrices(registers: np.ndarray, format: str, rows: int) -> np.ndarray:
    """Each warp's `rows` x K matrix, from each thread's bytes. Registers go down first, then along K."""
    warps = len(registers) // WARP
    pieces = registers.view(np.uint64 if format == "f64" else np.uint32).reshape(warps, 8, 4, -1, rows // 8)
    return decode(pieces.transpose(0, 4, 1, 3, 2).copy().reshape(warps, rows, -1), format)


def accumulator_registers(matrices: np.ndarray) -> np.ndarray:
    """Element `i` of thread `t` at `[i, t]`, from each warp's matrix. Pieces go down first, then along N."""
    warps, rows, columns = matrices.shape
    pieces = matrices.reshape(warps, rows // 8, 8, columns // 8, 4, 2)
    return pieces.transpose(3, 1, 5, 0, 2, 4).reshape(-1, warps * WARP)


def accumulate(old: np.ndarray, products: np.ndarray, saturates: bool = False) -> np.ndarray:
    if old.dtype != np.int32:
        return (old + products).astype(old.dtype, copy=False)
    total = old + products.astype(np.int64)
    return (total.clip(-(2**31), 2**31 - 1) if saturates else total).astype(np.int32)
