"""Block-scaled gemms whose author brings the scales to tensor memory."""

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import assert_equal, integers, remarks

import tilec
import tilec.language as T

FP8, FP4 = "float8_e4m3fn", "float4_e2m1fn"
ROWS, DEPTH = 128, 128


def scaled(N, K, types, granules, blocks, load, waits=True):
    """A word of scales is loaded for each step, though it may serve for several."""
    M, share = blocks * ROWS, N // blocks
    words = [T.ceildiv(K, 4 * granule) for granule in granules]

    @T.prim_func
    def program(
        A: T.Tensor((M, K), types[0]),
        B: T.Tensor((N, K), types[1]),
        SA: T.Tensor((words[0], M), "int32"),
        SB: T.Tensor((words[1], N), "int32"),
        C: T.Tensor((M, N)),
    ):
        with T.ClusterKernel(blocks, cluster_dims=blocks, threads=128) as rank:
            a, b = T.alloc_shared((ROWS, DEPTH), types[0]), T.alloc_shared((share, DEPTH), types[1])
            scales, cells = T.alloc_shared(ROWS + N, "int32"), T.alloc_tmem((128, 4 + N // 32), "int32")
            c = T.alloc_tmem((ROWS, N), "float32")
            landed, done = T.alloc_barrier(128), T.alloc_barrier(1)
            for k in T.serial(K // DEPTH):
                load(A[rank * ROWS, k * DEPTH], a, landed)
                load(B[rank * share, k * DEPTH], b, landed)
                load(SA[k * DEPTH // (4 * granules[0]), rank * ROWS], scales[:ROWS], landed)
                load(SB[k * DEPTH // (4 * granules[1]), 0], scales[ROWS:], landed)
                T.barrier_arrive(landed)
                T.barrier_wait(landed, k)
                T.tcgen05_sf_warp_transpose(scales)
                T.cluster_sync()
                T.tcgen05_cp_warpx4(scales[:ROWS], cells, use_2cta=blocks == 2)
                T.tcgen05_cp_warpx4(scales[ROWS:], cells, 4, use_2cta=blocks == 2)
                (T.tcgen05_gemm_blockscaled if waits else T.gemm_blockscaled)(
                    *(a, b, c, cells, cells[:, 4:]),
                    transpose_B=True,
                    clear_accum=k == 0,
                    mbar=done,
                    k_start=k * DEPTH,
                    sf_a_granularity_k=granules[0],
                    sf_b_granularity_k=granules[1],
                    use_2cta=blocks == 2,
                )
                if waits:
                    T.barrier_wait(done, k)
            T.copy(c, C[rank * ROWS, 0])

    return program


def by_engine(source, target, barrier):
    T.tma_copy(source, target, barrier=barrier)


def by_threads(source, target, barrier):
    T.copy(source, target)


def operand(rows, K, dtype, granule):
    """Its elements and its words of scales as they are stored, and its value."""
    elements, exponents = integers(rows, K, limit=4), integers(rows, -(-K // (4 * granule)) * 4)
    words = (exponents + 127).to(torch.uint8).view(torch.int32).T.contiguous()
    value = elements * (2**exponents).repeat_interleave(granule, 1)[:, :K]
    if dtype == FP8:
        return elements.to(torch.float8_e4m3fn), words, value
    codes = torch.from_numpy(elements.numpy().astype(ml_dtypes.float4_e2m1fn).view(np.uint8))
    return codes[:, ::2] | codes[:, 1::2] << 4, words, value


@pytest.mark.parametrize(
    ("types", "granules", "N", "blocks", "load", "kind"),
    [
        ((FP8, FP8), (32, 128), 256, 1, by_engine, "mxf8f6f4"),
        ((FP4, FP8), (128, 64), 128, 2, by_engine, "mxf8f6f4"),
        ((FP8, FP4), (32, 32), 128, 1, by_threads, "mxf8f6f4"),
        ((FP4, FP4), (64, 64), 128, 1, by_engine, "mxf8f6f4"),
        ((FP4, FP4), (32, 32), 256, 2, by_engine, "mxf4"),
    ],
)
def test_types_and_granularities(blackwell, types, granules, N, blocks, load, kind):
    K = 384
    (a, sa, left), (b, sb, right) = map(operand, (blocks * ROWS, N), (K, K), types, granules)
    c = torch.zeros(blocks * ROWS, N)
    kernel = blackwell(scaled(N, K, types, granules, blocks, load), a, b, sa, sb, c)
    assert_equal(c, left @ right.T)
    assert f"kind::{kind}." in kernel.get_kernel_source() and "cannot be copied" not in remarks(kernel)


@pytest.mark.parametrize("blocks", [1, 2])
def test_form_that_is_complete_on_return(blackwell, blocks):
    (a, sa, left), (b, sb, right) = (operand(rows, 256, FP8, 32) for rows in (blocks * ROWS, 128))
    c = torch.zeros(blocks * ROWS, 128)
    blackwell(scaled(128, 256, (FP8, FP8), (32, 32), blocks, by_engine, waits=False), a, b, sa, sb, c)
    assert_equal(c, left @ right.T)


def multiply(cells, granule=32, dtype=FP8, N=128, k_start=0):
    a, b, c = (
        T.alloc_shared((128, 128), dtype),
        T.alloc_shared((128, N), dtype),
        T.alloc_tmem((128, N), "float32"),
    )
    depths = {"sf_a_granularity_k": granule, "sf_b_granularity_k": granule}
    T.tcgen05_gemm_blockscaled(a, b, c, cells, cells, k_start=k_start, **depths)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda words, cells: T.tcgen05_sf_warp_transpose(words[0, :100]), "multiple of 128 adjacent words"),
        (lambda words, cells: T.tcgen05_cp_warpx4(words[:, :64], cells), "multiple of 128 adjacent words"),
        (lambda words, cells: T.tcgen05_cp_warpx4(words[0, 1:129], cells), "multiple of 16 bytes"),
        (lambda words, cells: T.tcgen05_cp_warpx4(words[0, :], cells), "needs 128 rows and 8 columns"),
        (lambda words, cells: T.tcgen05_cp_warpx4(words[0, :128], words), "must be in tensor memory"),
        (lambda words, cells: multiply(cells, N=256), "SFB_tmem .* needs 128 rows and 8 columns"),
        (lambda words, cells: multiply(cells, granule=16), "multiples of 32"),
        (lambda words, cells: multiply(cells, k_start=16), "`k_start` .* multiple of 32"),
        (lambda words, cells: multiply(cells, dtype="float16"), "must be float8_e4m3fn or"),
        (lambda words, cells: multiply(cells, dtype=FP4), "4-bit operand do not run along K"),
    ],
)
def test_refusals(body, message):
    def program():
        with T.Kernel(1, threads=128):
            body(T.alloc_shared((2, 256), "uint32"), T.alloc_tmem((128, 4), "uint32"))

    with pytest.raises(tilec.CompileError, match=message) as caught:
        tilec.compile(T.prim_func(program), target="sm_100a")
    assert caught.value.file == __file__


def test_a_run_time_start_along_k_is_checked(blackwell):
    @T.prim_func
    def program(start: T.int32):
        with T.Kernel(1, threads=128):
            multiply(T.alloc_tmem((128, 4), "uint32"), k_start=start)

    with pytest.raises(tilec.SimulationError, match="`k_start` of this gemm must be a multiple of 32"):
        blackwell(program, 40)
