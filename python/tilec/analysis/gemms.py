"""Which gemms are sparse, run asynchronously or multiply TF32, and which the hardware keeps in order."""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.addresses import is_described
from tilec.analysis.views import accessors, base_of
from tilec.ir.buffers import FRAGMENT, scope_of, shape_of
from tilec.ir.scalars import constant_value
from tilec.ir.walk import body, is_produced_by

#: The operand that each of these ops writes, with values that can be rounded on the way.
_TARGETS = {
    "tile.store": "buffer",
    **dict.fromkeys(("tile.copy", "tile.fill", "tile.bulk_load", "tile.bulk_fetch"), "target"),
}


def is_sparse(gemm: ir.OpView) -> bool:
    """Whether A holds half of its elements, and metadata says which."""
    return gemm.metadata is not None


def depth_of_sum(gemm: ir.OpView) -> int:
    """K: how many terms each element of C gets, counting those that a sparse A leaves out."""
    return shape_of(gemm.b)["transpose_b" in gemm.attributes]


def product_shape(gemm: ir.OpView) -> tuple[int, ...]:
    """M and N, whichever way C is stored."""
    return shape_of(gemm.c)[:: -1 if "transpose_c" in gemm.attributes else 1]


def is_async_gemm(op: ir.OpView) -> bool:
    """Whether `op` is a gemm into registers that the compiler has to await."""
    is_ours = op.name == "tile.gemm" and "async" in op.attributes and "manual" not in op.attributes
    return is_ours and scope_of(op.c) == FRAGMENT


def adds_in_order(later: ir.OpView, gemm: ir.OpView) -> bool:
    """Whether two gemms add to one accumulator in a way that the hardware keeps in order."""
    return form_of_addition(later) == form_of_addition(gemm)


def form_of_addition(gemm: ir.OpView) -> tuple[ir.Value, ir.Type, bool, bool]:
    # Transposed bytes may take instructions of another width, and a sparse instruction is twice as deep.
    has_usual_width = bool(gemm.transpose_b) or gemm.b.type.element_type.width > 8
    return gemm.c, gemm.a.type.element_type, has_usual_width, is_sparse(gemm)


def clears_at_start(gemm: ir.OpView, loop: ir.OpView) -> bool:
    """Whether `gemm` clears its accumulator in the first iteration of `loop`, and in no other."""
    if gemm.clear is None or not is_produced_by(gemm.clear, "arith.cmpi"):
        return False
    test, start = gemm.clear.owner, loop.operands[0]
    is_start = test.rhs == start or constant_value(test.rhs) == constant_value(start) is not None
    return test.predicate.value == arith.CmpIPredicate.eq and test.lhs == body(loop).arguments[0] and is_start


def is_tf32_gemm(gemm: ir.OpView) -> bool:
    """Whether NVIDIA's tensor cores would take the operands of `gemm` as TF32, rounded beforehand."""
    if "truncate" in gemm.attributes:
        return False
    return _holds_f32(gemm.a) and _holds_f32(gemm.b) and gemm.c.type.element_type.width <= 32


def must_stay_exact(gemm: ir.OpView, operand: ir.Value) -> bool:
    """Whether `gemm` takes `operand` as TF32 from a buffer in memory that cannot be kept rounded."""
    if not is_tf32_gemm(gemm) or scope_of(operand) == FRAGMENT:
        return False
    buffer = base_of(operand)
    return not (_holds_f32(buffer) and all(_allows_rounding(op, buffer) for op in accessors(buffer)))


def _allows_rounding(op: ir.OpView, buffer: ir.Value) -> bool:
    if op.name == "tile.gemm":
        return is_tf32_gemm(op) and base_of(op.c) != buffer
    if op.name in _TARGETS and not is_described(op):
        is_read = op.name == "tile.copy" and base_of(op.source) == buffer
        return not is_read and _holds_f32(getattr(op, _TARGETS[op.name]))
    return op.name in ("tile.release", "tile.await")


def _holds_f32(view: ir.Value) -> bool:
    return isinstance(view.type.element_type, ir.F32Type)
