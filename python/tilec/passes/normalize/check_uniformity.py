"""Refuses a tile operation that only some of its threads reach, or whose operands differ between them."""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.accesses import is_collective
from tilec.analysis.indices import Indices
from tilec.analysis.tensor_memory import is_issued
from tilec.analysis.threads import require_known_starter
from tilec.analysis.uniformity import Uniformity
from tilec.errors import UnsupportedError
from tilec.ir.context import source_line
from tilec.ir.walk import enclosing, may_precede, parents, walk
from tilec.passes.settings import Settings


def check_uniformity(kernel: ir.OpView, settings: Settings) -> None:
    """Later passes assume that the whole block or group reaches each tile operation, with equal operands."""
    indices, uniformity = Indices(kernel), Uniformity(kernel)
    for op in walk(kernel, "tile.exit") if walk(kernel, "tile.partition") else ():
        if uniformity.is_divergent(op) or enclosing(op, "tile.partition"):
            raise UnsupportedError(
                "some threads end here, but the barriers of the kernel's groups of threads would still "
                "count them; put the rest of their work under a condition",
                source_line(op.location),
            )
    for op in filter(_is_for_one_thread, walk(kernel)):
        require_known_starter(op, indices, uniformity)
    for op in (op for op in walk(kernel) if is_collective(op) or op.name == "tile.set_registers"):
        if _is_for_one_thread(op):
            continue
        name, where = op.name.removeprefix("tile."), source_line(op.location)
        if (branch := next(filter(uniformity.branches, parents(op, kernel)), None)) is not None:
            culprit, place = "condition" if branch.name == "scf.if" else "loop", source_line(branch.location)
            raise UnsupportedError(
                f"the whole block must run this {name} together, but threads may disagree on the {culprit}"
                f"{f' at line {place.line}' if place else ''}; move it out, use a serial loop, "
                "or select a range of whole warps",
                where,
            )
        require_every_thread(op, f"the whole block must run this {name} together", uniformity)
        if any(map(uniformity.varies, [op.target] if op.name == "tile.fill" else op.operands)):
            raise UnsupportedError(
                f"the whole block runs this {name} together, but its operands may differ between threads; "
                "use a serial loop",
                where,
            )


def require_every_thread(op: ir.OpView, rule: str, uniformity: Uniformity) -> None:
    """`rule` says why none may have ended before `op`."""
    for end in uniformity.partial_exits:
        if may_precede(end, op, enclosing(op, "tile.kernel")):
            place = source_line(end.location)
            raise UnsupportedError(
                f"{rule}, but some threads may have ended{f' at line {place.line}' if place else ''}; "
                "let them go on, with their own work under a condition",
                source_line(op.location),
            )


def _is_for_one_thread(op: ir.OpView) -> bool:
    return op.name == "tile.arrive_after_gemms" or (is_issued(op) and "manual" in op.attributes)
