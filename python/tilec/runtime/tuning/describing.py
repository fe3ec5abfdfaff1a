"""Describes Python values as JSON that is the same in every process, for the keys of records."""

from __future__ import annotations

import contextlib
import dis
import enum
import functools
import hashlib
import json
import math
import types
from collections.abc import Iterator, Mapping
from typing import Any

from tilec.runtime.arguments import arrays

#: Deeper than this, a value counts by its type alone. That also ends cycles.
_MAX_DEPTH = 6


def digest(description: Any) -> str:
    """The SHA-256 of JSON with sorted keys, no spaces and only ASCII."""
    return hashlib.sha256(json.dumps(description, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def describe(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """An array counts by its layout, and a function by its code and the values that it captures."""
    try:
        return _describe(value, depth)
    except Exception:
        # A function may capture anything, and looking at some things fails.
        return type(value).__name__


def _describe(value: Any, depth: int) -> Any:
    inner = functools.partial(describe, depth=depth - 1)
    if isinstance(value, enum.Enum):
        return value.value if isinstance(value, str) else f"{type(value).__name__}.{value.name}"
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, (type, types.ModuleType)):
        return value.__name__
    if array := arrays.describe(arrays.borrow(value) if arrays.is_foreign(value) else value):
        return {
            "dtype": array.dtype,
            "shape": list(array.shape),
            "strides_bytes": list(array.strides_bytes),
            "is_aligned": array.address % arrays.ALIGNMENT_BYTES == 0,
        }
    if depth <= 0:
        return type(value).__name__
    if isinstance(value, (list, tuple)):
        return list(map(inner, value))
    if isinstance(value, (set, frozenset)):
        return sorted(map(inner, value), key=digest)
    if isinstance(value, Mapping):
        return {str(inner(key)): inner(item) for key, item in value.items()}
    if isinstance(value, functools.partial):
        return [inner(value.func), inner(value.args), inner(value.keywords)]
    if isinstance(value, types.MethodType):
        return [inner(value.__func__), inner(value.__self__)]
    if isinstance(value, types.FunctionType):
        captured = [value.__defaults__, value.__kwdefaults__, dict(_captures(value))]
        return digest([_describe_code(value.__code__), describe(captured, depth)])
    if isinstance(value, types.BuiltinFunctionType):
        return f"{value.__module__}.{value.__name__}"
    attributes = getattr(value, "__dict__", None)
    if attributes and "__wrapped__" in attributes:
        return inner(attributes["__wrapped__"])
    if attributes:
        return [type(value).__name__, inner(attributes)]
    return type(value).__name__ if " at 0x" in repr(value) else repr(value)


def _describe_code(code: types.CodeType) -> Any:
    """It leaves out the file and the lines, so that moving a function does not change it."""
    constants = [_describe_code(c) if isinstance(c, types.CodeType) else describe(c) for c in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _captures(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    for name in _global_names(function.__code__):
        if name in function.__globals__:
            yield name, function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable may not be assigned yet.
            yield name, cell.cell_contents


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)
