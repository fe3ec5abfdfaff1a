"""Reads and writes the layout attributes of ops."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable

from tilec._mlir import ir
from tilec.ir.buffers import shape_of, storage_bits
from tilec.layout.distributed import Digit, Distributed
from tilec.layout.shared import SharedLayout


def distributed_layout(op: ir.OpView) -> Distributed | None:
    """The layout of a fragment's `tile.alloc`, or of a `tile.parallel`."""
    return _parse_distributed(str(op.attributes["layout"])) if "layout" in op.attributes else None


def set_distributed_layout(op: ir.OpView, layout: Distributed) -> None:
    def digits(values: Iterable[Digit]) -> str:
        return ", ".join(f"{radix}:{stride}" for radix, stride in values)

    op.attributes["layout"] = ir.Attribute.parse(
        f"#tile.distributed<padded = {list(layout.padded)}, "
        f"threads = [{digits(layout.threads)}], registers = [{digits(layout.registers)}]>"
    )


def shared_layout(buffer: ir.Value) -> SharedLayout:
    """The layout of a shared `tile.alloc`'s result."""
    attributes = buffer.owner.attributes
    panel_bytes = int(re.sub(r"\D", "", str(attributes["layout"]))) if "layout" in attributes else None
    return SharedLayout(shape_of(buffer), storage_bits(buffer.type.element_type), panel_bytes)


def set_panel_bytes(buffer: ir.Value, panel_bytes: int) -> None:
    buffer.owner.attributes["layout"] = ir.Attribute.parse(f"#tile.swizzled<bytes = {panel_bytes}>")


@functools.lru_cache(maxsize=256)
def _parse_distributed(text: str) -> Distributed:
    padded, threads, registers = (
        [*map(int, re.findall(r"\d+", part))] for part in re.findall(r"\[(.*?)\]", text)
    )

    def digits(numbers: list[int]) -> tuple[Digit, ...]:
        return tuple(map(Digit, numbers[::2], numbers[1::2]))

    return Distributed(tuple(padded), digits(threads), digits(registers))
