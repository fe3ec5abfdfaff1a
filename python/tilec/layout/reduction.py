"""How the threads that share a reduction exchange their partial results."""

from __future__ import annotations

import math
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

    def group_of(self, thread: Index) -> Index:
        digits = [thread // weight % radix for weight, radix in self.group_digits]
        return Index.of(flatten(digits, [radix for _, radix in self.group_digits]))

    def lane_in_group(self, thread: Index) -> Index:
        """0 in exactly one of the lanes that shuffle with each other, and positive in the rest."""
        return sum((thread // bit % 2 for bit in self.lane_bits), Index())
