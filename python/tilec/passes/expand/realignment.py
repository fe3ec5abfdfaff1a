"""Accesses elements that are adjacent but not known to be aligned, as in a row of odd length.

    memory   | . . . a | b c d e | f g h . |

A thread loads the three aligned chunks that hold its elements, and shifts them into place. It may not store
those, so it branches on where its elements start, and stores the largest pieces that are aligned there:
`a`, `b c d e`, `f g` and `h`. A warp mostly takes one branch.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec.layout.index import ALWAYS, Guard, Index, guard
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.covering import (
    Element,
    Remainder,
    Stretch,
    find_stretches,
    has_masked_accesses,
    is_even,
)
from tilec.passes.expand.kernel import group_by
from tilec.passes.expand.memory import GlobalMemory, Memory

#: Wider chunks save a load, but take more registers and another round of selects.
_CHUNK_BYTES = 8
_WORD_BYTES = 4
#: Fewer elements than this are as quickly loaded one by one.
_SHORTEST = 8
#: An edge that only one in this many blocks or steps meets is met seldom.
_FEWEST_STEPS = 4
#: A store has a version for each place in a vector at which it may start, but no more than this.
_MOST_STARTS = 8
#: About how many stores those versions have to save.
_LEAST_SAVED = 3

#: Loads elements in the ordinary way, and gives their values by their numbers.
Load = Callable[[Sequence[Element]], dict[int, ir.Value]]
#: Stores elements, given what is known of their offsets.
Store = Callable[[Sequence[Element], Remainder | None], None]


def load_realigned(
    memory: Memory, elements: Sequence[Element], otherwise: ir.Value, load: Load
) -> dict[int, ir.Value]:
    """The values of those elements for which this pays. It reads others too, so nothing may write them."""
    if not isinstance(memory, GlobalMemory) or memory.type.width not in (8, 16):
        return {}
    if memory.alignment_bytes < _CHUNK_BYTES or math.isinf(memory.largest_span):
        return {}
    builder, size = memory.kernel.builder, memory.type.width // 8
    per_chunk = _CHUNK_BYTES // size
    found = (each.whole(per_chunk) for each in find_stretches(elements, _WORD_BYTES // size))
    stretches = [each for each in found if len(each.places) >= _SHORTEST]
    if not stretches or not memory.kernel.speculation.is_read_only(memory.location.base):
        return {}
    if has_masked_accesses(memory, stretches[0].first):
        return {}

    def own_guards(stretch: Stretch) -> list[Guard]:
        """Without the bounds that so few threads fail that those can load one by one."""
        return [tuple(b for b in when if not _seldom_fails(memory, b)) for when in stretch.guards]

    def fits(stretch: Stretch) -> Guard:
        start, span = stretch.first.offset, memory.spans[stretch.first.array]
        rare = (bound for when in stretch.guards for bound in when if _seldom_fails(memory, bound))
        return guard([start, span - start - len(stretch.places) - per_chunk, *rare])

    def by_chunks(stretch: Stretch) -> list[ir.Value]:
        start, when = stretch.first.offset, builder.any_of(own_guards(stretch))
        offsets = [start // per_chunk * per_chunk + each for each in range(len(stretch.places) + per_chunk)]
        loaded = load([Element(number, stretch.first.array, at, when) for number, at in enumerate(offsets)])
        words = _words(builder, [loaded[number] for number in range(len(offsets))])
        return [*words, builder.i32(start % per_chunk * size)]

    def one_by_one(stretch: Stretch) -> list[ir.Value]:
        loaded = load([wanting[0] for wanting in stretch.places])
        words = _words(builder, [loaded[wanting[0].number] for wanting in stretch.places])
        return [*words, *[builder.i32(0)] * (_CHUNK_BYTES // _WORD_BYTES + 1)]

    def for_all(emit: Callable[[Stretch], list[ir.Value]]) -> list[ir.Value]:
        return [value for stretch in stretches for value in emit(stretch)]

    needs = [(builder.any_of(own_guards(each)), fits(each)) for each in stretches]
    is_cut = builder.any_of(guard(when + builder.negate(fit)) for when, fit in needs if when)
    is_whole = guard([*builder.negate(is_cut), *(bound for when, fit in needs if not when for bound in fit)])
    counts = [(len(each.places) * size + _CHUNK_BYTES) // _WORD_BYTES + 1 for each in stretches]
    sides = (functools.partial(for_all, emit) for emit in (by_chunks, one_by_one))
    results = iter(builder.choose(is_whole, [integer_type(32)] * sum(counts), *sides))

    values, type = {}, ir.VectorType.get([_WORD_BYTES // size], memory.type)
    for stretch, count in zip(stretches, counts, strict=True):
        *words, shift = itertools.islice(results, count)
        shifted = [
            x for word in _shifted(builder, words, shift) for x in builder.unpack(builder.bitcast(word, type))
        ]
        is_ragged = len(set(own_guards(stretch))) > 1
        for wanting, value in zip(stretch.places, shifted, strict=True):
            if is_ragged and wanting[0].when:
                value = builder.select(builder.test(wanting[0].when), value, otherwise)
            values.update(dict.fromkeys((each.number for each in wanting), value))
    return values


def _seldom_fails(memory: Memory, bound: Index) -> bool:
    """Whether it seems to be an edge that only the first or last of several blocks or steps meets."""
    thread = set(memory.kernel.thread.variables)
    is_at_start = -bound.low * _FEWEST_STEPS <= bound.high < 1 << 30
    steps = (Index.of(atom) for atom, coefficient in bound.terms.items() if is_at_start or coefficient < 0)
    return any(thread.isdisjoint(each.variables) and each.high - each.low >= _FEWEST_STEPS for each in steps)


def store_realigned(memory: Memory, elements: Sequence[Element], store: Store) -> list[Element]:
    """Stores those elements for which this pays, and returns the others.

    The cache takes as long over a sector that an instruction writes in part as over a whole one.
    """
    if not isinstance(memory, GlobalMemory) or memory.type.width < 8:
        return [*elements]
    builder, left = memory.kernel.builder, {each.number: each for each in elements}
    longest = min(min(CHUNK_BYTES, memory.alignment_bytes) * 8 // memory.type.width, _MOST_STARTS)
    stretches = [each for each in find_stretches(elements, longest) if len(each.places) > 1]
    for varying, members in group_by(each.first.offset.varying for each in stretches).items():
        group = [stretches[member] for member in members]
        length = min(1 << max(len(each.places) for each in group).bit_length() - 1, longest)
        starts = range(0, length, math.gcd(length, varying.multiple))
        saved = sum(len(each.places) for each in group) * (1 - 1 / len(starts)) / starts.step
        if saved < _LEAST_SAVED or has_masked_accesses(memory, group[0].first):
            continue
        for is_ragged, positions in group_by(len(set(each.guards)) > 1 for each in group).items():
            some = [group[position] for position in positions]
            apart = [left.pop(each.number) for stretch in some for each in stretch.elements]
            whole = [each._replace(when=stretch.all_guards) for stretch in some for each in stretch.elements]
            is_whole = is_even(builder, (each.guards for each in some)) if is_ragged else ALWAYS
            fast = functools.partial(_store_by_start, builder, whole, starts, length, store)
            builder.either(is_whole, fast, functools.partial(store, apart, None))
    return [*left.values()]


def _store_by_start(
    builder: Builder, elements: Sequence[Element], starts: range, length: int, store: Store
) -> None:
    """The varying part of the offsets, which they share, leaves one of `starts` when divided by `length`."""
    if len(starts) == 1:
        return store(elements, Remainder(starts[0], length))
    low, high = starts[: len(starts) // 2], starts[len(starts) // 2 :]
    sides = (
        functools.partial(_store_by_start, builder, elements, each, length, store) for each in (high, low)
    )
    builder.either(guard([elements[0].offset.varying % length - high[0]]), *sides)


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
