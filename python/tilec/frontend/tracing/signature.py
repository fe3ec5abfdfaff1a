"""A program's parameters, outputs and symbols, and the function arguments that they become."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import CompileError, SourceLine
from tilec.frontend.expressions import checks, lifting
from tilec.frontend.expressions.shapes import Extent, as_shape, format_shape, row_major_strides
from tilec.frontend.expressions.values import HANDLE, Scalar, Symbol, as_dtype, leaves
from tilec.frontend.source import error, user_line
from tilec.frontend.tracing.buffers import Buffer, new_tensor
from tilec.frontend.tracing.tracer import current


@dataclass(frozen=True, eq=False)
class TensorType:
    """What `T.Tensor(...)` returns."""

    shape: tuple[Extent, ...]
    dtype: dtype
    #: In elements. None means row-major.
    given_strides: tuple[Extent, ...] | None = None

    @property
    def strides(self) -> tuple[Extent, ...]:
        return row_major_strides(self.shape) if self.given_strides is None else self.given_strides


def tensor_type(shape: Any, type: Any, strides: Any = None) -> TensorType:
    extents = as_shape(shape)
    if strides is not None:
        strides = tuple(lifting.plain(checks.integer(stride, "a stride")) for stride in strides)
        if len(strides) != len(extents):
            raise error(
                f"the shape {format_shape(extents)} needs {len(extents)} strides, but got {len(strides)}"
            )
    return TensorType(extents, as_dtype(type), strides)


@dataclass(eq=False)
class Argument:
    name: str
    kind: str
    value: ir.Value
    type: TensorType | dtype
    line: SourceLine
    buffer: Buffer | None = None
    is_host_mapped: bool = False


@dataclass(frozen=True, eq=False)
class Address:
    """A `T.ptr` parameter."""

    argument: Argument

    def __repr__(self) -> str:
        return f"the pointer `{self.argument.name}`, which T.make_tensor makes a tensor"


@dataclass(frozen=True)
class Undeclared:
    """Stands for a run-time parameter until the statement that annotates it."""

    name: str

    def __getattr__(self, field: str) -> Any:
        if field.startswith("__"):
            raise AttributeError(field)
        return self[field]

    def __getitem__(self, key: Any) -> Any:
        raise error(f"`{self.name}` is used before the statement that gives its type")

    def __repr__(self) -> str:
        return f"the parameter `{self.name}`, whose type has not been given"


class ProbeFinished(BaseException):
    """Ends a run whose purpose was to learn the types of the parameters."""


def is_run_time_type(annotation: Any) -> bool:
    return isinstance(annotation, (TensorType, dtype, Symbol))


class Signature:
    """Collects the arguments in the order in which tracing meets them, and sorts them at the end.

    `constants` gives the values for `T.const`. If it is None the trace is a probe: they are symbols, and it
    stops once the parameters have their types.
    """

    def __init__(self, block: ir.Block, names: Sequence[str], constants: Mapping[str, int] | None) -> None:
        self._block, self._names, self._constants = block, names, constants
        self.parameters: dict[str, Argument] = {}
        self.constant_names: list[str] = []
        self.pass_configs: dict[str, Any] = {}
        self._outputs: list[Argument] = []
        self._results: list[Argument] = []
        self._symbols: dict[Symbol, Argument] = {}

    @property
    def is_probing(self) -> bool:
        return self._constants is None

    def _add(self, name: str, kind: str, type: TensorType | dtype) -> Argument:
        tracer = current()
        is_scalar = isinstance(type, dtype) and kind != "pointer"
        ir_type = (
            tracer.scalar_type(type) if isinstance(type, dtype) and is_scalar else ir.Type.parse("!tile.ptr")
        )
        return Argument(name, kind, self._block.add_argument(ir_type, tracer.location()), type, user_line())

    def _describe(self, argument: Argument, type: TensorType, name: str | None) -> Buffer:
        argument.kind, argument.type = "tensor", type
        argument.buffer = current().on_host(
            lambda: new_tensor(argument.value, type.shape, type.dtype, type.given_strides, name)
        )
        return argument.buffer

    def parameter(self, name: str, annotation: TensorType | dtype | Symbol) -> Any:
        """Declares a run-time parameter, and returns what its name means."""
        tracer = current()
        if isinstance(annotation, TensorType):
            argument = self.parameters[name] = self._add(name, "tensor", annotation)
            return self._describe(argument, annotation, name)
        type = annotation.dtype if isinstance(annotation, Symbol) else annotation
        if type.lanes > 1:
            raise error(f"the parameter `{name}` cannot be a {type}; pass its lanes one by one")
        argument = self.parameters[name] = self._add(name, "pointer" if type == HANDLE else "scalar", type)
        if type == HANDLE:
            return Address(argument)
        if isinstance(annotation, Symbol):
            if annotation in self._symbols:
                self._symbols.pop(annotation).value.replace_all_uses_with(argument.value)
            tracer.program.values[annotation] = argument.value
            return annotation
        return tracer.on_host(lambda: tracer.result(argument.value, type))

    def refine(self, name: str, value: Any, annotation: Any) -> Any:
        """What a parameter means after the statement `name: annotation`."""
        if isinstance(value, Address) and isinstance(annotation, TensorType):
            return self._describe(value.argument, annotation, name)
        if not isinstance(value, Undeclared):
            return value
        if not is_run_time_type(annotation):
            raise error(
                f"`{name}` must be annotated with T.Tensor(...), T.ptr or a dtype, but got {annotation!r}"
            )
        result = self.parameter(name, annotation)
        if self.is_probing and sum(x.kind != "pointer" for x in self.parameters.values()) == len(self._names):
            raise ProbeFinished
        return result

    def constant(self, name: str, type: dtype) -> int | Symbol:
        if self._constants is None:
            self.constant_names.append(name)
            return Symbol(name, type)
        if name not in self._constants:
            raise error(
                f"T.const cannot find `{name}`: it is for the tensor parameters of an eager @jit function"
            )
        return self._constants[name]

    def reach_kernel(self) -> None:
        if self.is_probing:
            raise ProbeFinished

    def output(self, type: TensorType) -> Buffer:
        self._outputs.append(self._add("output", "tensor", type))
        return self._describe(self._outputs[-1], type, None)

    def symbol(self, symbol: Symbol) -> ir.Value:
        self._symbols[symbol] = self._add(symbol.name, "symbol", symbol.dtype)
        return self._symbols[symbol].value

    def set_results(self, value: Any) -> None:
        if self.is_probing:
            raise ProbeFinished
        for result in () if value is None else value if isinstance(value, (tuple, list)) else [value]:
            output = next((output for output in self._outputs if output.buffer is result), None)
            if output is None or output in self._results:
                raise error(
                    f"a kernel returns each tensor from T.empty once, and nothing else, but got {result!r}; "
                    "T.copy a result to a tensor from T.empty, or name a parameter in `out_idx`"
                )
            self._results.append(output)

    def finish(self, function: ir.Operation) -> None:
        """Gives `function` its arguments: the parameters in order, then the outputs, then the symbols."""
        self._check()
        inputs = [self.parameters[name] for name in self._names if name in self.parameters]
        arguments = [*inputs, *self._outputs, *self._symbols.values()]
        unsorted = len(self._block.arguments)
        for argument in arguments:
            location = current().location(argument.line)
            argument.value.replace_all_uses_with(self._block.add_argument(argument.value.type, location))
        for _ in range(unsorted):
            self._block.erase_argument(0)
        attributes = function.attributes
        types = [argument.type for argument in self._block.arguments]
        attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
        attributes["arg_attrs"] = ir.ArrayAttr.get([_attributes(argument) for argument in arguments])
        if self._results:
            attributes["tile.outputs"] = ir.ArrayAttr.get(
                [_literal(arguments.index(x)) for x in self._results]
            )
        if self.pass_configs:
            attributes["tile.pass_configs"] = ir.DictAttr.get(
                {k: _literal(v) for k, v in self.pass_configs.items()}
            )

    def _check(self) -> None:
        for output in self._outputs:
            assert output.buffer is not None
            output.name = output.buffer.name
            if output not in self._results:
                raise CompileError(
                    f"`{output.name}` comes from T.empty, so it must be returned; "
                    "for scratch memory use T.alloc_global",
                    output.line,
                )
        types = [x.type for x in self.parameters.values() if isinstance(x.type, TensorType)]
        sizes = [size for type in types for size in (*type.shape, *type.strides) if isinstance(size, Scalar)]
        known = {leaf for size in sizes for leaf in leaves(size)}
        for symbol, argument in self._symbols.items():
            if symbol not in known:
                message = f"`{symbol}` has no value: it is not in the shape or strides of any parameter"
                raise CompileError(message, argument.line)


def _literal(value: Any) -> ir.Attribute:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return ir.StringAttr.get(str(value))


def _attributes(argument: Argument) -> ir.Attribute:
    attributes = {"tile.name": _literal(argument.name), "tile.kind": _literal(argument.kind)}
    if isinstance(argument.type, dtype) and argument.type.kind == "uint":
        attributes["tile.unsigned"] = ir.UnitAttr.get()
    if argument.is_host_mapped:
        attributes["tile.host_mapped"] = ir.UnitAttr.get()
    return ir.DictAttr.get(attributes)
