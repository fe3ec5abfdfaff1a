"""The author's C++ device code: `T.import_source`, and the calls of it that `T.call_extern` makes."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import checks, conversions, lifting, messages, ranges
from tilec.frontend.expressions.values import HANDLE, INT32, Load, Reference, Vector, as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer, Pointer, Region
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.signature import Address
from tilec.frontend.tracing.tracer import current
from tilec.ir.buffers import FRAGMENT, LOCAL, TMEM
from tilec.ir.calls import words_of
from tilec.language.core.mbarrier_arrays import Barrier, Barriers
from tilec.language.core.sources import add_source, sources
from tilec.language.extern.assembly import Descriptor, by_isa, from_words, meant, to_words
from tilec.language.simt.pointers import slots_of
from tilec.layout.index import flatten, unflatten

__all__ = ["import_source"]


def import_source(source: str | None = None) -> None:
    """Lets `T.call_extern` call the device functions in `source`, anywhere in the program."""
    if source is not None:
        add_source(source, "the operand of T.import_source")


def without_comments(source: str) -> str:
    """C++ source in which a search finds only code."""
    return re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)


def is_defined(name: str) -> bool:
    """Whether the source imported so far defines a function or a macro called `name`."""
    word = re.escape(name)
    definition = re.compile(rf"#\s*define\s+{word}\(|[\w>*&]\s*\b{word}\s*\([^;{{}}]*\)[\w\s]*\{{")
    return any(
        not re.search(r"\b(if|while|for|switch)\s*\([^;{}]*$", text[: found.start() + 1])
        for text in (without_comments(each) for each in sources() if name in each)
        for found in definition.finditer(text)
    )


def call(result: Any, name: Any, operands: Sequence[Any], meaning: Callable[..., Any] | None = None) -> Any:
    """Calls the C++ function `name` in each thread, and converts its value to the dtype `result`.

    `meaning` takes the operands and does the same in the language. It runs wherever C++ cannot.
    """
    tracer = current()
    kernel = tracer.require_kernel("T.call_extern")
    if not isinstance(name, str) or not name.strip():
        raise error(f"T.call_extern needs the name of a function, but got {messages.describe(name)}")
    is_void = result is None or str(result) in ("void", "")
    # A statement's dtype is `handle` by custom, and so is a pointer's.
    types = [] if is_void or (meaning and as_dtype(result) == HANDLE) else [as_dtype(result)]
    # Opening a branch on the instruction set would make every element a mere value.
    are_places = [*map(_is_current_element, operands)]

    def compile() -> list[Any]:
        described = [*map(_describe, operands, are_places)]
        words = [word for type in types for word in words_of(type)]
        attributes = {
            "callee": name.strip(),
            "parameters": ir.ArrayAttr.get([ir.StringAttr.get(parameter) for parameter, _ in described]),
            "returns": types[0].name if types else None,
            "block_shape": ir.DenseI64ArrayAttr.get(kernel.block_shape),
        }
        inputs = [value for _, values in described for value in values]
        op = tracer.effect("tile.call_extern", inputs, [*map(tracer.scalar_type, words)], attributes)
        parts = [*map(tracer.result, op.results, words)]
        return [from_words(parts, type) for type in types]

    def interpret() -> list[Any]:
        assert meaning is not None
        return meant(meaning(*map(_for_meaning, operands)), types)

    values = compile() if meaning is None else by_isa("ptx", types, compile, interpret)
    return values[0] if values else None


def _is_current_element(operand: Any) -> bool:
    """Whether `operand` names an element that still holds its value, so that C++ may bind a reference."""
    if isinstance(operand, Reference):
        return operand.dtype.lanes == 1
    if not isinstance(operand, Load) or not isinstance(operand.buffer, Buffer) or operand.is_by_name:
        return False
    return any(load is operand for scope in current().scope.outward() for load in scope.loads.values())


def _describe(operand: Any, is_place: bool) -> tuple[str, list[ir.Value]]:
    """The entry of a `tile.call_extern`'s parameters for an argument, and its inputs."""
    tracer = current()
    if isinstance(operand, str):
        return f"string {operand}", []
    if isinstance(operand, Address):
        return f"value {HANDLE}", [operand.argument.value]
    if isinstance(operand, Barrier):
        return "barrier", [operand.array.operand(), tracer.value(operand.index)]
    if isinstance(operand, Descriptor):
        return "descriptor", [tracer.value(operand.address())]
    if is_place:
        return f"element {operand.dtype}", _place(operand.buffer, operand.indices)
    if isinstance(operand, (Buffer, Pointer)):
        return _describe_pointer(operand if isinstance(operand, Pointer) else operand.data)
    value = operand.vector() if isinstance(operand, Region) else operand
    value = value.load() if isinstance(value, Reference) else value
    value = value if isinstance(value, Vector) else lifting.scalar(value)
    return f"value {value.dtype}", tracer.values(to_words(value))


def _describe_pointer(start: Pointer) -> tuple[str, list[ir.Value]]:
    tracer, buffer, indices = current(), start.buffer, start.indices
    if isinstance(buffer, Barriers):
        return "barriers", [buffer.operand(), tracer.value(conversions.cast(indices[0], INT32))]
    if buffer.space == TMEM:
        raise error(f"`{buffer.name}` is in tensor memory, which has no address in C++")
    names_registers = not tracer.enclosing(Kind.PARALLEL) and all(
        ranges.bounds(each) == (0, 0) for each in indices[:-1]
    )
    if buffer.space == FRAGMENT and indices and names_registers:
        if buffer.register_count is None:
            number = conversions.cast(indices[-1], INT32)
            return f"registers {buffer.dtype}", [buffer.handle(), tracer.value(number)]
        return f"pointer {buffer.dtype}", _place(slots_of(buffer, "the argument"), indices[-1:])
    return f"pointer {buffer.dtype}", _place(buffer, indices)


def _place(buffer: Any, indices: Sequence[Any]) -> list[ir.Value]:
    return [buffer.handle(), *current().values([checks.integer(each, "an index") for each in indices])]


@dataclass(frozen=True, eq=False)
class _Elements(Pointer):
    """A pointer that a `meaning` can index, as C++ would."""

    def _place(self, offset: Any) -> tuple[Buffer, Sequence[Any]]:
        buffer, lanes = self.buffer, self.buffer.dtype.lanes
        if buffer.space == FRAGMENT and not current().enclosing(Kind.PARALLEL):
            return slots_of(buffer, "this pointer"), [self.indices[-1] + offset]
        if buffer.space in (LOCAL, FRAGMENT) and buffer.ndim <= 1:
            return buffer, [index // lanes + offset for index in self.indices[: buffer.ndim]]
        return buffer, unflatten(flatten(self.indices, buffer.sizes) // lanes + offset, buffer.shape)

    def __getitem__(self, offset: Any) -> Any:
        buffer, indices = self._place(offset)
        return buffer.load(indices)

    def __setitem__(self, offset: Any, value: Any) -> None:
        buffer, indices = self._place(offset)
        buffer.store(indices, value)


def _for_meaning(operand: Any) -> Any:
    operand = operand.data if isinstance(operand, Buffer) and not isinstance(operand, Barriers) else operand
    return _Elements(operand.buffer, operand.indices) if isinstance(operand, Pointer) else operand
