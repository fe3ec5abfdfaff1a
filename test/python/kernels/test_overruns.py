"""Parallel loops that are larger than the fragments that they write."""

import pytest
import torch
from harness import assert_equal, integers, remarks

import tilec
import tilec.language as T


def test_a_loop_ends_where_its_fragments_do(hopper):
    @T.prim_func
    def main(A: T.Tensor((16, 32)), S: T.Tensor((16,))):
        with T.Kernel(1):
            tile = T.alloc_fragment((16, 32), "float32")
            T.copy(A, tile)
            for i, j in T.Parallel(16, 128):
                tile[i, j] *= S[i]
            T.copy(tile, A)

    a, s = integers(16, 32, limit=9), integers(16, limit=9)
    expected = a * s[:, None]
    kernel = hopper.like_serial_reading(main, a, s)
    assert_equal(a, expected)
    assert "shared memory" not in remarks(kernel)


def test_a_loop_that_also_writes_a_tensor_keeps_its_iterations():
    @T.prim_func
    def main(A: T.Tensor((64,))):
        with T.Kernel(1):
            tile = T.alloc_fragment(32, "float32")
            for i in T.Parallel(64):
                tile[i] = A[i] = 1

    with pytest.raises(tilec.SimulationError, match="tile"):
        tilec.compile(main, execution_backend="reference")(torch.zeros(64))
