"""Conversions of pairs of 8-bit floats."""

from __future__ import annotations

import numpy as np

from tilec._mlir import ir
from tilec.sim.arithmetic.numbers import narrow
from tilec.sim.arithmetic.scalars import Function, function
from tilec.sim.arithmetic.values import Value, attribute
from tilec.sim.nvidia.fragments import FORMATS


@function("nv.pack_f8")
def _pack(op: ir.Operation) -> Function:
    dtype = FORMATS[attribute(op, "format")]

    def byte(value: Value) -> Value:
        return narrow(value, dtype).view(np.uint8).astype(np.int16)

    return lambda low, high: byte(low) | byte(high) << 8


@function("nv.unpack_f8")
def _unpack(op: ir.Operation) -> Function:
    floats = np.arange(256, dtype=np.uint8).view(FORMATS[attribute(op, "format")]).astype(np.float16)
    halves = np.where(np.isnan(floats), 0x7FFF, floats.view(np.uint16)).astype(np.int32)
    return lambda pair: halves[pair & 0xFF] | halves[pair >> 8 & 0xFF] << 16
