"""The expected values come from ml_dtypes alone. Only the chunked order is `tilec.blockscaled`'s."""

import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import count, remarks

import tilec
import tilec.language as T
from tilec import blockscaled

E4M3, E5M2, FP4, E8M0 = "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "float8_e8m0fnu"
NAN_SCALE = 255


@pytest.fixture
def random():
    return np.random.default_rng(0)


def values(codes, dtype):
    return codes.astype(np.uint8).view(getattr(ml_dtypes, dtype)).astype(np.float64)


def finite_codes(random, shape, dtype):
    codes = np.arange(2 ** T.dtype(dtype).bits)
    return random.choice(codes[np.isfinite(values(codes, dtype))], shape)


def scale_codes(random, shape, dtype):
    return random.integers(*((120, 135) if dtype == E8M0 else (0, 127)), shape)


def tensor(codes, dtype):
    codes = np.ascontiguousarray(codes, np.uint8)
    if dtype == FP4:
        return torch.from_numpy(codes[..., 0::2] + 16 * codes[..., 1::2])
    return torch.from_numpy(codes).view(getattr(torch, dtype))


def scaled(codes, dtype, scales, scale_dtype, block):
    return values(codes, dtype) * values(scales, scale_dtype).repeat(block, axis=1)[:, : codes.shape[1]]


def assert_product(actual, a, b):
    """Each sum may be off by what float32 loses in adding its terms, however it rounds."""
    with np.errstate(over="ignore", invalid="ignore"):
        exact, bound = np.einsum("mk,nk->mn", a, b), a.shape[1] * (2.0**-23 * abs(a) @ abs(b).T + 2.0**-149)
        expected = exact.astype(np.float32)
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual.numpy()[~is_finite], expected[~is_finite])
    assert (abs(actual.numpy()[is_finite] - exact[is_finite]) <= bound[is_finite]).all()


def pipelined(M, N, K, a_dtype, b_dtype, scale_dtype, block, tile):
    (m, n), k, blocks = tile[:2], min(K, tile[2]), T.ceildiv(K, block)

    @T.prim_func
    def main(
        A: T.Tensor((M, K), a_dtype),
        B: T.Tensor((N, K), b_dtype),
        ScaleA: T.Tensor(blockscaled.chunked_shape(M, blocks), scale_dtype),
        ScaleB: T.Tensor((N, blocks), scale_dtype),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m)) as (bx, by):
            a, scale_a = T.alloc_shared((m, k), a_dtype), T.alloc_shared((m, k // block), scale_dtype)
            b, scale_b = T.alloc_shared((n, k), b_dtype), T.alloc_shared((n, k // block), scale_dtype)
            c = T.alloc_fragment((m, n), "float32")
            T.annotate_layout({ScaleA: blockscaled.chunk_layout(ScaleA)})
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=2):
                T.copy(A[by * m, step * k], a)
                T.copy(B[bx * n, step * k], b)
                T.copy(ScaleA[by * m, step * (k // block)], scale_a)
                T.copy(ScaleB[bx * n, step * (k // block)], scale_b)
                T.gemm_blockscaled(a, b, c, scale_a, scale_b, transpose_B=True, clear_accum=step == 0)
            T.copy(c, C[by * m, bx * n])

    return main


def check(
    run, a, b, scale_a, scale_b, a_dtype, b_dtype, scale_dtype=E8M0, block=32, tile=(64, 32, 128), **options
):
    (M, K), N = a.shape, len(b)
    c = torch.zeros(M, N)
    kernel = run(
        pipelined(M, N, K, a_dtype, b_dtype, scale_dtype, block, tile),
        tensor(a, a_dtype),
        tensor(b, b_dtype),
        blockscaled.to_chunks(tensor(scale_a, scale_dtype)),
        tensor(scale_b, scale_dtype),
        c,
        **options,
    )
    assert_product(
        c, scaled(a, a_dtype, scale_a, scale_dtype, block), scaled(b, b_dtype, scale_b, scale_dtype, block)
    )
    return kernel


def ragged_operands(random, a_dtype, b_dtype, scale_dtype, block):
    sizes, K = (70, 24), 160
    elements = (
        finite_codes(random, (rows, K), dtype) for rows, dtype in zip(sizes, (a_dtype, b_dtype), strict=True)
    )
    return *elements, *(scale_codes(random, (rows, K // block), scale_dtype) for rows in sizes)


FORMATS = {"mxfp8": (E4M3, E5M2, E8M0, 32), "mxfp4": (FP4, FP4, E8M0, 32), "nvfp4": (FP4, FP4, E4M3, 16)}
NATIVE = FORMATS | {"fp8-64": (E5M2, E4M3, E8M0, 64), "mxfp4-16": (FP4, FP4, E8M0, 16)}


@pytest.mark.parametrize("format", FORMATS.values(), ids=list(FORMATS))
@pytest.mark.sweep(targets=3)
def test_ragged_product_in_a_pipeline(run, random, format):
    kernel = check(run, *ragged_operands(random, *format), *format)
    assert "no matrix instruction" not in remarks(kernel)


@pytest.mark.parametrize("format", FORMATS.values(), ids=list(FORMATS))
def test_the_reference_interpreter(random, format):
    def interpret(program, *tensors):
        tilec.compile(program, execution_backend="reference")(*tensors)

    check(interpret, *ragged_operands(random, *format), *format)


@pytest.mark.parametrize("tile", [(128, 24, 64), (256, 136, 128), (128, 256, 256)], ids=str)
@pytest.mark.parametrize("format", [*NATIVE.values()], ids=[*NATIVE])
def test_blackwell_applies_the_scales_itself(blackwell, random, format, tile):
    *types, scale_dtype, block = format
    sizes, K = (300, 140), 320
    a, b = (finite_codes(random, (rows, K), dtype) for rows, dtype in zip(sizes, types, strict=True))
    scales = (scale_codes(random, (rows, K // block), scale_dtype) for rows in sizes)
    kernel = check(blackwell, a, b, *scales, *format, tile=tile)
    assert count(kernel, "tcgen05.mma.block_scale") and "decoded" not in kernel.asm["gpu"]


@pytest.mark.parametrize("format", ["mxfp8", "mxfp4", "nvfp4"])
def test_blackwell_loads_chunks_of_scales_as_they_lie(monkeypatch, capsys, format):
    monkeypatch.setenv("TILEC_TARGET", "sm_100a")
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "block_scaled_gemm.py"))["main"](format)
    report = capsys.readouterr().out
    assert "a producer and an MMA warp" in report and "4 TMA load" in report and "cp.async" not in report


def test_blackwell_decodes_what_it_has_no_instruction_for(blackwell, random):
    format = (E4M3, FP4, E8M0, 32)
    kernel = check(blackwell, *ragged_operands(random, *format), *format, tile=(128, 32, 128))
    assert "no form for f8E4M3FN times f4E2M1FN" in remarks(kernel)


def test_every_scale_meets_every_other(run, random):
    """One term counts in each sum, so a result leaves float32's range only where it must."""
    a, b = finite_codes(random, (256, 32), E5M2), finite_codes(random, (32, 32), FP4)
    a[:, 1:] = 0
    scale_a = np.arange(256)[:, None]
    scale_b = np.array([*range(8), *range(8, 248, 15), *range(248, 256)])[:, None]
    check(run, a, b, scale_a, scale_b, E5M2, FP4)


@pytest.mark.parametrize("fast_math", [False, True])
def test_huge_scales_meet_tiny_ones(hopper, random, fast_math):
    """The steps of K differ in how they are multiplied. The last two only just decode to bfloat16."""
    a, b = finite_codes(random, (64, 640), E5M2), finite_codes(random, (32, 640), E5M2)
    scale_a = np.array([254, 127, 0, 127 + 110, 127 - 110]).repeat(4)
    scales = np.tile(scale_a, (64, 1)), np.tile(254 - scale_a, (32, 1))
    check(hopper, a, b, *scales, E5M2, E5M2, pass_configs={"tl.enable_fast_math": fast_math})


def test_special_values_spoil_only_their_own_rows_and_columns(hopper, random):
    a, b, scale_a, scale_b = ragged_operands(random, E5M2, E4M3, E8M0, 32)
    a[1, 40], a[2, 7], b[3, 150], scale_a[4, 4], scale_b[5, 0] = 0x7C, 0x7F, 0x7F, NAN_SCALE, NAN_SCALE
    a[6, :32], scale_a[6, 0], a[7, :32], scale_a[7, 0] = 0, 254, 0, NAN_SCALE
    check(hopper, a, b, scale_a, scale_b, E5M2, E4M3)


def test_slices_of_transposed_operands_in_a_group_of_threads(hopper, random):
    M, N, K, block = 40, 24, 96, 48

    @T.prim_func
    def main(
        A: T.Tensor((2, K, M), E4M3),
        B: T.Tensor((2 * K, N), FP4),
        Scales: T.Tensor((M + N, 5), E8M0),
        C: T.Tensor((M, N), "float32"),
    ):
        with T.Kernel(1, threads=256):
            a, b, scales = (T.alloc_shared(each.shape, each.dtype) for each in (A, B, Scales))
            c = T.alloc_fragment((M, N), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(Scales, scales)
            with T.ws(1):
                T.clear(c)
                for half in T.serial(2):
                    blocks = slice(1 + 2 * half, 3 + 2 * half)
                    rows = b[half * K : (half + 1) * K, :]
                    T.gemm_blockscaled(a[half, :, :], rows, c, scales[:M, blocks], scales[M:, blocks], True)
                T.copy(c, C)

    a, b = finite_codes(random, (2 * K, M), E4M3), finite_codes(random, (2 * K, N), FP4)
    scales, c = scale_codes(random, (M + N, 5), E8M0), torch.zeros(M, N)
    scales[:M, 4], scales[M:, 4] = 254, 0
    hopper(main, tensor(a.reshape(2, K, M), E4M3), tensor(b, FP4), tensor(scales, E8M0), c)
    assert_product(
        c, scaled(a.T, E4M3, scales[:M, 1:], E8M0, block), scaled(b.T, FP4, scales[M:, 1:], E8M0, block)
    )


@pytest.mark.parametrize(
    ("order", "start"), [("rowmajor", 128), ("rowmajor", 48), ("blockscaled_chunk_kmajor", 0)]
)
def test_scales_packed_in_words(hopper, random, order, start):
    M, K = 128, 128
    words = 2 if order != "rowmajor" else 4

    @T.prim_func
    def main(A: T.Tensor((M, K), FP4), Words: T.Tensor((M, words), "uint32"), C: T.Tensor((M, M), "float32")):
        with T.Kernel(1):
            a, packed = T.alloc_shared((M, K), FP4), T.alloc_shared((M, words), "uint32")
            c = T.alloc_fragment((M, M), "float32")
            T.copy(A, a)
            T.copy(Words, packed)
            (T.mma_gemm_blockscaled if start else T.gemm_blockscaled)(
                a, a, c, packed, packed, transpose_B=True, clear_accum=True,
                k_start=start, sf_a_granularity_k=16, sf_b_granularity_k=16, sf_layout=order,
            )  # fmt: skip
            T.copy(c, C)

    a, scales, c = (
        finite_codes(random, (M, K), FP4),
        scale_codes(random, (M, 4 * words), E4M3),
        torch.zeros(M, M),
    )
    stored = (
        scales.astype(np.uint8) if order == "rowmajor" else blockscaled.to_chunks(scales.astype(np.uint8))
    )
    hopper(main, tensor(a, FP4), torch.from_numpy(stored.view(np.uint32)), c)
    operand = scaled(a, FP4, scales[:, start // 16 :][:, : K // 16], E4M3, 16)
    assert_product(c, operand, operand)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"a": ((64, 64), "float16")},
            "A of T.gemm_blockscaled must be float8_e4m3fn or .* but `a` is float16",
        ),
        ({"b": ((32, 64), "int4")}, "B of T.gemm_blockscaled must be"),
        ({"b": ((32, 64), E4M3, "local.fragment")}, "B of T.gemm_blockscaled must be in shared memory"),
        ({"b": ((64, 32), E4M3)}, "needs equal K.*is transpose_B right"),
        ({"c": ((64, 32), "float16", "local.fragment")}, "C of T.gemm_blockscaled must be float32"),
        ({"scale_a": ((64, 2), "uint8")}, "scale_A of T.gemm_blockscaled must be float8_e8m0fnu or"),
        ({"scale_b": ((32, 2), E4M3)}, "scale_B, like scale_A, .* must be float8_e8m0fnu, but"),
        ({"scale_a": ((64, 2), E8M0, "local.fragment")}, "scale_A of T.gemm_blockscaled must be in shared"),
        ({"scale_a": ((64,), E8M0)}, "scale_A of T.gemm_blockscaled must be a matrix"),
        (
            {"scale_b": ((2, 32), E8M0)},
            r"\(64, K / block\) and \(32, K / block\), .* `scale_b` has \(2, 32\)",
        ),
        (
            {"scale_a": ((64, 8), E8M0), "scale_b": ((32, 8), E8M0)},
            "multiple of 16 .* 8 scales for a K of 64",
        ),
    ],
)
def test_wrong_operands_are_refused(changes, message):
    buffers = {
        "a": ((64, 64), E4M3),
        "b": ((32, 64), E4M3),
        "c": ((64, 32), "float32", "local.fragment"),
        "scale_a": ((64, 2), E8M0),
        "scale_b": ((32, 2), E8M0),
    } | changes

    def main():
        with T.Kernel(1):
            a, b, c, scale_a, scale_b = (T.alloc_shared(*each) for each in buffers.values())
            T.gemm_blockscaled(a, b, c, scale_a, scale_b, transpose_B=True)

    with pytest.raises(tilec.CompileError, match=message) as caught:
        T.prim_func(main)
    assert "T.gemm_blockscaled(a, b, c" in str(caught.value)
