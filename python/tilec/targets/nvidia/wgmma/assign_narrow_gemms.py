"""Gives a narrow gemm, and the work on its product, to one warpgroup of the consumer.

Warpgroups that share 64 rows divide the columns, and each reads all of A. With under 64 columns each they
spend longer on that than on multiplying, and they need a barrier to reduce a row. So one does it all:

    s = q @ k                       the first warpgroup:  s = q @ k;  p, r = f(s)
    p, r = f(s)             =>      all:  o = o * r + p @ v
    o = o * r + p @ v

The statements that touch any other accumulator, or what derives from one, stay with all the threads. They get
what they read of the first warpgroup's fragments through shared memory.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec._mlir.dialects import tile
from tilec.analysis.accesses import accesses, holds_ordered, is_collective
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_async_gemm, is_sparse
from tilec.analysis.indices import Indices
from tilec.analysis.pressure import Pressure, registers_of
from tilec.analysis.shared_memory import place
from tilec.analysis.views import accessors, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, SHARED, scope_of, shape_of, storage_bits
from tilec.ir.layouts import STATED
from tilec.ir.partitions import CONSUMER, add_partition, replicas_of, warp_specialize, with_role
from tilec.ir.walk import (
    COUNTED_LOOPS,
    body,
    enclosing,
    in_program_order,
    is_defined_in,
    is_inside,
    preceding,
    thread_count,
    threads_of,
    walk,
)
from tilec.passes.rewiring import redirect, temporary
from tilec.passes.schedule.select_gemms import select_gemms
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import WARP, WARPGROUP
from tilec.targets.nvidia.registers import fragment_registers
from tilec.targets.nvidia.warp.partitions import shows_registers
from tilec.targets.nvidia.wgmma import mma_async
from tilec.targets.nvidia.wgmma.motion import earlier_places, gemms_to_schedule

_WARPS = WARPGROUP // WARP
#: The last hardware barrier, which nothing else in a kernel with a producer takes.
_BARRIER = 15
_BARRIER_CYCLES = 60
#: What each operation on a thread's element loses when no other warp hides its latency.
_EXPOSED_CYCLES = 0.5


def assign_narrow_gemms(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that only the operands of gemms have layouts."""
    consumer = with_role(kernel, CONSUMER)
    if not gemms_to_schedule(kernel, settings) or consumer is None or replicas_of(consumer) > 1:
        return
    if not (narrow := [*filter(_saved_cycles, walk(consumer, "tile.gemm"))]) or shows_registers(kernel):
        return
    try:
        chosen, fragments = _choose_statements(narrow, consumer)
        readers = {each: [op for op in _statements_on(each) if op not in chosen] for each in fragments}
        handed = {fragment: found for fragment, found in readers.items() if found}
        _check(chosen, fragments, handed, kernel, settings)
        _check_pays(narrow, chosen, Indices(kernel))
    except Declined as reason:
        build.remark(narrow[0], f"the warpgroups each take a few columns of this gemm, because {reason}")
        return
    build.remark(narrow[0], "one warpgroup runs this gemm and the work on its product, to read A only once")
    for fragment, its_readers in handed.items():
        chosen += _hand_over(fragment, its_readers)
    for fragment in fragments:
        fragment.owner.layout = None
    _gather(in_program_order(chosen), threads_of(consumer).start)
    select_gemms(kernel, settings)
    _let_first_lead(enclosing(narrow[0], *COUNTED_LOOPS))


def _let_first_lead(loop: ir.OpView) -> None:
    """The first warpgroup starts the last gemm first, and so the next step during the others' share."""
    gemms = walk(loop, "tile.gemm")
    if gemms[-1].parent == loop and is_async_gemm(gemms[-1]):
        gemms[-1].ping_pong_wait = gemms[-1].ping_pong_signal = True


def _saved_cycles(gemm: ir.OpView) -> float:
    """How much sooner one warpgroup would finish the gemm than all do."""
    if not is_async_gemm(gemm) or is_sparse(gemm) or not enclosing(gemm, *COUNTED_LOOPS):
        return 0
    if scope_of(gemm.a) != SHARED or gemm.warps[0] != _WARPS:
        return 0
    return mma_async.cycles(gemm, tuple(gemm.warps)) - mma_async.cycles(gemm, (_WARPS, 1))


def _statements_on(fragment: ir.Value) -> list[ir.OpView]:
    return [*dict.fromkeys(enclosing(op, "tile.parallel") or op for op in accessors(fragment))]


def _fragments_of(statement: ir.OpView, only_written: bool = False) -> list[ir.Value]:
    found = (a.base for a in accesses(statement) if a.scope == FRAGMENT and (a.writes or not only_written))
    return [*dict.fromkeys(found)]


def _choose_statements(
    narrow: list[ir.OpView], consumer: ir.OpView
) -> tuple[list[ir.OpView], list[ir.Value]]:
    """The statements that go with the gemms, and their fragments."""
    wide = [*dict.fromkeys(gemm.c for gemm in walk(consumer, "tile.gemm") if gemm not in narrow)]
    staying: list[ir.OpView] = []
    for fragment in wide:
        for statement in _statements_on(fragment):
            staying.append(statement)
            wide += [each for each in _fragments_of(statement, only_written=True) if each not in wide]
    if any(gemm in staying for gemm in narrow):
        raise Declined("its product is tied to that of a wider gemm")

    chosen: list[ir.OpView] = []
    fragments = [*dict.fromkeys(gemm.c for gemm in narrow)]
    for fragment in fragments:
        for statement in (op for op in _statements_on(fragment) if op not in staying and op not in chosen):
            chosen.append(statement)
            fragments += [each for each in _fragments_of(statement) if each not in fragments]
    return chosen, fragments


def _check(
    chosen: list[ir.OpView],
    fragments: list[ir.Value],
    handed: dict[ir.Value, list[ir.OpView]],
    kernel: ir.OpView,
    settings: Settings,
) -> None:
    ops = [*(op for each in chosen for op in walk(each)), *(each.owner for each in fragments)]
    if not all(map(_is_for_any_threads, chosen)) or any(STATED in op.attributes for op in ops):
        raise Declined("the work on its product depends on which threads do it")
    for fragment, readers in handed.items():
        is_vector = len(shape_of(fragment)) == 1
        if not all(op.name == "tile.gemm" or (is_vector and op.name == "tile.parallel") for op in readers):
            raise Declined(f"all of them need `{label_of(fragment)}`")
    size_bytes = sum(math.prod(shape_of(each)) * storage_bits(each.type.element_type) // 8 for each in handed)
    if place(kernel, repeats=kernel.persistent).total_bytes + size_bytes > settings.target.shared_bytes:
        raise Declined("shared memory has no room for what one would pass to the others")
    threads = thread_count(chosen[0])

    def registers(buffer: ir.Value) -> int:
        return registers_of(buffer) * (threads // WARPGROUP if buffer in fragments else 1)

    if (needed := Pressure(kernel).peak(registers=registers)) > fragment_registers(threads):
        raise Declined(f"one would need {needed} registers for it all")


def _is_for_any_threads(statement: ir.OpView) -> bool:
    carried = (a for a in accesses(statement) if a.scope == LOCAL and not is_defined_in(a.base, statement))
    is_plain = not holds_ordered(statement) and not any(access.writes for access in carried)
    return (
        is_collective(statement)
        and is_plain
        and not walk(enclosing(statement, "tile.partition"), "tile.thread_id")
    )


def _check_pays(narrow: list[ir.OpView], chosen: list[ir.OpView], indices: Indices) -> None:
    """Counts one step of the loop."""
    work = [op for op in chosen if is_inside(op, enclosing(narrow[0], *COUNTED_LOOPS))]

    def operations(op: ir.OpView) -> int:
        if op.name == "tile.parallel":
            arithmetic = (each for each in walk(op) if not each.name.startswith("tile."))
            return math.prod(loop_shape(op, indices)) * sum(1 for _ in arithmetic)
        return 0 if op.name == "tile.gemm" else math.prod(shape_of(accesses(op)[0].view))

    saved = sum(map(_saved_cycles, narrow)) + _BARRIER_CYCLES * any(op.name == "tile.reduce" for op in work)
    lost = 2 * _BARRIER_CYCLES + _EXPOSED_CYCLES * sum(map(operations, work)) / WARPGROUP
    if saved <= lost:
        raise Declined(f"one alone would save about {saved:.0f} cycles of a step, and lose {lost:.0f}")


def _hand_over(fragment: ir.Value, readers: list[ir.OpView]) -> list[ir.OpView]:
    """Has the `readers` read a copy in shared memory, and returns the statements that make it."""
    with build.after(fragment.owner):
        buffer = temporary(fragment, SHARED)
    copies: list[ir.OpView] = []
    for reader in in_program_order(readers):
        earlier = (op for op in preceding(reader) if op in copies or fragment in _fragments_of(op, True))
        if (last := next(earlier, None)) is None or last not in copies:
            with build.before(reader) if last is None else build.after(last):
                copies.append(tile.CopyOp(fragment, buffer))
        redirect(reader, fragment, buffer)
    return copies


def _gather(chosen: list[ir.OpView], first_thread: int) -> None:
    """Puts the statements in as few groups as their dependences allow."""
    runs: list[list[ir.OpView]] = []
    for statement in chosen:
        if runs and _move_after(statement, runs[-1]):
            runs[-1].append(statement)
        else:
            runs.append([statement])
    for run in runs:
        with build.before(run[0]):
            group = add_partition(
                warp_specialize(), range(first_thread, first_thread + WARPGROUP), None, _BARRIER
            )
        build.move_to_end(run, body(group))


def _stores(statement: ir.OpView) -> bool:
    return any(access.writes and access.scope == SHARED for access in accesses(statement))


def _move_after(statement: ir.OpView, run: list[ir.OpView]) -> bool:
    """Tries to put `statement` next to the `run`, and what it needs in front of that."""
    found = next((each for each in earlier_places(statement) if each.op == run[-1]), None)
    # A store has to wait for the others to finish with the last step's. That barrier comes before its group.
    if found is None or (_stores(statement) and not any(map(_stores, run))):
        return False
    for op in found.along:
        op.move_before(run[0])
    statement.move_after(run[-1])
    return True
