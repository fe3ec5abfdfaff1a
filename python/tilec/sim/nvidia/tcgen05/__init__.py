"""Blackwell's tensor cores, and the tensor memory that they work in."""

from __future__ import annotations

from tilec.sim.nvidia.tcgen05 import allocation, copies, mma, registers  # noqa: F401 (they register their ops)
