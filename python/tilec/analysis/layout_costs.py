"""Estimates how long loops and reductions take under the layouts that they and their fragments now have.

A cost is the time of one warp, in the slots in which it could have issued one plain instruction. It is for
comparing layouts of the same code, so what no layout changes is mostly left out.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from tilec._mlir import ir
from tilec.analysis import ownership
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_plain_addition, is_written, own_accesses
from tilec.analysis.indices import Indices, trip_count
from tilec.analysis.moves import move_into
from tilec.analysis.reductions import exchange_of
from tilec.analysis.traffic import SECTOR_BYTES, Stream
from tilec.analysis.views import accessors, is_punned, loop_shape
from tilec.ir.buffers import FRAGMENT, GLOBAL, SHARED, storage_bits
from tilec.ir.layouts import distributed_layout
from tilec.ir.walk import (
    COUNTED_LOOPS,
    LOOPS,
    body,
    integer_attribute,
    is_inside,
    parents,
    thread_count,
    walk,
)
from tilec.layout.conversion import Conversion
from tilec.layout.distributed import Distributed
from tilec.layout.reduction import Exchange
from tilec.layout.scan import Scan

#: How often a loop with run-time bounds is taken to run.
_UNKNOWN_TRIPS = 8
#: For each iteration of a layout with padding, to test whether it exists.
_GUARD_OPS = 1
#: Ops that take a special function unit, or several instructions.
_SLOW_OPS = ("arith.divf", "arith.remf", "tile.libdevice", "tile.rounded", "tile.shuffle")


class Prices(NamedTuple):
    """What a target's operations cost one warp."""

    #: A transcendental function or a division.
    slow_op: float
    #: Any load or store, with its address.
    access: float
    #: A pass over the banks of shared memory, or a lookup of a line in the L1 cache.
    wavefront: float
    #: 32 bytes from the L2 cache, and to it.
    loaded_sector: float
    stored_sector: float
    #: 32 bytes of the device's memory, at a multiprocessor's share of its bandwidth.
    memory_sector: float
    #: The wait for a load from it, which an asynchronous copy avoids if it has that many bits.
    memory_latency: float
    least_async_bits: int
    shuffle: float
    #: The wait for a shuffle whose result the next one needs.
    shuffle_latency: float
    #: With the wait for the shared memory on either side of it.
    barrier: float
    #: How many registers a multiprocessor has for each lane of a warp, and how many one thread may have.
    register_file: int
    most_registers: int


class Costs:
    def __init__(self, kernel: ir.OpView, indices: Indices, prices: Prices, warp_size: int) -> None:
        self._kernel, self._indices, self.prices, self._warp_size = kernel, indices, prices, warp_size
        self._loops: dict[ir.Value, _Loop] = {}
        self._known: dict[Hashable, Any] = {}

    def repeats(self, op: ir.OpView, within: ir.OpView | None = None) -> float:
        """How often the serial loops around `op` run it."""
        loops = (each for each in parents(op, within or self._kernel) if each.name in LOOPS)
        trips = (
            trip_count(each) if each.name in COUNTED_LOOPS else None
            for each in loops
            if each.name != "tile.parallel"
        )
        return math.prod(_UNKNOWN_TRIPS if each is None else each for each in trips)

    def of_loop(self, loop: ir.OpView) -> float:
        """With the conversions of the fragments that are not where it needs them."""
        summary, layout = self._summary(loop), _layout(loop)
        if "in_order" in loop.attributes and self.has_remote_updates(loop):
            # Few threads would do the work of all, in shared memory.
            return summary.repeats * summary.iterations * self.prices.access
        remote = {(use.base, use.writes): use for use in summary.fragments if not self._is_local(loop, use)}
        conversions = sum(self._of_repair(loop, use) for use in remote.values())
        return self.of_own_work(loop, layout) + conversions

    def of_own_work(self, loop: ir.OpView, layout: Distributed) -> float:
        """The loop's arithmetic and its accesses to memory."""
        summary = self._summary(loop)
        return self._once((summary, layout), lambda: summary.repeats * self._work(summary, layout))

    def of_memory(self, loop: ir.OpView) -> float:
        """The part of a loop's cost that is the same in every layout: that of its bytes in device memory."""
        summary = self._summary(loop)
        return summary.repeats * self._of_bytes(summary)

    def has_remote_updates(self, loop: ir.OpView) -> bool:
        """Whether a thread would touch an element that another holds, of a fragment that `loop` writes."""
        uses = self._summary(loop).fragments
        written = {use.base for use in uses if use.writes}
        return _layout(loop).copies > 1 or not all(
            self._is_local(loop, use) for use in uses if use.base in written
        )

    def _is_local(self, loop: ir.OpView, use: Access) -> bool:
        key = use.op, _layout(loop), _layout(use.base.owner)
        return self._once(key, lambda: ownership.is_local(loop, use.op, self._indices))

    def _of_repair(self, loop: ir.OpView, use: Access) -> float:
        """Of bringing a fragment's elements to the threads that touch them in a loop, or back."""
        held, layout = _layout(use.base.owner), _layout(loop)
        wanted = self._once(
            (use.op, layout), lambda: ownership.layout_for_fragment(loop, use.op, self._indices)
        )
        repeats = self._once(
            (use.op, "repairs"), lambda: self.repeats(_hoisted(loop, use.base, self._kernel))
        )
        if wanted is not None:
            return repeats * self._of_conversion(
                use.base, *((wanted, held) if use.writes else (held, wanted))
            )
        accesses = layout.register_count * self.repeats(use.op)
        return repeats * self._of_staging(use.base, 0) + accesses * (
            self.prices.access + self.prices.wavefront
        )

    def _of_conversion(self, fragment: ir.Value, source: Distributed, target: Distributed) -> float:
        prices, bits = self.prices, storage_bits(fragment.type.element_type)
        plan = Conversion.plan(source, target, bits, self._warp_size)
        return (
            plan.selects
            + plan.shuffles * prices.shuffle
            + plan.shared_accesses * prices.access
            + plan.wavefronts * prices.wavefront
            + plan.barriers * prices.barrier
            + plan.warp_barriers * prices.shuffle_latency
        )

    def _of_staging(self, fragment: ir.Value, accesses: int) -> float:
        """Of putting a fragment in shared memory, and making that many accesses to it there."""
        prices = self.prices
        count = _layout(fragment.owner).register_count / 2 + accesses
        return count * (prices.access + prices.wavefront) + 2 * prices.barrier

    def of_reduction(self, reduce: ir.OpView) -> float:
        source, prices = _layout(reduce.source.owner), self.prices
        if (result := source.without(integer_attribute(reduce, "dim"))) is None:
            return self.repeats(reduce) * self._of_staging(reduce.source, 2 * source.register_count)
        exchange = exchange_of(reduce, self._warp_size)
        if isinstance(exchange, Exchange):
            steps, shuffles = len(exchange.lane_bits), exchange.shuffles(result.register_count)
        else:
            steps = sum(map(bool, exchange.levels))
            shuffles = steps * result.register_count
        cost = source.register_count + shuffles * prices.shuffle + steps * prices.shuffle_latency
        if exchange.groups > 1:
            accesses = result.register_count * (1 + math.ceil(exchange.groups / 4))
            cost += 2 * prices.barrier + accesses * (prices.access + prices.wavefront)
            cost += result.register_count * exchange.groups
        if result != _layout(reduce.target.owner):
            cost += self._of_conversion(reduce.target, result, _layout(reduce.target.owner))
        return self.repeats(reduce) * cost

    def of_scan(self, scan: ir.OpView) -> float:
        layout, prices = _layout(scan.source.owner), self.prices
        if layout.axes() is None:
            return self.repeats(scan) * self._of_staging(scan.source, 4 * layout.register_count)
        plan = Scan.plan(layout, integer_attribute(scan, "dim"), self._warp_size)
        steps = sum(bool(level.lane_bit) for level in plan.levels)
        cost = (
            2 * layout.register_count + plan.shuffles * (prices.shuffle + 2) + steps * prices.shuffle_latency
        )
        if plan.groups > 1:
            cost += 2 * prices.barrier + plan.shared_reads * (2 + (prices.access + prices.wavefront) / 4)
        return self.repeats(scan) * cost

    def of_scalar_access(self, op: ir.OpView, fragment: ir.Value) -> float:
        """For an access outside parallel loops, which any thread may make to any element."""
        return 0 if _layout(fragment.owner).is_replicated else self._of_staging(fragment, 1)

    def slowdown(self, registers: float, threads: int) -> float:
        """What holding that many registers in each thread multiplies a cost by."""
        prices = self.prices
        most = min(prices.most_registers, prices.register_file * self._warp_size // threads)
        # Fewer resident warps hide less latency. Past the limit, values go to memory and back.
        return 1 + max(registers - 64, 0) / (4 * prices.most_registers) + 4 * max(registers - most, 0) / most

    def _once(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    def _summary(self, loop: ir.OpView) -> _Loop:
        if (key := body(loop).arguments[0]) not in self._loops:
            self._loops[key] = _Loop(loop, self, self._indices)
        return self._loops[key]

    def _work(self, loop: _Loop, layout: Distributed) -> float:
        prices = self.prices
        cost = layout.register_count * (loop.plain_ops + loop.slow_ops * prices.slow_op)
        if math.prod(layout.padded) > loop.iterations:
            cost += layout.register_count * _GUARD_OPS
        for stream, access, repeats in loop.streams:
            instructions, wavefronts, sectors, bits = stream.traffic(layout, self._warp_size)
            own = instructions * prices.access + wavefronts * prices.wavefront
            if access.scope == GLOBAL:
                own += sectors * (prices.stored_sector if access.writes else prices.loaded_sector)
            elif bits < prices.least_async_bits and access.writes and move_into(access.op):
                own += prices.memory_latency
            cost += repeats * own
        return cost + self._of_bytes(loop)

    def _of_bytes(self, loop: _Loop) -> float:
        bits = sum(
            repeats * stream.bits for stream, access, repeats in loop.streams if access.scope == GLOBAL
        )
        warps = -(-loop.threads // self._warp_size)
        return loop.iterations * bits / 8 / SECTOR_BYTES / warps * self.prices.memory_sector


class _Loop:
    """What a parallel loop does, whatever its layout."""

    def __init__(self, loop: ir.OpView, costs: Costs, indices: Indices) -> None:
        self._loop, self._indices, self._inner = loop, indices, functools.partial(costs.repeats, within=loop)
        self.repeats, self.threads = costs.repeats(loop), thread_count(loop)
        self.iterations = math.prod(loop_shape(loop, indices))
        self._accesses = [each for each in accesses(loop) if each.op.name in ELEMENT_OPS]
        self.fragments = [
            each for each in self._accesses if each.scope == FRAGMENT and not is_punned(each.base)
        ]
        computing = [*_computations(loop)]
        self.slow_ops = sum(self._inner(op) for op in computing if _is_slow(op))
        self.plain_ops = sum(self._inner(op) for op in computing if not _is_slow(op))

    @functools.cached_property
    def streams(self) -> Iterable[tuple[Stream, Access, float]]:
        found: dict[Hashable, tuple[Stream, Access, float]] = {}
        for access in self._accesses:
            if access.scope not in (GLOBAL, SHARED) or (
                access.op.name == "tile.atomic" and not access.writes
            ):
                continue
            stream = Stream(self._loop, access.op, self._indices)
            if access.op.name == "tile.atomic" and not is_plain_addition(access.op):
                stream.longest = 1
            key = access.base, access.op.name, stream.bits, stream.offset.varying
            first = found.setdefault(key, (stream, access, self._inner(access.op)))[0]
            if (distance := stream.offset.constant - first.offset.constant) not in first.distances:
                first.distances.append(distance)
        return [*found.values()]


def _hoisted(loop: ir.OpView, fragment: ir.Value, kernel: ir.OpView) -> ir.OpView:
    """The outermost statement around `loop` during which `fragment` does not change."""
    writers = [op for op in accessors(fragment) if is_written(fragment, own_accesses(op))]
    for parent in parents(loop, kernel):
        if any(is_inside(writer, parent) for writer in writers):
            break
        loop = parent
    return loop


def _computations(loop: ir.OpView) -> Iterator[ir.OpView]:
    """The ops that work on floats or on loaded data. Most other arithmetic folds into addresses."""
    data: set[ir.Value] = set()
    for op in walk(loop):
        is_on_floats = any(isinstance(each.type, ir.FloatType) for each in op.results)
        if op.name in ("tile.load", "scf.if"):
            data.update(op.results)
        elif op.operands and op.results and (is_on_floats or _is_slow(op) or data.intersection(op.operands)):
            data.update(op.results)
            yield op


def _is_slow(op: ir.OpView) -> bool:
    return op.name in _SLOW_OPS or (op.name.startswith("math.") and op.name not in ("math.fma", "math.absf"))


def _layout(op: ir.OpView) -> Distributed:
    layout = distributed_layout(op)
    assert layout is not None
    return layout
