"""Small parts of TileLang's host API that tilec's own has no need of."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any, TypeVar

from tilec.dtypes import dtype, scalar_dtypes
from tilec.ir.host import Parameter
from tilec.runtime.kernel import JITKernel, compile

_Function = TypeVar("_Function")

DataType = dtype
KernelParam = Parameter

#: Programs keep files of their own here. tilec writes none.
TILELANG_CACHE_DIR = os.environ.get("TILELANG_CACHE_DIR") or os.path.expanduser("~/.cache/tilec")


def determine_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> dtype:
    """The encoding of that format on NVIDIA GPUs."""
    if fp8_format not in ("e4m3", "e5m2"):
        raise ValueError(f"fp8_format must be e4m3 or e5m2, not {fp8_format!r}")
    return dtype("float8_e4m3fn" if fp8_format == "e4m3" else "float8_e5m2")


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> Any:
    return determine_fp8_type(fp8_format).as_torch()


def simplify_prim_func(function: _Function) -> _Function:
    """Every program is simplified when it is compiled."""
    return function


def par_compile(
    funcs: Iterable[Any], *options: Any, num_workers: int | None = None, **keywords: Any
) -> list[JITKernel]:
    """Compiles one program after another, as the passes hold Python's lock."""
    return [compile(func, *options, **keywords) for func in funcs]


def __getattr__(name: str) -> Any:
    if name != "_TORCH_DTYPE_TO_STR":
        raise AttributeError(name)
    import torch

    return {getattr(torch, type): str(type) for type in scalar_dtypes() if hasattr(torch, type)}
