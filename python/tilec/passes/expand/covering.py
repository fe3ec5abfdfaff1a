"""Covers the elements that frames want from memory with runs, each of which one instruction can move."""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.views import Location, locate_element
from tilec.layout.index import ALWAYS, NEVER, Guard, Index, Variable, guard
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.expand.builder import Builder
from tilec.passes.expand.kernel import Frame, Kernel, group_by
from tilec.passes.expand.memory import GlobalMemory, Memory

#: A mask may cut a run in most warps, which then take both paths. Only longer runs repay that.
_SHORTEST_MASKED_RUN = 4
#: A test and a branch have to save this many accesses.
_LEAST_SAVED = 3
#: With this many different guards on one access predicates run out, so threads far from an edge skip them.
_FEWEST_GUARDS = 8


class Element(NamedTuple):
    """What the frame of that `number` accesses, `when` it does."""

    number: int
    array: ir.Value
    offset: Index
    when: Guard


class Run(NamedTuple):
    """Adjacent elements from an aligned offset. `members[i]` lists the frames that want the `i`th."""

    array: ir.Value
    offset: Index
    members: list[list[int]]

    @property
    def numbers(self) -> list[int]:
        return [number for members in self.members for number in members]


class Ragged(NamedTuple):
    """Runs whose elements have different guards, as at the end of a row.

    Where `is_even`, `whole` can stand for `apart`. It has the same elements, with fewer different guards.
    """

    runs: list[Run]
    is_even: Guard
    whole: list[Element]
    apart: list[Element]

    @property
    def versions(self) -> tuple[list[Element], list[Element]]:
        return self.whole, self.apart


class Stretch(NamedTuple):
    """Adjacent elements from any offset. Those who want the same one, in `places[i]`, agree on its guard."""

    places: list[list[Element]]

    @property
    def first(self) -> Element:
        return self.places[0][0]

    @property
    def elements(self) -> list[Element]:
        return [each for wanting in self.places for each in wanting]

    @property
    def guards(self) -> list[Guard]:
        return [wanting[0].when for wanting in self.places]

    @property
    def all_guards(self) -> Guard:
        return _all_of(self.guards)

    def whole(self, count: int) -> Stretch:
        """As much of it as divides into pieces of `count` elements."""
        return Stretch(self.places[: len(self.places) // count * count])


class Remainder(NamedTuple):
    """What the varying part of some offsets is known to leave when it is divided by `divisor`."""

    value: int
    divisor: int


def as_one_access(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> tuple[Location, list[Frame]]:
    """A location, and a frame for each pair of an op that is `bundled_with` this one and one of `frames`."""
    if (bundle := kernel.bundles.get(op)) is None:
        return locate_element(op, kernel.indices), frames
    *row, column = bundle.location.coordinates
    shift = Variable("shift", min(bundle.shifts), max(bundle.shifts))
    location = replace(bundle.location, coordinates=(*row, column + Index.of(shift)))
    return location, [frame.child({shift.source: Index(each)}) for each in bundle.shifts for frame in frames]


def elements_of(
    memory: Memory, frames: Sequence[Frame], condition: Guard, masks: Sequence[Guard] | None = None
) -> list[Element]:
    """Each is accessed if it is in range, and `condition` and its mask, by default its frame's, hold."""
    condition = guard(memory.bounds + condition)
    masks = [frame.mask for frame in frames] if masks is None else masks
    guards = [frame.guard(condition) for frame in frames]
    offsets = [memory.offset(frame) for frame in frames]
    return [
        Element(number, memory.array(frame), offset, guard(when + mask) if mask else when)
        for number, (frame, offset, when, mask) in enumerate(zip(frames, offsets, guards, masks, strict=True))
    ]


def cover(
    memory: Memory,
    elements: Sequence[Element],
    longest: int = 8 * CHUNK_BYTES,
    has_gaps: bool = False,
    remainder: Remainder | None = None,
) -> dict[Guard, list[Run]]:
    """Runs whose length is a power of two, grouped by when they apply.

    If it `has_gaps`, a run may hold some elements that no frame wants, where that saves instructions.
    """
    widest = min(max(min(CHUNK_BYTES, memory.alignment_bytes) * 8 // memory.type.width, 1), longest)
    runs: dict[Guard, list[Run]] = {}
    keys = ((each.when, each.array, each.offset.varying) for each in elements)
    for (when, array, varying), positions in group_by(keys).items():
        wanted: dict[int, list[int]] = {}
        shift, multiple = remainder or (0, varying.multiple)
        for each in (elements[position] for position in positions):
            wanted.setdefault(shift + each.offset.constant, []).append(each.number)
        for first in sorted(wanted):
            if first in wanted:
                length = math.gcd(widest, multiple)
                while not _is_run(places := _aligned(first, length), wanted):
                    if has_gaps and _is_dense(places, wanted) and memory.may_read_around(array, length):
                        break
                    length //= 2
                members = [wanted.pop(place, []) for place in places]
                runs.setdefault(when, []).append(Run(array, varying + (places.start - shift), members))
    return runs


def _aligned(place: int, length: int) -> range:
    return range(place - place % length, place - place % length + length)


def _is_run(places: range, wanted: Container[int]) -> bool:
    return all(place in wanted for place in places)


def _is_dense(places: range, wanted: Container[int]) -> bool:
    """Whether both halves have wanted elements, and they are a quarter of all or more."""
    found = [place for place in places if place in wanted]
    return 4 * len(found) >= len(places) and found[0] < places[len(places) // 2] <= found[-1]


def cover_regardless(memory: Memory, elements: Iterable[Element]) -> list[Run]:
    """The runs that there would be if every guard that can pass did."""
    possible = [each._replace(when=ALWAYS) for each in elements if each.when != NEVER]
    return cover(memory, possible).get(ALWAYS, [])


def find_stretches(elements: Iterable[Element], alignment: int) -> Iterator[Stretch]:
    """The longest that there are among the elements whose place in `alignment` of them is not known."""
    wanted = [each for each in elements if each.when != NEVER and each.offset.varying.multiple % alignment]
    for positions in group_by((each.array, each.offset.varying) for each in wanted).values():
        places: dict[int, list[Element]] = {}
        for each in (wanted[position] for position in positions):
            places.setdefault(each.offset.constant, []).append(each)
        offsets = sorted(at for at, wanting in places.items() if len({each.when for each in wanting}) == 1)
        for _, pairs in itertools.groupby(enumerate(offsets), lambda pair: pair[1] - pair[0]):
            yield Stretch([places[at] for _, at in pairs])


def find_ragged(memory: Memory, elements: Sequence[Element]) -> tuple[list[Element], list[Ragged]]:
    """Sets apart the runs that their guards would cut short, in groups that one test decides."""
    if len({each.when for each in elements}) < 2:
        return [*elements], []
    builder, by_number = memory.kernel.builder, {each.number: each for each in elements}
    groups: dict[frozenset[Index], list[tuple[Run, list[Guard]]]] = {}
    for run in cover_regardless(memory, elements):
        guards = [{by_number[number].when for number in members} for members in run.members]
        if len(guards) >= (_SHORTEST_MASKED_RUN if memory.kernel.arms else 2) and max(map(len, guards)) == 1:
            own = _differences([when for (when,) in guards])
            varying = frozenset(bound.varying for when in own for bound in when)
            if varying and _may_hold(_all_of(own)):
                groups.setdefault(varying, []).append((run, own))

    found = []
    for group in (
        group for group in groups.values() if sum(len(own) - 1 for _, own in group) >= _LEAST_SAVED
    ):
        ragged = Ragged([run for run, _ in group], is_even(builder, (own for _, own in group)), [], [])
        for run in ragged.runs:
            ragged.apart.extend(apart := [by_number.pop(number) for number in run.numbers])
            when = _all_of(each.when for each in apart)
            ragged.whole.extend(each._replace(when=when) for each in apart)
        found.append(ragged)
    return [*by_number.values()], found


def is_even(builder: Builder, runs: Iterable[Sequence[Guard]]) -> Guard:
    """Implies that in each of the runs, all the guards hold or none does."""
    kinds = dict.fromkeys(tuple(_differences(guards)) for guards in runs)
    cuts = (guard(builder.any_of(own) + builder.negate(_all_of(own))) for own in kinds)
    return builder.negate(builder.any_of(cuts))


def find_interior(memory: Memory, elements: Sequence[Element]) -> tuple[list[Element], list[Ragged]]:
    """Sets apart the elements that are at different distances from an edge, if one test spares many."""
    if not isinstance(memory, GlobalMemory) or len({each.when for each in elements}) < _FEWEST_GUARDS:
        return [*elements], []
    limits: dict[Index, set[int]] = {}
    for bound in (bound for each in elements if each.when != NEVER for bound in each.when):
        limits.setdefault(bound.varying, set()).add(bound.constant)
    edges = {varying: varying + min(constants) for varying, constants in limits.items() if len(constants) > 1}
    edges = {v: bound for v, bound in edges.items() if _may_hold((bound, edges.get(-v, bound)))}
    if sum(len(limits[varying]) - 1 for varying in edges) < _FEWEST_GUARDS - 1:
        return [*elements], []
    if has_masked_accesses(memory, elements[0]):
        return [*elements], []

    by_number = {each.number: each for each in elements}
    near = [each for each in elements if any(bound.varying in edges for bound in each.when)]
    interior = Ragged([], guard(edges.values()), [], [])
    for run in cover_regardless(memory, near):
        if all(len({by_number[number].when for number in members}) == 1 for members in run.members):
            interior.runs.append(run)
            interior.apart.extend(by_number.pop(number) for number in run.numbers)
    for each in interior.apart:
        interior.whole.append(each._replace(when=tuple(b for b in each.when if b.varying not in edges)))
    return [*by_number.values()], [interior] if interior.runs else []


def has_masked_accesses(memory: GlobalMemory, element: Element) -> bool:
    """Whether the target takes a guard on such an element without a branch, and so at little cost."""
    position = element.offset // (memory.unit.width // memory.type.width)
    return memory.kernel.instructions.masked_access(memory, element.array, position, 1, ALWAYS) is not None


def _all_of(guards: Iterable[Guard]) -> Guard:
    return guard(bound for when in guards for bound in when)


def _may_hold(condition: Guard) -> bool:
    """False if it bounds an index from both sides, and leaves no room between."""
    limits = {bound.varying: bound.constant for bound in condition}
    return all(constant + limits.get(-varying, math.inf) >= 0 for varying, constant in limits.items())


def _differences(guards: Sequence[Guard]) -> list[Guard]:
    """Each guard without the bounds that they all have."""
    common = set(guards[0]).intersection(*guards)
    return [tuple(bound for bound in when if bound not in common) for when in guards]
