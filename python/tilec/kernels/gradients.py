"""Gradients of library operators that need no backward kernel of their own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilec.kernels.arguments import HALVES, refusal

#: Each takes the gradient of an activation's result, and its argument.
_ACTIVATIONS: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "relu": lambda upstream, x: torch.where(x > 0, upstream, 0),
    "gelu": torch.ops.aten.gelu_backward,
    "gelu_tanh": lambda upstream, x: torch.ops.aten.gelu_backward(upstream, x, approximate="tanh"),
    "silu": torch.ops.aten.silu_backward,
}


def save_arguments(ctx: Any, inputs: Sequence[Any], output: torch.Tensor) -> None:
    """Saves only the arguments for the backward pass, so that the result's memory can be freed."""
    ctx.save_for_backward(*(each if isinstance(each, torch.Tensor) else None for each in inputs))
    ctx.scalars = [None if isinstance(each, torch.Tensor) else each for each in inputs]


def _arguments(context: Any) -> list[Any]:
    pairs = zip(context.saved_tensors, context.scalars, strict=True)
    return [scalar if tensor is None else tensor for tensor, scalar in pairs]


def _as_rows(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def of_matmul(matmul: Callable[..., torch.Tensor], context: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
    a, b, bias, activation, scale_a, scale_b, *_ = arguments = _arguments(context)
    if a.dtype not in HALVES or scale_a is not None or scale_b is not None:
        raise refusal("`matmul` has a gradient only for 16-bit floats without scales")
    if activation is not None:
        upstream = _ACTIVATIONS[activation](upstream.float(), matmul(a, b, bias, out_dtype=torch.float32))
    narrow, (wants_a, wants_b, wants_bias) = upstream.to(a.dtype), context.needs_input_grad[:3]
    return (
        matmul(narrow, b.T) if wants_a else None,
        matmul(_as_rows(a).T, _as_rows(narrow)) if wants_b else None,
        _as_rows(upstream).sum(0, dtype=torch.float32).to(bias.dtype) if wants_bias else None,
        *[None] * len(arguments[3:]),
    )


def of_rms_norm(context: Any, upstream: torch.Tensor) -> tuple[Any, ...]:
    x, weight, eps = _arguments(context)
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    unit, weighted = x * scale, upstream.float() if weight is None else upstream.float() * weight
    along = (weighted * unit).mean(-1, keepdim=True)
    of_weight = _as_rows(upstream * unit).sum(0).to(weight.dtype) if context.needs_input_grad[1] else None
    return (scale * (weighted - unit * along)).to(x.dtype), of_weight, None


def of_softmax(context: Any, upstream: torch.Tensor) -> torch.Tensor:
    result = context.saved_tensors[-1]
    weighted = upstream.float() * result
    return (weighted - result * weighted.sum(-1, keepdim=True)).to(result.dtype)
