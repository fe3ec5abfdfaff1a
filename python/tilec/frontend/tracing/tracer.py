"""The state of the trace that is running, which `current()` gives, and when its loads are emitted."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tilec import limits
from tilec._mlir import ir
from tilec.dtypes import dtype
from tilec.errors import SourceLine
from tilec.frontend.expressions.values import Constant, Load, Result, Scalar, Storage, Symbol, leaves
from tilec.frontend.source import error, user_line
from tilec.frontend.tracing.builder import Builder, Kind, Scope
from tilec.frontend.tracing.emission import Emitter

if TYPE_CHECKING:  # Both are built on the tracer, which only holds them.
    from tilec.frontend.tracing.kernels import Kernel
    from tilec.frontend.tracing.signature import Signature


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


class Tracer(Builder):
    """A builder that also knows the program's signature, the open kernel and the pending loads.

    A load is put off until its value is needed, so that a condition can still guard it, and so that
    `A[i, j]` costs nothing when it only names a place. Whatever could change memory first settles all
    the loads that are waiting, and `erase_unused` drops those that nothing came to use.
    """

    def __init__(self, block: ir.Block, signature: Signature) -> None:
        super().__init__(block)
        self.signature = signature
        self.kernel: Kernel | None = None
        #: How many effects there have been.
        self.effects = 0
        #: Whether this is a side of `and`, `or` or `if ... else` that a run-time value guards.
        self.is_in_operator = False
        #: The line of a `return` that ended some threads.
        self.early_return: SourceLine | None = None
        #: The open `T.If` blocks, innermost last.
        self.choices: list[Any] = []
        #: How many macros are being traced, each within the one before.
        self.macro_depth = 0
        self._loads, self._python_steps = itertools.count(1), itertools.count(1)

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

    def effect(self, name: str, *arguments: Any, **options: Any) -> ir.Operation:
        """Creates an op that changes something, or holds ops that may."""
        self.effects += 1
        self.settle()
        return self.create(name, *arguments, **options)

    # Expressions

    @property
    def _emitter(self) -> Emitter:
        return Emitter(self, self.signature.symbol)

    def value(self, node: Scalar) -> ir.Value:
        """The IR value of an expression at this point."""
        return self._emitter.value(node)

    def values(self, nodes: Sequence[Scalar]) -> list[ir.Value]:
        return self._emitter.values(nodes)

    def result(self, value: ir.Value, type: dtype, bounds: tuple[int, int] | None = None) -> Result:
        node = Result(type, bounds)
        self.scope.values[node] = value
        return node

    def load(self, buffer: Storage, indices: Sequence[Scalar]) -> Scalar:
        self.require_kernel(f"a read of `{buffer.name}`")
        place = id(buffer), *map(id, indices)
        for scope in self.scope.outward():
            if place in scope.loads:
                scope.loads[place].is_by_name = False
                return scope.loads[place]
        limits.OPS.check(next(self._loads), user_line)
        node = self.scope.loads[place] = Load(buffer, indices)
        self.defer(node)
        return node

    def defer(self, node: Scalar) -> None:
        """Puts `node` off until `settle`. That emits the latest first, so a conditional guards its loads."""
        if self.kernel is not None:
            self.scope.waiting[id(node)] = node

    def settle(self) -> None:
        """Emits every deferred load and conditional, before something changes memory."""
        scopes = [scope for scope in self.scope.outward() if scope.waiting]
        for scope in scopes:
            self.within(scope, functools.partial(self.values, list(scope.waiting.values())[::-1]))
        for scope in scopes:
            scope.waiting.clear()
            scope.loads.clear()

    # Scopes

    def close(self, scope: Scope, terminator: str, operands: Sequence[ir.Value] = ()) -> None:
        if scope.kind is not Kind.CHOICE:
            self.settle()
        super().close(scope, terminator, operands)

    def is_on_some_threads(self) -> bool:
        """Whether this is within a branch on the thread's number."""
        conditions = (scope.condition for scope in self.scope.outward() if scope.condition is not None)
        thread = self.kernel.thread if self.kernel else None
        return any(leaf is thread for condition in conditions for leaf in leaves(condition))

    def is_known_on_host(self, node: Scalar) -> bool:
        return all(isinstance(x, (Constant, Symbol)) or x in self.program.values for x in leaves(node))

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
