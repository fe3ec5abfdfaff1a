"""A copy touches nothing outside its slices, and full tiles keep their fast paths."""

import itertools

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T

ALLOCATE = {"shared": T.alloc_shared, "fragment": T.alloc_fragment, "local": T.alloc_local}
few_targets = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)


@few_targets
@pytest.mark.parametrize("scope", ALLOCATE)
@pytest.mark.parametrize("stop", [0, 21, 40, 60])
def test_reads_and_writes_stop_at_the_end_of_a_slice(run, scope, stop):
    @T.prim_func
    def program(X: T.Tensor((64,)), Read: T.Tensor((32,)), Written: T.Tensor((64,)), stop: T.int32):
        with T.Kernel(1, threads=32):
            tile = ALLOCATE[scope]((32,), "float32")
            T.copy(X[8:stop], tile)
            T.copy(tile, Read)
            T.fill(tile, -1)
            T.copy(tile, Written[8:stop])

    x, read, written = torch.arange(1.0, 65), torch.ones(32), torch.zeros(64)
    run.like_serial_reading(program, x, read, written, stop)
    is_inside = (torch.arange(64) >= 8) & (torch.arange(64) < min(stop, 40))
    assert_equal(read, (x * is_inside)[8:40])
    assert_equal(written, -1.0 * is_inside)


@few_targets
@pytest.mark.parametrize("rows", [3, "n"])
def test_slices_of_tiles_and_of_atomics_are_clipped_too(run, rows):
    @T.prim_func
    def program(X: T.Tensor((8, 16)), Y: T.Tensor((3, 8, 16)), n: T.int32):
        with T.Kernel(1, threads=64):
            tile, held = T.alloc_shared((8, 16), "float32"), T.alloc_fragment((8, 16), "float32")
            end = n if rows == "n" else rows
            T.copy(X, held)
            T.clear(tile)
            T.copy(held, tile[0:end, :])
            T.copy(tile, Y[0, :, :])
            T.atomic_add(Y[1, 0:end, :], held)
            T.copy(X, tile)
            T.copy(tile[0:end, :], held)
            T.copy(held, Y[2, :, :])

    x, y = integers(8, 16, limit=99), torch.zeros(3, 8, 16)
    run.like_serial_reading(program, x, y, 3)
    assert_equal(y, (x * (torch.arange(8) < 3)[:, None]).expand(3, 8, 16))


@few_targets
def test_the_safe_value_pads_a_slice_even_without_bounds_checks(run):
    @T.prim_func
    def program(X: T.Tensor((64,)), Y: T.Tensor((64,)), n: T.int32):
        with T.Kernel(1, threads=32):
            tile = T.alloc_fragment((64,), "float32")
            T.copy(X[0:n], tile)
            T.copy(tile, Y)
            T.annotate_safe_value({X: -7})

    x, y = torch.arange(64.0), torch.zeros(64)
    run(program, x, y, 10, pass_configs={tilec.PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True})
    assert_equal(y, torch.where(x < 10, x, -7))


@pytest.mark.parametrize("through", ["shared", "fragment"])
def test_a_variable_length_batch(run, through):
    starts = [0, 70, 70, 198, 230]

    @T.prim_func
    def program(
        X: T.Tensor((230, 64), "float16"), Starts: T.Tensor((5,), "int32"), Y: T.Tensor((230, 64), "float16")
    ):
        with T.Kernel(2, 4, threads=128) as (bx, b):
            q, k, out = (T.alloc_shared((64, 64), "float16") for _ in range(3))
            scores, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float16")
            start, stop = T.max(Starts[b], 0), Starts[b + 1]
            T.copy(X[start + bx * 64 : stop, :], q)
            T.clear(scores)
            for step in T.Pipelined(T.ceildiv(stop - start, 64), num_stages=2):
                T.copy(X[start + step * 64 : T.min(start + step * 64 + 64, stop), :], k)
                T.gemm(q, k, scores, transpose_B=True)
            T.copy(scores, out if through == "shared" else total)
            T.copy(out if through == "shared" else total, Y[start + bx * 64 : stop, :])

    x, y = integers(230, 64, dtype=torch.float16, limit=1), torch.zeros(230, 64, dtype=torch.float16)
    kernel = run(program, x, torch.tensor(starts, dtype=torch.int32), y)
    for start, stop in itertools.pairwise(starts):
        own = x[start:stop].float()
        keys = torch.nn.functional.pad(own, (0, 0, 0, -len(own) % 64)).view(-1, 64, 64).sum(0)
        assert_equal(y[start:stop], own @ keys.T)
    if run.target in ("sm_90a", "sm_100a"):
        assert count(kernel, "cp.async.bulk.tensor.shared") and count(kernel, "cp.async.bulk.tensor.global")


@pytest.mark.parametrize("stop", [64, 100])
def test_an_authors_tma_copy_is_clipped(hopper, stop):
    @T.prim_func
    def program(X: T.Tensor((128, 64)), Y: T.Tensor((2, 128, 64)), n: T.int32):
        with T.Kernel(2, threads=128) as bx:
            tile, full = T.alloc_shared((64, 64), "float32"), T.alloc_barrier(128)
            T.tma_copy(X[bx * 64 : n, :], tile, barrier=full)
            T.barrier_arrive(full)
            T.barrier_wait(full, 0)
            T.copy(tile, Y[0, bx * 64, 0])
            T.tma_copy(tile, Y[1, bx * 64 : n, :])
            T.tma_store_wait()

    x, y = integers(128, 64, limit=99), torch.full((2, 128, 64), 0.5)
    assert count(hopper(program, x, y, stop), "cp.async.bulk.tensor") > 1
    is_inside = (torch.arange(128) < stop)[:, None]
    assert_equal(y, torch.stack([x * is_inside, torch.where(is_inside, x, 0.5)]))


@pytest.mark.parametrize("scope", ["shared", "fragment"])
def test_full_runs_of_a_clipped_row_stay_vectors(hopper, scope):
    @T.prim_func
    def program(X: T.Tensor((1024,)), Y: T.Tensor((1024,)), n: T.int32):
        with T.Kernel(1, threads=128):
            tile = ALLOCATE[scope]((1024,), "float32")
            T.copy(X[0:n], tile)
            T.copy(tile, Y[0:n])

    x, y = torch.arange(1.0, 1025), torch.zeros(1024)
    ptx = hopper(program, x, y, 777).asm["ptx"]
    assert_equal(y, x * (x <= 777))
    assert "st.global.v" in ptx and ("cp.async.cg" if scope == "shared" else "ld.global.v") in ptx


def test_a_clip_that_splits_a_warp_stops_its_matrix_stores(hopper):
    @T.prim_func
    def program(X: T.Tensor((32, 16), "float16"), Y: T.Tensor((32, 16), "float16"), n: T.int32):
        with T.Kernel(1, threads=256):
            tile = T.alloc_shared((32, 16), "float16")
            T.copy(X[:, 0:n], tile)
            T.copy(tile, Y)

    x, y = integers(32, 16, dtype=torch.float16), torch.ones(32, 16, dtype=torch.float16)
    hopper(program, x, y, 9)
    assert_equal(y, x * (torch.arange(16) < 9))


def test_a_slice_that_ends_with_its_tensor_needs_no_clip():
    m = T.dynamic("m")

    @T.prim_func
    def program(X: T.Tensor((m, 64)), start: T.int32):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((64, 64), "float32")
            T.copy(X[start : T.min(start + 64, m), :], tile)
            T.copy(tile, X[start:, :])

    assert "tile.clip" not in program.text


def test_an_issuer_does_not_overtake_the_clearing_of_a_partial_tile(blackwell):
    @T.prim_func
    def program(A: T.Tensor((256, 128), "float16"), C: T.Tensor((128, 128)), n: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 128), "float16"), T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.Pipelined(4, num_stages=2):
                T.copy(A[k * 64 : n, :], a)
                T.gemm(a, a, c, transpose_A=True)
            T.copy(c, C)

    a, c = integers(256, 128, dtype=torch.float16), torch.zeros(128, 128)
    assert "threads write to `a` too" in remarks(blackwell(program, a, c, 150))
    assert_equal(c, a[:150].float().T @ a[:150].float())


def test_a_slice_between_exact_quotients_has_a_constant_extent(hopper):
    @T.prim_func
    def program(A: T.Tensor((256,)), At: T.Tensor((1,), "int32"), B: T.Tensor((64,))):
        with T.Kernel(1, threads=64) as bx:
            tile, loaded, half = T.alloc_shared((64,), "float32"), T.alloc_barrier(64), At[0] + bx
            T.tma_copy(A[half * 128 // 2 : (half + 1) * 128 // 2], tile, barrier=loaded)
            T.barrier_arrive(loaded)
            T.barrier_wait(loaded, 0)
            T.copy(tile, B)

    a, b = torch.arange(256.0), torch.zeros(64)
    kernel = hopper(program, a, torch.tensor([3], dtype=torch.int32), b)
    assert_equal(b, a[192:])
    assert "cannot be copied by TMA" not in kernel.explain()
