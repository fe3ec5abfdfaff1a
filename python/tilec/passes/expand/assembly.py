"""Expands the ops that are the same on every target but for their text: inline assembly and fences."""

from __future__ import annotations

import functools
from urllib.parse import quote

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.analysis.views import locate
from tilec.errors import UnsupportedError
from tilec.ir.buffers import SHARED, enum_case, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.layout.index import ALWAYS, Index
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.elements import first_copy_only
from tilec.passes.expand.kernel import Frame, Kernel, lowered_type, rule
from tilec.passes.expand.memory import Memory, address_of
from tilec.passes.expand.registers import storage_type

#: Starts a comment at the head of the author's assembly, which goes on with its file and line.
ORIGIN = "// T.inline_asm at "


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
    packed = llvm.StructType.get_literal(types) if len(types) > 1 else types[0] if types else None
    # ptxas takes only ASCII, even in a comment.
    text = f"{ORIGIN}{quote(str(where), safe='/:')}\n\t" * bool(where) + op.text.value
    rules = ",".join(filter(None, [op.constraints.value, "" if op.pure else "~{memory}"]))

    def emit(inputs: list[ir.Value]) -> list[ir.Value]:
        results = llvm.InlineAsmOp(packed, inputs, text, rules, has_side_effects=not op.pure).results
        if len(types) > 1:
            return [llvm.extractvalue(type, results[0], [number]) for number, type in enumerate(types)]
        return list(results)

    for frame in frames:
        inputs = [_input(kernel, value, frame) for value in op.inputs]
        when = ALWAYS if op.pure else frame.guard(first_copy_only(op))
        zeros = [builder.constant(0, type) for type in types]
        frame.bind_results(op, builder.choose(when, types, functools.partial(emit, inputs), zeros.copy))


def _input(kernel: Kernel, value: ir.Value, frame: Frame) -> ir.Value:
    if not isinstance(value.type, ir.MemRefType):
        return frame.value(value)
    location = locate(value, [Index()] * len(shape_of(value)), kernel.indices)
    memory = Memory.at(kernel, location, storage_type(value.type.element_type))
    position = memory.offset(frame) // (memory.unit.width // memory.type.width)
    address = address_of(kernel, memory.array(frame), position)
    return llvm.ptrtoint(integer_type(32 if scope_of(value) == SHARED else 64), address)


@rule("tile.memory_fence")
def _memory_fence(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    among = op.among.value
    llvm.FenceOp(llvm.AtomicOrdering[enum_case(op.order)], syncscope=None if among == "system" else among)
