"""Addresses in global and shared memory, which become flat memrefs."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, memref, tile
from tilec.analysis.shared_memory import size_bytes
from tilec.analysis.traffic import likely_alignment_bytes
from tilec.analysis.views import Location, alignment_bytes, label_of
from tilec.ir import build
from tilec.ir.buffers import SHARED, scope_of, storage_bits
from tilec.ir.integers import Integer
from tilec.ir.layouts import shared_layout
from tilec.ir.scalars import constant
from tilec.ir.walk import body, terminator
from tilec.layout.index import ALWAYS, Guard, Index, guard, within
from tilec.layout.shared import SharedLayout
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel, lowered_type
from tilec.passes.expand.registers import storage_type, to_storage

SHARED_SYMBOL = "shared"


def _space(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(integer_type(64), number)


def shared_bytes_type(space: int) -> ir.Type:
    return ir.MemRefType.get([0], integer_type(8), memory_space=_space(space))


def shared_array(
    kernel: Kernel, label: str, offset_bytes: int | Index, count: int | Index, element: ir.Type
) -> ir.Value:
    """A flat memref within the block's shared memory."""

    def emit() -> ir.Value:
        space, position = kernel.instructions.shared_space, kernel.builder.position
        whole = memref.GetGlobalOp(shared_bytes_type(space), SHARED_SYMBOL).result
        size, sizes = (
            (count, []) if isinstance(count, int) else (ir.ShapedType.get_dynamic_size(), [position(count)])
        )
        type = ir.MemRefType.get([size], element, memory_space=_space(space))
        view = memref.ViewOp(type, whole, position(Index.of(offset_bytes)), sizes)
        view.attributes["tile.name"] = ir.StringAttr.get(label)
        return view.result

    return kernel.builder.once(("shared", label, offset_bytes, count, element), emit)


def scratch_array(
    kernel: Kernel, label: str, rows: Integer, columns: int, element: ir.Type, is_zeroed: bool = False
) -> ir.Value:
    """A flat memref of new scratch memory. `rows` is a value of the host, and `is_zeroed` as on its op."""
    with build.before(kernel.op):
        row_bytes = constant(columns * element.width // 8, integer_type(64))
        size = arith.muli(arith.extsi(row_bytes.type, count := rows.value), row_bytes)
        pointer = tile.ScratchOp(size, zeroed=is_zeroed).result
    length = kernel.builder.variable(kernel.root.value(count), 0, 2**31 - 1) * columns
    space = _space(kernel.instructions.global_space)
    type = ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element, memory_space=space)
    return tile.MemrefAtOp(type, label, kernel.parameter(pointer), kernel.builder.integer(length, 64)).result


def padding_of(kernel: Kernel, location: Location, element: ir.Type) -> ir.Value:
    """What a load that is out of range gives, as it is stored."""
    builder, attributes = kernel.builder, location.base.owner.attributes
    if "padding" not in attributes:
        return builder.constant(0, storage_type(element))
    return to_storage(
        builder, builder.bitcast(builder.constant_attribute(attributes["padding"]), lowered_type(element))
    )


def _describe(view: ir.OpView, layout: SharedLayout) -> None:
    """Lets the simulator's reports name an element as the author would."""
    view.attributes["tile.shape"] = ir.DenseI64ArrayAttr.get(layout.shape)
    view.attributes["tile.stage_bytes"] = ir.IntegerAttr.get(integer_type(64), layout.size_bytes)
    if layout.panel_bytes:
        view.attributes["tile.swizzle"] = ir.DenseI64ArrayAttr.get([layout.panel_bytes, layout.chunk_bytes])


def address_of(kernel: Kernel, array: ir.Value, position: Index) -> ir.Value:
    type = ir.Type.parse(f"!llvm.ptr<{array.type.memory_space.value}>")
    return kernel.builder.pure("tile.address_of", [array, kernel.builder.position(position)], type)


class Memory(ABC):
    """The elements at one location, as `type`. Offsets count elements of that type."""

    #: What the address of offset 0 is a multiple of.
    alignment_bytes: int
    #: The condition that the location is in range.
    bounds: Guard = ALWAYS

    def __init__(self, kernel: Kernel, location: Location, type: ir.Type) -> None:
        self.kernel, self.location, self.type = kernel, location, type
        #: The element type of the memref: elements below a byte are packed.
        self.unit = integer_type(8) if type.width < 8 else type

    @staticmethod
    def at(kernel: Kernel, location: Location, type: ir.Type) -> Memory:
        return (SharedMemory if scope_of(location.base) == SHARED else GlobalMemory)(kernel, location, type)

    def if_aligned(self, frames: Sequence[Frame]) -> tuple[Guard, Memory] | None:
        """If its address is likely to be more aligned than is known: a test of that, and what it then is."""
        return None

    def may_read_around(self, array: ir.Value, count: int) -> bool:
        """Whether a load that may read one of an aligned run of `count` elements may read them all."""
        return False

    @abstractmethod
    def array(self, frame: Frame) -> ir.Value: ...

    @abstractmethod
    def offset(self, frame: Frame) -> Index: ...


class SharedMemory(Memory):
    def __init__(self, kernel: Kernel, location: Location, type: ir.Type) -> None:
        super().__init__(kernel, location, type)
        self.layout = shared_layout(location.base)
        self.alignment_bytes = self.layout.alignment_bytes

    def array(self, frame: Frame) -> ir.Value:
        base, kernel = self.location.base, self.kernel
        if base.owner.sizes:
            start = kernel.builder.variable(kernel.parameter(kernel.dynamic_offsets[base]), 0, 2**31 - 1)
            bits = frame.index(kernel.indices.exact(base.owner.sizes[0])) * self.layout.element_bits
            return shared_array(kernel, label_of(base), start, -(-bits // self.unit.width), self.unit)
        count = size_bytes(base) * 8 // self.unit.width
        array = shared_array(self.kernel, label_of(base), kernel.offset_of(base), count, self.unit)
        if self.layout.mapped is None and self.layout.element_bits == self.unit.width:
            _describe(array.owner, self.layout)
        return array

    def coordinates(self, frame: Frame) -> tuple[Index, ...]:
        return tuple(map(frame.index, self.location.coordinates))

    def offset(self, frame: Frame) -> Index:
        return self.offset_of(frame, self.coordinates(frame))

    def offset_of(self, frame: Frame, coordinates: Sequence[Index], swizzle: bool = True) -> Index:
        layout, width = self.layout, self.type.width
        within_stage = Index.of(layout.offset(coordinates, swizzle))
        if layout.element_bits != width:
            within_stage = (within_stage * layout.element_bits + frame.index(self.location.bit)) // width
        return within_stage + frame.index(self.location.stage) * (layout.size_bytes * 8 // width)


class GlobalMemory(Memory):
    def __init__(self, kernel: Kernel, location: Location, type: ir.Type) -> None:
        super().__init__(kernel, location, type)
        tensor = location.base.owner
        sizes, strides = (
            [kernel.indices.exact(value) for value in values] for values in (tensor.sizes, tensor.strides)
        )
        self.alignment_bytes = alignment_bytes(location.base)
        self.bounds = location.clips
        if kernel.settings.options.bounds_checks:
            self.bounds += within(location.coordinates, sizes)
        self._offset = sum(
            (at * step for at, step in zip(location.coordinates, strides, strict=True)), Index()
        )
        self._span = sum(((size - 1) * step for size, step in zip(sizes, strides, strict=True)), Index(1))
        #: How many elements there are in each `array` that it has given.
        self.spans: dict[ir.Value, Index] = {}
        is_bounded = kernel.settings.options.bounds_checks and location.remap is None
        #: Every offset that is within `bounds` is below this, and is not negative.
        self.largest_span = self._span.high if is_bounded and all(s.low >= 0 for s in strides) else math.inf

    def array(self, frame: Frame) -> ir.Value:
        base, builder, space = self.location.base, self.kernel.builder, self.kernel.instructions.global_space
        address, span = frame.value(base.owner.base), frame.index(self._span)

        def emit() -> ir.Value:
            pointer = address
            if isinstance(address.type, ir.IntegerType):
                pointer = llvm.IntToPtrOp(ir.Type.parse(f"!llvm.ptr<{space}>"), address).result
            count = (span + 1) // 2 if storage_bits(base.type.element_type) == 4 else span
            type = ir.MemRefType.get(
                [ir.ShapedType.get_dynamic_size()], self.unit, memory_space=_space(space)
            )
            return tile.MemrefAtOp(type, label_of(base), pointer, builder.integer(count, 64)).result

        array = builder.once(("global", base, address, span), emit)
        self.spans[array] = span
        return array

    def if_aligned(self, frames: Sequence[Frame]) -> tuple[Guard, Memory] | None:
        builder, aligned = self.kernel.builder, copy.copy(self)
        aligned.alignment_bytes = likely_alignment_bytes(self.location.base)
        if aligned.alignment_bytes <= self.alignment_bytes or len(frames) < 2:
            return None
        addresses = dict.fromkeys(frame.value(self.location.base.owner.base) for frame in frames)
        most = aligned.alignment_bytes - 1
        excesses = (builder.arithmetic("andi", builder.resize(each, 32), most) for each in addresses)
        return guard(-builder.variable(each, 0, most) for each in excesses), aligned

    def may_read_around(self, array: ir.Value, count: int) -> bool:
        is_inside = math.isfinite(self.largest_span) and self.spans[array].is_multiple_of(count)
        return is_inside and self.type.width >= 8 and self.kernel.speculation.is_read_only(self.location.base)

    def offset(self, frame: Frame) -> Index:
        if (remap := self.location.remap) is None:
            return frame.index(self._offset)
        block = body(remap)
        inner = frame.child(
            dict(zip(block.arguments, map(frame.index, self.location.coordinates), strict=True))
        )
        self.kernel.run(block, [inner])
        return inner.index(self.kernel.indices.of(terminator(block).operands[0]))
