"""Tells an eager kernel from a function that makes programs, and finds its run-time parameters."""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Iterator
from typing import Any

from tilec.errors import CompileError
from tilec.frontend.definitions import definition, enclosing_names
from tilec.frontend.program import UndefinedAnnotation, evaluate_annotation
from tilec.frontend.tracing.signature import is_run_time_type

_PYTHON_TYPES = ("int", "float", "bool", "str", "list", "tuple", "dict")


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Everything in a function but the bodies of the functions that it defines."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (ast.FunctionDef, ast.ClassDef, ast.Lambda)):
            yield from _own_nodes(child)


def _last_name(node: ast.AST) -> str | None:
    """`c` for `a.b.c`, `a.b.c(...)` and `a.b.c[...]`."""
    node = (
        node.func if isinstance(node, ast.Call) else node.value if isinstance(node, ast.Subscript) else node
    )
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", None)


def _annotation(function: Any, name: str) -> Any:
    try:
        return evaluate_annotation(function, name)
    except UndefinedAnnotation:
        # A compile-time parameter's annotation may name a type that only type checkers import.
        if "Tensor" in function.__annotations__[name]:
            raise
        return None


def run_time_parameters(function: Any) -> dict[str, Any] | None:
    """Each run-time parameter's type, or None where the body gives it. For a factory the result is None."""
    if not isinstance(function, types.FunctionType):
        return None
    try:
        nodes = list(_own_nodes(definition(function)))
    except CompileError:
        # A factory is only called, so it needs no source.
        if any(name.endswith("Kernel") for name in function.__code__.co_names):
            raise
        return None
    enclosing_names(function)
    decorators = [x for node in nodes if isinstance(node, ast.FunctionDef) for x in node.decorator_list]
    if "prim_func" in map(_last_name, decorators):
        return None
    declared = {
        node.target.id
        for node in nodes
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
        if node.value is None and _last_name(node.annotation) not in _PYTHON_TYPES
    }
    found = {}
    for name in inspect.signature(function, follow_wrapped=False).parameters:
        annotation = _annotation(function, name)
        if is_run_time_type(annotation) or name in declared:
            found[name] = annotation if is_run_time_type(annotation) else None
    launches = any(
        isinstance(x, ast.withitem) and (_last_name(x.context_expr) or "").endswith("Kernel") for x in nodes
    )
    returns = any(isinstance(node, ast.Return) and node.value is not None for node in nodes)
    allocates = any(isinstance(node, ast.Call) and _last_name(node) == "empty" for node in nodes)
    return found if launches or declared & set(found) or (allocates and found) or not returns else None
