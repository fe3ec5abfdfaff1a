"""Builds the `tile.inlined_call` for a wrapper's PTX, with the loads before it and the stores after it."""

from __future__ import annotations

import math
import re

from tilec._mlir import ir
from tilec._mlir.dialects import arith, scf, tile
from tilec.analysis.views import label_of
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, LOCAL, buffer_type, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.scalars import constant, convert, i32, signless
from tilec.ir.walk import body, enclosing
from tilec.targets.nvidia.cpp import ptx
from tilec.targets.nvidia.cpp.wrappers import (
    Address,
    Array,
    Element,
    Offset,
    Result,
    Value,
    Word,
    Wrapper,
)


class Inliner:
    """Works at the current insertion point."""

    def __init__(self, call: ir.OpView, wrapper: Wrapper) -> None:
        self._call, self._slots = call, wrapper.slots
        self._inputs: list[ir.Value] = []
        #: The number among the op's inputs of each slot that is an address.
        self._addresses: dict[int, int] = {}
        self._views: dict[Array, ir.Value] = {}

    def inline(self, text: str | None) -> dict[ir.Value, ir.Value]:
        """Returns what replaces each result of the call. Without a `text`, the op does all that it could."""
        slots = self._slots
        taken = [n for n, slot in enumerate(slots) if isinstance(slot, Address)]
        given = [n for n, slot in enumerate(slots) if isinstance(slot, Result)]
        if text is not None:
            taken, given = ptx.marked(text, "in"), ptx.marked(text, "out")
            self._fit_arrays(text, taken, given)
        names = {f"tilec_in_{number}": self._take(number) for number in taken}
        types: list[ir.Type] = []
        for number in given:
            first = len(types)
            types += self._types_of(slots[number])
            names[f"tilec_out_{number}"] = _placeholder("out", first, len(types))

        addresses = set(self._addresses)
        effects = ptx.Effects(addresses, addresses, fence=True)
        if text is not None:
            effects = ptx.effects_of(text, addresses)
            text = ptx.as_statement(text).replace("$", "$$")
            for position in sorted({found[0] for found in ptx.POSITION.finditer(text)}):
                names[position] = self._add([self._position(*position[1:].split("."))])
            text = re.sub(
                rf"\btilec_(?:in|out)_\d+|{ptx.POSITION.pattern}", lambda name: names[name[0]], text
            )

        def buffers(numbers: set[int]) -> list[int]:
            inputs = sorted(self._addresses[number] for number in numbers)
            return [each for each in inputs if isinstance(self._inputs[each].type, ir.MemRefType)]

        op = tile.InlinedCallOp(
            types,
            self._call.callee,
            self._inputs,
            buffers(effects.reads),
            buffers(effects.writes),
            text=text,
            # Each thread has other elements of a fragment.
            ordered=effects.ordered
            or any(scope_of(a.buffer) == FRAGMENT and not a.is_element for a in self._views),
            fence=effects.fence,
            signals=text is not None and ("mbarrier." in text or bool(ptx.numbered_barriers(text))),
        )
        results, replacements = iter(op.results), {}
        for slot in (slots[number] for number in given):
            if isinstance(slot, Result):
                replacements[self._call.results[slot.number]] = next(results)
            elif isinstance(slot, Word):
                for element in _elements_of(slot):
                    self._store(slot.array, element, next(results))
        return replacements

    def _fit_arrays(self, text: str, taken: list[int], given: list[int]) -> None:
        """Refuses a function that is sure to leave an array, and makes the views of fragments' registers."""
        is_sure = not ptx.uses_stack(text) and not ptx.has_conditions(text)
        touched: dict[Array, list[int]] = {}
        for number in sorted({*taken, *given}):
            if isinstance(word := self._slots[number], Word):
                first = _elements_of(word)[0] - word.array.lead
                touched.setdefault(word.array, []).extend([first] * (is_sure or number not in taken))
        for array, certain in touched.items():
            size = 1 if array.is_element else math.prod(shape_of(array.buffer))
            reach = max(certain, default=0) + (0 if array.is_element else max(array.position.low, 0))
            if reach >= size:
                what = "one element" if array.is_element else f"{size} elements"
                raise CompileError(
                    f"`{self._call.callee.value}` is given {what} of `{label_of(array.buffer)}`, "
                    f"but accesses element {reach}",
                    source_line(self._call.location),
                )
            self._views[array] = array.buffer
            if scope_of(array.buffer) == FRAGMENT and not array.is_element:
                count = reach + array.per_word if is_sure and array.position.is_constant else size
                type = buffer_type([min(count, size)], array.buffer.type.element_type, LOCAL)
                self._views[array] = tile.RegistersOp(type, array.buffer).result
        if touched and ptx.uses_stack(text):
            name = self._call.callee.value
            build.remark(self._call, f"`{name}` keeps an array in local memory, for lack of constant indices")

    def _add(self, values: list[ir.Value]) -> str:
        self._inputs += values
        return _placeholder("in", len(self._inputs) - len(values), len(self._inputs))

    def _take(self, number: int) -> str:
        match self._slots[number]:
            case Value(value):
                return self._add([value])
            case Element(place):
                return self._add([tile.LoadOp(place[0], place[1:]).result])
            case Address(place):
                self._addresses[number] = len(self._inputs)
                self._inputs += place
                return _placeholder("in", self._addresses[number], self._addresses[number] + 1)
            case Offset(array, indices):
                view = self._views.get(array, array.buffer)
                return self._add([arith.subi(_flatten(indices, view), _flatten(array.indices, view))])
            case word:
                assert isinstance(word, Word)
                return self._add([self._load(word.array, element) for element in _elements_of(word)])

    def _types_of(self, slot: object) -> list[ir.Type]:
        if isinstance(slot, Result):
            return [self._call.results[slot.number].type]
        assert isinstance(slot, Word)
        return [signless(slot.array.buffer.type.element_type)] * slot.array.per_word

    def _position(self, register: str, axis: str) -> ir.Value:
        """What `threadIdx`, `blockDim`, `blockIdx` or `gridDim` is along an axis."""
        kernel, dim, shape = (
            enclosing(self._call, "tile.kernel"),
            "xyz".index(axis),
            list(self._call.block_shape),
        )
        assert kernel is not None
        if register == "tid":
            above = arith.divui(tile.thread_id(), i32(math.prod(shape[:dim])))
            return above if math.prod(shape[dim + 1 :]) == 1 else arith.remui(above, i32(shape[dim]))
        if register == "ntid":
            return i32(shape[dim])
        values = list(body(kernel).arguments if register == "ctaid" else kernel.operands)
        return values[dim] if dim < len(values) else i32(register == "nctaid")

    def _place(self, array: Array, element: int) -> tuple[list[ir.Value], ir.Value | None] | None:
        """The indices of an element of the array, and a test if it may leave the buffer; None if it does."""
        if array.is_element:
            return (array.indices, None) if element == 0 else None
        view, offset = self._views[array], element - array.lead
        at, size = array.position + offset, math.prod(shape_of(view))
        if at.high < 0 or at.low >= size:
            return None
        position = (
            i32(at.constant) if at.is_constant else arith.addi(_flatten(array.indices, view), i32(offset))
        )
        is_inside = None
        if at.low < 0 or at.high >= size:
            is_inside = arith.cmpi(arith.CmpIPredicate.ult, position, i32(size))
        indices: list[ir.Value] = []
        for extent in reversed(shape_of(view)[1:]):
            indices.insert(0, arith.remui(position, i32(extent)))
            position = arith.divui(position, i32(extent))
        return [position, *indices][: len(shape_of(view))], is_inside

    def _load(self, array: Array, element: int) -> ir.Value:
        type = signless(array.buffer.type.element_type)
        if (place := self._place(array, element)) is None:
            return constant(0, type)
        if place[1] is None:
            return tile.LoadOp(self._views[array], place[0]).result
        branch = scf.IfOp(place[1], [type], has_else=True)
        with ir.InsertionPoint(branch.then_block):
            scf.YieldOp([tile.LoadOp(self._views[array], place[0]).result])
        with ir.InsertionPoint(branch.else_block):
            scf.YieldOp([constant(0, type)])
        return branch.result

    def _store(self, array: Array, element: int, value: ir.Value) -> None:
        if (place := self._place(array, element)) is None:
            return
        if place[1] is None:
            tile.StoreOp(value, self._views[array], place[0])
        else:
            with build.when(place[1]):
                tile.StoreOp(value, self._views[array], place[0])


def _elements_of(word: Word) -> range:
    return range(word.number * word.array.per_word, (word.number + 1) * word.array.per_word)


def _placeholder(direction: str, first: int, stop: int) -> str:
    return f"${{{direction} {' '.join(map(str, range(first, stop)))}}}"


def _flatten(indices: list[ir.Value], view: ir.Value) -> ir.Value:
    position = i32(0)
    for index, extent in zip(indices, shape_of(view), strict=True):
        position = arith.addi(arith.muli(position, i32(extent)), convert(index, index.type, position.type))
    return position
