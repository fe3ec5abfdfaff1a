"""Plain values that the runtime hands to whatever runs a kernel: a driver or the simulator."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Allocation:
    """Memory that a launch may touch."""

    name: str
    address: int
    size_bytes: int


@dataclass(frozen=True)
class TensorMap:
    """What a TMA descriptor holds. The tuples have an entry for each dimension, outermost first."""

    address: int
    element_bytes: int
    sizes: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    box: tuple[int, ...]
    swizzle_bytes: int
