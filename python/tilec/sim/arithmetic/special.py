"""The functions of `tile.libdevice`, for f64. mpmath gives the values, and C's rules the edges."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec.errors import SimulationError
from tilec.sim.arithmetic.values import Value

_INF, _NAN = math.inf, math.nan


@functools.cache
def _mp() -> Any:
    """A context of its own keeps the caller's precision out of the results."""
    import mpmath

    context = mpmath.MPContext()
    context.prec = 80
    return context


def _quantile(p: float) -> float:
    return statistics.NormalDist().inv_cdf(p) if 0 < p < 1 else {0.0: -_INF, 1.0: _INF}.get(p, _NAN)


def _erfcinv(y: float) -> float:
    return _mp().erfinv(1 - _mp().mpf(y)) if 0.5 < y < 1.5 else -_quantile(y / 2) / math.sqrt(2)


def _erfinv(x: float) -> float:
    return math.copysign(_mp().erfinv(x) if abs(x) < 0.5 else _erfcinv(1 - abs(x)), x)


def _erfcx(x: float) -> float:
    if abs(x) > 1e8:
        return _INF if x < 0 else 1 / x / math.sqrt(math.pi)
    with _mp().extraprec(64):
        return _mp().erfc(x) * _mp().exp(_mp().mpf(x) ** 2)


def _gamma(x: float) -> float:
    if x <= 0 and (math.isinf(x) or x.is_integer()):
        return math.copysign(_INF, x) if x == 0 else _NAN
    return _INF if x > 172 else _mp().gamma(x)


def _log_gamma(x: float) -> float:
    return _INF if math.isinf(x) or (x <= 0 and x.is_integer()) else _mp().loggamma(x).real


def _first_kind(order: float, x: float) -> float:
    return _NAN if order < 0 else 0 if math.isinf(x) else _mp().besselj(order, x)


def _second_kind(order: float, x: float) -> float:
    if order < 0 or x <= 0:
        return -_INF if x == 0 <= order else _NAN
    return 0 if math.isinf(x) else _mp().bessely(order, x)


def _modified(order: int, x: float) -> float:
    return math.copysign(_INF if abs(x) > 800 else _mp().besseli(order, abs(x)), x if order else 1)


def _sinpi(x: float) -> float:
    return _NAN if math.isinf(x) else _mp().sinpi(x) or math.copysign(0, x)


def _norm(*sides: float) -> float:
    return _INF if _INF in map(abs, sides) else _mp().sqrt(_mp().fsum(sides, squared=True))


def _reciprocal_norm(*sides: float) -> float:
    return 1 / length if (length := _norm(*sides)) else _INF


_NORMS = {
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), _reciprocal_norm),
}
#: None of these sees a NaN.
_OTHERS: dict[str, Callable[..., float]] = {
    "sinpi": _sinpi,
    "cospi": lambda x: _NAN if math.isinf(x) else _mp().cospi(x),
    "exp10": lambda x: _mp().power(10, max(min(x, 400), -400)),
    "rcbrt": lambda x: math.copysign(1 / _mp().cbrt(abs(x)) if x else _INF, x),
    "remainder": lambda x, y: _NAN if math.isinf(x) or y == 0 else math.remainder(x, y),
    "erfinv": _erfinv,
    "erfcinv": _erfcinv,
    "erfcx": _erfcx,
    "normcdf": lambda x: _mp().ncdf(max(min(x, 40), -40)),
    "normcdfinv": _quantile,
    "tgamma": _gamma,
    "lgamma": _log_gamma,
    "jn": _first_kind,
    "yn": _second_kind,
    **{f"j{order}": functools.partial(_first_kind, order) for order in (0, 1)},
    **{f"y{order}": functools.partial(_second_kind, order) for order in (0, 1)},
    **{f"cyl_bessel_i{order}": functools.partial(_modified, order) for order in (0, 1)},
}


def function(name: str) -> Callable[..., Value]:
    """The function of that name, for arrays."""
    if name not in _NORMS | _OTHERS:
        raise SimulationError(f"the simulator does not know `{name}` of libdevice")

    def one(*numbers: float) -> float:
        if name in _NORMS:
            return float(_NORMS[name](*map(float, numbers)))
        return _NAN if any(map(math.isnan, numbers)) else float(_OTHERS[name](*map(float, numbers)))

    return np.vectorize(one, [np.float64])
