"""Every way of copying treats ragged edges, odd alignments and large offsets alike."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec
import tilec.language as T


def tiled_copy(shape, tile, dtype, scope, stages=0, shift=0):
    allocate = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}[scope]

    @T.prim_func
    def program(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(T.ceildiv(shape[0], tile[0]), threads=128) as bx:
            staged, result = allocate(tile, dtype), allocate(tile, dtype)
            for k in T.Pipelined(T.ceildiv(shape[1], tile[1]), num_stages=stages):
                T.copy(X[bx * tile[0], k * tile[1] + shift], staged)
                T.copy(staged, result)
                T.copy(result, Y[bx * tile[0], k * tile[1]])

    return program


@pytest.mark.parametrize(("scope", "stages"), [("fragment", 0), ("shared", 0), ("shared", 2)])
@pytest.mark.parametrize(
    ("shape", "tile", "dtype"),
    [
        ((1, 63), (1, 64), "float32"),
        ((9, 33), (8, 32), "float16"),
        ((1, 1000), (1, 256), "float16"),
        ((20, 72), (16, 64), "float16"),
        ((5, 250), (3, 100), "float32"),
        ((7, 1040), (2, 512), "int8"),
        ((9, 10), (4, 4), "float64"),
        ((9, 50), (8, 32), "bool"),
    ],
    ids=str,
)
@pytest.mark.sweep(targets=2)
def test_ragged_tiles(run, shape, tile, dtype, scope, stages):
    x = integers(*shape, dtype=T.dtype(dtype).as_torch(), limit=1 if dtype == "bool" else 99)
    y = torch.zeros_like(x)
    run(tiled_copy(shape, tile, dtype, scope, stages), x, y)
    assert_equal(y, x)


@pytest.mark.parametrize("shift", [1, 2, 8, 40])
@pytest.mark.parametrize("stages", [0, 2])
@pytest.mark.sweep(targets=3)
def test_tiles_that_start_anywhere(run, shift, stages):
    x = integers(9, 64, dtype=torch.float16, limit=99)
    y = torch.ones_like(x)
    run(tiled_copy((9, 64), (8, 32), "float16", "shared", stages, shift), x, y)
    assert_equal(y, torch.nn.functional.pad(x[:, shift:], (0, shift)))


@pytest.mark.parametrize("start", [-40, -8, -3, 60, 2**31 - 16, -(2**31)])
@pytest.mark.sweep(targets=3)
def test_tile_at_a_run_time_position(run, start):
    @T.prim_func
    def program(X: T.Tensor((64, 32)), Y: T.Tensor((2, 16, 32)), Z: T.Tensor((64, 32)), row: T.int32):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((16, 32), "float32")
            for k in T.Pipelined(2, num_stages=2):
                T.copy(X[row, 0], tile)
                T.copy(tile, Y[k, :, :])
                T.copy(tile, Z[row, 0])

    x, y, z = integers(64, 32, limit=99), torch.ones(2, 16, 32), torch.zeros(64, 32)
    run(program, x, y, z, start)
    assert_equal(
        y[1], torch.stack([x[row] if 0 <= row < 64 else torch.zeros(32) for row in range(start, start + 16)])
    )
    assert_equal(z, x * torch.tensor([start <= row < start + 16 for row in range(64)])[:, None])


@pytest.mark.parametrize(("offset", "stride"), [(0, 48), (1, 48), (0, 43), (4, 44)])
@pytest.mark.sweep(targets=3)
def test_misaligned_and_padded_rows(target, device, offset, stride):
    M, N, S = T.dynamic("M, N, S")

    @T.prim_func
    def program(X: T.StridedTensor((M, N), (S, 1), "float16"), Y: T.Tensor((M, N), "float16")):
        with T.Kernel(T.ceildiv(M, 8), threads=128) as bx:
            tile = T.alloc_shared((8, 32), "float16")
            for k in T.Pipelined(T.ceildiv(N, 32), num_stages=2):
                T.copy(X[bx * 8, k * 32], tile)
                T.copy(tile, Y[bx * 8, k * 32])

    x = integers(1000, dtype=torch.float16, limit=99).to(device).as_strided((11, 40), (stride, 1), offset)
    assert_equal(tilec.compile(program, out_idx=-1, target=target)(x), x)


def test_padding_of_ones_own_choice(run):
    @T.prim_func
    def program(X: T.Tensor((8, 40)), Y: T.Tensor((8, 64))):
        with T.Kernel(1, threads=128):
            T.annotate_safe_value({X: -7})
            tile = T.alloc_shared((8, 32), "float32")
            for k in T.Pipelined(2, num_stages=2):
                T.copy(X[0, k * 32], tile)
                T.copy(tile, Y[0, k * 32])

    x, y = integers(8, 40), torch.zeros(8, 64)
    run(program, x, y)
    assert_equal(y, torch.nn.functional.pad(x, (0, 24), value=-7))


@pytest.mark.parametrize("size", [0, 1, 1000, 2500])
@pytest.mark.sweep(targets=2)
def test_parallel_loop_of_run_time_extent(run, size):
    @T.prim_func
    def program(X: T.Tensor((3, 3000), "int32"), rows: T.int32, n: T.int32):
        with T.Kernel(1, threads=96):
            for i, j in T.Parallel(rows, n):
                X[i, j] += i + j

    x, expected = torch.ones(2, 3, 3000, dtype=torch.int32)
    run(program, x, 2, size)
    expected[:2, :size] += torch.arange(2)[:, None] + torch.arange(size)
    assert_equal(x, expected)


def test_aligned_copy_moves_16_bytes_at_once(run):
    x = integers(20, 72, dtype=torch.float16)
    kernel = run(tiled_copy((20, 72), (16, 64), "float16", "fragment"), x, torch.zeros_like(x))
    if run.is_amd:
        assert count(kernel, "i32 -> vector<8xf16>") == count(kernel, "vector<8xf16> -> memref") == 2
        assert count(kernel, "amdgpu.raw_buffer") == 4
    else:
        assert count(kernel, "memref<?xf16, 1>, vector<8xf16>") == 4
        assert count(kernel, "alignment = 16") == 4


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_last_row_of_a_tensor_of_more_than_2_to_the_31_elements(target, device, index, is_dynamic):
    rows = 2**29 + 1
    R = T.dynamic("R") if is_dynamic else rows

    @T.prim_func
    def program(X: T.Tensor((R, 4), "int8"), Picked: T.Tensor((2,), index), Y: T.Tensor((2, 4), "int8")):
        with T.Kernel(2, threads=32) as bx:
            T.copy(X[Picked[bx], :], Y[bx, :])
            X[Picked[bx], 3] = 9

    # Only the pages that are touched take memory.
    x = torch.empty(rows, 4, dtype=torch.int8, device=device)
    x[0], x[-1] = 1, torch.tensor([2, 3, 4, 5])
    beyond = rows if index == "int32" else 2**32
    picked = torch.tensor([rows - 1, beyond], dtype=T.dtype(index).as_torch(), device=device)
    y = tilec.compile(program, out_idx=-1, target=target)(x, picked)
    assert y.tolist() == [[2, 3, 4, 5], [0, 0, 0, 0]]
    assert (x[0].tolist(), x[-1].tolist()) == ([1, 1, 1, 1], [2, 3, 4, 9])


def test_flat_index_that_the_author_computes_past_2_to_the_31(target, device):
    size = 2**31 + 64

    @T.prim_func
    def program(X: T.Tensor((size,), "int8")):
        with T.Kernel(3, threads=32) as bx:
            for i in T.Parallel(64):
                X[bx * 2**30 + i] = bx + 1

    x = torch.empty(size, dtype=torch.int8, device=device)
    x[-64:] = 0
    tilec.compile(program, target=target)(x)
    assert [x[start : start + 64].unique().tolist() for start in (0, 2**30, 2**31)] == [[1], [2], [3]]


def test_arithmetic_that_wraps_before_a_remainder(run):
    @T.prim_func
    def program(X: T.Tensor((7,), "int32"), Y: T.Tensor((200,), "int32")):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(200):
                Y[i] = X[(i * 1103515245 + 12345) % 7] + (i - 100) // 4

    x, y, i = (
        torch.arange(7, dtype=torch.int32) * 1000,
        torch.zeros(200, dtype=torch.int32),
        torch.arange(200),
    )
    run(program, x, y)
    assert_equal(y, x[(i * 1103515245 + 12345).int() % 7] + (i - 100) // 4)


def test_downward_loop_without_trips_has_no_negative_index(run):
    @T.prim_func
    def program(X: T.Tensor((8,))):
        with T.Kernel(1, threads=32):
            for k in T.serial(0 - 1, -1, -1):
                T.clear(X[k * 4 : k * 4 + 4])

    x = torch.ones(8)
    run(program, x)
    assert x.all()


@pytest.mark.parametrize("blocks", [1, 2])
def test_slice_with_a_halo_in_any_grid(run, blocks):
    @T.prim_func
    def program(X: T.Tensor((8 * blocks,)), Y: T.Tensor((blocks, 10))):
        with T.Kernel(blocks, threads=32) as bx:
            T.copy(X[bx * 8 - 1 : bx * 8 + 9], Y[bx, :])

    x, y = torch.arange(1.0, 8 * blocks + 1), torch.ones(blocks, 10)
    run(program, x, y)
    assert_equal(y, torch.nn.functional.pad(x, (1, 1)).unfold(0, 10, 8))


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
def test_a_long_sum_of_guarded_loads_does_not_spill(run):
    taps, width = 24, 512

    @T.prim_func
    def program(X: T.Tensor((T.dynamic("n"),)), Y: T.Tensor((width,)), stride: T.int32):
        with T.Kernel(1, threads=32):
            total = T.alloc_fragment(width, "float32")
            T.clear(total)
            for tap in tuple(range(taps)):
                for i in T.Parallel(width):
                    total[i] += X[i * stride + tap]
            T.copy(total, Y)

    x = torch.arange(1000.0)
    kernel = run(program, x, y := torch.ones(width), 3)
    padded = torch.nn.functional.pad(x, (0, 3 * width))
    assert torch.equal(y, padded.unfold(0, taps, 3)[:width].sum(1))
    assert "spills: 0 bytes" in kernel.explain()
