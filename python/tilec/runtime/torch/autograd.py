"""Raises an error when autograd needs a derivative that a kernel lacks. It would otherwise count as zero."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from tilec.errors import ArgumentError, TilecError

_Results = TypeVar("_Results")


def refuse_tangents(name: str, inputs: Mapping[str, torch.Tensor]) -> None:
    if forward_ad._current_level < 0:
        return
    for parameter, tensor in inputs.items():
        if forward_ad.unpack_dual(tensor).tangent is not None:
            raise ArgumentError(
                f"{name} has no forward-mode derivative, but `{parameter}` has a tangent; "
                "call it in a torch.autograd.Function that defines `jvp`"
            )


def without_gradient(
    name: str, inputs: Mapping[str, torch.Tensor], written: Iterable[str], run: Callable[[], _Results]
) -> _Results:
    """Calls `run`, after which a backward pass fails if it reaches a result or a tensor that was written.

    A leaf that is written, as an optimiser writes a parameter, stays a leaf.
    """
    sources = {key: each for key, each in inputs.items() if each.requires_grad and torch.is_grad_enabled()}
    if not sources:
        return run()
    if torch._C._are_functorch_transforms_active():
        raise ArgumentError(_lacks_gradient(name, sources))
    targets = {key: inputs[key] for key in written if key in inputs}
    leaves = [key for key, each in targets.items() if key in sources and _base(each).is_leaf]
    if leaves and (read := [key for key in sources if key not in targets]):
        raise ArgumentError(
            f"{name} writes `{leaves[0]}`, a leaf that requires a gradient, from `{read[0]}`, which requires "
            "one too; call it under torch.no_grad()"
        )
    with torch.no_grad():
        results = run()
    returned = results if isinstance(results, (list, tuple)) else [results]
    for tensor in (*returned, *(each for key, each in targets.items() if key not in leaves)):
        if isinstance(tensor, torch.Tensor) and tensor.is_floating_point():
            others = (each for each in sources.values() if each is not tensor)
            _NoGradient.apply(tensor, _lacks_gradient(name, sources), *others)
    return results


def _base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor._base if tensor._base is not None and tensor._base.requires_grad else tensor


def _lacks_gradient(name: str, sources: Iterable[str]) -> str:
    return (
        f"{name} has no gradient, but one is needed for `{'`, `'.join(sources)}`; give it one with "
        "tilec.custom_op or a torch.autograd.Function, or detach its inputs"
    )


class _NoGradient(torch.autograd.Function):
    """Makes `tensor`, in place, a function of `sources`."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, message: str, *sources: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(tensor)
        context.message = message
        context.likes = [(each.shape, each.dtype) for each in (tensor, *sources)]
        return tensor

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        own, *others = (_fail(upstream, *like, context.message) for like in context.likes)
        return own, None, *others


@torch.library.custom_op("tilec::no_gradient", mutates_args=())
def _fail(upstream: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, message: str) -> torch.Tensor:
    """An operator, so that a compiled backward pass fails when it is run, and not when it is traced."""
    raise NoGradientError(message)


_fail.register_fake(lambda upstream, shape, dtype, _: upstream.new_empty(shape, dtype=dtype))


class NoGradientError(TilecError, RuntimeError):
    """It is a `RuntimeError`, like PyTorch's own for an operator without a gradient."""
