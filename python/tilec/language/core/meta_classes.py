"""`T.meta_class`, for classes whose objects hold a kernel's variables and buffers."""

from __future__ import annotations

import ast
import inspect
from typing import TypeVar

from tilec.frontend.definitions import definition
from tilec.frontend.program import Macro

__all__ = ["meta_class"]

_Class = TypeVar("_Class", bound=type)


def meta_class(cls: _Class) -> _Class:
    """Makes a macro of each ordinary method that stores to an element. The others only compute."""
    for name, method in list(vars(cls).items()):
        if inspect.isfunction(method) and not name.startswith("__") and _stores(definition(method)):
            setattr(cls, name, Macro(method))
    return cls


def _stores(function: ast.AST) -> bool:
    return any(
        isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) for node in ast.walk(function)
    )
