"""Tells the user's code, whose reads are guarded, from libraries, whose results are taken to be constant."""

from __future__ import annotations

import sys
from pathlib import PurePath
from types import ModuleType
from typing import Any

_OURS = frozenset({"tilec", "tilelang", "tvm"})
_OPAQUE = _OURS | sys.stdlib_module_names
_FIXED = _OPAQUE | {"ml_dtypes", "numpy", "torch"}


def package_of(owner: Any) -> str:
    """The top-level package of a module, a class or a function."""
    if isinstance(owner, ModuleType):
        name = vars(owner).get("__name__")
    else:
        # `functools.wraps` gives a wrapper the `__module__` of what it wraps.
        name = owner.__module__ if isinstance(owner, type) else owner.__globals__.get("__name__")
    return str(name).partition(".")[0]


def is_fixed(owner: Any) -> bool:
    """Whether `owner` is a module or a class whose attributes no program assigns."""
    return isinstance(owner, (ModuleType, type)) and package_of(owner) in _FIXED


def is_opaque(kind: type) -> bool:
    """Whether the attributes of its instances are private state, as those of a logger or a file are."""
    return package_of(kind) in _OPAQUE and kind.__name__ not in ("Namespace", "SimpleNamespace")


class Libraries:
    """An installed package is a library, unless it imports tilec."""

    def __init__(self) -> None:
        self._answers = dict.fromkeys(_FIXED, True)

    def __contains__(self, owner: Any) -> bool:
        package = package_of(owner)
        if package not in self._answers:
            self._answers[package] = _is_installed(package) and not _imports_tilec(package)
        return self._answers[package]


def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and not {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)


def _imports_tilec(package: str) -> bool:
    modules = [x for name, x in list(sys.modules.items()) if name.partition(".")[0] == package and x]
    values = (value for module in modules for value in list(vars(module).values()))
    return any(package_of(x if type(x) is ModuleType else type(x)) in _OURS for x in values)
