"""Describes a value in an error message, and suggests what to write in its place."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions.values import Constant, Value


def describe(value: Any) -> str:
    if isinstance(value, Value) and not isinstance(value, Constant):
        return f"the run-time {value.dtype} `{value}`"
    return f"a {type(value).__name__} of the host's" if _is_host_array(value) else repr(value)


def _is_host_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__")


def remedy(value: Any) -> str:
    """The end of a message about a `value` that a kernel cannot use, if its type suggests one."""
    if _is_host_array(value):
        return "; pass it when the kernel is called, as a parameter with a T.Tensor annotation"
    if value is None:
        return "; tile operations return nothing, so use the buffer that they wrote"
    if isinstance(value, str):
        return "; check the order of the arguments"
    return "; index it in a T.Parallel loop" if hasattr(value, "shape") else ""
