"""Converts between two layouts through shared memory, without bank conflicts and in pieces of any size.

An element's offset is a sum of digit times stride, with the tile's digits in an order of their own:

    chunk     the digits of the 16 bytes that one side, or both, moves as a vector or as the row of a matrix
    banks     digits that differ within one wavefront of the store; they fill up the line of 128 bytes
    others    any that are left
    skewed    digits that differ within one wavefront of the load. Padding gives each a stride that lands on
              the banks of a digit that does not, so that neither side has a conflict

Padding rather than a swizzle makes each address the sum of a part for the thread and one for the register.
Digits that the scratch has no room for count the pieces instead.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilec.layout.distributed import Distributed
from tilec.layout.index import flatten
from tilec.layout.placement import SOURCE, TARGET, Factor, Place, count
from tilec.layout.shared import CHUNK_BYTES, LINE_BYTES, round_up

_BANK_BYTES = 4
#: The lanes whose words fill a line.
_LANES = LINE_BYTES // _BANK_BYTES


class Slot(NamedTuple):
    """Where a register's element is staged. It is left out unless all `bounds` are at least zero."""

    piece: Any
    offset: Any
    bounds: tuple[Any, ...]


class Traffic(NamedTuple):
    """A warp's instructions on shared memory, and the wavefronts that serve them."""

    instructions: int
    wavefronts: int


class Staging(ABC):
    """Offsets and sizes count elements, of a byte at least."""

    pieces: int
    size: int
    #: The scratch has rows of this length, which no vector and no row of a matrix crosses.
    chunk: int
    #: Whether each warp has a part of the scratch to itself.
    is_by_warp: bool
    traffic: tuple[Traffic, Traffic]

    @abstractmethod
    def slot(self, side: int, thread: Any, register: int) -> Slot:
        """Only one of the source's copies of an element is within its bounds."""

    @abstractmethod
    def order(self, side: int) -> Sequence[int]:
        """The registers, so that those of one word, and then of one instruction, follow each other."""


@dataclass(frozen=True)
class ByRows(Staging):
    """For layouts with no digits in common: row-major, and a piece is a range of that order."""

    layouts: tuple[Distributed, Distributed]
    pieces: int
    size: int
    chunk: int
    traffic: tuple[Traffic, Traffic]
    is_by_warp: bool = False

    @classmethod
    def plan(cls, source: Distributed, target: Distributed, element_bytes: int, most_bytes: int) -> ByRows:
        chunk, total = CHUNK_BYTES // element_bytes, math.prod(map(min, source.padded, target.padded))
        pieces = -(-total // (max(most_bytes, LINE_BYTES) // CHUNK_BYTES * chunk))
        size = round_up(max(-(-total // pieces), min(total, LINE_BYTES // element_bytes)), chunk)
        # As an estimate, single elements with a conflict of two.
        store, load = (Traffic(each.register_count, 2 * each.register_count) for each in (source, target))
        return cls((source, target), -(-total // size), size, chunk, (store, load))

    def slot(self, side: int, thread: Any, register: int) -> Slot:
        layout, shape = self.layouts[side], [*map(min, *(each.padded for each in self.layouts))]
        coordinates = layout.coordinates(thread, thread * 0 + register)
        bounds = [extent - 1 - at for at, extent in zip(coordinates, shape, strict=True)]
        if side == SOURCE:
            bounds.append(-layout.copy_number(thread))
        position = flatten(coordinates, shape)
        if self.pieces == 1:
            return Slot(0, position, tuple(bounds))
        return Slot(position // self.size, position % self.size, tuple(bounds))

    def order(self, side: int) -> Sequence[int]:
        return range(self.layouts[side].register_count)


class _Access(NamedTuple):
    """How one side moves a chunk."""

    #: The digits that one instruction covers in a thread, without a matrix instruction's further matrices.
    within: tuple[Factor, ...]
    #: The digits that differ within a wavefront, other than the chunk's.
    across: tuple[Factor, ...]
    is_matrix: bool = False


@dataclass(frozen=True)
class ByDigits(Staging):
    strides: tuple[tuple[Factor, int], ...]
    #: The digits of the piece's number, lowest first.
    counters: tuple[Factor, ...]
    #: The digits that the target lacks, and the digits of the thread number that tell the copies apart.
    unwanted: tuple[Factor, ...]
    #: For each side, all the digits of the register number, from the one that is moved first.
    registers: tuple[tuple[Factor, ...], ...]
    #: The number of threads that share a part of the scratch, and the size of the part.
    part: tuple[int, int]
    pieces: int
    size: int
    chunk: int
    is_by_warp: bool
    traffic: tuple[Traffic, Traffic]

    @classmethod
    def plan(
        cls,
        source: Distributed,
        factors: Sequence[Factor],
        element_bytes: int,
        most_bytes: int,
        warp: int | None,
        matrices: tuple[bool, bool],
    ) -> ByDigits:
        """`warp` is the number of its lanes if no element leaves its warp."""
        threads = warp or source.thread_count
        parts = source.thread_count // threads
        placed = [each for each in factors if each.source and each.target]
        placed = [each for each in placed if each.is_in_registers(SOURCE) or each.weight(SOURCE) < threads]
        banks = _Banks(placed, element_bytes, matrices)
        chunk = min(banks.chunks(), key=lambda chunk: sum(map(sum, banks.traffic(chunk))))
        line, skews = banks.arrange(chunk)

        # A piece costs least if each register belongs to one piece in every thread.
        others = [each for each in placed if each not in line and each not in skews]
        others.sort(key=lambda each: each.is_in_registers(SOURCE) + each.is_in_registers(TARGET))
        order, counters = [*skews, *others], []
        while True:
            kept = [*line, *(each for each in order if each not in skews), *(e for e in order if e in skews)]
            strides, size = _strides(kept, skews, LINE_BYTES // element_bytes)
            size = round_up(size, count(chunk))
            if size * parts * element_bytes <= most_bytes or not order:
                break
            counters.append(order.pop())

        unwanted = [each for each in factors if each.target is None]
        unwanted += _copies(source, threads)
        store, load = (
            Traffic(*(n * count([e for e in counters if not e.is_in_registers(side)]) for n in traffic))
            for side, traffic in enumerate(banks.traffic(chunk))
        )

        def registers(side: int) -> tuple[Factor, ...]:
            ordered = dict.fromkeys([*banks.access(side, chunk).within, *strides, *factors])
            return tuple(each for each in ordered if each.is_in_registers(side))

        return cls(
            tuple(strides.items()),
            tuple(counters),
            tuple(unwanted),
            tuple(registers(side) for side in (SOURCE, TARGET)),
            (threads, size),
            count(counters),
            size * parts,
            count(chunk),
            warp is not None,
            (store, load),
        )

    def slot(self, side: int, thread: Any, register: int) -> Slot:
        def total(terms: Sequence[tuple[Factor, int]]) -> Any:
            return sum(each.value(side, thread, register) * n for each, n in _merged(terms, side))

        weights = [count(self.counters[:number]) for number in range(len(self.counters))]
        offset = thread // self.part[0] * self.part[1] + total(self.strides)
        bounds = (-total([(each, 1) for each in self.unwanted]),) if side == SOURCE else ()
        return Slot(total([*zip(self.counters, weights, strict=True)]), offset, bounds)

    def order(self, side: int) -> Sequence[int]:
        numbers = [0]
        for factor in self.registers[side]:
            numbers = [
                digit * factor.weight(side) + each for digit in range(factor.radix) for each in numbers
            ]
        return numbers


class _Banks:
    """Weighs the orders that the lowest digits may have."""

    def __init__(self, factors: Sequence[Factor], element_bytes: int, matrices: tuple[bool, bool]) -> None:
        self._factors, self._bytes, self._matrices = factors, element_bytes, matrices
        self._bits = [each for each in factors if each.radix == 2]
        self._chunk_bits = _log2(CHUNK_BYTES // element_bytes)

    def chunks(self) -> list[tuple[Factor, ...]]:
        """The candidates: what both sides have in registers, and what suits either side best."""
        found = [tuple(each for each in self._registers(SOURCE) if each.stays_in_registers)]
        found += (self._registers(side) for side in (SOURCE, TARGET))
        for side in (SOURCE, TARGET):
            if self._matrices[side] and self._bytes <= _BANK_BYTES:
                word = self._registers(side)[: _log2(_BANK_BYTES // self._bytes)]
                found += [(*word, *self._lanes(side, 1, 2)), self._lanes(side, 4, 8, 16)]
        return [chunk[: self._chunk_bits] for chunk in found]

    def arrange(self, chunk: tuple[Factor, ...]) -> tuple[list[Factor], dict[Factor, Factor]]:
        """The digits of a line, and each skewed digit with the one whose banks it lands on."""
        store, load = (self.access(side, chunk) for side in (SOURCE, TARGET))
        line = [*dict.fromkeys([*chunk, *store.across, *load.across, *self._bits])]
        line = line[: _log2(LINE_BYTES // self._bytes)]
        in_word = _log2(max(_BANK_BYTES // self._bytes, 1))
        free = [each for each in line[max(len(chunk), in_word) :] if each not in load.across]
        return line, dict(zip([each for each in load.across if each not in line], free, strict=False))

    def traffic(self, chunk: tuple[Factor, ...]) -> tuple[Traffic, Traffic]:
        line, skews = self.arrange(chunk)

        def of(side: int) -> Traffic:
            access = self.access(side, chunk)
            moves = count(each for each in self._factors if each.is_in_registers(side)) // count(
                access.within
            )
            placed = [*line, *(skews if side == TARGET else ())]
            conflicts = count([each for each in access.across if each not in placed])
            phases = max(count(access.within) * self._bytes // _BANK_BYTES, 1)
            return Traffic(-(-moves // 4) if access.is_matrix else moves, moves * phases * conflicts)

        return of(SOURCE), of(TARGET)

    def access(self, side: int, chunk: tuple[Factor, ...]) -> _Access:
        """The widest instruction that the chunk allows that side."""
        if self._matrices[side] and len(chunk) == self._chunk_bits and self._bytes <= _BANK_BYTES:
            word, quad, rows = chunk[:-2], self._lanes(side, 1, 2), self._lanes(side, 4, 8, 16)
            if chunk[-2:] == quad and all(each.is_in_registers(side) for each in word):
                return _Access(word, rows, is_matrix=True)
            if chunk == rows and self._bytes == 2 and (pair := self._registers(side)[:1]):
                return _Access(pair, (*pair, *quad), is_matrix=True)
        length = next((n for n, each in enumerate(chunk) if not each.is_in_registers(side)), len(chunk))
        lanes = min(LINE_BYTES // (self._bytes << length), _LANES)
        across = self._lanes(side, *(1 << bit for bit in range(_log2(lanes))))
        return _Access(chunk[:length], tuple(each for each in across if each not in chunk))

    def _registers(self, side: int) -> tuple[Factor, ...]:
        """Those that the other side has in registers too come first."""
        own = (each for each in self._bits if each.is_in_registers(side))
        return tuple(sorted(own, key=lambda each: (not each.stays_in_registers, each.weight(side))))

    def _lanes(self, side: int, *bits: int) -> tuple[Factor, ...]:
        return tuple(each for bit in bits for each in self._bits if each.place(side) == Place(True, bit))


def _strides(
    order: Sequence[Factor], skews: dict[Factor, Factor], line: int
) -> tuple[dict[Factor, int], int]:
    strides: dict[Factor, int] = {}
    size = 1
    for factor in order:
        strides[factor] = size + (strides[skews[factor]] - size) % line if factor in skews else size
        size += strides[factor] * (factor.radix - 1)
    return strides, size


def _copies(layout: Distributed, threads: int) -> list[Factor]:
    """The digits of a thread number below `threads` along which `layout` replicates."""
    found, weight = [], 1
    for radix, stride in layout.threads:
        if stride == 0 and weight < threads:
            found.append(Factor(min(radix, threads // weight), Place(True, weight), None))
        weight *= radix
    return found


def _merged(terms: Sequence[tuple[Factor, int]], side: int) -> list[tuple[Factor, int]]:
    """Joins the digits that count as one, which saves instructions and shows the pattern of a matrix."""
    merged: list[tuple[Factor, int]] = []
    for factor, stride in sorted(terms, key=lambda term: term[0].place(side) or ()):
        if merged:
            last, unit = merged[-1]
            next_place = Place(last.is_in_threads(side), last.weight(side) * last.radix)
            if stride == unit * last.radix and factor.place(side) == next_place:
                merged[-1] = last._replace(radix=last.radix * factor.radix), unit
                continue
        merged.append((factor, stride))
    return merged


def _log2(number: int) -> int:
    return number.bit_length() - 1
