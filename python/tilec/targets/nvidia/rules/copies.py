"""Copies that are instructions: `cp.async`, `ldmatrix`, TMA, and loads and stores of tensor memory."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator

from tilec._mlir import ir, native
from tilec._mlir.dialects import llvm, nvvm
from tilec.analysis.tensor_memory import counts_for_pair
from tilec.analysis.views import base_of, locate
from tilec.ir.buffers import enum_case, shape_of, storage_bits
from tilec.ir.partitions import is_in_one_lane
from tilec.ir.walk import following, integer_attribute, preceding
from tilec.layout.index import Index, guard
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.memory import Memory, address_of
from tilec.passes.expand.preloading import sectors_of
from tilec.passes.expand.registers import storage_type
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.cluster import multicast
from tilec.targets.nvidia.instructions import NvidiaInstructions, rule
from tilec.targets.nvidia.limits import WARP
from tilec.targets.nvidia.warp import explicit


@rule.per_frame("tile.async_copy")
def _async_copy(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    explicit.copy(gpu.kernel, op, frame)


@rule("tile.prefetch")
def _prefetch(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    level = ir.Attribute.parse(f"#nvvm<prefetch_cache_level L{integer_attribute(op, 'level')}>")
    stays = op.eviction is not None and enum_case(op.eviction) == "last"
    priority = ir.Attribute.parse("#nvvm<cache_eviction_priority evict_last>") if stays else None
    location = locate(op.source, [Index()], kernel.indices)
    memory = Memory.at(kernel, location, storage_type(op.source.type.element_type))
    for array, position, when in sectors_of(memory, frames):
        with kernel.builder.when(when):
            address = address_of(kernel, array, position)
            if op.uniform:
                address = llvm.addrspacecast(ir.Type.parse("!llvm.ptr"), address)
            nvvm.PrefetchOp(address, cacheLevel=level, evictPriority=priority, uniform=op.uniform)


@rule.per_frame("tile.load_matrices")
def _load_matrices(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    def read_lane(value: ir.Value, lane: Index) -> ir.Value:
        return gpu.shuffle("index", value, gpu.builder.i32(lane), gpu.builder.i32(-1), WARP)

    explicit.load_matrices(gpu.kernel, op, frame, read_lane)


@rule.per_frame("tile.copy")
def _tmem_copy(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    gpu.tensor_memory.copy(op, frame, gpu.warp_index())


@rule.per_frame("tile.bulk_load")
def _bulk_load(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    """Where a thread has to be elected, the last load of a run starts them all, so that they overlap."""
    kernel, run = gpu.kernel, [op]
    if not is_in_one_lane(op):
        if next(_loads_among(following(op)), None) is not None:
            return
        run[:0] = [*_loads_among(preceding(op))][::-1]
    with gpu.in_one_thread(op):
        for load in run:
            stage, receivers = frame.index(kernel.indices.of(load.stage)), None
            if load.multicast is not None:
                ranks = multicast.receivers(
                    list(kernel.op.cluster), load.multicast, multicast.own_rank(kernel)
                )
                receivers = multicast.mask(kernel, ranks)
            gpu.tensor_maps.load(load, frame, gpu.channels[load.channel].full(stage), receivers)


def _loads_among(ops: Iterable[ir.OpView]) -> Iterator[ir.OpView]:
    """The bulk loads, up to the first op that does more than find their addresses."""
    others = (op for op in ops if op.name != "tile.load" and not native.is_effect_free(op))
    return itertools.takewhile(lambda op: op.name == "tile.bulk_load", others)


@rule.per_frame("tile.bulk_fetch")
def _bulk_fetch(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    size_bytes = math.prod(shape_of(op.source)) * storage_bits(op.source.type.element_type) // 8
    with gpu.in_one_thread(op):
        if gpu.acquires_from_outside:
            # An acquire shows others' writes to ordinary loads, but not to TMA.
            nvvm.FenceProxyOp(ir.Attribute.parse("#nvvm.proxy_kind<async.global>"))
        barrier, group = mbarriers.barrier_of(op, frame), None
        if counts_for_pair(op):
            barrier = _expect_for_pair(gpu, barrier, 0 if op.expected else size_bytes)
            group = gpu.tensor_memory.group
        elif not op.expected:
            nvvm.MBarrierExpectTxOp(barrier, gpu.builder.i32(size_bytes))
        with _multicasting(gpu, op, frame) as receivers:
            gpu.tensor_maps.load(op, frame, barrier, receivers, group)


def _expect_for_pair(gpu: NvidiaInstructions, barrier: ir.Value, size_bytes: int) -> ir.Value:
    """The even block expects that much from each of the two. Returns its barrier, as both address it."""
    builder, rank = gpu.builder, multicast.own_rank(gpu.kernel)
    if size_bytes:
        with builder.when(guard([-(rank % 2)])):
            nvvm.MBarrierExpectTxOp(barrier, builder.i32(2 * size_bytes))
    return mbarriers.as_shared(mbarriers.in_block(barrier, builder.i32(rank - rank % 2)))


@contextlib.contextmanager
def _multicasting(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> Iterator[ir.Value | None]:
    """Runs the body in the blocks that start a `tile.bulk_fetch`, and gives the mask of its receivers."""
    if op.multicast is None:
        yield None
        return
    builder, mask = gpu.builder, frame.value(op.multicast)
    own = builder.arithmetic("shli", builder.i32(1), nvvm.ClusterId(integer_type(32)).result)
    receivers = builder.select(builder.compare("ne", builder.arithmetic("andi", mask, own), 0), mask, own)
    lower = builder.arithmetic("andi", receivers, builder.arithmetic("subi", own, 1))
    with builder.when(builder.compare("eq", lower, 0)):
        yield builder.resize(receivers, 16)


@rule.per_frame("tile.bulk_store")
def _bulk_store(gpu: NvidiaInstructions, op: ir.OpView, frame: Frame) -> None:
    band, thread = integer_attribute(base_of(op.source).owner, "band"), gpu.kernel.thread
    by_lane = gpu.builder.when(guard([-(thread % WARP if band else thread)]))
    with gpu.in_one_thread(op) if "manual" in op.attributes else by_lane:
        gpu.tensor_maps.store(op, frame, band, gpu.warp_index() if band else Index())
