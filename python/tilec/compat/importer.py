"""Builds the modules that `modules.py` describes, when they are imported."""

from __future__ import annotations

import importlib
import importlib.abc
import importlib.machinery
import importlib.metadata
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import tilec
from tilec.compat.modules import ADVICE, SOURCES, VERSION
from tilec.errors import UnsupportedError
from tilec.frontend.source import user_line

#: Follows TileLang's version in the distribution's. Requirements ignore it, and `pip list` shows it.
LOCAL_VERSION = "+tilec"


def add_importer() -> None:
    if not is_installed():
        # A TVM that the program has already imported is there for some other purpose.
        sys.meta_path.insert(0, Importer({"tilelang"} if "tvm" in sys.modules else {"tilelang", "tvm"}))


def is_installed() -> bool:
    return any(isinstance(finder, Importer) for finder in sys.meta_path)


def make_root(module: ModuleType, version: str) -> None:
    """Turns a module into `tilelang`."""
    module.__class__ = _Facade
    vars(module).update(__version__=version, __file__=tilec.__file__)


def metadata(version: str) -> str:
    return (
        f"Metadata-Version: 2.1\nName: tilelang\nVersion: {version}{LOCAL_VERSION}\n"
        "Summary: tilec, standing in for TileLang\nRequires-Dist: tilec\n"
    )


class _Distribution(importlib.metadata.Distribution):
    """What `importlib.metadata` finds for `tilelang`, in a process where tilec has taken that name."""

    def read_text(self, filename: str) -> str | None:
        return metadata(importlib.import_module("tilelang").__version__) if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(tilec.__file__).parents[1] / path


class Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] in self._packages and (_is_listed(name) or _advice(name)):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType:
        return _Facade(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "tilelang":
            make_root(module, VERSION)

    def find_distributions(self, context: Any = None) -> list[importlib.metadata.Distribution]:
        return [_Distribution()] if getattr(context, "name", None) == "tilelang" else []


class _Facade(ModuleType):
    """Looks each name up when it is first used."""

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [name for name in self.__dir__() if not name.startswith("_")]
        if name.startswith("__") and name.endswith("__"):
            raise AttributeError(name)
        vars(self)[name] = self._find(name)
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `tilelang.jit` must not replace the decorator of that name.
        if f"{self.__name__}.{name}" != "tilelang.jit" or not isinstance(value, ModuleType):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        names: set[str] = set()
        for source, listed in self._sources():
            module = importlib.import_module(source)
            public = (name for name in dir(module) if not name.startswith("_"))
            names.update(listed or getattr(module, "__all__", public))
        return sorted(names)

    def _sources(self) -> Iterator[tuple[str, list[str]]]:
        for entry in SOURCES.get(self.__name__, ()):
            module, _, names = entry.partition(":")
            yield module, names.split(",") if names else []

    def _find(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if path == "tilelang.tvm":
            return importlib.import_module("tvm")
        if _is_listed(path) and path != "tilelang.jit":
            return importlib.import_module(path)
        for source, listed in self._sources():
            if name in listed or (not listed and hasattr(importlib.import_module(source), name)):
                return getattr(importlib.import_module(source), name)
        if advice := _advice(path):
            return _Lacking(name, (), {"_path": path, "_advice": advice})
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r} in tilec")


class _Lacking(type):
    """A name that tilec lacks. It is a class, so that it can be subclassed and can annotate."""

    _path: str
    _advice: str

    def __getattr__(cls, name: str) -> _Lacking:
        # Tools such as pytest probe every object in a module for attributes of their own.
        if name.startswith(("_", "pytest")):
            raise AttributeError(name)
        return _Lacking(name, (), {"_path": f"{cls._path}.{name}", "_advice": cls._advice})

    def _refuse(cls, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UnsupportedError(f"{cls._path} is not supported: {cls._advice}", user_line())

    __call__ = __getitem__ = __iter__ = __contains__ = __index__ = _refuse


def _is_listed(path: str) -> bool:
    return any(name == path or name.startswith(f"{path}.") for name in SOURCES)


def _advice(path: str) -> str | None:
    while path and path not in ADVICE:
        path = path.rpartition(".")[0]
    return ADVICE.get(path)
