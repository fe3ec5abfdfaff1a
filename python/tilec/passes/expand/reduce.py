"""Expands a reduction in three steps: within a thread, between lanes, and between warps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import math
from tilec.analysis.views import locate
from tilec.ir.buffers import enum_case, shape_of
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import combine, identity, is_unsigned
from tilec.ir.walk import integer_attribute
from tilec.layout.index import Index, Variable, flatten, guard, within
from tilec.layout.reduction import Exchange
from tilec.passes.expand import vectors
from tilec.passes.expand.elements import load_elements
from tilec.passes.expand.kernel import Frame, Kernel, rule
from tilec.passes.expand.memory import Memory
from tilec.passes.expand.registers import (
    from_storage,
    read_register,
    storage_type,
    to_storage,
    write_register,
)

_Combine = Callable[[ir.Value, ir.Value], ir.Value]


@rule("tile.reduce")
def _reduce(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    (frame,) = frames
    builder, element = kernel.builder, op.target.type.element_type
    layout = distributed_layout(op.source.owner)
    assert layout is not None
    exchange = Exchange.plan(layout, integer_attribute(op, "dim"), kernel.settings.target.warp_size)
    both = functools.partial(combine, enum_case(op.combiner), type=element)

    target = frame.value(op.target)
    if "partial" in op.attributes:
        exchange = Exchange((), ())
    if "finish" in op.attributes:
        partials = [read_register(builder, target, number) for number in range(target.type.shape[0])]
    else:
        partials = [_combine_all(both, values) for values in _own_values(kernel, op, frame)]
    for bit in exchange.lane_bits:
        partials = [both(value, kernel.instructions.shuffle_xor(value, bit)) for value in partials]
    if exchange.groups > 1:
        partials = [
            _combine_all(both, values) for values in _gather_groups(kernel, op, frame, exchange, partials)
        ]

    for register, value in enumerate(partials):
        if "accumulate" in op.attributes:
            value = both(from_storage(builder, read_register(builder, target, register), element), value)
        write_register(builder, target, register, to_storage(builder, value))


def _combine_all(both: _Combine, values: Sequence[ir.Value]) -> ir.Value:
    """In four chains: one would wait on itself, and a full tree would keep many sums alive."""
    chains = [functools.reduce(both, values[start::4]) for start in range(min(len(values), 4))]
    return functools.reduce(both, chains)


def _own_values(kernel: Kernel, op: ir.OpView, frame: Frame) -> list[list[ir.Value]]:
    """For each register of the target, this thread's elements that count toward it."""
    builder, dim = kernel.builder, integer_attribute(op, "dim")
    source, target = distributed_layout(op.source.owner), distributed_layout(op.target.owner)
    assert source is not None and target is not None
    stored, element = op.source.type.element_type, op.target.type.element_type
    array = frame.value(op.source)
    values = [
        from_storage(builder, read_register(builder, array, n), stored) for n in range(source.register_count)
    ]

    shares: list[list[ir.Value]] = [[] for _ in range(target.register_count)]
    for register, value in enumerate(kernel.convert(values, stored, element)):
        if "absolute" in op.attributes and not is_unsigned(element):
            value = (math.absf if isinstance(element, ir.FloatType) else math.absi)(value)
        if source.padded[dim] > shape_of(op.source)[dim]:
            is_inside = within(
                [source.coordinates(kernel.thread, Index(register))[dim]], [shape_of(op.source)[dim]]
            )
            if is_inside:
                value = builder.select(
                    builder.test(is_inside), value, identity(enum_case(op.combiner), element)
                )
        kept = [at for number, at in enumerate(source.coordinates(0, register)) if number != dim]
        shares[target.register_of(kept)].append(value)
    return shares


def _gather_groups(
    kernel: Kernel, op: ir.OpView, frame: Frame, exchange: Exchange, partials: list[ir.Value]
) -> list[list[ir.Value]]:
    """For each register of the target, every group's partial result, passed through the scratch."""
    source, target = distributed_layout(op.source.owner), distributed_layout(op.target.owner)
    assert source is not None and target is not None
    element, thread = op.target.type.element_type, kernel.thread
    position = Variable("position in scratch", 0, shape_of(op.scratch)[0])
    location = locate(op.scratch, [Index.of(position)], kernel.indices)
    starts = [
        Index.of(flatten(target.coordinates(thread, Index(register)), target.padded)) * exchange.groups
        for register in range(target.register_count)
    ]

    with kernel.builder.when(guard([-exchange.lane_in_group(thread) - source.copy_number(thread)])):
        own = [frame.child({position.source: start + exchange.group_of(thread)}) for start in starts]
        values = [to_storage(kernel.builder, value) for value in partials]
        vectors.store(Memory.at(kernel, location, storage_type(element)), own, values, ())
    kernel.instructions.barrier()
    groups = range(exchange.groups)
    return [
        load_elements(
            kernel, location, element, [frame.child({position.source: start + each}) for each in groups]
        )
        for start in starts
    ]
