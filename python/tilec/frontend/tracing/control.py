"""Traces run-time branches, conditional expressions, loops, `break` and `continue` into ops."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from tilec._mlir import ir
from tilec.errors import CompileError
from tilec.frontend.expressions import arithmetic, checks, conversions, lifting, ranges
from tilec.frontend.expressions.values import (
    BOOL,
    INT32,
    INT64,
    Reference,
    Scalar,
    Value,
    Vector,
    integer_range,
)
from tilec.frontend.source import error, user_line
from tilec.frontend.tracing.buffers import Buffer, allocate
from tilec.frontend.tracing.builder import Flag, Kind, Scope
from tilec.frontend.tracing.tracer import current, current_if_any
from tilec.ir import scalars
from tilec.ir.buffers import LOCAL
from tilec.ir.walk import walk


class Branch:
    """An `if`. Run an arm if its `enter` method returns true, and `close` after both."""

    def __init__(self, condition: Any, is_folded: bool = True) -> None:
        test = conversions.truth(condition)
        self._condition = test if is_folded else lifting.scalar(test)
        self._arm: Scope | None = None
        self._jumps = _jumps_so_far()

    def enter_then(self) -> bool:
        if isinstance(self._condition, bool):
            return self._condition
        self._arm = _open_branch(self._condition, Kind.BRANCH)
        return True

    def enter_else(self) -> bool:
        if self._arm is None:
            return not self._condition
        tracer = current()
        tracer.close(self._arm, "scf.yield")
        first, self._arm = (
            self._arm,
            tracer.open(Kind.BRANCH, self._arm.block.owner.regions[1].blocks.append()),
        )
        self._arm.condition, self._arm.other_arm = self._condition, first
        return True

    def close(self) -> None:
        if self._arm is not None:
            current().close(self._arm, "scf.yield")
            if _jumps_so_far() != self._jumps:
                _skip_rest_if_jumped()


class Choice:
    """A `with T.If`, whose arms are `with` blocks. Python cannot skip one, so both are always traced."""

    def __init__(self, condition: Any) -> None:
        self._branch = Branch(condition, is_folded=False)
        self._arms = 0
        self._effects = current().effects
        self.is_in_arm = False

    @contextlib.contextmanager
    def arm(self, number: int) -> Iterator[None]:
        self._check_only_arms()
        if number != self._arms:
            raise error("a T.If has one T.Then, and then at most one T.Else")
        (self._branch.enter_then, self._branch.enter_else)[number]()
        self.is_in_arm = True
        yield
        self.is_in_arm, self._arms, self._effects = False, number + 1, current().effects

    def close(self) -> None:
        self._check_only_arms()
        self._branch.close()

    def _check_only_arms(self) -> None:
        if current().effects != self._effects:
            raise error("the statements of a T.If must be inside its `with T.Then():` or `with T.Else():`")


def _open_branch(condition: Scalar, kind: Kind) -> Scope:
    tracer = current()
    op = tracer.effect("scf.if", [tracer.value(condition)], regions=2)
    scope = tracer.open(kind, op.regions[0].blocks.append())
    scope.condition = condition
    return scope


@contextlib.contextmanager
def when(condition: Any) -> Iterator[None]:
    """Runs the body under a condition, for operations that are written in terms of others."""
    test = conversions.truth(condition)
    scope = None if test is True else _open_branch(lifting.scalar(test), Kind.BRANCH)
    yield
    if scope is not None:
        current().close(scope, "scf.yield")


def check(condition: Any, message: Callable[[], Any]) -> None:
    """`assert`, which fires while tracing if it can, and otherwise stops the kernel."""
    test, tracer = conversions.truth(condition), current()
    if test is False:
        raise AssertionError(message())
    if test is not True and not tracer.signature.is_probing:
        tracer.effect("tile.assert", [tracer.value(test)], [], {"message": str(message())})


def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional expression whose sides' loads happen only if they are chosen."""
    choice = arithmetic.select(condition, if_true, if_false, "choose")
    if tracer := current_if_any():
        for lane in choice.lanes if isinstance(choice, Vector) else [choice]:
            tracer.defer(lane)
    return choice


def conditional(condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """`if_true() if condition else if_false()`."""
    test = conversions.truth(condition)
    if isinstance(test, bool):
        return if_true() if test else if_false()
    tracer = current()
    outer, tracer.is_in_operator = tracer.is_in_operator, True
    sides = evaluate_sides(test, if_true, if_false)
    tracer.is_in_operator = outer
    return _choose_alike(test, *sides)


def evaluate_sides(
    condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]
) -> tuple[Any, Any]:
    """The two sides of a conditional expression, whose effects happen only if they are chosen."""
    tracer = current_if_any()
    if tracer is None or tracer.kernel is None:
        return if_true(), if_false()
    test = lifting.scalar(conversions.truth(condition))
    tracer.value(test)
    (a, a_scope), (b, b_scope) = _guarded(test, if_true), _guarded(~test, if_false)
    # Only now, so that an effect in one side does not settle the other side's loads unguarded.
    tracer.scope.waiting |= a_scope.waiting | b_scope.waiting
    return a, b


def _guarded(test: Scalar, side: Callable[[], Any]) -> tuple[Any, Scope]:
    """Evaluates `side` in a branch. Without effects it stays an expression, and the branch is erased."""
    tracer = current()
    op = tracer.create("scf.if", [tracer.value(test)], regions=2)
    tracer.erasable.append(op)
    outer, effects = tracer.scope, tracer.effects
    scope = tracer.open(Kind.CHOICE, op.regions[0].blocks.append())
    value = side()
    if tracer.effects != effects:
        value = _export(value, outer)
        tracer.settle()
    tracer.close(scope, "scf.yield")
    return value, scope


def _export(value: Any, outer: Scope) -> Any:
    """Passes a value out of the open branch through a variable of the scope around it."""
    if isinstance(value, tuple):
        return tuple(_export(item, outer) for item in value)
    if not isinstance(value, Value):
        return value

    if isinstance(value, Scalar) and (promoted := conversions.unwrapped(value)) is not value:
        return conversions.wrapped(_export(promoted, outer), value.dtype)

    def declare() -> Reference:
        variable = Reference(allocate(Buffer((), value.dtype, LOCAL, "chosen")))
        variable.store(0)
        return variable

    variable = current().within(outer, declare)
    variable.store(value)
    return variable


def _choose_alike(test: Scalar, a: Any, b: Any) -> Any:
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return tuple(_choose_alike(test, x, y) for x, y in zip(a, b, strict=True))
    for side in (a, b):
        if not isinstance(side, Value) and not lifting.is_number(side):
            raise error(f"a run-time condition can choose only between scalars, but one side is {side!r}")
    return choose(test, a, b)


# Loops


class Loop:
    """What `T.serial` and its relatives return: a way to open a loop and name its variables.

    It follows `for ... in` in traced code, or `with` in any function.
    """

    def __init__(self, opener: Callable[[], contextlib.AbstractContextManager[Any]]) -> None:
        self.open = opener

    def __enter__(self) -> Any:
        self._opened = self.open()
        return self._opened.__enter__()

    def __exit__(self, *problem: Any) -> bool | None:
        return self._opened.__exit__(*problem)

    def __iter__(self) -> Iterator[Any]:
        raise error(
            "this loop can only follow `for ... in` in the body of a kernel or a @T.macro; "
            "Python functions that a kernel calls are not traced unless they are macros, "
            "so there write `with T.serial(n) as i:`"
        )


@contextlib.contextmanager
def _body(op: ir.Operation, kind: Kind, limits: Sequence[tuple[Scalar, Scalar]]) -> Iterator[list[Any]]:
    """Opens the body of a loop op, whose variables each run from a start to before a stop."""
    tracer = current()
    types = [tracer.scalar_type(start.dtype) for start, _ in limits]
    block = op.regions[0].blocks.append(*types, arg_locs=[op.location] * len(types))
    scope = tracer.open(kind, block)
    variables = []
    for argument, (start, stop) in zip(block.arguments, limits, strict=True):
        least = ranges.bounds(start)[0]
        variable = tracer.result(argument, start.dtype, (least, max(least, ranges.bounds(stop)[1] - 1)))
        variable.start = start
        variables.append(variable)
    yield variables
    tracer.close(scope, "scf.yield" if op.name == "scf.for" else "tile.yield")
    if "break" in scope.flags:
        _run_unless(scope.flags["break"], block)


@contextlib.contextmanager
def serial(start: Any, stop: Any, step: Any = 1, hint: str | None = None) -> Iterator[Any]:
    """`hint` is the name of a unit attribute for the loop."""
    tracer = current()
    limits = [checks.integer(limit, "a loop bound") for limit in (start, stop, step)]
    type = INT64 if any(limit.dtype == INT64 for limit in limits) else INT32
    start, stop, step = (conversions.cast(limit, type) for limit in limits)
    if ranges.bounds(step) == (0, 0):
        raise error("the step of a loop cannot be zero")
    if ranges.bounds(step) != (1, 1) or ranges.may_overflow(start) or ranges.may_overflow(stop):
        trips = _trip_count(start, stop, step)
        with serial(conversions.cast(0, type), trips, hint=hint) as trip:
            # If there is no trip, a `start` such as -1 must not make the body's indices count from the end.
            yield _stepped(start + trip * step, start, stop, step) if ranges.bounds(trips)[1] > 0 else trip
        return
    op = tracer.effect(
        "scf.for", tracer.values([start, stop, step]), [], {hint: True} if hint else {}, regions=1
    )
    with _body(op, Kind.LOOP, [(start, stop)]) as (variable,):
        yield variable


def _stepped(value: Scalar, start: Scalar, stop: Scalar, step: Scalar) -> Scalar:
    """A loop's `value` as a counter of its own, if it is known to stay between the bounds."""
    if ranges.may_overflow(start) or ranges.may_overflow(stop) or ranges.is_always_negative(start):
        return value
    least, greatest = ranges.bounds(step)
    if least < 0 <= greatest:
        return value
    low, high = (start, stop - 1) if least >= 0 else (stop + 1, start)
    limits = ranges.bounds(low)[0], ranges.bounds(high)[1]
    counter = current().result(current().value(value), value.dtype, limits)
    counter.start = low
    return counter


def _trip_count(start: Scalar, stop: Scalar, step: Any) -> Any:
    """Counting the trips gives any step the one form that `scf.for` has, in which nothing overflows."""
    least, greatest = ranges.bounds(step)
    sign = 1 if least >= 0 else -1 if greatest < 0 else arithmetic.select(step < 0, -1, 1)
    distance = arithmetic.difference(stop, start) * sign
    return arithmetic.ceildiv(distance, arithmetic.maximum(step * sign, 1))


@contextlib.contextmanager
def nest(extents: Sequence[Any], hint: str | None = None) -> Iterator[list[Any]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(serial(0, extent, hint=hint)) for extent in extents]


@contextlib.contextmanager
def parallel(extents: Sequence[Any]) -> Iterator[list[Any]]:
    tracer = current()
    tracer.require_kernel("T.Parallel")
    stops = [arithmetic.saturated(_word(extent, "an extent of T.Parallel")) for extent in extents or [1]]
    if any(ranges.bounds(stop)[1] <= 0 for stop in stops):
        with nest(extents) as variables:
            yield variables
        return
    op = tracer.effect("tile.parallel", tracer.values(stops), regions=1)
    with _body(op, Kind.PARALLEL, [(lifting.scalar(0), stop) for stop in stops]) as variables:
        yield variables[: len(extents)]


@contextlib.contextmanager
def pipeline(start: Any, stop: Any, stages: int, schedule: Mapping[str, ir.Attribute]) -> Iterator[Any]:
    tracer = current()
    tracer.require_block("T.Pipelined")
    start, stop = _word(start, "a loop bound"), _word(stop, "a loop bound")
    if not all(ranges.is_within(conversions.exact(each), *integer_range(INT32)) for each in (start, stop)):
        trips = arithmetic.saturated(lifting.scalar(_trip_count(start, stop, 1)))
        with pipeline(0, trips, stages, schedule) as trip:
            yield start + trip
        return
    start, stop = conversions.cast(start, INT32), conversions.cast(stop, INT32)
    op = tracer.effect(
        "tile.pipeline", tracer.values([start, stop]), [], {"stages": stages, **schedule}, regions=1
    )
    with _body(op, Kind.LOOP, [(start, stop)]) as (variable,):
        yield variable


def _word(value: Any, what: str) -> Scalar:
    number = checks.integer(value, what)
    if ranges.bounds(number)[0] >= 2**31:
        raise error(f"{what} must fit in 32 bits, but is {value}")
    return number


@contextlib.contextmanager
def while_loop(condition: Callable[[], Any]) -> Iterator[bool]:
    """Gives False if the condition is known to be false, so that the body need not be traced."""
    tracer = current()
    tracer.require_kernel("`while`")
    op = tracer.effect("scf.while", regions=2)
    header = tracer.open(Kind.LOOP, op.regions[0].blocks.append())
    test, where = conversions.truth(condition()), user_line()
    tracer.close(header, "scf.condition", [tracer.value(lifting.scalar(test))])
    body = tracer.open(Kind.LOOP, op.regions[1].blocks.append())
    body.opened = header.opened
    yield test is not False
    tracer.close(body, "scf.yield")
    if "break" in body.flags:
        _run_unless(body.flags["break"], header.block)
    elif test is True and not any(walk(op, "tile.exit")):
        raise CompileError(
            "`while` needs a run-time condition or a `break`, but this one is true while tracing, "
            "so it would never end; keep what changes in a T.alloc_var",
            where,
        )


# `break` and `continue`
#
# Both set the loop's `continue` flag, which is cleared at the start of each iteration, and what follows them
# runs only if it is clear. `break` also sets a flag that turns off all the later iterations.


def jump(statement: str) -> None:
    tracer = current()
    loop = tracer.enclosing(Kind.LOOP, Kind.PARALLEL, Kind.KERNEL, Kind.CHOICE)
    if loop is None or loop.kind in (Kind.KERNEL, Kind.CHOICE) or tracer.kernel is None:
        raise error(f"`{statement}` must be in a loop inside a kernel")
    if loop.kind is Kind.PARALLEL and statement == "break":
        raise error("the iterations of T.Parallel have no order, so it cannot have a `break`; use T.serial")
    for name in dict.fromkeys((statement, "continue")):
        if name not in loop.flags:
            loop.flags[name] = _new_flag(name, loop)
        loop.flags[name].variable.store(True)
    loop.jumps += 1
    _skip_rest_if_jumped()


def _new_flag(name: str, loop: Scope) -> Flag:
    tracer = current()
    at = (
        ir.InsertionPoint(loop.block.owner)
        if name == "break"
        else ir.InsertionPoint.at_block_begin(loop.block)
    )
    flag = allocate(Buffer((), BOOL, LOCAL, name), at)
    flag.home = loop
    tracer.create("tile.store", [tracer.value(lifting.scalar(False)), flag.value], at=at)
    return Flag(Reference(flag), flag.value)


def _jumps_so_far() -> int:
    loop = current().enclosing(Kind.LOOP, Kind.PARALLEL)
    return loop.jumps if loop else 0


def _skip_rest_if_jumped() -> None:
    loop = current().enclosing(Kind.LOOP, Kind.PARALLEL)
    assert loop is not None
    rest = _open_branch(~loop.flags["continue"].variable.load(), Kind.REMAINDER)
    current().erasable.append(rest.block.owner.operation)


def _run_unless(flag: Flag, block: ir.Block) -> None:
    """Puts a finished block's ops under a test of `flag`. A `while` condition is false if it is set."""
    tracer = current()
    *ops, terminator = block.operations
    bit = tracer.scalar_type(BOOL)
    results = list(terminator.operands)
    with ir.InsertionPoint(terminator), terminator.location:
        is_set = ir.Operation.create("tile.load", [bit], [flag.buffer]).result
        is_clear = ir.Operation.create("arith.xori", [bit], [is_set, scalars.constant(1, bit)]).result
        branch = ir.Operation.create("scf.if", [bit] * len(results), [is_clear], regions=2)
    with ir.InsertionPoint(branch.regions[0].blocks.append()), terminator.location:
        end = ir.Operation.create("scf.yield", [], results)
    for op in ops:
        op.move_before(end)
    if results:
        with ir.InsertionPoint(branch.regions[1].blocks.append()), terminator.location:
            ir.Operation.create("scf.yield", [], [scalars.constant(0, bit)])
        terminator.operands[0] = branch.result
