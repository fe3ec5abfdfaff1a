"""What conversions, reductions and scans share: whole fragments, packed shuffles, and a scratch buffer."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec.analysis.views import locate
from tilec.ir.buffers import shape_of
from tilec.ir.layouts import distributed_layout
from tilec.layout.distributed import Distributed
from tilec.layout.index import ALWAYS, Guard, Index, Variable, unflatten
from tilec.passes.expand import vectors
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.memory import Memory
from tilec.passes.expand.registers import from_storage, read_register, storage_type, to_storage


def layout_of(fragment: ir.Value) -> Distributed:
    """The layout of a whole fragment, which by now has one."""
    layout = distributed_layout(fragment.owner)
    assert layout is not None
    return layout


def read_fragment(frame: Frame, fragment: ir.Value) -> list[ir.Value]:
    """This thread's elements, by register."""
    builder, array, element = frame.kernel.builder, frame.value(fragment), fragment.type.element_type
    numbers = range(layout_of(fragment).register_count)
    return [from_storage(builder, read_register(builder, array, each), element) for each in numbers]


def to_word(builder: Builder, values: Sequence[ir.Value]) -> ir.Value:
    """One value that holds them all."""
    if len(values) == 1:
        return values[0]
    return builder.bitcast(builder.pack(values), integer_type(len(values) * values[0].type.width))


def from_word(builder: Builder, word: ir.Value, type: ir.Type) -> list[ir.Value]:
    """The inverse of `to_word`."""
    if word.type == type:
        return [word]
    return builder.unpack(builder.bitcast(word, ir.VectorType.get([word.type.width // type.width], type)))


def move_packed(
    builder: Builder, values: Sequence[ir.Value], move: Callable[[ir.Value], ir.Value]
) -> list[ir.Value]:
    """Applies a shuffle to each value, or to a word of them at a time."""
    type = values[0].type
    count = 32 // type.width if type.width in (8, 16) else 1
    while len(values) % count:
        count //= 2
    words = (to_word(builder, values[first : first + count]) for first in range(0, len(values), count))
    return [each for word in words for each in from_word(builder, move(word), type)]


def is_set(kernel: Kernel, lane_bit: int) -> ir.Value:
    """Whether that bit of the thread's number is 1."""
    builder = kernel.builder
    return builder.compare("ne", builder.arithmetic("andi", builder.i32(kernel.thread), lane_bit), 0)


class Scratch:
    """An op's shared buffer, by the row-major positions of its elements."""

    def __init__(self, frame: Frame, buffer: ir.Value) -> None:
        self._frame, self._builder, self._shape = frame, frame.kernel.builder, shape_of(buffer)
        self._element = buffer.type.element_type
        self._variables = [Variable(f"scratch index {n}", 0, size - 1) for n, size in enumerate(self._shape)]
        location = locate(buffer, [*map(Index.of, self._variables)], frame.kernel.indices)
        self._memory = Memory.at(frame.kernel, location, storage_type(self._element))

    def store(self, positions: Sequence[Index], values: Sequence[ir.Value], when: Guard = ALWAYS) -> None:
        """Neighbouring positions are stored together."""
        with self._builder.when(when), self._frame.kernel.converged(when == ALWAYS):
            stored = [to_storage(self._builder, value) for value in values]
            vectors.store(self._memory, self._frames(positions), stored, ALWAYS)

    def load(self, positions: Sequence[Index], is_converged: bool = True) -> list[ir.Value]:
        """Likewise."""
        with self._frame.kernel.converged(is_converged):
            zero = self._builder.constant(0, self._memory.type)
            values = vectors.load(self._memory, self._frames(positions), ALWAYS, zero)
        return [from_storage(self._builder, value, self._element) for value in values]

    def _frames(self, positions: Sequence[Index]) -> list[Frame]:
        points = (unflatten(position, self._shape) for position in positions)
        return [
            self._frame.child({each.source: at for each, at in zip(self._variables, point, strict=True)})
            for point in points
        ]
