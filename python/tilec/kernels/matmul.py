"""Matrix products in 16 and 8 bits."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from tilec.kernels import gradients
from tilec.kernels.arguments import FLOATS, HALVES, Spec, check, name_of, one_of, refusal, spec_of
from tilec.kernels.compiled import compiled, remember_plans
from tilec.kernels.machine import machine_of
from tilec.kernels.matmul_program import ACTIVATIONS, SCALE_BLOCK, Problem, Scaling, program
from tilec.kernels.tiling import choose_tiles
from tilec.math import cdiv
from tilec.runtime.jit.custom_op import custom_op
from tilec.runtime.torch.operators import is_traced, needs_gradient

#: The formats in each pair may be mixed.
_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2), (torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)


def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    *,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    fast_accumulation: bool = False,
) -> torch.Tensor:
    """`activation((a * scale_a) @ (b * scale_b) + bias)`, summed in float32 and rounded once.

    Args:
        a: (..., K), in float16, bfloat16 or an 8-bit float.
        b: (K, N), of the same kind. `weight.T` is as fast as a contiguous matrix.
        bias: (N,).
        activation: `relu`, `gelu`, `gelu_tanh` or `silu`.
        scale_a: float32, with one element, or of shape (..., 1) for each row.
        scale_b: float32, with one element, or of shape (N,) or (1, N) for each column.
        out_dtype: by default the inputs' type, or bfloat16 for 8-bit inputs.
        fast_accumulation: leaves sums of 8-bit products in the tensor cores. Hopper's keep about 14 bits.
    """
    is_differentiable = scale_a is None and scale_b is None and getattr(a, "dtype", None) in HALVES
    is_operator = is_traced(a, b, bias, scale_a, scale_b) or (
        is_differentiable and needs_gradient(a, b, bias)
    )
    run = _matmul_operator if is_operator else _matmul
    return run(a, b, bias, activation, scale_a, scale_b, out_dtype, fast_accumulation)


def _matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    scale_a: torch.Tensor | None,
    scale_b: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    fast_accumulation: bool,
) -> torch.Tensor:
    run = _plan_matmul(
        spec_of("a", a),
        spec_of("b", b),
        None if bias is None else spec_of("bias", bias),
        activation,
        None if scale_a is None else spec_of("scale_a", scale_a),
        None if scale_b is None else spec_of("scale_b", scale_b),
        out_dtype,
        fast_accumulation,
    )
    return run(a, b, _flat(scale_a), _flat(scale_b), _flat(bias))


def block_scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    *,
    out_dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """`matmul` of 8-bit floats with a float32 scale for each 1 x 128 block of `a` and 128 x 128 block of `b`.

    Args:
        scale_a: (..., ceil(K / 128)). It is copied unless it is column-major, with a multiple of 4 rows.
        scale_b: (ceil(K / 128), ceil(N / 128)).
    """
    run = _block_scaled_operator if is_traced(a, b, scale_a, scale_b, bias) else _block_scaled_matmul
    return run(a, b, bias, activation, scale_a, scale_b, out_dtype)


def _block_scaled_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    bias: torch.Tensor | None,
    activation: str | None,
    scale_a: torch.Tensor,
    scale_b: torch.Tensor,
    out_dtype: torch.dtype | None,
) -> torch.Tensor:
    run = _plan_block_scaled(
        spec_of("a", a),
        spec_of("b", b),
        spec_of("scale_a", scale_a),
        spec_of("scale_b", scale_b),
        None if bias is None else spec_of("bias", bias),
        activation,
        out_dtype,
    )
    # Each step then loads one run of scales, which starts at a multiple of 16 bytes.
    by_step = scale_a.reshape(math.prod(a.shape[:-1]), scale_a.shape[-1]).T
    if padding := -by_step.shape[1] % 4:
        by_step = torch.nn.functional.pad(by_step, (0, padding))
    return run(a, b, by_step.contiguous(), scale_b, _flat(bias))


def _result_dtype(inputs: torch.dtype, requested: torch.dtype | None) -> torch.dtype:
    return requested or (inputs if inputs in HALVES else torch.bfloat16)


def _result(a: torch.Tensor, b: torch.Tensor, *others: Any) -> torch.Tensor:
    _bias, _activation, _scale_a, _scale_b, out_dtype, *_ = others
    return a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=_result_dtype(a.dtype, out_dtype))


_matmul_operator = custom_op(
    "tilec::matmul",
    _matmul,
    shapes=_result,
    backward=functools.partial(gradients.of_matmul, matmul),
    setup_context=gradients.save_arguments,
)
_block_scaled_operator = custom_op("tilec::block_scaled_matmul", _block_scaled_matmul, shapes=_result)


def _flat(tensor: torch.Tensor | None) -> torch.Tensor | None:
    if tensor is None:
        return None
    return (tensor if tensor.ndim == 1 else tensor.reshape(-1)).contiguous()


@remember_plans
def _plan_matmul(
    a: Spec,
    b: Spec,
    bias: Spec | None,
    activation: str | None,
    scale_a: Spec | None,
    scale_b: Spec | None,
    out_dtype: torch.dtype | None,
    fast_accumulation: bool,
) -> Callable[..., torch.Tensor]:
    problem = _problem(a, b, bias, activation, out_dtype)
    problem = dataclasses.replace(
        problem,
        promotes=a.dtype not in HALVES and not fast_accumulation,
        a_scaling=_scaling("scale_a", scale_a, a.device, [(*a.shape[:-1], 1)]),
        b_scaling=_scaling("scale_b", scale_b, a.device, [(problem.N,), (1, problem.N)]),
    )
    return _plan(a, b, problem)


@remember_plans
def _plan_block_scaled(
    a: Spec,
    b: Spec,
    scale_a: Spec,
    scale_b: Spec,
    bias: Spec | None,
    activation: str | None,
    out_dtype: torch.dtype | None,
) -> Callable[..., torch.Tensor]:
    check("a", a, sum(_FP8, ()), a.device)
    problem = _problem(a, b, bias, activation, out_dtype)
    k_blocks, n_blocks = cdiv(problem.K, SCALE_BLOCK), cdiv(problem.N, SCALE_BLOCK)
    check("scale_a", scale_a, [torch.float32], a.device, [(*a.shape[:-1], k_blocks)])
    check("scale_b", scale_b, [torch.float32], a.device, [(k_blocks, n_blocks)])
    return _plan(a, b, dataclasses.replace(problem, promotes=True, a_scaling="block", b_scaling="block"))


def _scaling(name: str, scale: Spec | None, device: torch.device, vectors: list[tuple[int, ...]]) -> Scaling:
    if scale is None:
        return None
    is_single = math.prod(scale.shape) == 1
    check(name, scale, [torch.float32], device, [] if is_single else [(1,), *vectors])
    return "tensor" if is_single else "vector"


def _problem(
    a: Spec, b: Spec, bias: Spec | None, activation: str | None, out_dtype: torch.dtype | None
) -> Problem:
    check("a", a, sum(_FP8, HALVES), a.device)
    check("b", b, next((pair for pair in _FP8 if a.dtype in pair), [a.dtype]), a.device)
    if not a.shape or len(b.shape) != 2 or a.shape[-1] != b.shape[0]:
        raise refusal(
            f"`a` and `b` must be (..., K) and (K, N), but are {tuple(a.shape)} and {tuple(b.shape)}"
        )
    K, N = b.shape
    if bias is not None:
        check("bias", bias, FLOATS, a.device, [(N,)])
    if activation not in ACTIVATIONS:
        raise refusal(f"`activation` must be {one_of(map(repr, ACTIVATIONS))}, but is {activation!r}")
    if out_dtype not in (None, *FLOATS):
        raise refusal(f"`out_dtype` must be {one_of(map(str, FLOATS))}, but is {out_dtype!r}")

    # Matrix instructions read only 16-bit numbers across K.
    is_column_major = a.dtype not in HALVES or b.strides[1] != 1
    a_stride = a.strides[0] if len(a.shape) == 2 and _has_rows(a.shape, a.strides) else K
    shape, strides = (b.shape[::-1], b.strides[::-1]) if is_column_major else (b.shape, b.strides)
    return Problem(
        N,
        K,
        name_of(a.dtype),
        name_of(b.dtype),
        name_of(_result_dtype(a.dtype, out_dtype)),
        a_stride,
        strides[0] if _has_rows(shape, strides) else shape[1],
        is_column_major,
        bias_dtype=None if bias is None else name_of(bias.dtype),
        activation=activation,
    )


def _has_rows(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether a matrix is row-major, perhaps with gaps between its rows."""
    return shape[0] > 1 and strides[1] == 1 and strides[0] >= shape[1]


def _plan(a: Spec, b: Spec, problem: Problem) -> Callable[..., torch.Tensor]:
    """A function of `a`, `b`, their scales and the bias, which copies an operand only if it has no rows."""
    M, shape, device = math.prod(a.shape[:-1]), (*a.shape[:-1], problem.N), a.device
    if M == 0 or problem.N == 0:
        return lambda *_: torch.empty(shape, dtype=getattr(torch, problem.c_dtype), device=device)

    machine = machine_of(device)
    tiles = choose_tiles(M, problem, machine)
    kernel = compiled(program, machine.target, problem, tiles)
    is_matrix = len(a.shape) == 2
    keeps_a = is_matrix and a.strides == (problem.a_stride, 1)
    keeps_b = b.strides == ((1, problem.b_stride) if problem.is_b_column_major else (problem.b_stride, 1))

    def run(a: torch.Tensor, b: torch.Tensor, *others: torch.Tensor | None) -> torch.Tensor:
        a = a if keeps_a else a.reshape(M, problem.K).contiguous()
        b = b.T if problem.is_b_column_major else b
        c = kernel(a, b if keeps_b else b.contiguous(), *others)
        return c if is_matrix else c.view(shape)

    return run
