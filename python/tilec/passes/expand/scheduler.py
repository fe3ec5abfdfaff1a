"""Expands the tile scheduler into a loop over one worker's items."""

from __future__ import annotations

import contextlib
import functools
import operator

from tilec._mlir import ir
from tilec._mlir.dialects import scf
from tilec.analysis.step_times import SumTimes
from tilec.ir.buffers import enum_case
from tilec.ir.integers import Integer
from tilec.ir.walk import body, walk
from tilec.layout.index import Index
from tilec.passes.expand.kernel import Frame, Kernel, rule
from tilec.passes.expand.stream_k import Plan
from tilec.passes.schedule.schedulers import DYNAMIC, STREAM_K, cluster_size, dealt_extents


@rule("tile.scheduler")
def _scheduler(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    (frame,) = frames
    scheduler = _Scheduler(kernel, op, frame)
    {DYNAMIC: scheduler.run_dynamic, STREAM_K: scheduler.run_stream_k}.get(
        enum_case(op.policy), scheduler.run_static
    )()


class _Scheduler:
    def __init__(self, kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
        self._kernel, self._builder, self._op, self._frame = kernel, kernel.builder, op, frame
        self._mirrored = None if op.mirrored is None else int(op.mirrored.value)
        self._is_persistent = bool(kernel.op.persistent)
        grid, size = [*map(frame.value, op.grid)], cluster_size(kernel.op)
        self._boxes = dealt_extents(kernel.op, grid)
        self._dealt = dealt_extents(kernel.op, grid, self._mirrored)
        self._tiles = functools.reduce(operator.mul, self._dealt)
        block = Integer(kernel.instructions.block_id(0))
        # Only a persistent launch may have fewer blocks than the host asked for.
        blocks = kernel.instructions.grid_size() if self._is_persistent else frame.value(kernel.op.grid[0])
        self._worker, self._rank, self._workers = block // size, block % size, Integer(blocks) // size

    def run_static(self) -> None:
        with self._items(self._tiles) as number:
            box = self._box(Integer(number))
            if (dim := self._mirrored) is None:
                return self._run(box)
            # The mirror image comes first, unless the two are one.
            near, far = box[dim], self._boxes[dim] - 1 - box[dim]
            with self._builder.loop(
                Index(), self._index((near < far) + 1), Index(1), stays_rolled=True
            ) as turn:
                box[dim] = Integer(turn).choose(near, far)
                self._run(box)

    def run_dynamic(self) -> None:
        first = self._worker.value
        loop = scf.WhileOp([first.type], [first])
        with self._builder.inside(test := loop.before.blocks.append(first.type)):
            scf.ConditionOp((Integer(test.arguments[0]) < self._tiles).test, list(test.arguments))
        with self._builder.inside(work := loop.after.blocks.append(first.type)):
            self._run(self._box(Integer(work.arguments[0])))
            # If each worker has one tile, there are none to take.
            following = self._builder.choose(
                (self._workers < self._tiles).test,
                [first.type],
                lambda: [self._kernel.instructions.next_tile(self._workers, self._tiles)],
                lambda: [self._tiles.value],
            )
            scf.YieldOp(following)

    def run_stream_k(self) -> None:
        op, (adder,) = self._op, walk(self._kernel.op, "tile.add_pieces")
        steps, pieces, handover = (
            Integer(self._frame.value(each)) for each in (op.steps, op.pieces, op.handover)
        )
        plan = Plan(
            self._worker,
            self._workers,
            self._tiles,
            steps,
            pieces,
            handover,
            SumTimes.of(adder.sums).most_in_series,
        )

        def run(number: Integer) -> None:
            tile, first, stop, self._kernel.piece = plan.item(number)
            self._run(self._box(tile), first, stop)

        if not self._is_persistent:
            return run(self._worker)
        with self._items(plan.end) as number:
            run(Integer(number))

    def _items(self, end: Integer) -> contextlib.AbstractContextManager[ir.Value]:
        return self._builder.loop(self._index(self._worker), self._index(end), self._index(self._workers))

    def _index(self, number: Integer) -> Index:
        return self._builder.variable(number.value, 0, 2**31 - 1)

    def _box(self, number: Integer) -> list[Integer]:
        """The first dimension counts fastest."""
        box = []
        for extent in self._dealt[:-1]:
            box.append(number % extent)
            number //= extent
        return [*box, number]

    def _run(self, box: list[Integer], *steps: Integer) -> None:
        point, rank = [], self._rank
        for place, size in zip(box, self._kernel.op.cluster or (1, 1, 1), strict=False):
            point.append(place * size + rank % size)
            rank //= size
        given = zip(body(self._op).arguments, (*point, *steps), strict=True)
        self._kernel.run(body(self._op), [self._frame.child({name: each.value for name, each in given})])
