"""The state of one trace: where ops go, and which IR value each expression has there."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tilec import limits
from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import SourceLine
from tilec.frontend import emission
from tilec.frontend.source import error, user_line
from tilec.frontend.values import Constant, Load, Operation, Result, Scalar, Symbol, leaves
from tilec.ir import scalars
from tilec.ir.context import location_of

if TYPE_CHECKING:
    from tilec.frontend.buffers import Buffer
    from tilec.frontend.kernels import Kernel
    from tilec.frontend.signature import Signature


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


#: Scopes that compute their own constants and pure values, so that a kernel captures only arguments.
_ROOTS = (Kind.PROGRAM, Kind.KERNEL, Kind.LAYOUT)
_DEEPEST = 100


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
    flags: dict[str, Buffer] = field(default_factory=dict)
    jumps: int = 0
    #: The condition of the branch that this is a side of.
    condition: Scalar | None = None

    def outward(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


_current: contextvars.ContextVar[Tracer | None] = contextvars.ContextVar("tracer", default=None)


def current_if_any() -> Tracer | None:
    return _current.get()


def current() -> Tracer:
    tracer = _current.get()
    if tracer is None:
        raise error("this can only be used while a @T.prim_func or an eager @jit function is being traced")
    return tracer


@contextlib.contextmanager
def on_stand_ins() -> Iterator[None]:
    """For expressions of variables that have no IR value, whose conditionals must never be settled."""
    tracer = _current.get()
    waiting = {} if tracer is None else tracer.scope.waiting
    earlier = set(waiting)
    try:
        yield
    finally:
        for key in [key for key in waiting.keys() - earlier if not isinstance(waiting[key], Load)]:
            del waiting[key]


class Tracer:
    """Appends ops to the innermost open scope.

    A load is put off until its value is needed, so that a condition can still guard it, and so that
    `A[i, j]` costs nothing when it only names a place. Whatever could change memory first settles all
    the loads that are waiting, and `erase_unused` drops those that nothing came to use.
    """

    def __init__(self, block: ir.Block, signature: Signature) -> None:
        self.signature = signature
        self.clock = itertools.count()
        self.scope = self.program = Scope(Kind.PROGRAM, block, None, next(self.clock))
        self.kernel: Kernel | None = None
        #: How many effects there have been.
        self.effects = 0
        #: Whether this is a side of `and`, `or` or `if ... else` that a run-time value guards.
        self.is_in_operator = False
        #: The line of a `return` that ended some threads.
        self.early_return: SourceLine | None = None
        #: Ops to drop at the end if nothing uses their result, or if their body is empty.
        self.erasable: list[ir.Operation] = []
        #: How many macros are being traced, each within the one before.
        self.macro_depth = 0
        self._ops, self._loads, self._python_steps = (itertools.count(1) for _ in range(3))
        self._locations: dict[SourceLine, ir.Location] = {}
        self._types: dict[str, ir.Type] = {}

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def count_python_step(self) -> None:
        """Python may repeat something for ever without making an op."""
        limits.PYTHON_STEPS.check(next(self._python_steps), user_line)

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

    def effect(self, name: str, *arguments: Any, **options: Any) -> ir.Operation:
        """Creates an op that changes something, or holds ops that may."""
        self.effects += 1
        self.settle()
        return self.create(name, *arguments, **options)

    def erase_unused(self) -> None:
        for op in reversed(self.erasable):
            if op.results:
                is_unused = next(iter(op.result.uses), None) is None
            else:
                is_unused = len(op.regions[0].blocks[0].operations) == 1
            if is_unused:
                op.erase()

    # Expressions

    def value(self, node: Scalar) -> ir.Value:
        """The IR value of an expression at this point."""
        root = None
        for scope in self.scope.outward():
            if node in scope.values and (root is None or isinstance(node, (Symbol, Result))):
                return scope.values[node]
            if root is None and scope.kind in _ROOTS:
                root = scope
        assert root is not None
        if isinstance(node, Symbol):
            return self.program.values.setdefault(node, self.signature.symbol(node))
        if isinstance(node, Constant):
            return root.values.setdefault(node, emission.constant(self, node, root.block))
        if isinstance(node, Operation):
            if node.depth > _DEEPEST:
                self._emit_from_below(node)
            value = emission.operation(self, node)
        elif isinstance(node, Load) and any(id(node) in scope.waiting for scope in self.scope.outward()):
            value = emission.load(self, node)
        else:
            raise error(
                f"`{node}` is used outside the run-time block that computed it; keep it in a T.alloc_var"
            )
        return self.scope.values.setdefault(node, value)

    def _emit_from_below(self, root: Operation) -> None:
        """Emits a long chain, such as Python's `sum` makes, from its far end, to keep recursion shallow."""
        chain = [root]
        while needed := chain[-1].operands[: 1 if chain[-1].name == "choose" else None]:
            deepest = max(needed, key=lambda operand: operand.depth)
            if not isinstance(deepest, Operation) or self.has_value(deepest):
                break
            chain.append(deepest)
        self.values(chain[:0:-1])

    def has_value(self, node: Scalar) -> bool:
        return any(node in scope.values for scope in self.scope.outward())

    def values(self, nodes: Sequence[Scalar]) -> list[ir.Value]:
        return [self.value(node) for node in nodes]

    def result(self, value: ir.Value, type: dtype, bounds: tuple[int, int] | None = None) -> Result:
        node = Result(type, bounds)
        self.scope.values[node] = value
        return node

    def load(self, buffer: Buffer, indices: Sequence[Scalar]) -> Scalar:
        self.require_kernel(f"a read of `{buffer.name}`")
        place = id(buffer), *map(id, indices)
        for scope in self.scope.outward():
            if place in scope.loads:
                return scope.loads[place]
        limits.OPS.check(next(self._loads), user_line)
        node = self.scope.loads[place] = Load(buffer, indices)
        self.defer(node)
        return node

    def defer(self, node: Scalar) -> None:
        """The last is settled first, so a conditional expression gets to guard the loads in it."""
        if self.kernel is not None:
            self.scope.waiting[id(node)] = node

    def settle(self) -> None:
        scopes = [scope for scope in self.scope.outward() if scope.waiting]
        for scope in scopes:
            self.within(scope, functools.partial(self.values, list(scope.waiting.values())[::-1]))
        for scope in scopes:
            scope.waiting.clear()
            scope.loads.clear()

    # Scopes

    def open(self, kind: Kind, block: ir.Block) -> Scope:
        self.scope = Scope(kind, block, self.scope, next(self.clock), self.scope.depth + 1)
        limits.BLOCK_DEPTH.check(self.scope.depth, user_line)
        return self.scope

    def close(self, scope: Scope, terminator: str, operands: Sequence[ir.Value] = ()) -> None:
        if scope.kind is not Kind.CHOICE:
            self.settle()
        while self.scope is not scope:
            assert self.scope.kind is Kind.REMAINDER
            self.close(self.scope, "scf.yield")
        self.create(terminator, operands).location = scope.block.owner.location
        scope.is_open = False
        self.scope = scope.parent or scope

    def enclosing(self, *kinds: Kind) -> Scope | None:
        return next((scope for scope in self.scope.outward() if scope.kind in kinds), None)

    def is_on_some_threads(self) -> bool:
        """Whether this is within a branch on the thread's number."""
        conditions = (scope.condition for scope in self.scope.outward() if scope.condition is not None)
        thread = self.kernel.thread if self.kernel else None
        return any(leaf is thread for condition in conditions for leaf in leaves(condition))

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

    def on_host(self, build: Callable[[], Any]) -> Any:
        return self.within(self.program, build)

    def require_kernel(self, what: str) -> Kernel:
        if self.kernel is None:
            raise error(
                f"{what} must be inside `with T.Kernel(...)`; move it there, or check its indentation"
            )
        return self.kernel

    def require_block(self, what: str) -> Kernel:
        """Checks that the whole block is here."""
        if self.enclosing(Kind.PARALLEL):
            raise error(
                f"{what} involves the whole block, so it cannot be inside a T.Parallel loop; "
                "move it out, or use T.serial"
            )
        return self.require_kernel(what)


def _attribute(value: Any) -> ir.Attribute:
    if value is True:
        return ir.UnitAttr.get()
    if isinstance(value, int):
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
    return ir.StringAttr.get(value) if isinstance(value, str) else value
