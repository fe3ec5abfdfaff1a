"""Tells whether PyTorch is tracing or differentiating the current call.

It looks in `sys.modules` and never imports PyTorch: a program that has not imported it is doing neither.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from typing import Any


def is_capturing() -> bool:
    """Whether Dynamo is reading this call."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def tracing_keys() -> list[Any]:
    """A thread includes one of these dispatch keys under a mode, `make_fx`, `jit.trace` or `torch.func`."""
    names = "Python", "PreDispatch", "Tracer", "FuncTorchDynamicLayerFrontMode"
    return [*map(sys.modules["torch"]._C._parse_dispatch_key, names)]


@functools.cache
def _tracing_mask() -> int:
    return sum(sys.modules["torch"]._C.DispatchKeySet(key).raw_repr() for key in tracing_keys())


def is_tracing(arguments: Iterable[Any]) -> bool:
    """Whether PyTorch's dispatcher has to see a call with these arguments."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    included = torch._C._dispatch_tls_local_include_set().raw_repr()
    return bool(included & _tracing_mask()) or any(map(is_fake, arguments))


def is_differentiating(arguments: Iterable[Any]) -> bool:
    """Whether autograd, in either direction, may follow one of these arguments."""
    if (torch := sys.modules.get("torch")) is None:
        return False
    return torch.autograd.forward_ad._current_level >= 0 or (
        torch.is_grad_enabled()
        and any(isinstance(each, torch.Tensor) and each.requires_grad for each in arguments)
    )


def is_fake(value: Any) -> bool:
    """Whether `value` stands for a tensor during tracing, and has no memory."""
    fakes = sys.modules.get("torch._subclasses.fake_tensor")
    return fakes is not None and type(value) is not sys.modules["torch"].Tensor and fakes.is_fake(value)
