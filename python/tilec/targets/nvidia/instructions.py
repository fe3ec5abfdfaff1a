"""The state of one kernel's expansion for NVIDIA, and the instructions that general rules ask for."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import arith, nv, nvgpu, nvvm
from tilec.analysis.accesses import acquires_from_outside
from tilec.analysis.threads import first_to_reach
from tilec.ir import build
from tilec.ir.integers import Integer
from tilec.ir.partitions import CONSUMER, all_threads, is_in_one_lane, role_of, roles
from tilec.ir.walk import body, integer_attribute, threads_of, walk
from tilec.layout.index import ALWAYS, Guard, Index, guard
from tilec.layout.shared import CHUNK_BYTES, round_up
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.instructions import Addressing, Instructions
from tilec.passes.expand.kernel import Frame, Kernel, Rules
from tilec.passes.expand.memory import address_of
from tilec.targets.nvidia import grid_workspace, mbarriers, occupancy
from tilec.targets.nvidia.limits import WARP, WARPGROUP, Limits
from tilec.targets.nvidia.tma.fences import TensorFences
from tilec.targets.nvidia.tma.tensor_maps import TensorMaps
from tilec.targets.nvidia.tmem.memory import TensorMemory
from tilec.targets.nvidia.warp import matrices, redux
from tilec.targets.nvidia.warp_specialization import ping_pong
from tilec.targets.nvidia.warp_specialization.channels import Channel
from tilec.targets.nvidia.warp_specialization.tile_queue import TileQueue
from tilec.targets.nvidia.wgmma.epilogues import crowded_sums

rule = Rules()

_SHUFFLE_KINDS = {"index": "idx", "xor": "bfly", "up": "up", "down": "down"}
_FP8_FORMATS = {"f8E4M3FN": "e4m3", "f8E5M2": "e5m2"}
_TENSOR_MAP_ATTRIBUTES = "{llvm.byval = !llvm.array<128 x i8>, llvm.align = 64 : i64, nvvm.grid_constant}"


class NvidiaInstructions(Instructions):
    global_space, shared_space = 1, 3
    isa, rules = "ptx", rule

    def __init__(self, kernel: Kernel, limits: Limits) -> None:
        super().__init__(kernel)
        self._limits = limits
        self._tmem = TensorMemory(kernel) if "tmem_columns" in kernel.op.attributes else None
        self.tensor_maps = TensorMaps(kernel, limits)
        self._crowded_sums = functools.cache(crowded_sums)
        self.channels: dict[ir.Value, Channel] = {}
        self._queue: TileQueue | None = None
        self.uses_ping_pong = bool(roles(kernel.op)) and ping_pong.is_possible(kernel)
        #: What one thread runs when the kernel starts, if it has barriers in shared memory.
        self._set_up: ir.Block | None = None

    @property
    def tensor_memory(self) -> TensorMemory:
        assert self._tmem is not None
        return self._tmem

    def start(self) -> None:
        grid_workspace.bind_counter(self.kernel)
        declarations = walk(self.kernel.op, "tile.mbarriers")
        if self._tmem:
            if self._tmem.is_paired:
                # The peer has to have started.
                self.cluster_barrier(releases=False)
            self._tmem.allocate(self.warp_index())
        self.channels = {op.result: Channel(self.kernel, op) for op in walk(self.kernel.op, "tile.channel")}
        if mailboxes := [
            op.mailbox for op in walk(self.kernel.op, "tile.scheduler") if op.mailbox is not None
        ]:
            self._queue = TileQueue(self.kernel, mailboxes[0])
        if declarations or self._tmem or self.channels:
            with self.setting_up():
                for declaration in declarations:
                    mbarriers.initialize(self.kernel, declaration)
                if self._tmem:
                    self._tmem.initialize_barriers()
                for channel in self.channels.values():
                    channel.initialize()
                if self._queue:
                    self._queue.initialize()
        if self._tmem:
            self._tmem.learn_address()
        if self._shares_barriers():
            self.cluster_barrier(releases=False)

    def _shares_barriers(self) -> bool:
        """Such blocks start and end together, since they use each other's barriers."""
        shares_tiles = self._queue is not None and self._queue.blocks > 1
        return shares_tiles or any(channel.peers() for channel in self.channels.values())

    @contextlib.contextmanager
    def entering(self, partition: ir.OpView) -> Iterator[None]:
        if is_in_one_lane(partition):
            with self.builder.when(nvvm.ElectSyncOp(integer_type(1)).result):
                yield
            return
        if self.uses_ping_pong and role_of(partition) == CONSUMER:
            with self.builder.when(
                self.builder.compare("uge", self.warp, (self.kernel.threads - WARPGROUP) // WARP)
            ):
                ping_pong.signal(self.kernel, self.warpgroup_index())
        yield

    def stop(self) -> None:
        if self._shares_barriers():
            self.cluster_barrier(releases=True)
        if self._tmem:
            self._tmem.free(self.warp_index())

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """One thread runs the body, which initialises barriers, while the whole block waits."""
        with self.builder.when(self.builder.compare("eq", self.kernel.thread_id, 0)):
            yield
            # Within a block the barrier is enough: TMA reaches mbarriers as threads do.
            if self.kernel.op.cluster is not None:
                nvvm.FenceMbarrierInitOp()
            self._set_up = ir.InsertionPoint.current.block
        nvvm.BarrierOp(None)

    def finish(self, function: ir.OpView) -> int:
        op, threads = self.kernel.op, self.kernel.block_threads
        # Even 1 matters: without it ptxas saves registers by keeping fewer loads in flight.
        blocks = integer_attribute(op, "resident_blocks") or occupancy.stated_blocks(op, self._limits)
        function.attributes["nvvm.kernel"] = ir.UnitAttr.get()
        function.attributes["nvvm.maxntid"] = ir.DenseI32ArrayAttr.get([threads, 1, 1])
        function.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(integer_type(32), blocks)
        if maps := self.tensor_maps.parameters:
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

    def prefetch(self, array: ir.Value, position: Index, guard: Guard) -> None:
        with self.builder.when(guard):
            level = ir.Attribute.parse("#nvvm<prefetch_cache_level L2>")
            nvvm.PrefetchOp(address_of(self.kernel, array, position), cacheLevel=level)

    @functools.cached_property
    def acquires_from_outside(self) -> bool:
        ops = walk(self.kernel.op, "tile.load", "tile.atomic", "tile.memory_fence")
        return any(op.name == "tile.memory_fence" or acquires_from_outside(op) for op in ops)

    @functools.cached_property
    def tensor_fences(self) -> TensorFences:
        return TensorFences(self.kernel.op)

    # Arithmetic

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

    def thread_id(self) -> ir.Value:
        return nvvm.ThreadIdXOp(integer_type(32)).result

    def block_id(self, dim: int) -> ir.Value:
        return (nvvm.BlockIdXOp, nvvm.BlockIdYOp, nvvm.BlockIdZOp)[dim](integer_type(32)).result

    def grid_size(self) -> ir.Value:
        return nvvm.GridDimXOp(integer_type(32)).result

    def next_tile(self, workers: Integer, tiles: Integer) -> ir.Value:
        assert self._queue is not None
        return self._queue.next_tile(workers, tiles)

    @functools.cached_property
    def warp(self) -> ir.Value:
        """The warp's number. Taking it from lane 0 tells ptxas that it can live in a uniform register."""
        builder, thread = self.builder, self.kernel.thread_id
        with build.after(thread.owner):
            number = arith.shrui(thread, builder.i32(WARP.bit_length() - 1))
            return self.shuffle("index", number, builder.i32(0), builder.i32(-1), WARP)

    def warp_index(self) -> Index:
        """The warp's number within the kernel's threads, or within its replica of the partition."""
        partition = self.kernel.partition
        threads = threads_of(self.kernel.op) if partition is None else all_threads(partition)
        first, last = threads.start // WARP, (threads.stop - 1) // WARP
        return (self.builder.variable(self.warp, first, last) - first) % -(-self.kernel.threads // WARP)

    def warpgroup_index(self) -> Index:
        """Likewise the warpgroup's."""
        return self.warp_index() // (WARPGROUP // WARP)

    def first_in_warp(self) -> Index:
        return self.builder.variable(self.warp, 0, (self.kernel.block_threads - 1) // WARP) * WARP

    @contextlib.contextmanager
    def in_one_thread(self, op: ir.OpView) -> Iterator[None]:
        """Runs the body in the thread that starts `op`. After an election its operands stay uniform."""
        kernel, builder = self.kernel, self.builder
        if "per_thread" in op.attributes or is_in_one_lane(op):
            yield
        elif kernel.uniformity.is_divergent(op) or kernel.threads < WARP:
            first = first_to_reach(op, kernel.indices, kernel.uniformity)
            with builder.when(builder.compare("eq", kernel.thread_id, first)):
                yield
        else:
            with (
                builder.when(guard([-self.warp_index()])),
                builder.when(nvvm.ElectSyncOp(integer_type(1)).result),
            ):
                yield

    def end_batch(self, loop: ir.OpView, frame: Frame, is_last: bool) -> None:
        if sums := self._crowded_sums(loop, is_last):
            nv.WgmmaFenceOp([*map(frame.value, sums)])

    def warp_barrier(self) -> None:
        nvvm.SyncWarpOp(self.builder.i32(-1))

    def barrier(self) -> None:
        partition, threads = self.kernel.partition, self.kernel.threads
        if threads == WARP:
            self.warp_barrier()
        elif partition is None:
            nvvm.BarrierOp(None)
        else:
            number = self.builder.i32(self.kernel.replica() + integer_attribute(partition, "barrier"))
            nvvm.BarrierOp(None, barrierId=number, numberOfThreads=self.builder.i32(round_up(threads, WARP)))

    def cluster_barrier(self, releases: bool) -> None:
        (nvvm.ClusterArriveOp if releases else nvvm.ClusterArriveRelaxedOp)()
        nvvm.ClusterWaitOp()

    def shuffle_xor(self, value: ir.Value, lane_bit: int) -> ir.Value:
        return self.shuffle("xor", value, self.builder.i32(lane_bit), self.builder.i32(-1), WARP)

    def read_lane(self, value: ir.Value, lane: ir.Value) -> ir.Value:
        return self.shuffle("index", value, lane, self.builder.i32(-1), WARP)

    def reduce_warp(self, combiner: str, value: ir.Value, type: ir.Type) -> ir.Value | None:
        return redux.reduce_warp(self.builder, combiner, value, type)

    def shuffle(self, mode: str, value: ir.Value, lane: ir.Value, mask: ir.Value, width: int) -> ir.Value:
        builder, bits, i32 = self.builder, value.type.width, integer_type(32)
        clamp = builder.i32((WARP - width) << 8 | (0 if mode == "up" else WARP - 1))
        kind = ir.Attribute.parse(f"#nvvm<shfl_kind {_SHUFFLE_KINDS[mode]}>")
        whole = builder.bitcast(value, integer_type(bits))
        words = (
            builder.unpack(builder.bitcast(whole, ir.VectorType.get([2], i32)))
            if bits > 32
            else [builder.resize(whole, 32)]
        )
        words = [nvvm.ShflOp(i32, mask, word, lane, clamp, kind).result for word in words]
        return builder.bitcast(
            builder.pack(words) if bits > 32 else builder.resize(words[0], bits), value.type
        )


def _pairs(values: Sequence[ir.Value]) -> list[Sequence[ir.Value]]:
    return [(values[first], values[min(first + 1, len(values) - 1)]) for first in range(0, len(values), 2)]
