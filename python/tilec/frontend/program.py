"""Traces a Python function into a program, and inlines macros."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from tilec import limits
from tilec._mlir import ir
from tilec.dtypes import dtype, scalar_dtypes
from tilec.errors import CompileError, SourceLine
from tilec.frontend import mistakes
from tilec.frontend.activation import Activation
from tilec.frontend.definitions import definition, enclosing_names
from tilec.frontend.expressions.values import Reference
from tilec.frontend.overruns import trim_parallel_loops
from tilec.frontend.rewrite import rewrite
from tilec.frontend.source import error, user_line
from tilec.frontend.tracing.buffers import Buffer, Region, as_region, is_place
from tilec.frontend.tracing.nesting import flatten_parallel_loops
from tilec.frontend.tracing.signature import (
    ProbeFinished,
    Signature,
    TensorType,
    Undeclared,
    is_run_time_type,
)
from tilec.frontend.tracing.tracer import Tracer, current
from tilec.ir import host
from tilec.ir.context import FORMAT_VERSION, diagnostics_as, location_of, new_context, parse, to_text
from tilec.ir.host.reading import host_function, read_signature
from tilec.ir.walk import walk


@dataclass(frozen=True)
class Program:
    """A traced function, as the text of a verified module in the `tile` dialect."""

    name: str
    text: str

    @functools.cached_property
    def signature(self) -> host.Signature:
        return read_signature(parse(self.text))

    @property
    def params(self) -> list[host.Parameter]:
        """Its parameters and outputs, each with a `name` and a `dtype`."""
        return [each for each in self.signature.parameters if each.kind != "symbol"]

    @property
    def buffer_map(self) -> dict[host.Parameter, host.Parameter]:
        """The tensors among `params`, which also have a `shape` and `strides`. Each describes itself."""
        return {each: each for each in self.params if each.kind == "tensor"}

    @property
    def attrs(self) -> dict[str, Any]:
        return {"global_symbol": self.name}

    def with_attr(self, key: str, value: Any) -> Program:
        """A copy, which "global_symbol" renames. Other attributes are for TVM's passes, and do nothing."""
        if key != "global_symbol":
            return self
        module = parse(self.text)
        host_function(module).attributes["sym_name"] = ir.StringAttr.get(str(value), module.context)
        return Program(str(value), to_text(module))

    def with_attrs(self, attributes: Mapping[str, Any]) -> Program:
        return functools.reduce(lambda program, item: program.with_attr(*item), attributes.items(), self)

    def script(self, **style: Any) -> str:
        """The IR without its source locations."""
        return str(parse(self.text))

    __str__ = script

    def __repr__(self) -> str:
        return f"<Program {self.name}>"

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise error(f"`{self.name}` is a program, which cannot be called; tilec.compile gives a kernel")

    def show(self, *arguments: Any, **style: Any) -> None:
        print(self)


@dataclass(frozen=True)
class Probe:
    """The types of a function's run-time parameters, in which each `T.const` is a symbol."""

    types: dict[str, TensorType | dtype]
    constant_names: list[str]


class UndefinedAnnotation(CompileError):
    """A parameter's annotation is a string that has no meaning where the function is defined."""


def trace(
    function: Any, types: Mapping[str, Any], values: Mapping[str, Any], constants: Mapping[str, int]
) -> Program:
    """`types` has each run-time parameter's annotation, or None if the body gives it.

    `values` has the others.
    """
    with _tracing(function, types, constants) as (tracer, module):
        _run(function, types, values)
        tracer.close(tracer.program, "func.return")
        tracer.erase_unused()
        op = tracer.program.block.owner.operation
        if _counts_on_truncation(function, module):
            tracer.signature.pass_configs.setdefault("tilec.disable_tf32_rounding", True)
        tracer.signature.finish(op)
        flatten_parallel_loops(op)
        trim_parallel_loops(op)
        with diagnostics_as():
            module.operation.verify()
        return Program(function.__name__, to_text(module))


def probe(function: Any, types: Mapping[str, Any], values: Mapping[str, Any]) -> Probe:
    with _tracing(function, types, None) as (tracer, _), contextlib.suppress(ProbeFinished):
        _run(function, types, values)
    found = tracer.signature.parameters
    return Probe({name: found[name].type for name in types if name in found}, tracer.signature.constant_names)


@contextlib.contextmanager
def _tracing(
    function: Any, types: Mapping[str, Any], constants: Mapping[str, int] | None
) -> Iterator[tuple[Tracer, ir.Module]]:
    with new_context(), location_of(definition_line(function)):
        module = ir.Module.create()
        module.operation.attributes["tile.version"] = ir.IntegerAttr.get(
            ir.IntegerType.get_signless(64), FORMAT_VERSION
        )
        attributes = {
            "sym_name": ir.StringAttr.get(function.__name__ or "main"),
            "function_type": ir.TypeAttr.get(ir.FunctionType.get([], [])),
        }
        op = ir.Operation.create(
            "func.func", attributes=attributes, regions=1, ip=ir.InsertionPoint(module.body)
        )
        block = op.regions[0].blocks.append()
        tracer = Tracer(block, Signature(block, list(types), constants))
        with tracer.activated(), mistakes.explained():
            yield tracer, module


def _counts_on_truncation(function: Any, module: ir.Module) -> bool:
    """Whether a program has gemms of float32 and is in a file that imports `tilelang`.

    TileLang truncates such operands to TF32, so its libraries add half a step to them first. Rounding would
    count that twice.
    """
    if not any(str(gemm.a.type.element_type) == "f32" for gemm in walk(module.operation, "tile.gemm")):
        return False
    modules = (each for each in function.__globals__.values() if inspect.ismodule(each))
    return any(each.__name__.partition(".")[0] == "tilelang" for each in modules)


def _run(function: Any, types: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    signature, activation = current().signature, Activation(is_macro=False)
    arguments = []
    for name in inspect.signature(function, follow_wrapped=False).parameters:
        if name not in types:
            value = values[name]
        else:
            value = Undeclared(name) if types[name] is None else signature.parameter(name, types[name])
        arguments.append(activation.define(name, value))
    rewrite(function, activation)(*arguments)


def definition_line(function: Any) -> SourceLine:
    line = definition(function).lineno
    return SourceLine(function.__code__.co_filename, line)


def evaluate_annotation(function: Any, name: str) -> Any:
    annotation = function.__annotations__.get(name)
    # Under `from __future__ import annotations` a quoted annotation is quoted twice.
    for _ in range(2):
        if type(annotation) is str:
            is_dtype = annotation in scalar_dtypes() and annotation != "bool"
            annotation = dtype(annotation) if is_dtype else _evaluate(annotation, function, name)
    return annotation


def _evaluate(text: str, function: Any, parameter: str) -> Any:
    where = next(x for x in ast.walk(definition(function).args) if getattr(x, "arg", None) == parameter)
    line = SourceLine(function.__code__.co_filename, getattr(where, "lineno", 1))
    try:
        code = compile("\n" * (line.line - 1) + text.strip(), line.file, "eval")
        return eval(code, {**function.__globals__, **enclosing_names(function)})
    except (NameError, SyntaxError) as problem:
        raise UndefinedAnnotation(
            f"the annotation of `{parameter}` cannot be evaluated: {problem}. It is a string, as all are "
            "after `from __future__ import annotations`, so a variable of a function that has already "
            "returned is lost unless the body mentions it too",
            line,
        ) from None


def trace_annotated(function: Any) -> Program:
    """Traces a function whose parameters are all run-time ones, as `@T.prim_func` does."""
    where = definition_line(function)
    annotations = {}
    for name in inspect.signature(function, follow_wrapped=False).parameters:
        annotation = evaluate_annotation(function, name)
        annotations[name] = (
            dtype(annotation) if any(annotation is x for x in (int, float, bool)) else annotation
        )
        if not is_run_time_type(annotations[name]):
            raise CompileError(
                f"the parameter `{name}` needs an annotation: T.Tensor(...), T.ptr or a dtype", where
            )
    return trace(function, annotations, {}, {})


class Ref:
    """Annotates a macro's parameter that aliases a variable, an element or a region."""


class Macro:
    """A function that is traced, with its own names, wherever it is called."""

    def __init__(self, function: Callable[..., Any]) -> None:
        enclosing_names(function)
        functools.update_wrapper(self, function)
        self._function = function
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._references = {name for name, x in function.__annotations__.items() if _is_reference_type(x)}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        name, tracer = self._function.__name__, current()
        if tracer.is_in_operator:
            raise error(
                f"the macro `{name}` cannot be called inside `and`, "
                "`or` or a conditional expression that depends on a run-time value; use an `if` statement"
            )
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as problem:
            raise error(f"the macro `{name}` was called wrongly: {problem}") from None
        bound.apply_defaults()
        activation = Activation(is_macro=True)
        values = [activation.define(key, self._pass(key, value)) for key, value in bound.arguments.items()]
        tracer.count_python_step()
        limits.MACRO_DEPTH.check(tracer.macro_depth + 1, user_line)
        tracer.macro_depth += 1
        try:
            return rewrite(self._function, activation)(*values)
        finally:
            tracer.macro_depth -= 1

    def _pass(self, name: str, value: Any) -> Any:
        if name not in self._references or isinstance(value, (Buffer, Region)):
            return value.load() if isinstance(value, Reference) else value
        if not is_place(value):
            raise error(
                f"`{name}` is a T.Ref, so it needs a variable, an element or a region, but got {value!r}"
            )
        point = as_region(value, f"`{name}`")
        indices = list(point.origin[: point.buffer.ndim])
        if indices:
            indices[-1] //= point.dtype.lanes
        return Reference(point.buffer, indices)


def _is_reference_type(annotation: Any) -> bool:
    return annotation is Ref or (
        type(annotation) is str and annotation.strip("'\"").endswith(("Ref", ".Var"))
    )
