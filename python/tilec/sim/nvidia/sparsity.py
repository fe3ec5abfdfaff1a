"""How `mma.sp` and `wgmma.mma_async.sp` place the elements of a sparse A, as the PTX ISA draws it."""

from __future__ import annotations

import numpy as np

from tilec.errors import SimulationError

_FORMAT_BITS = {"tf32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4}


def spread(kept: np.ndarray, metadata: np.ndarray, selector: int, format: str) -> np.ndarray:
    """Each warp's dense 16 x K matrix, from its 16 x K/2 and each thread's 32 bits of metadata.

    A chunk of a row has four positions, and two indices say which of them are not zero. A TF32 element takes
    two positions, and two 4-bit elements take one.
    """
    bits = _FORMAT_BITS.get(format, 8)
    warps, rows, columns = kept.shape
    per_chunk = {32: 1, 4: 4}.get(bits, 2)
    chunks = kept.reshape(warps, rows, columns // per_chunk, per_chunk)
    codes = _codes(metadata, selector, chunks.shape[2], by_halves=bits > 8)
    first, second = codes & 3, codes >> 2
    is_valid = (codes == 0b0100) | (codes == 0b1110) if bits == 32 else first < second
    if (invalid := codes[~is_valid & chunks.any(axis=-1)]).size:
        rule = "is not 0b0100 or 0b1110" if bits == 32 else "does not give two ascending positions"
        raise SimulationError(f"the sparse metadata {invalid[0]:#06b} {rule}")

    indices = first[..., None] // 2 if bits == 32 else np.stack([first, second], axis=-1)
    values = chunks.reshape(*indices.shape, -1)
    dense = np.zeros((*codes.shape, 2 * indices.shape[-1], values.shape[-1]), kept.dtype)
    np.put_along_axis(dense, indices[..., None], values, axis=-2)
    return dense.reshape(warps, rows, -1)


def _codes(metadata: np.ndarray, selector: int, chunks: int, by_halves: bool) -> np.ndarray:
    """The 4 bits of each chunk of each row. Of four lanes, as many give theirs as two rows need."""
    givers = 2 * chunks // 8
    if (selector + 1) * givers > 4:
        raise SimulationError(f"this sparse instruction has no selector {selector}")
    words = metadata.astype(np.uint32).reshape(-1, 8, 4)[:, :, selector * givers : (selector + 1) * givers]
    nibbles = (words[..., None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15).astype(np.intp)
    # The second row is in the upper half of each word, or else in every other lane.
    by_row = nibbles.reshape(len(words), 8, -1, 2, 4 if by_halves else 8)
    return by_row.transpose(0, 3, 1, 2, 4).reshape(len(words), 16, chunks)
