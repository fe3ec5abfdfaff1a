"""The matrix instructions of one warp: `mma.sync`, `ldmatrix` and `stmatrix`."""
