"""The matrix products of `tilec.kernels` against cuBLAS. B is column-major, as a layer's weights are."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from functools import partial

import torch
from checks import BF16_TOLERANCE, check
from options import Options
from report import Report
from timing import compare

from tilec import kernels

LARGE_SHAPES = [
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (8192, 8192, 1024),
    (4096, 14336, 4096),
]
LAYERS = [(4096, 4096), (14336, 4096), (4096, 14336), (8192, 8192)]
#: Layers and numbers of rows that few tiles fit, or that leave a last wave part empty.
UNEVEN_LAYERS = [(6144, 4096), (3584, 18944), (28672, 4096), (7168, 2048), (1536, 1536)]
UNEVEN_ROWS = (48, 333, 2500, 8192)
#: Hopper's tensor cores drop the low bits of sums of 8-bit products, and that adds up along K.
FAST_FP8_TOLERANCE = 2**-7
#: The weights are exact, so only the result is rounded to fp16.
W4A16_TOLERANCE = 2**-11
BLOCK = 128


def gemm(options: Options) -> Report:
    return _bf16("GEMM in bf16, TFLOP/s", LARGE_SHAPES, options)


def gemm_small(options: Options) -> Report:
    shapes = [(M, N, K) for M, (N, K) in itertools.product((16, 128, 1000), LAYERS)]
    return _bf16("GEMM in bf16 with few rows, TFLOP/s", shapes, options)


def gemm_uneven(options: Options) -> Report:
    shapes = [(M, N, K) for M, (N, K) in itertools.product(UNEVEN_ROWS, UNEVEN_LAYERS)]
    return _bf16("GEMM in bf16 with uneven waves, TFLOP/s", [*shapes, (512, 512, 65536)], options)


def _bf16(title: str, shapes: Iterable[tuple[int, int, int]], options: Options) -> Report:
    report = Report(title)
    for M, N, K in shapes:
        a, b = _operands(M, N, K, torch.bfloat16)
        ours = partial(kernels.matmul, a, b)
        error = check(f"gemm {M}x{N}x{K}", ours, a.double() @ b.double())
        times = compare({"tilec": ours, "cuBLAS": partial(torch.matmul, a, b)}, options.rounds)
        report.add_race({"M": M, "N": N, "K": K}, times, 2 * M * N * K / 1e12, error=error)
    return report.with_ratios()


def gemm_fp8(options: Options) -> Report:
    report = Report("GEMM from e4m3 to bf16 with a scale for each tensor, TFLOP/s")
    for is_fast, (M, N, K) in itertools.product((True, False), LARGE_SHAPES):
        case = {"accumulation": "fast" if is_fast else "promoted", "M": M, "N": N, "K": K}
        a, b = _operands(M, N, K, torch.float8_e4m3fn)
        scales = {"scale_a": _scales(), "scale_b": _scales()}
        ours = partial(kernels.matmul, a, b, **scales, fast_accumulation=is_fast)
        theirs = partial(torch._scaled_mm, a, b, **scales, out_dtype=torch.bfloat16, use_fast_accum=is_fast)
        expected = (a.double() * scales["scale_a"]) @ (b.double() * scales["scale_b"])
        error = check(f"gemm {case}", ours, expected, FAST_FP8_TOLERANCE if is_fast else BF16_TOLERANCE)
        times = compare({"tilec": ours, "cuBLAS": theirs}, options.rounds)
        report.add_race(case, times, 2 * M * N * K / 1e12, error=error)
    return report.with_ratios()


def gemm_block_scaled(options: Options) -> Report:
    report = Report("GEMM from e4m3 to bf16, TFLOP/s: tilec scales blocks, and cuBLAS only whole tensors")
    for M, N, K in LARGE_SHAPES:
        a, b = _operands(M, N, K, torch.float8_e4m3fn)
        scale_a, scale_b = _scales(K // BLOCK, M).T, _scales(K // BLOCK, N // BLOCK)
        ours = partial(kernels.block_scaled_matmul, a, b, scale_a, scale_b)
        theirs = partial(torch._scaled_mm, a, b, _scales(), _scales(), out_dtype=torch.bfloat16)
        scaled_a = a.double() * scale_a.repeat_interleave(BLOCK, 1)
        scaled_b = b.double() * scale_b.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        error = check(f"block-scaled gemm {M}x{N}x{K}", ours, scaled_a @ scaled_b)
        times = compare({"tilec": ours, "cuBLAS": theirs}, options.rounds)
        report.add_race({"M": M, "N": N, "K": K}, times, 2 * M * N * K / 1e12, error=error)
    return report.with_ratios()


def w4a16(options: Options) -> Report:
    N = K = 8192
    codes, scales = torch.randint(16, (N, K), dtype=torch.uint8, device="cuda"), _scales(N, K // BLOCK).half()
    packed, weights = kernels.pack_w4(codes, scales), (codes.half() - 8) * scales.repeat_interleave(BLOCK, 1)
    report = Report(f"4-bit weights in groups of {BLOCK}, against cuBLAS on fp16 ones, microseconds")
    for M in (1, 16):
        x = torch.randn(M, K, dtype=torch.float16, device="cuda")
        ours = partial(kernels.w4a16_matmul, x, packed)
        error = check(f"w4a16 with {M} rows", ours, x.double() @ weights.double().T, W4A16_TOLERANCE)
        times = compare({"tilec": ours, "cuBLAS": partial(torch.matmul, x, weights.T)}, options.rounds)
        report.add_race({"M": M, "N": N, "K": K}, times, error=error)
    return report.with_ratios()


def _operands(M: int, N: int, K: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(M, K, device="cuda").to(dtype), torch.randn(N, K, device="cuda").to(dtype).T


def _scales(*shape: int) -> torch.Tensor:
    return torch.rand(shape, device="cuda") + 0.5
