"""Expands atomics, and the loads and stores that have an order."""

from __future__ import annotations

import functools
import itertools

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm
from tilec.analysis.accesses import is_plain_addition, sync_scope
from tilec.analysis.views import locate_element
from tilec.dtypes import dtype
from tilec.errors import UnsupportedError
from tilec.ir.buffers import LOCAL, enum_case, scope_of
from tilec.ir.context import source_line
from tilec.ir.scalars import accumulate, is_narrow_float, is_unsigned
from tilec.layout.index import ALWAYS, guard
from tilec.passes.expand.covering import as_one_access, cover, elements_of
from tilec.passes.expand.iterations import first_copy_only
from tilec.passes.expand.kernel import Frame, Kernel, rule
from tilec.passes.expand.memory import Memory, address_of, padding_of
from tilec.passes.expand.registers import Registers, from_storage, storage_type, to_storage

_ORDERINGS = {"relaxed": "monotonic"}
_FLOAT_ATOMICS = {"add": "fadd", "max": "fmax", "min": "fmin", "max_nan": "fmaximum", "min_nan": "fminimum"}
_INTEGER_ATOMICS = {
    **{"add": "add", "max": "max", "min": "min", "and": "_and", "or": "_or", "xor": "_xor"},
    **{"increment": "uinc_wrap", "decrement": "udec_wrap"},
}


@rule("tile.atomic")
def _atomic(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    element = op.buffer.type.element_type
    if is_narrow_float(element) or element.width < 8:
        message = f"there are no atomics on {dtype.from_mlir(str(element))}; use a type of 16 bits or more"
        raise UnsupportedError(message, source_line(op.location))
    if is_plain_addition(op) and kernel.settings.target.atomic_lanes(element) > 1:
        _add_runs(kernel, op, frames)
        return
    if scope_of(op.buffer) != LOCAL:
        for each, frame in itertools.product(kernel.bundled_with(op), frames):
            frame.bind(each.result, access_atomically(kernel, each, frame))
        return
    if op.expected is not None or enum_case(op.combiner) in ("increment", "decrement"):
        raise UnsupportedError("this atomic needs global or shared memory", source_line(op.location))
    registers = Registers(kernel, locate_element(op, kernel.indices), storage_type(element))
    for frame in frames:
        old, value = registers.load(frame), frame.value(op.value)
        with kernel.builder.when(frame.guard(first_copy_only(op))):
            registers.store(frame, accumulate(enum_case(op.combiner), old, value, element))
        frame.bind(op.result, old)


def _add_runs(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    """Adds to neighbouring elements with one instruction. Values for the same element are summed first."""
    builder, element = kernel.builder, op.buffer.type.element_type
    location, adders = as_one_access(kernel, op, frames)
    memory, lanes = Memory.at(kernel, location, element), kernel.settings.target.atomic_lanes(element)
    values = [frame.value(each.value) for each in kernel.bundled_with(op) for frame in frames]
    for when, runs in cover(memory, elements_of(memory, adders, first_copy_only(op)), lanes).items():
        with builder.when(when):
            for run in runs:
                sums = [
                    functools.reduce(arith.addf, (values[each] for each in members))
                    for members in run.members
                ]
                address, value = (
                    address_of(kernel, run.array, run.offset),
                    builder.pack(sums) if sums[1:] else sums[0],
                )
                llvm.AtomicRMWOp(
                    llvm.AtomicBinOp.fadd,
                    address,
                    value,
                    llvm.AtomicOrdering.monotonic,
                    syncscope=sync_scope(op),
                    alignment=len(sums) * element.width // 8,
                )


def access_atomically(kernel: Kernel, op: ir.OpView, frame: Frame) -> ir.Value:
    """Expands an atomic, or a load or store with an order."""
    builder, element = kernel.builder, op.buffer.type.element_type
    location = locate_element(op, kernel.indices)
    memory = Memory.at(kernel, location, storage_type(element))
    order = enum_case(op.attributes["order"]) if "order" in op.attributes else "relaxed"
    options = {
        "ordering": llvm.AtomicOrdering[_ORDERINGS.get(order, order)],
        "syncscope": sync_scope(op),
        "alignment": memory.unit.width // 8,
    }
    padding = padding_of(kernel, location, element)
    value = None if op.name == "tile.load" else to_storage(builder, frame.value(op.value))
    is_swap = op.name == "tile.atomic" and op.expected is not None
    expected = to_storage(builder, frame.value(op.expected)) if is_swap else None
    array, offset = memory.array(frame), memory.offset(frame)

    def access() -> list[ir.Value]:
        address = address_of(kernel, array, offset)
        if op.name == "tile.load":
            return [llvm.LoadOp(memory.type, address, **options).result]
        if op.name == "tile.store":
            llvm.StoreOp(value, address, **options)
            return [padding]
        combiner = enum_case(op.combiner)
        name = (_FLOAT_ATOMICS if isinstance(element, ir.FloatType) else _INTEGER_ATOMICS).get(
            combiner, "xchg"
        )
        name = f"u{name}" if name in ("max", "min") and is_unsigned(element) else name
        # LLVM 22 drops the order of an `atomicrmw` for NVPTX, so fences give it.
        fence = llvm.AtomicOrdering["seq_cst" if order == "seq_cst" else "acq_rel"]
        if order not in ("relaxed", "acquire"):
            llvm.FenceOp(fence, syncscope=options["syncscope"])
        relaxed = options | {"ordering": llvm.AtomicOrdering.monotonic}
        if expected is None:
            old = llvm.AtomicRMWOp(llvm.AtomicBinOp[name], address, value, **relaxed).result
        else:
            orders = [relaxed.pop("ordering")] * 2
            swap = llvm.AtomicCmpXchgOp(address, expected, value, *orders, **relaxed)
            old = llvm.extractvalue(expected.type, swap.result, [0])
        if order not in ("relaxed", "release"):
            llvm.FenceOp(llvm.AtomicOrdering.acq_rel, syncscope=options["syncscope"])
        return [old]

    when = frame.guard(memory.bounds + (ALWAYS if op.name == "tile.load" else first_copy_only(op)))
    when = guard(when + frame.mask)
    return from_storage(builder, builder.choose(when, [memory.type], access, lambda: [padding])[0], element)
