"""Elements as the 32-bit registers that matrix instructions take."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.passes.expand import vectors
from tilec.passes.expand.builder import Builder, integer_type


def to_words(builder: Builder, values: Sequence[ir.Value]) -> list[ir.Value]:
    """The same bits, 32 at a time."""
    i32, width = integer_type(32), values[0].type.width
    if width == 64:
        return [
            w for each in values for w in builder.unpack(builder.bitcast(each, ir.VectorType.get([2], i32)))
        ]
    groups = (values[first : first + 32 // width] for first in range(0, len(values), 32 // width))
    return [builder.bitcast(vectors.pack(builder, group), i32) for group in groups]


def from_words(builder: Builder, words: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
    """The inverse of `to_words`."""
    unit = integer_type(8) if type.width < 8 else type
    count = 32 * len(words) // unit.width
    packed = builder.bitcast(
        vectors.pack(builder, words), ir.VectorType.get([count], unit) if count > 1 else unit
    )
    return vectors.unpack(builder, packed, type, 32 * len(words) // type.width)
