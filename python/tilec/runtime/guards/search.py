"""Finds every place whose value may decide what a function traces, and makes a guard for each.

A read such as `config.tiles["m"]` is followed to its end, and only that value is guarded. Whatever a read
ends at has *escaped*: code may do anything with it. So all of an escaped collection or array is guarded, and
the reads of an escaped function are followed in turn. Of an escaped object, the attributes are guarded that
any code met so far takes from a value that is not known, such as `self.block`.

The search errs on the side of more guards, since one that fails in vain costs a trace but no compilation.
"""

from __future__ import annotations

import array
import builtins
import collections
import contextlib
import contextvars
import dataclasses
import enum
import functools
import importlib.util
import inspect
import os
import sys
import weakref
from collections.abc import Callable, Hashable, Mapping, MutableSequence, Set
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from tilec.frontend import definitions
from tilec.runtime.arguments import arrays
from tilec.runtime.guards.guard import (
    MISSING,
    Contents,
    Guard,
    Members,
    Source,
    is_atom,
    is_none,
    is_same,
    layout,
)
from tilec.runtime.guards.libraries import Libraries, is_fixed, is_opaque, package_of
from tilec.runtime.guards.reads import Read, Scope, Step, mentions

#: A collection of up to this many members gets a guard for each, which is quicker than a loop.
_MOST_UNROLLED = 32
#: Code that mentions one of these may read any attribute.
_REFLECTION = frozenset({"getattr", "hasattr", "vars", "__dict__", "asdict", "astuple", "attrgetter"})
#: The methods of a collection that do not read it.
_WRITERS = frozenset({"add", "append", "appendleft", "clear", "extend", "insert", "update"})
_LAYOUT_ATTRIBUTES = frozenset({"device", "dtype", "is_cuda", "itemsize", "ndim", "shape", "strides"})
_LAYOUT_METHODS = frozenset({"dim", "element_size", "is_contiguous", "numel", "size", "stride"})
#: The special methods that run only when a class is called, and those that decide nothing.
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_IDLE_METHODS = frozenset(
    {"__del__", "__delattr__", "__getnewargs__", "__getstate__", "__repr__", "__setattr__", "__setstate__"}
)


class _Path(NamedTuple):
    steps: tuple[Step, ...]
    is_none_test: bool = False

    @property
    def rest(self) -> _Path:
        return _Path(self.steps[1:], self.is_none_test)


def find_guards(function: Any, arguments: Mapping[str, Any]) -> dict[Hashable, Guard]:
    """`arguments` are the compile-time ones. What `freeze` makes a key of needs no guard."""
    search = _Search()
    search.escape(function, getattr(function, "__name__", "the function"))
    reads = mentions(function.__code__).reads if isinstance(function, FunctionType) else ()
    for name, value in arguments.items():
        own = [read for read in reads if (read.scope, read.name) == (Scope.LOCAL, name)]
        if arrays.is_torch(value) and own:
            for read in own:
                search.follow(Source.of(value, name), _Path(read.steps, read.is_none_test))
        else:
            search.argument(value, name)
    search.finish()
    return search.guards


class _Search:
    def __init__(self) -> None:
        self.guards: dict[Hashable, Guard] = {}
        self._libraries = Libraries()
        #: By its identity, each value that has escaped.
        self._escaped: dict[int, Source] = {}
        self._unvisited: list[Source] = []
        #: The escaped values that have attributes, and the paths that have been followed from each.
        self._objects: list[tuple[Source, set[_Path]]] = []
        #: Those of them, by identity, that a library has been given to read.
        self._exposed: set[int] = set()
        #: The paths that start from an unknown value, by their first attribute.
        self._loose: dict[str, set[_Path]] = collections.defaultdict(set)
        self._strings: set[str] = set()
        self._reflects = False

    def finish(self) -> None:
        """Each object may lead to more code, and that to more of every object's attributes."""
        has_grown = True
        while has_grown:
            while self._unvisited:
                self._visit(self._unvisited.pop())
            has_grown = any([self._expand(*each) for each in self._objects]) or bool(self._unvisited)  # noqa: C419
        if id(os.environ) in self._escaped:
            self._guard_environment()

    def escape(self, value: Any, name: str) -> None:
        if isinstance(value, str):
            self._strings.add(value)
        if value is not MISSING and not is_atom(value) and id(value) not in self._escaped:
            self._escaped[id(value)] = source = Source.of(value, name)
            self._unvisited.append(source)

    def argument(self, value: Any, name: str) -> None:
        if isinstance(value, (list, tuple, set, frozenset, Mapping)):
            members = [*value, *(value.values() if isinstance(value, Mapping) else ())]
        elif isinstance(value, np.ndarray):
            members = []
        elif type(value).__hash__ is None:
            members = [*getattr(value, "__dict__", {}).values()]
        else:
            return self.escape(value, name)
        self.escape(type(value), name)
        for member in members:
            self.argument(member, name)

    def _guard(self, source: Source, view: Callable[[Any], Any] | None = None) -> None:
        if view or not source.is_fixed:
            guard = Guard(source, view)
            self.guards.setdefault(guard.key, guard)

    def _take(self, source: Source) -> None:
        """The value that is there is used in some unknown way."""
        value = source.read()
        if is_same(value, source.read()):
            self._guard(source)
            self.escape(value, source.name)

    def _loosen(self, path: _Path) -> None:
        """An object that is made while tracing may hold any other, so each part of `path` is loose too."""
        while path.steps:
            if not path.steps[0].is_item:
                self._loose[path.steps[0].key].add(path)
                self._reflects |= path.steps[0].key in _REFLECTION
            path = path.rest

    # Paths

    def follow(self, source: Source, path: _Path) -> None:
        holder = source.read()
        if not path.steps:
            if path.is_none_test:
                return None if source.is_fixed else self._guard(source, is_none)
            return self._take(source)
        step = path.steps[0]
        if not step.is_item and (is_fixed(holder) or (step.key == "__class__" and source.is_fixed)):
            self._reflects |= step.key in _REFLECTION
            source = source.then(step)
            return self.follow(Source.of(source.read(), source.name), path.rest)
        if _is_array(holder) and step.key not in _LAYOUT_ATTRIBUTES:
            return self._guard(source, layout) if step.key in _LAYOUT_METHODS else self._take(source)
        if isinstance(holder, (list, set, dict, collections.deque)) and step in map(Step, _WRITERS):
            return None
        after = source.then(step, _is_immutable(holder))
        if self._is_data(holder, after):
            return self.follow(after, path.rest)
        self._take(source)
        self._loosen(path.rest)
        if not step.is_item:
            self._follow_code(holder, after)

    def _is_data(self, holder: Any, source: Source) -> bool:
        """Whether the last step of `source` only looks up something that `holder` has."""
        key, is_item = source.steps[-1]
        if holder is MISSING or is_atom(holder):
            return False
        if is_item:
            is_collection = isinstance(holder, (Mapping, list, tuple)) and holder is not os.environ
            return is_collection and not self._code_of(holder, "__getitem__") and source.read() is not MISSING
        if self._code_of(holder, key) and key not in getattr(holder, "__dict__", ()):
            return False
        if self._code_of(holder, "__getattr__") and inspect.getattr_static(holder, key, MISSING) is MISSING:
            return False
        value = source.read()
        return is_same(value, source.read()) or (key in _LAYOUT_ATTRIBUTES and _is_array(holder))

    def _code_of(self, holder: Any, name: str) -> list[Any]:
        """The user's methods and properties that `holder` has under `name`. `super` reaches them all."""
        kinds = holder.__mro__ if isinstance(holder, type) else type(holder).__mro__
        found = [vars(kind).get(name) for kind in kinds if kind not in self._libraries]
        return [x for x in found if hasattr(type(x), "__get__") and not inspect.ismemberdescriptor(x)]

    def _follow_code(self, holder: Any, source: Source) -> None:
        """The last step of `source` is to a method, a property, or something that `__getattr__` gives."""
        name = source.steps[-1].key
        if code := self._code_of(holder, name):
            for each in code:
                self.escape(each, source.name)
            if isinstance(code[0], (FunctionType, classmethod)):
                self._guard(source.then(Step("__func__")))
        elif not self._code_of(holder, "__getattr__"):
            # A module's `to` or `float` is far more likely a namesake of some other method that is called.
            owner = next((kind for kind in type(holder).__mro__ if name in vars(kind)), object)
            if package_of(owner) != "torch":
                self._exposed.add(id(holder))

    # Escaped values

    def _visit(self, source: Source) -> None:
        value = source.root
        if isinstance(value, FunctionType):
            self._visit_function(value)
        elif _is_array(value):
            return self._guard(source, Contents)
        elif isinstance(value, (bytearray, array.array)):
            return self._guard(source, bytes)
        elif isinstance(value, contextvars.ContextVar):
            self.escape(value.get(None), source.name)
            return self._guard(source, _current_value)
        elif isinstance(value, (Mapping, MutableSequence, Set, tuple)) and value is not os.environ:
            self._visit_collection(source)
        for part in _callees(value):
            self.escape(part, source.name)

        kind = value if isinstance(value, type) else type(value)
        for name in {name for base in kind.__mro__ if base not in self._libraries for name in vars(base)}:
            is_special = name.startswith("__") and name not in _IDLE_METHODS
            if is_special and (value is kind or name not in _CONSTRUCTORS):
                for each in self._code_of(value, name):
                    self.escape(each, f"{source.name}.{name}")
        if isinstance(value, (ModuleType, type)):
            has_attributes = not is_fixed(value)
        else:
            has_attributes = not is_opaque(kind) or (kind is FunctionType and value not in self._libraries)
        if has_attributes:
            self._objects.append((source, set()))

    def _visit_collection(self, source: Source) -> None:
        value, is_immutable = source.root, _is_immutable(source.root)
        is_mapping = isinstance(value, Mapping)
        if type(value) in (list, dict) and len(value) <= _MOST_UNROLLED:
            self._guard(source, len)
            for key in list(value) if is_mapping else range(len(value)):
                self._take(source.then(Step(key, is_item=True)))
        elif not is_immutable:
            self._guard(source, Members)
        for member in [*value, *(value.values() if is_mapping else ())]:
            self.escape(member, f"{source.name}[...]")

    def _expand(self, source: Source, followed: set[_Path]) -> bool:
        """Follows the loose paths that start with one of an object's attributes. True if any was new."""
        value = source.root
        is_function = isinstance(value, FunctionType)
        names = set(vars(value) if is_function else dir(value))
        paths = {path for name in names & self._loose.keys() for path in self._loose[name]}
        if not is_function and (self._reflects or id(value) in self._exposed):
            wanted = {name for name in names if not name.startswith("_") or name in self._strings}
            # A library's methods and properties show nothing that its attributes do not.
            bases = [base for base in type(value).__mro__ if base in self._libraries]
            wanted -= {name for base in bases for name in vars(base)} - set(getattr(value, "__dict__", ()))
            paths |= {_Path((Step(name),)) for name in wanted}
            if not isinstance(value, type) and hasattr(value, "__dict__"):
                self._guard(source.then(Step("__dict__")), len)
        paths -= followed
        followed |= paths
        for path in paths:
            self.follow(source, path)
        return bool(paths)

    def _guard_environment(self) -> None:
        """Besides their number, only those variables are guarded whose names have come up."""
        data = Source.of(os.environ._data, "os.environ")  # type: ignore[attr-defined]
        self._guard(data, len)
        for name in self._strings:
            if name.isidentifier() and (name.isupper() or name in os.environ):
                variable = data.then(Step(os.fsencode(name), is_item=True))
                self._guard(variable._replace(name=f"os.environ[{name!r}]"))

    # Functions

    def _visit_function(self, function: FunctionType) -> None:
        if function is os.getenv:
            self.escape(os.environ, "os.environ")
        if function in self._libraries:
            return
        if "IPython.extensions.autoreload" in sys.modules:  # It replaces a function's code in place.
            self._guard(Source.of(function, function.__name__).then(Step("__code__")))
        for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
            self.escape(default, f"a default of {function.__name__}")
        found = mentions(function.__code__)
        self._strings |= found.strings
        for read in found.reads:
            self._follow_read(function, read)
        for code in definitions.late_annotations(function):
            for read in mentions(code).reads:
                self._follow_annotation(function, read)

    def _follow_read(self, function: FunctionType, read: Read) -> None:
        scope, name, steps, is_none_test, next_global = read
        path, namespace = _Path(steps, is_none_test), function.__globals__
        if scope is Scope.CLOSURE:
            cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
            return self.follow(Source(cell, (Step("cell_contents"),), name), path)
        if scope is Scope.GLOBAL:
            self._reflects |= name in _REFLECTION and not is_fixed(namespace.get(next_global or ""))
            if name in namespace or not hasattr(builtins, name):
                return self.follow(Source(namespace, (Step(name, is_item=True),), name), path)
            if name in ("globals", "eval"):
                for each in self._strings & namespace.keys():
                    self._take(Source(namespace, (Step(each, is_item=True),), each))
        if scope is Scope.IMPORT:
            with contextlib.suppress(ImportError):
                name = importlib.util.resolve_name(name, namespace.get("__package__"))
                self.escape(sys.modules.get(name), name)
        self._loosen(path)

    def _follow_annotation(self, function: FunctionType, read: Read) -> None:
        """An annotation is compiled alone, so each of its variables seems to be global."""
        code = function.__code__
        if read.name in code.co_freevars:
            return self._follow_read(function, read._replace(scope=Scope.CLOSURE))
        self._loosen(path := _Path(read.steps, read.is_none_test))
        if read.name in (*code.co_varnames, *code.co_cellvars):
            return None
        if read.name in (enclosing := definitions.known_enclosing_names(function)):
            self.follow(Source.of(enclosing[read.name], read.name), path)
        elif read.name in function.__globals__:
            self._follow_read(function, read)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (arrays.is_torch(value) and str(value.layout) == "torch.strided")


def _is_immutable(value: Any) -> bool:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return bool(value.__dataclass_params__.frozen)  # type: ignore[attr-defined]
    return isinstance(value, (tuple, frozenset, enum.Enum, enum.EnumType))


def _current_value(variable: contextvars.ContextVar[Any]) -> Members:
    return Members([variable.get(MISSING)])


def _callees(value: Any) -> list[Any]:
    """What a wrapper passes its calls on to. Macros and `@jit` functions are wrappers too."""
    if isinstance(value, functools.partial | functools.partialmethod):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, BuiltinFunctionType):
        return [value.__self__]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    return [getattr(value, "__dict__", {}).get("__wrapped__")]
