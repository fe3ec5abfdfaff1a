"""Loads what several iterations of a serial loop need before it runs any of them.

    for k:  use(A[k])        becomes        for each batch:  for u:  a[u] = A[k + u]
                                                             for u:  use(a[u])

A warp stalls at the first use of a load, so the loop on the left pays the memory's whole latency in each
iteration. Unrolling alone seldom helps, since ptxas moves no load above a branch, a barrier or a store that
may alias it. Each load gets a loop of its own, so a gather's indices all arrive before its rows start.

Only iterations that the loop has are loaded, under the conditions that they had. The rest of a run-time
number of iterations stays a plain loop.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import LANE_OPS, WARP_OPS, is_ordered
from tilec.analysis.dataflow import inputs_of
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.lookahead import Scope, prerequisites
from tilec.analysis.moves import thread_move_into
from tilec.analysis.pressure import OTHER_REGISTERS, Pressure, registers_of
from tilec.analysis.views import base_of, label_of, loop_shape
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, scope_of
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.scalars import constant, constant_value, i32
from tilec.ir.walk import (
    COUNTED_LOOPS,
    LOOPS,
    body,
    enclosing,
    has_unroll_hint,
    parents,
    statements,
    terminator,
    walk,
)
from tilec.layout.distributed import Digit, Distributed
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.occupancy import has_sm_to_itself, most_registers

#: For the loads in flight. Where other blocks could use the registers, they hide latency just as well.
_REGISTERS, _REGISTERS_ALONE = 32, 128
_MOST_ITERATIONS = 64
#: If the number of iterations is unknown, up to this many less one are left for the plain loop.
_MOST_OF_UNKNOWN = 8
#: For a batch in one thread. More would cost compile time, and room in the instruction cache.
_MOST_OPS = 2500


def batch_loads(kernel: ir.OpView, settings: Settings) -> None:
    """Assumes that parallel loops have layouts, and that barriers come later."""
    if not settings.options.batched_loads or walk(kernel, "tile.set_registers"):
        return
    found = {loop: loads for loop in walk(kernel, *COUNTED_LOOPS) if (loads := _loads_of(loop))}
    outer = {parent.opview for loop in found for parent in parents(loop, kernel)}
    if not (loops := [loop for loop in found if loop not in outer]):
        return
    pressure, indices = Pressure(kernel), Indices(kernel)
    wanted = _REGISTERS_ALONE if has_sm_to_itself(kernel, limits_of(settings)) else _REGISTERS
    sizes = []
    for loop in loops:
        in_use = pressure.peak(enclosing(loop, "tile.parallel") or loop) + OTHER_REGISTERS
        spare = min(wanted, most_registers(kernel) - in_use)
        needed = sum(_registers_for(load, loop, indices) for load in found[loop])
        sizes.append(_batch_size(loop, min(spare // needed, _MOST_OPS // _length(loop))))
    for loop, size in zip(loops, sizes, strict=True):
        if size > 1:
            build.remark(loop, f"this loop loads {size} iterations at a time")
            _split_into_batches(loop, found[loop], size, Indices(kernel))


def _loads_of(loop: ir.OpView) -> list[ir.OpView]:
    """The loads from tensors that could run some iterations early."""
    is_plain = not has_unroll_hint(loop) and "manual" not in loop.attributes and len(loop.results) == 0
    if (
        not is_plain
        or _step(loop) <= 0
        or _counter(loop).type.width != 32
        or not all(map(_may_pass, walk(loop)))
    ):
        return []
    scope, loads = Scope(loop), []
    for load in walk(loop, "tile.load"):
        if scope_of(load.buffer) != GLOBAL or load.result.type.width < 8 or not _fits_an_array(load, loop):
            continue
        try:
            prerequisites(load, load.result, scope)
        except Declined:
            continue
        if _counter(loop) in inputs_of(load.operands, loop):
            loads.append(load)
    return loads


def _may_pass(op: ir.OpView) -> bool:
    """Whether loads may move above `op`. Loops of gemms, or that fill shared memory, have their own ways."""
    if op.name in ("tile.gemm", "tile.copy", *WARP_OPS) or thread_move_into(op):
        return False
    return (
        not is_ordered(op) or op.name in LANE_OPS or (op.name == "tile.barrier" and "id" not in op.attributes)
    )


def _inner_loops(load: ir.OpView, loop: ir.OpView) -> list[ir.OpView]:
    """Those between the two, outermost first."""
    return [op.opview for op in parents(load, loop) if op.name in (*LOOPS, "tile.parallel")][::-1]


def _fits_an_array(load: ir.OpView, loop: ir.OpView) -> bool:
    """Whether the variables of the loops around `load` can number registers."""
    inner = _inner_loops(load, loop)
    if len(inner) == 1 and (layout := distributed_layout(inner[0])):
        return layout.thread_count // layout.copies * layout.register_count == math.prod(layout.padded)
    return all(
        each.name == "scf.for"
        and has_unroll_hint(each)
        and _counter(each).type.width == 32
        and constant_value(each.operands[0]) == 0
        and _step(each) == 1
        and trip_count(each)
        for each in inner
    )


def _counter(loop: ir.OpView) -> ir.Value:
    return body(loop).arguments[0]


def _step(loop: ir.OpView) -> int:
    """0 if it is not a constant."""
    return int(constant_value(loop.operands[2]) or 0) if loop.name == "scf.for" else 1


def _copies(loop: ir.OpView) -> int:
    """How often expansion repeats the body of an op."""
    if loop.name == "tile.parallel" and (layout := distributed_layout(loop)):
        return layout.register_count
    return (trip_count(loop) or 1) if loop.name == "scf.for" and has_unroll_hint(loop) else 1


def _registers_for(load: ir.OpView, loop: ir.OpView, indices: Indices) -> int:
    """What one iteration's values take. LLVM merges the loads of one element."""
    inputs, count = inputs_of(load.operands, enclosing(loop, "tile.kernel")), 1
    for each in (*_inner_loops(load, loop), *filter(None, [enclosing(loop, "tile.parallel")])):
        extents = loop_shape(each, indices) if each.name == "tile.parallel" else [_copies(each)]
        used = (extent for extent, at in zip(extents, body(each).arguments, strict=True) if at in inputs)
        count *= min(_copies(each), math.prod(used))
    return -(-count * int(load.result.type.width) // 32)


def _length(loop: ir.OpView) -> int:
    """About how many ops an iteration expands to."""

    def length(op: ir.OpView) -> int:
        own = 2 * registers_of(base_of(op.source)) + 20 if op.name in ("tile.reduce", "tile.scan") else 1
        return own * math.prod(_copies(each.opview) for each in parents(op))

    return sum(map(length, walk(loop)))


def _batch_size(loop: ir.OpView, most: int) -> int:
    """One that divides the iterations, if there is such a one near `most`."""
    if (trips := trip_count(loop)) is None:
        return min(1 << max(most, 1).bit_length() - 1, _MOST_OF_UNKNOWN)
    most = min(most, trips, _MOST_ITERATIONS)
    return next((size for size in range(most, max(most // 2, 1), -1) if trips % size == 0), most)


def _split_into_batches(loop: ir.OpView, loads: Sequence[ir.OpView], size: int, indices: Indices) -> None:
    start, stop, span = loop.operands[0], loop.operands[1], size * _step(loop)
    with build.before(loop):
        wide = ir.IntegerType.get_signless(64)
        distance = arith.maxsi(
            arith.subi(arith.extsi(wide, stop), arith.extsi(wide, start)), constant(0, wide)
        )
        trips = trip_count(loop)
        if trips is None:
            batches = arith.trunci(start.type, arith.divui(distance, constant(span, wide)))
        else:
            batches = i32(trips // size)
        with build.serial(i32(0), batches) as outer:
            first = arith.addi(start, arith.muli(outer.induction_variable, i32(span)))
            _emit_batch(loop, loads, first, size, indices)
        rest = arith.addi(start, arith.muli(batches, i32(span)))
        if trips is None:
            loop.operands[0] = rest
            return
        if trips % size:
            _emit_batch(loop, loads, rest, trips % size, indices)
    loop.erase()


def _emit_batch(
    loop: ir.OpView, loads: Sequence[ir.OpView], first: ir.Value, size: int, indices: Indices
) -> None:
    """Builds `size` iterations of `loop`, of which the first has that value of its counter."""
    with build.serial(i32(0), i32(size)) as batch:
        batch.attributes["tile.unroll"] = ir.UnitAttr.get()
        mapping = {_counter(loop): arith.addi(first, arith.muli(batch.induction_variable, i32(_step(loop))))}
        for op in statements(body(loop)):
            build.clone(op, mapping)
    pairs = zip(walk(loop, "tile.load"), walk(batch, "tile.load"), strict=True)
    for load in [copy for original, copy in pairs if original in loads]:
        _load_before(batch, load, _array_for(load, batch, size, indices))


def _array_for(load: ir.OpView, batch: ir.OpView, size: int, indices: Indices) -> ir.Value:
    inner, label = _inner_loops(load, batch), label_of(load.buffer)
    with build.before(batch, load.location):
        if not inner or (layout := distributed_layout(inner[0])) is None:
            return build.alloc(label, [size, *map(_copies, inner)], load.result.type, LOCAL)
        array = build.alloc(label, [size, *loop_shape(inner[0], indices)], load.result.type, FRAGMENT)
    registers = (*layout.registers, Digit(size, math.prod(layout.padded)))
    set_distributed_layout(array.owner, Distributed((size, *layout.padded), layout.threads, registers))
    return array


def _load_before(batch: ir.OpView, load: ir.OpView, array: ir.Value) -> None:
    """Moves `load` to a copy of `batch` that only fills `array`."""
    place = [at for each in (batch, *_inner_loops(load, batch)) for at in body(each).arguments]
    keep = prerequisites(load, load.result, Scope(batch)) | {batch, terminator(body(batch))}
    with build.after(load):
        value = build.load(array, place)
        load.result.replace_all_uses_with(value)
        store = tile.StoreOp(load.result, array, place)
    with build.before(batch):
        build.clone_only([batch], keep | {store}, {})
    store.erase()
    load.erase()
