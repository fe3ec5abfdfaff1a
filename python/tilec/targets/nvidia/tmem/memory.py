"""Emits the allocation of tensor memory, its addresses, and copies between it and registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm, vector
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import is_paired, issuing_threads, sides_of, tmem_buffers
from tilec.analysis.views import box_of, label_of, locate
from tilec.ir.buffers import shape_of
from tilec.ir.layouts import distributed_layout, tmem_layout
from tilec.ir.walk import enclosing, integer_attribute, thread_count, threads_of
from tilec.layout.index import Index, guard
from tilec.layout.tmem import CELL_BITS, LEAST_ROWS, TmemLayout
from tilec.passes.expand.builder import integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.memory import address_of, shared_array
from tilec.passes.expand.registers import read_register, write_register
from tilec.targets.nvidia import mbarriers
from tilec.targets.nvidia.limits import WARP, WARPGROUP
from tilec.targets.nvidia.tmem.transfers import Transfer, split_repeats, transfers

_LANE_SHIFT = 16


def check_view(view: ir.Value, indices: Indices) -> None:
    """Instructions take whole bands, and whole cells."""
    box = box_of(view, indices)
    assert box is not None
    layout, name = tmem_layout(box.base), f"`{label_of(view)}`"
    if box.dims != (len(box.origin) - 2, len(box.origin) - 1):
        raise Declined(f"the part of {name} is not a box in its last two dimensions")
    if box.shape[0] % layout.band_rows or not box.origin[-2].is_multiple_of(layout.band_rows):
        raise Declined(f"the part of {name} is not whole bands of {layout.band_rows} rows")
    if layout.folds > 1 and box.shape[1] != layout.shape[-1]:
        raise Declined(
            f"{name} has {LEAST_ROWS} rows in each block of a pair, so it cannot be cut into columns"
        )
    if not box.origin[-1].is_multiple_of(layout.per_cell):
        raise Declined(f"the part of {name} may start within a cell of {layout.per_cell} elements")


def plan_transfers(
    op: ir.OpView, buffer: TmemLayout, rows: int, columns: int, narrowest_bits: int = CELL_BITS
) -> list[Transfer]:
    """The ways in which the threads that run `op` could move that much of `buffer`, best first."""
    warpgroups, spare = divmod(thread_count(op), WARPGROUP)
    if spare or threads_of(op).start % WARPGROUP:
        threads = threads_of(op)
        raise Declined(
            f"threads {threads.start} to {threads.stop - 1} are not whole warpgroups of {WARPGROUP}"
        )
    if buffer.folds > 1 and columns != buffer.shape[-1]:
        raise Declined("its two halves lie in different lanes")
    if not (found := transfers(buffer, rows, columns, warpgroups, narrowest_bits)):
        raise Declined(f"{warpgroups} warpgroups cannot share {rows} x {columns} elements evenly")
    return found


def plan_copy(copy: ir.OpView, columns: int, indices: Indices) -> list[Transfer]:
    view, _ = sides_of(copy)
    check_view(view, indices)
    base = locate(view, [Index(), Index()], indices).base
    narrowest = min(each.type.element_type.width for each in tmem_buffers(enclosing(copy, "tile.kernel")))
    return plan_transfers(copy, tmem_layout(base), shape_of(view)[0], columns, narrowest)


def fence(side: str) -> None:
    """Orders this thread's tcgen05 instructions `before` or `after` its synchronisation with others."""
    nvvm.Tcgen05FenceOp(ir.Attribute.parse(f"#nvvm.tcgen05_fence<{side}>"))


class TensorMemory:
    """One kernel's columns. In shared memory it has their address, and a barrier for each issuing thread."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._builder = kernel, kernel.builder
        self._columns = integer_attribute(kernel.op, "tmem_columns")
        self._issuers = issuing_threads(kernel.op)
        self.is_paired = is_paired(kernel.op)
        #: Every tcgen05 instruction of a kernel has to name the same number of blocks.
        self.group = ir.Attribute.parse(f"#nvvm.cta_group<cta_{2 if self.is_paired else 1}>")
        self._parities = self._builder.registers("parity of gemms", len(self._issuers), integer_type(32))
        self._base: ir.Value | None = None

    def _barrier(self, number: int) -> ir.Value:
        offset = integer_attribute(self._kernel.op, "tmem_offset") + 8
        barriers = shared_array(self._kernel, "gemms", offset, len(self._issuers), integer_type(64))
        return address_of(self._kernel, barriers, Index(number))

    def _mailbox(self) -> ir.Value:
        offset = integer_attribute(self._kernel.op, "tmem_offset")
        return shared_array(self._kernel, "address of tensor memory", offset, 1, integer_type(32))

    def initialize_barriers(self) -> None:
        for number in range(len(self._issuers)):
            nvvm.MBarrierInitOp(self._barrier(number), self._builder.i32(1))

    def allocate(self, warp: Index) -> None:
        """The whole block has to pass a barrier between this and `learn_address`."""
        with self._builder.when(guard([-warp])):
            mailbox = address_of(self._kernel, self._mailbox(), Index())
            nvvm.Tcgen05AllocOp(mailbox, self._builder.i32(self._columns), group=self.group)
            nvvm.Tcgen05RelinquishAllocPermitOp(group=self.group)

    def learn_address(self) -> None:
        self._base = read_register(self._builder, self._mailbox(), 0)
        for number in range(len(self._issuers)):
            write_register(self._builder, self._parities, number, self._builder.i32(0))

    def free(self, warp: Index) -> None:
        """Follows a barrier that all who used the columns have passed."""
        with self._builder.when(guard([-warp])):
            nvvm.Tcgen05DeallocOp(self._pointer(Index()), self._builder.i32(self._columns), group=self.group)

    def address(self, view: ir.Value, at: Sequence[Index], frame: Frame) -> ir.Value:
        """The cell of the element of `view` at `at`, which is in emitted values."""
        origin = locate(view, [Index(), Index()], self._kernel.indices)
        *outer, row, column = map(frame.index, origin.coordinates)
        layout, first = tmem_layout(origin.base), integer_attribute(origin.base.owner, "offset")
        lane, cell = layout.cell([*outer, row + at[0], column + at[1]])
        return self._pointer(
            lane * (1 << _LANE_SHIFT) + cell + first + frame.index(origin.stage) * layout.columns
        )

    def _pointer(self, offset: Index) -> ir.Value:
        assert self._base is not None
        address = self._builder.arithmetic("addi", self._base, self._builder.i32(offset))
        return llvm.IntToPtrOp(ir.Type.parse("!llvm.ptr<6>"), address).result

    def commit(self, barrier: ir.Value, receivers: ir.Value | None = None) -> None:
        """Has `barrier` count one arrival when this thread's gemms so far have finished."""
        nvvm.Tcgen05CommitOp(barrier, multicastMask=receivers, group=self.group)

    def signal_self(self, first_thread: int) -> None:
        self.commit(self._barrier(self._issuers.index(first_thread)))

    def wait_for_signal(self, first_thread: int) -> None:
        builder, number = self._builder, self._issuers.index(first_thread)
        parity = read_register(builder, self._parities, number)
        mbarriers.wait(builder, self._barrier(number), parity)
        write_register(builder, self._parities, number, builder.arithmetic("xori", parity, 1))

    def copy(self, op: ir.OpView, frame: Frame, warp: Index) -> None:
        """Unless its attributes say otherwise, the copy is complete and ready for any synchronisation."""
        builder, (view, fragment) = self._builder, sides_of(op)
        layout, registers = distributed_layout(fragment.owner), frame.value(fragment)
        found = plan_copy(op, shape_of(view)[-1], self._kernel.indices)
        transfer = next(each for each in found if each.layout() == layout)
        assert layout is not None
        shape, words = transfer.shape, math.prod(axis.radix for axis in transfer.shape.registers)
        counts = [*split_repeats(transfer.repeats, words)]
        counts *= layout.register_count // (transfer.repeats * words * transfer.per_word)
        name = ir.Attribute.parse(f"#nvvm.tcgen05_ldst_shape<shape_{shape.name}>")
        cells = transfer.stretch // transfer.buffer.per_cell
        split = builder.constant(cells, integer_type(64)) if shape.parts > 1 else None
        in_words = _Words(self._kernel, registers, transfer.per_word)

        if "skip_first_fence" not in op.attributes:
            fence("after")
        loaded, first = [], 0
        for count in (count * words for count in counts):
            at = layout.coordinates(warp * WARP, Index(first * transfer.per_word))
            address, type = self.address(view, at, frame), _words_type(count)
            if fragment == op.target:
                loaded.append(nvvm.Tcgen05LdOp(type, name, address, pack=transfer.packs, offset=split).result)
            else:
                values = [in_words.read(first + number) for number in range(count)]
                value = builder.pack(values) if count > 1 else values[0]
                nvvm.Tcgen05StOp(name, address, value, unpack=transfer.packs, offset=split)
            first += count
        if "skip_wait" not in op.attributes:
            nvvm.Tcgen05WaitOp(ir.Attribute.parse(f"#nvvm.tcgen05_wait<{'load' if loaded else 'store'}>"))
        if "skip_last_fence" not in op.attributes:
            fence("before")
        parts = (builder.unpack(each) if isinstance(each.type, ir.VectorType) else [each] for each in loaded)
        for number, word in enumerate(word for part in parts for word in part):
            in_words.write(number, word)


def _words_type(count: int) -> ir.Type:
    return ir.VectorType.get([count], integer_type(32)) if count > 1 else integer_type(32)


class _Words:
    """A fragment's registers, 32 bits at a time."""

    def __init__(self, kernel: Kernel, array: ir.Value, per_word: int) -> None:
        self._builder, self._array, self._per_word = kernel.builder, array, per_word

    @functools.cached_property
    def _type(self) -> ir.Type:
        element = self._array.type.element_type
        return ir.VectorType.get([self._per_word], element) if self._per_word > 1 else element

    def read(self, number: int) -> ir.Value:
        builder, position = self._builder, self._builder.position(Index(number * self._per_word))
        if self._per_word == 1:
            return builder.bitcast(read_register(builder, self._array, number), integer_type(32))
        return builder.bitcast(vector.LoadOp(self._type, self._array, [position]).result, integer_type(32))

    def write(self, number: int, word: ir.Value) -> None:
        builder, value = self._builder, self._builder.bitcast(word, self._type)
        if self._per_word == 1:
            write_register(builder, self._array, number, value)
        else:
            vector.StoreOp(value, self._array, [builder.position(Index(number * self._per_word))])
