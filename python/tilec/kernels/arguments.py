"""Checks of the tensors that the library's functions take."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch

from tilec.errors import ArgumentError, SourceLine

HALVES = (torch.float16, torch.bfloat16)
FLOATS = (*HALVES, torch.float32)


class Spec(NamedTuple):
    """The facts about a tensor that checks and tile choices depend on. Both are cached by it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


def spec_of(name: str, tensor: torch.Tensor) -> Spec:
    if not isinstance(tensor, torch.Tensor):
        raise refusal(f"`{name}` must be a PyTorch tensor, not {type(tensor).__name__}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise refusal(f"`{name}` requires a gradient, which this call lacks; call it under torch.no_grad()")
    # This skips the Python in a named tuple's constructor.
    return tuple.__new__(Spec, (tensor.shape, tensor.stride(), tensor.dtype, tensor.device))


def check(
    name: str,
    spec: Spec,
    dtypes: Sequence[torch.dtype],
    device: torch.device,
    shapes: Sequence[tuple[int, ...]] = (),
) -> None:
    """Checks a tensor's properties. With no `shapes`, any shape is accepted."""
    if spec.dtype not in dtypes:
        raise refusal(f"`{name}` must be {one_of(map(name_of, dtypes))}, but is {name_of(spec.dtype)}")
    if spec.device != device:
        raise refusal(f"`{name}` must be on {device} with the other tensors, but is on {spec.device}")
    if shapes and spec.shape not in shapes:
        raise refusal(f"`{name}` must have shape {one_of(map(str, shapes))}, but has {tuple(spec.shape)}")


def like_first(tensor: torch.Tensor, *_: object) -> torch.Tensor:
    """The `shapes` of an operator whose result is like its first argument, but contiguous."""
    return tensor.new_empty(tensor.shape)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def one_of(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} or {last}" if others else last


def refusal(message: str) -> ArgumentError:
    """An error at the line that called the library."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith(("tilec.", "torch.")):
        frame = frame.f_back
    return ArgumentError(message, SourceLine(frame.f_code.co_filename, frame.f_lineno))
