"""Expands a `tile.inlined_call` into inline assembly."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm
from tilec.ir.buffers import storage_bits
from tilec.layout.index import ALWAYS
from tilec.passes.expand.assembly import address_at, emit_assembly, origin_comment
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.iterations import first_copy_only
from tilec.passes.expand.kernel import Frame, lowered_type
from tilec.passes.expand.registers import from_storage, to_storage
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule

_PLACEHOLDER = re.compile(r"\$\$|\$\{(in|out) ([\d ]+)\}")
_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}


@rule.per_frame("tile.inlined_call")
def _inlined_call(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    builder, text = frame.kernel.builder, "" if op.text is None else op.text.value
    named = dict.fromkeys(_PLACEHOLDER.findall(text))
    outs, ins = ([numbers for way, numbers in named if way == each] for each in ("out", "in"))
    if op.text is None:
        outs = [str(number) for number in range(len(op.results))]
    places = {
        key: n for n, key in enumerate([*(("out", each) for each in outs), *(("in", each) for each in ins)])
    }
    text = _PLACEHOLDER.sub(lambda found: f"${{{places[found.groups()]}}}" if found[1] else found[0], text)

    results = [[op.results[int(number)] for number in numbers.split()] for numbers in outs]
    types = [integer_type(max(sum(storage_bits(each.type) for each in word), 16)) for word in results]
    inputs = [_pack(builder, [_input(op, int(n), frame) for n in numbers.split()]) for numbers in ins]
    rules = [f"=&{_CONSTRAINTS[each.width]}" for each in types] + [
        _CONSTRAINTS[each.type.width] for each in inputs
    ]
    has_effects = bool(op.fence or len(op.writes))
    touches_memory = has_effects or bool(len(op.reads))
    text = origin_comment(op, f"T.call_extern of {op.callee.value}") + text

    words = builder.choose(
        frame.guard(first_copy_only(op)) if has_effects else ALWAYS,
        types,
        lambda: emit_assembly(
            types,
            inputs,
            text,
            ",".join(rules + ["~{memory}"] * touches_memory),
            touches_memory or op.ordered,
        ),
        lambda: [builder.constant(0, type) for type in types],
    )
    for word, parts in zip(words, results, strict=True):
        for part, value in zip(parts, _unpack(builder, word, [each.type for each in parts]), strict=True):
            frame.bind(part, value)


def _input(op: ir.OpView, number: int, frame: Frame) -> ir.Value:
    kernel, (value, *rest) = frame.kernel, list(op.inputs)[number:]
    if isinstance(value.type, ir.MemRefType):
        indices = [*map(kernel.indices.of, rest[: value.type.rank])]
        return address_at(value, indices, frame)
    if str(value.type) == "!tile.mbarriers":
        barrier = mbarriers.address(kernel, value.owner, frame.index(kernel.indices.of(rest[0])))
        return llvm.ptrtoint(integer_type(32), barrier)
    emitted = frame.value(value)
    return llvm.ptrtoint(integer_type(64), emitted) if str(value.type) == "!tile.ptr" else emitted


def _pack(builder: Builder, values: Sequence[ir.Value]) -> ir.Value:
    """A register with the bits of `values`."""
    values = [to_storage(builder, each) for each in values]
    bits = len(values) * values[0].type.width
    word = builder.bitcast(builder.pack(values) if len(values) > 1 else values[0], integer_type(bits))
    return builder.resize(word, max(bits, 16))


def _unpack(builder: Builder, word: ir.Value, types: Sequence[ir.Type]) -> list[ir.Value]:
    stored = integer_type(8) if types[0].width == 1 else lowered_type(types[0])
    word = builder.resize(word, len(types) * stored.width)
    if len(types) == 1:
        values = [builder.bitcast(word, stored)]
    else:
        values = builder.unpack(builder.bitcast(word, ir.VectorType.get([len(types)], stored)))
    return [from_storage(builder, each, types[0]) for each in values]
