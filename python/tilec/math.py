"""Arithmetic on sizes, for host code."""

from __future__ import annotations

import operator


def cdiv(a: int, b: int) -> int:
    """`a / b` rounded up, for a positive `b`."""
    return (a + b - 1) // b


def next_power_of_2(x: int) -> int:
    """The smallest power of two that is at least `x`."""
    return 1 << max(operator.index(x) - 1, 0).bit_length()
