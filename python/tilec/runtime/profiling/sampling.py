"""Simulates a little of a call, to count its bank conflicts."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilec.errors import TilecError
from tilec.ir.host import Formula, Parameter, Signature
from tilec.report.conflicts import Counts, Sample
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.binding import Binder
from tilec.runtime.compile.variant import Variant
from tilec.runtime.launch.backends import HostLaunch, launches_on_host
from tilec.sim import Simulator

#: Enough for one block of a GEMM with a K of 8192.
_STEPS = 200_000
#: What is tried for the dynamic sizes and the integers. Any variant takes multiples of 16.
_MADE_UP_SIZES = (256, 64, 16)
#: Zeros cost nothing until they are touched, but the system may refuse to promise too many.
_MAX_BYTES = 1 << 30
_POINTER_BYTES = 1 << 26


def sample(
    variant: Variant, signature: Signature, binder: Binder, objects: Sequence[Any], values: list[Any] | None
) -> Sample:
    """`objects` are the inputs, which it may write, and `values` their binding's, or else None."""
    given = binder.inputs if values else []
    missing = [p for p in signature.parameters if p.is_address and p not in given]
    setting = "the given arguments"
    if not values:
        for size in _MADE_UP_SIZES:
            values = [_made_up(binder, p, size) for p in signature.parameters]
            if all(_size_bytes(p, values) <= _MAX_BYTES for p in missing):
                break
        assert values is not None
        numbers = (f"`{p.name}` = {values[p.number]}" for p in signature.parameters if not p.is_address)
        setting = ", ".join(["tensors of zeros", *numbers])

    counts: dict[str, Counts] = {}
    try:
        zeros = [np.zeros(_size_bytes(p, values), np.uint8) for p in missing]
        for parameter, array in zip(missing, zeros, strict=True):
            values[parameter.number] = array.ctypes.data
        simulator = Simulator(variant.lowered.asm["gpu"], sanitize=False)
        with (
            launches_on_host(variant, [*given, *missing], [*objects, *zeros], values) as launches,
            contextlib.redirect_stdout(io.StringIO()),
        ):
            for launch in launches:
                if launch.site.kernel not in counts:
                    counts[launch.site.kernel] = _count(simulator, launch)
    except (TilecError, MemoryError) as error:
        return Sample(setting, counts, error.message if isinstance(error, TilecError) else str(error))
    return Sample(setting, counts)


def _count(simulator: Simulator, launch: HostLaunch) -> Counts:
    name, stop = launch.site.kernel, None
    try:
        launch.run(simulator, _STEPS)
    except TilecError as error:
        stop = error
    return Counts(simulator.bank_cycles.get(name, {}), simulator.bank_conflicts.get(name, {}), stop)


def _made_up(binder: Binder, parameter: Parameter, size: int) -> Any:
    if parameter.is_address:
        return 0
    element = parameter.dtype
    is_sized = element.is_integer and element != "bool"
    return binder.scalar_reader(parameter)(min(size, 1 << element.bits - 2) if is_sized else 1)


def _size_bytes(parameter: Parameter, values: Sequence[Any]) -> int:
    if parameter.kind == "pointer":
        return _POINTER_BYTES
    shape, strides = (
        [max(each.evaluate(values), 0) if isinstance(each, Formula) else each for each in extents]
        for extents in (parameter.shape, parameter.strides)
    )
    return -(-arrays.span(shape, strides) * max(parameter.dtype.bits, 4) // 8)
