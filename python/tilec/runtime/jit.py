"""`@jit`, which compiles a function once for each value of its compile-time arguments."""

from __future__ import annotations

import functools
import inspect
import operator
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilec.errors import ArgumentError, CompileError
from tilec.frontend import eager, program
from tilec.frontend.program import Program
from tilec.frontend.signature import TensorType
from tilec.frontend.source import user_line
from tilec.frontend.values import Symbol
from tilec.runtime import arrays, kernel
from tilec.runtime.capture import Capturable, is_capturing
from tilec.runtime.fast_path import FastPath
from tilec.runtime.kernel import JITKernel

#: A file's name may have 255 bytes, and a character takes up to four.
_LONGEST_FILE_STEM = 60


def jit(
    func: Any = None,
    *,
    out_idx: int | Sequence[int] | None = None,
    execution_backend: str | None = None,
    target: Any = None,
    target_host: Any = None,
    verbose: bool | None = None,
    pass_configs: Mapping[str, Any] | None = None,
    compile_flags: Sequence[str] | str | None = None,
    debug_root_path: str | None = None,
) -> Any:
    """Decorates a factory, which returns a `T.prim_func`, or an eager function, which is the kernel itself.

    Calling a factory gives a `JITKernel`. Calling an eager function runs it. The keywords are those of
    `compile`, and `debug_root_path`, a folder in which to save each program and its assembly.
    """
    options = {
        "out_idx": out_idx,
        "execution_backend": execution_backend,
        "target": target,
        "target_host": target_host,
        "verbose": verbose,
        "pass_configs": pass_configs,
        "compile_flags": compile_flags,
    }

    def decorate(function: Any) -> Any:
        if isinstance(function, Program):
            return kernel.compile(function, **options)
        types = eager.run_time_parameters(function)
        if types is None:
            return Factory(function, options, debug_root_path)
        if out_idx is not None:
            message = (
                "`out_idx` is for a function that returns a T.prim_func; declare these outputs with T.empty"
            )
            raise CompileError(message, program.definition_line(function))
        return Eager(function, options, debug_root_path, types)

    return decorate if func is None else decorate(func)


def _freeze(value: Any) -> Any:
    """A key for `value`. It includes types, since 1, 1.0 and True trace differently."""
    kind = type(value)
    if kind is int or value is None:
        return value
    if isinstance(value, (list, tuple)):
        return kind, *map(_freeze, value)
    if isinstance(value, Mapping):
        return kind, *((_freeze(key), _freeze(item)) for key, item in value.items())
    if isinstance(value, (set, frozenset)):
        return kind, frozenset(map(_freeze, value))
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, np.ndarray):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, Hashable):
        return kind, value
    if hasattr(value, "__dict__"):
        return kind, _freeze(vars(value))
    raise ArgumentError(f"a compile-time argument must be hashable, but got a {kind.__name__}", user_line())


class JITFunction(Capturable):
    """What the two forms share."""

    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], debug_root_path: str | None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.func, self.options = function, options
        self.signature = inspect.signature(function)
        self._debug_root_path = debug_root_path
        self._kernels: dict[Hashable, JITKernel] = {}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def get_tir(self, *arguments: Any, **keywords: Any) -> Program:
        """Traces the function, and compiles nothing."""
        raise NotImplementedError

    def compile(self, *arguments: Any, **keywords: Any) -> JITKernel:
        """The kernel for these arguments. Nothing is launched."""
        raise NotImplementedError

    def par_compile(
        self, configs: Iterable[Any], num_workers: int | None = None, ignore_error: bool = False
    ) -> list[JITKernel | None]:
        """Compiles for each dict of keywords or tuple of arguments. An ignored error gives None."""
        from tilec.runtime.parallel import compile_all

        def make(config: Any) -> JITKernel:
            return self.compile(**config) if isinstance(config, Mapping) else self.compile(*config)

        try:
            return compile_all([functools.partial(make, each) for each in configs], num_workers, ignore_error)
        finally:
            # Asking again for one that failed must raise its error.
            self._kernels = {key: made for key, made in self._kernels.items() if not made.is_deferred}

    def get_kernel_source(self, *arguments: Any, **keywords: Any) -> str:
        return self.compile(*arguments, **keywords).get_kernel_source()

    def _build(self, key: Hashable, traced: Program) -> JITKernel:
        built = self._kernels[key] = kernel.compile(traced, **self.options)
        if self._debug_root_path is not None:
            folder = Path(self._debug_root_path)
            folder.mkdir(parents=True, exist_ok=True)
            stem = re.sub(r"[^\w-]", "_", traced.name)[:_LONGEST_FILE_STEM]
            (folder / f"{stem}.mlir").write_text(traced.text)
            (folder / f"{stem}.s").write_text(built.get_kernel_source())
        return built

    def _wrong_call(self, problem: object) -> ArgumentError:
        return ArgumentError(f"{getattr(self.func, '__name__', 'the function')}: {problem}", user_line())


class Factory(JITFunction):
    def __call__(self, *arguments: Any, **keywords: Any) -> JITKernel:
        if is_capturing():
            from tilec.runtime import dynamo

            return dynamo.call_factory(self, arguments, keywords)
        # Binding is slow, so each way of spelling a call is remembered as well.
        spelling = _freeze(arguments), _freeze(keywords)
        if spelling not in self._kernels:
            try:
                bound = self.signature.bind(*arguments, **keywords)
            except TypeError as problem:
                raise self._wrong_call(problem) from None
            bound.apply_defaults()
            key = _freeze(bound.arguments)
            self._kernels[spelling] = self._kernels.get(key) or self._build(
                key, self.get_tir(*arguments, **keywords)
            )
        return self._kernels[spelling]

    compile = __call__

    def get_tir(self, *arguments: Any, **keywords: Any) -> Program:
        traced = self.func(*arguments, **keywords)
        if not isinstance(traced, Program):
            raise CompileError(
                "a @jit function must return a T.prim_func or have a `with T.Kernel`, "
                f"but it returned {traced!r}",
                user_line(),
            )
        return traced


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
            raise ArgumentError(message, user_line())
        if isinstance(value, TensorType):
            return (value.strides if self.is_stride else value.shape)[self.dim]
        if not self.is_stride and element.bits * element.lanes == element.bits >= 8:
            return value.shape[self.dim]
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
        self._templates: dict[Hashable, _Template] = {}
        self._fast = FastPath()

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if is_capturing():
            from tilec.runtime import dynamo

            return dynamo.call_eager(self, arguments, keywords)
        # A recording fixes the compile-time arguments and the sizes that its kernel states, so each T.const.
        result = self._fast.call(arguments, keywords)
        if result is not NotImplemented:
            return result
        call = self._bind(arguments, keywords)
        for name in call.template.parameters:
            if name not in call.values:
                raise self._wrong_call(f"the argument `{name}` is missing")

        def route(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
            values = self.values_of(arguments, keywords)
            return [values[name] for name in call.template.parameters]

        return self._kernel(call).call_and_record(self._fast, route, arguments, keywords)

    def compile(self, *arguments: Any, **keywords: Any) -> JITKernel:
        return self._kernel(self._bind(arguments, keywords))

    def get_tir(self, *arguments: Any, **keywords: Any) -> Program:
        return self._trace(self._bind(arguments, keywords))

    def run_time_types(self, **compile_time: Any) -> dict[str, Any]:
        """The type of each parameter that a launch takes, in order."""
        values = {**self._defaults, **compile_time}
        if missing := [name for name in self._compile_time if name not in values]:
            raise self._wrong_call(f"the argument `{missing[0]}` is missing")
        return dict(program.probe(self.func, self._types, values).types)

    def is_run_time(self, parameter: str) -> bool:
        return parameter in self._types

    def _kernel(self, call: _Call) -> JITKernel:
        return self._kernels.get(call.key) or self._build(call.key, self._trace(call))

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
            fixed = tuple([_freeze(values[name]) for name in self._compile_time])
        except KeyError as missing:
            raise self._wrong_call(f"the argument `{missing.args[0]}` is missing") from None
        template = self._templates.get(fixed) or self._templates.setdefault(fixed, self._probe(values))
        if not self._more_keywords and (unknown := extra.keys() - template.constants.keys()):
            raise self._wrong_call(f"`{unknown.pop()}` is neither a parameter nor a T.const")
        constants = {
            name: self._constant(name, sources, values) for name, sources in template.constants.items()
        }
        return _Call((fixed, *map(_freeze, constants.values())), values, constants, template)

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
