"""Decoding with multi-head latent attention."""

from __future__ import annotations

import functools

import torch

import tilec
from tilec.kernels.arguments import HALVES, Spec, check, like_first, name_of, refusal, spec_of
from tilec.kernels.compiled import MAX_KERNELS
from tilec.kernels.machine import Machine, machine_of
from tilec.kernels.mla_program import Problem, Tiles, decode
from tilec.runtime.jit.custom_op import custom_op
from tilec.runtime.torch.operators import is_traced

#: Fewer steps than this do not repay a block's partial result.
_FEWEST_STEPS = 4
_SPARE_BYTES = 2048
#: A block runs for long, so persistence has nothing to hide; on an H100 it costs 1%.
_PASS_CONFIGS: dict[str, bool] = {
    tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True,
    tilec.PassConfigKey.TILEC_DISABLE_PERSISTENCE: True,
}


def mla_decode(
    q: torch.Tensor, q_pe: torch.Tensor, kv: torch.Tensor, k_pe: torch.Tensor, scale: float | None = None
) -> torch.Tensor:
    """`softmax(scale * (q @ kv.T + q_pe @ k_pe.T)) @ kv`, for one token of each sequence.

    `q` is (batch, heads, dim) and `kv` (batch, length, dim). `q_pe` and `k_pe` are their positional parts,
    with a last dimension of their own. The default `scale` is `(dim + pe_dim) ** -0.5`.
    """
    return (_operator if is_traced(q, q_pe, kv, k_pe) else _mla_decode)(q, q_pe, kv, k_pe, scale)


def _mla_decode(
    q: torch.Tensor, q_pe: torch.Tensor, kv: torch.Tensor, k_pe: torch.Tensor, scale: float | None
) -> torch.Tensor:
    tensors = {"q": q, "q_pe": q_pe, "kv": kv, "k_pe": k_pe}
    kernel = _kernel(*(spec_of(name, tensor) for name, tensor in tensors.items()), scale)
    return kernel(*(tensor.contiguous() for tensor in tensors.values())) if kernel else q.new_zeros(q.shape)


_operator = custom_op("tilec::mla_decode", _mla_decode, shapes=like_first)


def choose_tiles(problem: Problem, machine: Machine) -> Tiles:
    """The largest that fit, with the keys split among as many blocks as it takes to fill the GPU."""
    row_bytes = 2 * (problem.dim + problem.pe_dim)
    for heads, keys, stages in ((64, 64, 2), (32, 32, 2), (16, 32, 2), (16, 16, 2), (16, 16, 1)):
        size_bytes = (heads + stages * keys) * row_bytes + 2 * heads * keys
        if size_bytes <= machine.shared_bytes - _SPARE_BYTES and (heads < 2 * problem.heads or heads == 16):
            blocks, steps = problem.batch * tilec.cdiv(problem.heads, heads), tilec.cdiv(problem.length, keys)
            share = max(tilec.cdiv(steps, max(machine.multiprocessors // blocks, 1)), _FEWEST_STEPS)
            return Tiles(heads, keys, stages, 256 if heads > 16 else 128, tilec.cdiv(steps, share))
    raise refusal(
        f"heads of {problem.dim} + {problem.pe_dim} elements do not fit in {machine.target}'s shared memory"
    )


@functools.lru_cache(MAX_KERNELS)
def _kernel(q: Spec, q_pe: Spec, kv: Spec, k_pe: Spec, scale: float | None) -> tilec.JITKernel | None:
    """None if there is nothing to attend to."""
    check("q", q, HALVES, q.device)
    if any(len(each.shape) != 3 or each.shape[-1] == 0 for each in (q, q_pe, kv)):
        raise refusal("`q`, `q_pe` and `kv` must each have three dimensions, of which the last is not empty")
    (batch, heads, dim), length, pe_dim = q.shape, kv.shape[1], q_pe.shape[2]
    check("q_pe", q_pe, [q.dtype], q.device, [(batch, heads, pe_dim)])
    check("kv", kv, [q.dtype], q.device, [(batch, length, dim)])
    check("k_pe", k_pe, [q.dtype], q.device, [(batch, length, pe_dim)])
    if scale is not None and not scale > 0:
        raise refusal(f"`scale` must be positive, but is {scale}")
    if 0 in (batch, heads, length):
        return None
    problem = Problem(batch, heads, length, dim, pe_dim, name_of(q.dtype), scale or (dim + pe_dim) ** -0.5)
    machine = machine_of(q.device)
    program = decode(problem, choose_tiles(problem, machine))
    return tilec.compile(program, out_idx=-1, target=machine.target, pass_configs=_PASS_CONFIGS)
