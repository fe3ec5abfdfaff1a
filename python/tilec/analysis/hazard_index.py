"""Finds the candidates for a hazard with an access, without testing every pair of accesses.

A long stretch of code that needs no barrier would otherwise cost the square of its length. The answer may
hold more than `Hazards.between` confirms, and never less.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses
from tilec.analysis.hazards import Hazards, is_observed, overlap
from tilec.analysis.shared_memory import size_bytes
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED
from tilec.ir.walk import integer_attribute

#: Up to this many accesses, asking about each is quicker than preparing.
_FEW = 24
#: Asking about an access costs as much as looking up this many.
_LOOKUPS = 32


class HazardIndex:
    def __init__(self, kernel: ir.OpView, hazards: Hazards) -> None:
        self._kernel, self._hazards = kernel, hazards

    @functools.cached_property
    def _index(self) -> _Buckets:
        return _Buckets(
            self._hazards, (a for a in accesses(self._kernel) if a.scope not in (FRAGMENT, LOCAL))
        )

    def among(
        self, recent: Collection[tuple[Access, range]], scope: range, later: Access
    ) -> Iterator[Access]:
        """Those that are `recent` for the threads of `scope`, less some that have no hazard with `later`."""
        if len(recent) > _FEW:
            groups = self._index.candidates_for(later)
            if sum(map(len, groups)) < _LOOKUPS * len(recent):
                return (access for group in groups for access in group if (access, scope) in recent)
        return (access for access, threads in recent if threads == scope)


class _Buckets:
    def __init__(self, hazards: Hazards, everything: Iterable[Access]) -> None:
        self._hazards = hazards
        self._by_buffer: dict[ir.Value, list[Access]] = {}
        for access in everything:
            self._by_buffer.setdefault(access.base, []).append(access)
        self._writes = {base: [a for a in own if a.writes] for base, own in self._by_buffer.items()}
        firsts = [first for first, *_ in self._by_buffer.values()]
        self._shared = [each for each in firsts if each.scope == SHARED]
        self._others = [each for each in firsts if each.scope != SHARED]
        self._starts = np.array([integer_attribute(each.base.owner, "offset") for each in self._shared])
        self._ends = self._starts + [size_bytes(each.base) for each in self._shared]
        self._neighbours = functools.cache(self._find_neighbours)
        self._families = functools.cache(self._split_into_families)

    def candidates_for(self, access: Access) -> list[Sequence[Access]]:
        """They come in groups, so that they can be counted without being visited."""
        bases, clashing = self._neighbours(access.base), self._by_buffer if access.writes else self._writes
        groups: list[Sequence[Access]] = [clashing[base] for base in bases if base != access.base]
        if clashing[access.base]:
            own = self._family_of(access)
            for key, family in self._families(access.base).items():
                others = family.members if access.writes else family.writes
                groups.append(family.contesting(access) if key is not None and key == own else others)
        return groups

    def _find_neighbours(self, base: ir.Value) -> list[ir.Value]:
        """The buffers that may share bytes with `base`."""
        first = self._by_buffer[base][0]
        if first.scope != SHARED:
            return [other.base for other in self._others if overlap(first, other)]
        start = integer_attribute(base.owner, "offset")
        numbers = np.flatnonzero((self._starts < start + size_bytes(base)) & (start < self._ends))
        return [self._shared[number].base for number in numbers]

    def _family_of(self, access: Access) -> Hashable:
        """Accesses with one buffer and key, other than None, clash only where they share an element."""
        if access.op.name == "tile.atomic" and not is_observed(access):
            return "commuting", access.op.combiner
        footprint = self._hazards.footprint(access.op) if access.op.name in ELEMENT_OPS else None
        if footprint is None:
            return None
        if len(threads := np.unique(footprint.threads)) == 1:
            return "one thread", int(threads[0])
        return None if self._hazards.may_move(footprint.origin, access.op) else ("origin", footprint.origin)

    def _split_into_families(self, base: ir.Value) -> dict[Hashable, _Family]:
        members: dict[Hashable, list[Access]] = {}
        for access in self._by_buffer[base]:
            members.setdefault(self._family_of(access), []).append(access)
        return {
            key: _Family(group, self._hazards if isinstance(key, tuple) and key[0] == "origin" else None)
            for key, group in members.items()
        }


class _Family:
    """Without `hazards`, its members never clash with each other."""

    def __init__(self, members: list[Access], hazards: Hazards | None) -> None:
        self.members, self.writes = members, [access for access in members if access.writes]
        self._footprints = {a: found for a in members if hazards and (found := hazards.footprint(a.op))}

    @functools.cached_property
    def _contested(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The touches of elements that several threads touch: the elements, in order, and the members.

        First come the writes alone, and then all.
        """
        footprints = self._footprints.values()
        elements = np.concatenate([each.elements for each in footprints])
        threads = np.concatenate([each.threads for each in footprints])
        owners = np.repeat(np.arange(len(footprints)), [len(each.elements) for each in footprints])
        order = np.argsort(elements, kind="stable")
        elements, threads, owners = elements[order], threads[order], owners[order]
        shared = elements[1:][(elements[1:] == elements[:-1]) & (threads[1:] != threads[:-1])]
        is_contested = np.isin(elements, shared)
        is_write = np.array([access.writes for access in self.members])[owners]
        return [(elements[chosen], owners[chosen]) for chosen in (is_contested & is_write, is_contested)]

    def contesting(self, access: Access) -> Sequence[Access]:
        if not self._footprints:
            return []
        elements, owners = self._contested[access.writes]
        own = np.unique(self._footprints[access].elements)
        starts, ends = np.searchsorted(elements, own), np.searchsorted(elements, own, "right")
        counts = ends - starts
        touches = np.repeat(ends - np.cumsum(counts), counts) + np.arange(counts.sum())
        return [self.members[number] for number in np.unique(owners[touches])]
