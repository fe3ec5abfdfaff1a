"""Runs each op for all the threads that reach it, and finishes it before the next one starts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilec._mlir import ir
from tilec.errors import ArgumentError, InternalError, SimulationError, TilecError, UnsupportedError
from tilec.ir import printing
from tilec.ir.buffers import LOCAL, enum_case, scope_of
from tilec.ir.context import parse, source_line
from tilec.plan import Allocation
from tilec.sim.arithmetic import numbers
from tilec.sim.arithmetic.scalars import constant_of, refuse_assembly
from tilec.sim.arithmetic.values import Value, attribute, type_of
from tilec.sim.calls import refuse_call
from tilec.sim.hardware.memory import GlobalMemory, Memory
from tilec.sim.reference import tiles
from tilec.sim.reference.buffers import Buffer, all_indices, dense, element_bits
from tilec.sim.reference.clusters import Member, clusters
from tilec.sim.reference.frames import Body, Frame, Node, Variables, pick, read_body
from tilec.sim.reference.mbarriers import Barriers, refuse
from tilec.sim.reference.turns import Pause, interleave

_WARP = 32

#: Is shown each op before it runs: its node, the frame, the operands' values and the block's index.
Observer = Callable[[Node, Frame, Sequence[Value], Sequence[int]], None]


class Interpreter:
    def __init__(self, text: str) -> None:
        self._module = parse(text)
        (function,) = self._module.body.operations
        block = function.regions[0].blocks[0]
        self._types = [type_of(argument) for argument in block.arguments]
        self._body = read_body(block, {})

    def run(
        self, arguments: Sequence[float], allocations: Sequence[Allocation], observer: Observer | None = None
    ) -> None:
        """Takes a number for each of the function's arguments. Pointers are within `allocations`."""
        with np.errstate(all="ignore"):
            values = [type.argument(number) for type, number in zip(self._types, arguments, strict=True)]
            _Call(allocations, observer).run(self._body, values)


class _Call:
    """Each method whose name is that of an op takes its node, the frame and the operands' values."""

    def __init__(self, allocations: Sequence[Allocation], observer: Observer | None) -> None:
        self._memory, self._observer = GlobalMemory(allocations), observer
        self._scratch: list[Memory] = []
        self._launches: list[tuple[Node, Frame, list[Value]]] = []
        #: Which threads of the running block have not exited. None on the host.
        self._alive: np.ndarray | None = None
        #: Lets the other blocks of a cooperative kernel run.
        self._pause: Pause = _run_alone
        self._member = Member((), [], 0)
        self._clock = itertools.count(step=numbers.CYCLES_PER_READING)

    def run(self, body: Body, arguments: list[Value]) -> None:
        # The host code runs first, so that a failed assertion launches nothing.
        self._run(body, Frame(np.arange(1), np.arange(1)), arguments)
        for node, host, grid in self._launches:
            shape = list(node.op.attributes.get("cluster", (1, 1, 1)))[: len(grid)]
            groups = (
                [functools.partial(self._run_block, node, host, member) for member in cluster]
                for cluster in clusters(
                    [int(size.max()) for size in grid], shape, attribute(node.op, "threads")
                )
            )
            if "cooperative" in node.op.attributes:
                interleave(itertools.chain.from_iterable(groups))
                continue
            for blocks in groups:
                if len(blocks) > 1:
                    interleave(blocks)
                else:
                    blocks[0](_run_alone)

    def _run_block(self, node: Node, host: Frame, member: Member, pause: Pause) -> None:
        threads = attribute(node.op, "threads")
        self._alive, self._pause, self._member = np.ones(threads, np.bool_), pause, member
        frame = host.repeat(threads)
        frame.threads = frame.ids
        self._run(node.bodies[0], frame, [*map(np.int32, member.index)])
        member.has_ended = True

    def _let_others_run(self) -> bool:
        """True if a block changed global memory meanwhile, or came further at its cluster's barrier."""
        alive, pause, member = self._alive, self._pause, self._member
        before = self._memory.writes, member.progress()
        pause()
        self._alive, self._pause, self._member = alive, pause, member
        return before != (self._memory.writes, member.progress())

    def _wait_for_other_blocks(self) -> None:
        if not self._let_others_run():
            raise SimulationError("the loop never ends: it waits for a thread or block that runs later")

    def _run(self, body: Body, frame: Frame, arguments: Sequence[Value] = ()) -> Frame:
        """Returns the frame of the instances that reach the end."""
        frame.set(body.arguments, arguments)
        for at, node in enumerate(body.nodes):
            if not len(frame):
                break
            operands = frame.get(node.operands)
            if self._observer:
                self._observer(node, frame, operands, self._member.index)
            if node.function:
                frame.values[node.results[0]] = node.function(*operands)
                continue
            try:
                if node.starts_update and (turns := operands[0].turns(operands[1:], len(frame))).any():
                    # Iterations that update one element, as in `total[i] += x[i, j]`, do so in their order.
                    for turn in range(turns.max() + 1):
                        self._run(Body([], body.nodes[at:], []), frame.where(turns == turn))
                    break
                results = self._rule(node)(node, frame, *operands)
            except TilecError as error:
                error.where = error.where or source_line(node.op.location)
                raise
            if results is not None:
                frame.set(node.results, results if isinstance(results, list) else [results])
            if node.bodies or node.name == "tile.exit":
                frame = self._survivors(frame)
        return frame

    def _rule(self, node: Node) -> Callable[..., Value]:
        if node.name in tiles.OPERATIONS:
            return self._tile_operation
        if rule := getattr(self, node.name.replace(".", "_"), None):
            return rule
        raise InternalError(f"the reference interpreter does not know {node.name}")

    def _survivors(self, frame: Frame) -> Frame:
        return frame if self._alive is None or self._alive.all() else frame.where(self._alive[frame.threads])

    def _run_into(
        self, variables: Variables, body: Body, frame: Frame, arguments: Sequence[Value] = ()
    ) -> None:
        if len(end := self._run(body, frame, arguments)):
            variables.write(end, end.get(body.yielded))

    # Control flow

    def tile_kernel(self, node: Node, frame: Frame, *grid: Value) -> None:
        self._launches.append((node, frame, list(grid)))

    def scf_if(self, node: Node, frame: Frame, condition: Value) -> list[Value] | None:
        results = Variables(frame)
        for body, taken in zip(node.bodies, (condition, ~condition), strict=False):
            self._run_into(results, body, frame.where(taken))
        return results.read(frame) or None

    def scf_for(
        self, node: Node, frame: Frame, start: Value, stop: Value, step: Value, *initial: Value
    ) -> list[Value]:
        if ((step <= 0) & (start < stop)).any():
            raise SimulationError("the loop's step is not positive")
        carried, counter = Variables(frame), start.astype(np.int64)
        carried.write(frame, initial)
        while len(inner := self._survivors(frame.where(counter < stop))):
            index = pick(counter.astype(start.dtype), np.searchsorted(frame.ids, inner.ids))
            self._run_into(carried, node.bodies[0], inner, [index, *carried.read(inner)])
            counter = counter + step
            if (flag := node.bodies[0].break_flag) is not None and inner.get([flag])[0].all():
                break
        return carried.read(frame)

    def tile_pipeline(self, node: Node, frame: Frame, start: Value, stop: Value) -> None:
        self.scf_for(node, frame, start, stop, np.int32(1))

    def scf_while(self, node: Node, frame: Frame, *initial: Value) -> None:
        if initial or node.results:
            raise InternalError("the reference interpreter needs `scf.while` to carry no values")
        (before, after), is_running = node.bodies, np.ones(len(frame), np.bool_)
        memories = [self._memory, *(x.memory for x in frame.get(_captures(node)) if isinstance(x, Buffer))]
        state = None
        while is_running.any():
            last, state = state, [is_running.sum(), *(memory.writes for memory in memories)]
            if state == last:
                self._wait_for_other_blocks()
            inner = self._run(before, frame.where(is_running))
            if len(inner):
                inner = self._run(after, inner.where(inner[before.yielded[0]]))
            is_running = np.isin(frame.ids, inner.ids)

    def tile_parallel(self, node: Node, frame: Frame, *extents: Value) -> None:
        self._require_block(node, frame)
        shape = [max(int(pick(extent, 0)), 0) for extent in extents]
        indices = np.indices(shape, np.int32).reshape(len(shape), math.prod(shape))
        # Iterations that share a thread's state cannot run at once.
        batch = len(frame) if _uses_thread_state(node) else max(indices.shape[1], 1)
        for first in range(0, indices.shape[1], batch):
            part = indices[:, first : first + batch]
            self._run(node.bodies[0], frame.repeat(part.shape[1]), list(part))

    def _tile_operation(self, node: Node, frame: Frame, *operands: Value) -> None:
        buffers = [operand for operand in node.op.operands if isinstance(operand.type, ir.MemRefType)]
        if LOCAL not in map(scope_of, buffers):
            self._require_block(node, frame)
            operands = tuple(pick(operand, 0) for operand in operands)
        tiles.OPERATIONS[node.name](node.op, *operands)

    def _require_block(self, node: Node, frame: Frame) -> None:
        first, stop = int(frame.threads.min()), int(frame.threads.max()) + 1
        is_group = len(frame) == stop - first and first % _WARP == 0
        if self._alive is None or not (
            len(frame) == self._alive.sum() or (is_group and (stop % _WARP == 0 or stop == len(self._alive)))
        ):
            raise SimulationError(
                f"{node.name} needs all of a block's threads, or whole warps, but {len(frame)} reach it"
            )

    # Buffers

    def tile_tensor(self, node: Node, frame: Frame, base: Value, *layout: Value) -> Buffer:
        op, type, rank = node.op, type_of(node.op.result), len(layout) // 2
        # `f8E8M0FNU` has no zero, and gets the number whose bits are zeros.
        padding = (
            constant_of(op.attributes["padding"], type)
            if "padding" in op.attributes
            else np.zeros((), type.dtype)[()]
        )
        return Buffer(attribute(op, "label"), type, self._memory, base, layout[:rank], layout[rank:], padding)

    def tile_scratch(self, node: Node, frame: Frame, size: Value) -> Value:
        size_bytes = int(pick(size, 0))
        if size_bytes < 0:
            raise ArgumentError(f"with these arguments, a global allocation has {size_bytes} bytes")
        self._scratch.append(Memory(size_bytes))
        address = self._scratch[-1].bytes.ctypes.data
        self._memory.add([Allocation("scratch", address, size_bytes)])
        return np.int64(address)

    def tile_alloc(self, node: Node, frame: Frame, *sizes: Value) -> Buffer:
        result, given = node.op.result, (max(int(np.max(size)), 0) for size in sizes)
        type, shape = type_of(result), [next(given) if size < 0 else size for size in result.type.shape]
        size = -(-math.prod(shape) * element_bits(type) // 64) * 8
        address = size * np.arange(len(frame)) if scope_of(result) == LOCAL else np.int64(0)
        return dense(attribute(node.op, "label"), type, shape, Memory(address.size * size), address)

    def tile_slice(self, node: Node, frame: Frame, source: Buffer, *origin: Value) -> Buffer:
        return source.slice(origin, list(node.op.attributes["dims"]))

    def tile_clip(self, node: Node, frame: Frame, source: Buffer, end: Value) -> Buffer:
        return source.clip(attribute(node.op, "dim"), end)

    def tile_view(self, node: Node, frame: Frame, source: Buffer) -> Buffer:
        """A slice that is viewed is contiguous, and starts at a whole byte."""
        start = sum(map(np.multiply, source.origin, source.strides)) * element_bits(source.type) // 8
        result = node.op.result
        return dense(source.name, type_of(result), result.type.shape, source.memory, source.address + start)

    def tile_remap(self, node: Node, frame: Frame, source: Buffer) -> Buffer:
        body, types = node.bodies[0], [type_of(x) for x in node.op.regions[0].blocks[0].arguments]

        def offsets(indices: list[np.ndarray]) -> np.ndarray:
            indices = list(np.broadcast_arrays(*indices))
            arguments = [type.from_bits(index.ravel()) for type, index in zip(types, indices, strict=True)]
            end = self._run(body, frame.repeat(indices[0].size), arguments)
            return end.each(end[body.yielded[0]]).astype(np.int64).reshape(indices[0].shape)

        return replace(source, remap=offsets)

    def tile_load(self, node: Node, frame: Frame, buffer: Buffer, *indices: Value) -> Value:
        return buffer.read(indices)

    def tile_store(self, node: Node, frame: Frame, value: Value, buffer: Buffer, *indices: Value) -> None:
        buffer.write(indices, value)

    def tile_atomic(self, node: Node, frame: Frame, value: Value, buffer: Buffer, *indices: Value) -> Value:
        if node.op.opview.expected is not None:
            return buffer.update(indices[:-1], frame.each(value), numbers.swap, frame.each(indices[-1]))
        combine = numbers.combiner(enum_case(node.op.attributes["combiner"]), buffer.type)
        return buffer.update(indices, frame.each(value), combine)

    # Threads

    def tile_thread_id(self, node: Node, frame: Frame) -> Value:
        return frame.threads.astype(np.int32)

    def tile_barrier(self, node: Node, frame: Frame) -> None:
        """Every op is complete, for all threads, before the next one starts."""

    tile_commit = tile_commit_group = tile_await = tile_fence = tile_set_registers = tile_barrier

    def tile_bulk_store(self, node: Node, frame: Frame, source: Buffer, target: Buffer) -> None:
        for instance in range(len(frame) if "per_thread" in node.op.attributes else 1):
            tiles.copy(node.op, pick(source, instance), pick(target, instance))

    def tile_mbarriers(self, node: Node, frame: Frame) -> Barriers:
        return Barriers(list(node.op.attributes["counts"]))

    def tile_arrive(self, node: Node, frame: Frame, barriers: Barriers, index: Value, *size: Value) -> None:
        if size:
            self.tile_expect(node, frame)
        barriers.arrive(frame.each(index))

    def tile_arrive_after_loads(self, node: Node, frame: Frame, barriers: Barriers, index: Value) -> None:
        if "uncounted" not in node.op.attributes:
            self.tile_arrive(node, frame, barriers, index)

    def tile_wait(self, node: Node, frame: Frame, barriers: Barriers, index: Value, parity: Value) -> None:
        barriers.wait(frame.each(index), frame.each(parity))

    def tile_bulk_fetch(self, node: Node, frame: Frame, source: Buffer, target: Buffer, *rest: Value) -> None:
        if node.op.opview.multicast is not None or "expected" in node.op.attributes:
            self.tile_expect(node, frame)
        self.tile_bulk_store(node, frame, source, target)

    def tile_expect(self, node: Node, frame: Frame, *operands: Value) -> None:
        refuse("it counts on what other threads or blocks do meanwhile")

    tile_barrier_arrive = tile_arrive_in_block = tile_arrive_after_gemms = tile_copy_scales = tile_expect
    tile_try_cancel = tile_query_cancel = tile_expect
    tile_copy_to_block = tile_multicast = tile_expect

    def tile_async_copy(
        self, node: Node, frame: Frame, source: Buffer, target: Buffer, condition: Value = np.True_
    ) -> None:
        indices = all_indices(node.op.operands[0].type.shape)
        target.write(indices, np.where(condition, source.read(indices), source.type.number(0)))

    def tile_load_matrices(self, node: Node, frame: Frame, *operands: Value) -> None:
        raise UnsupportedError(
            "the reference interpreter has no matrix instructions or register layouts; "
            'use execution_backend="sim"'
        )

    tile_mma = tile_mfma = tile_registers = tile_wgmma = tile_shared_address = tile_load_matrices

    def tile_pick_rows(self, node: Node, frame: Frame, *operands: Value) -> None:
        raise UnsupportedError(
            'the reference interpreter has no gather or scatter by TMA; use execution_backend="sim"'
        )

    def tile_tensor_map(self, node: Node, frame: Frame, tensor: Buffer) -> Value:
        """Only assembly and C++ can use the address, and they do not run here."""
        return np.int64(0)

    def tile_exit(self, node: Node, frame: Frame) -> None:
        if self._alive is not None:
            self._alive[frame.threads] = False

    def tile_shuffle(self, node: Node, frame: Frame, value: Value, lane: Value, mask: Value) -> Value:
        mode, width, own = enum_case(node.op.attributes["mode"]), attribute(node.op, "width"), frame.threads
        first, lane = own - own % width, lane % _WARP
        other = {"index": first + lane % width, "xor": own ^ lane, "up": own - lane, "down": own + lane}[mode]
        is_past_edge = other < first if mode == "up" else other >= first + width
        offered = np.full(own.max() + 2 * _WARP, type_of(node.op.result).garbage())
        offered[own] = value
        return offered[np.where(is_past_edge, own, other)]

    def tile_ballot(self, node: Node, frame: Frame, bit: Value, mask: Value) -> Value:
        warps, lanes = np.divmod(frame.threads, _WARP)
        votes = np.zeros(warps.max() + 1, np.int64)
        np.bitwise_or.at(votes, warps, bit.astype(np.int64) << lanes)
        return votes[warps].astype(np.int32) & mask

    def tile_active_mask(self, node: Node, frame: Frame) -> Value:
        return self.tile_ballot(node, frame, np.True_, np.int32(-1))

    def tile_match(self, node: Node, frame: Frame, value: Value, mask: Value) -> Value:
        warps, lanes = np.divmod(frame.threads, _WARP)
        groups = np.unique(np.stack([warps, frame.each(value)]), axis=1, return_inverse=True)[1].ravel()
        equals = np.zeros(len(frame), np.int64)
        np.bitwise_or.at(equals, groups, np.int64(1) << lanes)
        peers = equals[groups].astype(np.int32) & mask
        agree = peers == self.tile_ballot(node, frame, np.True_, mask)
        return peers * agree if "all" in node.op.attributes else peers

    def tile_cluster_rank(self, node: Node, frame: Frame) -> Value:
        return np.int32(self._member.cluster.index(self._member))

    def tile_cluster_arrive(self, node: Node, frame: Frame) -> None:
        self._member.arrivals[frame.threads] += 1

    def tile_cluster_wait(self, node: Node, frame: Frame) -> None:
        """A block that this waits for either comes here, ends, or reports that it is stuck."""
        while self._member.must_wait(frame.threads):
            self._let_others_run()

    def tile_memory_fence(self, node: Node, frame: Frame, *operands: Value) -> None:
        """Accesses happen in order, kernels do too, and there is no cache."""

    tile_pdl_sync = tile_pdl_trigger = tile_cache_window = tile_prefetch = tile_sync_lanes = tile_memory_fence

    def tile_clock(self, node: Node, frame: Frame) -> Value:
        return np.int64(next(self._clock))

    def tile_has_isa(self, node: Node, frame: Frame) -> Value:
        return np.False_

    tile_inline_asm = refuse_assembly

    def tile_call_extern(self, node: Node, *_: object) -> None:
        refuse_call(attribute(node.op, "callee"))

    def tile_print(self, node: Node, frame: Frame, *values: Value) -> None:
        printing.printf(attribute(node.op, "format"), [frame.each(value) for value in values], len(frame))

    def tile_assert(self, node: Node, frame: Frame, condition: Value) -> None:
        if not condition.all():
            error = ArgumentError if self._alive is None else SimulationError
            raise error(f"assertion failed: {attribute(node.op, 'message')}")

    tile_assume = tile_assert


def _run_alone() -> None:
    """The pause of a block that no other runs beside."""


def _nested(node: Node) -> Iterator[Node]:
    for body in node.bodies:
        for inner in body.nodes:
            yield inner
            yield from _nested(inner)


def _captures(node: Node) -> list[int]:
    """The values that `node`'s regions use, but do not define."""
    nodes = list(_nested(node))
    defined = {number for inner in nodes for number in inner.results}
    defined |= {number for inner in (node, *nodes) for body in inner.bodies for number in body.arguments}
    return list({number for inner in nodes for number in inner.operands} - defined)


def _uses_thread_state(node: Node) -> bool:
    """Whether `node`'s regions talk to other lanes, or overwrite a local buffer that outlives them."""
    own = {inner.results[0] for inner in _nested(node) if inner.name == "tile.alloc"}
    for inner in _nested(node):
        if inner.name in ("tile.shuffle", "tile.ballot", "tile.match", "tile.active_mask"):
            return True
        is_write = inner.name in ("tile.store", "tile.copy", "tile.fill")
        if is_write and inner.operands[1] not in own and scope_of(inner.op.operands[1]) == LOCAL:
            return True
    return False
