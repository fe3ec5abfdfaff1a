"""Buffer types and the dialect's enumerations."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir

GLOBAL, SHARED, FRAGMENT, LOCAL, TMEM = "global", "shared", "fragment", "local", "tmem"

#: On a load or store of a flat memref: the `eviction` of the op that it came from.
EVICTION = "tile.eviction"
#: On registers that may be read before they are written, and on the stores that clear them.
UNSET = "tile.unset"


def enum_attribute(mnemonic: str, case: str) -> ir.Attribute:
    """For example `#tile.combiner<max>`."""
    return ir.Attribute.parse(f"#tile.{mnemonic}<{case}>")


def enum_case(attribute: ir.Attribute) -> str:
    return str(attribute).partition("<")[2].rstrip(">")


def buffer_type(shape: Sequence[int | None], element: ir.Type, scope: str) -> ir.MemRefType:
    """`None` in `shape` is a size known only at run time."""
    dynamic = ir.ShapedType.get_dynamic_size()
    sizes = [dynamic if size is None else size for size in shape]
    return ir.MemRefType.get(sizes, element, memory_space=enum_attribute("scope", scope))


def scope_of(buffer: ir.Value) -> str:
    return enum_case(buffer.type.memory_space)


def shape_of(buffer: ir.Value) -> tuple[int, ...]:
    return tuple(buffer.type.shape)


def storage_bits(element: ir.Type) -> int:
    """The bits that one element takes in memory. A bool takes a byte."""
    return 8 if element.width == 1 else int(element.width)
