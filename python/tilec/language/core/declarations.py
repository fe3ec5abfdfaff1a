"""Declares programs (`T.prim_func`), macros, and their parameters (`T.Tensor`, `T.dynamic`, `T.const`)."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tilec.frontend import program
from tilec.frontend.activation import Unevaluated
from tilec.frontend.expressions import conversions
from tilec.frontend.expressions.values import Load, Operation, Symbol, Value, as_dtype
from tilec.frontend.program import Macro, Program, Ref
from tilec.frontend.source import error
from tilec.frontend.tracing import buffers
from tilec.frontend.tracing.signature import tensor_type
from tilec.frontend.tracing.tracer import current
from tilec.language.core.views import make_tensor

__all__ = [
    "Buffer", "FragmentBuffer", "LocalBuffer", "PrimExpr", "PrimFunc", "Ref", "SharedBuffer", "StridedTensor",
    "Tensor", "Var", "const", "dynamic", "empty", "inline", "macro", "match_buffer", "meta_var", "prim_func",
    "symbolic",
]  # fmt: skip

PrimFunc = Program
PrimExpr = Value
Var = Ref


def prim_func(
    func: Callable[..., Any] | None = None, *, private: bool = False, eager_jit: bool = False
) -> Any:
    """Traces the decorated function now, and gives a `Program`."""
    return program.trace_annotated if func is None else program.trace_annotated(func)


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Makes the decorated function part of each kernel that calls it."""
    return Macro if func is None else Macro(func)


inline = macro


class _TensorAnnotation(type):
    """Makes `T.Tensor(...)` and `T.Tensor[...]` give a `TensorType`."""

    def __call__(
        cls,
        shape: Any,
        dtype: Any = "float32",
        data: Any = None,
        strides: Any = None,
        scope: Any = None,
        *,
        elem_offset: Any = None,
        align: Any = None,
        offset_factor: Any = None,
    ) -> Any:
        if isinstance(strides, str):
            strides = None  # Newer releases of TileLang have `scope` in that place.
        if elem_offset is not None and conversions.truth(elem_offset == 0) is not True:
            if not isinstance(data, buffers.Pointer):
                raise error("`elem_offset` needs the `data` of a buffer; pass a parameter's slice instead")
            data = data.advanced(elem_offset * as_dtype(dtype).bits // data.buffer.dtype.bits)
        if isinstance(dtype, (int, Value)):
            raise error("a tensor's sizes are one argument; write T.Tensor((m, n), dtype)")
        return (
            tensor_type(shape, dtype, strides) if data is None else make_tensor(data, shape, dtype, strides)
        )

    def __getitem__(cls, key: Any) -> Any:
        is_shape = not isinstance(key, tuple) or all(isinstance(x, (int, Value)) for x in key)
        return cls(key) if is_shape else cls(*key)

    def from_ptr(cls, pointer_var: Any, shape: Any, dtype: Any = "float32", strides: Any = None) -> Any:
        return make_tensor(pointer_var, shape, dtype, strides)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, buffers.Buffer)


class _StridedAnnotation(_TensorAnnotation):
    def __call__(  # type: ignore[override]
        cls, shape: Any, strides: Any, dtype: Any = "float32", scope: Any = None, *, data: Any = None
    ) -> Any:
        return super().__call__(shape, dtype, data, strides)


class Tensor(metaclass=_TensorAnnotation):
    """`T.Tensor(shape, dtype="float32")` is a row-major tensor. With `data=A.data` it is a view of `A`."""


class StridedTensor(metaclass=_StridedAnnotation):
    """`T.StridedTensor(shape, strides, dtype="float32")`, whose strides count elements."""


# The last three annotate the parameters of macros, where they are only for the reader.
Buffer = SharedBuffer = FragmentBuffer = LocalBuffer = Tensor


def _each_name(names: str, make: Callable[[str], Any]) -> Any:
    words = [word for word in re.split(r"[\s,]+", names) if word]
    if not words:
        raise error("a name is needed here")
    return make(words[0]) if len(words) == 1 else tuple(map(make, words))


def dynamic(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the arguments at each call. Several names give a tuple."""
    type = as_dtype(dtype)
    if not type.is_integer:
        raise error(f"a dynamic size is an integer, so it cannot be a {type}")
    return _each_name(name, lambda word: Symbol(word, type))


symbolic = dynamic


def const(name: str, dtype: Any = "int32") -> Any:
    """A size that is read from the arguments and compiled in. Several names give a tuple."""
    return _each_name(name, lambda word: current().signature.constant(word, as_dtype(dtype)))


def empty(*shape: Any, dtype: Any = "float32") -> buffers.Buffer:
    """Declares an output, which each call allocates."""
    if len(shape) == 2 and not isinstance(shape[1], (int, Value)):
        dtype, shape = shape[-1], shape[:-1]
    if current().kernel is not None:
        raise error("T.empty declares an output of the program, so it must be outside T.Kernel")
    return current().signature.output(tensor_type(next(iter(shape)) if len(shape) == 1 else shape, dtype))


def match_buffer(param: Any, shape: Any, dtype: Any = "float32", *, strides: Any = None, **hints: Any) -> Any:
    """Gives a `T.handle` parameter a tensor type."""
    name = getattr(getattr(param, "argument", None), "name", None)
    if name is None:
        raise error(f"T.match_buffer needs a T.handle parameter, but got {param!r}")
    return current().signature.refine(name, param, tensor_type(shape, dtype, strides))


def meta_var(value: Any) -> Any:
    """Makes a name stand for the expression itself, so that each use repeats its loads."""
    return Unevaluated(value) if isinstance(value, (Load, Operation)) else value
