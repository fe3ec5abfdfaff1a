"""Products of 16-bit activations and 4-bit weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch

from tilec.kernels.arguments import FLOATS, HALVES, Spec, check, name_of, refusal, spec_of
from tilec.kernels.compiled import compiled, remember_plans
from tilec.kernels.machine import Machine, machine_of
from tilec.kernels.tiling import ROWS, SPARE_BYTES, THREADS
from tilec.kernels.w4a16_program import BIASES, STEP, STEP_WORDS, Problem, Tiles, program, words_from
from tilec.math import cdiv, next_power_of_2
from tilec.runtime.jit.custom_op import custom_op
from tilec.runtime.torch.operators import is_traced

_LEAST_GROUP = 32
#: Rows of scales are padded to a multiple of this, so that each starts at a multiple of 16 bytes.
_ROW_UNIT = 8
_STAGES = 3


class PackedW4(NamedTuple):
    """What `pack_w4` makes. The order within its tensors may change between releases."""

    words: torch.Tensor
    scales: torch.Tensor
    zeros: torch.Tensor | None
    #: K, which the tensors show only rounded up.
    in_features: int


def pack_w4(codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None = None) -> PackedW4:
    """Packs the (N, K) weights `(codes - zeros) * scales` for `w4a16_matmul`.

    Args:
        codes: (N, K), integers from 0 to 15.
        scales: (N, groups), in the activations' type. A group is a whole row, or a multiple of 32 along it.
        zeros: (N, groups), integers from 0 to 16. By default all are 8.
    """
    _check_integers("codes", codes, 15, [])
    check("scales", spec_of("scales", scales), HALVES, codes.device)
    if codes.ndim != 2 or scales.ndim != 2 or len(scales) != len(codes) or 0 in (*codes.shape, *scales.shape):
        shapes = f"{tuple(codes.shape)} and {tuple(scales.shape)}"
        raise refusal(f"`codes` and `scales` must be (N, K) and (N, groups), and not empty, but are {shapes}")
    (N, K), groups = codes.shape, scales.shape[1]
    if groups > 1 and K % (groups * _LEAST_GROUP):
        raise refusal(f"a group must be a multiple of {_LEAST_GROUP} weights, but {K} are in {groups} groups")
    if zeros is not None:
        _check_integers("zeros", zeros, 16, [(N, groups)], codes.device)

    padded = cdiv(K, STEP) * STEP
    given = K // groups if groups > 1 else padded
    group = math.gcd(given, STEP)

    def by_step(values: torch.Tensor) -> torch.Tensor:
        repeated = values.to(scales.dtype).repeat_interleave(given // group, dim=1)
        padding = (0, padded // group - repeated.shape[1], 0, -N % _ROW_UNIT)
        return torch.nn.functional.pad(repeated, padding).T.contiguous()

    words = words_from(torch.nn.functional.pad(codes, (0, padded - K)).contiguous())
    return PackedW4(words, by_step(scales), None if zeros is None else by_step(zeros), K)


def w4a16_matmul(x: torch.Tensor, weights: PackedW4, bias: torch.Tensor | None = None) -> torch.Tensor:
    """`x @ weights.T + bias` for `x` of (..., K). Each weight is first rounded to the type of `x`."""
    if not isinstance(weights, PackedW4):
        raise refusal(f"`weights` must come from pack_w4, but is a {type(weights).__name__}")
    return (_operator if is_traced(x, *weights, bias) else _w4a16_matmul)(x, *weights, bias)


def _w4a16_matmul(
    x: torch.Tensor,
    words: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    K: int,
    bias: torch.Tensor | None,
) -> torch.Tensor:
    bias_spec = None if bias is None else spec_of("bias", bias)
    run = _plan(spec_of("x", x), words.shape[1], K, spec_of("weights", scales), zeros is not None, bias_spec)
    return run(x, words, scales, zeros, None if bias is None else bias.contiguous())


_operator = custom_op(
    "tilec::w4a16_matmul",
    _w4a16_matmul,
    shapes=lambda x, words, *_: x.new_empty((*x.shape[:-1], words.shape[1])),
)


def _check_integers(
    name: str,
    tensor: torch.Tensor,
    most: int,
    shapes: list[tuple[int, ...]],
    device: torch.device | None = None,
) -> None:
    spec = spec_of(name, tensor)
    check(
        name,
        spec,
        (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
        device or spec.device,
        shapes,
    )
    if ((tensor < 0) | (tensor > most)).any():
        raise refusal(f"`{name}` must be from 0 to {most}, but run from {tensor.min()} to {tensor.max()}")


@remember_plans
def _plan(
    x: Spec, N: int, K: int, scales: Spec, has_zeros: bool, bias: Spec | None
) -> Callable[..., torch.Tensor]:
    check("x", x, [scales.dtype], scales.device, [(*x.shape[:-1], K)])
    if bias is not None:
        check("bias", bias, FLOATS, x.device, [(N,)])
    M, shape, device = math.prod(x.shape[:-1]), (*x.shape[:-1], N), x.device
    group = cdiv(K, STEP) * STEP // scales.shape[0]
    problem = Problem(
        N,
        K,
        name_of(x.dtype),
        group,
        scales.shape[1],
        has_zeros,
        None if bias is None else name_of(bias.dtype),
    )
    machine = machine_of(device)
    tiles = choose_tiles(max(M, 1), problem, machine)
    kernel, bias_bits, is_matrix = (
        compiled(program, machine.target, problem, tiles),
        BIASES[problem.dtype][1],
        len(shape) == 2,
    )

    def run(x: torch.Tensor, *others: torch.Tensor | None) -> torch.Tensor:
        y = kernel((x if is_matrix else x.reshape(M, K)).contiguous(), *others, bias_bits)
        return y if is_matrix else y.view(shape)

    return run


def choose_tiles(M: int, problem: Problem, machine: Machine) -> Tiles:
    """The most rows that leave room for the stages. The compiler splits K if tiles are few."""

    def columns(m: int) -> int:
        # Many rows take longer to load than the weights do, so twice the weights share them.
        return ROWS if m <= ROWS // 2 else 2 * ROWS

    def stage_bytes(m: int) -> int:
        return 2 * m * STEP + 4 * columns(m) * (STEP_WORDS + STEP // problem.group)

    m = min(max(next_power_of_2(M), 8), 2 * ROWS)
    while _STAGES * stage_bytes(m) > machine.shared_bytes - SPARE_BYTES:
        m //= 2
    n = columns(m)
    return Tiles(m, n, _STAGES, THREADS * n // ROWS)
