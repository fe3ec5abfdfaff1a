"""The eager form of `@jit`: the function is the kernel, and a call's tensors give its `T.const`s."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from tilec.errors import ArgumentError
from tilec.frontend import program
from tilec.frontend.expressions.values import Symbol
from tilec.frontend.program import Program
from tilec.frontend.source import user_line
from tilec.frontend.tracing.signature import TensorType
from tilec.runtime.arguments import arrays
from tilec.runtime.guards import Entry, GuardedTable, Guards, own_changes_ignored, watch
from tilec.runtime.jit.functions import JITFunction, freeze
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.launch.fast_path import FastPath
from tilec.runtime.torch_state import is_capturing

_recording = threading.Lock()


class _Source(NamedTuple):
    """A place from which a `T.const` can be read."""

    parameter: str
    type: TensorType
    dim: int
    is_stride: bool

    def read(self, value: Any) -> Any:
        if not hasattr(value, "shape"):
            if not arrays.is_foreign(value):
                raise ArgumentError(
                    f"`{self.parameter}` must be a tensor, not {type(value).__name__}", user_line()
                )
            value = arrays.borrow(value)
        rank, element = len(self.type.shape), self.type.dtype
        if len(value.shape) != rank:
            message = f"`{self.parameter}` must have {rank} dimensions, but has shape {tuple(value.shape)}"
            raise ArgumentError(f"{message}; reshape it", user_line())
        if isinstance(value, TensorType):
            return (value.strides if self.is_stride else value.shape)[self.dim]
        if not self.is_stride and element.bits * element.lanes == element.bits >= 8:
            size = value.shape[self.dim]
            return int(size) if arrays.is_torch(size) else size  # `torch.jit.trace` makes sizes tensors.
        array = arrays.describe(value) or arrays.describe(arrays.borrow(value))
        assert array is not None
        # The host's elements may each pack several of ours, or be one lane of them.
        if self.is_stride:
            return array.strides_bytes[self.dim] * 8 // (element.bits * element.lanes)
        is_last = self.dim == rank - 1
        return (
            array.shape[self.dim] * array.item_bytes * 8 // (element.bits * element.lanes)
            if is_last
            else array.shape[self.dim]
        )


class _Template(NamedTuple):
    """What the compile-time arguments decide: the parameters that a launch takes, and the sizes to read."""

    parameters: list[str]
    constants: dict[str, list[_Source]]


class _Call(NamedTuple):
    key: Hashable
    values: dict[str, Any]
    constants: dict[str, int]
    template: _Template
    #: The template's guards.
    guards: Guards


class _Replays:
    """A function's recorded calls, which are right while the guards of all their kernels hold."""

    __slots__ = ("fast", "guards")

    def __init__(self) -> None:
        self.fast, self.guards = FastPath(), Guards()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Replays, ()


class Eager(JITFunction):
    def __init__(
        self,
        function: Callable[..., Any],
        options: Mapping[str, Any],
        debug_root_path: str | None,
        types: Mapping[str, Any],
    ) -> None:
        super().__init__(function, options, debug_root_path)
        self._types = types
        parameters = self.signature.parameters.values()
        self.positional = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        self._more_positional = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        self._more_keywords = next((p.name for p in parameters if p.kind == p.VAR_KEYWORD), None)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._names = frozenset(p.name for p in parameters)
        self._compile_time = [p.name for p in parameters if p.name not in types]
        self._templates: GuardedTable[_Template] = GuardedTable()
        self._replays = _Replays()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if is_capturing():
            return self.call_captured(arguments, keywords)
        # A recording fixes the compile-time arguments and its kernel's static sizes, and so every T.const.
        replays = self._replays
        # Python is slower to call an attribute that is no method than to read it and then call it.
        hold, replay = replays.guards.hold, replays.fast.call
        if hold():
            result = replay(arguments, keywords)
            if result is not NotImplemented:
                return result
        else:
            self._replays = _Replays()
        return self._call_and_record(arguments, keywords)

    def call_captured(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        from tilec.runtime.torch import dynamo

        return dynamo.call_eager(self, arguments, keywords)

    def _call_and_record(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call = self._bind(arguments, keywords)
        for name in call.template.parameters:
            if name not in call.values:
                raise self._wrong_call(f"the argument `{name}` is missing")

        def route(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
            values = self.values_of(arguments, keywords)
            return [values[name] for name in call.template.parameters]

        entry = self._kernel(call)
        if any(arrays.is_torch(call.values[name]) for name in self._compile_time):
            return entry.value(*route(arguments, keywords))  # No recording can fix a tensor.
        with _recording:
            replays = self._replays
            replays.guards = replays.guards | call.guards | entry.guards
        return entry.value.call_and_record(replays.fast, route, arguments, keywords)

    def compile(self, *arguments: Any, **keywords: Any) -> JITKernel:
        return self._kernel(self._bind(arguments, keywords)).value

    def get_tir(self, *arguments: Any, **keywords: Any) -> Program:
        call = self._bind(arguments, keywords)
        with own_changes_ignored():
            return self._trace(call)

    def run_time_types(self, **compile_time: Any) -> dict[str, Any]:
        """The type of each parameter that a launch takes, in order."""
        values = {**self._defaults, **compile_time}
        if missing := [name for name in self._compile_time if name not in values]:
            raise self._wrong_call(f"the argument `{missing[0]}` is missing")
        return dict(program.probe(self.func, self._types, values).types)

    def is_run_time(self, parameter: str) -> bool:
        return parameter in self._types

    def _kernel(self, call: _Call) -> Entry[JITKernel]:
        if entry := self._kernels.get(call.key):
            return entry
        if self._kernels.is_half_full:
            # A replay does not count as a use. Now each kernel that is still called will show that it is.
            self._replays = _Replays()
        return self._add(call.key, self._fixed(call.values), functools.partial(self._trace, call))

    def _fixed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: values[name] for name in self._compile_time}

    def _trace(self, call: _Call) -> Program:
        return program.trace(self.func, self._types, call.values, call.constants)

    def values_of(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name, with the defaults."""
        return {**self._defaults, **dict(zip(self.positional, arguments, strict=False)), **keywords}

    def _bind(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _Call:
        values = self.values_of(arguments, keywords)
        extra = {name: value for name, value in keywords.items() if name not in self._names}
        if self._more_positional:
            values[self._more_positional] = arguments[len(self.positional) :]
        elif len(arguments) > len(self.positional):
            raise self._wrong_call(
                f"it takes {len(self.positional)} positional arguments, not {len(arguments)}"
            )
        if self._more_keywords:
            values[self._more_keywords] = extra
        if keywords and (repeated := keywords.keys() & self.positional[: len(arguments)]):
            raise self._wrong_call(f"the argument `{repeated.pop()}` is given twice")
        try:
            fixed = tuple([freeze(values[name]) for name in self._compile_time])
        except KeyError as missing:
            raise self._wrong_call(f"the argument `{missing.args[0]}` is missing") from None
        entry = self._templates.get(fixed) or self._add_template(fixed, values)
        template = entry.value
        if not self._more_keywords and (unknown := extra.keys() - template.constants.keys()):
            raise self._wrong_call(f"`{unknown.pop()}` is neither a parameter nor a T.const")
        constants = {
            name: self._constant(name, sources, values) for name, sources in template.constants.items()
        }
        return _Call((fixed, *map(freeze, constants.values())), values, constants, template, entry.guards)

    def _add_template(self, key: Hashable, values: Mapping[str, Any]) -> Entry[_Template]:
        template, guards = watch(self.func, self._fixed(values), functools.partial(self._probe, values))
        return self._templates.put(key, template, guards)

    def _probe(self, values: Mapping[str, Any]) -> _Template:
        probe = program.probe(self.func, self._types, values)
        constants: dict[str, list[_Source]] = {name: [] for name in probe.constant_names}
        for parameter, type in probe.types.items():
            if isinstance(type, TensorType):
                for is_stride, sizes in ((False, type.shape), (True, type.given_strides or ())):
                    for dim, size in enumerate(sizes):
                        if isinstance(size, Symbol) and size.name in constants:
                            constants[size.name].append(_Source(parameter, type, dim, is_stride))
        return _Template(list(probe.types), constants)

    def _constant(self, name: str, sources: Sequence[_Source], values: Mapping[str, Any]) -> Any:
        if name in values and name not in self._types:
            return values[name] if isinstance(values[name], Symbol) else operator.index(values[name])
        for source in sources:
            if values.get(source.parameter) is not None:
                return source.read(values[source.parameter])
        remedy = (
            f"pass `{sources[0].parameter}`"
            if sources
            else "make it a whole dimension or stride of a parameter"
        )
        raise self._wrong_call(f"nothing gives the T.const `{name}` a value; {remedy}, or pass {name}=...")
