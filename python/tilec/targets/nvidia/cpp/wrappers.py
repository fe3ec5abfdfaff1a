"""Writes the C++ kernel that makes one call, with constants baked in and each pointer's memory stated.

Registers have no address. So a pointer to them points into an array of the wrapper's own, which is filled
from inputs before the call and given as outputs after it. The C++ compiler turns that back into registers,
and only the words that the function touches are left in the PTX.
"""

from __future__ import annotations

import json
import math
import struct
from dataclasses import dataclass, field
from typing import NamedTuple

from tilec._mlir import ir
from tilec.analysis.addresses import alignment_for_calls
from tilec.analysis.indices import Indices
from tilec.analysis.views import base_of, chain, label_of, locate
from tilec.dtypes import dtype
from tilec.errors import UnsupportedError
from tilec.ir.buffers import FRAGMENT, GLOBAL, SHARED, scope_of, shape_of, storage_bits
from tilec.ir.calls import Argument, arguments_of, words_of
from tilec.ir.context import source_line
from tilec.ir.layouts import STATED
from tilec.ir.scalars import constant_value
from tilec.ir.walk import users
from tilec.layout.index import Index, flatten
from tilec.passes.target import MOST_REGISTERS

#: An array has this many words to spare, in which an access past its end shows.
_SPARE_WORDS = 8
_SCALARS = {
    **{"bool": "bool", "handle": "void *", "float32": "float", "tfloat32": "float", "float64": "double"},
    **{"int4": "signed char", "int8": "signed char", "int16": "short", "int32": "int", "int64": "int64_t"},
    **{"uint4": "uchar", "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "uint64_t"},
}
#: The name that TileLang gives each type, and CUDA's own.
_SMALL_FLOATS = {
    "f16": ("half_t", "__half"),
    "bf16": ("bfloat16_t", "__nv_bfloat16"),
    "f8E4M3FN": ("fp8_e4_t", "__nv_fp8_e4m3"),
    "f8E5M2": ("fp8_e5_t", "__nv_fp8_e5m2"),
    "f8E8M0FNU": ("fp8_e8_t", "__nv_fp8_e8m0"),
    "f4E2M1FN": ("fp4_e2_t", "__nv_fp4_e2m1"),
}
_VECTOR_STEMS = {"float32": "float", "float64": "double", "int64": "longlong", "uint64": "ulonglong"}


class Style(NamedTuple):
    """How arguments are passed. The function's declaration is unknown, so each of `STYLES` is tried."""

    #: Small floats have CUDA's types, such as `__half`, and not TileLang's.
    has_cuda_types: bool
    #: Elements are lvalues. They cost more than values, which have bounds checks and are loaded as vectors.
    by_reference: bool


STYLES = [Style(types, reference) for types in (False, True) for reference in (False, True)]


@dataclass(eq=False)
class Array:
    """The registers of one buffer, as an array of the wrapper's."""

    #: A local buffer, a fragment whose registers these are, or one of which this is a single element.
    buffer: ir.Value
    #: The indices of the first argument that points into it.
    indices: list[ir.Value]
    #: Where that argument points in the array.
    lead: int
    #: The row-major position of that argument in the buffer.
    position: Index
    words: int
    is_element: bool = False

    @property
    def per_word(self) -> int:
        return 32 // min(storage_bits(self.buffer.type.element_type), 32)


class Value(NamedTuple):
    value: ir.Value


class Element(NamedTuple):
    """The value at a place."""

    place: list[ir.Value]


class Address(NamedTuple):
    """That of a place in global or shared memory, or of a barrier."""

    place: list[ir.Value]


class Offset(NamedTuple):
    """How many elements a place is after the first that points into its array."""

    array: Array
    indices: list[ir.Value]


class Word(NamedTuple):
    """32 bits of an array, or one element that is wider."""

    array: Array
    number: int


class Result(NamedTuple):
    number: int


Slot = Value | Element | Address | Offset | Word | Result


@dataclass
class Wrapper:
    """The body of the kernel, and what each number of an input or output stands for."""

    code: str
    slots: list[Slot] = field(default_factory=list)


def wrap(call: ir.OpView, style: Style, indices: Indices) -> Wrapper:
    """Calls that differ only in their run-time operands get the same code."""
    return _Writer(call, style, indices).write()


class _Writer:
    def __init__(self, call: ir.OpView, style: Style, indices: Indices) -> None:
        self._call, self._style, self._indices = call, style, indices
        self._slots: list[Slot] = []
        self._arrays: list[Array] = []
        self._before: list[str] = []
        self._after: list[str] = []

    def write(self) -> Wrapper:
        call = self._call
        arguments = ", ".join(map(self._argument, list(arguments_of(call))))
        expression = f"{call.callee.value}({arguments})"
        if any(map(users, call.results)):
            type = dtype(call.returns.value)
            convert = f"scalar<{self._type(type)}>" if type.lanes == 1 else f"vector<{type.bytes}>"
            expression = f"auto tilec_result = tilec::{convert}({expression})"
            for number, word in enumerate(words_of(type)):
                part = f"tilec::word<uint{max(word.bits, 8)}_t>(tilec_result, {number})"
                self._give(self._slot(Result(number)), word.bits, part)
        return Wrapper("\n".join([*self._before, f"{expression};", *self._after]), self._slots)

    def _slot(self, slot: Slot) -> int:
        self._slots.append(slot)
        return len(self._slots) - 1

    def _take(self, slot: Slot, bits: int) -> str:
        number = self._slot(slot)
        self._before.append(f"TILEC_IN{max(bits, 16)}({number})")
        return f"tilec_{number}"

    def _give(self, number: int, bits: int, expression: str) -> None:
        self._after.append(f"TILEC_OUT{max(bits, 16)}({number}, {expression})")

    def _type(self, type: dtype) -> str:
        element, lanes, bits = type.element, type.lanes, type.bits * type.lanes
        if element.name not in _SCALARS and element.mlir not in _SMALL_FLOATS:
            raise UnsupportedError(f"CUDA's C++ has no type for {element}", source_line(self._call.location))
        name = _SCALARS.get(element.name) or _SMALL_FLOATS[element.mlir][self._style.has_cuda_types]
        if lanes == 1:
            return name
        if element.mlir in _SMALL_FLOATS and self._style.has_cuda_types and element.bits == 16 and lanes == 2:
            return f"{name}2"
        if element.mlir in _SMALL_FLOATS and element.bits <= 8:
            cuda_name = name.replace("_e", f"x{lanes}_e")
            return cuda_name if self._style.has_cuda_types else f"{name.removesuffix('t')}{lanes}_t"
        if lanes <= 4 and element.mlir not in _SMALL_FLOATS and element.bits >= 16:
            return f"{_VECTOR_STEMS.get(element.name, name)}{lanes}"
        # The others are passed as words.
        stem = "int" if element.kind == "int" else "uint"
        if bits < 32:
            return f"{'u' * (stem == 'uint')}char{bits // 8}"
        if bits > 128:
            return "ulonglong4" if bits == 256 else f"tilec::Four<uint{bits // 128}>"
        return stem if bits == 32 and element.is_integer else f"{stem}{bits // 32}"

    def _argument(self, argument: Argument) -> str:
        kind, detail, inputs = argument
        if kind == "string":
            return json.dumps(detail, ensure_ascii=False)
        if kind == "descriptor":
            return f"*reinterpret_cast<const CUtensorMap *>({self._take(Value(inputs[0]), 64)})"
        if kind in ("barrier", "barriers"):
            return f"{'*' * (kind == 'barrier')}tilec::shared<Barrier>({self._take(Address(inputs), 32)})"
        type = dtype(detail)
        name = self._type(type)
        if kind == "value":
            return self._value(type, inputs)
        if kind == "element" and not self._style.by_reference:
            return f"tilec::from_words<{name}>({self._take(Element(inputs), type.bits)})"
        star, scope = "*" * (kind == "element"), scope_of(inputs[0])
        if scope == GLOBAL:
            return f"{star}tilec::global<{name}>({self._take(Address(inputs), 64)})"
        if scope == SHARED:
            address = self._take(Address(inputs), 32)
            return f"{star}tilec::shared<{name}, {_alignment_bytes(inputs)}>({address})"
        return f"{star}reinterpret_cast<{name} *>({self._into_array(kind, inputs[0], inputs[1:])})"

    def _value(self, type: dtype, inputs: list[ir.Value]) -> str:
        words = []
        for value, word in zip(inputs, words_of(type), strict=True):
            number = constant_value(value)
            if number is not None and type == "int32":
                # As a literal it may be a null pointer, or a macro's template argument.
                return str(number) if number > -(2**31) else "INT_MIN"
            bits = None if number is None else _bits_of(number, word)
            words.append(
                self._take(Value(value), word.bits)
                if bits is None
                else f"uint{max(word.bits, 16)}_t({bits}ull)"
            )
        return f"tilec::from_words<{self._type(type)}>({', '.join(words)})"

    def _into_array(self, kind: str, buffer: ir.Value, indices: list[ir.Value]) -> str:
        """The address of a place in registers, as that of a byte."""
        is_element = scope_of(buffer) == FRAGMENT and kind != "registers"
        at = [*map(self._indices.of, indices)]
        position = at[0] if kind == "registers" else Index.of(flatten(at, shape_of(buffer)))
        bits = storage_bits(buffer.type.element_type)
        for number, array in enumerate(self._arrays):
            if base_of(array.buffer) != base_of(buffer):
                continue
            if (
                is_element
                and array.is_element
                and self._locate(buffer, indices) != self._locate(array.buffer, array.indices)
            ):
                continue
            distance = self._distance_bits(array, buffer, position)
            if distance is None:
                raise UnsupportedError(
                    f"this call takes two views of `{label_of(buffer)}`; pass pointers into one",
                    source_line(self._call.location),
                )
            start = array.lead * storage_bits(array.buffer.type.element_type)
            if distance.is_constant:
                return f"tilec::byte(tilec_array{number}, {(start + distance.constant) // 8})"
            offset = self._take(Offset(array, indices), 32)
            return f"tilec::byte(tilec_array{number}, ({start} + int({offset}) * {bits}) / 8)"
        array = self._new_array(buffer, indices, position, is_element)
        return f"tilec::byte(tilec_array{len(self._arrays) - 1}, {array.lead * bits // 8})"

    def _locate(self, buffer: ir.Value, indices: list[ir.Value]) -> object:
        return locate(buffer, [*map(self._indices.of, indices)], self._indices)

    def _distance_bits(self, array: Array, buffer: ir.Value, position: Index) -> Index | None:
        """From the array's first argument to another place in the same registers; None if it is beyond us."""
        if array.is_element or scope_of(array.buffer) != scope_of(buffer):
            return Index() if array.is_element and array.position == position else None
        own, other = (storage_bits(each.type.element_type) for each in (buffer, array.buffer))
        distance = position * own - array.position * other
        if buffer == array.buffer:
            return distance
        # Such a view has all its buffer's bits, in order. An array is as long as any place may need.
        is_whole = all(op.name == "tile.view" for each in (buffer, array.buffer) for op in chain(each))
        return distance if is_whole and distance.is_constant else None

    def _new_array(
        self, buffer: ir.Value, indices: list[ir.Value], position: Index, is_element: bool
    ) -> Array:
        """It reaches as far to each side of the pointer as the buffer does for any value of the indices."""
        bits, size = storage_bits(buffer.type.element_type), math.prod(shape_of(buffer))
        width, lead, count = max(bits, 32), 0, 1
        if not is_element:
            # The pointer keeps its alignment.
            step = max(position.varying.multiple, 1) if position.terms else 1
            lead = min(position.high, size - 1)
            lead = max(lead - (lead - position.constant) % step, 0)
            count = lead + size - min(max(position.low, 0), size)
        words = math.ceil(count * bits / width) + _SPARE_WORDS
        if scope_of(buffer) == FRAGMENT:
            words = min(words, MOST_REGISTERS)
        array = Array(buffer, indices, lead, position, words, is_element)
        name = f"tilec_array{len(self._arrays)}"
        self._arrays.append(array)
        values = [self._take(Word(array, number), width) for number in range(words)]
        self._before.append(f"alignas(16) uint{width}_t {name}[] = {{{', '.join(values)}}};")
        for number in range(words):
            self._give(len(self._slots) - words + number, width, f"{name}[{number}]")
        return array


def _alignment_bytes(place: list[ir.Value]) -> int:
    """Of a place in shared memory. CuTe asserts it, and an assertion that stays makes wgmmas serial."""
    buffer, *indices = place
    is_first = all(constant_value(each) == 0 for each in indices) and not chain(buffer)
    return alignment_for_calls(buffer) if is_first and STATED not in buffer.owner.attributes else 1


def _bits_of(number: float, type: dtype) -> int | None:
    """A constant's bits, unless it is a float too narrow to be worth baking in."""
    if not type.is_float:
        return abs(int(number)) if type.kind == "bool" else int(number) % (1 << max(type.bits, 8))
    if type.mlir == "bf16":
        return int.from_bytes(struct.pack("<f", number)[2:], "little")
    letter = {16: "<e", 32: "<f", 64: "<d"}.get(type.bits)
    return int.from_bytes(struct.pack(letter, number), "little") if letter else None
