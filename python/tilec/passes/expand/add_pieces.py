"""Expands `tile.add_pieces`: the blocks that share a tile pass their sums through scratch memory.

A block writes its sums, and counts itself as arrived. The last to arrive reads them all in order, and sets
the counter back to zero. So no block needs another to be running. The block with the first piece can save its
writing and reading: it watches the counter for a short while, and if all the others arrive, it is the last.

Every block has the same layout, so the sums lie in the order of registers, and each access is a full vector.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, memref, vector
from tilec.ir import build
from tilec.ir.buffers import shape_of
from tilec.ir.integers import Integer
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import combine, identity, signless
from tilec.ir.walk import enclosing, integer_attribute
from tilec.layout.index import ALWAYS, Index, guard, within
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel, rule
from tilec.passes.expand.memory import address_of, scratch_array, shared_array
from tilec.passes.expand.registers import read_register, write_register
from tilec.passes.schedule.schedulers import cluster_size

_VECTOR_BYTES = 16
#: How many vectors a thread should be waiting for at once, and from how many pieces at most.
_VECTORS_IN_FLIGHT, _PIECES_IN_FLIGHT = 16, 4
#: How often the block with the first piece looks for the others. Each look takes about half a microsecond.
_LOOKS = 16
_LARGEST = 2**31 - 1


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
        for number, value in enumerate(values):
            old = read_register(self._builder, self._array, number)
            new = combine("add", old, value, self._type)
            new = new if exists is None else self._builder.select(exists, new, old)
            write_register(self._builder, self._array, number, new)

    def _element(self, number: int) -> ir.Value:
        """A register that holds no element has never been written, so zero stands in for it."""
        thread, value = self._kernel.thread, read_register(self._builder, self._array, number)
        place = (thread, *self._layout.coordinates(thread, Index(number)))
        exists = within(place, (self._layout.thread_count, *self._shape))
        return value if exists == ALWAYS else self._builder.select(self._builder.test(exists), value, 0)

    def _runs(self, slot: Index) -> Iterator[tuple[ir.Value, range]]:
        start = slot * self._slot_size + self._kernel.thread * self._lanes
        for first in range(0, self._count, self._lanes):
            numbers = range(first, min(first + self._lanes, self._count))
            yield self._builder.position(start + first * self._kernel.threads), numbers


class _Pieces:
    def __init__(self, kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
        assert kernel.piece is not None
        self._kernel, self._builder, self._piece = kernel, kernel.builder, kernel.piece
        word, scheduler = integer_type(32), enclosing(op, "tile.scheduler")
        with build.before(kernel.op):
            blocks, pieces = Integer(kernel.op.grid[0]), Integer(scheduler.pieces)
            tiles = functools.reduce(operator.mul, map(Integer, scheduler.grid))
            left = (pieces > 1).choose(tiles.at_most(blocks), 0)
            slots = (left * pieces).at_most(blocks + left)
        self._sums = [_Sum(kernel, each, frame, slots) for each in op.sums]
        counters = scratch_array(kernel, "arrivals", left, 1, word, is_zeroed=True)
        self._counter = address_of(kernel, counters, self._slot(Integer(0)))
        self._mailbox = shared_array(
            kernel, "scheduler", integer_attribute(op.mailbox.owner, "offset"), 2, integer_type(64)
        )

    def add(self) -> ir.Value:
        """Returns whether this block has the total."""
        builder, number = self._builder, self._piece.number
        true, false = (builder.constant(each, integer_type(1)) for each in (1, 0))
        (have_arrived,) = builder.choose(
            number.test, [true.type], lambda: [false], lambda: [self._ask(0, self._watch)]
        )
        (is_last,) = builder.choose(have_arrived, [true.type], lambda: [true], lambda: [self._hand_over()])
        with builder.when(is_last):
            with builder.when(guard([-self._kernel.thread])):
                llvm.StoreOp(builder.i32(0), self._counter, **_atomically("monotonic"))
            with builder.when(number.test):
                for each in self._sums:
                    each.clear()
            self._read_from((number < 1), self._piece.count)
        return is_last

    def _slot(self, number: Integer) -> Index:
        """That piece's place in scratch memory. The first one's is also that of the tile's counter."""
        size, piece = cluster_size(self._kernel.op), self._piece
        rank = Integer(self._kernel.instructions.block_id(0)) % size
        return self._builder.variable(((number * piece.left + piece.place) * size + rank).value, 0, 1 << 16)

    def _ask(self, word: int, count_others: Callable[[], ir.Value]) -> ir.Value:
        """Whether all the other pieces have arrived, by what one thread finds."""
        builder = self._builder
        position = builder.position(Index(word))
        with builder.when(guard([-self._kernel.thread])):
            memref.StoreOp(builder.resize(count_others(), 64), self._mailbox, [position])
        self._kernel.instructions.barrier()
        others = builder.resize(memref.LoadOp(self._mailbox, [position]).result, 32)
        return builder.compare("eq", others, (self._piece.count - 1).value)

    def _watch(self) -> ir.Value:
        builder, seen = self._builder, self._builder.registers("arrivals", 1, integer_type(32))

        def look(_: ir.Value) -> ir.Value:
            arrivals = llvm.LoadOp(integer_type(32), self._counter, **_atomically("acquire")).result
            write_register(builder, seen, 0, arrivals)
            return builder.compare("ne", arrivals, (self._piece.count - 1).value)

        builder.loop_while(Index(), Index(_LOOKS), Index(1), 32, look)
        return read_register(builder, seen, 0)

    def _hand_over(self) -> ir.Value:
        def arrive() -> ir.Value:
            # LLVM 22 drops the order of an `atomicrmw` for NVPTX, so fences give it.
            llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope="device")
            earlier = llvm.AtomicRMWOp(
                llvm.AtomicBinOp.add, self._counter, self._builder.i32(1), **_atomically("monotonic")
            )
            llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope="device")
            return earlier.result

        for each in self._sums:
            each.write(self._slot(self._piece.number))
        self._kernel.instructions.barrier()
        return self._ask(1, arrive)

    def _read_from(self, first: Integer, count: Integer) -> None:
        """Small sums are read from several pieces at once. One past the end reads the last again."""
        builder = self._builder
        batch = min(max(_VECTORS_IN_FLIGHT // sum(each.vectors for each in self._sums), 1), _PIECES_IN_FLIGHT)
        bounds = (builder.variable(each.value, 0, _LARGEST) for each in (first, count))
        with builder.loop(*bounds, Index(batch), stays_rolled=True) as start:
            numbers = [Integer(start) + each for each in range(batch)]
            pairs = list(itertools.product(numbers, self._sums))
            loaded = [each.read(self._slot(number.at_most(count - 1))) for number, each in pairs]
            for (number, each), values in zip(pairs, loaded, strict=True):
                each.add(values, None if number is numbers[0] else (number < count).test)


def _atomically(order: str) -> dict[str, object]:
    return {"ordering": llvm.AtomicOrdering[order], "syncscope": "device", "alignment": 4}
