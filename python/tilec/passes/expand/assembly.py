"""Expands the ops that are the same on every target but for their text: inline assembly and fences."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from urllib.parse import quote

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.analysis.views import locate
from tilec.errors import UnsupportedError
from tilec.ir.buffers import SHARED, enum_case, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.layout.index import ALWAYS, Index
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.iterations import first_copy_only
from tilec.passes.expand.kernel import Frame, Kernel, lowered_type, rule
from tilec.passes.expand.memory import Memory, address_of
from tilec.passes.expand.registers import storage_type


@rule("tile.has_isa")
def _has_isa(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    """On the right GPU both sides of the branch stay, since the simulator takes the other one."""
    is_possible = op.isa.value == kernel.instructions.isa
    answer = kernel.builder.pure(op.name, [], op.result.type, isa=op.isa) if is_possible else Index()
    for frame in frames:
        frame.bind(op.result, answer)


@rule("tile.inline_asm")
def _inline_asm(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    where, builder = source_line(op.location), kernel.builder
    if op.isa.value != kernel.instructions.isa:
        raise UnsupportedError(
            f"this assembly is {op.isa.value}, but {kernel.settings.target.name} runs "
            f"{kernel.instructions.isa}; give it a `meaning` to use there",
            where,
        )
    types = [lowered_type(result.type) for result in op.results]
    text = origin_comment(op, "T.inline_asm") + op.text.value
    rules = ",".join(filter(None, [op.constraints.value, "" if op.pure else "~{memory}"]))
    for frame in frames:
        inputs = [_input(kernel, value, frame) for value in op.inputs]
        emit = functools.partial(emit_assembly, types, inputs, text, rules, not op.pure)
        when = ALWAYS if op.pure else frame.guard(first_copy_only(op))
        zeros = [builder.constant(0, type) for type in types]
        frame.bind_results(op, builder.choose(when, types, emit, zeros.copy))


def origin_comment(op: ir.OpView, what: str) -> str:
    """The first line of the author's assembly, by which later stages can name `what` it is, and where."""
    where = source_line(op.location)
    # ptxas takes only ASCII, even in a comment.
    place = f" at {quote(str(where), safe='/:')}" * bool(where)
    return f"// {quote(what, safe=' :<>,')}{place}\n\t"


def emit_assembly(
    types: Sequence[ir.Type], inputs: Sequence[ir.Value], text: str, rules: str, has_side_effects: bool
) -> list[ir.Value]:
    """Emits a statement with results of those `types`."""
    packed = llvm.StructType.get_literal(types) if len(types) > 1 else types[0] if types else None
    results = llvm.InlineAsmOp(packed, inputs, text, rules, has_side_effects=has_side_effects).results
    if len(types) > 1:
        return [llvm.extractvalue(type, results[0], [number]) for number, type in enumerate(types)]
    return list(results)


def _input(kernel: Kernel, value: ir.Value, frame: Frame) -> ir.Value:
    if not isinstance(value.type, ir.MemRefType):
        return frame.value(value)
    return address_at(value, [Index()] * len(shape_of(value)), frame)


def address_at(view: ir.Value, indices: Sequence[Index], frame: Frame) -> ir.Value:
    """The address of an element as an integer: of 32 bits in shared memory, and of 64 in global."""
    kernel = frame.kernel
    memory = Memory.at(kernel, locate(view, indices, kernel.indices), storage_type(view.type.element_type))
    position = memory.offset(frame) // (memory.unit.width // memory.type.width)
    address = address_of(kernel, memory.array(frame), position)
    return llvm.ptrtoint(integer_type(32 if scope_of(view) == SHARED else 64), address)


@rule("tile.memory_fence")
def _memory_fence(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    among = op.among.value
    llvm.FenceOp(llvm.AtomicOrdering[enum_case(op.order)], syncscope=None if among == "system" else among)
