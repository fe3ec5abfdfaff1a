"""Attention, with its gradient."""

from __future__ import annotations

import functools
from typing import Any

import torch

import tilec
from tilec.kernels import attention_programs as programs
from tilec.kernels.arguments import HALVES, Spec, check, name_of, refusal, spec_of
from tilec.kernels.attention_programs import Problem, Tiles
from tilec.kernels.compiled import MAX_KERNELS
from tilec.kernels.machine import Machine, machine_of
from tilec.runtime.jit.custom_op import custom_op
from tilec.runtime.torch.operators import is_traced, needs_gradient

_LARGEST_DIM = 256
_FAST_MATH: dict[str, bool] = {tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True}


def attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool = False, scale: float | None = None
) -> torch.Tensor:
    """`softmax(scale * q @ k.T) @ v`, for tensors of shape (batch, heads, length, dim).

    `k` and `v` may have another length, and fewer heads, each of which then serves a group of the queries'.
    With `causal`, query `i` sees keys 0 to `i`. The default `scale` is `dim ** -0.5`.
    """
    is_operator = is_traced(q, k, v) or needs_gradient(q, k, v)
    return (_operator if is_operator else _attention)(q, k, v, bool(causal), scale)[0]


def _attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, scale: float | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The result, and for each query the logarithm of its sum, which the gradient needs."""
    problem = _problem(spec_of("q", q), spec_of("k", k), spec_of("v", v), causal, scale)
    if q.numel() == 0 or k.numel() == 0:
        out, norms = _results(q)
        return out.zero_(), norms.zero_()
    # The kernel leaves the padding unwritten, which an output of its own may not be.
    norms = q.new_empty(problem.rows_shape, dtype=torch.float32)
    return _forward(problem, machine_of(q.device))(q, k, v, norms), norms


def _attention_to_keep(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, scale: float | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """A PyTorch operator's results must be wholly defined, but the kernel leaves the padding unwritten."""
    out, norms = _attention(q, k, v, causal, scale)
    norms[..., q.shape[2] :] = 0
    return out, norms


def _results(q: torch.Tensor, *_: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return q.new_empty(q.shape), q.new_empty(programs.rows_shape(*q.shape[:3]), dtype=torch.float32)


def _attention_backward(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    out: torch.Tensor,
    norms: torch.Tensor,
    upstream: torch.Tensor,
    causal: bool,
    scale: float | None,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    problem = _problem(spec_of("q", q), spec_of("k", k), spec_of("v", v), causal, scale)
    if q.numel() == 0 or k.numel() == 0:
        return q.new_zeros(q.shape), k.new_zeros(k.shape), v.new_zeros(v.shape)
    dq, dk, dv = _backward(problem, machine_of(q.device))(q, k, v, out, norms, upstream.contiguous())
    return dq, dk, dv


def _gradients(context: Any, upstream: torch.Tensor, _: torch.Tensor) -> tuple[Any, ...]:
    return *_backward_operator(*context.saved_tensors, upstream, *context.scalars), None, None


_operator = custom_op("tilec::attention", _attention_to_keep, shapes=_results, backward=_gradients)
_backward_operator = custom_op(
    "tilec::attention_backward",
    _attention_backward,
    shapes=lambda q, k, v, *_: tuple(each.new_empty(each.shape) for each in (q, k, v)),
)


@functools.lru_cache(maxsize=1024)
def _problem(q: Spec, k: Spec, v: Spec, causal: bool, scale: float | None) -> Problem:
    check("q", q, HALVES, q.device)
    if len(q.shape) != 4 or len(k.shape) != 4:
        raise refusal(
            f"`q` and `k` must be (batch, heads, length, dim), but are {tuple(q.shape)} and {tuple(k.shape)}"
        )
    (batch, heads, length, dim), (kv_heads, kv_length) = q.shape, k.shape[1:3]
    for name, spec in (("k", k), ("v", v)):
        check(name, spec, [q.dtype], q.device, [(batch, kv_heads, kv_length, dim)])
    if heads and (kv_heads == 0 or heads % kv_heads):
        raise refusal(f"the {heads} heads of `q` do not divide among the {kv_heads} of `k`")
    if not 0 < dim <= _LARGEST_DIM:
        raise refusal(f"a head must have 1 to {_LARGEST_DIM} elements, but has {dim}")
    if scale is not None and not scale > 0:
        raise refusal(f"`scale` must be positive, but is {scale}")
    strides = (q.strides, k.strides, v.strides)
    return Problem(
        batch, heads, kv_heads, length, kv_length, dim, name_of(q.dtype), causal, scale or dim**-0.5, strides
    )


def forward_tiles(problem: Problem, machine: Machine) -> Tiles:
    """The best tiles that fit. Wide ones need gemms that read their operands from shared memory."""
    choices = [Tiles(64, 64, 2, 128), Tiles(64, 32, 2, 128), Tiles(64, 32, 1, 128), Tiles(32, 16, 1, 128)]
    blocks = problem.batch * problem.heads * tilec.cdiv(problem.length, 128)
    if problem.length > 64 and blocks * 2 > machine.multiprocessors:
        is_wide = machine.target in ("sm_90a", "sm_100a") and problem.dim <= 128
        choices.insert(0, Tiles(128, 128 if is_wide else 64, 2, 256))
    if machine.target == "sm_90a" and problem.dim <= 64:
        # Exponentials take as long as the gemms here. Two small blocks on an SM ping-pong between them.
        choices.insert(0, Tiles(64, 128, 2, 128))
        # Three warpgroups are better still, if a mask or a ragged end wastes little of their tall tile.
        if not problem.causal and problem.length >= 16 * 192 and blocks > 4 * machine.multiprocessors:
            choices.insert(0, Tiles(192, 128, 2, 384))
    return next(
        each
        for each in choices
        if (each.queries + 2 * each.stages * each.keys) * _row_bytes(problem)
        <= machine.shared_bytes - _SPARE_BYTES
    )


def backward_tiles(problem: Problem, machine: Machine) -> Tiles:
    """Two gradients of `keys` rows stay in registers, which bounds the keys for each thread."""
    choices = [Tiles(32, 64, 2, 256), Tiles(32, 32, 1, 256), Tiles(16, 16, 1, 128)]
    if problem.dim <= 128:
        choices.insert(0, Tiles(64 if machine.target == "sm_90a" else 32, 128, 2, 256))
    if problem.dim <= 64 and machine.target == "sm_90a" and problem.length > 64:
        choices.insert(0, Tiles(128, 128, 2, 256))

    def size_bytes(tiles: Tiles) -> int:
        return (
            2 * (tiles.keys + tiles.stages * tiles.queries) * _row_bytes(problem)
            + 2 * tiles.keys * tiles.queries
        )

    return next(each for each in choices if size_bytes(each) <= machine.shared_bytes - _SPARE_BYTES)


#: For barriers, reductions and vectors of a number for each query.
_SPARE_BYTES = 4096


def _row_bytes(problem: Problem) -> int:
    return 2 * problem.dim


@functools.lru_cache(MAX_KERNELS)
def _forward(problem: Problem, machine: Machine) -> tilec.JITKernel:
    program = programs.forward(problem, forward_tiles(problem, machine))
    return tilec.compile(program, out_idx=-2, target=machine.target, pass_configs=_FAST_MATH)


@functools.lru_cache(MAX_KERNELS)
def _backward(problem: Problem, machine: Machine) -> tilec.JITKernel:
    program = programs.backward(problem, backward_tiles(problem, machine))
    return tilec.compile(program, out_idx=[-3, -2, -1], target=machine.target, pass_configs=_FAST_MATH)
