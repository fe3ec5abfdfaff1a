"""Defines the PyTorch operators that stand for kernels, which autograd and `torch.compile` can see.

`tilec.custom_op` defines one under a name that the user gives. A kernel that is called directly while
PyTorch traces gets an "implicit" one, named `tilec_kernels::k<number>_<kernel>_<digest>`.
"""

from __future__ import annotations

import functools
import hashlib
import operator
import re
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._pytree import keystr, tree_leaves, tree_leaves_with_path

from tilec.dtypes import dtype
from tilec.errors import ArgumentError
from tilec.ir.host import Formula, Parameter
from tilec.runtime.launch.kernel import BaseKernel
from tilec.runtime.torch import autograd
from tilec.runtime.torch_state import is_differentiating

#: The ops of a formula that symbolic sizes can go through.
_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "minsi": torch.sym_min,
    "maxsi": torch.sym_max,
    **dict.fromkeys(("constant", "extsi", "trunci"), lambda value: value),
}
_PLAIN = (torch.Tensor, torch.nn.Parameter, type(None))
#: The name of each kernel's operator, by its identity. A graph may call one at any time, so none is removed.
_IMPLICIT: dict[Hashable, str] = {}
#: How many kernels are kept for operators whose own are gone.
_MAX_REVIVED = 256


def define_implicit(kernel: BaseKernel) -> str:
    """The name of the operator that stands for `kernel` when PyTorch traces a direct call.

    Inductor's cache knows an operator only by its name, so that fixes the parameters and results.
    """
    if (identity := kernel.identity) not in _IMPLICIT:
        interface = [
            (
                p.name,
                p.dtype,
                p.is_used,
                p.is_written,
                [getattr(n, "text", n) for n in (*p.shape, *p.strides)],
            )
            for p in kernel.params
        ]
        digest = hashlib.sha256(repr((interface, kernel.out_idx)).encode()).hexdigest()[:16]
        name = f"k{len(_IMPLICIT)}_{re.sub(r'[^0-9A-Za-z]+', '_', kernel.signature.name)}_{digest}"
        blank, original = kernel.without_code(), weakref.ref(kernel)
        define_for_kernel(f"tilec_kernels::{name}", blank, None, lambda: original() or _revived(blank))
        _IMPLICIT[identity] = name
    return _IMPLICIT[identity]


@functools.lru_cache(_MAX_REVIVED)
def _revived(blank: BaseKernel) -> BaseKernel:
    return blank.without_code()


def can_trace(kernel: BaseKernel, inputs: Sequence[Any]) -> bool:
    """Whether an operator can take these inputs. If not, a call that a graph would get wrong is refused."""
    given = [(p, each) for p, each in zip(kernel.binder.inputs, inputs, strict=True) if each is not None]
    misfits = [p for p, each in given if p.is_address != isinstance(each, torch.Tensor)]
    is_numpy = all(isinstance(each, np.ndarray) for p, each in given if p.is_address or p in misfits)
    if misfits and not is_numpy and (get_proxy_mode() or torch.jit.is_tracing()):
        wanted = "a PyTorch tensor" if misfits[0].is_address else "a Python number"
        raise ArgumentError(f"{kernel.signature.name}: to be traced, `{misfits[0].name}` must be {wanted}")
    return not misfits


def call_implicit(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Behaves as the kernel does: several results are a list."""
    results = getattr(torch.ops.tilec_kernels, name)(*arguments, **keywords)
    return [*results] if isinstance(results, tuple) else results


def is_traced(*arguments: Any) -> bool:
    """Whether PyTorch must see a call with these arguments. If not, it can skip the dispatcher."""
    if torch.compiler.is_compiling():
        return True
    if (
        torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    ):
        return True
    for each in arguments:
        if each is not None and type(each) not in _PLAIN and isinstance(each, torch.Tensor):
            return True
    return False


def needs_gradient(*arguments: Any) -> bool:
    for each in arguments:
        if each is not None and getattr(each, "requires_grad", False):
            return bool(torch.is_grad_enabled())
    return False


def define_for_kernel(
    name: str, kernel: BaseKernel, declared: Sequence[str] | None, live: Callable[[], BaseKernel]
) -> torch.library.CustomOpDef:
    """`kernel` gives the signature, and `live` the kernel to run."""
    inputs = kernel.binder.inputs
    mutated = [each.name for each in inputs if each.is_written] if declared is None else declared
    check_mutations(kernel, mutated)
    types = {
        each.name: scalar_type(each.dtype) if not each.is_address else "Tensor" if each.is_used else "Tensor?"
        for each in inputs
    }
    return define(
        name,
        types,
        mutated,
        len(kernel.binder.outputs),
        lambda *each: live().call_unseen(*each),
        lambda *_: kernel,
    )


def scalar_type(element: dtype) -> str:
    return "bool" if element == "bool" else "float" if element.is_float else "SymInt"


def check_mutations(kernel: BaseKernel, declared: Sequence[str]) -> None:
    for parameter in kernel.binder.inputs:
        if parameter.is_written and parameter.name not in declared:
            raise ArgumentError(
                f"{kernel.signature.name} writes `{parameter.name}`, so `mutates_args` must name it"
            )


def define(
    name: str,
    types: Mapping[str, str],
    mutated: Sequence[str],
    results: int,
    run: Callable[..., Any],
    kernel_for: Callable[..., BaseKernel],
) -> torch.library.CustomOpDef:
    """`run` and `kernel_for` take an argument for each of `types`. The second takes fake tensors."""
    parameters = (
        f"{type.replace('Tensor', f'Tensor(a{number}!)') if parameter in mutated else type} {parameter}"
        for number, (parameter, type) in enumerate(types.items())
    )
    returned = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"
    schema = f"({', '.join(parameters)}) -> {returned}"

    def as_results(outputs: Any) -> Any:
        return (
            outputs
            if not isinstance(outputs, list)
            else outputs[0]
            if results == 1
            else tuple(outputs) or None
        )

    op = torch.library.custom_op(
        name, lambda *each: as_results(run(*each)), mutates_args=mutated, schema=schema
    )
    op.register_fake(lambda *each: as_results(_empty_outputs(kernel_for(*each), each)))
    guard_derivatives(op, name)

    @functools.cache
    def mutating(also: tuple[str, ...]) -> torch.library.CustomOpDef:
        return define(f"{name}_with_{'_'.join(also)}", types, [*mutated, *also], results, run, kernel_for)

    def functionalize(mode: Any, function: Any, kinds: Any, arguments: Any, keywords: Any) -> Any:
        """A graph gives an operator copies of what it writes, and keeps only those overlapping each other."""
        storages = {
            parameter: each.untyped_storage()._cdata
            for parameter, each in zip(types, arguments, strict=False)
            if isinstance(each, torch.Tensor)
        }
        written = {storage for parameter, storage in storages.items() if parameter in mutated}
        if also := tuple(
            key for key, storage in storages.items() if storage in written and key not in mutated
        ):
            function = mutating(also)._opoverload
        return mode.__torch_dispatch__(function, kinds, arguments, keywords)

    if mutated:
        op.register_torch_dispatch(FunctionalTensorMode, functionalize)
    return op


def guard_derivatives(op: torch.library.CustomOpDef, name: str) -> None:
    """Left alone, PyTorch drops an operator's tangents, and the gradient of what it writes in place."""
    parameters = op._opoverload._schema.arguments
    mutated = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]

    def guard(usual: Any, keys: Any, *arguments: Any, **keywords: Any) -> Any:
        run = functools.partial(usual.call_boxed, keys, *arguments, **keywords)
        if not is_differentiating(tree_leaves(arguments)):
            return run()
        tensors, written = {}, []
        for parameter, value in zip(parameters, arguments, strict=False):
            for path, each in tree_leaves_with_path(value):
                if isinstance(each, torch.Tensor):
                    tensors[key := parameter.name + keystr(path)] = each
                    written += [key] * (parameter.name in mutated)
        autograd.refuse_tangents(name, tensors)
        return run() if op._backward_fn else autograd.without_gradient(name, tensors, written, run)

    for key in ("AutogradCPU", "AutogradCUDA"):
        usual = torch.library.get_kernel(op._opoverload, key)
        op._lib.impl(op._name, functools.partial(guard, usual), key, with_keyset=True)


def _empty_outputs(kernel: BaseKernel, arguments: Sequence[Any]) -> list[torch.Tensor]:
    """What a call would allocate. Sizes may be symbolic, and the arguments are not checked."""
    parameters = kernel.signature.parameters
    values: dict[int, Any] = {}
    equations: list[tuple[int | Formula, Any]] = []
    for parameter, argument in zip(kernel.binder.inputs, arguments, strict=True):
        if not parameter.is_address:
            values[parameter.number] = argument
        elif argument is not None and parameter.kind == "tensor":
            if argument.ndim != len(parameter.shape):
                raise ArgumentError(
                    f"argument `{parameter.name}` must have {len(parameter.shape)} dimensions, "
                    f"but has {argument.ndim}"
                )
            packing = _packing(parameter.dtype, argument.element_size())
            sizes = [*argument.shape[:-1], *(size * packing for size in argument.shape[-1:])]
            equations[:0] = zip(parameter.shape, sizes, strict=True)
            equations += zip(
                parameter.strides[:-1], (step * packing for step in argument.stride()), strict=False
            )
            equations += zip(parameter.strides[-1:], argument.stride()[-1:], strict=True)

    def evaluate(extent: int | Formula, known: Mapping[int, Any]) -> Any:
        return extent if isinstance(extent, int) else _evaluate(extent, known, parameters)

    for _ in equations:
        for formula, actual in equations:
            unknown = (
                formula.reads - values.keys()
                if isinstance(formula, Formula) and formula.is_polynomial
                else ()
            )
            if len(unknown) == 1:
                (number,) = unknown
                start, next_ = (evaluate(formula, values | {number: guess}) for guess in (0, 1))
                values[number] = (actual - start) // (next_ - start)

    device = next((each.device for each in arguments if isinstance(each, torch.Tensor)), None)
    outputs = []
    for output in kernel.binder.outputs:
        shape, strides = (
            [evaluate(each, values) for each in part] for part in (output.shape, output.strides)
        )
        if output.dtype.bits < 8 and shape:
            shape[-1], strides[:-1] = (shape[-1] + 1) // 2, [stride // 2 for stride in strides[:-1]]
        place = device or kernel.default_place().device
        outputs.append(torch.empty_strided(shape, strides, dtype=output.dtype.as_torch(), device=place))
    return outputs


def _packing(element: dtype, item_bytes: int) -> int:
    return 8 * item_bytes // element.bits if element.bits < 8 else 1


def _evaluate(formula: Formula, values: Mapping[int, Any], parameters: Sequence[Parameter]) -> Any:
    """Keeps symbolic sizes symbolic through the usual arithmetic. Any other fixes them."""
    if unknown := formula.reads - values.keys():
        raise ArgumentError(f"the arguments' sizes give no value of `{parameters[min(unknown)].name}`")
    body, known = formula.routine.body, dict(values)
    if not all(op.name in _SYMBOLIC for op in body.ops):
        return formula.evaluate(
            [int(values[each.number]) if each.number in formula.reads else 0 for each in parameters]
        )
    for op in body.ops:
        known[op.results[0]] = _SYMBOLIC[op.name](*op.attributes, *(known[n] for n in op.operands))
    return known[body.yields[0]]
