"""Where each element of a tile is kept, as tables that the page draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilec._mlir import ir
from tilec.analysis.views import accessors, label_of
from tilec.errors import SourceLine
from tilec.ir.buffers import SHARED, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import distributed_layout, shared_layout
from tilec.ir.walk import integer_attribute, threads_of, walk
from tilec.layout.distributed import Distributed, weighted
from tilec.layout.index import flatten
from tilec.sim.hardware.banks import WORD_BYTES
from tilec.sim.hardware.machine import Machine

#: Of a larger tile, a picture has the first rows and columns.
_MAX_CELLS, _MAX_COLUMNS = 1 << 16, 1 << 9


@dataclass
class Picture:
    """Of all the buffers that have one shape and one layout."""

    shape: tuple[int, ...]
    attribute: str
    caption: str
    #: What `layouts.js` takes.
    data: dict[str, Any]
    #: The name, the type of element and the line of each.
    buffers: dict[tuple[str, str, SourceLine | None], None] = field(default_factory=dict)

    @property
    def is_cropped(self) -> bool:
        return bool(self.data["cells"] < math.prod(self.shape))


def pictures(kernel: ir.OpView, machine: Machine) -> list[Picture]:
    """Fragments come first, and larger tiles before smaller. One element makes no picture."""
    found: dict[tuple[Any, ...], Picture] = {}
    for op in walk(kernel, "tile.alloc"):
        shape, element = shape_of(op.result), op.result.type.element_type
        attribute = str(op.attributes["layout"]) if "layout" in op.attributes else ""
        is_shared = scope_of(op.result) == SHARED
        if (
            not accessors(op.result)
            or math.prod(shape) < 2
            or not (is_shared or attribute.startswith("#tile.dist"))
        ):
            continue
        first_byte = integer_attribute(op, "offset") % (machine.banks.count * WORD_BYTES)
        key = shape, attribute, (element.width, first_byte) if is_shared else threads_of(op)
        if key not in found:
            caption, data = _shared(op, first_byte, machine) if is_shared else _fragment(op, machine)
            found[key] = Picture(shape, attribute, caption, data)
        found[key].buffers[label_of(op.result), str(element), source_line(op.location)] = None
    return sorted(found.values(), key=lambda each: ("offsets" in each.data, -math.prod(each.shape)))


def _fragment(op: ir.OpView, machine: Machine) -> tuple[str, dict[str, Any]]:
    layout = distributed_layout(op)
    assert layout is not None
    data, coordinates = _window(shape_of(op.result))
    threads = np.arange(layout.thread_count)
    data |= {
        "threads": _packed(threads_of(op).start + _first_holder(layout, coordinates)),
        "registers": _packed(layout.register_of(coordinates)),
        # An element's other holders are this far from its first.
        "copies": threads[_first_holder(layout, layout.coordinates(threads, threads * 0)) == 0].tolist(),
        "lanes": machine.warp_width,
    }
    caption = f"Each of {layout.thread_count} threads holds {layout.register_count} of the elements."
    if layout.copies > 1:
        caption += f" Each element is in {layout.copies} threads."
    return caption, data


def _first_holder(layout: Distributed, coordinates: Sequence[np.ndarray]) -> np.ndarray:
    position = flatten(coordinates, layout.padded)
    digits = (
        position // stride % radix * weight for weight, radix, stride in weighted(layout.threads) if stride
    )
    return np.asarray(sum(digits, position * 0))


def _shared(op: ir.OpView, first_byte: int, machine: Machine) -> tuple[str, dict[str, Any]]:
    layout = shared_layout(op.result)
    data, coordinates = _window(layout.shape)
    data |= {
        "offsets": _packed(np.broadcast_to(layout.offset(coordinates), data["cells"])),
        "bits": layout.element_bits,
        "firstByte": first_byte,
        "banks": machine.banks.count,
    }
    if layout.panel_bytes:
        return f"Panels of {layout.panel_bytes} bytes, swizzled in chunks of {layout.chunk_bytes}.", data
    return "Laid out by a formula." if layout.mapped else "Row-major.", data


def _window(shape: tuple[int, ...]) -> tuple[dict[str, Any], tuple[np.ndarray, ...]]:
    """A row of the picture is a row of the tile, but a tile of one row is wrapped."""
    count = math.prod(shape)
    is_wrapped = shape[-1] == count
    pitch = min(count, 32 if count <= 1024 else 128) if is_wrapped else shape[-1]
    width = min(pitch, _MAX_COLUMNS)
    rows = np.arange(min(-(-count // pitch), _MAX_CELLS // width))
    positions = (rows[:, None] * pitch + np.arange(width)).ravel()
    positions = positions[positions < count]
    data = {"shape": shape, "pitch": pitch, "width": width, "cells": len(positions)}
    return data, np.unravel_index(positions, shape)


def _packed(table: np.ndarray) -> list[int]:
    """The steps between entries repeat, so they compress far better than the entries do."""
    return [*np.diff(table, prepend=0).tolist()]
