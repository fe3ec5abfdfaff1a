"""Lowers `tile.print` to records in a log, which the runtime passes as the kernel's last argument."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith, llvm, memref, tile
from tilec.ir import build
from tilec.ir.printing import PrintLog
from tilec.ir.scalars import constant
from tilec.ir.walk import body, walk
from tilec.passes.settings import Settings


def lower_prints(module: ir.OpView, settings: Settings) -> None:
    """Uses only ops that the simulator runs. A kernel that does not print gets no argument."""
    for function in walk(module, "llvm.func"):
        if (log := PrintLog.of(function)) is None:
            continue
        entry = body(function)
        address = entry.add_argument(ir.Type.parse("!llvm.ptr<1>"), function.location)
        parameters = ", ".join(str(argument.type) for argument in entry.arguments)
        function.attributes["function_type"] = ir.TypeAttr.get(
            ir.Type.parse(f"!llvm.func<void ({parameters})>")
        )
        for op in walk(function, "tile.print"):
            with build.before(op):
                _append(op, log, address)
            op.erase()


def _append(op: ir.OpView, log: PrintLog, address: ir.Value) -> None:
    i64 = ir.IntegerType.get_signless(64)
    number = llvm.AtomicRMWOp(
        llvm.AtomicBinOp.add, address, constant(1, i64), llvm.AtomicOrdering.monotonic, syncscope="agent"
    ).result
    with build.when(arith.cmpi(arith.CmpIPredicate.ult, number, constant(log.capacity, i64))):
        type = ir.Type.parse("memref<?xi64, 1>")
        words = tile.MemrefAtOp(type, "the log of T.print", address, constant(log.words, i64)).result
        start = arith.muli(number, constant(log.record_words, i64))
        record = [constant(log.formats.index(op.format.value), i64), *op.operands]
        for place, value in enumerate(record, 1):
            position = arith.index_cast(ir.IndexType.get(), arith.addi(start, constant(place, i64)))
            word = arith.extsi(i64, value) if value.type.width < 64 else arith.bitcast(i64, value)
            memref.StoreOp(word, words, [position])
