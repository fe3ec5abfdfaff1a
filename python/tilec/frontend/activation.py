"""What rewritten code calls: the meaning of names and statements in a kernel."""

from __future__ import annotations

import bisect
import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tilec.errors import CompileError, SourceLine
from tilec.frontend.expressions import arithmetic
from tilec.frontend.expressions.values import (
    BOOL,
    INT32,
    Constant,
    Load,
    Operation,
    Reference,
    Result,
    Scalar,
    Value,
    Vector,
)
from tilec.frontend.source import error, user_line
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer, Pointer, Region
from tilec.frontend.tracing.builder import Kind, Scope
from tilec.frontend.tracing.kernels import Kernel
from tilec.frontend.tracing.tracer import current
from tilec.ir.walk import bottom_up

_LOOPS = (Kind.LOOP, Kind.PARALLEL)
_IN_KERNEL = Buffer, Pointer, Region, Value
_CONTROL = (*_LOOPS, Kind.BRANCH, Kind.REMAINDER, Kind.CHOICE)


@dataclass
class _Binding:
    value: Any
    scope: Scope
    line: SourceLine
    #: The tracer's clock when the name was bound, and each time that it was read.
    bound: int
    reads: list[int] = field(default_factory=list)
    #: It replaced a value that would still be visible if its block did not run.
    is_rebinding: bool = False


@dataclass(frozen=True)
class Unevaluated:
    """What `T.meta_var` returns: a name that it is assigned to repeats its loads at every use."""

    expression: Scalar


@dataclass(frozen=True)
class Deferred:
    """The argument of `T.While` in traced code, which is evaluated in the loop."""

    evaluate: Callable[[], Any]


class Activation:
    """One run of a rewritten function.

    Python runs each block once, whatever the kernel will do. That is sound only while no Python state passes
    out of a run-time block or around a loop, so this class refuses each way in which a name could carry it.
    """

    def __init__(self, is_macro: bool) -> None:
        self._tracer = current()
        self._is_macro = is_macro
        self._entry = self._tracer.scope
        self._bindings: dict[str, _Binding] = {}

    # Names

    def read(self, name: str, value: Any) -> Any:
        binding = self._bindings.get(name)
        if binding is not None:
            binding.reads.append(next(self._tracer.clock))
            if not binding.scope.is_open:
                self._check_survives(name, binding)
        if isinstance(value, Unevaluated):
            return reloaded(value.expression)
        if isinstance(value, Load):
            value.is_by_name = True
        return value.load() if isinstance(value, Reference) else value

    def _check_survives(self, name: str, binding: _Binding) -> None:
        for scope in binding.scope.outward():
            if scope.is_open or self._tracer.signature.is_probing:
                return
            is_run_time = isinstance(binding.value, (Value, Buffer, Region))
            is_certain = scope.kind is Kind.KERNEL or (scope.kind in _LOOPS and not binding.is_rebinding)
            if is_run_time or not is_certain:
                remedy = (
                    "store it in a tensor" if scope.kind is Kind.KERNEL else "make it a T.alloc_var before it"
                )
                raise error(
                    f"`{name}` was last assigned on line {binding.line.line}, "
                    f"inside {scope.kind.value} that has ended; to pass a value out of it, {remedy}"
                )

    def assign(self, name: str, value: Any) -> Any:
        old = self._bindings.get(name)
        is_variable = old is not None and isinstance(old.value, Reference) and old.scope.is_open
        is_new_variable = isinstance(value, Reference) and not value.is_claimed
        if old and is_variable and not is_new_variable and not isinstance(value, (Buffer, Region)):
            old.value.store(value)
            return old.value
        return self.define(name, value)

    def define(self, name: str, value: Any) -> Any:
        """Binds `name` afresh, even if it is a variable."""
        tracer, old = self._tracer, self._bindings.get(name)
        value = self._snapshot(name, value)
        is_rebinding = old is not None and (old.is_rebinding or old.value is not value)
        new = _Binding(value, tracer.scope, user_line(), next(tracer.clock), [], is_rebinding)
        if old is not None and old.value is not value:
            _check_not_carried(name, old, new)
        self._bindings[name] = new
        return value

    def _snapshot(self, name: str, value: Any) -> Any:
        if isinstance(value, Reference):
            if not value.is_claimed:
                value.is_claimed = True
                value.buffer.rename(name)
                return value
            value = value.load()
        if isinstance(value, Constant):
            return value.value if value.dtype in (INT32, BOOL) else value
        if isinstance(value, Result) and value.name == "?":
            value.name = name
        elif isinstance(value, Buffer):
            value.rename(name)
        elif isinstance(value, (list, tuple)):
            for number, item in enumerate(value):
                if isinstance(item, (Buffer, Reference)):
                    self._snapshot(f"{name}[{number}]", item)
        elif isinstance(value, (Scalar, Vector)) and self._tracer.kernel is not None:
            self._tracer.values(value.lanes if isinstance(value, Vector) else [value])
        return value

    def declare(self, name: str, annotation: Any) -> Any:
        """A bare annotation gives a parameter its type. On any other name it does nothing."""
        old = self._bindings.get(name)
        if old is None:
            raise error(f"`{name}` is not a parameter, so an annotation alone gives it no value")
        return self.define(name, self._tracer.signature.refine(name, old.value, annotation))

    def unpack(self, value: Any, count: int | None) -> Any:
        """Reads every variable on the right of `a, b = ...` before any is assigned."""
        items = [x.load() if isinstance(x, Reference) and x.is_claimed else x for x in value]
        if count not in (None, len(items)):
            raise error(
                f"there are {count} names to assign to, but {len(items)} values; "
                "a loop or a grid gives one for each of its dimensions"
            )
        return items

    # Python objects

    def target(self, owner: Any, name: str | None) -> Any:
        """What to assign to in `owner[...] = ` and `owner.field = `."""
        return owner if isinstance(owner, _IN_KERNEL) else _PythonTarget(self, owner, name)

    def mutated(self, value: Any, name: str | None) -> Any:
        if isinstance(value, (list, dict, set)):
            self.check_change(name)
        return value

    def check_change(self, name: str | None) -> None:
        binding = self._bindings.get(name or "")
        block = self._tracer.enclosing(*_CONTROL)
        if block is not None and (binding is None or binding.bound < block.opened):
            raise error(
                f"`{name}` is a Python object, so changing it inside {block.kind.value} would happen once, "
                "while tracing, whatever the kernel does; use a T.alloc_var or a T.alloc_local"
            )

    # Statements

    branch = control.Branch

    def loop_function(self, function: Any) -> Any:
        return _range if function is range else function

    def loop(self, source: Any) -> _Iteration:
        if isinstance(source, range):
            source = _range(source.start, source.stop, source.step)
        if isinstance(source, control.Loop):
            return _Iteration(_once(source))
        if isinstance(source, Kernel):
            raise error("T.Kernel is not a loop; write `with T.Kernel(blocks) as block:`")
        if not isinstance(source, Iterable):
            raise error(
                f"`for` needs range, a loop such as T.serial, or a Python sequence, but got {source!r}"
            )
        return _Iteration(_counted(source), unrolled_in=self._tracer.scope)

    def while_loop(self, condition: Callable[[], Any]) -> _Iteration:
        return _Iteration(_once_if(control.while_loop(condition)))

    def returns(self, value: Any) -> bool:
        """Whether Python should return. In a run-time block of a kernel, only the thread does."""
        tracer = self._tracer
        block = _control_since(self._entry)
        if block is None:
            if not self._is_macro:
                tracer.signature.set_results(value)
            return True
        if self._is_macro or value is not None or tracer.kernel is None or tracer.enclosing(Kind.PARALLEL):
            raise error(
                f"this `return` cannot be inside {block.kind.value}; assign to a T.alloc_var, "
                "and return later"
            )
        if any(scope.kind in _CONTROL for scope in (tracer.enclosing(Kind.KERNEL) or block).outward()):
            raise error("`return` cannot leave a kernel that is launched under run-time control")
        tracer.effect("tile.exit")
        tracer.early_return = user_line()
        return False

    check = staticmethod(control.check)

    def raises(self) -> bool:
        """Whether Python should carry out the `raise`.

        A probe leaves a check on a `T.const` to the real trace.
        """
        block = _control_since(self._entry)
        if block is None or block.kind in _LOOPS:
            return True
        if self._tracer.signature.is_probing:
            return False
        raise error(f"`raise` happens while tracing, so it cannot be inside {block.kind.value}; use `assert`")

    def discard(self, value: Any) -> None:
        if isinstance(value, control.Loop):
            raise error("this loop does nothing unless it follows `for ... in`")
        if isinstance(value, Kernel):
            raise error("T.Kernel does nothing unless it follows `with`")

    # Expressions

    conditional = staticmethod(control.conditional)
    negate = staticmethod(arithmetic.logical_not)

    def both(self, left: Any, right: Callable[[], Any]) -> Any:
        is_bit = isinstance(left, Value) and left.dtype == BOOL
        return control.conditional(left, right, lambda: False if is_bit else left)

    def either(self, left: Any, right: Callable[[], Any]) -> Any:
        is_bit = isinstance(left, Value) and left.dtype == BOOL
        return control.conditional(left, lambda: True if is_bit else left, right)

    def chain(self, left: Any, compare: Callable[..., Any], operand: Callable[[], Any], *links: Any) -> Any:
        right = operand()
        result = compare(left, right)
        return self.both(result, lambda: self.chain(right, *links)) if links else result

    def guarded_call(self, function: Callable[..., Any], condition: Any, *sides: Callable[[], Any]) -> Any:
        """`T.if_then_else`, which evaluates only one side. Another function of that name is just called."""
        if _is_ours(function):
            return function(condition, *control.evaluate_sides(condition, *sides))
        return function(condition, *(side() for side in sides))

    def deferred_call(self, function: Callable[..., Any], argument: Callable[[], Any]) -> Any:
        """`T.While`, which evaluates its condition itself. Another function of that name is just called."""
        return function(Deferred(argument) if _is_ours(function) else argument())

    def extremum(self, function: Any) -> Any:
        """Lets Python's `min` and `max` take run-time values."""

        def apply(*arguments: Any, **options: Any) -> Any:
            if options or len(arguments) < 2 or not any(isinstance(x, Value) for x in arguments):
                return function(*arguments, **options)
            return functools.reduce(arithmetic.minimum if function is min else arithmetic.maximum, arguments)

        return apply if function in (min, max) else function


def _check_not_carried(name: str, old: _Binding, new: _Binding) -> None:
    """Refuses an assignment that looks meant for a read that came before it in a run-time loop.

    It only reuses a name if a scalar takes that of a buffer or the reverse, or if those reads are in the
    other arm of a branch and this arm uses its own value.
    """
    values = old.value, new.value
    if any(isinstance(x, (Buffer, Region)) for x in values) and any(isinstance(x, Value) for x in values):
        return
    starts = [each.opened for each in new.scope.outward() if each.kind in _LOOPS and each.opened > old.bound]
    if not starts or not (reads := old.reads[bisect.bisect(old.reads, min(starts)) :]):
        return

    def refuse_unless(is_harmless: object) -> None:
        if not is_harmless:
            raise CompileError(
                f"`{name}` is read and then assigned in a run-time loop, but a plain name cannot carry a "
                "value to the next iteration; make it a T.alloc_var, or use a new name",
                new.line,
            )

    arms = [range(each.other_arm.opened, each.opened) for each in new.scope.outward() if each.other_arm]
    refuse_unless(all(any(time in arm for arm in arms) for time in reads))
    new.scope.checks.append(lambda: refuse_unless(new.reads))


def _is_ours(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("tilec.")


def _control_since(start: Scope) -> Scope | None:
    """The innermost run-time block that has opened since `start` was the innermost."""
    block = current().enclosing(*_CONTROL)
    return block if block is not None and block.opened > start.opened else None


def _range(*limits: Any) -> control.Loop:
    if not 1 <= len(limits) <= 3:
        raise error(f"range takes 1 to 3 arguments, but got {len(limits)}")
    return control.Loop(lambda: control.serial(*((0, *limits) if len(limits) == 1 else limits)))


def _once(loop: control.Loop) -> Iterator[Any]:
    with loop.open() as variables:
        yield variables


def _once_if(loop: contextlib.AbstractContextManager[bool]) -> Iterator[None]:
    with loop as may_run:
        if may_run:
            yield


def _counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        current().count_python_step()
        yield item


def reloaded(root: Scalar) -> Scalar:
    """The same expression, with its loads made again."""
    fresh: dict[Scalar, Scalar] = {}
    for node in bottom_up(root, lambda node: node.operands):
        operands = [fresh[operand] for operand in node.operands]
        if isinstance(node, Load):
            fresh[node] = node.buffer.read(operands)
        elif not isinstance(node, Operation):
            fresh[node] = node
        elif node.name == "choose":
            fresh[node] = control.choose(*operands)
        else:
            fresh[node] = Operation(node.name, node.dtype, *operands)
    return fresh[root]


@dataclass
class _Iteration:
    items: Iterator[Any]
    #: The scope of a loop over a Python sequence, which Python itself repeats.
    unrolled_in: Scope | None = None

    def __iter__(self) -> Iterator[Any]:
        return self.items

    def jump(self, statement: str) -> bool:
        """Whether Python should carry out the `break` or `continue`."""
        if self.unrolled_in is None:
            control.jump(statement)
        elif _control_since(self.unrolled_in):
            raise error(
                "a loop over a Python sequence is unrolled, "
                f"so its `{statement}` cannot depend on a run-time value"
            )
        return self.unrolled_in is not None


class _PythonTarget:
    """Stands for a Python object that is assigned into.

    A variable that it holds is stored to, not replaced.
    """

    def __init__(self, activation: Activation, owner: Any, name: str | None) -> None:
        object.__setattr__(self, "_tilec_state", (activation, owner, name))

    def __getitem__(self, key: Any) -> Any:
        return self._tilec_state[1][key]

    def __getattr__(self, field: str) -> Any:
        return getattr(self._tilec_state[1], field)

    def __setitem__(self, key: Any, value: Any) -> None:
        owner = self._tilec_state[1]
        old = owner.get(key) if isinstance(owner, dict) else owner[key]
        self._tilec_set(old, value, lambda: operator.setitem(owner, key, value))

    def __setattr__(self, field: str, value: Any) -> None:
        owner = self._tilec_state[1]
        self._tilec_set(getattr(owner, field, None), value, lambda: setattr(owner, field, value))

    def _tilec_set(self, old: Any, value: Any, replace: Callable[[], None]) -> None:
        activation, _, name = self._tilec_state
        if isinstance(old, Reference):
            old.store(value)
        else:
            activation.check_change(name)
            replace()
