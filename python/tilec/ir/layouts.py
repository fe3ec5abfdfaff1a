"""Reads and writes the layout attributes of ops."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from tilec._mlir import ir
from tilec.ir.buffers import shape_of, storage_bits
from tilec.layout.distributed import Digit, Distributed
from tilec.layout.index import Atom, Field, Index, Variable, Xor, atoms_of
from tilec.layout.shared import CHUNK_BYTES, Mapped, SharedLayout
from tilec.layout.tmem import TmemLayout

#: On an allocation, a loop or a copy: the layout that the author asked for, or why it has no attribute.
STATED = "tile.stated_layout"


def distributed_layout(op: ir.OpView, name: str = "layout") -> Distributed | None:
    """The layout of a fragment's `tile.alloc`, or of a `tile.parallel`."""
    return _parse_distributed(str(op.attributes[name])) if name in op.attributes else None


def set_distributed_layout(op: ir.OpView, layout: Distributed) -> None:
    op.attributes["layout"] = distributed_attribute(layout)


def distributed_attribute(layout: Distributed) -> ir.Attribute:
    def digits(values: Iterable[Digit]) -> str:
        return ", ".join(f"{radix}:{stride}" for radix, stride in values)

    return ir.Attribute.parse(
        f"#tile.distributed<padded = {list(layout.padded)}, "
        f"threads = [{digits(layout.threads)}], registers = [{digits(layout.registers)}]>"
    )


def shared_layout(buffer: ir.Value) -> SharedLayout:
    """The layout of a shared `tile.alloc`'s result."""
    attributes, shape, bits = (
        buffer.owner.attributes,
        shape_of(buffer),
        storage_bits(buffer.type.element_type),
    )
    text = str(attributes["layout"]) if "layout" in attributes else ""
    if text.startswith("#tile.mapped"):
        return SharedLayout(shape, bits, mapped=_parse_mapped(text, shape))
    panel_bytes, chunk_bytes = (
        [*map(int, re.findall(r"\d+", text)), CHUNK_BYTES][:2] if text else (None, CHUNK_BYTES)
    )
    return SharedLayout(shape, bits, panel_bytes, chunk_bytes, is_padded="unpacked" in attributes)


def tmem_layout(buffer: ir.Value) -> TmemLayout:
    """The layout of a `tile.alloc`'s result in tensor memory."""
    attributes, bits = buffer.owner.attributes, buffer.type.element_type.width
    return TmemLayout(shape_of(buffer), bits, "unpacked" in attributes, 2 if "folded" in attributes else 1)


def set_panel_bytes(buffer: ir.Value, panel_bytes: int, chunk_bytes: int = CHUNK_BYTES) -> None:
    buffer.owner.attributes["layout"] = swizzled_attribute(panel_bytes, chunk_bytes)


def swizzled_attribute(panel_bytes: int, chunk_bytes: int = CHUNK_BYTES) -> ir.Attribute:
    return ir.Attribute.parse(f"#tile.swizzled<bytes = {panel_bytes}, chunk = {chunk_bytes}>")


def mapped_attribute(mapped: Mapped, rank: int) -> ir.Attribute:
    symbols = list(dict.fromkeys(atom for atom in atoms_of([mapped.offset]) if isinstance(atom, Xor)))

    def term(atom: Atom) -> str:
        if isinstance(atom, Field):
            quotient = f"({total(atom.base)}) floordiv {atom.divisor}"
            return f"(({quotient}) mod {atom.modulus})" if atom.modulus else f"({quotient})"
        if isinstance(atom, Variable):
            return f"d{atom.source}"
        assert isinstance(atom, Xor)
        return f"s{symbols.index(atom)}"

    def total(index: Index) -> str:
        return " + ".join(
            [*(f"{term(atom)} * {step}" for atom, step in index.terms.items()), str(index.constant)]
        )

    results = [*(side for each in symbols for side in (each.left, each.right)), mapped.offset]
    dims, names = (
        ", ".join(f"{x}{n}" for n in range(count)) for x, count in (("d", rank), ("s", len(symbols)))
    )
    formula = f"({dims})[{names}] -> ({', '.join(map(total, results))})"
    return ir.Attribute.parse(f"#tile.mapped<affine_map<{formula}>, size = {mapped.size}>")


@functools.lru_cache(maxsize=256)
def _parse_mapped(text: str, shape: tuple[int, ...]) -> Mapped:
    formula, _, size = text.removeprefix("#tile.mapped<").removesuffix(">").rpartition(", size = ")
    results = list(ir.AffineMapAttr(ir.Attribute.parse(formula)).value.results)

    def read(expression: ir.AffineExpr) -> Index:
        if isinstance(expression, ir.AffineConstantExpr):
            return Index(expression.value)
        if isinstance(expression, ir.AffineDimExpr):
            return dims[expression.position]
        if isinstance(expression, ir.AffineSymbolExpr):
            return read(results[2 * expression.position]) ^ read(results[2 * expression.position + 1])
        left, right = read(expression.lhs), read(expression.rhs)
        if isinstance(expression, (ir.AffineAddExpr, ir.AffineMulExpr)):
            return left + right if isinstance(expression, ir.AffineAddExpr) else left * right
        if isinstance(expression, ir.AffineModExpr):
            return left % right.constant
        return (
            -(-left // right.constant)
            if isinstance(expression, ir.AffineCeilDivExpr)
            else left // right.constant
        )

    dims = [Index.of(Variable(dim, 0, extent - 1)) for dim, extent in enumerate(shape)]
    return Mapped(read(results[-1]), int(size))


@functools.lru_cache(maxsize=256)
def _parse_distributed(text: str) -> Distributed:
    padded, threads, registers = (
        [*map(int, re.findall(r"\d+", part))] for part in re.findall(r"\[(.*?)\]", text)
    )

    def digits(numbers: list[int]) -> tuple[Digit, ...]:
        return tuple(map(Digit, numbers[::2], numbers[1::2]))

    return Distributed(tuple(padded), digits(threads), digits(registers))
