"""The sine, cosine and tangent of an angle of any size.

An angle is multiplied by 2 / pi one piece of that number at a time. Each product is exact, so whole turns can
leave it at once, and no digit of what remains is lost.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tilec.targets.amd.lowering.constants import two_over_pi
from tilec.targets.amd.lowering.reals import Pair, Real, fma, is_odd, nearest, polynomial, real, where

#: An f32 times a piece of 28 bits is exact in f64.
_SHORT_BITS, _SHORT_PIECES = 28, 8
#: An f64 is never within 2**-63 of a right angle's multiple. These many pieces leave 90 bits beyond that.
_LONG_BITS, _LONG_PIECES = 52, 5


class Angle(NamedTuple):
    """A whole number of right angles, plus at most half of one in radians."""

    quadrant: Real
    rest: Real
    #: How many terms of the series give the precision that is wanted.
    terms: int

    def sine(self, quarter_turns: int = 0) -> Real:
        quadrant, square = self.quadrant + quarter_turns, self.rest * self.rest
        sine, cosine = (
            polynomial(square, [(-1) ** k / math.factorial(2 * k + first) for k in range(self.terms)])
            for first in (1, 0)
        )
        is_cosine = is_odd(quadrant)
        result = where(is_cosine, cosine, self.rest * sine)
        return where(is_odd((quadrant - where(is_cosine, 1, 0)) * 0.5), -result, result)

    def cosine(self) -> Real:
        return self.sine(1)

    def tangent(self) -> Real:
        return self.sine() / self.cosine()


def _without_turns(right_angles: Real) -> Real:
    return fma(nearest(right_angles * 0.25), -4, right_angles)


def _angle(x: Real, quadrant: Real, fraction: Real, terms: int) -> Angle:
    return Angle(quadrant, where(abs(x) < 0.75, x, fraction * (math.pi / 2)), terms)


def reduce_f32(x: Real) -> Angle:
    quadrant = fraction = real(0)
    for number, piece in enumerate(two_over_pi(_SHORT_PIECES, _SHORT_BITS), 1):
        fraction += _without_turns(x * math.ldexp(piece, -_SHORT_BITS * number))
        whole = nearest(fraction)
        fraction, quadrant = fraction - whole, quadrant + whole
    return _angle(x, quadrant, fraction, terms=7)


def reduce_f64(x: Real) -> Angle:
    # The first pieces of a large angle's product are whole turns. A binary search skips them.
    steps = (16, 8, 4, 2, 1)
    most_skipped = (1023 - 54) // _LONG_BITS
    scaled, pieces = x, [*map(real, two_over_pi(most_skipped + _LONG_PIECES, _LONG_BITS))]
    for step in steps:
        skips = abs(scaled) > 2.0 ** (54 + _LONG_BITS * step)
        scaled = where(skips, scaled * 2.0 ** (-_LONG_BITS * step), scaled)
        pieces = [
            where(skips, pieces[n + step], pieces[n]) if n + step < len(pieces) else pieces[n]
            for n in range(step - 1 + _LONG_PIECES)
        ]

    quadrant, fraction = real(0), Pair(real(0), real(0))
    for number, piece in enumerate(pieces, 1):
        product = Pair.product(scaled, piece * 2.0 ** (-_LONG_BITS * number))
        for part in (product.high, product.low):
            total = Pair.sum(fraction.high, _without_turns(part))
            whole = nearest(total.high)
            fraction, quadrant = Pair.sum(total.high - whole, total.low + fraction.low), quadrant + whole
    return _angle(x, quadrant, fraction.high, terms=9)
