"""Reads of what nothing has written.

Such a read is no fault by itself: padding is loaded and multiplied like the rest of a tile. So the values are
only counted, in the order in which they are first read, and `replays` finds out whether they matter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilec.errors import SourceLine
from tilec.sim.lanes import Lanes, lanes_of, mask_of

if TYPE_CHECKING:
    from tilec.sim.block import Strand
    from tilec.sim.memory import Registers


@dataclass
class Garbage:
    """A launch's uninitialised values, of which the first `changed` are to be made of `byte`."""

    byte: int = 0
    changed: int = 0
    count: int = 0
    #: The read of the last one that was changed, and its line.
    last: tuple[str, SourceLine | None] = ("", None)

    def take(self, strand: Strand, count: int, describe: Callable[[int], tuple[int, str]]) -> int:
        """Counts values, and says how many to change. `describe` gives one's thread and element."""
        due = min(max(self.changed - self.count, 0), count)
        self.count += count
        if due and self.count >= self.changed:
            thread, element = describe(due - 1)
            self.last = f"thread {thread} of block {strand.block.index} reads {element}", strand.line
        return due


class UnsetRegisters:
    """For each element of a register array, the threads that have neither written nor read it."""

    def __init__(self, registers: Registers, garbage: Garbage) -> None:
        self._name, self._data, self._type = registers.name, registers.data, registers.type
        self._garbage = garbage
        self._unset = [-1] * len(registers.data)

    def among(self, lanes: Lanes, elements: np.ndarray) -> Iterator[tuple[int, int]]:
        """Each element that may be unset, after the threads that name it in their row of `elements`."""
        for element in range(elements.min(), elements.max() + 1):
            if self._unset[element] & lanes.mask:
                yield mask_of(lanes.spread((elements == element).any(axis=1))), element

    def write(self, threads: int, first: int, stop: int) -> None:
        unset, others = self._unset, ~threads
        for element in range(first, stop):
            unset[element] &= others

    def read(self, strand: Strand, threads: int, first: int, stop: int) -> None:
        unset = self._unset
        for element in range(first, stop):
            if readers := unset[element] & threads:
                unset[element] &= ~threads
                self._take(strand, lanes_of(readers, strand.block.threads).numbers, element)

    def _take(self, strand: Strand, threads: np.ndarray, element: int) -> None:
        name = f"register {element} of {self._name}"
        if due := self._garbage.take(strand, len(threads), lambda which: (threads[which], name)):
            bits = np.uint64(self._garbage.byte * 0x0101_0101_0101_0101)
            self._data[element, threads[:due]] = self._type.from_bits(bits)
