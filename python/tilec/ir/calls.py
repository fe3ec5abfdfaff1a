"""Reads a `tile.call_extern`, and the attributes of the module that hold what it calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import CompileError
from tilec.ir.context import source_line

SOURCES, COMPILE_FLAGS, HEADERS = "tile.sources", "tile.compile_flags", "tile.headers"
DECLARATIONS = "tile.declarations"


class Argument(NamedTuple):
    """One argument of a call. The op's documentation lists the kinds."""

    kind: str
    #: The name of a dtype, or a string's text.
    detail: str
    inputs: list[ir.Value]


def strings_of(module: ir.OpView, name: str) -> list[str]:
    """The attribute `name`, which is an array of strings if it is there."""
    return [each.value for each in module.attributes[name]] if name in module.attributes else []


def words_of(type: dtype) -> list[dtype]:
    """The scalars in which a value passes to or from C++."""
    bits = type.bits * type.lanes
    if type.lanes == 1:
        return [type]
    return [dtype(f"uint{min(bits, 32)}")] * max(bits // 32, 1)


def arguments_of(call: ir.OpView) -> Iterator[Argument]:
    """Deals out the call's inputs to its parameters."""
    inputs, mismatch = list(call.inputs), "the inputs of tile.call_extern do not match its parameters"
    for parameter in call.parameters:
        kind, _, detail = parameter.value.partition(" ")
        if kind in ("element", "pointer") and inputs and isinstance(inputs[0].type, ir.MemRefType):
            count = 1 + inputs[0].type.rank
        elif kind == "value":
            count = len(words_of(dtype(detail)))
        else:
            count = {"string": 0, "descriptor": 1, "registers": 2, "barrier": 2, "barriers": 2}.get(kind, -1)
        if not 0 <= count <= len(inputs):
            raise CompileError(mismatch, source_line(call.location))
        yield Argument(kind, detail, inputs[:count])
        del inputs[:count]
    if inputs:
        raise CompileError(mismatch, source_line(call.location))
