"""How values are held.

A scalar is a NumPy scalar if every lane has the same one, and otherwise an array with an entry for
each lane. A vector is a 2-D array with one row, or a row for each lane. Values are never modified.

Integers are held as signed, and `i1` as bool. `i4` is held sign-extended in a byte. Pointers and
indices are 64-bit integers.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import InternalError

Value = Any

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

#: Fills whatever is not initialised. It reads as NaN in every float format that has one, and as -1.
GARBAGE_BYTE = 0xFF


@dataclass(frozen=True)
class Type:
    """A scalar type, or a vector of `shape`."""

    dtype: np.dtype
    bits: int
    is_float: bool = False
    #: Only a buffer's element type can be unsigned, or an `i1`.
    is_unsigned: bool = False
    shape: tuple[int, ...] = ()

    @functools.cached_property
    def count(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def size_bytes(self) -> int:
        return self.count * self.dtype.itemsize

    @functools.cached_property
    def unsigned_dtype(self) -> np.dtype:
        return np.dtype(f"u{self.dtype.itemsize}")

    @functools.cached_property
    def fills_dtype(self) -> bool:
        return self.bits == 8 * self.dtype.itemsize

    def signed(self, value: Value) -> Value:
        """An integer's value when its top bit is the sign."""
        return -value.astype(np.int8) if self.bits == 1 else value

    def unsigned(self, value: Value) -> Value:
        """A value's bits, as an unsigned integer."""
        bits = value.view(self.unsigned_dtype)
        return bits if self.fills_dtype else bits & ((1 << self.bits) - 1)

    def from_bits(self, bits: Value) -> Value:
        """The value whose bits are the low ones of the integer `bits`."""
        if self.bits == 1:
            return (bits & 1).astype(np.bool_)
        if self.is_float:
            return (bits.astype(self.unsigned_dtype) & ((1 << self.bits) - 1)).view(self.dtype)
        spare = 8 * self.dtype.itemsize - self.bits
        return bits.astype(self.dtype) << spare >> spare if spare else bits.astype(self.dtype)

    def number(self, number: float) -> Value:
        """A Python number as a scalar of this type. Integers wrap."""
        if self.is_float:
            return self.dtype.type(number)
        return self.from_bits(np.uint64(int(number) % 2**64))

    def argument(self, number: float) -> Value:
        """Likewise, but a float of 8 bits or fewer is passed as its bits."""
        return self.from_bits(np.int64(number)) if self.is_float and self.bits <= 8 else self.number(number)

    def zero(self) -> Value:
        return np.zeros((1, self.count) if self.shape else (), self.dtype)[()]

    def garbage(self) -> Value:
        scalar = self.from_bits(np.int64(-1))
        return np.full((1, self.count), scalar) if self.shape else scalar


@functools.cache
def scalar_type(name: str) -> Type:
    """The type that MLIR prints as `name`."""
    if name == "index" or name.startswith(("!llvm.ptr", "!tile.ptr")):
        name = "i64"
    if name.endswith(".token"):
        name = "i1"  # It orders ops, and holds nothing.
    try:
        element = dtype.from_mlir(name)
    except TypeError:
        raise InternalError(f"the simulator does not know the type {name}") from None
    if element.is_float:
        return Type(element.as_numpy(), element.bits, is_float=True)
    if element.kind == "bool":
        return Type(np.dtype(np.bool_), 1, is_unsigned=True)
    return Type(np.dtype(f"i{element.bytes}"), element.bits, is_unsigned=element.kind == "uint")


@functools.cache
def vector_type(element: str, shape: tuple[int, ...]) -> Type:
    scalar = scalar_type(element)
    return Type(scalar.dtype, scalar.bits, scalar.is_float, scalar.is_unsigned, shape)


def type_of(value: ir.Value) -> Type:
    """The type of a scalar or vector, or of a memref's elements."""
    type = value.type
    if isinstance(type, ir.VectorType):
        return vector_type(str(type.element_type), tuple(type.shape))
    return scalar_type(str(type.element_type if isinstance(type, ir.MemRefType) else type))


def choose(condition: Value, a: Value, b: Value) -> Value:
    """`a` in the lanes where `condition` holds, and `b` in the others."""
    if not condition.ndim:
        return a if condition else b
    if isinstance(a, tuple):
        return tuple(choose(condition, x, y) for x, y in zip(a, b, strict=True))
    if not isinstance(a, (np.ndarray, np.generic)):
        raise InternalError("the simulator cannot choose between buffers lane by lane")
    return np.where(condition[:, None] if a.ndim > condition.ndim else condition, a, b)


def reinterpret(value: Value, target: Type) -> Value:
    """The same bytes as another scalar or vector type of the same size."""
    rows = np.ascontiguousarray(value if value.ndim == 2 else value.reshape(-1, 1)).view(target.dtype)
    if target.shape:
        return rows
    return rows[0, 0] if len(rows) == 1 else rows[:, 0]


def garbage(shape: tuple[int, ...], type: Type) -> np.ndarray:
    return np.full(shape, type.from_bits(np.int64(-1)))


def case_of(attribute: ir.Attribute) -> str:
    """The case of an enumeration, such as `bfly` in `#nvvm<shfl_kind bfly>`."""
    return str(attribute).rstrip(">").replace("<", " ").split()[-1]


def attribute(op: ir.Operation, name: str, default: Any = None) -> Any:
    """The Python value of a number or string attribute."""
    attributes = op.attributes
    return attributes[name].value if name in attributes else default


def target_of(op: ir.Operation) -> str:
    """The `tile.target` of the module that holds `op`, or an empty string."""
    return target_of(op.parent) if op.parent is not None else str(attribute(op, "tile.target", ""))
