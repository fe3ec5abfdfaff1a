"""What the `roofline` suite needs to know of a program, and the inputs that its programs share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import tilec

BF16, F32, FP8, I32 = "bfloat16", "float32", "float8_e4m3fn", "int32"

Sizes = tuple[int, ...]


@dataclass(frozen=True)
class Problem:
    """A memory-bound computation, which must read each input and write each output once."""

    #: An eager function. It takes the inputs, and then `tiles`, which chooses between its two spellings:
    #: tile operations on fragments, or else element loops, shared staging and code for single threads.
    function: Any
    reference: Callable[..., Any]
    #: Makes the inputs from the sizes, on PyTorch's default device.
    inputs: Callable[..., tuple[torch.Tensor, ...]]
    aligned: Sizes
    odd: Sizes


PROBLEMS: dict[str, Problem] = {}


def problem(
    reference: Callable[..., Any], inputs: Callable[..., tuple[torch.Tensor, ...]], aligned: Sizes, odd: Sizes
) -> Callable[[Callable[..., Any]], Any]:
    """Like `tilec.jit`, and enters the function in `PROBLEMS`."""

    def register(function: Callable[..., Any]) -> Any:
        PROBLEMS[function.__name__] = Problem(tilec.jit(function), reference, inputs, aligned, odd)
        return PROBLEMS[function.__name__].function

    return register


def halves(*shape: int) -> torch.Tensor:
    """Normal numbers in bf16."""
    return torch.randn(shape, dtype=torch.bfloat16)


def floats(*shape: int) -> torch.Tensor:
    """Normal numbers in float32."""
    return torch.randn(shape)


def permutation(length: int) -> torch.Tensor:
    """Indices with which a gather or a scatter touches each row once."""
    return torch.randperm(length, dtype=torch.int32)
