"""The lanes of a warp that shared memory serves together.

A group is a run of lanes: the whole warp for up to 4 bytes each, half of it for 8, and a quarter for 16. The
eight lanes that give the rows of a matrix to `ldmatrix` or `stmatrix` are such a quarter. The copy engine and
wgmma do not go through the lanes, and are not counted.
"""

from __future__ import annotations

from tilec.sim.banks import Banks

BANKS = Banks(32, lambda threads, size, is_write: threads // size)
