"""Finds the statements that together fill a shared buffer, and the loads that a pipeline could run ahead.

A buffer may be filled at once, by slices, or in another way in each arm of a branch:

    if c: copy(A, s)                         one fill, of three parts
    else: copy(B, s[:8]); clear(s[8:])
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, is_collective, own_accesses
from tilec.analysis.addresses import takes_address
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import Scope, depth_of, prerequisites
from tilec.analysis.moves import move_into
from tilec.analysis.shared_memory import most_bytes
from tilec.analysis.views import (
    Box,
    accessors,
    base_of,
    box_of,
    box_swept_by,
    is_clipped,
    label_of,
    locate,
    overwrites,
    statements_using,
)
from tilec.ir.buffers import GLOBAL, scope_of, shape_of
from tilec.ir.walk import (
    COUNTED_LOOPS,
    LOOPS,
    block_of,
    blocks,
    body,
    enclosing,
    following,
    in_program_order,
    integer_attribute,
    is_defined_in,
    is_inside,
    parents,
    preceding,
    statement_in,
    statements,
    walk,
)
from tilec.layout.index import Index

#: Stages cost resident blocks. With this few steps, a kernel of one-warp blocks took 1.5 times as long.
_FEW_STEPS = 2


@dataclass(frozen=True)
class Lifetime:
    """The statements of one block that overwrite a buffer, and the later ones that use what they wrote."""

    fills: list[ir.OpView]
    #: The copies, fills and parallel loops among or within those. Each path writes an element once.
    parts: list[ir.OpView]
    #: How many they write. The kernel never writes the others.
    elements: int
    statements: list[ir.OpView] = field(default_factory=list)

    @property
    def is_simple(self) -> bool:
        return self.fills == self.parts[:1] == self.parts

    @property
    def is_dense(self) -> bool:
        """Whether it starts with one statement that reads one element for each, under no mask."""
        moves = map(move_into, moves_of(self.parts[0]))
        return self.is_simple and len(accesses(self.parts[0])) == 2 and not any(m and m.masks for m in moves)

    @property
    def depth(self) -> int:
        """How many iterations' worth of it may be in shared memory at once."""
        return min(map(depth_of, self.parts))


def lifetimes(buffer: ir.Value, indices: Indices) -> list[Lifetime] | None:
    """Splits the uses of `buffer` into lifetimes between which no value passes; None if they do not split."""
    ops = in_program_order(accessors(buffer))
    if any(map(_outlasts_itself, ops)):
        return None
    units = [*dict.fromkeys(map(unit_of, ops))]
    coverage, found, number = _Coverage(buffer, units, indices), list[Lifetime](), 0
    while number < len(units):
        unit = units[number]
        if (lifetime := coverage.lifetime_from(number)) is not None:
            if found and found[-1].statements and is_inside(unit, found[-1].statements[-1]):
                return None
            found.append(lifetime)
        elif not found or (statement := statement_in(block_of(found[-1].fills[0]), unit)) is None:
            return None
        elif statement not in found[-1].statements[-1:]:
            found[-1].statements.append(statement)
        number += len(lifetime.parts) if lifetime else 1
    return found


def _outlasts_itself(op: ir.OpView) -> bool:
    """Whether it goes on reading until its author's wait."""
    is_authors_store = op.name == "tile.bulk_store" and "manual" in op.attributes
    return takes_address(op) or is_authors_store or op.name == "tile.copy_to_block"


def unit_of(op: ir.OpView) -> ir.OpView:
    """The parallel loop around `op`, or else `op`."""
    return enclosing(op, "tile.parallel") or op


def box_written(unit: ir.OpView, buffer: ir.Value, indices: Indices) -> Box | None:
    """The part of `buffer` that a copy, fill or parallel loop overwrites, if it is the same in every run."""
    box = None
    if unit.name in ("tile.copy", "tile.fill"):
        is_read = unit.name == "tile.copy" and base_of(unit.source) == buffer
        if not is_read and not is_clipped(unit.target):
            is_punned = unit.target.type.element_type.width != buffer.type.element_type.width
            box = None if is_punned else box_of(unit.target, indices)
    elif unit.name == "tile.parallel" and all(indices.of(each).is_constant for each in unit.operands):
        store, *others = statements_using(body(unit), buffer)
        if store.name == "tile.store" and not others and not is_clipped(store.buffer):
            box = box_swept_by(unit, store, indices)
    if box is None or not all(start.is_constant for start in box.origin):
        return None
    ends = zip(box.origin, box.extents, shape_of(buffer), strict=True)
    return box if all(0 <= start.constant <= size - extent for start, extent, size in ends) else None


class _Coverage:
    """Which elements of a buffer statements are sure to write. `units` are all that touch it, in order."""

    #: Beyond this many parts, trying every place where a lifetime could start would take too long.
    _MOST_PARTS = 128

    def __init__(self, buffer: ir.Value, units: Sequence[ir.OpView], indices: Indices) -> None:
        self._buffer, self._units, self._indices = buffer, units, indices
        self._written = functools.cache(self._elements_written)

    def lifetime_from(self, number: int) -> Lifetime | None:
        """One whose first part is that unit."""
        unit = self._units[number]
        branches = itertools.takewhile(lambda op: op.name == "scf.if" and len(blocks(op)) == 2, parents(unit))
        for branch in reversed([op.opview for op in branches]):
            is_first = not number or not is_inside(self._units[number - 1], branch)
            if is_first and (found := self._cover(block_of(branch), number)):
                return found
        if overwrites(unit, self._buffer, self._indices):
            return Lifetime([unit], [unit], math.prod(shape_of(self._buffer)))
        return self._cover(block_of(unit), number)

    def _cover(self, block: ir.Block, number: int) -> Lifetime | None:
        fills, parts, total = list[ir.OpView](), list[ir.OpView](), None
        statement_of = functools.partial(statement_in, block)
        units = itertools.takewhile(statement_of, self._units[number : number + self._MOST_PARTS + 1])
        for statement, inside in itertools.groupby(units, statement_of):
            if (own := self._written(statement)) is None:
                return None
            fills.append(statement)
            parts.extend(inside)
            total = own if total is None else _disjoint_union([total, own])
            if total is None or len(parts) > self._MOST_PARTS:
                return None
            has_every_row = total.ndim > 1 and total.any(axis=-1).all()
            if total.all() or (has_every_row and np.array_equal(total, self._ever_written)):
                return Lifetime(fills, parts, int(total.sum()))
        return None

    @functools.cached_property
    def _ever_written(self) -> np.ndarray:
        """No value can pass in the other elements, which pad the rows."""
        total = np.zeros(shape_of(self._buffer), bool)
        for op in accessors(self._buffer):
            if any(access.writes and access.base == self._buffer for access in own_accesses(op)):
                total |= True if (own := self._written(unit_of(op))) is None else own
        return total

    def _elements_written(self, op: ir.OpView) -> np.ndarray | None:
        """None if it also reads, writes an element twice, or does not always write the same ones."""
        if op.name == "scf.if":
            arms = [
                _disjoint_union(map(self._written, statements_using(block, self._buffer)))
                for block in blocks(op)
            ]
            are_known = len(arms) == 2 and arms[0] is not None and arms[1] is not None
            return arms[0] if are_known and np.array_equal(arms[0], arms[1]) else None  # type: ignore[arg-type]
        if (box := box_written(op, self._buffer, self._indices)) is None:
            return None
        mask, starts = np.zeros(shape_of(self._buffer), bool), [start.constant for start in box.origin]
        mask[tuple(slice(start, start + n) for start, n in zip(starts, box.extents, strict=True))] = True
        return mask


def _disjoint_union(masks: Iterable[np.ndarray | None]) -> np.ndarray | None:
    total = None
    for mask in masks:
        if mask is None or (total is not None and (total & mask).any()):
            return None
        total = mask if total is None else total | mask
    return total


def moves_of(part: ir.OpView) -> list[ir.OpView]:
    """The stores of a parallel loop that end moves."""
    return [*filter(move_into, statements(body(part)))] if part.name == "tile.parallel" else []


def is_load(part: ir.OpView) -> bool:
    """Whether a copy or a parallel loop brings elements from a tensor as they are."""
    if part.name != "tile.copy":
        return bool(moves_of(part))
    return scope_of(part.source) == GLOBAL and part.source.type.element_type == part.target.type.element_type


def reads_tensor(unit: ir.OpView) -> bool:
    return any(access.scope == GLOBAL and not access.writes for access in accesses(unit))


def check_only_fills(part: ir.OpView, buffer: ir.Value) -> None:
    others = (access.base for access in accesses(part) if access.writes and access.base != buffer)
    if not all(is_defined_in(other, part) for other in others):
        raise Declined("its loop does more than load it")


def check_room(kernel: ir.OpView, shared_bytes: int) -> None:
    """Raises `Declined` unless every load of the kernel's pipelines is sure to have room for its stages."""
    if (needed := most_bytes(kernel)) > shared_bytes:
        raise Declined(f"the stages would take {needed} bytes of shared memory, and there are {shared_bytes}")


def check_steps(load: ir.OpView, loop: ir.OpView, indices: Indices) -> None:
    """Raises `Declined` if the static size of a tensor that `load` reads leaves the loop only a few steps."""
    counter = indices.variable(body(loop).arguments[0])
    for read in (each for each in accesses(load) if each.scope == GLOBAL):
        is_element = read.op.name == "tile.load"
        place = [*map(indices.of, read.op.indices)] if is_element else [Index()] * len(shape_of(read.view))
        coordinates = locate(read.view, place, indices).coordinates
        for index, size in zip(coordinates, shape_of(read.base), strict=True):
            if 0 < size <= _FEW_STEPS * abs(index.coefficient(counter) or 0):
                raise Declined(f"`{label_of(read.base)}` lasts for too few steps to repay stages")


def pipelines(kernel: ir.OpView) -> list[ir.OpView]:
    """The loops that ask for loads to run ahead, apart from a producer's, which do nothing else."""
    loops = (loop for loop in walk(kernel, "tile.pipeline") if integer_attribute(loop, "stages") >= 2)
    return [loop for loop in loops if not walk(loop, "tile.acquire") or walk(loop, "tile.gemm")]


def early_parts(buffer: ir.Value, scope: Scope, least_depth: int = 2) -> list[ir.OpView]:
    """The loads into `buffer`, in the loop that `scope` surveys, that could read in an earlier iteration.

    Raises:
        Declined: if there is none, or if another of its loads there could not.
    """
    units = [*filter(reads_tensor, dict.fromkeys(unit_of(access.op) for access in scope.writes[buffer]))]
    if not (units := [each for each in units if is_collective(each)]):
        raise Declined("no copy or parallel loop loads it from a tensor")
    units = [each for each in units if is_inside(each, scope.op) and enclosing(each, *LOOPS) == scope.op]
    if not units:
        raise Declined("an inner loop loads it")
    if not (units := [*filter(is_load, units)]):
        raise Declined("it computes its elements on the way, or skips some")
    if not (units := [each for each in units if depth_of(each) >= least_depth]):
        raise Declined("the loop's schedule gives it one stage")
    for unit in units:
        _check_early(unit, buffer, scope)
    return units


def _check_early(part: ir.OpView, buffer: ir.Value, scope: Scope) -> None:
    prerequisites(part, buffer, scope)
    check_only_fills(part, buffer)


class LoadFinder:
    """Finds the loads that could run in an earlier iteration. The kernel must not change meanwhile."""

    def __init__(self, kernel: ir.OpView) -> None:
        self.indices = Indices(kernel)
        self._lifetimes = functools.cache(functools.partial(_lifetimes_by_loop, indices=self.indices))

    def find(self, buffer: ir.Value, scope: Scope, least_depth: int = 2) -> list[Lifetime]:
        """The lifetimes of `buffer` that start with such a load, in the loop that `scope` surveys.

        Raises:
            Declined: if there is none.
        """
        if buffer.owner.sizes:
            raise Declined("its size is not known until the kernel runs")
        loads, by_loop = early_parts(buffer, scope, least_depth), self._lifetimes(buffer)
        own = by_loop.get(body(scope.op).arguments[0], [])
        own = [each for each in own if each.depth >= least_depth and any(op in loads for op in each.parts)]
        if not own:
            raise Declined("it is not loaded whole before each use")
        for part in (part for lifetime in own for part in lifetime.parts if part not in loads):
            _check_early(part, buffer, scope)
        return own


def _lifetimes_by_loop(buffer: ir.Value, indices: Indices) -> dict[ir.Value, list[Lifetime]]:
    """Those that start by reading a tensor, by the counter of the innermost loop around them."""
    found: dict[ir.Value, list[Lifetime]] = {}
    for lifetime in lifetimes(buffer, indices) or ():
        loop = enclosing(lifetime.fills[0], *LOOPS)
        if loop is not None and loop.name in COUNTED_LOOPS and any(map(reads_tensor, lifetime.parts)):
            found.setdefault(body(loop).arguments[0], []).append(lifetime)
    return found


def has_loads_in_flight(send: ir.OpView) -> bool:
    """Whether a producer's threads may come to a `tile.send_loads` before their copies have landed."""
    since = itertools.takewhile(lambda op: op != send.stage.owner, preceding(send))
    loops = (loop for op in since for loop in walk(op, "tile.parallel") if "async" in loop.attributes)
    return any(all(op.name != "tile.commit" for op in itertools.islice(following(loop), 1)) for loop in loops)
