"""Builds, for any one element, the value that a statement leaves in a buffer.

With that, a nest of loops, branches and copies can become one parallel loop, and a read of a table can become
the read of the tensor that filled it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.analysis.accesses import accesses, holds_ordered, is_collective, is_written
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.sweeps import Counter, sweep_of
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import label_of, overwrites, statements_using
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, scope_of
from tilec.ir.scalars import constant, constant_value, convert, i32, signless
from tilec.ir.walk import blocks, body, is_defined_in, is_inside, statements, walk
from tilec.layout.distributed import weighted

_Mapping = dict[ir.Value, ir.Value]


class StoredElements:
    """What `statement` writes to `buffer`: a box, each element of it at most once.

    Raises:
        Declined: if an element's value cannot be computed alone, from what there is before the statement.
    """

    def __init__(
        self, statement: ir.OpView, buffer: ir.Value, indices: Indices, uniformity: Uniformity
    ) -> None:
        self.statement, self._buffer, name = statement, buffer, f"`{label_of(buffer)}`"
        own = accesses(statement)
        #: The stores, copies and fills, which are in different arms of branches if there are several.
        self.writers = [access.op for access in own if access.writes and access.base == buffer]
        if (
            holds_ordered(statement)
            or walk(statement, "tile.atomic")
            or uniformity.tells_threads_apart(statement)
        ):
            raise Declined(f"the statements that write {name} depend on the threads that run them")
        if any(
            not access.writes and access.base != buffer and is_written(access.base, own) for access in own
        ):
            raise Declined(f"the statements that write {name} read what they write")
        if not all(op.name == "tile.store" or _is_tile_write(op) for op in self.writers):
            raise Declined(f"{name} is written by more than copies and stores")

        first, *rest = self._sweeps = [sweep_of(op, statement, indices) for op in self.writers]
        self.origin, self.shape, self._counters = first.origin, first.shape, dict(first.counters)
        for sweep in rest:
            agree = all(self._counters.setdefault(each, own) == own for each, own in sweep.counters.items())
            if not agree or (sweep.origin, sweep.shape) != (self.origin, self.shape):
                raise Declined(f"the arms of a branch write different parts of {name}")
        #: Whether it writes the whole box, whichever way its branches go.
        self.is_total = self._check(statement)

    def _check(self, op: ir.OpView) -> bool:
        is_total = op.name != "scf.if" or len(blocks(op)) == 2
        for block in blocks(op):
            writing = [each for each in statements_using(block, self._buffer) if self._holds_writer(each)]
            if len(writing) > 1 or any(each.results and _writes(each) for each in statements(block)):
                raise Declined(f"`{label_of(self._buffer)}` is written by several statements of a loop")
            is_total &= bool(writing) and self._check(writing[0])
        return is_total

    def _holds_writer(self, op: ir.OpView) -> bool:
        return any(each == op or is_inside(each, op) for each in self.writers)

    def overlaps(self, other: StoredElements) -> bool:
        sides = zip(self.origin, self.shape, other.origin, other.shape, strict=True)
        return all(a < b + n and b < a + m for a, m, b, n in sides)

    def counters_at(self, coordinates: Sequence[ir.Value]) -> _Mapping:
        """Builds the variables of the statement's loops, in the iteration that comes to that element."""
        return {each: _count(counter, coordinates, each.type) for each, counter in self._counters.items()}

    def at(
        self,
        coordinates: Sequence[ir.Value],
        otherwise: Callable[[], ir.Value],
        given: _Mapping | None = None,
    ) -> ir.Value:
        """Builds the value at those i32 coordinates in the box. Where none is written, `otherwise` does.

        `given` replaces values that the statement takes from outside.
        """
        element = self._buffer.type.element_type

        def within(block: ir.Block, mapping: _Mapping) -> ir.Value:
            for op in statements(block):
                if self._holds_writer(op):
                    return visit(op, mapping)
                if not _writes(op):
                    build.clone(op, mapping)
            return otherwise()

        def visit(op: ir.OpView, mapping: _Mapping) -> ir.Value:
            operands = [mapping.get(value, value) for value in op.operands]
            if op.name in ("tile.store", "tile.fill"):
                return operands[0]
            if op.name == "tile.copy":
                sweep = self._sweeps[self.writers.index(op)]
                place = [_count(each, coordinates, i32(0).type) for each in sweep.element]
                hint = op.eviction if scope_of(op.source) == GLOBAL else None
                loaded = tile.LoadOp(operands[0], place, eviction=hint).result
                return convert(loaded, op.source.type.element_type, element)
            if op.name != "scf.if":
                return within(body(op), mapping)
            choice = scf.IfOp(operands[0], [signless(element)], has_else=True)
            for number, arm in enumerate(blocks(choice)):
                with ir.InsertionPoint(arm):
                    has_arm = number < len(blocks(op))
                    scf.YieldOp([within(body(op, number), dict(mapping)) if has_arm else otherwise()])
            return choice.results[0]

        return visit(self.statement, (given or {}) | self.counters_at(coordinates))


def fill_value(op: ir.OpView, buffer: ir.Value, indices: Indices) -> ir.Value | None:
    """The value that a fill, or a parallel loop that does nothing else, sets all of `buffer` to."""
    if op.name == "tile.fill":
        return op.value if op.target == buffer else None
    if op.name != "tile.parallel" or len(own := accesses(op)) > 1 or not overwrites(op, buffer, indices):
        return None
    store = own[0].op
    is_constant = constant_value(store.value) is not None and not is_defined_in(store.value, op)
    return store.value if is_constant and store.buffer == buffer and not holds_ordered(op) else None


def _is_tile_write(op: ir.OpView) -> bool:
    return op.name in ("tile.copy", "tile.fill") and is_collective(op)


def _writes(op: ir.OpView) -> bool:
    return any(access.writes for access in accesses(op))


def _count(counter: Counter, coordinates: Sequence[ir.Value], type: ir.Type) -> ir.Value:
    total = constant(counter.start, type)
    for coordinate, digits in zip(coordinates, counter.digits, strict=True):
        for number, (weight, radix, stride) in enumerate(weighted(digits), 1):
            if stride:
                digit = arith.divui(coordinate, i32(weight))
                digit = digit if number == len(digits) else arith.remui(digit, i32(radix))
                total = arith.addi(
                    total, arith.muli(convert(digit, digit.type, type), constant(stride, type))
                )
    return total
