"""Converts between two layouts without memory: by renaming registers, by selects, and by shuffles.

In a shuffle every lane offers the same register. That is enough for a digit that moves from one lane bit to
another. A register digit `a` that trades places with a lane bit `b` needs selects too. In round `r`, a lane
whose `a` will be `x` asks for the element with `b = r ^ x`. So a lane whose `b` is `y` offers the register
with `a = r ^ y`, and each lane is asked once:

                 lane 0    lane 1
    source       A0 A1     B0 B1
    offered      A0 A1     B1 B0       a select for each register
    received     A0 B0     B1 A1       round 0 needs no shuffle
    target       A0 B0     A1 B1       a select for each register
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from tilec.layout.placement import SOURCE, TARGET, Factor, count

_Value = TypeVar("_Value")
_Digits = Mapping[Factor, int]


class Emitter(NamedTuple, Generic[_Value]):
    """The operations that a conversion is made of, on emitted values or on any others."""

    #: The source registers with these numbers, as one value.
    read: Callable[[list[int]], _Value]
    #: The option that a digit of the thread number names.
    select: Callable[[Any, Sequence[_Value]], _Value]
    #: The value that another thread of the warp has.
    shuffle: Callable[[_Value, Any], _Value]


@dataclass(frozen=True)
class Shuffles:
    """Each field lists digits of the tile, by how they reach their places."""

    #: They are in registers on both sides, and pick an element within a word that moves as one.
    packed: tuple[Factor, ...]
    #: The source keeps them in lane bits, where the target does not.
    moved: tuple[Factor, ...]
    #: Each register digit that goes to the threads, with one of `moved` that goes to the registers.
    swaps: tuple[tuple[Factor, Factor], ...]
    #: Other register digits that go to the threads. The sender can pick by the `early` ones, since its own
    #: digit is the receiver's. For the `late` ones, all the candidates are sent.
    early: tuple[Factor, ...]
    late: tuple[Factor, ...]
    #: The target's register digits, without those that are `packed`.
    outer: tuple[Factor, ...]

    @classmethod
    def plan(cls, factors: Sequence[Factor], element_bits: int) -> Shuffles:
        """All the factors that leave their threads must be lane bits of the source."""
        moved = [each for each in factors if each.leaves_thread]
        spread = [each for each in factors if each.is_in_registers(SOURCE) and each.is_in_threads(TARGET)]
        kept = [each for each in factors if each.stays_in_registers and each.radix == 2]
        kept.sort(key=lambda each: each.weight(SOURCE))
        packed = kept[: max(32 // max(element_bits, 8), 1).bit_length() - 1] if moved or spread else []

        bits = [each.weight(SOURCE) for each in moved]
        early = [each for each in spread if not any(_depends_on(each, bit) for bit in bits)]
        waiting = [each for each in spread if each not in early and each.radix == 2]
        partners = [each for each in moved if each.is_in_registers(TARGET)]
        # Two digits that share a lane bit are paired first, since half of their rounds then stay in place.
        swaps = [(a, b) for a in waiting for b in partners if a.target == b.source]
        swaps += zip(
            [a for a in waiting if all(a != other for other, _ in swaps)],
            [b for b in partners if all(b != other for _, other in swaps)],
            strict=False,
        )
        late = [each for each in spread if each not in early and all(each != a for a, _ in swaps)]
        outer = [each for each in factors if each.is_in_registers(TARGET) and each not in packed]
        return cls(tuple(packed), tuple(moved), tuple(swaps), tuple(early), tuple(late), tuple(outer))

    @property
    def words(self) -> int:
        """How many values a thread ends with, each of which has one element or several `packed` ones."""
        return count([each for each in self.outer if each.source])

    @property
    def shuffle_count(self) -> int:
        rounds = self.words * count(self.late) if self.moved else 0
        stay = rounds >> len(self.swaps) if self._has_rounds_in_place else 0
        return rounds - stay

    @property
    def select_count(self) -> int:
        rounds, fresh = self.words * count(self.late), [b for _, b in self.swaps]
        offers = rounds // count([each for each in self.moved if each in self.outer and each not in fresh])
        before = offers * (count(self.early) - 1 + len(self.swaps))
        return before + self.words * (count(self.late) - 1 + len(self.swaps))

    @property
    def _has_rounds_in_place(self) -> bool:
        return len(self.swaps) == len(self.moved) and all(a.target == b.source for a, b in self.swaps)

    def apply(self, thread: Any, emit: Emitter[_Value]) -> Iterator[tuple[list[int], _Value]]:
        """Yields the numbers of the target registers that make up each word, and the word."""

        def picked(digits: _Digits, by: Sequence[Factor], get: Callable[[_Digits], _Value]) -> _Value:
            """Chooses the digits `by` as the target has them in this thread."""
            if not by:
                return get(digits)
            options = [picked({**digits, by[0]: n}, by[1:], get) for n in range(by[0].radix)]
            return emit.select(by[0].value(TARGET, thread), options)

        def flipped(
            digits: _Digits, flips: Sequence[tuple[Factor, Any]], get: Callable[[_Digits], _Value]
        ) -> _Value:
            """Takes the exclusive or of each of those digits with a bit of the thread number."""
            if not flips:
                return get(digits)
            (factor, bit), *rest = flips
            return emit.select(
                bit, [flipped({**digits, factor: digits[factor] ^ n}, rest, get) for n in (0, 1)]
            )

        def registers(digits: _Digits, side: int) -> list[int]:
            first = sum(each.weight(side) * n for each, n in digits.items() if each.is_in_registers(side))
            weights = [each.weight(side) for each in self.packed]
            return [
                first + sum(weight for bit, weight in enumerate(weights) if number >> bit & 1)
                for number in range(1 << len(weights))
            ]

        def offered(digits: _Digits) -> _Value:
            def read(digits: _Digits) -> _Value:
                return emit.read(registers(digits, SOURCE))

            flips = [(a, b.value(SOURCE, thread)) for a, b in self.swaps]
            start = {**digits, **{a: digits[b] for a, b in self.swaps}}
            return flipped(start, flips, lambda digits: picked(digits, self.early, read))

        @functools.cache
        def received(round: tuple[tuple[Factor, int], ...]) -> _Value:
            digits, partners = dict(round), {b: a for a, b in self.swaps}
            if not self.moved or (self._has_rounds_in_place and not any(digits[b] for b in partners)):
                return offered(digits)
            sender = thread
            for each in self.moved:
                bit = digits[each] if each in digits else each.value(TARGET, thread)
                if each in partners:
                    mine = partners[each].value(TARGET, thread)
                    bit = 1 - mine if bit else mine
                sender = sender + (bit - each.value(SOURCE, thread)) * each.weight(SOURCE)
            return emit.shuffle(offered(digits), sender)

        def receive(digits: _Digits) -> _Value:
            return received(tuple((each, value) for each, value in digits.items() if each.source))

        flips = [(b, a.value(TARGET, thread)) for a, b in self.swaps]
        for values in itertools.product(*(range(each.radix) for each in reversed(self.outer))):
            digits = dict(zip(reversed(self.outer), values, strict=True))
            word = flipped(digits, flips, lambda digits: picked(digits, self.late, receive))
            yield registers(digits, TARGET), word


def _depends_on(factor: Factor, bit: int) -> bool:
    """Whether two threads whose numbers differ in that bit may differ in the target's digit."""
    weight = factor.weight(TARGET)
    return weight % (2 * bit) != 0 and bit % (weight * factor.radix) != 0
