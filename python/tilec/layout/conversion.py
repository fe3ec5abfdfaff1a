"""The cheapest way to take a fragment from one layout to another, and what it costs each thread."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from tilec.layout.distributed import Distributed
from tilec.layout.placement import SOURCE, Factor, common_factors
from tilec.layout.shuffles import Shuffles
from tilec.layout.staging import ByDigits, ByRows, Staging

#: A larger scratch would cost more in resident blocks than it saved in barriers.
USUAL_SCRATCH_BYTES = 18 * 1024
#: In issue slots. An SM issues four instructions in the time of one shuffle or wavefront.
_WAVEFRONT, _SELECT, _WARP_BARRIER, _BARRIER = 4, 1.5, 8, 40


class Kind(enum.Enum):
    """The values say what happens to the fragment."""

    REGISTERS = "is rearranged by selects"
    SHUFFLES = "is shuffled"
    WARP_SHARED = "passes through shared memory within warps"
    SHARED = "passes through shared memory"


@dataclass(frozen=True)
class Conversion:
    """The counts are for one thread; `wavefronts` for one warp."""

    method: Shuffles | Staging
    element_bits: int

    @staticmethod
    @functools.lru_cache(maxsize=4096)
    def plan(
        source: Distributed,
        target: Distributed,
        element_bits: int,
        warp_size: int,
        matrices: tuple[bool, bool] = (False, False),
        most_bytes: int = USUAL_SCRATCH_BYTES,
    ) -> Conversion:
        """`matrices` is as in `Target`. A scratch exceeds `most_bytes` only if that is under 128 a warp."""
        direct = plan_shuffles(source, target, element_bits, warp_size)
        if direct and not direct.moved:
            return Conversion(direct, element_bits)
        staged = plan_staging(source, target, element_bits, warp_size, matrices, most_bytes)
        options = [Conversion(method, element_bits) for method in (direct, staged) if method]
        return min(options, key=lambda each: (each.scratch_bytes > most_bytes, each.cost))

    @property
    def kind(self) -> Kind:
        if isinstance(self.method, Shuffles):
            return Kind.SHUFFLES if self.method.moved else Kind.REGISTERS
        return Kind.WARP_SHARED if self.method.is_by_warp else Kind.SHARED

    @property
    def shuffles(self) -> int:
        return self.method.shuffle_count * self._words if isinstance(self.method, Shuffles) else 0

    @property
    def selects(self) -> int:
        return self.method.select_count * self._words if isinstance(self.method, Shuffles) else 0

    @property
    def shared_accesses(self) -> int:
        return sum(side.instructions for side in self._staging.traffic) if self._staging else 0

    @property
    def wavefronts(self) -> int:
        return sum(side.wavefronts for side in self._staging.traffic) if self._staging else 0

    @property
    def barriers(self) -> int:
        """Of the whole block, with the one that usually comes before the scratch is written."""
        return 2 * self._staging.pieces if self._staging and not self._staging.is_by_warp else 0

    @property
    def warp_barriers(self) -> int:
        return 2 * self._staging.pieces if self._staging and self._staging.is_by_warp else 0

    @property
    def scratch_bytes(self) -> int:
        return self._staging.size * _bytes(self.element_bits) if self._staging else 0

    @property
    def cost(self) -> float:
        """A warp's time, in issue slots."""
        return (
            _WAVEFRONT * (self.shuffles + self.wavefronts)
            + self.shared_accesses
            + _SELECT * self.selects
            + _WARP_BARRIER * self.warp_barriers
            + _BARRIER * self.barriers
        )

    @property
    def _staging(self) -> Staging | None:
        return self.method if isinstance(self.method, Staging) else None

    @property
    def _words(self) -> int:
        return max(self.element_bits // 32, 1)


def plan_shuffles(
    source: Distributed, target: Distributed, element_bits: int, warp_size: int
) -> Shuffles | None:
    """The conversion that needs no memory, if there is one."""
    factors = _factors(source, target)
    if factors is None:
        return None
    is_local = not any(each.leaves_thread for each in factors)
    return Shuffles.plan(factors, element_bits) if is_local or _warp(source, factors, warp_size) else None


def plan_staging(
    source: Distributed,
    target: Distributed,
    element_bits: int,
    warp_size: int,
    matrices: tuple[bool, bool],
    most_bytes: int,
) -> Staging:
    """The conversion through shared memory. Planning again with its own size as the limit gives the same."""
    if (factors := _factors(source, target)) is None:
        return ByRows.plan(source, target, _bytes(element_bits), most_bytes)
    warp = _warp(source, factors, warp_size)
    return ByDigits.plan(source, factors, _bytes(element_bits), most_bytes, warp, matrices)


_factors = functools.lru_cache(maxsize=256)(common_factors)


def _warp(source: Distributed, factors: Sequence[Factor], warp_size: int) -> int | None:
    """The number of a warp's lanes, if all warps have as many and no element has to leave its own."""
    lanes = min(warp_size, source.thread_count)
    weights = [*itertools.accumulate((digit.radix for digit in source.threads), operator.mul)]
    weights += (each.weight(SOURCE) for each in factors if each.is_in_threads(SOURCE))
    is_regular = lanes.bit_count() == 1 and all(lanes % each == 0 or each % lanes == 0 for each in weights)
    moved = (each.weight(SOURCE) for each in factors if each.leaves_thread)
    return lanes if is_regular and all(weight < lanes for weight in moved) else None


def _bytes(element_bits: int) -> int:
    return max(element_bits // 8, 1)
