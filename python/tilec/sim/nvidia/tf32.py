"""Rounding to TF32, as `cvt.rn` and TMA do it."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.errors import InternalError
from tilec.sim.arithmetic.scalars import Function, function
from tilec.sim.arithmetic.values import Value, case_of

#: Of a significand from 0.5 to 1, as `frexp` gives it.
_DIGITS, _LEAST_EXPONENT = 11, -125


def round_to_tf32(values: Value) -> Value:
    """To nearest even, so what is within half a step of the largest f32 overflows."""
    exponents = np.maximum(np.frexp(values)[1], _LEAST_EXPONENT) - _DIGITS
    return np.ldexp(np.rint(np.ldexp(values.astype(np.float64), -exponents)), exponents).astype(np.float32)


@function("nvvm.convert.float.to.tf32")
def _convert(op: ir.Operation) -> Function:
    if case_of(op.attributes["rnd"]) != "rn":
        raise InternalError("the simulator converts to TF32 only to nearest even")
    return lambda value: round_to_tf32(value).view(np.int32)
