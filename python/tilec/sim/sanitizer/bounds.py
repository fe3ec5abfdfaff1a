"""Reports accesses outside a tensor, which the language defines: a read gives zero and a write is dropped.

Compiled code hides them behind masks, TMA's clipping and AMD's range checks, and has lost their indices. So
this watches the traced program in the reference interpreter.
"""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tilec.environment import is_set
from tilec.errors import ArgumentError, SimulationError, UnsupportedError
from tilec.ir.context import source_line
from tilec.plan import Allocation
from tilec.sim.arithmetic.values import Value, attribute
from tilec.sim.reference import Interpreter
from tilec.sim.reference.frames import Frame, Node
from tilec.sim.sanitizer.fresh import bytes_of

SWITCH = "TILEC_SANITIZE_BOUNDS"

#: For each op, what it does to a buffer, and the position of that among its operands.
_ELEMENT_OPS = {"tile.load": {"reads": 0}, "tile.store": {"writes": 1}, "tile.atomic": {"updates": 1}}
_COPIES = ("tile.async_copy", "tile.bulk_fetch", "tile.bulk_store", "tile.copy")
_ACCESSES = {
    **_ELEMENT_OPS,
    "tile.fill": {"writes": 1},
    **{name: {"reads": 0, "writes": 1} for name in _COPIES},
}


class _Outside(SimulationError):
    """Unlike the interpreter's own errors, it needs no introduction."""


def check_bounds(text: str | None, arguments: Sequence[float], allocations: Sequence[Allocation]) -> None:
    """If the switch is set, runs the traced program `text`, and then undoes it."""
    if not is_set(SWITCH):
        return
    mode = os.environ[SWITCH].lower()
    if mode not in ("1", "true", "yes", "on", "stray"):
        raise ArgumentError(f"{SWITCH} is 1 or stray, not {mode!r}")
    if text is None:
        raise UnsupportedError(f"{SWITCH} needs the traced program, which a saved kernel does not hold")
    try:
        with _undone(allocations), contextlib.redirect_stdout(io.StringIO()):
            Interpreter(text).run(arguments, allocations, _Watcher(allows_ragged=mode == "stray").see)
    except _Outside as error:
        raise SimulationError(error.message, error.where) from None
    except (SimulationError, UnsupportedError) as error:
        message = f"{SWITCH} runs the reference interpreter, which stops here: {error.message}"
        raise type(error)(message, error.where) from None


@contextlib.contextmanager
def _undone(allocations: Sequence[Allocation]) -> Iterator[None]:
    saved = [(memory, memory.copy()) for memory in map(bytes_of, allocations)]
    try:
        yield
    finally:
        for memory, before in saved:
            if not np.array_equal(memory, before):  # The others may be read-only.
                memory[:] = before


class _Region(NamedTuple):
    """What each instance of an op reaches in a tensor. Each sequence has an entry for each dimension."""

    name: str
    sizes: Sequence[Value]
    starts: Sequence[Value]
    stops: Sequence[Value]
    #: The results of the loads that each start is computed from.
    loads: Sequence[frozenset[int]]

    def describe(self, frame: Frame, instance: int) -> str:
        starts, stops, sizes = (
            [int(frame.each(x)[instance]) for x in xs] for xs in (self.starts, self.stops, self.sizes)
        )
        index = ", ".join(f"{a}:{b}" if b > a + 1 else str(a) for a, b in zip(starts, stops, strict=True))
        return f"`{self.name}`[{index}], but `{self.name}` has shape {sizes}"


class _Watcher:
    """An index that is out of range is *ragged* if others of the same tile are in range, and else *stray*.

    The accesses that a block's threads or iterations make together are a tile in each dimension, as far as
    their indices come from the same loaded values. So `X[start[b] + i]` is one tile, and `X[page[i]]` many.
    """

    def __init__(self, allows_ragged: bool) -> None:
        self._allows_ragged = allows_ragged
        #: For each value, the results of the loads that it is computed from.
        self._loads: dict[int, frozenset[int]] = {}
        #: For each view of a tensor, the nodes that made it. The first is the tensor's.
        self._views: dict[int, tuple[Node, ...]] = {}

    def see(self, node: Node, frame: Frame, operands: Sequence[Value], block: Sequence[int]) -> None:
        if node.results and node.results[0] not in self._loads:
            self._learn(node)
        for verb, at in _ACCESSES.get(node.name, {}).items():
            if node.operands[at] in self._views:
                region = self._region(node, frame, operands, at)
                # An asynchronous copy may have a condition.
                is_made = operands[2] if node.name == "tile.async_copy" and len(operands) > 2 else np.True_
                if (instance := self._first_outside(frame, region, is_made)) is not None:
                    message = f"out of bounds: block {tuple(block)} {verb} {region.describe(frame, instance)}"
                    raise _Outside(message, source_line(node.op.location))

    def _learn(self, node: Node) -> None:
        result, is_load = node.results[0], node.name in _ELEMENT_OPS
        self._loads[result] = frozenset([result]) if is_load else self._loaded(*node.operands)
        if node.name == "tile.tensor":
            self._views[result] = (node,)
        elif node.name in ("tile.slice", "tile.clip", "tile.remap") and node.operands[0] in self._views:
            self._views[result] = *self._views[node.operands[0]], node

    def _loaded(self, *numbers: int) -> frozenset[int]:
        return frozenset().union(*(self._loads.get(number, ()) for number in numbers))

    def _region(self, node: Node, frame: Frame, operands: Sequence[Value], at: int) -> _Region:
        buffer, (tensor, *views) = operands[at], self._views[node.operands[at]]
        rank, is_element = len(buffer.sizes), node.name in _ELEMENT_OPS
        dims = range(rank) if buffer.dims is None else buffer.dims
        starts = buffer.slice(
            operands[at + 1 :][: len(dims)] if is_element else [np.int64(0)] * len(dims), ()
        ).origin
        stops, loads = [start + 1 for start in starts], [self._loaded(node.operands[at])] * rank
        for position, dim in enumerate(dims):
            if is_element:
                loads[dim] |= self._loaded(node.operands[at + 1 + position])
            else:
                stops[dim] = starts[dim] + node.op.operands[at].type.shape[position]
        # A copy does not reach past the end of its slice.
        for clip in (view for view in views if view.name == "tile.clip"):
            dim = attribute(clip.op, "dim")
            stops[dim] = np.minimum(stops[dim], frame[clip.operands[1]])
        return _Region(buffer.name, frame[tensor.results[0]].sizes, starts, stops, loads)

    def _first_outside(self, frame: Frame, region: _Region, is_made: Value) -> int | None:
        for start, stop in zip(region.starts, region.stops, strict=True):
            is_made = is_made & (start < stop)
        for size, start, stop, loads in zip(*region[1:], strict=True):
            is_bad = frame.each(is_made & ((start < 0) | (stop > size)))
            if self._allows_ragged and is_bad.any():
                tiles = _tile_numbers(frame, loads)
                is_bad = is_bad & ~np.isin(tiles, tiles[frame.each((stop > 0) & (start < size))])
            if is_bad.any():
                return int(is_bad.argmax())
        return None


def _tile_numbers(frame: Frame, loads: frozenset[int]) -> np.ndarray:
    """Instances have the same number if those loads gave them the same values."""
    values = [np.zeros(len(frame)), *(frame.each(frame[number]).astype(np.float64) for number in loads)]
    return np.unique(np.stack(values), axis=1, return_inverse=True)[1].ravel()
