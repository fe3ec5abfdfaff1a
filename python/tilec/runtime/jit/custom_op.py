"""`tilec.custom_op`: turns a kernel or an eager `@jit` function into a named PyTorch operator."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from tilec.dtypes import dtype
from tilec.errors import ArgumentError
from tilec.frontend.definitions import definition
from tilec.runtime.jit.eager import Eager
from tilec.runtime.jit.functions import Factory
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.torch import operators


def custom_op(
    name: str,
    kernel: Callable[..., Any],
    *,
    mutates_args: Sequence[str] | None = None,
    shapes: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    setup_context: Callable[..., Any] | None = None,
    **constants: Any,
) -> torch.library.CustomOpDef:
    """Defines the operator `name`, such as "mylib::add", and returns it.

    Args:
        kernel: a compiled kernel, an eager `@jit` function, or any function with PyTorch's type annotations.
        mutates_args: the arguments that are written in place. A compiled kernel knows its own.
        shapes: takes the same arguments, and returns empty tensors like the results. Kernels know their own.
        backward: takes a context and a gradient for each result, and returns one or None for each argument.
        setup_context: as in `torch.library.register_autograd`. By default the context's `saved_tensors` are
            the tensor arguments and then the results, and its `scalars` are the other arguments.
        constants: the compile-time arguments of an eager function.
    """
    if constants and not isinstance(kernel, Eager):
        raise ArgumentError(f"only an eager function takes compile-time arguments such as `{min(constants)}`")
    if isinstance(kernel, JITKernel):
        op = operators.define_for_kernel(name, kernel, mutates_args, lambda: kernel)
    elif isinstance(kernel, Eager):
        op = _from_eager(name, kernel, mutates_args or (), constants)
    elif isinstance(kernel, Factory):
        raise ArgumentError(
            f"`{kernel.func.__name__}` makes kernels; call it, and pass the one that it returns"
        )
    elif shapes is None:
        raise ArgumentError(f"{name} needs `shapes`, since its function is not a kernel")
    else:
        op = torch.library.custom_op(name, kernel, mutates_args=mutates_args or ())
        operators.guard_derivatives(op, name)
    if shapes is not None:
        op.register_fake(shapes)
    if backward is not None:
        op.register_autograd(backward, setup_context=setup_context or _save_everything)
    return op


def _save_everything(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    results = output if isinstance(output, (tuple, list)) else [output]
    ctx.save_for_backward(*(each for each in (*inputs, *results) if isinstance(each, torch.Tensor)))
    ctx.scalars = tuple(each for each in inputs if not isinstance(each, torch.Tensor))


def _from_eager(
    name: str, function: Eager, mutated: Sequence[str], constants: Mapping[str, Any]
) -> torch.library.CustomOpDef:
    """Each new value of a `T.const` is another kernel, so tracing fixes the sizes of the tensors."""
    types = {
        parameter: operators.scalar_type(type) if isinstance(type, dtype) and type != "handle" else "Tensor"
        for parameter, type in function.run_time_types(**constants).items()
    }

    def compile(*arguments: Any) -> JITKernel:
        kernel = function.compile(**dict(zip(types, arguments, strict=True)), **constants)
        operators.check_mutations(kernel, mutated)
        return kernel

    def compile_for_fakes(*arguments: Any) -> JITKernel:
        return compile(
            *(_with_fixed_sizes(each) if isinstance(each, torch.Tensor) else each for each in arguments)
        )

    last = definition(function.func).body[-1]
    results = last.value if isinstance(last, ast.Return) else None
    count = len(results.elts) if isinstance(results, (ast.Tuple, ast.List)) else int(results is not None)
    return operators.define(
        name, types, mutated, count, lambda *each: compile(*each).call_unseen(*each), compile_for_fakes
    )


def _with_fixed_sizes(fake: torch.Tensor) -> torch.Tensor:
    shape, strides = [*map(int, fake.shape)], [*map(int, fake.stride())]
    with torch.utils._python_dispatch._disable_current_modes():
        return torch.empty_strided(shape, strides, dtype=fake.dtype, device="meta")
