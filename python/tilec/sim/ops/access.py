"""Memrefs and pointers: making them, loading, storing and atomics."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tilec._mlir import ir
from tilec._mlir.dialects.llvm import AtomicOrdering
from tilec.errors import InternalError, SimulationError
from tilec.ir.buffers import UNSET
from tilec.sim.arithmetic import numbers
from tilec.sim.arithmetic.scalars import Function, function
from tilec.sim.arithmetic.values import Type, Value, attribute, type_of
from tilec.sim.execution.block import Step, Strand
from tilec.sim.execution.buffers import Buffer, Registers
from tilec.sim.execution.builder import Builder, instruction
from tilec.sim.hardware.elements import View
from tilec.sim.hardware.lanes import lowest
from tilec.sim.hardware.memory import SHARED_BASE, as_bytes, from_bytes
from tilec.sim.sanitizer import Effect
from tilec.sim.sanitizer.garbage import Unset

#: Finds the memref that an access is to, and the offset into it in bytes.
Place = Callable[[Strand], tuple[Buffer, Value]]

# No host maps memory this low, so a generic pointer below it is to shared memory.
_SHARED_LIMIT = 1 << 18


def _name(op: ir.Operation, attribute_name: str, default: str) -> str:
    name = attribute(op, attribute_name)
    return f"`{name}`" if name else default


@instruction("memref.alloca")
def _alloca(builder: Builder, op: ir.Operation) -> None:
    name, type = _name(op, "tile.name", "a register array"), type_of(op.result)
    count, result = int(np.prod(op.result.type.shape)), builder.define(op.result)

    def describe(element: int, thread: int) -> str:
        return f"register {element} of {name}"

    def step(strand: Strand) -> None:
        registers = strand.values[result] = Registers(name, type, count, strand.block.threads)
        if strand.block.sanitizer:
            registers.unset = Unset(registers.data, type, strand.block.sanitizer.garbage, describe)

    builder.emit(step)


@instruction("tile.memref_at")
def _memref_at(builder: Builder, op: ir.Operation) -> None:
    name, element_bytes = _name(op, "label", "a tensor"), type_of(op.result).size_bytes
    (address, count), result = builder.slots(op.operands), builder.define(op.result)
    is_shared = str(op.operands[0].type) == "!llvm.ptr<3>"

    def step(strand: Strand) -> None:
        values = strand.values
        if isinstance(values[address], Buffer):
            # A pointer into another block's shared memory knows its way there.
            view = values[result] = copy.copy(values[address])
            view.name, view.size_bytes, view.element_bytes = (
                name,
                values[count] * element_bytes,
                element_bytes,
            )
            return
        memory = strand.block.shared if is_shared else strand.block.launch.memory
        size = np.minimum(values[count], memory.room(values[address]) // element_bytes) * element_bytes
        values[result] = Buffer(name, memory, values[address], size, element_bytes)

    builder.emit(step)


@instruction("memref.get_global")
def _shared_memory(builder: Builder, op: ir.Operation) -> None:
    result = builder.define(op.result)

    def step(strand: Strand) -> None:
        shared, size = strand.block.shared, np.int64(strand.block.launch.shared_bytes)
        strand.values[result] = Buffer("shared memory", shared, np.int64(SHARED_BASE), size, 1)

    builder.emit(step)


@instruction("memref.view")
def _view(builder: Builder, op: ir.Operation) -> None:
    name, element_bytes = _name(op, "tile.name", "a shared buffer"), type_of(op.result).size_bytes
    source, shift, *dynamic = op.operands
    count = builder.slot_or(dynamic[0] if dynamic else None, np.int64(op.result.type.shape[0]))
    whole, offset, result = builder.slot(source), builder.slot(shift), builder.define(op.result)
    arrangement = View.arrangement_of(op)

    def step(strand: Strand) -> None:
        values = strand.values
        parent, size = values[whole], values[count] * element_bytes
        if not (isinstance(parent, Buffer) and parent.is_shared):
            raise InternalError("the simulator has views of shared memory only")
        start = int(parent.locate(strand.lanes, values[offset], size, 1, f"places {name} at")[0])
        strand.block.shared.views.setdefault(name, {})[start] = View(
            int(size.max()), element_bytes, *arrangement
        )
        values[result] = Buffer(name, parent.memory, parent.address + values[offset], size, element_bytes)

    builder.emit(step)


@function("tile.address_of")
def _address_of(op: ir.Operation) -> Function:
    return lambda buffer, index: buffer.address + index * buffer.element_bytes


def element_place(builder: Builder, memref: ir.Value, indices: list[ir.Value]) -> Place:
    if len(indices) > 1:
        raise InternalError("the simulator has flat memrefs only")
    buffer, index = builder.slot(memref), builder.slot_or(indices[0] if indices else None, np.int64(0))
    element_bytes = type_of(memref).size_bytes
    if (known := builder.program.slots[index]) is not None:
        offset = known * element_bytes
        return lambda strand: (strand.values[buffer], offset)
    return lambda strand: (strand.values[buffer], strand.values[index] * element_bytes)


def pointer_place(builder: Builder, pointer: ir.Value) -> Place:
    """A pointer that was made from a memref is held to that memref's bounds."""
    address, origin = builder.slot(pointer), pointer
    while isinstance(origin, ir.OpResult) and origin.owner.name == "llvm.addrspacecast":
        origin = origin.owner.operands[0]
    if isinstance(origin, ir.OpResult) and origin.owner.name == "tile.address_of":
        memref, index = origin.owner.operands
        return element_place(builder, memref, [index])

    def place(strand: Strand) -> tuple[Buffer, Value]:
        value = strand.values[address]
        first = int(value[lowest(strand.active)] if value.ndim else value)
        memory = strand.block.shared if 0 < first < _SHARED_LIMIT else strand.block.launch.memory
        return Buffer(memory.name_at(first), memory, value, memory.room(value), 1), np.int64(0)

    return place


def _alignment(op: ir.Operation, type: Type) -> int:
    """Where none is stated, a vector must be aligned as the instruction that moves it whole needs."""
    if type.shape and not type.fills_dtype:
        raise InternalError(f"{op.name} of a vector whose elements are not whole bytes")
    return attribute(op, "alignment") or min(type.size_bytes & -type.size_bytes, 16)


def _register_number(builder: Builder, memref: ir.Value, indices: list[ir.Value], type: Type) -> int | None:
    """The first element, if the access is to registers and is known to be in bounds."""
    if len(indices) != 1 or not isinstance(memref, ir.OpResult) or memref.owner.name != "memref.alloca":
        return None
    index = builder.known(indices[0])
    if index is None or index.ndim or not 0 <= index <= memref.type.shape[0] - type.count:
        return None
    return int(index)


@instruction("memref.load", "vector.load", "llvm.load")
def _load(builder: Builder, op: ir.Operation) -> None:
    source, *indices = op.operands
    type, result = type_of(op.result), builder.define(op.result)
    if (first := _register_number(builder, source, indices, type)) is not None:
        registers = builder.slot(source)

        def get(strand: Strand) -> None:
            strand.values[result] = strand.values[registers].get(strand, first, type)

        return builder.emit(get)

    place, alignment = _place(builder, source, indices), _alignment(op, type)
    if attribute(op, "ordering"):
        return _emit_atomic(builder, op, place, type, result, lambda old: old, [])

    def step(strand: Strand) -> None:
        buffer, offset = place(strand)
        strand.values[result] = buffer.load(strand, offset, type, alignment)

    builder.emit(step)


@instruction("memref.store", "vector.store", "llvm.store")
def _store(builder: Builder, op: ir.Operation) -> None:
    if UNSET in op.attributes:
        return None
    stored, target, *indices = op.operands
    type, value = type_of(stored), builder.slot(stored)
    if (first := _register_number(builder, target, indices, type)) is not None:
        registers = builder.slot(target)
        return builder.emit(
            lambda strand: strand.values[registers].set(strand, first, type, strand.values[value])
        )

    place, alignment = _place(builder, target, indices), _alignment(op, type)
    if attribute(op, "ordering"):
        unused = builder.slot_or(None, None)
        return _emit_atomic(builder, op, place, type, unused, lambda old, new: new, [value], Effect.REPLACES)

    def step(strand: Strand) -> None:
        buffer, offset = place(strand)
        buffer.store(strand, offset, type, alignment, strand.values[value])

    builder.emit(step)


def _place(builder: Builder, base: ir.Value, indices: list[ir.Value]) -> Place:
    if isinstance(base.type, ir.MemRefType):
        return element_place(builder, base, indices)
    return pointer_place(builder, base)


# Atomics


def _emit_atomic(
    builder: Builder,
    op: ir.Operation,
    place: Place,
    type: Type,
    result: int,
    update: Function,
    operands: list[int],
    effect: Effect = Effect.MERGES,
) -> None:
    """Replaces each thread's element by `update(old, *operands)`, in the order of the threads."""
    size, is_used = type.size_bytes, any(True for value in op.results for _ in value.uses)
    releases, acquires = _sides(op)

    def step(strand: Strand) -> None:
        (buffer, offset), lanes = place(strand), strand.lanes
        if not isinstance(buffer, Buffer):
            raise SimulationError(f"an atomic cannot reach {buffer.name}, which is in registers")
        memory, addresses = buffer.memory, buffer.locate(lanes, offset, size, size, "updates")
        if sanitizer := strand.block.sanitizer:
            sanitizer.update(strand, lanes.numbers, buffer, addresses, size, is_used, bool(operands), effect)
        inputs = [lanes.take(strand.values[slot]) for slot in operands]
        old = np.empty((lanes.count, size), np.uint8)
        for turn in numbers.turns(addresses):
            old[turn] = before = memory.read(addresses[turn], size, size)
            after = as_bytes(update(from_bytes(before, type), *[entries[turn] for entries in inputs]))
            # A failed attempt on a lock must not look like progress.
            if after.tobytes() != before.tobytes():
                memory.write(addresses[turn], after, size)
        strand.values[result] = lanes.spread(from_bytes(old, type))

    if releases and operands:
        builder.emit(_fence_step(op, releases=True, acquires=False))
    builder.emit(step)
    if acquires and is_used:
        builder.emit(_fence_step(op, releases=False, acquires=True))


# By the number of the operation in LLVM's `AtomicBinOp`: the combiner, and whether it is unsigned.
_ATOMIC_COMBINERS = {
    0: ("exchange", False),
    1: ("add", False),
    2: ("sub", False),
    3: ("and", False),
    5: ("or", False),
    6: ("xor", False),
    7: ("max", False),
    8: ("min", False),
    9: ("max", True),
    10: ("min", True),
    11: ("add", False),
    12: ("sub", False),
    13: ("max", False),
    14: ("min", False),
    15: ("increment", True),
    16: ("decrement", True),
    19: ("max_nan", False),
    20: ("min_nan", False),
}
_EFFECTS = {"exchange": Effect.REPLACES, "and": Effect.MERGES, "or": Effect.MERGES}


@instruction("llvm.atomicrmw")
def _read_modify_write(builder: Builder, op: ir.Operation) -> None:
    (pointer, value), kind = op.operands, attribute(op, "bin_op")
    if kind not in _ATOMIC_COMBINERS:
        raise InternalError(f"the simulator does not know operation {kind} of llvm.atomicrmw")
    name, is_unsigned = _ATOMIC_COMBINERS[kind]
    type, result = replace(type_of(value), is_unsigned=is_unsigned), builder.define(op.result)
    combine = numbers.combiner(name, type)
    place, effect = pointer_place(builder, pointer), _EFFECTS.get(name, Effect.ACCUMULATES)
    _emit_atomic(builder, op, place, type, result, combine, [builder.slot(value)], effect)


@instruction("llvm.cmpxchg")
def _compare_and_swap(builder: Builder, op: ir.Operation) -> None:
    pointer, *operands = op.operands
    (expected, new), result = builder.slots(operands), builder.define(op.result)

    def add_flag(strand: Strand) -> None:
        old = strand.values[result]
        strand.values[result] = old, old == strand.values[expected]

    place = pointer_place(builder, pointer)
    _emit_atomic(builder, op, place, type_of(operands[0]), result, numbers.swap, [new, expected])
    builder.emit(add_flag)


@instruction("llvm.fence")
def _fence(builder: Builder, op: ir.Operation) -> None:
    """Ordinary accesses take effect at once and in order, so this matters only to the sanitizer."""
    builder.emit(_fence_step(op, *_sides(op)))


def _sides(op: ir.Operation) -> tuple[bool, bool]:
    """Whether a fence or an atomic releases, and whether it acquires."""
    ordering = attribute(op, "ordering") or attribute(op, "success_ordering")
    is_both = ordering in (AtomicOrdering.acq_rel, AtomicOrdering.seq_cst)
    return is_both or ordering == AtomicOrdering.release, is_both or ordering == AtomicOrdering.acquire


def _fence_step(op: ir.Operation, releases: bool, acquires: bool) -> Step:
    scope = attribute(op, "syncscope", "")
    leaves_warp = not scope.startswith(("singlethread", "wavefront"))
    reaches_grid = not scope.startswith(("block", "workgroup", "cluster"))

    def step(strand: Strand) -> None:
        if strand.block.sanitizer and leaves_warp:
            strand.block.sanitizer.fence(strand.active, releases, acquires, reaches_grid)

    return step
