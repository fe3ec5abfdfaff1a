"""Rewrites each loop that has a manual schedule into one that needs none.

Step `t` runs the statements in the given order, each for iteration `t` less its stage. A load into shared
memory that is stages ahead of its readers goes back beside them, marked with the number of copies that this
distance takes: the passes that run loads ahead do the rest. If the other statements differ in stage, the loop
is skewed. With `a` in stage 0, and `b` in stage 1 and first in the order:

    for k in 0..n: a(k); b(k)      becomes      a(0);  for k in 1..n: b(k - 1); a(k);  b(n - 1)

A schedule that contradicts the program is an error. One that would take more copies of another buffer is
followed as far as it can be, with a remark. This pass runs first, while the statements are still as written.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.lookahead import DEPTH, Scope, prerequisites
from tilec.analysis.statements import Dependence, Statement, dependence, feeders, split_statements
from tilec.analysis.views import overwrites
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED
from tilec.ir.context import source_line
from tilec.ir.scalars import i32, is_sum_below
from tilec.ir.walk import body, integer_attribute, set_integer_attribute, statements, walk
from tilec.passes.settings import Settings

#: In place of a stage and an order: a load that runs as far ahead as the loop's `stages` allow.
_AHEAD = -1


@dataclass
class _Entry:
    statement: Statement
    stage: int
    order: float

    @property
    def time(self) -> tuple[int, float]:
        return self.stage, self.order


_Edge = tuple[_Entry, _Entry, Dependence]


def apply_schedules(kernel: ir.OpView, settings: Settings) -> None:
    for loop in reversed(walk(kernel, "tile.pipeline")):
        if loop.statement_stages is None:
            continue
        for op in statements(body(loop)):
            if op.name == "tile.alloc":
                op.move_before(loop)
        entries = _read_schedule(loop)
        edges = [
            (first, second, found)
            for first, second in itertools.combinations(entries, 2)
            if (found := dependence(first.statement, second.statement))
        ]
        _refuse_contradictions(loop, edges)
        stages = _set_loads_back(loop, entries, edges, Indices(kernel))
        _keep_what_is_safe(loop, entries, edges)
        _rewrite(loop, entries, stages)


def _read_schedule(loop: ir.OpView) -> list[_Entry]:
    found, given = split_statements(loop), list(zip(loop.statement_stages, loop.statement_order, strict=True))
    if len(given) != len(found):
        given = _without_assignments(loop, found, given)
    entries = [_Entry(statement, *each) for statement, each in zip(found, given, strict=True)]
    for entry in entries:
        if min(entry.time) < 0 and entry.time != (_AHEAD, _AHEAD):
            raise _error(
                loop,
                f"{entry.statement} has stage {entry.stage} and order {entry.order}, "
                "but neither can be negative unless both are -1",
            )
    for first, second in itertools.combinations(entries, 2):
        if first.order == second.order != _AHEAD:
            raise _error(
                loop, f"`order` gives {first.order} to both {first.statement} and {second.statement}"
            )
    return entries


def _without_assignments(
    loop: ir.OpView, found: list[Statement], given: list[tuple[int, int]]
) -> list[tuple[int, int]]:
    """Older programs also have an entry for each line that only names a value."""
    ends = {statement.ops[-1] for statement in found}
    seen = {source_line(op.location) for statement in found for op in walk(statement.ops[-1])}
    counts = []
    for op in statements(body(loop)):
        if op in ends or source_line(op.location) not in seen:
            counts.append(op in ends)
            seen.add(source_line(op.location))
    if len(counts) != len(given):
        listing = "".join(f"\n  {number}: {statement}" for number, statement in enumerate(found))
        raise _error(
            loop, f"the schedule covers {len(given)} statements, but the loop has {len(found)}:{listing}"
        )
    return list(itertools.compress(given, counts))


def _refuse_contradictions(loop: ir.OpView, edges: Sequence[_Edge]) -> None:
    for first, second, why in edges:
        if why.is_certain and _AHEAD not in (first.stage, second.stage) and second.time < first.time:
            raise _error(
                loop,
                f"the schedule runs {second.statement} (stage {second.stage}, order {second.order}) before "
                f"{first.statement} (stage {first.stage}, order {first.order}), but it {why.reason}",
            )


def _set_loads_back(
    loop: ir.OpView, entries: Sequence[_Entry], edges: Sequence[_Edge], indices: Indices
) -> int:
    """Gives each load its depth and its readers' stage. Returns the greatest depth."""
    asked, deepest = integer_attribute(loop, "stages"), 0
    for entry in reversed(entries):
        later = [second for first, second, _ in edges if first is entry and not second.statement.is_ordered]
        is_load = _is_load(entry.statement, loop, indices) and bool(later)
        if entry.stage == _AHEAD and not is_load:
            build.remark(loop, f"{entry.statement} does not run ahead, because it is not a load that can")
        if is_load:
            distance = 1 if entry.stage == _AHEAD else max(each.stage for each in later) - entry.stage
            depth = (asked or distance + 1) if distance > 0 else 0
            set_integer_attribute(entry.statement.ops[0], DEPTH, depth)
            deepest = max(deepest, depth)
        stage, order = min((each.time for each in later), default=max(each.time for each in entries))
        if entry.stage == _AHEAD or (is_load and entry.stage < stage):
            # Entries of equal order keep that of the program.
            entry.stage, entry.order = max(stage, 0), order
    return deepest or asked


def _is_load(statement: Statement, loop: ir.OpView, indices: Indices) -> bool:
    """Whether it only fills a shared buffer from global memory, and could do so at any time."""
    op, *others = statement.ops
    written = {access.base for access in statement.accesses if access.writes and access.scope == SHARED}
    if others or len(written) != 1 or not any(access.scope == GLOBAL for access in statement.accesses):
        return False
    (buffer,) = written
    try:
        prerequisites(op, buffer, Scope(loop))
    except Declined:
        return False
    return overwrites(op, buffer, indices)


def _keep_what_is_safe(loop: ir.OpView, entries: Sequence[_Entry], edges: Sequence[_Edge]) -> None:
    """Falls back to one stage, or to the order of the program, if a dependence would not hold."""
    for first, second, why in edges:
        if second.time < first.time:
            build.remark(
                loop, f"the schedule's order is not followed, because {second.statement} may have to follow "
                f"{first.statement}: it {why.reason}"
            )  # fmt: skip
            for entry in entries:
                entry.stage, entry.order = 0, 0
            return
    for first, second, why in edges:
        is_overtaken = (second.stage - 1, second.order) > first.time
        if second.stage > first.stage and (is_overtaken or why.is_scalar or second.order == first.order):
            build.remark(
                loop, f"only loads run ahead of their iteration, because {first.statement} would run again "
                f"before {second.statement}, which {why.reason}"
            )  # fmt: skip
            for place, entry in enumerate(sorted(entries, key=lambda entry: entry.time)):
                entry.stage, entry.order = 0, place
            return


def _rewrite(loop: ir.OpView, entries: Sequence[_Entry], stages: int) -> None:
    ordered = sorted(entries, key=lambda entry: entry.order)
    least = min((entry.stage for entry in entries), default=0)
    lag = max((entry.stage for entry in entries), default=0) - least

    def step(time: ir.Value, lags: range) -> None:
        mappings = {each: {body(loop).arguments[0]: arith.subi(time, i32(each))} for each in lags}
        for entry in ordered:
            for op in entry.statement.ops if entry.stage - least in lags else ():
                _clone(op, mappings[entry.stage - least])

    def run_skewed() -> None:
        for time in range(lag):
            step(arith.addi(loop.start, i32(time)), range(time + 1))
        steady = tile.PipelineOp(arith.addi(loop.start, i32(lag)), loop.stop, stages)
        if lag or ordered != entries:
            steady.manual = True
        with ir.InsertionPoint.at_block_terminator(build.empty_body(steady, 1)):
            step(body(steady).arguments[0], range(lag + 1))
        for time in range(lag):
            step(arith.addi(loop.stop, i32(time)), range(time + 1, lag + 1))

    with build.before(loop):
        if not lag:
            run_skewed()
        else:
            is_long = is_sum_below(loop.start, i32(lag - 1), loop.stop)
            branch = scf.IfOp(is_long, has_else=True)
            with ir.InsertionPoint(branch.then_block):
                run_skewed()
                scf.YieldOp([])
            with ir.InsertionPoint(branch.else_block):
                if lag > 1:
                    short = build.clone(loop, {})
                    del short.attributes["statement_stages"], short.attributes["statement_order"]
                scf.YieldOp([])
    loop.erase()


def _clone(op: ir.OpView, mapping: dict[ir.Value, ir.Value]) -> None:
    """Also computes, for the iteration in `mapping`, the values that `op` takes from the body."""
    for source in feeders(op):
        if source.results[0] not in mapping:
            _clone(source, mapping)
    build.clone(op, mapping)


def _error(loop: ir.OpView, message: str) -> CompileError:
    return CompileError(message, source_line(loop.location))
