"""RMSNorm and softmax, along the last dimension.

A row that fits in a block's registers is read once. A longer one is read twice, in chunks.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import tilec
import tilec.language as T
from tilec.kernels import gradients
from tilec.kernels.arguments import FLOATS, Spec, check, like_first, name_of, refusal, spec_of
from tilec.kernels.compiled import compiled, remember_plans
from tilec.kernels.machine import machine_of
from tilec.runtime.jit.custom_op import custom_op
from tilec.runtime.torch.operators import is_traced, needs_gradient

#: Each thread holds up to this many elements. Short rows share a block, to give it that much to load.
_PER_THREAD = 32
_LEAST_THREADS, _MOST_THREADS = 128, 1024


class _Tile(NamedTuple):
    rows: int
    columns: int
    threads: int


def rms_norm(x: torch.Tensor, weight: torch.Tensor | None = None, eps: float = 1e-6) -> torch.Tensor:
    """`x / sqrt(mean(x**2) + eps) * weight`, computed in float32."""
    is_operator = is_traced(x, weight) or needs_gradient(x, weight)
    return (_rms_norm_operator if is_operator else _run_rms_norm)(x, weight, eps)


def softmax(x: torch.Tensor) -> torch.Tensor:
    """`exp(x) / sum(exp(x))`, computed in float32."""
    return (_softmax_operator if is_traced(x) or needs_gradient(x) else _run_softmax)(x)


def _run_rms_norm(x: torch.Tensor, weight: torch.Tensor | None, eps: float) -> torch.Tensor:
    run = _plan(_rms_norm, spec_of("x", x), None if weight is None else spec_of("weight", weight))
    return run(x, None if weight is None else weight.contiguous(), eps)


def _run_softmax(x: torch.Tensor) -> torch.Tensor:
    return _plan(_softmax, spec_of("x", x), None)(x)


_rms_norm_operator = custom_op(
    "tilec::rms_norm",
    _run_rms_norm,
    shapes=like_first,
    backward=gradients.of_rms_norm,
    setup_context=gradients.save_arguments,
)
_softmax_operator = custom_op(
    "tilec::softmax", _run_softmax, shapes=like_first, backward=gradients.of_softmax
)


@remember_plans
def _plan(program: Callable[..., Any], x: Spec, weight: Spec | None) -> Callable[..., torch.Tensor]:
    check("x", x, FLOATS, x.device)
    if not x.shape:
        raise refusal("`x` must have at least one dimension")
    if 0 in x.shape:
        return lambda x, *_: like_first(x)
    N, dtypes = x.shape[-1], [name_of(x.dtype)]
    if weight is not None:
        check("weight", weight, FLOATS, x.device, [(N,)])
        dtypes.append(name_of(weight.dtype))
    kernel = _kernel(program, machine_of(x.device).target, N, *dtypes)
    if len(x.shape) == 2:
        return lambda x, *others: kernel(x.contiguous(), *others)
    return lambda x, *others: kernel(x.reshape(-1, N).contiguous(), *others).view(x.shape)


def _kernel(program: Callable[..., Any], target: str, N: int, *dtypes: str) -> tilec.JITKernel:
    threads = max(tilec.next_power_of_2(tilec.cdiv(N, _PER_THREAD)), _LEAST_THREADS)
    if threads <= _MOST_THREADS:
        tile = _Tile(min(threads * _PER_THREAD // tilec.next_power_of_2(N), threads), N, threads)
    else:
        # Half as much, since the loop keeps sums as well.
        tile = _Tile(1, _MOST_THREADS * _PER_THREAD // 2, _MOST_THREADS)
    return compiled(program, target, tile, N, *dtypes)


def _rms_norm(tile: _Tile, N: int, dtype: str, weight_dtype: str | None = None) -> Any:
    M, (rows, columns, threads) = T.dynamic("m"), tile

    @T.prim_func
    def rms_norm(
        X: T.Tensor((M, N), dtype),
        weight: T.Tensor((N,), weight_dtype or dtype),
        eps: T.float32,
        Y: T.Tensor((M, N), dtype),
    ) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=threads) as block:
            x = T.alloc_fragment((rows, columns), "float32")
            squares = T.alloc_fragment((rows, columns), "float32")
            scale = T.alloc_fragment((rows,), "float32")

            T.clear(squares)
            for start in T.serial(0, N, columns):
                T.copy(X[block * rows, start], x)
                for i, j in T.Parallel(rows, columns):
                    square = x[i, j] * x[i, j]
                    squares[i, j] = squares[i, j] + square if columns < N else square
            T.reduce_sum(squares, scale, dim=1)
            for i in T.Parallel(rows):
                scale[i] = T.rsqrt(scale[i] / N + eps)

            for start in T.serial(0, N, columns):
                if columns < N:
                    T.copy(X[block * rows, start], x)
                for i, j in T.Parallel(rows, columns):
                    y = x[i, j] * scale[i]
                    Y[block * rows + i, start + j] = y * weight[start + j] if weight_dtype else y

    return rms_norm


def _softmax(tile: _Tile, N: int, dtype: str) -> Any:
    M, (rows, columns, threads) = T.dynamic("m"), tile

    @T.prim_func
    def softmax(X: T.Tensor((M, N), dtype), Y: T.Tensor((M, N), dtype)) -> None:
        with T.Kernel(T.ceildiv(M, rows), threads=threads) as block:
            x = T.alloc_fragment((rows, columns), "float32")
            largest, previous, total, more = (T.alloc_fragment((rows,), "float32") for _ in range(4))
            if N % columns:
                T.annotate_safe_value({X: -math.inf})

            # Starting from a finite number keeps a chunk that is all -inf from giving NaN.
            T.fill(largest, T.min_value("float32"))
            T.clear(total)
            for start in T.serial(0, N, columns):
                T.copy(X[block * rows, start], x)
                T.copy(largest, previous)
                T.reduce_max(x, largest, dim=1, clear=False)
                for i, j in T.Parallel(rows, columns):
                    x[i, j] = T.__exp(x[i, j] - largest[i])
                T.reduce_sum(x, more, dim=1)
                for i in T.Parallel(rows):
                    total[i] = total[i] * T.__exp(previous[i] - largest[i]) + more[i]

            for start in T.serial(0, N, columns):
                for i, j in T.Parallel(rows, columns):
                    power = T.__exp(X[block * rows + i, start + j] - largest[i]) if columns < N else x[i, j]
                    Y[block * rows + i, start + j] = power * (1 / total[i])

    return softmax
