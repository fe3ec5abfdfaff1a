"""Reads and writes fragments and local buffers, which are arrays of the thread's own."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import memref, vector
from tilec.analysis.views import Location
from tilec.ir.buffers import FRAGMENT, UNSET, scope_of, shape_of
from tilec.ir.layouts import distributed_layout
from tilec.layout.index import Index, flatten
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame, Kernel, group_by, lowered_type, rule


def storage_type(element: ir.Type) -> ir.Type:
    return integer_type(8) if element.width == 1 else lowered_type(element)


def to_storage(builder: Builder, value: ir.Value) -> ir.Value:
    return builder.resize(value, 8) if value.type.width == 1 else value


def from_storage(builder: Builder, value: ir.Value, element: ir.Type) -> ir.Value:
    return builder.compare("ne", value, 0) if element.width == 1 else value


@rule("tile.alloc")
def _alloc(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    if "offset" not in op.attributes:
        layout = distributed_layout(op)
        count = layout.register_count if layout else math.prod(shape_of(op.result))
        builder, type = kernel.builder, storage_type(op.result.type.element_type)
        for frame in frames:
            frame.bind(op.result, array := builder.registers(op.label.value, count, type))
            for number in range(count if UNSET in op.attributes else 0):
                store = memref.StoreOp(builder.constant(0, type), array, [builder.position(Index(number))])
                store.attributes[UNSET] = ir.UnitAttr.get()


def read_register(builder: Builder, array: ir.Value, number: Index | int) -> ir.Value:
    return memref.LoadOp(array, [builder.position(Index.of(number))]).result


def write_register(builder: Builder, array: ir.Value, number: Index | int, value: ir.Value) -> None:
    memref.StoreOp(value, array, [builder.position(Index.of(number))])


def read_all(builder: Builder, array: ir.Value) -> list[ir.Value]:
    """Every element of an array. Narrow ones are read by words, as in `Registers`."""
    (count,), per_word = array.type.shape, _per_word(array)
    if per_word == 1:
        return [read_register(builder, array, number) for number in range(count)]
    type = ir.VectorType.get([per_word], array.type.element_type)
    words = (vector.LoadOp(type, array, [builder.position(Index(n))]) for n in range(0, count, per_word))
    return [each for word in words for each in builder.unpack(word.result)]


def write_all(builder: Builder, array: ir.Value, values: Sequence[ir.Value]) -> None:
    """The inverse of `read_all`."""
    per_word = _per_word(array)
    for first in range(0, len(values), per_word):
        if per_word == 1:
            write_register(builder, array, first, values[first])
        else:
            word = builder.pack(values[first : first + per_word])
            vector.StoreOp(word, array, [builder.position(Index(first))])


def _per_word(array: ir.Value) -> int:
    width = array.type.element_type.width
    return 32 // width if width in (8, 16) and array.type.shape[0] * width % 32 == 0 else 1


class Registers:
    """The elements at one location, as `type`. If the buffer's has another width, bits are moved."""

    def __init__(self, kernel: Kernel, location: Location, type: ir.Type, by_words: bool = False) -> None:
        self._kernel, self._builder, self._location, self._type = kernel, kernel.builder, location, type
        self._layout = (
            distributed_layout(location.base.owner) if scope_of(location.base) == FRAGMENT else None
        )
        self._is_by_words = by_words or self._layout is not None
        self._stored = storage_type(location.base.type.element_type)
        self._in_thread_zero = functools.cache(
            lambda index: index.substitute(dict.fromkeys(kernel.thread.variables, 0))
        )

    def load_all(self, frames: Sequence[Frame]) -> list[ir.Value]:
        builder = self._builder
        values: dict[int, ir.Value] = {}
        for array, first, members in self._whole_words(frames):
            type = ir.VectorType.get([len(members)], self._stored)
            word = vector.LoadOp(type, array, [builder.position(Index(first))]).result
            values.update(zip(members, builder.unpack(word), strict=True))
        return [
            values[number] if number in values else self.load(frame) for number, frame in enumerate(frames)
        ]

    def store_all(self, frames: Sequence[Frame], values: Sequence[ir.Value]) -> None:
        builder, left = self._builder, dict(enumerate(frames))
        for array, first, members in self._whole_words(frames):
            vector.StoreOp(
                builder.pack([values[each] for each in members]), array, [builder.position(Index(first))]
            )
            for each in members:
                del left[each]
        for number, frame in left.items():
            self.store(frame, values[number])

    def _whole_words(self, frames: Sequence[Frame]) -> list[tuple[ir.Value, int, list[int]]]:
        """The frames that together have 32 bits of narrow elements, and the array and number of the first.

        LLVM keeps what is accessed by words in words. Otherwise each element would take a whole register.
        """
        if not self._is_by_words or self._type != self._stored or self._type.width not in (8, 16):
            return []
        numbers, per_word = [self.number(frame) for frame in frames], 32 // self._type.width
        if not all(number.is_constant for number in numbers):
            return []
        words = group_by(
            (frame.value(self._location.base), n.constant // per_word)
            for frame, n in zip(frames, numbers, strict=True)
        )
        return [
            (array, word * per_word, sorted(members, key=lambda each: numbers[each].constant))
            for (array, word), members in words.items()
            if len({numbers[each] for each in members}) == len(members) == per_word
        ]

    def load(self, frame: Frame) -> ir.Value:
        builder, array, number = self._builder, frame.value(self._location.base), self.number(frame)
        width, unit = self._type.width, self._stored.width
        if width == unit:
            return builder.bitcast(read_register(builder, array, number), self._type)
        units = [self._read_bits(array, number + each) for each in range(max(width // unit, 1))]
        if width < unit:
            bits = builder.resize(builder.arithmetic("shrui", units[0], self._shift(frame)), width)
        else:
            parts = [
                builder.arithmetic("shli", builder.resize(each, width), n * unit)
                for n, each in enumerate(units)
            ]
            bits = functools.reduce(functools.partial(builder.arithmetic, "ori"), parts)
        return builder.bitcast(bits, self._type)

    def store(self, frame: Frame, value: ir.Value) -> None:
        builder, array, number = self._builder, frame.value(self._location.base), self.number(frame)
        width, unit, do = self._type.width, self._stored.width, builder.arithmetic
        units = [value]
        if width > unit:
            bits = builder.bitcast(value, integer_type(width))
            units = [builder.resize(do("shrui", bits, start), unit) for start in range(0, width, unit)]
        elif width < unit:
            shift, bits = (
                self._shift(frame),
                builder.resize(builder.bitcast(value, integer_type(width)), unit),
            )
            mask = do("shli", builder.constant((1 << width) - 1, bits.type), shift)
            units = [
                do(
                    "ori",
                    do("andi", self._read_bits(array, number), do("xori", mask, -1)),
                    do("shli", bits, shift),
                )
            ]
        for each, part in enumerate(units):
            write_register(builder, array, number + each, builder.bitcast(part, self._stored))

    def number(self, frame: Frame) -> Index:
        coordinates = [frame.index(coordinate) for coordinate in self._location.coordinates]
        if self._layout is None:
            return Index.of(flatten(coordinates, shape_of(self._location.base)))
        if not self._layout.is_replicated:
            # Layout inference has checked that every thread uses the register that thread 0 does.
            coordinates = [self._in_thread_zero(each.varying) + each.constant for each in coordinates]
        return Index.of(
            self._layout.register_of([each if each.terms else each.constant for each in coordinates])
        )

    def _read_bits(self, array: ir.Value, number: Index) -> ir.Value:
        return self._builder.bitcast(
            read_register(self._builder, array, number), integer_type(self._stored.width)
        )

    def _shift(self, frame: Frame) -> ir.Value:
        return self._builder.resize(self._builder.i32(frame.index(self._location.bit)), self._stored.width)
