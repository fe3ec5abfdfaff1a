"""Sets of a block's threads. A set is a Python integer, with bit `t` for thread `t`."""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np

from tilec.sim.arithmetic.values import Value


class Lanes:
    """A set of threads, in the forms that NumPy needs. Get one from `lanes_of`."""

    def __init__(self, mask: int, total: int) -> None:
        self.mask = mask
        self.total = total
        packed = np.frombuffer(mask.to_bytes((total + 7) // 8, "little"), np.uint8)
        self.flags = np.unpackbits(packed, count=total, bitorder="little").view(np.bool_)
        self.numbers = np.flatnonzero(self.flags)
        self.count = len(self.numbers)
        self.is_all = self.count == total
        first = lowest(mask)
        is_range = mask == span(first, self.count)
        self.selector = slice(first, first + self.count) if is_range else self.numbers

    def take(self, value: Value) -> np.ndarray:
        """The entry of `value` for each of these threads."""
        if not value.ndim:
            return value.repeat(self.count)
        return value[self.selector] if len(value) == self.total else value.repeat(self.count, 0)

    def spread(self, entries: np.ndarray) -> Value:
        """The value in which these threads have `entries`."""
        if self.is_all:
            return entries
        value = np.zeros((self.total, *entries.shape[1:]), entries.dtype)
        value[self.selector] = entries
        return value

    def by_value(self, *values: Value) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each combination of the integers `values`, after the set of these threads that has it."""
        rest = self.mask
        while rest:
            first = lowest(rest)
            same, key = rest, tuple(int(value[first] if value.ndim else value) for value in values)
            for value, wanted in zip(values, key, strict=True):
                if value.ndim:
                    same &= mask_of(value == wanted)
            yield same, key
            rest &= ~same


lanes_of = functools.lru_cache(maxsize=4096)(Lanes)


def mask_of(condition: Value) -> int:
    """The threads in which `condition` holds."""
    if not condition.ndim:
        return -1 if condition else 0
    return int.from_bytes(np.packbits(condition, bitorder="little").tobytes(), "little")


def span(first: int, count: int) -> int:
    return ((1 << count) - 1) << first


def lowest(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


@functools.lru_cache(maxsize=4096)
def groups(mask: int, width: int) -> tuple[int, ...]:
    """Each aligned group of `width` threads, such as a warp, that has a thread in `mask`."""
    every = (span(first, width) for first in range(0, mask.bit_length(), width))
    return tuple(group for group in every if group & mask)


@functools.lru_cache(maxsize=4096)
def round_up(mask: int, width: int) -> int:
    return sum(groups(mask, width))


def describe(mask: int) -> str:
    """For example `threads 0-31, 64`."""
    noun, runs = "threads" if mask & (mask - 1) else "thread", []
    while mask:
        first = lowest(mask)
        count = lowest(~(mask >> first))
        runs.append(f"{first}-{first + count - 1}" if count > 1 else str(first))
        mask &= ~span(first, count)
    return f"{noun} {', '.join(runs[:6])}{'...' if len(runs) > 6 else ''}"
