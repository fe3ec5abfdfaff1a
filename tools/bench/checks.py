"""Checks a kernel's result before its speed is believed."""

from __future__ import annotations

from collections.abc import Callable

import torch

#: Rounding a result to bf16 moves it by at most 2**-8 of its size, and on average by under half of that.
BF16_TOLERANCE = 2**-8


class WrongResult(Exception):
    pass


def normal(*shape: int) -> torch.Tensor:
    """Random bf16 inputs."""
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def check(
    name: str, run: Callable[[], torch.Tensor], expected: torch.Tensor, tolerance: float = BF16_TOLERANCE
) -> float:
    """Returns the error of the result's worst row, relative to that row of `expected`."""
    # The allocator hands this memory to the next run, in which an element left unwritten then stays NaN.
    run().fill_(torch.nan)
    return check_rows(name, run(), expected, tolerance)


def check_rows(name: str, actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> float:
    if actual.shape != expected.shape:
        raise WrongResult(f"{name}: the result has shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    errors = (actual.to(expected.dtype) - expected).norm(dim=-1) / expected.norm(dim=-1)
    error = errors.max().item()
    if not error <= tolerance:
        raise WrongResult(f"{name}: row {errors.argmax().item()} is off by {error:.2e} of its norm")
    return error
