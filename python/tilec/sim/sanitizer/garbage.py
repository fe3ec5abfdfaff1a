"""Reads of what nothing has written.

Such a read is no fault by itself: padding is loaded and multiplied like the rest of a tile. So the values are
only counted, in the order in which they are first read, and `replays` finds out whether they matter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tilec.errors import SourceLine
from tilec.sim.arithmetic.values import Type
from tilec.sim.hardware.lanes import Lanes, lanes_of, mask_of


class BlockInGrid(Protocol):
    index: tuple[int, ...]


class Reader(Protocol):
    """A strand, or an instruction that one has issued."""

    @property
    def block(self) -> BlockInGrid: ...

    @property
    def line(self) -> SourceLine | None: ...


@dataclass
class Garbage:
    """A launch's uninitialised values, of which the first `changed` are to be made of `byte`."""

    byte: int = 0
    changed: int = 0
    count: int = 0
    #: The read of the last one that was changed, and its line.
    last: tuple[str, SourceLine | None] = ("", None)

    def take(self, reader: Reader, count: int, describe: Callable[[int], tuple[int, str]]) -> int:
        """Counts values, and says how many to change. `describe` gives one's thread and element."""
        due = min(max(self.changed - self.count, 0), count)
        self.count += count
        if due and self.count >= self.changed:
            thread, element = describe(due - 1)
            self.last = f"thread {thread} of block {reader.block.index} reads {element}", reader.line
        return due


class Unset:
    """For each row of `data`, the lanes that have neither written nor read their entry.

    `name` describes the entry at a row and a lane.
    """

    def __init__(
        self, data: np.ndarray, type: Type, garbage: Garbage, name: Callable[[int, int], str]
    ) -> None:
        self._data, self._type, self._garbage, self._name = data, type, garbage, name
        self._unset = [-1] * len(data)

    def among(self, lanes: Lanes, rows: np.ndarray) -> Iterator[tuple[int, list[int]]]:
        """Each row that may be unset, after those of `lanes` that have it among their `rows`."""
        for row in range(rows.min(), rows.max() + 1):
            if self._unset[row] & lanes.mask:
                yield mask_of(lanes.spread((rows == row).any(axis=1))), [row]

    def reset(self, rows: Iterable[int]) -> None:
        for row in rows:
            self._unset[row] = -1

    def write(self, lanes: int, rows: Iterable[int]) -> None:
        unset, others = self._unset, ~lanes
        for row in rows:
            unset[row] &= others

    def read(self, reader: Reader, lanes: int, rows: Iterable[int], thread: int | None = None) -> None:
        """Each lane is a thread, unless one `thread` reads for all."""
        unset = self._unset
        for row in rows:
            if first_readers := unset[row] & lanes:
                unset[row] &= ~lanes
                self._take(reader, lanes_of(first_readers, self._data.shape[1]).numbers, row, thread)

    def _take(self, reader: Reader, lanes: np.ndarray, row: int, thread: int | None) -> None:
        def describe(which: int) -> tuple[int, str]:
            return lanes[which] if thread is None else thread, self._name(row, lanes[which])

        if due := self._garbage.take(reader, len(lanes), describe):
            bits = np.uint64(self._garbage.byte * 0x0101_0101_0101_0101)
            self._data[row, lanes[:due]] = self._type.from_bits(bits)
