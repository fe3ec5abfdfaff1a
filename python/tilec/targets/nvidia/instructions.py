"""Emits NVVM and NVGPU ops for the expansion of one kernel."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import nv, nvgpu, nvvm
from tilec.analysis.accesses import accesses, acquires_from_outside
from tilec.analysis.tensor_memory import counts_for_pair, is_in_issuer
from tilec.analysis.views import base_of
from tilec.ir.buffers import BAND, GLOBAL, enum_case, shape_of, storage_bits
from tilec.ir.walk import body, integer_attribute, walk
from tilec.layout.index import ALWAYS, Guard, Index, guard
from tilec.layout.shared import CHUNK_BYTES, round_up
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.instructions import Addressing
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.manual_copies import manual_copies
from tilec.passes.prune_barriers import CONVERGED, UNUSED
from tilec.passes.rotate_loops import ENDS_TURN, STARTS_TURN
from tilec.targets.nvidia import (
    matrices,
    mbarriers,
    mma,
    multicast,
    occupancy,
    registers,
    roles,
    tcgen05,
    warps,
    wgmma,
)
from tilec.targets.nvidia.limits import WARP, WARPGROUP, Limits
from tilec.targets.nvidia.tma import TensorMaps
from tilec.targets.nvidia.tmem_instructions import TmemInstructions

_FP8_FORMATS = {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}
#: With a producer in the block, barrier 0 would wait for it too.
_CONSUMER_BARRIER = 1
_TENSOR_MAP_ATTRIBUTES = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant}"


class NvidiaInstructions(TmemInstructions):
    global_space, shared_space = 1, 3
    isa = "ptx"

    def __init__(self, kernel: Kernel, limits: Limits) -> None:
        super().__init__(kernel)
        self._limits = limits
        self._tensor_maps = TensorMaps(kernel, limits)
        self._channels: dict[ir.Value, roles.Channel] = {}
        self._registers = (
            occupancy.plan_registers(kernel.op, limits, kernel.threads)
            if walk(kernel.op, "tile.roles")
            else None
        )
        self._takes_turns = self._registers is not None and roles.can_take_turns(kernel)
        self._budget = (
            registers.plan_budget(kernel.op, limits) if walk(kernel.op, "tile.set_registers") else None
        )
        #: What one thread runs when the kernel starts, if it has barriers in shared memory.
        self._set_up: ir.Block | None = None

    def barrier(self) -> None:
        group, threads = self.kernel.group, self.kernel.threads
        if group is None and self._registers is None:
            nvvm.BarrierOp(None)
        elif threads == WARP:
            self.warp_barrier()
        else:
            number = _CONSUMER_BARRIER if group is None else integer_attribute(group, "barrier")
            count = self.builder.i32(round_up(threads, WARP))
            nvvm.BarrierOp(None, barrierId=self.builder.i32(number), numberOfThreads=count)

    def start(self) -> None:
        declarations = walk(self.kernel.op, "tile.mbarriers")
        if self._tmem:
            if self._tmem.is_paired:
                # The peer has to have started.
                self._synchronize_cluster(releases=False)
            self._tmem.allocate(self._warp_index())
        if declarations or self._tmem:
            with self._setting_up():
                for declaration in declarations:
                    mbarriers.initialize(self.kernel, declaration)
                if self._tmem:
                    self._tmem.initialize_barriers()
        if self._tmem:
            self._tmem.learn_address()

    def stop(self) -> None:
        if self._tmem:
            self._tmem.free(self._warp_index())

    @contextlib.contextmanager
    def _setting_up(self) -> Iterator[None]:
        """One thread runs the body, which initialises barriers, while the whole block waits."""
        with self.builder.when(self.builder.compare("eq", self.kernel.thread_id, 0)):
            yield
            # Within a block the barrier is enough: the copy engine reaches mbarriers as threads do.
            if self.kernel.op.cluster is not None:
                nvvm.FenceMbarrierInitOp()
            self._set_up = ir.InsertionPoint.current.block
        nvvm.BarrierOp(None)

    def finish(self, function: ir.OpView) -> int:
        threads = self.kernel.threads + (WARPGROUP if self._registers else 0)
        # Even 1 matters: without it ptxas saves registers by keeping fewer loads in flight.
        blocks = plan.blocks_per_sm if (plan := self._registers or self._budget) else 1
        function.attributes["nvvm.kernel"] = ir.UnitAttr.get()
        function.attributes["nvvm.maxntid"] = ir.DenseI32ArrayAttr.get([threads, 1, 1])
        function.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(integer_type(32), blocks)
        if maps := self._tensor_maps.parameters:
            texts = [_TENSOR_MAP_ATTRIBUTES if each in maps else "{}" for each in body(function).arguments]
            function.attributes["arg_attrs"] = ir.ArrayAttr.get([*map(ir.Attribute.parse, texts)])
        if self._set_up is not None:
            with ir.InsertionPoint.at_block_terminator(self._set_up):
                for descriptor in maps:
                    nvvm.PrefetchOp(descriptor, tensormap=True)
        return threads

    # Memory

    def load_matrices(
        self, memory: ir.Value, addressing: Addressing, elements: Sequence[tuple[Index, ...]]
    ) -> Callable[[], list[ir.Value]] | None:
        plan = matrices.plan(self.kernel, memory.type.element_type.width, addressing, elements)
        return functools.partial(matrices.load, self.kernel, memory, plan) if plan else None

    def store_matrices(
        self, memory: ir.Value, addressing: Addressing, elements: Sequence[tuple[Index, ...]]
    ) -> Callable[[Sequence[ir.Value]], None] | None:
        width = memory.type.element_type.width
        plan = matrices.plan(self.kernel, width, addressing, elements) if self._limits.has_tma else []
        return functools.partial(matrices.store, self.kernel, memory, plan) if plan else None

    def copy_async(
        self, source: ir.Value, start: Index, target: ir.Value, position: Index, count: int, guard: Guard
    ) -> bool:
        builder, size_bytes = self.builder, count * source.type.element_type.width // 8
        if size_bytes < 4:
            return False
        read = (
            None
            if guard == ALWAYS
            else builder.select(builder.test(guard), builder.position(Index(count)), 0)
        )
        positions = [builder.position(position)], [builder.position(start)]
        nvgpu.DeviceAsyncCopyOp(
            target,
            positions[0],
            source,
            positions[1],
            count,
            srcElements=read,
            bypassL1=size_bytes == CHUNK_BYTES,
        )
        return True

    def _async_copy_op(self, op: ir.OpView, frame: Frame) -> None:
        warps.copy(self.kernel, op, frame)

    def _load_matrices_op(self, op: ir.OpView, frame: Frame) -> None:
        i32 = self.builder.i32
        warps.load_matrices(
            self.kernel,
            op,
            frame,
            lambda value, lane: self._shuffle("index", value, i32(lane), i32(-1), WARP),
        )

    def _commit_op(self, op: ir.OpView, frame: Frame) -> None:
        nvgpu.DeviceAsyncCreateGroupOp([])

    def _await_op(self, op: ir.OpView, frame: Frame) -> None:
        queue, pending = enum_case(op.queue), integer_attribute(op, "pending")
        if queue == "gemm":
            nv.WgmmaWaitOp(pending, [frame.value(buffer) for buffer in op.buffers])
        elif queue == "tmem":
            self._await_tmem_gemms(op)
        elif queue == "load":
            # The op waits by count, but insists on a token.
            token = ir.Operation.create("ub.poison", [ir.Type.parse("!nvgpu.device.async.token")]).result
            nvgpu.DeviceAsyncWaitOp(token, numGroups=pending)
        else:
            nvvm.CpAsyncBulkWaitGroupOp(pending, read="written" not in op.attributes)

    def _fence_op(self, op: ir.OpView, frame: Frame) -> None:
        if op.accumulators:
            nv.WgmmaFenceOp([frame.value(accumulator) for accumulator in op.accumulators])
        elif self._shares_tensors_with_engine:
            nvvm.FenceProxyOp(ir.Attribute.parse("#nvvm.proxy_kind<async>"))
        else:
            kind, space = "#nvvm.proxy_kind<async.shared>", "#nvvm.shared_space<cta>"
            nvvm.FenceProxyOp(ir.Attribute.parse(kind), space=ir.Attribute.parse(space))

    def _bulk_load_op(self, op: ir.OpView, frame: Frame) -> None:
        stage = frame.index(self.kernel.indices.of(op.stage))
        receivers = None
        if op.multicast is not None:
            ranks = multicast.receivers(
                list(self.kernel.op.cluster), op.multicast, multicast.own_rank(self.kernel)
            )
            receivers = multicast.mask(self.kernel, ranks)
        self._tensor_maps.load(op, frame, self._channels[op.channel].full(stage), receivers)

    def _bulk_fetch_op(self, op: ir.OpView, frame: Frame) -> None:
        size_bytes = math.prod(shape_of(op.target)) * storage_bits(op.target.type.element_type) // 8
        with self._in_one_thread(op):
            if self._acquires_from_outside:
                # An acquire shows others' writes to ordinary loads, but not to TMA.
                nvvm.FenceProxyOp(ir.Attribute.parse("#nvvm.proxy_kind<async.global>"))
            barrier, group = mbarriers.barrier_of(op, frame), None
            if counts_for_pair(op):
                barrier, group = self._expect_for_pair(barrier, size_bytes), self._tensor_memory.group
            else:
                nvvm.MBarrierExpectTxOp(barrier, self.builder.i32(size_bytes))
            with self._multicasting(op, frame) as receivers:
                self._tensor_maps.load(op, frame, barrier, receivers, group)

    def _bulk_store_op(self, op: ir.OpView, frame: Frame) -> None:
        band, thread = integer_attribute(base_of(op.source).owner, BAND), self.kernel.thread
        by_lane = self.builder.when(guard([-(thread % WARP if band else thread)]))
        with self._in_one_thread(op) if "manual" in op.attributes else by_lane:
            self._tensor_maps.store(op, frame, band, self._warp_index() if band else Index())

    @functools.cached_property
    def _acquires_from_outside(self) -> bool:
        ops = walk(self.kernel.op, "tile.load", "tile.atomic", "tile.memory_fence")
        return any(op.name == "tile.memory_fence" or acquires_from_outside(op) for op in ops)

    @functools.cached_property
    def _shares_tensors_with_engine(self) -> bool:
        """Whether fences have to cover global memory too."""
        copies = [op for op, *_ in manual_copies(self.kernel.op)]
        tensors = [access for access in accesses(self.kernel.op) if access.scope == GLOBAL]
        return any(
            a.conflicts_with(b) for a in tensors if a.op in copies for b in tensors if b.op not in copies
        )

    # Arithmetic

    def _gemm_op(self, op: ir.OpView, frame: Frame) -> None:
        if op.instruction.value == wgmma.INSTRUCTION:
            if STARTS_TURN in op.attributes and self._takes_turns:
                roles.wait_for_turn(self.kernel, self._warp_index())
            wgmma.expand(self.kernel, op, frame, self._warp_index())
            if ENDS_TURN in op.attributes and self._takes_turns:
                roles.pass_turn(self.kernel, self._warp_index())
        elif op.instruction.value == tcgen05.INSTRUCTION:
            self._multiply_into_tmem(op, frame)
        else:
            mma.expand(self.kernel, op, frame)

    def _mma_op(self, op: ir.OpView, frame: Frame) -> None:
        warps.multiply(self.kernel, op, frame)

    def round_to_tf32(self, value: ir.Value) -> ir.Value:
        if not self._limits.has_tma:
            return super().round_to_tf32(value)
        nearest = ir.Attribute.parse("#nvvm.fp_rnd_mode<rn>")
        bits = nvvm.ConvertFloatToTF32Op(integer_type(32), value, rnd=nearest).result
        return self.builder.bitcast(bits, value.type)

    def narrow(self, values: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
        if not self._limits.has_fp8_conversions or str(type) not in _FP8_FORMATS:
            return super().narrow(values, type)
        builder, pair = self.builder, ir.VectorType.get([2], integer_type(8))
        packed = [nv.pack_f8(_FP8_FORMATS[str(type)], *each) for each in _pairs(values)]
        return [byte for each in packed for byte in builder.unpack(builder.bitcast(each, pair))][
            : len(values)
        ]

    def widen(self, values: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
        if not self._limits.has_fp8_conversions or str(type) not in _FP8_FORMATS:
            return super().widen(values, type)
        builder, pair = self.builder, ir.VectorType.get([2], ir.F16Type.get())
        packed = [builder.bitcast(builder.pack(each), integer_type(16)) for each in _pairs(values)]
        words = [nv.unpack_f8(_FP8_FORMATS[str(type)], each) for each in packed]
        halves = [half for word in words for half in builder.unpack(builder.bitcast(word, pair))]
        return [builder.pure("arith.extf", [half], ir.F32Type.get()) for half in halves[: len(values)]]

    # Threads

    def _grid_size_op(self, op: ir.OpView, frame: Frame) -> None:
        frame.bind(op.result, nvvm.GridDimXOp(integer_type(32)).result)

    def _barrier_op(self, op: ir.OpView, frame: Frame) -> None:
        if "warp" in op.attributes:
            self.warp_barrier()
        elif "id" in op.attributes:
            count = self.builder.i32(integer_attribute(op, "count")) if "count" in op.attributes else None
            nvvm.BarrierOp(
                None, barrierId=self.builder.i32(integer_attribute(op, "id")), numberOfThreads=count
            )
        else:
            self.barrier()

    def _barrier_arrive_op(self, op: ir.OpView, frame: Frame) -> None:
        number, count = (self.builder.i32(integer_attribute(op, name)) for name in ("id", "count"))
        nvvm.BarrierArriveOp(count, barrierId=number)

    def _set_registers_op(self, op: ir.OpView, frame: Frame) -> None:
        if self._budget and op in self._budget.increases:
            _set_registers(integer_attribute(op, "count"), self._budget.increases[op])

    def _mbarriers_op(self, op: ir.OpView, frame: Frame) -> None:
        """`start` has made them ready."""

    _arrive_op = _arrive_after_loads_op = _expect_op = _wait_op = staticmethod(mbarriers.expand)

    # Roles

    def _channel_op(self, op: ir.OpView, frame: Frame) -> None:
        self._channels[op.result] = roles.Channel(self.kernel, op)

    def _acquire_op(self, op: ir.OpView, frame: Frame) -> None:
        channel, size_bytes = self._channels[op.channel], integer_attribute(op, "bytes")
        frame.bind(op.result, channel.acquire(size_bytes, waits=UNUSED not in op.attributes))

    def _receive_op(self, op: ir.OpView, frame: Frame) -> None:
        frame.bind(op.result, self._channels[op.channel].receive())

    def _release_op(self, op: ir.OpView, frame: Frame) -> None:
        """One lane of each warp arrives. A commit stands in for the warp that starts the gemms."""
        channel, builder = self._channels[op.channel], self.builder
        barrier, peers, arriving = channel.next_to_free(), channel.peers(), [-(self.kernel.thread % WARP)]
        if "after_gemms" in op.attributes:
            with self._in_one_thread(op):
                self._tensor_memory.commit(barrier, multicast.mask(self.kernel, peers) if peers else None)
            arriving.append(self._warp_index() - 1)
        elif CONVERGED not in op.attributes:
            self.warp_barrier()
        if not is_in_issuer(op):
            with builder.when(guard(arriving)):
                for rank in peers:
                    mbarriers.arrive_in_block(barrier, builder.i32(rank))
                if not peers:
                    nvvm.MBarrierArriveOp(None, barrier)

    def _send_op(self, op: ir.OpView, frame: Frame) -> None:
        self._tensor_memory.commit(
            self._channels[op.channel].full(frame.index(self.kernel.indices.of(op.stage)))
        )

    def _roles_op(self, op: ir.OpView, frame: Frame) -> None:
        """The producer and the issuer are one lane each, of a warpgroup after the kernel's own threads."""
        kernel, builder, plan = self.kernel, self.builder, self._registers
        assert plan is not None
        with self._setting_up():
            for channel in self._channels.values():
                channel.initialize()
        # Blocks that share loads start and end together, since they use each other's barriers.
        if shares_loads := any(channel.peers() for channel in self._channels.values()):
            self._synchronize_cluster(releases=False)

        def produce() -> list[ir.Value]:
            if plan.moves_registers:
                _set_registers(plan.producer, is_increase=False)
            for warp, role in enumerate([*op.producer.blocks, *op.issuer.blocks], kernel.threads // WARP):
                is_its_warp = builder.compare("eq", self._warp, warp)
                with builder.when(is_its_warp), builder.when(nvvm.ElectSyncOp(integer_type(1)).result):
                    kernel.run(role, [frame.child({})])
            return []

        def consume() -> list[ir.Value]:
            if plan.moves_registers:
                _set_registers(plan.consumer, is_increase=True)
            if self._takes_turns:
                with builder.when(builder.compare("uge", self._warp, (kernel.threads - WARPGROUP) // WARP)):
                    roles.pass_turn(kernel, self._warp_index())
            kernel.run(body(op, 1), [frame.child({})])
            return []

        builder.choose(builder.compare("uge", self._warp, kernel.threads // WARP), [], produce, consume)
        if shares_loads:
            self._synchronize_cluster(releases=True)


def _set_registers(count: int, is_increase: bool) -> None:
    action = "increase" if is_increase else "decrease"
    nvvm.SetMaxRegisterOp(count, ir.Attribute.parse(f"#nvvm<action {action}>"))


def _pairs(values: Sequence[ir.Value]) -> list[Sequence[ir.Value]]:
    return [(values[first], values[min(first + 1, len(values) - 1)]) for first in range(0, len(values), 2)]
