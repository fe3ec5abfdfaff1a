"""Moves the accumulators of gemms from registers to tensor memory, on a target that has it.

A gemm then adds to a buffer there. Each *run* of other statements that use the accumulator gets a fragment
of its own, which is loaded before the run and stored back after it, unless one of those has no effect:

    fill 0, c                                for k:  gemm a, b into c' clear k == 0
    for k:  gemm a, b into c         =>      copy c' to c
    c[i, j] = max(c[i, j], 0)                c[i, j] = max(c[i, j], 0)
    copy c to C                              copy c to C

A left operand in registers passes through tensor memory too, as do block scales. `plan.py` finds room.
"""

from __future__ import annotations

import itertools
from collections import defaultdict

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered, is_written, touching
from tilec.analysis.gemms import clears_at_start
from tilec.analysis.indices import Indices, is_sure_to_run
from tilec.analysis.tensor_memory import starts_sum
from tilec.analysis.views import accessors, base_of, is_whole_fragment, label_of, overwrites, statements_using
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, TMEM, scope_of, shape_of
from tilec.ir.scalars import combine, constant, is_zero
from tilec.ir.walk import (
    COUNTED_LOOPS,
    LOOPS,
    block_of,
    blocks,
    body,
    enclosing,
    in_program_order,
    is_defined_in,
    walk,
)
from tilec.passes.rewiring import redirect, route_through, temporary, with_clear
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.tmem.plan import Room, plan_moves
from tilec.targets.nvidia.tmem.stage_scales import stage_scales


def place_accumulators(kernel: ir.OpView, settings: Settings) -> None:
    if not limits_of(settings).tmem_columns:
        return
    in_tmem: dict[ir.Value, ir.Value] = {}
    tenants: dict[Room, list[ir.Value]] = defaultdict(list)
    for move in plan_moves(kernel, settings):
        gemm = move.gemm
        if move.left is not None:
            tenants[move.left].append(_stage_left_operand(gemm, move.place))
        if gemm.scale_a is not None and scope_of(gemm.scale_a) != TMEM:
            stage_scales(gemm)
        if move.accumulator is not None:
            if not is_whole_fragment(gemm.c):
                with build.before(gemm):
                    route_through(gemm, 2, temporary(gemm.c, FRAGMENT), reads=True, writes=True)
            with build.after(gemm.c.owner):
                in_tmem[gemm.c] = temporary(gemm.c, TMEM)
            tenants[move.accumulator].append(in_tmem[gemm.c])
        gemm.operands[2] = in_tmem.get(gemm.c, gemm.c)
        base_of(gemm.c).owner.attributes["unpacked"] = ir.UnitAttr.get()
    for fragment, tmem in in_tmem.items():
        _Accumulator(fragment, tmem, kernel).place()
    for first, *others in tenants.values():
        if others:
            _merge(first, others, kernel)


def _stage_left_operand(gemm: ir.OpView, place: ir.OpView) -> ir.Value:
    with build.before(place, gemm.location):
        source, staged = gemm.a, temporary(gemm.a, TMEM)
        if not is_whole_fragment(source):
            tile.CopyOp(gemm.a, source := temporary(source, FRAGMENT))
        tile.CopyOp(source, staged)
    gemm.operands[0] = staged
    return staged


def _merge(buffer: ir.Value, others: list[ir.Value], kernel: ir.OpView) -> None:
    """As one buffer, they have their hazards found like those of a buffer that the author uses again."""
    labels = dict.fromkeys(map(label_of, (buffer, *others)))
    buffer.owner.attributes["label"] = ir.StringAttr.get("/".join(labels))
    buffer.owner.move_before(body(kernel).operations[0])
    for other in others:
        other.replace_all_uses_with(buffer)
        other.owner.erase()


class _Accumulator:
    """One tile, which gemms know as `tmem` and all other ops as `fragment`."""

    def __init__(self, fragment: ir.Value, tmem: ir.Value, kernel: ir.OpView) -> None:
        self._fragment, self._tmem, self._kernel = fragment, tmem, kernel

    def place(self) -> None:
        for gemm in in_program_order(accessors(self._tmem)):
            self._absorb_zeros(gemm)
        indices, runs = Indices(self._kernel), self._runs(block_of(self._fragment.owner))
        plans = [
            (run, not overwrites(run[0], self._fragment, indices), self._last_write(run, indices))
            for run in runs
        ]
        for run, is_loaded, last_write in plans:
            with build.before(run[0]):
                own = build.clone(self._fragment.owner, {}).result
                if is_loaded:
                    tile.CopyOp(self._tmem, own)
            if last_write is not None:
                with build.after(last_write):
                    tile.CopyOp(own, self._tmem)
            for statement in run:
                redirect(statement, self._fragment, own)

    def _users(self, block: ir.Block) -> list[ir.OpView]:
        return statements_using(block, self._fragment, self._tmem)

    def _neighbours(self, op: ir.OpView) -> tuple[list[ir.OpView], list[ir.OpView]]:
        """The statements of its block that use the tile before `op`, and after it."""
        users = self._users(block_of(op))
        own = users.index(op)
        return users[:own], users[own + 1 :]

    # Sums that start at zero

    def _sets_zero(self, op: ir.OpView) -> bool:
        return op.name == "tile.fill" and op.target == self._fragment and is_zero(op.value)

    def _sets_formula(self, op: ir.OpView) -> bool:
        """Whether `op` sets the tile from its indices alone, as a mask does, and so can run at any time."""
        if op.name != "tile.parallel" or op.in_order or len(own := accesses(op)) > 1 or holds_ordered(op):
            return False
        return own[0].view == self._fragment and overwrites(op, self._fragment, Indices(self._kernel))

    def _only_adds(self, op: ir.OpView) -> bool:
        return op.name == "tile.gemm" and op.c == self._tmem and op.clear is None

    def _add_afterwards(self, loop: ir.OpView, gemm: ir.OpView) -> None:
        """The gemm then needs nothing from the threads. The order of its sum was never promised."""
        (store,) = walk(loop, "tile.store")
        loop.move_after(gemm)
        with build.before(store):
            product = tile.LoadOp(self._fragment, store.indices).result
            store.operands[0] = combine("add", product, store.value, self._fragment.type.element_type)

    def _absorb_zeros(self, gemm: ir.OpView) -> None:
        """Has a gemm that would add to zeros, or to a mask, replace its accumulator instead."""
        earlier, later = self._neighbours(gemm)
        loop = gemm.parent.opview
        if earlier:
            if self._sets_zero(earlier[-1]):
                self._clear(gemm, None)
            elif self._sets_formula(earlier[-1]) and gemm.clear is None:
                self._add_afterwards(earlier[-1], [gemm, *itertools.takewhile(self._only_adds, later)][-1])
                self._clear(gemm, None)
            return
        if loop.name not in COUNTED_LOOPS or is_defined_in(self._tmem, loop):
            return
        before, _ = self._neighbours(loop)
        if before and self._sets_zero(before[-1]):
            is_always = bool(later) and self._sets_zero(later[-1])
            gemm = self._clear(gemm, None if is_always else loop)
            self._zero_if_skipped(loop, before[-1])
        elif not clears_at_start(gemm, loop) or (
            not is_sure_to_run(loop, Indices(self._kernel))
            and (before or enclosing(loop, *LOOPS, "scf.if", "tile.partition"))
        ):
            return
        gemm.starts_sum = True

    def _clear(self, gemm: ir.OpView, first_of: ir.OpView | None) -> ir.OpView:
        """Makes `gemm` clear always, or in the first iteration of a loop."""
        with build.before(gemm):
            condition = constant(1, ir.IntegerType.get_signless(1))
            if first_of is not None:
                condition = arith.cmpi(
                    arith.CmpIPredicate.eq, body(first_of).arguments[0], first_of.operands[0]
                )
                condition = condition if gemm.clear is None else arith.ori(condition, gemm.clear)
            new = with_clear(gemm, condition)
        gemm.erase()
        return new

    def _zero_if_skipped(self, loop: ir.OpView, fill: ir.OpView) -> None:
        """Replaces the fill before a loop by one after it, for the case that the loop did not run."""
        if not is_sure_to_run(loop, Indices(self._kernel)):
            with build.after(loop):
                is_skipped = arith.cmpi(arith.CmpIPredicate.sge, *list(loop.operands)[:2])
                with build.parallel(shape_of(self._fragment)) as (_, at):
                    value = arith.select(is_skipped, fill.value, tile.LoadOp(self._fragment, at).result)
                    tile.StoreOp(value, self._fragment, at)
        fill.erase()

    # Runs

    def _runs(self, block: ir.Block) -> list[list[ir.OpView]]:
        def is_in_run(op: ir.OpView) -> bool:
            """The threads that hold the fragment have to make the copies, so a run stays within a group."""
            return not touching([op], self._tmem) and not touching(walk(op, "tile.partition"), self._fragment)

        runs = []
        for are_in_run, ops in itertools.groupby(self._users(block), is_in_run):
            if are_in_run:
                runs.append([*ops])
            else:
                runs += (run for op in ops for inner in blocks(op) for run in self._runs(inner))
        return runs

    def _last_write(self, run: list[ir.OpView], indices: Indices) -> ir.OpView | None:
        """The statement after which the tile has to go back to tensor memory, if it has to."""
        writers = [op for op in run if is_written(self._fragment, accesses(op))]
        return writers[-1] if writers and self._is_read_after(run[-1], indices) else None

    def _is_read_after(self, op: ir.OpView, indices: Indices) -> bool:
        def reads(user: ir.OpView) -> bool:
            if touching([user], self._tmem):
                return not starts_sum(user, self._tmem)
            return not overwrites(user, self._fragment, indices)

        while not (later := self._neighbours(op)[1]):
            op = op.parent.opview
            if is_defined_in(self._fragment, op):
                return False
            again = (
                [user for block in blocks(op) for user in self._users(block)[:1]] if op.name in LOOPS else []
            )
            if any(map(reads, again)):
                return True
        return reads(later[0])
