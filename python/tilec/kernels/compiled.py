"""Keeps what the library has chosen and compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any

import tilec

#: Remembers a function's plans for this many combinations of shapes and options.
remember_plans = functools.lru_cache(4096)


@functools.cache
def compiled(program: Callable[..., Any], target: str, *choices: Hashable) -> tilec.JITKernel:
    """The kernel of `program(*choices)`, which is kept for good. Its last parameter is its output."""
    return tilec.compile(program(*choices), out_idx=-1, target=target)
