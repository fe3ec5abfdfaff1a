"""TileLang's examples, with the tiles and sizes that their own files use. The "long" cases are larger."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch

Shape = tuple[int, ...]


class Case(NamedTuple):
    #: Within the examples/ folder.
    file: str
    build: Callable[[ModuleType], Any]
    inputs: Callable[[], list[torch.Tensor]]
    #: How many of the last inputs the kernel writes its results to, if it returns none.
    written: int = 0
    #: How many calls it takes before the results are compared.
    calls: int = 1


def _normal(*shapes: Shape, dtype: torch.dtype = torch.float16) -> list[torch.Tensor]:
    return [torch.randn(shape, device="cuda").to(dtype) for shape in shapes]


def _zeros(*shapes: Shape, dtype: torch.dtype = torch.float32) -> list[torch.Tensor]:
    return [torch.zeros(shape, dtype=dtype, device="cuda") for shape in shapes]


def _bytes(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    return torch.randint(256, shape, dtype=torch.uint8, device="cuda").view(dtype)


def _gemm(M: int, N: int, K: int, m: int, n: int, k: int) -> dict[str, int]:
    return {"M": M, "N": N, "K": K, "block_M": m, "block_N": n, "block_K": k}


def _attention(m: int, n: int, stages: int, threads: int) -> dict[str, int]:
    return {"block_M": m, "block_N": n, "num_stages": stages, "threads": threads}


def _backward_inputs(batch: int, length: int, heads: int, dim: int) -> list[torch.Tensor]:
    shape, rows = (batch, length, heads, dim), (batch, heads, length)
    # About the logarithm of a row's sum, which keeps the probabilities in range.
    norms = torch.full(rows, float(length.bit_length()), device="cuda")
    gradients = [*_zeros(shape), *_zeros(shape, shape, dtype=torch.float16)]
    return [*_normal(*[shape] * 4), norms, *_normal(rows, dtype=torch.float32), *gradients]


def _mla_inputs() -> list[torch.Tensor]:
    return _normal((132, 128, 512), (132, 128, 64), (132, 8192, 1, 512), (132, 8192, 1, 64))


_SQUARE, _PACKED = (4096, 4096), (4096, 2048)
_E4M3 = torch.float8_e4m3fn

CASES = {
    "gemm": Case(
        "gemm/example_gemm.py",
        lambda m: m.matmul.compile(**_gemm(1024, 1024, 1024, 128, 128, 32)),
        lambda: _normal((1024, 1024), (1024, 1024)),
    ),
    "gemm persistent": Case(
        "gemm/example_gemm_persistent.py",
        lambda m: m.matmul_persistent.compile(
            **_gemm(4096, 4096, 4096, 128, 256, 64), threads=256, num_stages=3
        ),
        lambda: _normal(_SQUARE, _SQUARE),
    ),
    "gemm split-k": Case(
        "gemm_splitk/example_tilelang_gemm_splitk.py",
        lambda m: m.matmul.compile(**_gemm(4096, 4096, 4096, 128, 128, 32), split_k=4),
        lambda: [*_normal(_SQUARE, _SQUARE), *_zeros(_SQUARE)],
        written=1,
    ),
    "gemm fp8": Case(
        "gemm_fp8/example_tilelang_gemm_fp8.py",
        lambda m: m.matmul.compile(**_gemm(4096, 4096, 4096, 128, 128, 64), dtype=m.T.float8_e4m3fn),
        lambda: [(each / 8).to(_E4M3) for each in _normal(_SQUARE, _SQUARE)],
    ),
    "gemm fp8 promoted": Case(
        "gemm_fp8/example_tilelang_gemm_fp8_2xAcc.py",
        lambda m: m.matmul.compile(**_gemm(1024, 1024, 8192, 128, 128, 64), dtype=m.T.float8_e4m3fn),
        lambda: _normal((1024, 8192), (1024, 8192), dtype=_E4M3),
    ),
    "mha": Case(
        "flash_attention/example_mha_fwd_bshd.py",
        lambda m: m.flashattn(8, 32, 4096, 128, False, **_attention(128, 128, 1, 128)),
        lambda: _normal(*[(8, 4096, 32, 128)] * 3),
    ),
    "mha bhsd": Case(
        "flash_attention/example_mha_fwd_bhsd.py",
        lambda m: m.flashattn(1, 32, 256, 256, 64, False, **_attention(128, 128, 2, 256)),
        lambda: _normal(*[(1, 32, 256, 64)] * 3),
    ),
    "mha bhsd, long": Case(
        "flash_attention/example_mha_fwd_bhsd.py",
        lambda m: m.flashattn(4, 16, 4096, 4096, 128, False, **_attention(128, 128, 2, 256)),
        lambda: _normal(*[(4, 16, 4096, 128)] * 3),
    ),
    "mha bhsd, long, causal": Case(
        "flash_attention/example_mha_fwd_bhsd.py",
        lambda m: m.flashattn(4, 16, 4096, 4096, 128, True, **_attention(128, 128, 2, 256)),
        lambda: _normal(*[(4, 16, 4096, 128)] * 3),
    ),
    "gqa": Case(
        "flash_attention/example_gqa_fwd_bshd.py",
        lambda m: m.flashattn(1, 64, 4096, 128, False, groups=16, **_attention(64, 64, 2, 128)),
        lambda: _normal((1, 4096, 64, 128), (1, 4096, 4, 128), (1, 4096, 4, 128)),
    ),
    "mha backward": Case(
        "flash_attention/example_mha_bwd_bshd.py",
        lambda m: m.flashattn_bwd(8, 32, 1024, 64, False, 64, 64),
        lambda: _backward_inputs(8, 1024, 32, 64),
        written=3,
    ),
    "mla": Case(
        "deepseek_mla/example_mla_decode.py",
        lambda m: m.flashattn(132, 128, 1, 8192, 512, 64, 64, 64, 1, 576**-0.5),
        _mla_inputs,
    ),
    "rms norm": Case(
        "norm/rms_norm.py",
        lambda m: m.rms_norm.compile(M=8192, N=8192, blk_m=1),
        lambda: _normal((8192, 8192), dtype=torch.float32),
    ),
    "layer norm": Case(
        "norm/layernorm.py",
        lambda m: m._layernorm_fwd(4096, 8192),
        lambda: _normal((4096, 8192), (8192,), (8192,), dtype=torch.bfloat16),
    ),
    "dequantise fp4": Case(
        "dequantize_gemm/example_dequant_gemm_fp4_hopper.py",
        lambda m: m.matmul(
            4096, 4096, 4096, "float16", "float16", "float32",
            num_bits=4, block_M=128, block_N=128, block_K=128, num_stages=2, threads=256, split=1,
        ),
        lambda: [*_normal(_SQUARE), _bytes(_PACKED, torch.uint8)],
    ),
    "dequantise w4a8": Case(
        "dequantize_gemm/example_dequant_gemm_w4a8.py",
        lambda m: m.matmul_int8xint4(
            4096, 4096, 4096, "int8", "int32", "int32",
            num_bits=4, block_M=32, block_N=32, block_K=128, num_stages=1, threads=128,
        ),
        lambda: [_bytes(_SQUARE, torch.int8), _bytes(_PACKED, torch.uint8)],
    ),
}  # fmt: skip


def _specialised_gemm(variant: str, function: str, size: int) -> Case:
    return Case(
        f"warp_specialize/example_warp_specialize_gemm_{variant}.py",
        lambda m: getattr(m, function).compile(**_gemm(size, size, size, 128, 128, 64)),
        lambda: _normal((size, size), (size, size)),
    )


def _split_mla_inputs(splits: int) -> list[torch.Tensor]:
    return [*_mla_inputs(), *_zeros((132, 128, splits), (132, 128, splits, 512), dtype=torch.float16)]


def _hyper_connection_inputs(tokens: int = 8192, width: int = 4096) -> list[torch.Tensor]:
    products, squares, scale, base = _normal((1, tokens, 24), (1, tokens), (3,), (24,), dtype=torch.float32)
    residual, result = _normal((tokens, 4, width), (tokens, width), dtype=torch.bfloat16)
    mixes = _zeros((tokens, 4), (tokens, 16))
    return [products, (squares.abs() + 1) * 4 * width, scale, base, residual, *mixes, result]


def _vertical_and_slash_inputs() -> list[torch.Tensor]:
    """Each block of queries sees up to 100 blocks of keys, ending at its own, and up to 500 columns."""
    block = torch.arange(256, device="cuda").expand(1, 8, 256)
    offsets = (block[..., None] - torch.arange(200, device="cuda")).clamp(min=0) * 64
    columns = torch.arange(1000, device="cuda").expand(1, 8, 256, 1000) * 3
    pattern = (block + 1).clamp(max=100), offsets, ((block - 100) * 20).clamp(0, 500), columns
    return [*_normal(*[(1, 8, 16384, 64)] * 3), *(each.int().contiguous() for each in pattern)]


def _sparse_mla_inputs() -> list[torch.Tensor]:
    """Each query picks 2048 of the keys that it may see."""
    q, kv = (each / 10 for each in _normal((1, 4096, 128, 576), (1, 8192, 1, 576), dtype=torch.bfloat16))
    picked = torch.rand(1, 4096, 1, 4096, device="cuda").argsort()[..., :2048].int().contiguous()
    return [q, kv, picked, torch.tensor([4096], dtype=torch.int32, device="cuda")]


def _sparse_mla(variant: str) -> Case:
    return Case(
        f"deepseek_v32/sparse_mla_fwd_{variant}.py",
        lambda m: lambda *inputs: m.sparse_mla_fwd(*inputs, 128, 512, 64, 2048, 1, CP0=False)[0],
        _sparse_mla_inputs,
    )


#: The examples that use the explicit hardware level, with the slowest to compile first.
EXPLICIT_CASES = {
    "sparse mla, pipelined": _sparse_mla("pipelined"),
    "sparse mla, seesaw": _sparse_mla("seesaw"),
    "mla, two groups": Case(
        "warp_specialize/example_warp_specialize_flashmla.py",
        lambda m: m.flashattn(132, 128, 1, 8192, 512, 64, 64, 64, 1),
        lambda: _split_mla_inputs(1),
    ),
    "mla, three groups": Case(
        "deepseek_mla/example_mla_decode_ws.py",
        lambda m: m.flashattn(132, 128, 1, 8192, 512, 64, 64, 64, 1, 576**-0.5),
        lambda: _split_mla_inputs(1),
    ),
    "mla, grid barrier": Case(
        "deepseek_mla/example_mla_decode_persistent.py",
        lambda m: m.flashattn(132, 128, 1, 8192, 512, 64, 64, 64, 2),
        lambda: _split_mla_inputs(2),
        # TileLang 0.1.15 loses the grid barrier, and so reads some partial results of the call before.
        calls=2,
    ),
    "vertical and slash attention": Case(
        "minference/example_vertical_slash_sparse_attn.py",
        lambda m: m._tl_vs_sparse_flashattn(1, 8, 16384, 64, 1000, 200),
        _vertical_and_slash_inputs,
    ),
    "hyper-connections": Case(
        "deepseek_mhc/example_mhc_pre.py",
        lambda m: lambda *tensors: m.mhc_pre_big_fuse_tilelang(*tensors, 4096, 1e-6, 1e-6, 1e-6, 1.0, 10, 1),
        _hyper_connection_inputs,
        written=3,
    ),
    "gemm, two stages": _specialised_gemm("barrierpipe_stage2", "matmul", 8192),
    "gemm, soft pipeline": _specialised_gemm("softpipe_stage2", "matmul", 8192),
    "gemm, group 0 loads": _specialised_gemm("copy_0_gemm_1", "matmul_warp_specialize_copy_0_gemm_1", 4096),
    "gemm, group 1 loads": _specialised_gemm("copy_1_gemm_0", "matmul_warp_specialize_copy_1_gemm_0", 8192),
    "gemm, both load": _specialised_gemm("copy_gemm_0_1", "matmul_warp_specialize_copy_gemm_0_1", 4096),
    "gemm, by an emitter": Case(
        "gemm/example_gemm_intrinsics.py",
        lambda m: m.tl_matmul.compile(
            M=4096, N=4096, K=4096, in_dtype="float16", out_dtype="float16", accum_dtype="float32"
        ),
        lambda: _normal((4096, 4096), (4096, 4096)),
    ),
    "gemv, all-reduce": Case(
        "gemv/example_gemv.py",
        lambda m: m.splitk_gemv_vectorized_tvm.compile(N=4096, K=4096, BLOCK_N=2, reduce_threads=32),
        lambda: _normal((4096,), (4096, 4096)),
    ),
}
