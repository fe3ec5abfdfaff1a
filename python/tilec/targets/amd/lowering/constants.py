"""The constants of the math functions that have to be worked out in more than f64."""

from __future__ import annotations

import functools
import math
from decimal import Decimal, localcontext
from fractions import Fraction

#: More than the reduction of the largest f64 angle reads.
_PI_BITS = 1280
#: The stretch on which `erfc_coefficients` holds. Past its end, erfc is 0 in f64.
ERFC_START, ERFC_END = 0.5, 27.5
ERFC_CENTRE = 4


@functools.cache
def _pi() -> Fraction:
    """By Machin's formula."""
    one = 1 << _PI_BITS

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // ((2 * k + 1) * n ** (2 * k + 1))) for k in range(_PI_BITS // 4))

    return Fraction(16 * arccot(5) - 4 * arccot(239), one)


def two_over_pi(count: int, bits: int) -> list[int]:
    """The first digits of 2 / pi, in base `2**bits`."""
    assert count * bits < _PI_BITS - 32
    whole = math.floor(2 ** (count * bits + 1) / _pi())
    return [(whole >> bits * place) % 2**bits for place in reversed(range(count))]


def _scaled_erfc(x: Decimal) -> Decimal:
    """`erfc(x) * exp(x * x)`, by Laplace's continued fraction, which converges more slowly towards 0."""
    denominator = x
    for n in range(40 + int(500 / (x * x)), 0, -1):
        denominator = x + n / (2 * denominator)
    return 1 / (denominator * (Decimal(_pi().numerator) / _pi().denominator).sqrt())


@functools.cache
def erfc_coefficients(count: int) -> tuple[float, ...]:
    """`erfc(x) * exp(x * x) * (1 + 2 * x)`, which is near 1, as a polynomial in `(x - c) / (x + c)`.

    `c` is `ERFC_CENTRE`. The polynomial is exact at Chebyshev's nodes, and its constant term comes first.
    """
    low, high = ((x - ERFC_CENTRE) / (x + ERFC_CENTRE) for x in (ERFC_START, ERFC_END))
    cosines = (math.cos(math.pi * (n + 0.5) / count) for n in range(count))
    nodes = [Decimal((high + low + (high - low) * cosine) / 2) for cosine in cosines]
    with localcontext(prec=50):
        points = (ERFC_CENTRE * (1 + node) / (1 - node) for node in nodes)
        terms = [_scaled_erfc(x) * (1 + 2 * x) for x in points]
        # Newton's divided differences, and then his form multiplied out.
        for order in range(1, count):
            for n in reversed(range(order, count)):
                terms[n] = (terms[n] - terms[n - 1]) / (nodes[n] - nodes[n - order])
        for order in reversed(range(count - 1)):
            for n in range(order, count - 1):
                terms[n] -= nodes[order] * terms[n + 1]
    return tuple(map(float, terms))


@functools.cache
def log_gamma_coefficients() -> tuple[float, ...]:
    """Taylor's series of `lgamma(2 + t) / t`, for `t` up to a half. Its constant term comes first."""
    import mpmath

    context = mpmath.MPContext()
    return float(1 - context.euler), *(float((-1) ** k * context.zeta(k, 2) / k) for k in range(2, 28))
