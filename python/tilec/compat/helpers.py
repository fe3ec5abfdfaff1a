"""Small parts of TileLang's host API that have no counterpart in tilec's own."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any, TypeVar

from tilec.dtypes import dtype, scalar_dtypes
from tilec.ir.host import Parameter
from tilec.runtime.jit.functions import JITFunction

_Function = TypeVar("_Function")

DataType = dtype
KernelParam = Parameter
JITImpl = JITFunction

#: Programs keep files of their own here.
TILELANG_CACHE_DIR = os.environ.get("TILELANG_CACHE_DIR") or os.path.expanduser("~/.cache/tilec")


class Op:
    """`T.call_intrin` takes an operator's name, so that stands for the operator."""

    get = str


def simplify_prim_func(function: _Function) -> _Function:
    """Every program is simplified when it is compiled."""
    return function


@contextlib.contextmanager
def suppress_stdout_stderr() -> Iterator[None]:
    with open(os.devnull, "w") as sink, contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
        yield


def __getattr__(name: str) -> Any:
    if name != "_TORCH_DTYPE_TO_STR":
        raise AttributeError(name)
    import torch

    return {getattr(torch, type): str(type) for type in scalar_dtypes() if hasattr(torch, type)}
