"""Scalar code in SSA form, as plain values. docs/export.md defines the operations.

Values are numbered. A type is `i<bits>`, `f16`, `bf16`, `f32`, `f64` or `tensor_map`. An address is an `i64`.
Floats of 8 bits or fewer take part in no arithmetic, so they are held as their bits, in an `i8`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

INTEGER_TYPES = {f"i{bits}": bits for bits in (1, 4, 8, 16, 32, 64)}
#: Each float type, and the name of its dtype.
FLOAT_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


class Op(NamedTuple):
    name: str
    operands: tuple[int, ...] = ()
    results: tuple[int, ...] = ()
    #: What is fixed when the program is compiled, such as the value of a `constant`.
    attributes: tuple[int | float, ...] = ()
    blocks: tuple[Block, ...] = ()


class Block(NamedTuple):
    arguments: tuple[int, ...]
    ops: tuple[Op, ...]
    yields: tuple[int, ...]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


class Routine(NamedTuple):
    #: The type of each value.
    types: tuple[str, ...]
    body: Block
