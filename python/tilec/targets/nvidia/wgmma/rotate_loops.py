"""Overlaps a loop's last gemms with the next iteration's other work.

A body that multiplies, works on the product, and multiplies again leaves the tensor cores idle in the middle.
Delaying its tail by one iteration gives them something to do:

    for k:  head(k); middle(k); tail(k)      becomes      head(0); middle(0)
                                                          for k from 1:  head(k); tail(k - 1); middle(k)
                                                          tail(last)

The statements of the middle that have to wait for the tail go to its end. With several warpgroups, the
rotated loop is also marked for ping-pong scheduling. Rotation is right if:

1. The tail does not depend on the next head, nor that on it. They use different slots of a ring.
2. The producer can fill the next head's slots while the tail's are still held.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir, native
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import Access, accesses, holds_ordered, is_ordered
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_async_gemm
from tilec.analysis.pressure import Pressure
from tilec.analysis.views import accessors
from tilec.ir import build
from tilec.ir.buffers import LOCAL
from tilec.ir.scalars import i32
from tilec.ir.walk import (
    block_of,
    body,
    bottom_up,
    enclosing,
    following,
    integer_attribute,
    is_defined_in,
    producer,
    statement_in,
    statements,
    thread_count,
    users,
    walk,
)
from tilec.passes.settings import Settings
from tilec.targets.nvidia.registers import fragment_registers

_AROUND_GEMMS = ("tile.gemm", "tile.receive", "tile.release")


@dataclass(frozen=True)
class _Parts:
    """The body's statements, without those that only compute a value. These are rebuilt where needed."""

    head: list[ir.OpView]
    middle: list[ir.OpView]
    tail: list[ir.OpView]


def rotate_loops(kernel: ir.OpView, settings: Settings) -> None:
    if not settings.options.loop_rotation:
        return
    for loop in reversed(walk(kernel, "tile.pipeline")):
        if (parts := _split(loop)) is not None:
            try:
                _check(loop, parts, settings)
            except Declined as reason:
                build.remark(loop, f"this loop's gemms do not overlap its other work, because {reason}")
                continue
            build.remark(loop, "this loop's last gemm runs during the next step's other work")
            _rotate(loop, parts)


def _is_value(op: ir.OpView) -> bool:
    return not op.regions and native.is_pure(op)


def _split(loop: ir.OpView) -> _Parts | None:
    ops = [op for op in statements(body(loop)) if not _is_value(op)]
    gemms = walk(loop, "tile.gemm")
    if len(gemms) < 2 or not all(gemm in ops and is_async_gemm(gemm) for gemm in gemms):
        return None
    middle = ops.index(gemms[0])
    while middle < len(ops) and ops[middle].name in _AROUND_GEMMS:
        middle += 1
    tail = len(ops)
    while tail > middle and ops[tail - 1].name in _AROUND_GEMMS:
        tail -= 1
    while tail < len(ops) and ops[tail].name == "tile.release":
        tail += 1
    if gemms[-1] not in ops[tail:] or any(gemm in ops[middle:tail] for gemm in gemms):
        return None
    parts = _Parts(ops[:middle], _sink_dependents(ops[middle:tail], ops[tail:]), ops[tail:])
    # Work on the tail's accumulator goes with it, and so runs under the head's gemm.
    while parts.middle and _only_prepares(parts.middle[-1], gemms[-1], parts.head):
        parts.tail.insert(0, parts.middle.pop())
    return parts


def _only_prepares(op: ir.OpView, gemm: ir.OpView, head: list[ir.OpView]) -> bool:
    own = accesses(op)
    is_for_gemm = op.name == "tile.parallel" and all(each.base == gemm.c for each in own if each.writes)
    return is_for_gemm and not _conflict(own, [access for each in head for access in accesses(each)])


def _unringed(ops: list[ir.OpView]) -> list[Access]:
    found = [access for op in ops for access in accesses(op)]
    return [each for each in found if not accessors(each.base, "tile.release")]


def _conflict(first: list[Access], second: list[Access]) -> bool:
    return any(a.conflicts_with(b) for a in first for b in second)


def _used_values(op: ir.OpView) -> list[ir.Value]:
    """The values from outside `op` that it or its regions use."""
    operands = (operand for inner in walk(op) for operand in inner.operands)
    return [value for value in dict.fromkeys(operands) if not is_defined_in(value, op)]


def _sources(op: ir.OpView, loop: ir.OpView) -> list[ir.Value]:
    """The results of other statements of the loop that `op` needs, directly or through computed values."""

    def results_used(user: ir.OpView) -> list[ir.Value]:
        return [each for each in _used_values(user) if producer(each) and is_defined_in(each, loop)]

    def below(value: ir.Value) -> list[ir.Value]:
        return results_used(value.owner) if _is_value(value.owner) else []

    needed = dict.fromkeys(value for used in results_used(op) for value in bottom_up(used, below))
    return [value for value in needed if not _is_value(value.owner)]


def _sink_dependents(middle: list[ir.OpView], tail: list[ir.OpView]) -> list[ir.OpView]:
    early: list[ir.OpView] = []
    late: list[ir.OpView] = []
    for op in middle:
        is_late = _conflict(_unringed([op]), _unringed(tail))
        if late and not is_late:
            is_fixed = holds_ordered(op) or op.name == "tile.receive"
            needs = (value.owner for value in _sources(op, op.parent.opview))
            is_late = is_fixed or any(each in late for each in needs)
            is_late = is_late or _conflict(
                accesses(op), [access for each in late for access in accesses(each)]
            )
        (late if is_late else early).append(op)
    return early + late


def _check(loop: ir.OpView, parts: _Parts, settings: Settings) -> None:
    if "manual" in loop.attributes:
        raise Declined("its author chose the order of its statements")
    if any(map(is_ordered, walk(loop)[1:])):
        raise Declined("its loads do not all come from a producer, or it has effects that keep their order")
    if _conflict(_unringed(parts.head), _unringed(parts.tail)):
        raise Declined("its last gemm shares a buffer with the start of the next step")  # 1
    for release in (op for op in parts.tail if op.name == "tile.release"):
        uses = [op for op in users(release.channel) if statement_in(body(loop), op) is not None]
        # A slot that the head or the middle reads too is held for two steps, and a third has to be loading.
        needed = 2 if all(op in parts.tail for op in uses) else 3
        if len(uses) > 2 or integer_attribute(release.channel.owner, "stages") < needed:
            raise Declined(f"it has fewer than {needed} stages")  # 2

    # The tail's operands stay in their registers throughout the next step.
    held = {access.base for op in parts.tail for access in accesses(op)}
    registers = Pressure(enclosing(loop, "tile.kernel")).peak(loop, held=held)
    if registers > fragment_registers(thread_count(loop)):
        raise Declined(f"its fragments would then take {registers} registers at once")


def _rotate(loop: ir.OpView, parts: _Parts) -> None:
    for op in statements(body(loop)):
        if op.name == "tile.alloc":
            op.move_before(loop)
    head, middle, tail = (
        [op for op in ops if block_of(op) == body(loop)] for ops in (parts.head, parts.middle, parts.tail)
    )
    carried = [
        *dict.fromkeys(value for op in tail for value in _sources(op, loop) if value.owner not in tail)
    ]
    iteration = body(loop).arguments[0]

    def emit(ops: list[ir.OpView], mapping: dict[ir.Value, ir.Value]) -> None:
        for op in ops:
            for value in _used_values(op):
                build.recompute(value, loop, mapping)
            build.clone(op, mapping)

    def step(now: ir.Value, has_predecessor: bool) -> None:
        mapping = {iteration: now}
        emit(head, mapping)
        if has_predecessor:
            finish(arith.subi(now, i32(1)))
        emit(middle, mapping)
        for value, variable in zip(carried, variables, strict=True):
            tile.StoreOp(mapping[value], variable, [])

    def finish(then: ir.Value) -> None:
        loaded = (build.load(variable, []) for variable in variables)
        emit(tail, {iteration: then, **dict(zip(carried, loaded, strict=True))})

    with build.before(loop):
        variables = [build.alloc("carried", [], value.type, LOCAL) for value in carried]
        has_steps = arith.cmpi(arith.CmpIPredicate.slt, loop.start, loop.stop)
        with build.when(has_steps):
            step(loop.start, has_predecessor=False)
            with build.serial(arith.addi(loop.start, i32(1)), loop.stop) as steady:
                step(steady.induction_variable, has_predecessor=True)
            gemms = walk(steady, "tile.gemm")
            gemms[0].ping_pong_wait = gemms[-1].ping_pong_signal = True
        for release in _releases_that_skip(tail, loop):
            release.move_before(loop)
        with build.when(has_steps):
            finish(arith.subi(loop.stop, i32(1)))
    loop.erase()


def _releases_that_skip(tail: list[ir.OpView], loop: ir.OpView) -> list[ir.OpView]:
    """The slots held throughout the loop that the last tail does not read, so that the producer can go on."""
    found = []
    passed = [access for op in tail for access in accesses(op)]
    for op in following(loop):
        if op.name == "tile.release" and not _conflict(accesses(op), passed):
            found.append(op)
        elif walk(op, "tile.receive", "tile.release"):
            break
        passed += accesses(op)
    return found
