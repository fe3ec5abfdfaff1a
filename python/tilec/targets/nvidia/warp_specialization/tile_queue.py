"""The dynamic scheduler's queue: one thread takes tiles from a counter, and tells the rest of its worker.

That thread is the producer's first, in the cluster's first block. The producer is ahead of the other roles,
so they find their next tile waiting. The numbers pass through a ring in each block's shared memory.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, memref, nvvm
from tilec.ir.integers import Integer
from tilec.ir.partitions import PRODUCER, all_threads, is_in_one_lane, role_of
from tilec.ir.walk import enclosing, integer_attribute, walk
from tilec.layout.index import Index, guard
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Kernel
from tilec.passes.expand.memory import address_of, scratch_array, shared_array
from tilec.passes.expand.registers import read_register, write_register
from tilec.passes.schedule.schedulers import cluster_size
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.cluster import multicast
from tilec.targets.nvidia.cluster.block_copies import array_in_block
from tilec.targets.nvidia.limits import WARP

_SLOTS = 2
#: Each slot has a barrier for "full", one for "free", and a number.
_FULL, _FREE, _NUMBER = (each * _SLOTS for each in range(3))
MAILBOX_WORDS = 3 * _SLOTS


class TileQueue:
    def __init__(self, kernel: Kernel, mailbox: ir.Value) -> None:
        self._kernel, self._builder = kernel, kernel.builder
        self._offset, self.blocks = integer_attribute(mailbox.owner, "offset"), cluster_size(kernel.op)
        #: How many numbers this thread has had.
        self._turn = self._builder.registers("tiles taken", 1, integer_type(32))
        write_register(self._builder, self._turn, 0, self._builder.i32(0))

    def initialize(self) -> None:
        """Each warp of each role frees a slot, at the barrier in the first block."""
        roles = (enclosing(op, "tile.partition") for op in walk(self._kernel.op, "tile.scheduler"))
        warps = sum(-(-len(all_threads(role)) // WARP) for role in roles)
        for slot in map(Index, range(_SLOTS)):
            nvvm.MBarrierInitOp(self._address(slot + _FULL), self._builder.i32(1))
            nvvm.MBarrierInitOp(self._address(slot + _FREE), self._builder.i32(warps * self.blocks))

    def next_tile(self, workers: Integer, tiles: Integer) -> ir.Value:
        """The worker's next tile, or a number past the last."""
        kernel, builder = self._kernel, self._builder
        turn = Integer(read_register(builder, self._turn, 0))
        write_register(builder, self._turn, 0, (turn + 1).value)
        slot, parity = builder.variable((turn % _SLOTS).value, 0, _SLOTS - 1), turn // _SLOTS % 2
        assert kernel.partition is not None
        if role_of(kernel.partition) == PRODUCER:
            rank = multicast.own_rank(kernel) if self.blocks > 1 else Index()
            with builder.when(guard([-kernel.thread, -rank])):
                number = workers + Integer(self._take(tiles))
                mbarriers.wait(builder, self._address(slot + _FREE), ((parity + 1) % 2).value)
                self._send(builder.resize(number.value, 64), slot)

        mbarriers.wait(builder, self._address(slot + _FULL), parity.value)
        self._order_in_cluster()
        word = builder.resize(memref.LoadOp(self._words(), [builder.position(slot + _NUMBER)]).result, 32)
        if not is_in_one_lane(kernel.partition):
            # Taking it from one lane also tells ptxas that the whole warp has the same.
            word = kernel.instructions.read_lane(word, builder.i32(0))
            kernel.instructions.warp_barrier()
        with builder.when(guard([-(kernel.thread % WARP)])):
            self._arrive(slot + _FREE, 0)
        return word

    def _take(self, tiles: Integer) -> ir.Value:
        """A worker takes a number after each of its tiles. So the last of them wraps the counter to zero."""
        counter = scratch_array(self._kernel, "tiles taken", Integer(1), 1, integer_type(32), is_zeroed=True)
        return llvm.AtomicRMWOp(
            llvm.AtomicBinOp.uinc_wrap,
            address_of(self._kernel, counter, Index()),
            (tiles - 1).value,
            llvm.AtomicOrdering.monotonic,
            syncscope="device",
            alignment=4,
        ).result

    def _send(self, number: ir.Value, slot: Index) -> None:
        for rank in range(self.blocks):
            words = (
                array_in_block(self._kernel, self._words(), self._builder.i32(rank))
                if rank
                else self._words()
            )
            memref.StoreOp(number, words, [self._builder.position(slot + _NUMBER)])
        self._order_in_cluster()
        for rank in range(self.blocks):
            self._arrive(slot + _FULL, rank)

    def _order_in_cluster(self) -> None:
        if self.blocks > 1:
            llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope="cluster")

    def _arrive(self, barrier: Index, rank: int) -> None:
        if self.blocks > 1:
            mbarriers.arrive_in_block(self._address(barrier), self._builder.i32(rank))
        else:
            nvvm.MBarrierArriveOp(None, self._address(barrier))

    def _words(self) -> ir.Value:
        return shared_array(self._kernel, "scheduler", self._offset, MAILBOX_WORDS, integer_type(64))

    def _address(self, word: Index) -> ir.Value:
        return address_of(self._kernel, self._words(), word)
