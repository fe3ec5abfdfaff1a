"""Waits for asynchronous gemms as late as dependences allow.

A gemm is awaited before the first statement that touches its accumulator or writes an operand. The release of
an operand's slot moves down to that wait. If a loop has no such statement, its gemms stay in flight into the
next iteration, so the tensor cores never idle:

    for k:  receive;  gemm;  await all but 1;  if k is not the first: release
    await all;  if the loop ran: release
"""

from __future__ import annotations

import itertools

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, own_accesses
from tilec.analysis.channels import is_filled_twice
from tilec.analysis.gemms import adds_in_order, is_async_gemm, is_sparse
from tilec.analysis.threads import SIGNALS
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of
from tilec.ir.walk import (
    COUNTED_LOOPS,
    blocks,
    body,
    following,
    integer_attribute,
    is_defined_in,
    preceding,
    statements,
    terminator,
    walk,
)
from tilec.passes.settings import Settings

#: ptxas and its peers serialise matrix instructions that are in flight across these.
_INTERRUPTIONS = ("tile.exit", "tile.print", "tile.assert")
#: These may tell other threads that a gemm's operands are free.
_SIGNALS = (*SIGNALS, "tile.warp_specialize")
#: ptxas is slow over longer chains. The wait is also where LongBlocks.cpp cuts a long block.
_MOST_IN_FLIGHT = 24


def overlap_gemms(kernel: ir.OpView, settings: Settings) -> None:
    for gemm in filter(is_async_gemm, filter(is_sparse, walk(kernel, "tile.gemm"))):
        _release_metadata_late(gemm)
    _schedule(body(kernel))


def _release_metadata_late(gemm: ir.OpView) -> None:
    """The release of a slot that threads have read needs a fence, which costs nothing once the gemm runs."""
    lead_up = itertools.takewhile(lambda op: not walk(op, "tile.gemm", "tile.store"), preceding(gemm))
    for release in [op for op in lead_up if op.name == "tile.release" and not is_filled_twice(op.channel)]:
        release.move_after(gemm)


def _continues(op: ir.OpView, gemm: ir.OpView) -> bool:
    return is_async_gemm(op) and adds_in_order(op, gemm)


def _depends_on(op: ir.OpView, flight: list[ir.OpView]) -> bool:
    for gemm in flight:
        own = [a for a in accesses(op) if not (_continues(op, gemm) and a.view == gemm.c)]
        if any(access.conflicts_with(other) for access in own for other in own_accesses(gemm)):
            return True
    return False


def _gemms_to_finish(op: ir.OpView, flight: list[ir.OpView], held: list[ir.OpView]) -> int:
    """How many of the gemms in flight, oldest first, have to finish before `op`."""
    if walk(op, *_INTERRUPTIONS, *_SIGNALS) or any(
        "id" in each.attributes for each in walk(op, "tile.barrier")
    ):
        return len(flight)
    if walk(op, "tile.gemm") and (op.regions or "manual" in op.attributes or len(flight) >= _MOST_IN_FLIGHT):
        return len(flight)
    # If the producer refills a held slot further down, whatever it loads after that would never arrive.
    if walk(op, "tile.receive") and any(is_filled_twice(release.channel) for release in held):
        return len(flight)
    return max((count for count, gemm in enumerate(flight, 1) if _depends_on(op, [gemm])), default=0)


def _accumulators(flight: list[ir.OpView]) -> list[ir.Value]:
    return list(dict.fromkeys(gemm.c for gemm in flight))


def _computed_meanwhile(gemm: ir.OpView, op: ir.OpView) -> list[ir.Value]:
    """The f32 fragments that `op` reads and that were written since `gemm` started."""
    since = itertools.takewhile(lambda each: each != op, following(gemm))
    between = [each for each in since if each.name not in ("tile.gemm", "tile.await")]
    written = [access.base for each in between for access in accesses(each) if access.writes]
    read = dict.fromkeys(a.base for a in accesses(op) if a.scope == FRAGMENT and not a.writes)
    return [each for each in read if each in written and isinstance(each.type.element_type, ir.F32Type)]


def _schedule(block: ir.Block) -> None:
    flight: list[ir.OpView] = []
    held: list[ir.OpView] = []

    def finish(count: int, op: ir.OpView) -> None:
        # Naming what was computed meanwhile stops LLVM from sinking that work below the wait.
        meanwhile = _computed_meanwhile(flight[count - 1], op)
        buffers = dict.fromkeys(_accumulators(flight[:count]) + meanwhile)
        with build.before(op, flight[count - 1].location):
            del flight[:count]
            build.wait_for(
                "gemm", len(flight), [each for each in buffers if each not in _accumulators(flight)]
            )
        for release in [each for each in held if not _depends_on(each, flight)]:
            release.move_before(op)
            held.remove(release)

    for op in statements(block):
        if op.name == "tile.release" and _depends_on(op, flight):
            held.append(op)
            continue
        if flight and (count := _gemms_to_finish(op, flight, held)):
            if len(flight) >= _MOST_IN_FLIGHT and op.name == "tile.gemm":
                build.remark(op, f"this gemm waits for the earlier ones, because {len(flight)} are in flight")
            finish(count, op)
        for inner in blocks(op):
            _schedule(inner)
        if is_async_gemm(op):
            if any(_continues(op, gemm) for gemm in flight):
                op.attributes["chained"] = ir.UnitAttr.get()
            flight.append(op)

    if flight and _can_carry(block.owner, flight, held):
        _carry(block.owner, flight, held)
    elif flight:
        finish(len(flight), terminator(block))


def _can_carry(loop: ir.OpView, flight: list[ir.OpView], held: list[ir.OpView]) -> bool:
    if loop.name not in COUNTED_LOOPS or walk(loop, "tile.gemm") != flight:
        return False
    if any(scope_of(gemm.a) != SHARED or is_defined_in(gemm.c, loop) for gemm in flight):
        return False
    # The next iteration's slot has to arrive while this one's is still held.
    if any(integer_attribute(op.channel.owner, "stages") < 2 or is_filled_twice(op.channel) for op in held):
        return False
    return not any(_gemms_to_finish(op, flight, held) for op in statements(body(loop)) if op not in held)


def _carry(loop: ir.OpView, flight: list[ir.OpView], held: list[ir.OpView]) -> None:
    start, stop = list(loop.operands)[:2]

    def release_if_before(value: ir.Value) -> None:
        if held:
            with build.when(arith.cmpi(arith.CmpIPredicate.slt, start, value)):
                for release in held:
                    build.clone(release, {})

    for gemm in flight:
        gemm.attributes["chained"] = ir.UnitAttr.get()
    with build.before(loop):
        tile.FenceOp(_accumulators(flight))
    with build.before(terminator(body(loop)), flight[-1].location):
        build.wait_for("gemm", len(flight))
        release_if_before(body(loop).arguments[0])
    with build.after(loop):
        build.wait_for("gemm", 0, _accumulators(flight))
        release_if_before(stop)
    for release in held:
        release.erase()
