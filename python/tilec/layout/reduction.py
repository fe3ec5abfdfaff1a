"""How the threads that share a reduction exchange their partial results."""

from __future__ import annotations

import itertools
import math
import operator
from dataclasses import dataclass

from tilec.layout.distributed import Distributed
from tilec.layout.index import Index, flatten


@dataclass(frozen=True)
class Exchange:
    """Lanes first combine with those whose number differs in one of `lane_bits`, by shuffles.

    That leaves `groups` partial results, which meet in shared memory if there are several. The digits of the
    thread number that tell the groups apart are `group_digits`, as `(weight, radix)`.
    """

    lane_bits: tuple[int, ...]
    group_digits: tuple[tuple[int, int], ...]

    @classmethod
    def plan(cls, layout: Distributed, dim: int, warp_size: int) -> Exchange:
        axes = layout.axes()
        assert axes is not None
        lane_bits, group_digits = [], []
        weight = 1
        for radix, axis_dim, _ in axes[0]:
            if axis_dim == dim:
                while radix % 2 == 0 and warp_size % (2 * weight) == 0:
                    lane_bits.append(weight)
                    weight, radix = weight * 2, radix // 2
                if radix > 1:
                    group_digits.append((weight, radix))
            weight *= radix
        return cls(tuple(lane_bits), tuple(group_digits))

    @property
    def groups(self) -> int:
        return math.prod(radix for _, radix in self.group_digits)

    def halvings(self, values: int) -> int:
        """In how many of the first shuffles two lanes divide a thread's `values` results between them.

        Each then sends only the other's half. Unless the results go on to shared memory, each has to be
        fetched from its lane in the end, so this pays only over enough lanes.
        """
        pays = self.groups > 1 or (len(self.lane_bits) >= 3 and values >= 4)
        return min((values & -values).bit_length() - 1, len(self.lane_bits)) if pays else 0

    def shuffles(self, values: int) -> int:
        """How many a thread makes for that many results of 32 bits."""
        halvings = self.halvings(values)
        left, fetched = values >> halvings, values if halvings and self.groups == 1 else 0
        return values - left + left * (len(self.lane_bits) - halvings) + fetched

    def group_of(self, thread: Index) -> Index:
        digits = [thread // weight % radix for weight, radix in self.group_digits]
        return Index.of(flatten(digits, [radix for _, radix in self.group_digits]))

    def lane_in_group(self, thread: Index, halvings: int = 0) -> Index:
        """0 in exactly one of the lanes that end with the same results, and positive in the rest."""
        return sum((thread // bit % 2 for bit in self.lane_bits[halvings:]), Index())


@dataclass(frozen=True)
class PairwiseExchange:
    """Combines neighbours, then neighbouring pairs, and so on, wherever the layout has put them.

    Each of `levels` halves the number of values: it is the bit in which the lanes of two neighbours differ,
    or 0 if a thread holds both. If threads still hold different values after that, all the `groups` of them
    meet in shared memory.
    """

    levels: tuple[int, ...]
    groups: int

    @classmethod
    def plan(cls, layout: Distributed, dim: int, warp_size: int) -> PairwiseExchange:
        axes = layout.axes()
        assert axes is not None
        weights = [*itertools.accumulate((axis.radix for axis in axes[0]), operator.mul, initial=1)]
        digits = [*zip(axes[0], weights, strict=False), *((axis, 0) for axis in axes[1])]
        along = sorted((axis.step, axis.radix, weight) for axis, weight in digits if axis.dim == dim)
        levels: list[int] = []
        for number, (_, radix, weight) in enumerate(along):
            while radix % 2 == 0 and (weight == 0 or warp_size % (2 * weight) == 0):
                levels.append(weight)
                weight, radix = weight * 2, radix // 2
            if radix > 1 and any(weight for _, _, weight in along[number:]):
                return cls(tuple(levels), layout.padded[dim] >> len(levels))
            if radix > 1:
                break
        return cls(tuple(levels), 1)

    def lane_in_group(self, thread: Index) -> Index:
        """As for `Exchange`."""
        return sum((thread // bit % 2 for bit in self.levels if bit), Index())
