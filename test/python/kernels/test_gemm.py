import itertools
import re

import pytest
import torch
from harness import Runner, assert_equal, count, integers, remarks
from programs import check_chained_matmul, check_matmul

import tilec
import tilec.language as T

DTYPES = ["float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e5m2", "int8"]
TRANSPOSES = list(itertools.product([False, True], repeat=2))
Policy = T.GemmWarpPolicy


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("transpose_a", "transpose_b"), TRANSPOSES)
@pytest.mark.sweep(targets=2)
def test_every_type_and_transpose(run, dtype, transpose_a, transpose_b):
    check_matmul(run, 80, 48, 112, dtype, tile=(64, 32, 32), transpose_a=transpose_a, transpose_b=transpose_b)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("transpose_a", "transpose_b"), TRANSPOSES)
def test_sizes_that_nothing_divides(hopper, dtype, transpose_a, transpose_b):
    # The simulator takes seconds for each full size, so there it has one of the four.
    is_full = hopper.device == "cuda" or (transpose_b and not transpose_a and dtype == "bfloat16")
    sizes, tile = ((1000, 777, 333), (128, 128, 64)) if is_full else ((100, 77, 33), (64, 32, 32))
    threads = 256 if transpose_a == transpose_b else 128
    check_matmul(
        hopper, *sizes, dtype, tile=tile, threads=threads, transpose_a=transpose_a, transpose_b=transpose_b
    )


@pytest.mark.parametrize("threads", [128, 256])
@pytest.mark.parametrize("stages", range(6))
@pytest.mark.sweep(targets=2)
def test_any_trip_count_at_any_depth(run, stages, threads):
    K = T.dynamic("K")

    @T.prim_func
    def program(A: T.Tensor((384, K), "float16"), B: T.Tensor((32, K), "float16"), C: T.Tensor((384, 32))):
        with T.Kernel(3, threads=threads) as bx:
            a, b = T.alloc_shared((128, 16), "float16"), T.alloc_shared((32, 16), "float16")
            c = T.alloc_fragment((128, 32), "float32")
            T.fill(c, 1)
            for k in T.Pipelined(K // 16, num_stages=stages):
                T.copy(A[bx * 128, k * 16], a)
                T.copy(B[0, k * 16], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[bx * 128, 0])

    for trips in sorted({0, 1, max(stages - 1, 0), stages, stages + 2}):
        a, b = (integers(rows, 16 * trips, dtype=torch.float16) for rows in (384, 32))
        c = torch.zeros(384, 32)
        run(program, a, b, c)
        assert_equal(c, a.double() @ b.double().T + 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_plain_program_takes_hoppers_fast_path(hopper, dtype):
    kernel = check_matmul(hopper, 300, 272, 320, dtype, tile=(128, 128, 64), threads=256, stages=3)
    assert (
        count(kernel, "nv.wgmma n 128")
        and count(kernel, "bulk.tensor.shared")
        and count(kernel, "persistent")
    )
    assert count(kernel, "wgmma_wait pending 1") == 1 and "static scheduler" in remarks(kernel)
    (assembly,) = (each.assembly for each in kernel.variant.lowered.kernels.values())
    assert assembly.stack_bytes == 0 and not assembly.serialized_wgmma


@pytest.mark.parametrize(
    ("tile", "threads"),
    [
        ((8, 8, 8), 32),
        ((16, 24, 24), 32),
        ((24, 24, 24), 96),
        ((1, 80, 16), 128),
        ((64, 24, 16), 128),
        ((64, 80, 48), 128),
        ((80, 96, 80), 160),
        ((128, 96, 32), 256),
        ((17, 229, 7), 128),
        ((64, 576, 16), 384),
        ((64, 16, 576), 256),
        ((192, 192, 16), 384),
        ((128, 256, 16), 512),
        ((20, 12, 10), 48),
    ],
    ids=str,
)
@pytest.mark.parametrize("transpose_b", [False, True])
@pytest.mark.sweep(targets=2)
def test_any_tile_on_any_threads(run, tile, threads, transpose_b):
    m, n, k = tile
    choices = {"tile": tile, "threads": threads, "transpose_b": transpose_b, "stages": 1 + (k < 100)}
    needed, available = 2 * (m + n) * k, tilec.targets.find(run.target).shared_bytes
    if needed <= available:
        check_matmul(run, m + 3, n, 2 * k, **choices)
    else:
        with pytest.raises(tilec.CompileError, match=f"needs {needed} bytes .* {available} are available"):
            check_matmul(run, m + 3, n, 2 * k, **choices)


@pytest.mark.parametrize("width", [8, 24, 40])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_narrow_warps_load_by_matrices(device, width, transpose_b):
    tile, policy = (16, 2 * width, 16), Policy.FullCol
    kernel = check_matmul(
        Runner("sm_80", device), *tile, tile=tile, threads=64, transpose_b=transpose_b, policy=policy
    )
    assert count(kernel, "numTiles = 2") == 1
    assert count(kernel, "numTiles = 4") == 1 + width // 16


@pytest.mark.parametrize(
    "scopes", [("fragment", "shared"), ("shared", "fragment"), ("fragment", "fragment")], ids=str
)
@pytest.mark.parametrize(
    ("dtype", "transposed", "tile"),
    [("float16", False, (64, 32, 32)), ("bfloat16", True, (24, 40, 24)), ("int8", False, (64, 32, 32)),
     ("float32", True, (64, 16, 16)), ("float8_e4m3fn", False, (64, 16, 32))],
    ids=str,
)  # fmt: skip
@pytest.mark.sweep(targets=2)
def test_operands_in_fragments(run, scopes, dtype, transposed, tile):
    sizes = (tile[0], tile[1], 2 * tile[2])
    check_matmul(
        run, *sizes, dtype, tile=tile, scopes=scopes, transpose_a=transposed, transpose_b=not transposed
    )


@pytest.mark.parametrize(
    ("dtype", "choices"),
    [
        ("float64", {}),
        ("uint8", {}),
        ("float16", {"accumulator": "float16"}),
        ("bfloat16", {"accumulator": "bfloat16"}),
        ("float8_e4m3fn", {"b_dtype": "float8_e5m2"}),
    ],
    ids=str,
)
@pytest.mark.sweep(targets=3)
def test_other_types(run, dtype, choices):
    check_matmul(run, 64, 16, 32, dtype, tile=(64, 16, 32), **choices)


@pytest.mark.parametrize(
    "policies",
    [(Policy.Square,) * 2, (Policy.FullRow, Policy.FullCol), (Policy.FullCol, Policy.FullRow)],
    ids=str,
)
@pytest.mark.parametrize(("m", "n", "threads"), [(64, 128, 128), (64, 32, 256), (24, 40, 96)])
@pytest.mark.sweep(targets=3)
def test_accumulator_as_the_next_operand(run, policies, m, n, threads):
    check_chained_matmul(run, m, n, 32, threads, policies)


def test_accumulator_becomes_an_operand_without_moving(run):
    assert "shared memory" not in remarks(check_chained_matmul(run, 128, 64, 32, 256))


def test_slices_of_buffers_as_operands(run):
    @T.prim_func
    def program(
        A: T.Tensor((2, 128, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((64, 32))
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((2, 128, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            for i in T.serial(2):
                T.gemm(
                    a[i, i * 64 : i * 64 + 64, 32:64], b[i * 32 : i * 32 + 32, 16:48], c, clear_accum=i == 0
                )
            T.gemm(a[1, 3:67, 5:21], b[7:23, 1:33], c)
            T.copy(c, C)

    a, b, c = (
        integers(2, 128, 64, dtype=torch.float16),
        integers(64, 64, dtype=torch.float16),
        torch.zeros(64, 32),
    )
    run(program, a, b, c)
    a, b = a.double(), b.double()
    parts = a[0, :64, 32:] @ b[:32, 16:48], a[1, 64:, 32:] @ b[32:, 16:48], a[1, 3:67, 5:21] @ b[7:23, 1:33]
    assert_equal(c, sum(parts))


def test_two_accumulators_share_an_operand(run):
    @T.prim_func
    def program(
        A: T.Tensor((192, 96), "float16"), B: T.Tensor((2, 32, 96), "float16"), C: T.Tensor((192, 32))
    ):
        with T.Kernel(3, threads=128) as bx:
            a = T.alloc_shared((64, 32), "float16")
            gate, up = T.alloc_shared((32, 32), "float16"), T.alloc_shared((32, 32), "float16")
            g, u = T.alloc_fragment((64, 32), "float32"), T.alloc_fragment((64, 32), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(A[bx * 64, k * 32], a)
                T.copy(B[0, 0, k * 32], gate)
                T.copy(B[1, 0, k * 32], up)
                T.gemm(a, gate, g, transpose_B=True, clear_accum=k == 0)
                T.gemm(a, up, u, transpose_B=True, clear_accum=k == 0)
            for i, j in T.Parallel(64, 32):
                C[bx * 64 + i, j] = g[i, j] * u[i, j]

    a, b, c = (
        integers(192, 96, dtype=torch.float16),
        integers(2, 32, 96, dtype=torch.float16),
        torch.zeros(192, 32),
    )
    run(program, a, b, c)
    assert_equal(c, (a.double() @ b.double().mT).prod(0))


@pytest.mark.parametrize("order", ["row", "column"])
@pytest.mark.parametrize("panel", [2, 3, 8])
@pytest.mark.sweep(targets=3)
def test_swizzled_blocks_cover_the_grid_once(run, order, panel):
    X, Y = T.dynamic("X, Y")

    @T.prim_func
    def program(Visits: T.Tensor((2, Y, X), "int32")):
        with T.Kernel(X, Y, 2, threads=1) as (bx, by, bz):
            T.use_swizzle(panel, order)
            T.atomic_add(Visits[bz, by, bx], 1)

    visits = torch.zeros(2, 5, 7, dtype=torch.int32)
    run(program, visits)
    assert (visits == 1).all()


@pytest.mark.parametrize("first", [0, 1000])
def test_operand_at_a_position_that_is_a_difference(run, first):
    @T.prim_func
    def program(
        A: T.Tensor((64, 128), "float16"), B: T.Tensor((32, 64), "float16"), C: T.Tensor((2, 64, 32))
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 128), "float16"), T.alloc_shared((32, 64), "float16")
            c = T.alloc_fragment((64, 32), "float32")
            T.copy(A, a)
            T.copy(B, b)
            for k in T.serial(first, first + 2):
                half = k - first if first else 1 - k
                T.gemm(a[:, half * 64 : half * 64 + 64], b, c, transpose_B=True, clear_accum=True)
                T.copy(c, C[half, :, :])

    a, b = integers(64, 128, dtype=torch.float16), integers(32, 64, dtype=torch.float16)
    c = torch.zeros(2, 64, 32)
    run(program, a, b, c)
    assert_equal(c, torch.stack([half.double() @ b.double().T for half in a.chunk(2, dim=1)]))


def test_the_whole_warp_multiplies_though_few_lanes_store(run):
    @T.prim_func
    def main(A: T.Tensor((2, 8), "float16"), B: T.Tensor((8, 8), "float16"), C: T.Tensor((2, 8))):
        with T.Kernel(1):
            a, b = T.alloc_shared((2, 8), "float16"), T.alloc_shared((8, 8), "float16")
            c = T.alloc_fragment((2, 8), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    a, b = integers(2, 8, dtype=torch.float16), integers(8, 8, dtype=torch.float16)
    kernel = run.like_serial_reading(main, a, b, torch.empty(2, 8))
    if not run.is_amd:
        # The simulator stops short of LLVM, so look at the code: no branch may skip the instruction.
        before, _, after = kernel.get_kernel_source().partition("mma.sync")
        assert after and not any(f"{label}:" in after for label in re.findall(r"bra\s+(\S+);", before))


def test_a_left_operand_in_registers_lasts_through_a_loop(hopper):
    @T.prim_func
    def main(Q: T.Tensor((64, 16), "float16"), K: T.Tensor((8, 32, 32), "float16"), C: T.Tensor((64, 32))):
        with T.Kernel(1):
            q, weights = T.alloc_fragment((64, 32), "float16"), T.alloc_fragment((64, 32), "float16")
            scores, c = T.alloc_fragment((64, 32), "float32"), T.alloc_fragment((64, 32), "float32")
            k = T.alloc_shared((32, 32), "float16")
            T.copy(Q[0, 0], q)
            T.clear(c)
            for step in T.Pipelined(4, num_stages=4):
                T.copy(K[step, :, :], k)
                for i, j in T.Parallel(64, 32):
                    scores[i, j] = 0.0 if step * 32 + j != i else -3.0
                T.gemm(q, k, scores, transpose_B=True)
                T.copy(scores, weights)
                T.copy(K[4 + step, :, :], k)
                T.gemm(weights, k, c)
            T.copy(c, C)

    q, k = integers(64, 16, dtype=torch.float16), integers(8, 32, 32, dtype=torch.float16)
    assert count(hopper.like_serial_reading(main, q, k, torch.empty(64, 32)), "vote.sync") == 1


@pytest.mark.parametrize("loop", [T.serial, lambda count: tuple(range(count))], ids=["rolled", "unrolled"])
def test_each_step_of_a_short_loop_has_its_own_products(hopper, loop):
    rows, columns = T.dynamic("rows, columns")

    @T.prim_func
    def main(
        A: T.Tensor((64, 16), "float16"), B: T.Tensor((rows, columns), "float16"), C: T.Tensor((64, 16))
    ):
        with T.Kernel(1):
            a, k, v = (T.alloc_shared((each, 16), "float16") for each in (64, 16, 16))
            scores, c = T.alloc_fragment((64, 16), "float32"), T.alloc_fragment((64, 16), "float32")
            weights = T.alloc_fragment((64, 16), "float16")
            T.copy(A, a)
            T.clear(c)
            for step in loop(3):
                T.copy(B[step * 16, 0], k)
                T.copy(B[step * 16, 16], v)
                T.gemm(a, k, scores, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(64, 16):
                    c[i, j] *= -1
                T.copy(scores, weights)
                T.gemm(weights, v, c)
            T.copy(c, C)

    a, b = integers(64, 16, dtype=torch.float16), integers(48, 32, dtype=torch.float16)
    ptx = hopper.like_serial_reading(main, a, b, torch.empty(64, 16)).get_kernel_source()
    assert ptx.count("wgmma.mma_async") == 6 or '.pragma "nounroll"' in ptx


def test_an_operand_too_large_for_each_warp_to_hold_is_shared(run):
    @T.prim_func
    def main(A: T.Tensor((64, 128), "float16"), B: T.Tensor((128, 256), "float16"), C: T.Tensor((64, 128))):
        with T.Kernel(1, threads=256 if run.is_amd else 128):
            a, b = T.alloc_fragment((64, 128), "float16"), T.alloc_fragment((128, 128), "float16")
            c = T.alloc_fragment((64, 128), "float32")
            T.clear(c)
            T.copy(A, a)
            for k in range(2):
                T.copy(B[0, k * 128], b)
                T.gemm(a, b, c, policy=Policy.FullRow)
            T.copy(c, C)

    a, b, c = (
        integers(64, 128, dtype=torch.float16),
        integers(128, 256, dtype=torch.float16),
        torch.empty(64, 128),
    )
    kernel = run(main, a, b, c, pass_configs={tilec.PassConfigKey.TILEC_DISABLE_OPERAND_SWAPPING: True})
    assert_equal(c, a.float() @ (b[:, :128] + b[:, 128:]).float())
    # A wave of 64 lanes has room for it.
    assert ("to reach every warp" in remarks(kernel)) != run.is_amd
