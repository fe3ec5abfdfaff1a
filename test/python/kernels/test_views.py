"""Views of slices, and of parts of buffers."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec
import tilec.language as T


@pytest.mark.parametrize("space", ["shared", "fragment"])
def test_a_reshaped_row_of_a_tile(hopper, space):
    @T.prim_func
    def main(
        X: T.Tensor((4, 128), "int16"), Out: T.Tensor((4, 8, 8), "int32"), Back: T.Tensor((4, 128), "int16")
    ):
        with T.Kernel(1, threads=64):
            tile = getattr(T, f"alloc_{space}")((4, 128), "int16")
            T.copy(X, tile)
            for row in T.serial(4):
                square = T.view(tile[row, :], (8, 8), "int32")
                T.copy(square, Out[row, :, :])
            halves = T.reshape(tile[1:3, :], (2, 2, 64))
            for i, j in T.Parallel(2, 64):
                halves[i, 1, j] = j
            T.copy(tile, Back)

    x, out = integers(4, 128, dtype=torch.int16, limit=99), torch.zeros(4, 8, 8, dtype=torch.int32)
    back, expected = torch.zeros_like(x), x.clone()
    hopper.like_serial_reading(main, x, out, back)
    expected[1:3, 64:] = torch.arange(64)
    assert_equal(out, x.view(torch.int32).view(4, 8, 8))
    assert_equal(back, expected)


def test_a_reshaped_slice_of_a_tensor_is_loaded_by_tma(hopper):
    batch = T.dynamic("batch")

    @T.prim_func
    def main(A: T.Tensor((batch, 2 * 64 * 64), "float16"), Out: T.Tensor((batch, 64, 64))):
        with T.Kernel(batch, threads=128) as b:
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            matrix = T.reshape(A[b, :], (64, 128))
            for k in T.Pipelined(2, num_stages=2):
                T.copy(matrix[0, k * 64], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, Out[b, :, :])

    a, out = integers(2, 8192, dtype=torch.float16), torch.zeros(2, 64, 64)
    kernel = hopper(main, a, out)
    matrices = a.view(2, 64, 128).float()
    assert_equal(out, matrices @ matrices.mT)
    assert count(kernel, "cp.async.bulk.tensor.shared")


def test_a_view_of_rows_has_its_own_bounds(hopper):
    @T.prim_func
    def main(X: T.Tensor((12, 4)), Out: T.Tensor((12, 4)), start: T.int32):
        with T.Kernel(2, threads=32) as block:
            tile = T.alloc_fragment((32,), "float32")
            T.copy(T.reshape(X[start : start + 3, :], (12,))[0], tile)
            for i in T.Parallel(32):
                tile[i] += 100
            T.copy(tile, T.reshape(Out[block * 6 : block * 6 + 6, :], (24,))[block * 4])

    x, out = integers(12, 4), torch.zeros(12, 4)
    hopper.like_serial_reading(main, x, out, 5)
    tile = torch.cat([x[5:8].flatten(), torch.zeros(12)]) + 100
    assert_equal(out.flatten(), torch.cat([tile, torch.zeros(4), tile[:20]]))
    with pytest.raises(tilec.TilecError, match="must be within it"):
        tilec.compile(main, execution_backend="reference")(x, out, 10)


def test_strides_and_parts_of_buffers(hopper):
    @T.prim_func
    def main(X: T.Tensor((8, 4)), Out: T.Tensor((2, 8))):
        with T.Kernel(1, threads=32):
            shared = T.alloc_shared((4, 8), "float32")
            T.copy(T.view(X, (4, 8), strides=(1, 4)), shared)
            T.copy(T.decl_buffer((2, 8), data=shared.access_ptr(offset=8)), Out)

    x, out = integers(8, 4), torch.zeros(2, 8)
    hopper.like_serial_reading(main, x, out)
    assert_equal(out, x.T[1:3])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda X, tile: T.reshape(tile[0:2, 0:4], (8,)), "not contiguous"),
        (lambda X, tile: T.reshape(X[0:2, 0:4], (8,)), "not contiguous"),
        (lambda X, tile: T.reshape(X[0, :], (9,)), "as many bits"),
        (lambda X, tile: T.view(tile[0, 1:5], dtype="int32"), "multiple of 32 bits"),
        (lambda X, tile: T.view(tile, (8, 4), strides=(1, 8)), "row-major"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(tilec.CompileError, match=message):

        @T.prim_func
        def main(X: T.Tensor((4, 8), "int8")):
            with T.Kernel(1):
                make(X, T.alloc_shared((4, 8), "int8"))
