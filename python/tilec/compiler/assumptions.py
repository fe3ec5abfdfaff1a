"""What one variant of a program assumes of a call's arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

#: Disjoint sets of parameters' numbers, in order. The memory of those in one set may overlap.
OverlapSets = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Assumptions:
    #: What the named arguments' addresses or values are multiples of.
    multiples: Mapping[str, int] = field(default_factory=dict)
    #: Any other two arguments share no byte that is written.
    overlaps: OverlapSets = ()

    def __hash__(self) -> int:
        return hash((frozenset(self.multiples.items()), self.overlaps))

    def allows_overlap(self, first: int, second: int) -> bool:
        return any(first in members and second in members for members in self.overlaps)
