"""Appends ops to nested scopes, each with the location of the author's line."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilec import limits
from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import SourceLine
from tilec.frontend.expressions.values import Load, Reference, Scalar
from tilec.frontend.source import user_line
from tilec.ir import scalars
from tilec.ir.context import location_of


class Kind(enum.Enum):
    """What a scope is the body of. The values are for messages."""

    PROGRAM = "the program"
    KERNEL = "a T.Kernel"
    LAYOUT = "a layout"
    BRANCH = "a run-time `if`"
    LOOP = "a run-time loop"
    PARALLEL = "a T.Parallel loop"
    #: The rest of a body, after a `break` or `continue` that may have been taken.
    REMAINDER = "a run-time block"
    #: One side of a conditional expression.
    CHOICE = "a conditional expression"


class Flag(NamedTuple):
    """A boolean variable that a `break` or `continue` sets."""

    variable: Reference
    buffer: ir.Value


@dataclass(eq=False)
class Scope:
    kind: Kind
    block: ir.Block
    parent: Scope | None
    #: The tracer's clock when the scope opened.
    opened: int
    depth: int = 0
    is_open: bool = True
    values: dict[Scalar, ir.Value] = field(default_factory=dict)
    #: Loads and conditional expressions that have been named since the last effect.
    waiting: dict[int, Scalar] = field(default_factory=dict)
    #: Those loads by their place, so that naming an element twice gives one expression.
    loads: dict[tuple[int, ...], Load] = field(default_factory=dict)
    #: The flags of the `break` and `continue` statements that belong to this loop.
    flags: dict[str, Flag] = field(default_factory=dict)
    jumps: int = 0
    #: The condition of the branch that this is a side of.
    condition: Scalar | None = None
    #: For the `else` of a branch, the scope of its first arm.
    other_arm: Scope | None = None
    #: These run when the scope closes.
    checks: list[Callable[[], None]] = field(default_factory=list)

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class Builder:
    """Holds the chain of open scopes, and creates ops at the end of the innermost."""

    def __init__(self, block: ir.Block) -> None:
        self.clock = itertools.count()
        self.scope = self.program = Scope(Kind.PROGRAM, block, None, next(self.clock))
        #: Ops to drop at the end if nothing uses their result, or if their body is empty.
        self.erasable: list[ir.Operation] = []
        self._ops = itertools.count(1)
        self._locations: dict[SourceLine, ir.Location] = {}
        self._types: dict[str, ir.Type] = {}

    # Types and locations

    def element_type(self, type: dtype) -> ir.Type:
        """The type in a buffer, which may be unsigned."""
        if type not in self._types:
            self._types[type] = ir.Type.parse(type.mlir)
        return self._types[type]

    def scalar_type(self, type: dtype) -> ir.Type:
        return scalars.signless(self.element_type(type))

    def location(self, line: SourceLine | None = None) -> ir.Location:
        line = line or user_line()
        if line not in self._locations:
            self._locations[line] = location_of(line)
        return self._locations[line]

    # Ops

    def create(
        self,
        name: str,
        operands: Sequence[ir.Value] = (),
        results: Sequence[ir.Type] = (),
        attributes: Mapping[str, Any] | None = None,
        *,
        regions: int = 0,
        at: ir.InsertionPoint | None = None,
    ) -> ir.Operation:
        """An attribute may be given as an int, a str, True for a unit, or None or False for none."""
        limits.OPS.check(next(self._ops), user_line)
        given = {
            key: _attribute(x) for key, x in (attributes or {}).items() if x is not None and x is not False
        }
        point = at or ir.InsertionPoint(self.scope.block)
        return ir.Operation.create(
            name, list(results), list(operands), given, regions=regions, loc=self.location(), ip=point
        ).operation

    def pure(self, name: str, operands: Sequence[ir.Value], result: ir.Type, **options: Any) -> ir.Value:
        """Creates an op that may be dropped if its result is never used."""
        op = self.create(name, operands, [result], **options)
        self.erasable.append(op)
        return op.result

    def erase_unused(self) -> None:
        for op in reversed(self.erasable):
            if op.results:
                is_unused = next(iter(op.result.uses), None) is None
            else:
                is_unused = len(op.regions[0].blocks[0].operations) == 1
            if is_unused:
                op.erase()

    # Scopes

    def open(self, kind: Kind, block: ir.Block) -> Scope:
        self.scope = Scope(kind, block, self.scope, next(self.clock), self.scope.depth + 1)
        limits.BLOCK_DEPTH.check(self.scope.depth, user_line)
        return self.scope

    def close(self, scope: Scope, terminator: str, operands: Sequence[ir.Value] = ()) -> None:
        while self.scope is not scope:
            assert self.scope.kind is Kind.REMAINDER
            self.close(self.scope, "scf.yield")
        self.create(terminator, operands).location = scope.block.owner.location
        for check in scope.checks:
            check()
        scope.is_open = False
        self.scope = scope.parent or scope

    def enclosing(self, *kinds: Kind) -> Scope | None:
        return next((scope for scope in self.scope.outward() if scope.kind in kinds), None)

    def before(self, scope: Scope) -> ir.InsertionPoint:
        """The end of what `scope` has finished: ops that are put here come before everything still open."""
        inner = next((inner for inner in self.scope.outward() if inner.parent is scope), None)
        return ir.InsertionPoint(inner.block.owner if inner else scope.block)

    def within(self, scope: Scope, build: Callable[[], Any]) -> Any:
        """Runs `build` in an enclosing scope. The ops that it makes come before everything still open."""
        inner, unfinished = self.scope, self.before(scope).ref_operation
        self.scope = scope
        result = build()
        self.scope = inner
        if unfinished is not None and unfinished != (last := scope.block.operations[-1]):
            unfinished.move_after(last)
        return result


def _attribute(value: Any) -> ir.Attribute:
    if value is True:
        return ir.UnitAttr.get()
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return ir.StringAttr.get(value) if isinstance(value, str) else value
