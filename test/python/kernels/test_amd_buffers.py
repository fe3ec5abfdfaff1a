"""On AMD's targets, global accesses go through buffer descriptors wherever their offsets provably fit."""

import mmap
import re

import numpy as np
import pytest
import torch
from harness import Runner, assert_equal, count, integers, remarks
from programs import check_matmul, matmul

import tilec
import tilec.language as T

run = Runner("gfx942", "cpu")
LOAD, STORE = "amdgpu.raw_buffer_load", "amdgpu.raw_buffer_store"


def shifted_copy(rows, columns, dtype, down=0, right=0):
    """Y has X's elements from `(down, right)` on, and zeros where X has none."""

    @T.prim_func
    def shifted(X: T.Tensor((rows, columns), dtype), Y: T.Tensor((rows, columns), dtype)):
        with T.Kernel(T.ceildiv(rows, 16), T.ceildiv(columns, 64), threads=64) as (by, bx):
            tile = T.alloc_fragment((16, 64), dtype)
            T.copy(X[by * 16 + down, bx * 64 + right], tile)
            T.copy(tile, Y[by * 16, bx * 64])

    return shifted


def check_shifted_copy(program, shape, dtype, down=0, right=0):
    x = integers(*shape, dtype=T.dtype(dtype).as_torch(), limit=8)
    y = torch.ones(shape).to(x.dtype)
    kernel = run(program, x, y)
    padded = torch.nn.functional.pad(x.double(), (64, 64, 64, 64))
    assert_equal(y, padded[64 + down :, 64 + right :][: shape[0], : shape[1]])
    return kernel


@pytest.mark.parametrize("dtype", ["int8", "float8_e4m3fnuz", "float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize("columns", [80, 72, 76, 78, 79])
def test_ragged_edges_take_no_branch_at_any_width(dtype, columns):
    kernel = check_shifted_copy(shifted_copy(21, columns, dtype), (21, columns), dtype)
    size_bytes = min(16, (columns & -columns) * T.dtype(dtype).bytes)
    width = {1: "[us]?byte", 2: "[us]?short", 4: "dword", 8: "dwordx2", 16: "dwordx4"}[size_bytes]
    text = kernel.asm["amdgcn"]
    assert re.search(rf"buffer_load_{width}[ _]", text) and re.search(rf"buffer_store_{width}[ _]", text)
    assert "s_cbranch" not in text and "global_" not in text.partition("s_endpgm")[0]


@pytest.mark.parametrize(("down", "right"), [(-3, -8), (5, 8), (-1, 1), (40, 0)])
def test_a_tile_may_start_outside_the_tensor_and_never_runs_into_the_next_row(down, right):
    kernel = check_shifted_copy(
        shifted_copy(37, 72, "float16", down, right), (37, 72), "float16", down, right
    )
    assert count(kernel, STORE) and not count(kernel, "scf.if")


def test_any_number_of_rows_fits_because_the_window_follows_the_tile():
    kernel = check_shifted_copy(shifted_copy(T.dynamic("rows"), 72, "float32"), (21, 72), "float32")
    assert count(kernel, LOAD) and count(kernel, STORE) and not count(kernel, "scf.if")


def test_rows_of_unknown_length_take_branches():
    kernel = check_shifted_copy(shifted_copy(21, T.dynamic("columns"), "float32"), (21, 72), "float32")
    assert not count(kernel, LOAD) and not count(kernel, STORE)
    assert "branches guard accesses to `X`, because neither the tensor nor" in remarks(kernel)


@pytest.mark.parametrize(
    ("rows", "stride", "blocks", "is_buffer"),
    [(2, 2**31 - 16, 1, True), (2, 2**31, 1, False), (2, 2**30, 3, True)],
    ids=["fills the window", "passes it by one vector", "blocks lie past 4 GiB"],
)
def test_offsets_near_the_end_of_the_window(rows, stride, blocks, is_buffer):
    total = rows * blocks

    @T.prim_func
    def program(X: T.StridedTensor((total, 16), (stride, 1), "uint8"), Y: T.Tensor((total + 1, 16), "uint8")):
        with T.Kernel(blocks + 1, threads=rows) as block:
            row = block * rows + T.get_thread_binding()
            for column in T.vectorized(16):
                Y[row, column] = X[row, column]

    # Only the pages that are touched take memory.
    memory = np.frombuffer(mmap.mmap(-1, total * stride), np.uint8)
    x, y = memory.reshape(total, stride)[:, :16], np.ones((total + 1, 16), np.uint8)
    x[:] = np.arange(total * 16).reshape(x.shape)
    kernel = tilec.compile(program, target="gfx942")
    kernel(x, y)
    np.testing.assert_array_equal(y, np.vstack([x, np.zeros(16)]))
    assert bool(count(kernel, LOAD)) == is_buffer


def test_a_gather_is_masked_before_its_index_is_cut_to_32_bits():
    @T.prim_func
    def program(X: T.Tensor((50, 4)), Rows: T.Tensor((64,), "int64"), Y: T.Tensor((64, 4))):
        with T.Kernel(1, threads=64):
            for i, j in T.Parallel(64, 4):
                Y[i, j] = X[Rows[i], j]

    x, rows, y = integers(50, 4, limit=99), torch.arange(-2, 62), torch.ones(64, 4)
    rows[10:14] += torch.tensor([2**28, 2**30, 2**32, -(2**32)])
    kernel = run(program, x, rows, y)
    assert_equal(y, torch.where(((rows >= 0) & (rows < 50))[:, None], x[rows % 50], 0))
    assert not count(kernel, "scf.if")


def test_an_offset_that_counts_down_stays_out_of_a_buffer():
    @T.prim_func
    def program(X: T.Tensor((40,)), Y: T.Tensor((64,))):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            Y[tx] = X[50 - tx]

    x, y = integers(40, limit=99), torch.ones(64)
    kernel = run(program, x, y)
    assert_equal(y, torch.nn.functional.pad(x.flip(0), (11, 13)))
    assert not count(kernel, LOAD) and "a part of their offset may be negative" in remarks(kernel)


@pytest.mark.parametrize("padding", [-0.0, 7.0])
def test_padding_with_any_bit_set_is_not_left_to_the_hardware(padding):
    @T.prim_func
    def program(X: T.Tensor((40,)), Y: T.Tensor((64,))):
        with T.Kernel(1, threads=64):
            T.annotate_safe_value({X: padding})
            for i in T.Parallel(64):
                Y[i] = X[i]

    y = torch.ones(64)
    run(program, torch.ones(40), y)
    assert y.view(torch.int32).equal(torch.tensor([1.0] * 40 + [padding] * 24).view(torch.int32))


def test_a_ragged_gemm_has_one_basic_block_in_its_loop():
    check_matmul(run, 130, 72, 136, tile=(128, 128, 64), threads=256)
    program, _ = matmul(4000, 4000, 4000, tile=(128, 128, 64), threads=256)
    text = tilec.compile(program, target="gfx942").asm["amdgcn"]
    assert text.count("s_cbranch") == 1 and text.count("buffer_load_dwordx4") == 16
