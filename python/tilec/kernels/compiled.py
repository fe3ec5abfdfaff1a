"""Caches the library's compiled kernels, and the plans that say which one a call should launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import tilec

MAX_KERNELS, MAX_PLANS = 256, 4096

_Result = TypeVar("_Result")
_plans: list[Any] = []


def remember_plans(plan: Callable[..., _Result]) -> Callable[..., _Result]:
    """Keeps a function's plans for the combinations of shapes and options that it was given last."""
    _plans.append(remembering := functools.lru_cache(MAX_PLANS)(plan))
    return remembering


@functools.lru_cache(MAX_KERNELS)
def compiled(program: Callable[..., Any], target: str, *choices: Hashable) -> tilec.JITKernel:
    """The kernel of `program(*choices)`. Its last parameter is its output."""
    if compiled.cache_info().currsize == MAX_KERNELS:
        # Plans would keep alive the kernel that this one evicts.
        for each in _plans:
            each.cache_clear()
    return tilec.compile(program(*choices), out_idx=-1, target=target)
