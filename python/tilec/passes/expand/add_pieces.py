"""Expands `tile.add_pieces`: the blocks that share a tile pass their sums through scratch memory.

A block writes its sums, and counts itself as arrived. The last to arrive reads them all in order, and sets
the counter back to zero. So no block needs another to be running. Two short cuts need the others to be about
as far on, and so a block watches the counter for a while. Both give the same bits as the long way.

- Of a few pieces, the first watches before it writes. If all the others arrive, it is the last, and adds
  their sums to its registers.
- Of many pieces, each watches after it has arrived. If all the others arrive, it adds up one slice of their
  sums. Then it counts itself as gone, and the last to go reads only the total, if every slice was made.

Every block has the same layout, so the sums lie in the order of registers, and each access is a full vector.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, memref, vector
from tilec.analysis.step_times import SumTimes
from tilec.ir import build
from tilec.ir.buffers import shape_of
from tilec.ir.integers import Integer
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import combine, identity, signless
from tilec.ir.walk import enclosing
from tilec.layout.index import ALWAYS, Index, guard, within
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel, rule
from tilec.passes.expand.memory import address_of, scratch_array, shared_array
from tilec.passes.expand.registers import read_all, read_register, write_all, write_register
from tilec.passes.schedule.schedulers import cluster_size

_VECTOR_BYTES = 16
#: How many vectors a thread should be waiting for at once, and from how many pieces at most.
_VECTORS_IN_FLIGHT, _PIECES_IN_FLIGHT = 16, 4
#: How often a block looks for the others, besides twice for each step that it has run. A look takes about as
#: long as a step, and memory may serve some blocks twice as fast as others.
_LOOKS = 16
#: The counter has a field for the blocks that have arrived, those that have gone, and the slices made.
_FIELD = 1 << 10
_ARRIVED, _GONE, _MADE = 1, _FIELD, _FIELD**2
#: What the last block is to do. The others get 0.
_READ_PIECES, _READ_TOTAL = 1, 2
_LARGEST_SLOT = 1 << 16


@rule("tile.add_pieces")
def _add_pieces(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    (frame,), builder, true = frames, kernel.builder, kernel.builder.constant(1, integer_type(1))
    assert kernel.piece is not None
    is_cut = (kernel.piece.count > 1).test
    (is_whole,) = builder.choose(
        is_cut, [true.type], lambda: [_Pieces(kernel, op, frame).add()], lambda: [true]
    )
    frame.bind(op.result, is_whole)


class _Sum:
    """One accumulator's registers, and the scratch memory that has a slot of them for each piece."""

    def __init__(self, kernel: Kernel, buffer: ir.Value, frame: Frame, slots: Integer) -> None:
        self._kernel, self._builder, self._array = kernel, kernel.builder, frame.value(buffer)
        layout, self._type = distributed_layout(buffer.owner), signless(buffer.type.element_type)
        assert layout is not None
        self._layout, self._shape = layout, shape_of(buffer)
        self._count, self._lanes = layout.register_count, 8 * _VECTOR_BYTES // self._type.width
        self.vectors = -(-self._count // self._lanes)
        self._slot_size = self.vectors * self._lanes * kernel.threads
        self._memory = scratch_array(kernel, "partial sums", slots, self._slot_size, self._type)

    def clear(self) -> None:
        """Sets the registers to what no addition can tell from nothing."""
        for number in range(self._count):
            write_register(self._builder, self._array, number, identity("add", self._type))

    def write(self, slot: Index) -> None:
        for position, numbers in self._runs(slot):
            values = [*map(self._element, numbers)]
            values += [self._builder.constant(0, self._type)] * (self._lanes - len(values))
            vector.StoreOp(self._builder.pack(values), self._memory, [position], alignment=_VECTOR_BYTES)

    def read(self, slot: Index) -> list[ir.Value]:
        loads = (
            vector.LoadOp(
                ir.VectorType.get([len(numbers)], self._type), self._memory, [at], alignment=_VECTOR_BYTES
            )
            for at, numbers in self._runs(slot)
        )
        return [value for load in loads for value in self._builder.unpack(load.result)]

    def add(self, values: list[ir.Value], exists: ir.Value | None) -> None:
        self._add_to(self._array, values, exists)

    def add_slice(self, number: Integer, count: Integer, slot_of: Callable[[Integer], Index]) -> None:
        """Adds up every `count`th vector of all the pieces, from `number` on, into the slot after theirs."""
        builder, nothing = self._builder, identity("add", self._type)
        type, total = (
            ir.VectorType.get([self._lanes], self._type),
            builder.registers("slice", self._lanes, self._type),
        )
        first, step = (builder.variable(each.value, 0, _LARGEST_SLOT) for each in (number, count))
        with builder.loop(first, Index(self.vectors), step, stays_rolled=True) as row:

            def position(piece: Integer) -> ir.Value:
                return self._position(slot_of(piece), builder.variable(row, 0, self.vectors - 1))

            write_all(builder, total, [nothing] * self._lanes)
            with builder.loop(Index(), step, Index(_VECTORS_IN_FLIGHT), stays_rolled=True) as start:
                pieces = [Integer(start) + each for each in range(_VECTORS_IN_FLIGHT)]
                places = [position(each.at_most(count - 1)) for each in pieces]
                loads = [vector.LoadOp(type, self._memory, [at], alignment=_VECTOR_BYTES) for at in places]
                for piece, load in zip(pieces, loads, strict=True):
                    self._add_to(total, builder.unpack(load.result), (piece < count).test)
            made = builder.pack(read_all(builder, total))
            vector.StoreOp(made, self._memory, [position(count)], alignment=_VECTOR_BYTES)

    def _add_to(self, array: ir.Value, values: list[ir.Value], exists: ir.Value | None) -> None:
        for number, value in enumerate(values):
            old = read_register(self._builder, array, number)
            new = combine("add", old, value, self._type)
            write_register(
                self._builder,
                array,
                number,
                new if exists is None else self._builder.select(exists, new, old),
            )

    def _element(self, number: int) -> ir.Value:
        """A register that holds no element has never been written, so zero stands in for it."""
        thread, value = self._kernel.thread, read_register(self._builder, self._array, number)
        place = (thread, *self._layout.coordinates(thread, Index(number)))
        exists = within(place, (self._layout.thread_count, *self._shape))
        return value if exists == ALWAYS else self._builder.select(self._builder.test(exists), value, 0)

    def _runs(self, slot: Index) -> Iterator[tuple[ir.Value, range]]:
        for row, first in enumerate(range(0, self._count, self._lanes)):
            yield self._position(slot, Index(row)), range(first, min(first + self._lanes, self._count))

    def _position(self, slot: Index, row: Index) -> ir.Value:
        kernel = self._kernel
        return self._builder.position(
            slot * self._slot_size + (row * kernel.threads + kernel.thread) * self._lanes
        )


class _Pieces:
    def __init__(self, kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
        assert kernel.piece is not None
        self._kernel, self._builder, self._piece = kernel, kernel.builder, kernel.piece
        word, scheduler = integer_type(32), enclosing(op, "tile.scheduler")
        assert scheduler is not None
        self._most_in_series = SumTimes.of(op.sums).most_in_series
        self._may_slice = kernel.indices.exact(scheduler.pieces).high > self._most_in_series
        with build.before(kernel.op):
            blocks, pieces = Integer(kernel.op.grid[0]), Integer(scheduler.pieces)
            tiles = functools.reduce(operator.mul, map(Integer, scheduler.grid))
            left = (pieces > 1).choose(tiles.at_most(blocks), 0)
            slots = (left * pieces).at_most(blocks) + left
        self._sums = [_Sum(kernel, each, frame, slots) for each in op.sums]
        counters = scratch_array(kernel, "arrivals", left, 1, word, is_zeroed=True)
        self._counter = address_of(kernel, counters, self._slot(Integer(0)))
        self._mailbox = shared_array(kernel, "scheduler", kernel.offset_of(op.mailbox), 2, integer_type(64))

    def add(self) -> ir.Value:
        """Returns whether this block has the total."""
        builder, number, count = self._builder, self._piece.number, self._piece.count
        is_sliced = count > self._most_in_series if self._may_slice else Integer(0)
        keeps_own = is_sliced.choose(0, number < 1)
        has_all = self._either(
            keeps_own, lambda: self._ask(0, lambda: self._watch(count - 1)), lambda: Integer(0)
        )

        def hand_over() -> Integer:
            for each in self._sums:
                each.write(self._slot(number))
            self._kernel.instructions.barrier()
            return self._either(is_sliced, self._make_slice, lambda: self._ask(1, self._arrive))

        outcome = self._either(has_all, lambda: Integer(_READ_PIECES), hand_over)
        with builder.when(outcome.test):
            with builder.when(guard([-self._kernel.thread])):
                llvm.StoreOp(builder.i32(0), self._counter, **_atomically("monotonic"))
            with builder.when((keeps_own < 1).test):
                for each in self._sums:
                    each.clear()
            has_total = outcome > _READ_PIECES
            self._read_from(has_total.choose(count, keeps_own), count + has_total)
        return outcome.test

    def _make_slice(self) -> Integer:
        count = self._piece.count

        def arrive_and_watch() -> Integer:
            self._count(Integer(_ARRIVED))
            return self._watch(count)

        def go() -> Integer:
            after = self._count(has_all * _MADE + _GONE)
            is_last = self._acquire_if(after // _GONE % _FIELD > count - 1)
            return is_last * (after // _MADE < count).choose(_READ_PIECES, _READ_TOTAL)

        has_all = self._ask(0, arrive_and_watch)
        with self._builder.when(has_all.test):
            for each in self._sums:
                each.add_slice(self._piece.number, count, self._slot)
        self._kernel.instructions.barrier()
        return self._ask(1, go)

    def _arrive(self) -> Integer:
        return self._acquire_if(self._count(Integer(_ARRIVED)) > self._piece.count - 1) * _READ_PIECES

    def _acquire_if(self, is_last: Integer) -> Integer:
        with self._builder.when(is_last.test):
            llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope="device")
        return is_last

    def _count(self, addend: Integer) -> Integer:
        """Releases the block's writes, adds to the counter, and returns its new value."""
        # LLVM 22 drops the order of an `atomicrmw` for NVPTX, so fences give it.
        llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope="device")
        old = llvm.AtomicRMWOp(llvm.AtomicBinOp.add, self._counter, addend.value, **_atomically("monotonic"))
        return Integer(old.result) + addend

    def _watch(self, wanted: Integer) -> Integer:
        """Whether that many blocks arrive soon."""
        builder, is_short = self._builder, self._builder.registers("is short", 1, integer_type(32))

        def look(_: ir.Value) -> ir.Value:
            word = llvm.LoadOp(integer_type(32), self._counter, **_atomically("acquire")).result
            write_register(builder, is_short, 0, (lacks := Integer(word) % _FIELD < wanted).value)
            return lacks.test

        looks = builder.variable((self._piece.steps * 2 + _LOOKS).value, 0, 2**31 - 1)
        builder.loop_while(Index(), looks, Index(1), 32, look)
        return Integer(read_register(builder, is_short, 0)) < 1

    def _ask(self, word: int, find: Callable[[], Integer]) -> Integer:
        """One thread finds it, and tells the others. They have a barrier before the word is next written."""
        position = self._builder.position(Index(word))
        with self._builder.when(guard([-self._kernel.thread])):
            memref.StoreOp(self._builder.resize(find().value, 64), self._mailbox, [position])
        self._kernel.instructions.barrier()
        return Integer(memref.LoadOp(self._mailbox, [position]).result).narrow

    def _either(
        self, condition: Integer, then: Callable[[], Integer], otherwise: Callable[[], Integer]
    ) -> Integer:
        if condition.known is not None:
            return then() if condition.known else otherwise()
        sides = (lambda: [then().value]), (lambda: [otherwise().value])
        return Integer(self._builder.choose(condition.test, [integer_type(32)], *sides)[0])

    def _slot(self, number: Integer) -> Index:
        """That piece's place in scratch memory. The first one's is also that of the tile's counter."""
        size, piece = cluster_size(self._kernel.op), self._piece
        rank = Integer(self._kernel.instructions.block_id(0)) % size
        return self._builder.variable(
            ((number * piece.left + piece.place) * size + rank).value, 0, _LARGEST_SLOT
        )

    def _read_from(self, first: Integer, count: Integer) -> None:
        """Small sums are read from several pieces at once. One past the end reads the last again."""
        builder = self._builder
        batch = min(max(_VECTORS_IN_FLIGHT // sum(each.vectors for each in self._sums), 1), _PIECES_IN_FLIGHT)
        start, stop = (builder.variable(each.value, 0, _LARGEST_SLOT) for each in (first, count))
        with builder.loop(start, stop, Index(batch), stays_rolled=True) as at:
            numbers = [Integer(at) + each for each in range(batch)]
            pairs = list(itertools.product(numbers, self._sums))
            loaded = [each.read(self._slot(number.at_most(count - 1))) for number, each in pairs]
            for (number, each), values in zip(pairs, loaded, strict=True):
                each.add(values, None if number is numbers[0] else (number < count).test)


def _atomically(order: str) -> dict[str, object]:
    return {"ordering": llvm.AtomicOrdering[order], "syncscope": "device", "alignment": 4}
