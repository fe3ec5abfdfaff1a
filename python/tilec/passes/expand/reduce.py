"""Expands a reduction in three steps: within a thread, between lanes, and between warps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import math
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.reductions import exchange_of, is_float_sum
from tilec.analysis.views import locate
from tilec.ir.buffers import enum_case, shape_of
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import accumulate, combine, constant_value, identity, is_unsigned
from tilec.ir.walk import integer_attribute, is_produced_by, preceding, walk
from tilec.layout.index import Index, Variable, flatten, guard, within
from tilec.layout.reduction import Exchange, PairwiseExchange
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
    builder, element, target = kernel.builder, op.target.type.element_type, frame.value(op.target)
    exchange = exchange_of(op, kernel.settings.target.warp_size)
    both = functools.partial(combine, enum_case(op.combiner), type=element)
    if isinstance(exchange, PairwiseExchange):
        scaled, totals = {}, _in_pairs(kernel, op, frame, exchange, both)
    else:
        scaled = _products_in(op.target, op, frame) if op.accumulate else {}
        totals = _by_layout(kernel, op, frame, Exchange((), ()) if op.partial else exchange, both)
    for register, value in enumerate(totals):
        if register in scaled:
            value = accumulate("add", value, scaled[register], element)
        elif op.accumulate:
            value = both(from_storage(builder, read_register(builder, target, register), element), value)
        write_register(builder, target, register, to_storage(builder, value))


def _by_layout(
    kernel: Kernel, op: ir.OpView, frame: Frame, exchange: Exchange, both: _Combine
) -> list[ir.Value]:
    """The result for each register of the target, in the order that needs the fewest exchanges."""
    if op.finish:
        target = frame.value(op.target)
        partials = [read_register(kernel.builder, target, number) for number in range(target.type.shape[0])]
    else:
        fusing = functools.partial(accumulate, enum_case(op.combiner), type=op.target.type.element_type)
        shares = _own_values(kernel, op, frame, _products_in(op.source, op, frame))
        partials = [_combine_all(both, [*share.values()], fusing) for share in shares]
    for bit in exchange.lane_bits:
        partials = [both(value, kernel.instructions.shuffle_xor(value, bit)) for value in partials]
    if exchange.groups == 1:
        return partials
    offers = [{exchange.group_of(kernel.thread): value} for value in partials]
    return [_combine_all(both, values, both) for values in _gather(kernel, op, frame, exchange, offers)]


def _combine_all(both: _Combine, values: Sequence[ir.Value], extend: _Combine) -> ir.Value:
    """In four chains: one would wait on itself, and a full tree would keep many sums alive."""
    chains = [functools.reduce(extend, values[start::4]) for start in range(min(len(values), 4))]
    return functools.reduce(both, chains)


def _in_pairs(
    kernel: Kernel, op: ir.OpView, frame: Frame, exchange: PairwiseExchange, both: _Combine
) -> list[ir.Value]:
    """The result for each register of the target, as `((a + b) + (c + d)) + ...`."""
    layout, dim = distributed_layout(op.source.owner), integer_attribute(op, "dim")
    assert layout is not None
    offers = []
    for share in _own_values(kernel, op, frame, {}):
        registers = sorted(share, key=lambda register: layout.coordinates(0, register)[dim])
        values = [share[register] for register in registers]
        for bit in exchange.levels:
            if bit:
                values = [both(value, kernel.instructions.shuffle_xor(value, bit)) for value in values]
            else:
                registers, values = registers[::2], _halved(both, values)
        places = (layout.coordinates(kernel.thread, Index(register))[dim] for register in registers)
        offers.append({at // (1 << len(exchange.levels)): x for at, x in zip(places, values, strict=True)})
    if exchange.groups > 1:
        lines = _gather(kernel, op, frame, exchange, offers)
    else:
        lines = [[*offer.values()] for offer in offers]
    while len(lines[0]) > 1:
        lines = [_halved(both, values) for values in lines]
    return [total for (total,) in lines]


def _halved(both: _Combine, values: Sequence[ir.Value]) -> list[ir.Value]:
    return [functools.reduce(both, values[first : first + 2]) for first in range(0, len(values), 2)]


def _products_in(fragment: ir.Value, op: ir.OpView, frame: Frame) -> dict[int, ir.Value]:
    """By register, the products that were just stored in an operand of a sum, which can then fuse them."""
    if not is_float_sum(op) or fragment.type.element_type != op.target.type.element_type:
        return {}
    writer = next((each for each in preceding(op) if is_written(fragment, accesses(each))), None)
    stores = (
        [] if writer is None else [each for each in walk(writer, "tile.store") if each.buffer == fragment]
    )
    if not any(is_produced_by(store.value, "arith.mulf") for store in stores):
        return {}
    array, stored = frame.value(fragment), dict[int, ir.Value]()
    for each in reversed([*ir.InsertionPoint.current.block.operations]):
        if each.name == "memref.store" and each.memref == array:
            if (register := constant_value(each.indices[0])) is None:
                break
            stored.setdefault(int(register), each.value)
        elif any(inner.name != "memref.load" and array in [*inner.operands] for inner in walk(each)):
            break
        if len(stored) == array.type.shape[0]:
            break
    return {register: value for register, value in stored.items() if is_produced_by(value, "arith.mulf")}


def _own_values(
    kernel: Kernel, op: ir.OpView, frame: Frame, known: Mapping[int, ir.Value]
) -> list[dict[int, ir.Value]]:
    """For each register of the target, this thread's elements that count toward it, by their registers."""
    builder, dim = kernel.builder, integer_attribute(op, "dim")
    source, target = distributed_layout(op.source.owner), distributed_layout(op.target.owner)
    assert source is not None and target is not None
    stored, element = op.source.type.element_type, op.target.type.element_type
    array = frame.value(op.source)
    values = [
        known[n] if n in known else from_storage(builder, read_register(builder, array, n), stored)
        for n in range(source.register_count)
    ]

    shares: list[dict[int, ir.Value]] = [{} for _ in range(target.register_count)]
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
        shares[target.register_of(kept)][register] = value
    return shares


def _gather(
    kernel: Kernel,
    op: ir.OpView,
    frame: Frame,
    exchange: Exchange | PairwiseExchange,
    offers: Sequence[Mapping[Index, ir.Value]],
) -> list[list[ir.Value]]:
    """For each register of the target, every group's partial result, given this thread's by their groups."""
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
        places = [start + group for start, offer in zip(starts, offers, strict=True) for group in offer]
        own = [frame.child({position.source: place}) for place in places]
        values = [to_storage(kernel.builder, value) for offer in offers for value in offer.values()]
        vectors.store(Memory.at(kernel, location, storage_type(element)), own, values, ())
    kernel.instructions.barrier()
    groups = range(exchange.groups)
    return [
        load_elements(
            kernel, location, element, [frame.child({position.source: start + each}) for each in groups]
        )
        for start in starts
    ]
