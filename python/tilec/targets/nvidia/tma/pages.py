"""Proves that a gather is really a few boxes of its tensor, its pages, so that TMA can load each.

    parallel i, d:  s[i, d] = K[T[i // 16], i % 16, d]        is four pages of 16 rows

Within a page, all that the loop loads or computes has to be constant, apart from linear steps. TMA reads 0
past the tensor's edges, as the loop does, so a page that a mask leaves out is loaded from there. A mask that
may cut a page has to be convex. Its corners then tell whether a step can do without it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.loads import box_written, moves_of
from tilec.analysis.moves import Move, move_into
from tilec.analysis.views import Box, base_of, chain, is_clipped, locate_element, loop_shape
from tilec.ir import build
from tilec.ir.layouts import shared_layout
from tilec.ir.scalars import constant, constant_value, i32
from tilec.ir.walk import (
    blocks,
    body,
    bottom_up,
    is_defined_in,
    is_produced_by,
    sides,
    statements,
    terminator,
    walk,
)
from tilec.layout.index import Index, Variable
from tilec.passes.rewiring import is_before_clips, unclipped
from tilec.targets.nvidia.tma import tensor_maps

#: One thread starts all the instructions. With smaller or more ones, the producer's threads are faster.
_LEAST_PIECE_BYTES, _MOST_PAGES, _MOST_PIECES = 1024, 16, 64
_ORDERS = ("slt", "sle", "sgt", "sge")
_Mapping = dict[ir.Value, ir.Value]


@dataclass(frozen=True)
class Pages:
    """A parallel loop whose one store ends a move, cut into pages."""

    loop: ir.OpView
    store: ir.OpView
    move: Move
    #: A page's extent in each of the loop's dimensions.
    shape: tuple[int, ...]
    #: How many of the masks, from the outermost, may cut a page. The others keep all of one or none.
    cutting: int
    #: The iterations that pass those masks and the clips only if all do. There are none if nothing cuts.
    corners: Sequence[tuple[int, ...]]
    #: For the load and for the store, the dimensions of its buffer along which a page runs.
    source_dims: Sequence[int]
    target_dims: Sequence[int]

    @property
    def starts(self) -> list[tuple[int, ...]]:
        return _starts(self.loop, self.shape)

    def is_full(self) -> ir.Value:
        """Builds the test that no mask or clip cuts a page."""
        move, truth = self.move, ir.IntegerType.get_signless(1)

        def passes(mapping: _Mapping, depth: int) -> ir.Value:
            if depth == self.cutting:
                if not is_clipped(move.load.buffer):
                    return constant(1, truth)
                view, *element = (mapping.get(each, each) for each in move.load.operands)
                return is_before_clips(view, element)
            branch = scf.IfOp(self._condition(depth, mapping), [truth], has_else=True)
            for side, block in enumerate(blocks(branch)):
                with ir.InsertionPoint(block):
                    is_taken = side == move.masks[depth].side
                    scf.YieldOp(
                        [passes(self._enter(depth, mapping), depth + 1) if is_taken else constant(0, truth)]
                    )
            return branch.results[0]

        tests = [passes(self._start(corner), 0) for corner in self.corners]
        while len(tests) > 1:
            tests.append(arith.andi(tests.pop(), tests.pop()))
        return tests[0]

    def copy_each(self, copy: Callable[[ir.Value, ir.Value], None]) -> None:
        """Calls `copy` with each page's source and target. If there are `corners`, the tile must be full."""
        store, move, extents = self.store, self.move, [extent for extent in self.shape if extent > 1]

        def page_of(op: ir.OpView, dims: Sequence[int], mapping: _Mapping) -> ir.Value:
            view, *origin = (mapping.get(each, each) for each in (op.buffer, *op.indices))
            return build.sliced(unclipped(view), origin, dims, extents)

        def visit(mapping: _Mapping, depth: int, target: ir.Value) -> None:
            if depth == len(move.masks):
                return copy(page_of(move.load, self.source_dims, mapping), target)
            if depth < self.cutting:
                return visit(self._enter(depth, mapping), depth + 1, target)
            for side, block in enumerate(blocks(build.branch(self._condition(depth, mapping)))):
                with ir.InsertionPoint.at_block_terminator(block):
                    if side == move.masks[depth].side:
                        visit(self._enter(depth, mapping), depth + 1, target)
                    else:
                        copy(self._nowhere(extents), target)

        for mapping in map(self._start, self.starts):
            visit(mapping, 0, page_of(store, self.target_dims, mapping))

    def _nowhere(self, extents: Sequence[int]) -> ir.Value:
        """Builds a page that ends where the tensor starts."""
        view, dims = self.move.load.buffer, self.source_dims
        for op in chain(view):
            dims = [op.dims[dim] for dim in dims] if op.name == "tile.slice" else dims
        origin = [i32(-extents[0] if dim == dims[0] else 0) for dim in range(base_of(view).type.rank)]
        return build.sliced(base_of(view), origin, dims, extents)

    def _start(self, point: Sequence[int]) -> _Mapping:
        return self._run(body(self.loop), dict(zip(body(self.loop).arguments, map(i32, point), strict=True)))

    def _condition(self, depth: int, mapping: _Mapping) -> ir.Value:
        condition = self.move.masks[depth].choice.condition
        return mapping.get(condition, condition)

    def _enter(self, depth: int, mapping: _Mapping) -> _Mapping:
        choice, side = self.move.masks[depth]
        return self._run(body(choice, side), dict(mapping)) if choice.regions else mapping

    def _run(self, block: ir.Block, mapping: _Mapping) -> _Mapping:
        """Builds the block's statements for one iteration, apart from those that pass the element on."""
        store, move = self.store, self.move
        skipped = [store, move.load, *(mask.choice for mask in move.masks)]
        for op in statements(block):
            if op not in skipped:
                build.clone(op, mapping)
        return mapping


def find_pages(loop: ir.OpView, buffer: ir.Value, indices: Indices) -> Pages:
    """The largest pages of a loop that only writes a box of `buffer`.

    Raises:
        Declined: if TMA cannot load it in a few pages.
    """
    stores, target = moves_of(loop), box_written(loop, buffer, indices)
    if "no_bulk" in loop.attributes:
        raise Declined("the program asks for that")
    if not stores or target is None or (move := move_into(stores[0])) is None:
        raise Declined("its elements do not come from one tensor as they are")
    views = (*chain(move.load.buffer), *chain(stores[0].buffer))
    if any(op.name not in ("tile.slice", "tile.clip") for op in views) or walk(loop, "tile.thread_id"):
        raise Declined("its elements are not a box of the tensor")
    if is_defined_in(base_of(move.load.buffer), loop):
        raise Declined("its tensor is described inside the loop")
    extents = loop_shape(loop, indices)
    for shape in _shapes(extents):
        cut = _Cut(loop, shape, indices)
        source_dims, target_dims = cut.dims_of(move.load), cut.dims_of(stores[0])
        if source_dims and target_dims and (cuts := _cuts(move, cut, indices)) is not None:
            pages = Pages(loop, stores[0], move, shape, *cuts, source_dims, target_dims)
            _check_pages(pages, cut.box_of(move.load), cut.box_of(stores[0]), indices)
            return pages
    raise Declined(f"its rows are not known to lie together in {_MOST_PAGES} pages or fewer")


def _shapes(extents: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Those of boxes that divide the loop's iterations in row-major order, largest first."""
    for dim, extent in enumerate(extents):
        for size in range(extent, 1, -1):
            if extent % size == 0 and math.prod(extents[:dim]) * extent // size <= _MOST_PAGES:
                yield (*[1] * dim, size, *extents[dim + 1 :])


def _starts(loop: ir.OpView, shape: Sequence[int]) -> list[tuple[int, ...]]:
    extents = (int(constant_value(each) or 0) for each in loop.operands)
    return [*itertools.product(*(range(0, n, size) for n, size in zip(extents, shape, strict=True)))]


def _check_pages(pages: Pages, source: Box, target: Box, indices: Indices) -> None:
    if list(source.dims) != sorted(source.dims) or list(target.dims) != sorted(target.dims):
        raise Declined("the loop transposes its elements")
    layout, count = shared_layout(target.base), len(pages.starts)
    tensor_maps.check(source, layout, indices, False, target)
    pieces = len(tensor_maps.plan(source, layout, target).pieces)
    piece_bytes = math.prod(pages.shape) * layout.element_bits // 8 // pieces
    if count > 1 and (piece_bytes < _LEAST_PIECE_BYTES or count * pieces > _MOST_PIECES):
        raise Declined(f"it would take {count * pieces} instructions of {piece_bytes} bytes")


def _cuts(move: Move, cut: _Cut, indices: Indices) -> tuple[int, list[tuple[int, ...]]] | None:
    """See `Pages.cutting` and `Pages.corners`. None if a mask is neither constant nor convex in a page."""
    conditions = [(mask.choice.condition, not mask.side) for mask in move.masks]
    clips = locate_element(move.load, indices).clips
    while conditions and not clips and cut.is_constant(conditions[-1][0]):
        conditions.pop()
    if not clips and not conditions:
        return 0, []
    for each in (_Cut(cut.loop, loop_shape(cut.loop, indices), indices), cut):
        if all(map(each.is_linear, clips)) and all(each.is_convex(*pair) for pair in conditions):
            ends = [{0, size - 1} if dim in each.stepped else {0} for dim, size in enumerate(each.shape)]
            return len(conditions), [
                tuple(map(sum, zip(start, corner, strict=True)))
                for start in _starts(cut.loop, each.shape)
                for corner in itertools.product(*map(sorted, ends))
            ]
    return None


class _Cut:
    """Reads a parallel loop's values as functions of a page's number, and of a position within the page."""

    def __init__(self, loop: ir.OpView, shape: Sequence[int], indices: Indices) -> None:
        self.loop, self.shape, self._indices = loop, tuple(shape), indices
        self._positions = [Variable("position", 0, size - 1) for size in shape]
        self._split = {
            variable: _or_zero(Variable("page", 0, variable.high // size)) * size + _or_zero(position)
            for variable, size, position in zip(
                indices.loop_variables(loop), shape, self._positions, strict=True
            )
        }
        self._constant: dict[ir.Value, bool] = {}
        #: The dimensions along which the indices that were found linear change.
        self.stepped: set[int] = set()

    def is_constant(self, root: ir.Value) -> bool:
        """Whether the value is the same throughout a page."""
        for value in bottom_up(root, lambda each: [] if each in self._constant else self._inputs(each)):
            if value not in self._constant:
                index = self._index(value)
                is_fixed = index is None or {*self._positions}.isdisjoint(index.variables)
                self._constant[value] = is_fixed and all(self._constant[each] for each in self._inputs(value))
        return self._constant[root]

    def _index(self, value: ir.Value) -> Index | None:
        """None if nothing is known of the value's form."""
        if (
            not is_defined_in(value, self.loop)
            or not isinstance(value.type, ir.IntegerType)
            or value.type.width < 32
        ):
            return None
        index = self._indices.of(value).substitute(self._split)
        return None if any(each.source == value for each in index.variables) else index

    def _inputs(self, value: ir.Value) -> list[ir.Value]:
        if not is_defined_in(value, self.loop):
            return []
        if (index := self._index(value)) is not None:
            return _unknowns(index)
        op = value.owner
        return [*op.operands, *(each for block in blocks(op) for each in terminator(block).operands)]

    def _steps(self, index: Index) -> list[int] | None:
        """How much the index grows with each position, if it is linear within a page."""
        index = index.substitute(self._split)
        steps = [index.coefficient(position) for position in self._positions]
        is_linear = None not in steps and all(map(self.is_constant, _unknowns(index)))
        return [step or 0 for step in steps] if is_linear else None

    def is_linear(self, index: Index) -> bool:
        steps = self._steps(index)
        self.stepped.update(dim for dim, step in enumerate(steps or ()) if step)
        return steps is not None

    def is_convex(self, condition: ir.Value, outcome: bool) -> bool:
        """Whether the iterations of a page in which `condition` is `outcome` are sure to be a convex set."""
        if self.is_constant(condition):
            return True
        op = condition.owner
        if op.name == "arith.cmpi" and op.lhs.type.width >= 32:
            difference = self._indices.exact(op.lhs) - self._indices.exact(op.rhs)
            return arith.CmpIPredicate(op.predicate.value).name in _ORDERS and self.is_linear(difference)
        if op.name == ("arith.andi" if outcome else "arith.ori"):
            return all(self.is_convex(each, outcome) for each in op.operands)
        if is_produced_by(condition, "scf.if", "arith.select") and len(op.results) == 1:
            for side, (taken, other) in enumerate(itertools.permutations(sides(op))):
                if (fixed := constant_value(other)) is not None and bool(fixed) != outcome:
                    return self.is_convex(op.condition, not side) and self.is_convex(taken, outcome)
        return False

    def dims_of(self, access: ir.OpView) -> list[int] | None:
        """For each long dimension of a page, the one of the access's buffer that it steps along by 1."""
        steps = [self._steps(self._indices.of(index)) for index in access.indices]
        if None in steps or not self.is_constant(access.buffer):
            return None
        dims = []
        for number in (number for number, size in enumerate(self.shape) if size > 1):
            own = [(each or ())[number] for each in steps]
            if sorted(own) != [0] * (len(own) - 1) + [1] or own.index(1) in dims:
                return None
            dims.append(own.index(1))
        return dims

    def box_of(self, access: ir.OpView) -> Box:
        """Any page of an access that has `dims_of`, within its base."""
        location = locate_element(access, self._indices)
        coordinates = [each.substitute(self._split) for each in location.coordinates]
        long = [position for position in self._positions if position.high]
        dims = ([each.coefficient(position) for each in coordinates].index(1) for position in long)
        origin = (each.substitute(dict.fromkeys(long, 0)) for each in coordinates)
        return Box(location.base, tuple(origin), tuple(dims), tuple(each.high + 1 for each in long))


def _or_zero(variable: Variable) -> Index:
    return Index.of(variable) if variable.high else Index()


def _unknowns(index: Index) -> list[ir.Value]:
    return [each.source for each in index.variables if isinstance(each.source, ir.Value)]
