"""The permutation of shared addresses that TMA and the tensor cores apply."""

from __future__ import annotations

import numpy as np

#: The bytes that every swizzle keeps together.
CHUNK_BYTES = 16


def swizzle(addresses: np.ndarray, width_bytes: int, atom_bytes: int = CHUNK_BYTES) -> np.ndarray:
    """Flips the bits that count atoms within the width by those from 7 up."""
    if not width_bytes:
        return addresses
    return addresses ^ ((addresses >> 7) * atom_bytes & (width_bytes - atom_bytes))
