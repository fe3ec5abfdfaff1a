"""TileLang's examples that call C++, at the sizes of their own benchmarks or of a model's layer."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch
from tilelang_cases import Case, Shape

_SIZE = 4096
_TILES = {"block_M": 256, "block_N": 128, "block_K": 128, "num_stages": 2, "threads": 256, "split": 1}
_BITNET = "bitnet-1.58b/kernel_benchmark/tilelang_bitnet_158_int8xint2_decode.py"


def _integers(shape: Shape, dtype: torch.dtype, low: int, high: int) -> torch.Tensor:
    return torch.randint(low, high, shape, dtype=dtype, device="cuda")


def _fp4_gemm(example: ModuleType) -> Any:
    return example.matmul(_SIZE, _SIZE, _SIZE, "bfloat16", "bfloat16", "float32", fast_dequant=True, **_TILES)


def _fp4_inputs() -> list[torch.Tensor]:
    activations = torch.randn(_SIZE, _SIZE, dtype=torch.bfloat16, device="cuda")
    return [activations, _integers((_SIZE, _SIZE // 2), torch.uint8, 0, 256)]


def _mxfp4_inputs() -> list[torch.Tensor]:
    bias = torch.zeros(_SIZE, _SIZE, dtype=torch.bfloat16, device="cuda")
    return [*_fp4_inputs(), _integers((_SIZE, _SIZE // 32), torch.uint8, 0, 4), bias]


def _int4_inputs(size: int) -> list[torch.Tensor]:
    """The sum is in float16, so small integers keep most of it exact in any order."""
    activations = _integers((1, size), torch.float16, -1, 2)
    return [activations, _integers((size, size // 2), torch.int8, -128, 128), torch.zeros_like(activations)]


def _bitnet(example: ModuleType) -> Any:
    T = example.T
    return example.tilelang.compile(
        example.bitnet_158_int8xint2_decode(1, 16384, 16384, T.int8, T.int32, T.int32)
    )


def _bitnet_inputs() -> list[torch.Tensor]:
    operands = [_integers(shape, torch.int8, -128, 128) for shape in ((1, 16384), (16384, 4096))]
    return [*operands, torch.zeros(1, 16384, dtype=torch.int32, device="cuda")]


EXTERN_CASES = {
    "gemm bf16 x fp4": Case(
        "dequantize_gemm/example_dequant_gemm_bf16_fp4_hopper.py", _fp4_gemm, _fp4_inputs
    ),
    "gemm bf16 x mxfp4": Case(
        "dequantize_gemm/example_dequant_gemm_bf16_mxfp4_hopper.py", _fp4_gemm, _mxfp4_inputs
    ),
    "gemv fp16 x int4": Case(
        "dequantize_gemm/example_dequant_gemv_fp16xint4.py",
        lambda m: m.dequantize_gemv(1, 8192, 8192, "float16", "float16", "float16", fast_decoding=True),
        lambda: _int4_inputs(8192),
        written=1,
    ),
    # Its prefill kernel imports an emitter that TileLang itself no longer has.
    "bitnet decode": Case(_BITNET, _bitnet, _bitnet_inputs, written=1),
}
