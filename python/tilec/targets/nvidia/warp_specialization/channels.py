"""Channels between the roles of a block: rings of slots, each with a full and an empty mbarrier."""

from __future__ import annotations

from contextlib import AbstractContextManager

from tilec._mlir import ir
from tilec._mlir.dialects import memref, nvvm
from tilec.analysis.channels import is_among_consumers
from tilec.analysis.shared_memory import CHANNEL_SLOT_BYTES, consumer_replicas
from tilec.ir.walk import integer_attribute, thread_count, threads_of, users
from tilec.layout.index import Index
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Kernel
from tilec.passes.expand.memory import address_of, shared_array
from tilec.passes.expand.registers import read_register, write_register
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.cluster import multicast
from tilec.targets.nvidia.limits import WARP

#: The names of a channel's barriers: for one from the producer, and one from the MMA warp.
LOADS, SUMS = "channel", "channel of sums"


class Channel:
    """Each slot has a barrier that TMA or a gemm completes, and one that its readers do.

    A thread keeps its own place in the ring. A wait for parity `p` passes once the phase of that parity has
    ended, which for 1 a new barrier counts as having done: so the producer finds every slot free at first.
    """

    _STAGE, _PARITY, _OLDEST = range(3)

    def __init__(self, kernel: Kernel, op: ir.OpView) -> None:
        self._kernel, self._builder = kernel, kernel.builder
        self._stages, self._offset = integer_attribute(op, "stages"), integer_attribute(op, "offset")
        self._is_among_consumers = is_among_consumers(op.result)
        self._name = SUMS if users(op.result, "tile.send") and not self._is_among_consumers else LOADS
        loads = users(op.result, "tile.bulk_load")
        self._multicasts = [list(load.multicast) for load in loads if load.multicast is not None]
        #: Each warp of each role that receives a slot releases it.
        readers = set(map(threads_of, users(op.result, "tile.release")))
        self._releases = sum(-(-len(threads) // WARP) for threads in readers) or 1
        #: A slot is sent by each warp that fills it, or else by one thread: for all its bytes, or its gemms.
        sends = users(op.result, "tile.send_loads", "tile.send")
        self._sends = max((-(-thread_count(user) // WARP) for user in sends), default=1)
        self._place = self._builder.registers("place in channel", 3, integer_type(32))
        for field in range(3):
            write_register(self._builder, self._place, field, self._builder.i32(0))

    def initialize(self) -> None:
        for stage in map(Index, range(self._stages)):
            nvvm.MBarrierInitOp(self.full(stage), self._builder.i32(self._sends))
            nvvm.MBarrierInitOp(
                self._free(stage), self._builder.i32(self._releases * (len(self.peers()) or 1))
            )

    def peers(self) -> list[Index]:
        """The ranks of the blocks that share the channel's loads, this one among them; or none."""
        if not self._multicasts:
            return []
        return multicast.peers(
            list(self._kernel.op.cluster), self._multicasts, multicast.own_rank(self._kernel)
        )

    def full(self, stage: Index) -> ir.Value:
        barriers = shared_array(self._kernel, self._name, self._offset, 2 * self._stages, integer_type(64))
        return address_of(self._kernel, barriers, stage)

    def _free(self, stage: Index) -> ir.Value:
        return self.full(stage + self._stages)

    def acquire(self, size_bytes: int, waits: bool, threads: AbstractContextManager[None]) -> Index:
        """Only the `threads` that go on to arrive may wait, since others could miss a phase."""
        # Consumers go on to receive the same slot.
        stage, parity = self._peek() if self._is_among_consumers else self._advance()
        with threads:
            if waits:
                mbarriers.wait(self._builder, self._free(stage), self._builder.arithmetic("xori", parity, 1))
            if size_bytes:
                nvvm.MBarrierArriveExpectTxOp(None, self.full(stage), self._builder.i32(size_bytes))
        return stage

    def receive(self) -> Index:
        stage, parity = self._advance()
        mbarriers.wait(self._builder, self.full(stage), parity)
        return stage

    def next_to_free(self) -> ir.Value:
        """The barrier at which to release the oldest slot."""
        return self._free(self._step(self._OLDEST)[0])

    def leave_place(self, replica: Index) -> None:
        """Tells `replica` which slot is next. It has a word of its own, after the barriers."""
        stage, parity = (
            read_register(self._builder, self._place, each) for each in (self._STAGE, self._PARITY)
        )
        word = self._builder.arithmetic("ori", self._builder.arithmetic("shli", stage, 1), parity)
        memref.StoreOp(word, self._places(), [self._builder.position(replica)])

    def take_place(self) -> None:
        """Goes on from where another replica left off."""
        builder, kernel = self._builder, self._kernel
        word = memref.LoadOp(self._places(), [builder.position(kernel.replica())]).result
        # Taking it from one lane tells ptxas that the whole warp has the same.
        word = kernel.instructions.read_lane(word, builder.i32(0))
        write_register(builder, self._place, self._PARITY, builder.arithmetic("andi", word, 1))
        for field in (self._STAGE, self._OLDEST):
            write_register(builder, self._place, field, builder.arithmetic("shrui", word, 1))

    def _places(self) -> ir.Value:
        offset, count = self._offset + self._stages * CHANNEL_SLOT_BYTES, consumer_replicas(self._kernel.op)
        return shared_array(self._kernel, "place in channel", offset, count, integer_type(32))

    def _peek(self) -> tuple[Index, ir.Value]:
        stage, parity = (read_register(self._builder, self._place, at) for at in (self._STAGE, self._PARITY))
        return self._builder.variable(stage, 0, self._stages - 1), parity

    def _advance(self) -> tuple[Index, ir.Value]:
        builder = self._builder
        parity = read_register(builder, self._place, self._PARITY)
        stage, wraps = self._step(self._STAGE)
        write_register(
            builder, self._place, self._PARITY, builder.arithmetic("xori", parity, builder.resize(wraps, 32))
        )
        return stage, parity

    def _step(self, field: int) -> tuple[Index, ir.Value]:
        """Moves a position on by one slot. Returns the old one, and whether it was the last."""
        builder = self._builder
        stage = read_register(builder, self._place, field)
        wraps = builder.compare("eq", stage, self._stages - 1)
        write_register(
            builder,
            self._place,
            field,
            builder.select(wraps, builder.i32(0), builder.arithmetic("addi", stage, 1)),
        )
        return builder.variable(stage, 0, self._stages - 1), wraps
