"""Finds out whether uninitialised values reach an output, by running the launch again with other ones.

That needs no rule for how each instruction passes them on, and cannot accuse a value that does not matter. If
the outputs differ, a search for the fewest values to change finds the one to name.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilec.errors import SimulationError, SourceLine
from tilec.sim.sanitizer.garbage import Garbage
from tilec.sim.sanitizer.trace import Trace

# The first run's NaN loses in a maximum and in a minimum. These are large in every format, with either sign.
_BYTES = (0x7A, 0xFA)

_Rows = list[tuple[np.ndarray, np.ndarray]]


class _Effect(NamedTuple):
    """What changed values did, to follow the word "and"."""

    text: str
    line: SourceLine | None
    garbage: Garbage


def check_garbage(trace: Trace, start: Callable[[Garbage], Trace], run: Callable[[Trace], None]) -> None:
    """`trace` is of a launch that has ended. `start` makes another, and `run` repeats the launch under it."""
    if not trace.garbage.count:
        return
    results = _contents(trace)

    def attempt(byte: int, changed: int) -> _Effect | None:
        return _replay(trace, results, start(Garbage(byte, changed)), run)

    for byte in _BYTES:
        if effect := attempt(byte, trace.garbage.count):
            harmless, harmful = 0, trace.garbage.count
            while harmful - harmless > 1:
                # The first value is the usual culprit, so the search starts from that end.
                middle = min(16 * harmless + 1, (harmless + harmful) // 2)
                if found := attempt(byte, middle):
                    effect, harmful = found, middle
                else:
                    harmless = middle
            read, line = effect.garbage.last
            raise SimulationError(
                f"uninitialised read: {read}, which nothing has written, and {effect.text} "
                f"at {effect.line or 'an unknown line'}",
                line,
            )


def _replay(first: Trace, results: _Rows, again: Trace, run: Callable[[Trace], None]) -> _Effect | None:
    """Leaves memory as the first run did."""
    _restore(first, first.tensors.originals)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            run(again)
        again.tensors.wipe()
        address, others = _difference(first, results), _contents(again)
    except SimulationError as error:
        return _Effect(f'another value there leads to "{error.message}"', error.where, again.garbage)
    finally:
        _restore(first, again.tensors.originals)
        _restore(first, results)
        first.tensors.wipe()
    # Either run may have written where the other did not.
    if not (address := address or _difference(first, others)):
        return None
    writer = again if again.tensors.last_write(address) else first
    record, element = writer.tensors.last_write(address), first.tensors.memory.element_at(address)
    text = f"the value reaches {element}, written by {writer.agents.name(record)}"
    return _Effect(text, writer.agents.line(record), again.garbage)


def _contents(trace: Trace) -> _Rows:
    """What is now in the bytes that a run wrote."""
    memory = trace.tensors.memory
    return [(at, memory.read(at, rows.shape[1], _alignment(at))) for at, rows in trace.tensors.originals]


def _restore(trace: Trace, saved: _Rows) -> None:
    for addresses, rows in reversed(saved):
        trace.tensors.memory.write(addresses, rows, _alignment(addresses))


def _difference(trace: Trace, saved: _Rows) -> int | None:
    """The address of a byte that is not as it was."""
    for addresses, rows in saved:
        differs = trace.tensors.memory.read(addresses, rows.shape[1], _alignment(addresses)) != rows
        if differs.any():
            row, byte = np.argwhere(differs)[0]
            return int(addresses[row] + byte)
    return None


def _alignment(addresses: np.ndarray) -> int:
    bits = int(np.bitwise_or.reduce(addresses))
    return bits & -bits
