"""Global loads and stores through buffer descriptors, which take a guard without a branch.

A descriptor is a window on memory, in scalar registers. Each lane gives a 32-bit offset into it. Past
the window's end a load gives zero and a store is dropped, so a lane whose guard fails asks for that offset.
The hardware's check knows nothing of rows: it is used only as this mask, and the guard covers each dimension.

The window starts at the part of an address that a block's threads share. Only a tile need fit in it, then,
whatever the size of the tensor, and a loop over tiles moves the window with scalar instructions.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec._mlir.dialects import llvm, memref
from tilec.analysis.declined import Declined
from tilec.ir.walk import definer
from tilec.layout.index import Guard, Index
from tilec.passes.expand.builder import Builder
from tilec.passes.expand.instructions import MaskedAccess
from tilec.passes.expand.memory import GlobalMemory

#: A masked access starts here, and must still end within 32 bits.
_WINDOW_BYTES = 1 << 31


@dataclass(frozen=True)
class BufferAccess(MaskedAccess):
    builder: Builder
    array: ir.Value
    #: Where the window starts in `array`, and where the access starts in the window. Both count elements.
    start: Index
    offset: Index
    guard: Guard

    def load(self, type: ir.Type) -> ir.Value:
        return self._emit("load", [type], []).result

    def store(self, value: ir.Value) -> None:
        self._emit("store", [], [value])

    def _emit(self, verb: str, types: list[ir.Type], values: list[ir.Value]) -> ir.Operation:
        operands = [*values, self._window(), self._masked_offset()]
        # The last segment is the scalar offset, which the range check may miss.
        segments = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([*[1] * len(operands), 0])}
        return ir.Operation.create(f"amdgpu.raw_buffer_{verb}", types, operands, segments)

    def _window(self) -> ir.Value:
        whole, size, dynamic = self.array.type, _capacity(self.array), ir.ShapedType.get_dynamic_size()

        def emit() -> ir.Value:
            layout = ir.StridedLayoutAttr.get(dynamic, [1])
            type = ir.MemRefType.get([size], whole.element_type, layout, whole.memory_space)
            start = self.builder.position(self.start)
            if self.start.low < 0:
                # MLIR 22 would fold a negative constant into the cast, and then reject that.
                hidden = llvm.FreezeOp(self.builder.integer(self.start)).result
                start = self.builder.pure("arith.index_cast", [hidden], start.type)
            return memref.ReinterpretCastOp(type, self.array, [start], [], [], [dynamic], [size], [1]).result

        return self.builder.once(("window", self.array, self.start), emit)

    def _masked_offset(self) -> ir.Value:
        builder = self.builder
        return builder.select(builder.test(self.guard), builder.i32(self.offset), _capacity(self.array))


def select_access(
    memory: GlobalMemory, array: ir.Value, position: Index, count: int, guard: Guard
) -> BufferAccess | None:
    """For `count` elements of `array`. Declines unless every offset that passes `guard` is in the window."""
    builder, uniform = memory.kernel.builder, _Uniformity()
    if not uniform.holds(array.owner.address):
        raise Declined("its address may differ between threads")
    shared = Index(0, {atom: step for atom, step in position.terms.items() if uniform.covers(Index.of(atom))})
    own = position - shared
    if own.is_constant:
        return None  # The whole wave has one address, for which there are scalar loads.
    if own.high - own.low + count <= _capacity(array):
        # Accesses that differ by a constant share a window if they can.
        start = shared + (0 if own.low >= 0 and own.high + count <= _capacity(array) else own.low)
    elif memory.largest_span * memory.type.width <= 8 * _WINDOW_BYTES:
        start = Index()
    else:
        raise Declined("neither the tensor nor a block's part of it is known to be within 2 GiB")
    if not _only_adds(position - start, guard):
        raise Declined("a part of their offset may be negative")
    return BufferAccess(builder, array, start, position - start, guard)


def _only_adds(offset: Index, guard: Guard) -> bool:
    """Whether no term of `offset` is negative where `guard` holds.

    LLVM moves a sum's constant into the instruction. What stays in the register is unsigned, and the range
    check is not known to wrap when it adds the two.
    """
    checked = {bound.varying for bound in guard if bound.constant <= 0}
    return all(
        step > 0 and (atom.low >= 0 or Index.of(atom) in checked) for atom, step in offset.terms.items()
    )


def _capacity(array: ir.Value) -> int:
    return _WINDOW_BYTES * 8 // int(array.type.element_type.width)


class _Uniformity:
    """Which emitted values LLVM will keep in scalar registers.

    It would loop over the lanes for a descriptor made of any other, so a mistake here costs only time.
    """

    def __init__(self) -> None:
        self._known: dict[ir.Value, bool] = {}

    def covers(self, index: Index) -> bool:
        return all(self.holds(variable.source) for variable in index.variables)

    def holds(self, value: ir.Value) -> bool:
        if value not in self._known:
            op = definer(value).operation
            if isinstance(value, ir.BlockArgument):
                is_pure = op.name == "llvm.func" or (op.name == "scf.for" and value.arg_number == 0)
            else:
                is_pure = op.name.startswith(("arith.", "llvm.inttoptr", "rocdl.workgroup.id"))
            self._known[value] = is_pure and all(map(self.holds, op.operands))
        return self._known[value]
