"""What `@jit` makes of a function. It keeps a kernel for each value of the compile-time arguments.

`Factory` is the form whose call returns that kernel. `eager.Eager` is the form whose call launches it.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tilec.errors import ArgumentError, CompileError
from tilec.frontend.program import Program
from tilec.frontend.source import user_line
from tilec.runtime.guards import Entry, GuardedTable, Guards, own_changes_ignored, watch
from tilec.runtime.jit import kernel
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.log import logger
from tilec.runtime.torch.capturable import Capturable
from tilec.runtime.torch_state import is_capturing

#: A file's name may have 255 bytes, and a character takes up to four.
_LONGEST_FILE_STEM = 60


def freeze(value: Any) -> Any:
    """A hashable key for `value`. It includes types, since 1, 1.0 and True trace differently."""
    kind = type(value)
    if kind is int or kind is str or value is None:
        return value
    if isinstance(value, (list, tuple)):
        return kind, *map(freeze, value)
    if kind is dict or isinstance(value, Mapping):
        return kind, *((freeze(key), freeze(item)) for key, item in value.items())
    if isinstance(value, (set, frozenset)):
        return kind, frozenset(map(freeze, value))
    if isinstance(value, float):
        return kind, value.hex()
    if isinstance(value, np.ndarray):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, Hashable):
        if dataclasses.is_dataclass(kind) and kind.__hash__ is not object.__hash__:
            return kind, *(freeze(getattr(value, field.name, None)) for field in dataclasses.fields(kind))
        return kind, value
    if hasattr(value, "__dict__"):
        return kind, freeze(vars(value))
    raise ArgumentError(f"a compile-time argument must be hashable, but got a {kind.__name__}", user_line())


def _option(name: str) -> property:
    return property(lambda self: self.options[name], doc=f"The `{name}` that was given to `@jit`.")


class JITFunction(Capturable):
    """The base class of `Factory` and `Eager`."""

    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], debug_root_path: str | None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.func, self.options = function, options
        self.signature = inspect.signature(function)
        self._name = getattr(function, "__name__", "the function")
        self._debug_root_path = debug_root_path
        self._kernels: GuardedTable[JITKernel] = GuardedTable()

    out_idx, target, execution_backend = _option("out_idx"), _option("target"), _option("execution_backend")
    pass_configs, compile_flags = _option("pass_configs"), _option("compile_flags")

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
        from tilec.runtime.jit.parallel import compile_all

        def make(config: Any) -> JITKernel:
            return self.compile(**config) if isinstance(config, Mapping) else self.compile(*config)

        try:
            return compile_all([functools.partial(make, each) for each in configs], num_workers, ignore_error)
        finally:
            # Asking again for one that failed must raise its error.
            self._kernels.discard(lambda entry: entry.value.is_deferred)

    def get_kernel_source(self, *arguments: Any, **keywords: Any) -> str:
        return self.compile(*arguments, **keywords).get_kernel_source()

    def guards_of(self, made: JITKernel) -> list[Guards]:
        """What must hold for a kernel that `compile` has just returned to stay right."""
        return [entry.guards for entry in self._kernels.entries() if entry.value is made]

    def _add(
        self, key: Hashable, arguments: Mapping[str, Any], trace: Callable[[], Program]
    ) -> Entry[JITKernel]:
        """Traces for a key that has no valid entry. `arguments` are the compile-time ones."""
        stale = self._kernels.newest(key)
        if stale and (changed := stale.guards.changed()):
            logger.info("tilec: tracing %s again, because `%s` has changed", self._name, changed)
        traced, guards = watch(self.func, arguments, trace)
        if stale and stale.value.prim_func.script() == traced.script():
            return self._kernels.put(key, stale.value, guards)
        return self._kernels.put(key, self._build(traced), guards)

    def _build(self, traced: Program) -> JITKernel:
        built = kernel.compile(traced, **self.options)
        if self._debug_root_path is not None:
            folder = Path(self._debug_root_path)
            folder.mkdir(parents=True, exist_ok=True)
            stem = re.sub(r"[^\w-]", "_", traced.name)[:_LONGEST_FILE_STEM]
            (folder / f"{stem}.mlir").write_text(traced.text)
            (folder / f"{stem}.s").write_text(built.get_kernel_source())
        return built

    def _wrong_call(self, problem: object) -> ArgumentError:
        return ArgumentError(f"{self._name}: {problem}", user_line())


class Factory(JITFunction):
    def __init__(
        self, function: Callable[..., Any], options: Mapping[str, Any], debug_root_path: str | None
    ) -> None:
        super().__init__(function, options, debug_root_path)
        #: Binding is slow, so each way of spelling a call is remembered, until the table of kernels changes.
        self._spellings: dict[Hashable, Entry[JITKernel]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_spellings": {}}

    def __call__(self, *arguments: Any, **keywords: Any) -> JITKernel:
        if is_capturing():
            return self.call_captured(arguments, keywords)
        spelling = freeze(arguments), freeze(keywords) if keywords else None
        if (entry := self._spellings.get(spelling)) and entry.use():
            return entry.value
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as problem:
            raise self._wrong_call(problem) from None
        given = dict(bound.arguments)
        bound.apply_defaults()
        key = freeze(bound.arguments)
        if not (entry := self._kernels.get(key)):
            entry = self._add(key, given, functools.partial(self._trace, *arguments, **keywords))
            self._spellings = {}
        if not entry.value.is_deferred:
            self._spellings[spelling] = entry
        return entry.value

    compile = __call__

    def call_captured(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        from tilec.runtime.torch import dynamo

        return dynamo.call_factory(self, arguments, keywords)

    def get_tir(self, *arguments: Any, **keywords: Any) -> Program:
        with own_changes_ignored():
            return self._trace(*arguments, **keywords)

    def _trace(self, /, *arguments: Any, **keywords: Any) -> Program:
        traced = self.func(*arguments, **keywords)
        if not isinstance(traced, Program):
            raise CompileError(
                "a @jit function must return a T.prim_func or have a `with T.Kernel`, "
                f"but it returned {traced!r}; end it with `return` and the T.prim_func's name",
                user_line(),
            )
        return traced
