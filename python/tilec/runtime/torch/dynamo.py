"""What `torch.compile` traces in place of a call to a kernel: a call to an operator, defined on the spot.

Dynamo runs the functions marked `assume_constant_result` while it traces, and guards on their arguments.
Those must be plain constants. So a kernel or a function is passed as its `id`, and a call's arguments as a
"sketch": nested tuples in which a tensor is only its shape, strides and dtype.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tilec.dtypes import dtype
from tilec.runtime.guards import Guards
from tilec.runtime.launch.kernel import BaseKernel
from tilec.runtime.torch import capturable, operators

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_SCALARS, _CONTAINERS = (bool, int, float, str), (tuple, list, dict, torch.Size)


class Compilable(Protocol):
    """A function under `@jit` or `@autotune`."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...

    def compile(self, *arguments: Any, **keywords: Any) -> BaseKernel: ...

    def guards_of(self, made: Any) -> list[Guards]: ...


class EagerFunction(Compilable, Protocol):
    """One whose call launches its kernel."""

    positional: list[str]

    def is_run_time(self, parameter: str) -> bool: ...

    def values_of(self, arguments: Arguments, keywords: Keywords) -> Keywords: ...


def call_kernel(kernel: BaseKernel, arguments: Arguments, keywords: Keywords) -> Any:
    return operators.call_implicit(_kernel_operator(id(kernel)), *arguments, **keywords)


def call_factory(factory: Compilable, arguments: Arguments, keywords: Keywords) -> Any:
    """Returns a function that calls the operator of the kernel that the factory makes."""
    if not _can_sketch((arguments, keywords)):
        return call_outside_graph(factory, arguments, keywords)
    name, _ = _compiled_operator(id(factory), _sketch(arguments), _sketch(keywords))
    return functools.partial(operators.call_implicit, name)


def call_eager(function: EagerFunction, arguments: Arguments, keywords: Keywords) -> Any:
    if not _can_sketch((arguments, keywords)):
        return call_outside_graph(function, arguments, keywords)

    def settled(name: str, value: Any) -> Any:
        """A scalar that the launch takes has no effect on the code."""
        return 0 if function.is_run_time(name) and isinstance(value, (int, float)) else value

    named = [settled(name, value) for name, value in zip(function.positional, arguments, strict=False)]
    name, parameters = _compiled_operator(
        id(function),
        _sketch((*named, *arguments[len(named) :])),
        _sketch({name: settled(name, value) for name, value in keywords.items()}),
    )
    values = function.values_of(arguments, keywords)
    return operators.call_implicit(name, *[values[each] for each in parameters])


@torch.compiler.disable(reason="it is tuned on its tensors or takes an object; wrap it with tilec.custom_op")
def call_outside_graph(function: Callable[..., Any], arguments: Arguments, keywords: Keywords) -> Any:
    return function(*arguments, **keywords)


@torch.compiler.assume_constant_result
def _kernel_operator(kernel: int) -> str:
    return operators.define_implicit(capturable.with_id(kernel))


@torch.compiler.assume_constant_result
def _compiled_operator(function: int, arguments: Any, keywords: Any) -> tuple[str, tuple[str, ...]]:
    """The operator's name, and those of its parameters."""
    with torch.utils._python_dispatch._disable_current_modes():
        kernel = capturable.with_id(function).compile(*_restore(arguments), **_restore(keywords))
    _guard_graph(capturable.with_id(function).guards_of(kernel))
    return operators.define_implicit(kernel), tuple(each.name for each in kernel.binder.inputs)


def _guard_graph(alternatives: Sequence[Guards]) -> None:
    """Has Dynamo trace again once a value that the function read has changed."""

    def add(builder: Any, _: Any) -> None:
        builder.guard_manager.root.add_lambda_guard(
            lambda _: any(guards.hold() for guards in alternatives), ["what a @tilec.jit function read"], None
        )

    install_guard(GlobalStateSource().make_guard(add))


def _can_sketch(value: Any) -> bool:
    if isinstance(value, (tuple, list, dict)):
        parts = [*value.items()] if isinstance(value, dict) else value
        return type(value) in _CONTAINERS and all(_can_sketch(each) for each in parts)
    return value is None or isinstance(value, (torch.Tensor, torch.dtype, dtype)) or type(value) in _SCALARS


def _sketch(value: Any) -> tuple[str, Any]:
    if isinstance(value, torch.Tensor):
        return "tensor", (_sketch((*value.shape,)), _sketch(value.stride()), value.dtype)
    if isinstance(value, dtype):
        return "dtype", value.name
    if isinstance(value, dict):
        return "dict", _sketch([*value.items()])
    if isinstance(value, (tuple, list)):
        return "list" if isinstance(value, list) else "tuple", (*[_sketch(each) for each in value],)
    return "constant", guard_scalar(value) if type(value) in (bool, int, float) else value


def _restore(sketch: tuple[str, Any]) -> Any:
    match sketch:
        case "tensor", (shape, strides, element):
            return torch.empty_strided(_restore(shape), _restore(strides), dtype=element, device="meta")
        case "dtype", name:
            return dtype(name)
        case "dict", items:
            return dict(_restore(items))
        case "list", items:
            return [*map(_restore, items)]
        case "tuple", items:
            return (*map(_restore, items),)
    return sketch[1]
