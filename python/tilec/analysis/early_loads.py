"""The loads of a serial loop that need nothing from earlier iterations, and so can start before them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, LANE_OPS, Access, accesses, is_ordered, is_written
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.recurrences import carried_buffers
from tilec.analysis.speculation import may_run_masked
from tilec.analysis.views import alignment_bytes, base_of, locate_element
from tilec.ir.buffers import GLOBAL, LOCAL, SHARED, scope_of, storage_bits
from tilec.ir.layouts import distributed_layout
from tilec.ir.scalars import constant_value
from tilec.ir.walk import blocks, body, enclosing, is_defined_in, parents, producer, terminator, walk
from tilec.layout.index import Index, Variable

#: These keep their place in a thread's code, but change no tensor that the kernel only reads.
_EXCHANGES = ("tile.barrier", "tile.reduce", "tile.scan", "tile.convert_layout", *LANE_OPS)


@dataclass(frozen=True)
class EarlyLoads:
    """Loads from tensors, at any depth of a loop. The counts are for one iteration in one thread."""

    #: The loads, all that their addresses and conditions are computed from, and the ops around those.
    ops: frozenset[ir.OpView]
    #: The results of the former.
    values: frozenset[ir.Value]
    #: About how many registers the loads fill.
    registers: float
    #: How many of those the next iteration reads too, as where a window slides.
    reused: float
    #: Whether the threads wait for each other at barriers.
    has_exchanges: bool
    #: Whether one's address or condition is computed from another's value, as in a gather.
    are_chained: bool
    #: About how many ops the whole iteration expands to.
    length: int


def early_loads(loop: ir.OpView, indices: Indices) -> EarlyLoads | None:
    """None if there are none, or if the loop is more than element accesses, exchanges and local calls."""
    inside, ops = accesses(loop), walk(loop)[1:]
    if not any(access.scope == GLOBAL and access.op.name == "tile.load" for access in inside):
        return None
    others = (
        access for access in inside if access.op.name not in (*ELEMENT_OPS, *_EXCHANGES, "tile.async_copy")
    )
    if not all(access.op.name == "tile.inlined_call" and access.scope == LOCAL for access in others):
        return None
    ordered = [op for op in ops if is_ordered(op) or op.name in _EXCHANGES]
    if any(op.name not in _EXCHANGES or "id" in op.attributes for op in ordered):
        return None
    if any(op.regions and op.name != "scf.if" and _repeats(op) is None for op in ops):
        return None

    steady = _steady_loads(loop, inside, bool(ordered), indices)
    known = _computable(loop, ops, steady)
    loads = [op for op in ops if op in known and op.name == "tile.load" and scope_of(op.buffer) == GLOBAL]
    values, registers, reused, are_chained = set[ir.Value](), 0.0, 0.0, False
    for load in loads:
        around = [op.opview for op in parents(load, loop)]
        inputs = inputs_of([load.result, *(value for op in around for value in op.operands)], loop)
        if body(loop).arguments[0] in inputs:
            are_chained |= any(other.result in inputs for other in loads if other != load)
            values |= inputs
            varied = (op for op in around if not inputs.isdisjoint(body(op).arguments))
            own = _registers(load, math.prod(_repeats(op) or 1 for op in varied), loop, indices)
            registers, reused = registers + own, reused + own * (1 - 1 / _window(load, loop, indices))
    length = sum(math.prod(_repeats(outer.opview) or 1 for outer in parents(op, loop)) for op in ops)
    makers = [op for value in values if is_defined_in(value, loop) and (op := producer(value))]
    needed = frozenset([*makers, *(outer.opview for op in makers for outer in parents(op, loop))])
    if not values:
        return None
    has_exchanges = any(map(_waits_for_block, ordered))
    return EarlyLoads(needed, frozenset(values), registers, reused, has_exchanges, are_chained, length)


def _waits_for_block(op: ir.OpView) -> bool:
    """An exchange within a thread or a warp uses no shared memory."""
    return op.name == "tile.barrier" or any(access.scope == SHARED for access in accesses(op))


def starts_at_words(access: ir.OpView, indices: Indices) -> bool:
    """Whether each row of the tensor that it accesses starts at a multiple of 32 bits."""
    base, bits = base_of(access.buffer), storage_bits(access.buffer.type.element_type)
    strides = [*map(indices.exact, base.owner.strides)][:-1]
    return alignment_bytes(base) >= 4 and all((each * bits).is_multiple_of(32) for each in strides)


def _registers(load: ir.OpView, count: int, loop: ir.OpView, indices: Indices) -> float:
    """Narrow elements share a register if they are neighbours, in rows that start at whole words."""
    location, bits = locate_element(load, indices), storage_bits(load.buffer.type.element_type)
    *_, last = [*map(indices.exact, location.base.owner.strides)] or [Index()]
    has_neighbours = last == 1 and (
        count > 1 or location.coordinates[-1].coefficient(indices.loop_variables(loop)[0]) == 1
    )
    return count * (bits if has_neighbours and starts_at_words(load, indices) else max(bits, 32)) / 32


def _window(load: ir.OpView, loop: ir.OpView, indices: Indices) -> int:
    """How many elements in a row a thread loads, in the direction in which each iteration moves by one."""
    parallel = next((op.opview for op in parents(load, loop) if op.name == "tile.parallel"), None)
    layout = parallel and distributed_layout(parallel)
    if not layout or (axes := layout.axes()) is None or trip_count(loop) is None:
        return 1
    coordinates = locate_element(load, indices).coordinates

    def direction(variable: Variable, sign: int = 1) -> list[int | None]:
        return [(each * sign).coefficient(variable) for each in coordinates]

    (counter,), variables = indices.loop_variables(loop), indices.loop_variables(parallel)
    moves = [direction(counter, sign) for sign in (1, -1)]
    if None in moves[0] or any(constant_value(step) != 1 for step in [*loop.operands][2:]):
        return 1
    runs = {axis.dim: axis.radix for axis in axes[1] if axis.dim is not None and axis.step == 1}
    return next((length for dim, length in runs.items() if direction(variables[dim]) in moves), 1)


def _repeats(op: ir.OpView) -> int | None:
    """How often a thread runs the body of a loop, if that is a constant."""
    if op.name == "tile.parallel":
        layout = distributed_layout(op)
        return None if layout is None or "async" in op.attributes else layout.register_count
    return trip_count(op) if op.name == "scf.for" else None


def _steady_loads(
    loop: ir.OpView, inside: list[Access], has_exchanges: bool, indices: Indices
) -> set[ir.OpView]:
    """Those whose elements are already, at the start of the loop, what they will read."""
    if has_exchanges:
        # A barrier may pass on what another thread writes, within the loop or not.
        writes = [a for a in accesses(enclosing(loop, "tile.kernel")) if a.writes and a.scope == GLOBAL]
        changing = {a.base for a in inside if a.scope == SHARED or is_written(a.base, writes)}
        changing.update(access.base for access in inside if access.writes)
    else:
        changing = carried_buffers(loop, indices)
        for inner in walk(loop, "scf.for", "tile.parallel")[1 if loop.name == "scf.for" else 0 :]:
            changing |= carried_buffers(inner, indices)
    steady, written = set(), dict[ir.Value, Access]()
    for access in inside:
        if access.writes:
            written[access.base] = access
        elif not (access.base in changing or is_written(access.base, written.values())):
            steady.add(access.op)
    return {op for op in steady if op.name == "tile.load" and not is_defined_in(base_of(op.buffer), loop)}


def _computable(loop: ir.OpView, ops: list[ir.OpView], steady: set[ir.OpView]) -> set[ir.OpView]:
    """The ops that need only `steady` loads for their operands, and to decide whether they run."""
    known: set[ir.OpView] = set()

    def is_known(value: ir.Value) -> bool:
        if (op := producer(value)) is None or not is_defined_in(value, loop):
            return True
        yielded = (each for block in blocks(op) for each in terminator(block).operands)
        return op in known and all(map(is_known, yielded))

    for op in ops:
        may_move = op.regions or ((op in steady or op.name not in ELEMENT_OPS) and may_run_masked(op, loop))
        if may_move and (op.parent == loop or op.parent.opview in known) and all(map(is_known, op.operands)):
            known.add(op)
    return known
