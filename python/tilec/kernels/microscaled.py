"""Products of MXFP8, MXFP4 and NVFP4 matrices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tilec
import tilec.language as T
from tilec.blockscaled import FORMATS, Format, chunk_layout, chunked_shape
from tilec.kernels.arguments import FLOATS, Spec, check, name_of, one_of, refusal, spec_of
from tilec.kernels.compiled import MAX_KERNELS
from tilec.kernels.machine import Machine, machine_of
from tilec.math import cdiv
from tilec.runtime.jit.custom_op import custom_op
from tilec.runtime.torch.operators import is_traced

#: A step along K takes whole chunks of scales in every format.
_STEP = 128


class Tiles(NamedTuple):
    m: int
    n: int
    stages: int
    threads: int


_CHOICES = (Tiles(128, 256, 3, 256), Tiles(128, 128, 2, 256), Tiles(64, 64, 2, 128))


def microscaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    factor: float = 1.0,
    out_dtype: torch.dtype = torch.bfloat16,
) -> torch.Tensor:
    """`factor * (a * scale_a) @ (b * scale_b).T`, as `tilec.blockscaled` quantises and chunks them."""
    tensors = a, b, scale_a, scale_b
    return (_operator if is_traced(*tensors) else _microscaled_matmul)(*tensors, factor, out_dtype)


def _microscaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    factor: float,
    out_dtype: torch.dtype,
) -> torch.Tensor:
    tensors = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b}
    kernel = _plan(*(spec_of(*each) for each in tensors.items()), out_dtype)
    return kernel(*(each.contiguous() for each in tensors.values()), factor)


_operator = custom_op(
    "tilec::microscaled_matmul",
    _microscaled_matmul,
    shapes=lambda a, b, *others: a.new_empty((a.shape[0], b.shape[0]), dtype=others[-1]),
)


def _format_of(name: str, elements: Spec, scales: Spec, device: torch.device) -> Format:
    check(name, elements, [each.element.as_torch() for each in FORMATS.values()], device)
    if len(elements.shape) != 2:
        raise refusal(f"`{name}` must be a matrix, but has shape {tuple(elements.shape)}")
    by_scale = {
        each.scale.as_torch(): each for each in FORMATS.values() if each.element.as_torch() == elements.dtype
    }
    check(f"scale_{name}", scales, list(by_scale), device)
    return by_scale[scales.dtype]


@functools.lru_cache(MAX_KERNELS)
def _plan(
    a: Spec, b: Spec, scale_a: Spec, scale_b: Spec, out_dtype: torch.dtype
) -> Callable[..., torch.Tensor]:
    left, right = _format_of("a", a, scale_a, a.device), _format_of("b", b, scale_b, a.device)
    M, N, K = a.shape[0], b.shape[0], a.shape[1] * 8 // left.element.bits
    if (depth := b.shape[1] * 8 // right.element.bits) != K:
        raise refusal(f"`a` and `b` must be (M, K) and (N, K), but their rows have {K} and {depth} elements")
    for name, scales, rows in (("scale_a", scale_a, M), ("scale_b", scale_b, N)):
        check(name, scales, [scale_a.dtype], a.device, [chunked_shape(rows, cdiv(K, left.block))])
    if out_dtype not in FLOATS:
        raise refusal(f"`out_dtype` must be {one_of(map(name_of, FLOATS))}, but is {out_dtype}")
    machine = machine_of(a.device)
    return _kernel(
        N, K, left, right, name_of(out_dtype), choose_tiles(M, N, left, right, machine), machine.target
    )


def choose_tiles(M: int, N: int, a: Format, b: Format, machine: Machine) -> Tiles:
    """The largest that fill the GPU. A third of shared memory is left for decoding and for the result."""

    def suits(tiles: Tiles) -> bool:
        bits = tiles.m * a.element.bits + tiles.n * b.element.bits
        stage_bytes = _STEP * bits // 8 + (tiles.m + tiles.n) * _STEP // a.block
        is_busy = tiles.m < 2 * M and 2 * cdiv(M, tiles.m) * cdiv(N, tiles.n) > machine.multiprocessors
        return is_busy and 3 * tiles.stages * stage_bytes <= 2 * machine.shared_bytes

    return next(filter(suits, _CHOICES), _CHOICES[-1])


@functools.lru_cache(MAX_KERNELS)
def _kernel(N: int, K: int, left: Format, right: Format, dtype: str, tiles: Tiles, target: str) -> Any:
    M, blocks, all_blocks = T.dynamic("m"), _STEP // left.block, cdiv(K, left.block)

    @T.prim_func
    def microscaled_matmul(
        A: T.Tensor((M, K), left.element),
        B: T.Tensor((N, K), right.element),
        ScaleA: T.Tensor(chunked_shape(M, all_blocks), left.scale),
        ScaleB: T.Tensor(chunked_shape(N, all_blocks), right.scale),
        factor: T.float32,
        C: T.Tensor((M, N), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(M, tiles.m), T.ceildiv(N, tiles.n), threads=tiles.threads) as (bm, bn):
            a = T.alloc_shared((tiles.m, _STEP), left.element)
            b = T.alloc_shared((tiles.n, _STEP), right.element)
            scale_a = T.alloc_shared((tiles.m, blocks), left.scale)
            scale_b = T.alloc_shared((tiles.n, blocks), right.scale)
            c = T.alloc_fragment((tiles.m, tiles.n), "float32")
            T.annotate_layout({ScaleA: chunk_layout(ScaleA), ScaleB: chunk_layout(ScaleB)})
            first_m, first_n = bm * tiles.m, bn * tiles.n

            T.clear(c)
            for step in T.Pipelined(T.ceildiv(K, _STEP), num_stages=tiles.stages):
                T.copy(A[first_m, step * _STEP], a)
                T.copy(B[first_n, step * _STEP], b)
                T.copy(ScaleA[first_m, step * blocks], scale_a)
                T.copy(ScaleB[first_n, step * blocks], scale_b)
                T.gemm_blockscaled(a, b, c, scale_a, scale_b, transpose_B=True)
            for i, j in T.Parallel(tiles.m, tiles.n):
                c[i, j] *= factor
            T.copy(c, C[first_m, first_n])

    return tilec.compile(microscaled_matmul, out_idx=-1, target=target)
