"""Plain values that the runtime hands to whatever runs a kernel: a driver or the simulator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Allocation:
    """Memory that a launch may touch."""

    name: str
    address: int
    size_bytes: int
    #: Those of the array in it, if there is one, so that a message can give an element's index.
    shape: tuple[int, ...] = ()
    strides_bytes: tuple[int, ...] = ()


@dataclass(frozen=True)
class TensorMap:
    """What a TMA descriptor holds. The tuples have an entry for each dimension, outermost first."""

    address: int
    element_bytes: int
    sizes: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
    #: The bytes that the swizzle keeps together: 16, or 32 in a swizzle of 128.
    swizzle_atom_bytes: int = 16
    #: If set, a byte holds two 4-bit values, which the last dimension's size, box and coordinate count.
    #: In shared memory they stay "packed", or are "padded" with 8 bytes after every 16 values.
    nibbles: Literal["", "packed", "padded"] = ""
    #: Whether a load rounds its f32 elements to TF32.
    is_tf32: bool = False
    #: The elements' type, as CUDA names it, if a reduction may go through the map. Copies only move bits.
    number_type: str = ""


#: The types that a tensor map can have other than bits, by their MLIR names. Each has its name in CUDA, its
#: bytes, and its code in host programs, which is 16 more than its `CUtensorMapDataType`.
NUMBER_TYPES = {
    "i32": ("INT32", 4, 19), "i64": ("INT64", 8, 21), "f16": ("FLOAT16", 2, 22), "f32": ("FLOAT32", 4, 23),
    "f64": ("FLOAT64", 8, 24), "bf16": ("BFLOAT16", 2, 25),
}  # fmt: skip
