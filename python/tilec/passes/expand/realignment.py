"""Loads narrow elements that are adjacent but not known to be aligned, as in a row of odd length.

A thread loads the aligned chunks that hold its elements, and shifts them into place. With chunks of four:

    memory   | . . . a | b c d e | f g h . |        three loads in place of eight
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tilec._mlir import ir
from tilec.layout.index import NEVER, Guard, guard
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.covering import Element, has_masked_accesses
from tilec.passes.expand.kernel import group_by
from tilec.passes.expand.memory import GlobalMemory, Memory

#: Wider chunks save a load, but take more registers and another round of selects.
_CHUNK_BYTES = 8
_WORD_BYTES = 4
#: Fewer elements than this are as quickly loaded one by one.
_SHORTEST = 8

#: Loads elements in the ordinary way, and gives their values by their numbers.
Load = Callable[[Sequence[Element]], dict[int, ir.Value]]


class _Stretch(NamedTuple):
    """For each of some adjacent elements, those who want it. They agree on its guard."""

    places: list[list[Element]]

    @property
    def first(self) -> Element:
        return self.places[0][0]

    @property
    def guards(self) -> list[Guard]:
        return [wanting[0].when for wanting in self.places]


def load_realigned(memory: Memory, elements: Sequence[Element], load: Load) -> dict[int, ir.Value]:
    """The values of those elements for which this pays. It reads others too, so nothing may write them."""
    if not isinstance(memory, GlobalMemory) or memory.type.width not in (8, 16):
        return {}
    if memory.alignment_bytes < _CHUNK_BYTES or math.isinf(memory.largest_span):
        return {}
    builder, size = memory.kernel.builder, memory.type.width // 8
    stretches, per_chunk = [*_stretches(elements, size)], _CHUNK_BYTES // size
    if not stretches or not memory.kernel.speculation.is_read_only(memory.location.base):
        return {}
    if has_masked_accesses(memory, stretches[0].first):
        return {}

    def is_whole(stretch: _Stretch) -> Guard:
        end = stretch.first.offset + len(stretch.places) + per_chunk - 1
        return guard([*itertools.chain(*stretch.guards), memory.spans[stretch.first.array] - end])

    def by_chunks(stretch: _Stretch) -> list[ir.Value]:
        start, count = stretch.first.offset, len(stretch.places)
        # If the stretch is aligned after all, the chunk after it might not be mapped.
        first, last = (offset // per_chunk * per_chunk for offset in (start, start + count - 1))
        offsets = [*(first + each for each in range(count)), *(last + each for each in range(per_chunk))]
        when = is_whole(stretch)
        loaded = load([Element(number, stretch.first.array, at, when) for number, at in enumerate(offsets)])
        words = _words(builder, [loaded[number] for number in range(len(offsets))])
        return [*words, builder.i32(start % per_chunk * size)]

    def one_by_one(stretch: _Stretch) -> list[ir.Value]:
        loaded = load([wanting[0] for wanting in stretch.places])
        words = _words(builder, [loaded[wanting[0].number] for wanting in stretch.places])
        return [*words, *[builder.i32(0)] * (_CHUNK_BYTES // _WORD_BYTES + 1)]

    def for_all(emit: Callable[[_Stretch], list[ir.Value]]) -> list[ir.Value]:
        return [value for stretch in stretches for value in emit(stretch)]

    cuts = (guard(builder.any_of(each.guards) + builder.negate(is_whole(each))) for each in stretches)
    counts = [(len(each.places) * size + _CHUNK_BYTES) // _WORD_BYTES + 1 for each in stretches]
    sides = (functools.partial(for_all, emit) for emit in (by_chunks, one_by_one))
    results = iter(
        builder.choose(builder.negate(builder.any_of(cuts)), [integer_type(32)] * sum(counts), *sides)
    )

    values, type = {}, ir.VectorType.get([_WORD_BYTES // size], memory.type)
    for stretch, count in zip(stretches, counts, strict=True):
        *words, shift = itertools.islice(results, count)
        shifted = [
            x for word in _shifted(builder, words, shift) for x in builder.unpack(builder.bitcast(word, type))
        ]
        for wanting, value in zip(stretch.places, shifted, strict=True):
            values.update(dict.fromkeys((each.number for each in wanting), value))
    return values


def _stretches(elements: Sequence[Element], size: int) -> Iterator[_Stretch]:
    """Those of whole chunks that may start anywhere within a word. `size` is an element's, in bytes."""
    wanted = [
        each for each in elements if each.when != NEVER and each.offset.varying.multiple * size % _WORD_BYTES
    ]
    for positions in group_by((each.array, each.offset.varying) for each in wanted).values():
        places: dict[int, list[Element]] = {}
        for each in (wanted[position] for position in positions):
            places.setdefault(each.offset.constant, []).append(each)
        offsets = sorted(at for at, wanting in places.items() if len({each.when for each in wanting}) == 1)
        for _, pairs in itertools.groupby(enumerate(offsets), lambda pair: pair[1] - pair[0]):
            adjacent = [places[at] for _, at in pairs]
            if (count := len(adjacent) - len(adjacent) % (_CHUNK_BYTES // size)) >= _SHORTEST:
                yield _Stretch(adjacent[:count])


def _words(builder: Builder, values: Sequence[ir.Value]) -> list[ir.Value]:
    per_chunk, pair = 8 * _CHUNK_BYTES // values[0].type.width, ir.VectorType.get([2], integer_type(32))
    chunks = (builder.pack(values[first : first + per_chunk]) for first in range(0, len(values), per_chunk))
    return [word for chunk in chunks for word in builder.unpack(builder.bitcast(chunk, pair))]


def _shifted(builder: Builder, words: Sequence[ir.Value], shift: ir.Value) -> list[ir.Value]:
    """The words that start `shift` bytes into `words`, which have one chunk to spare."""
    do = builder.arithmetic
    skips_word = builder.compare("ne", do("andi", shift, _WORD_BYTES), 0)
    near = [builder.resize(builder.select(skips_word, b, a), 64) for a, b in itertools.pairwise(words)]
    bits = builder.resize(do("shli", do("andi", shift, _WORD_BYTES - 1), 3), 64)
    pairs = (do("ori", low, do("shli", high, 32)) for low, high in itertools.pairwise(near))
    return [builder.resize(do("shrui", pair, bits), 32) for pair in pairs]
