"""The permutation of shared addresses that TMA and wgmma apply."""

from __future__ import annotations

import numpy as np

#: The bytes that a swizzle keeps together.
CHUNK_BYTES = 16


def swizzle(addresses: np.ndarray, width_bytes: int) -> np.ndarray:
    """Flips the bits from 4 up by those from 7 up: one bit for 32 bytes, two for 64, three for 128."""
    return addresses ^ (addresses >> 3 & (width_bytes - CHUNK_BYTES)) if width_bytes else addresses
