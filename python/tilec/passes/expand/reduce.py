"""Expands a reduction in three steps: within a thread, between lanes, and between warps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import math
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.reductions import exchange_of, is_float_sum, is_pairwise, joined_to
from tilec.ir.buffers import enum_case, shape_of
from tilec.ir.scalars import accumulate, combine, constant_value, identity, is_unsigned
from tilec.ir.walk import integer_attribute, is_produced_by, preceding, walk
from tilec.layout.index import Index, flatten, guard, within
from tilec.layout.reduction import Exchange, PairwiseExchange
from tilec.passes.expand.exchange import Scratch, is_set, layout_of, move_packed, read_fragment
from tilec.passes.expand.kernel import Frame, Kernel, rule
from tilec.passes.expand.registers import (
    to_storage,
    write_register,
)

_Combine = Callable[[ir.Value, ir.Value], ir.Value]


@rule("tile.reduce")
def _reduce(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    (frame,) = frames
    exchange = Exchange((), ()) if op.partial else exchange_of(op, kernel.settings.target.warp_size)
    if isinstance(exchange, PairwiseExchange):
        _in_pairs(kernel, op, frame, exchange)
    else:
        _by_layout(kernel, op, frame, exchange)
    if exchange.groups > 1 and not op.joined:
        kernel.instructions.barrier()
        for each in joined_to(op):
            with each.location:
                _collect(kernel, each, frame)


def _combiner(op: ir.OpView) -> _Combine:
    return functools.partial(combine, enum_case(op.combiner), type=op.target.type.element_type)


def _write_results(op: ir.OpView, frame: Frame, totals: Sequence[ir.Value]) -> None:
    builder, target = frame.kernel.builder, frame.value(op.target)
    if op.accumulate:
        scaled = {} if is_pairwise(op) else _products_in(op.target, op, frame)
        element, olds = op.target.type.element_type, read_fragment(frame, op.target)
        totals = [
            accumulate("add", new, scaled[register], element)
            if register in scaled
            else _combiner(op)(old, new)
            for register, (old, new) in enumerate(zip(olds, totals, strict=True))
        ]
    for register, value in enumerate(totals):
        write_register(builder, target, register, to_storage(builder, value))


def _by_layout(kernel: Kernel, op: ir.OpView, frame: Frame, exchange: Exchange) -> None:
    """Combines in the order that needs the fewest exchanges."""
    if op.finish:
        partials = read_fragment(frame, op.target)
    else:
        fusing = functools.partial(accumulate, enum_case(op.combiner), type=op.target.type.element_type)
        shares = _own_values(kernel, op, frame, _products_in(op.source, op, frame))
        partials = [_combine_all(_combiner(op), [*share.values()], fusing) for share in shares]
    partials, halvings = _between_lanes(kernel, op, exchange, partials)

    # A lane now has the registers whose lowest bits are its `divided` bits.
    thread, divided = kernel.thread, exchange.lane_bits[:halvings]
    if exchange.groups > 1:
        own = sum((thread // bit % 2 * (1 << n) for n, bit in enumerate(divided)), Index())
        group = exchange.group_of(thread)
        offers = [(own + (n << halvings), group, value) for n, value in enumerate(partials)]
        return _offer(op, frame, exchange.groups, offers, exchange.lane_in_group(thread, halvings))
    if divided:
        builder, first = kernel.builder, thread - sum(thread // bit % 2 * bit for bit in divided)
        lanes = [
            first + sum(bit for n, bit in enumerate(divided) if k >> n & 1) for k in range(1 << halvings)
        ]
        partials = [kernel.instructions.read_lane(x, builder.i32(lane)) for x in partials for lane in lanes]
    _write_results(op, frame, partials)


def _between_lanes(
    kernel: Kernel, op: ir.OpView, exchange: Exchange, values: list[ir.Value]
) -> tuple[list[ir.Value], int]:
    """The results that this lane is left with, and how often their number was halved."""
    builder, instructions, element = kernel.builder, kernel.instructions, op.target.type.element_type
    if 1 << len(exchange.lane_bits) == kernel.settings.target.warp_size:
        totals = [instructions.reduce_warp(enum_case(op.combiner), value, element) for value in values]
        if totals[0] is not None:
            return totals, 0
    halvings = exchange.halvings(len(values))
    for level, bit in enumerate(exchange.lane_bits):
        sent = values
        if level < halvings:
            pick, even, odd = (
                functools.partial(builder.select, is_set(kernel, bit)),
                values[::2],
                values[1::2],
            )
            values, sent = [*map(pick, odd, even)], [*map(pick, even, odd)]
        values = [*map(_combiner(op), values, _shuffled(kernel, sent, bit))]
    return values, halvings


def _shuffled(kernel: Kernel, values: Sequence[ir.Value], bit: int) -> list[ir.Value]:
    return move_packed(kernel.builder, values, lambda word: kernel.instructions.shuffle_xor(word, bit))


def _combine_all(both: _Combine, values: Sequence[ir.Value], extend: _Combine) -> ir.Value:
    """In four chains: one would wait on itself, and a full tree would keep many sums alive."""
    chains = [functools.reduce(extend, values[start::4]) for start in range(min(len(values), 4))]
    return functools.reduce(both, chains)


def _in_pairs(kernel: Kernel, op: ir.OpView, frame: Frame, exchange: PairwiseExchange) -> None:
    """Combines as `((a + b) + (c + d)) + ...`."""
    layout, dim, both = layout_of(op.source), integer_attribute(op, "dim"), _combiner(op)
    offers, totals = [], []
    for number, share in enumerate(_own_values(kernel, op, frame, {})):
        registers = sorted(share, key=lambda register: layout.coordinates(0, register)[dim])
        values = [share[register] for register in registers]
        for bit in exchange.levels:
            if bit:
                values = [*map(both, values, _shuffled(kernel, values, bit))]
            else:
                registers, values = registers[::2], _halved(both, values)
        if exchange.groups == 1:
            totals.append(_sum_of_pairs(both, values))
            continue
        for register, value in zip(registers, values, strict=True):
            at = layout.coordinates(kernel.thread, Index(register))[dim]
            offers.append((Index(number), at // (1 << len(exchange.levels)), value))
    if exchange.groups == 1:
        _write_results(op, frame, totals)
    else:
        _offer(op, frame, exchange.groups, offers, exchange.lane_in_group(kernel.thread))


def _sum_of_pairs(both: _Combine, values: Sequence[ir.Value]) -> ir.Value:
    return values[0] if len(values) == 1 else _sum_of_pairs(both, _halved(both, values))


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
    source, target = layout_of(op.source), layout_of(op.target)
    stored, element = op.source.type.element_type, op.target.type.element_type
    values = [known.get(number, value) for number, value in enumerate(read_fragment(frame, op.source))]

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


def _line(kernel: Kernel, op: ir.OpView, register: Index) -> Index:
    """The position in the target of that register's element."""
    layout = layout_of(op.target)
    return Index.of(flatten(layout.coordinates(kernel.thread, register), layout.padded))


def _offer(
    op: ir.OpView, frame: Frame, groups: int, offers: Sequence[tuple[Index, Index, ir.Value]], copy: Index
) -> None:
    """Stores partial results, each for a register of the target and a group, where `copy` is 0."""
    kernel = frame.kernel
    places = [_line(kernel, op, register) * groups + group for register, group, _ in offers]
    is_first = guard([-copy - layout_of(op.source).copy_number(kernel.thread)])
    Scratch(frame, op.scratch).store(places, [value for _, _, value in offers], is_first)


def _collect(kernel: Kernel, op: ir.OpView, frame: Frame) -> None:
    """Combines what the groups have offered."""
    groups, both = exchange_of(op, kernel.settings.target.warp_size).groups, _combiner(op)
    scratch, totals = Scratch(frame, op.scratch), []
    for register in range(layout_of(op.target).register_count):
        start = _line(kernel, op, Index(register)) * groups
        values = scratch.load([start + group for group in range(groups)], is_converged=False)
        totals.append(_sum_of_pairs(both, values) if is_pairwise(op) else _combine_all(both, values, both))
    _write_results(op, frame, totals)
