"""The addresses of the mbarriers that an author declares, and waits and remote arrivals on any mbarrier."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, nvvm
from tilec.ir.walk import integer_attribute
from tilec.layout.index import Index
from tilec.passes.expand.builder import Builder, integer_type
from tilec.passes.expand.kernel import Frame, Kernel
from tilec.passes.expand.memory import address_of, shared_array

#: How long a thread may sleep in one try of a wait, in nanoseconds. It tries again until the wait succeeds.
_SUSPEND_TIME = 10_000_000
#: The address space of `shared::cluster`.
CLUSTER_SPACE = 7


def wait(builder: Builder, barrier: ir.Value, parity: ir.Value) -> None:
    nvvm.MBarrierTryWaitParityOp(barrier, parity, builder.i32(_SUSPEND_TIME))


def in_block(address: ir.Value, rank: ir.Value) -> ir.Value:
    """The same place in the shared memory of the block of that rank."""
    return nvvm.MapaOp(ir.Type.parse(f"!llvm.ptr<{CLUSTER_SPACE}>"), address, rank).result


def as_shared(barrier: ir.Value) -> ir.Value:
    """A bulk copy takes an address in the cluster, but its op has only the type of one in the block."""
    address = llvm.PtrToIntOp(integer_type(32), barrier).result
    return llvm.IntToPtrOp(ir.Type.parse("!llvm.ptr<3>"), address).result


def arrive_in_block(barrier: ir.Value, rank: ir.Value) -> None:
    nvvm.MBarrierArriveOp(None, in_block(barrier, rank))


def address(kernel: Kernel, declaration: ir.OpView, index: Index) -> ir.Value:
    offset, count = integer_attribute(declaration, "offset"), len(declaration.counts)
    return address_of(
        kernel, shared_array(kernel, declaration.label.value, offset, count, integer_type(64)), index
    )


def barrier_of(op: ir.OpView, frame: Frame) -> ir.Value:
    """The address of the barrier that `op` names."""
    return address(frame.kernel, op.barriers.owner, frame.index(frame.kernel.indices.of(op.index)))


def initialize(kernel: Kernel, declaration: ir.OpView) -> None:
    for number, count in enumerate(declaration.counts):
        nvvm.MBarrierInitOp(address(kernel, declaration, Index(number)), kernel.builder.i32(count))
