"""`T.print` and `T.device_assert`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec.frontend.expressions import conversions, lifting, messages
from tilec.frontend.expressions.values import FLOAT64, Reference, Vector
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Region, as_region, new_buffer
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED
from tilec.language.core.threads import WARP_SIZE
from tilec.language.tile.copies import copy

__all__ = ["device_assert", "print"]

_SLOT = "\0"


def _printf(text: str, values: Sequence[Any]) -> None:
    """Each `_SLOT` in `text` stands for a value."""
    tracer, operands = current(), []
    pieces = text.split(_SLOT)
    for number, given in enumerate(values):
        value = conversions.unwrapped(lifting.scalar(given))
        bits, sign = max(value.dtype.bits, 32), "u" if value.dtype.kind == "uint" else ""
        operands.append(conversions.cast(value, FLOAT64 if value.dtype.is_float else f"{sign}int{bits}"))
        pieces[number] += "%g" if value.dtype.is_float else f"%{'ll' * (bits == 64)}{sign or 'd'}"
    tracer.effect("tile.print", tracer.values(operands), [], {"format": "".join(pieces) + "\n"})


def print(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Each thread prints a scalar or a local buffer. The first thread of the given warp prints any other."""
    kernel = current().require_kernel("T.print")
    if not isinstance(msg, str):
        raise error(
            f"the `msg` of T.print must be a string, but is {messages.describe(msg)}; put the value first"
        )
    if isinstance(obj, str):
        obj, msg = None, f"{obj} {msg}".strip()
    label = msg.replace("%", "%%").replace(_SLOT, "")
    block = f"block ({', '.join(_SLOT * len(kernel.indices))})"
    thread = f"{block} thread {_SLOT}"
    if not isinstance(obj, (Buffer, Region)):
        value = obj.load() if isinstance(obj, Reference) else obj
        lanes = () if value is None else value.lanes if isinstance(value, Vector) else (value,)
        _printf(
            " ".join([f"{thread}:", *filter(None, [label]), *_SLOT * len(lanes)]),
            [*kernel.indices, kernel.thread, *lanes],
        )
        return
    region = shown = as_region(obj, "the operand of T.print")
    if region.buffer.space == FRAGMENT:
        shown = as_region(new_buffer(region.extents, region.dtype.element, SHARED, region.name), "a copy")
        copy(region, shown)
    is_local = region.buffer.space == LOCAL
    dims = range(len(region.extents))
    element = f"{region.name}[{', '.join(_SLOT * len(dims))}] = {_SLOT}"
    text = " ".join(filter(None, [f"{thread if is_local else block}:", label, element]))
    printer = (4 * warp_group_id + warp_id) * WARP_SIZE
    with control.when(is_local or kernel.thread == printer), control.nest(region.extents) as offsets:
        value = shown.buffer.read(shown.place(dims, offsets))
        _printf(text, [*kernel.indices, *[kernel.thread] * is_local, *region.place(dims, offsets), value])


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """Stops the program when it runs, even if `condition` is already known to be false."""
    tracer, test = current(), conversions.truth(condition)
    if test is not True:
        tracer.effect(
            "tile.assert", [tracer.value(lifting.scalar(test))], [], {"message": msg or "T.device_assert"}
        )
