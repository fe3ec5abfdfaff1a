"""Widens a sparse gemm's tile of metadata to the 16 bytes that TMA needs of each row.

A step of 64 along K has only 8 bytes of metadata in a row, which would leave that one load to the consumers,
with a barrier in each step. So the aligned 16 bytes around it are loaded, and the gemm takes its part:

    copy E[m, k] to e            =>      copy E[m, k - k % width] to wide
    gemm ... metadata e                  gemm ... metadata wide[0, k % width]
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec._mlir.dialects import arith
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.declined import Declined
from tilec.analysis.gemms import is_sparse
from tilec.analysis.indices import Indices
from tilec.analysis.loads import Lifetime, lifetimes
from tilec.analysis.lookahead import depth_of
from tilec.analysis.shared_memory import most_bytes, size_bytes
from tilec.analysis.views import accessors, base_of, box_of, chain, label_of
from tilec.ir import build
from tilec.ir.buffers import GLOBAL, SHARED, scope_of, shape_of
from tilec.ir.layouts import STATED
from tilec.ir.scalars import constant, convert, i32
from tilec.ir.walk import is_produced_by, walk
from tilec.layout.shared import CHUNK_BYTES
from tilec.passes.rewiring import redirect
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.tma.select_stores import check_bulk_copy


def widen_metadata(kernel: ir.OpView, settings: Settings) -> None:
    if not (settings.options.warp_specialization and settings.options.bulk_copies):
        return
    gemms = filter(is_sparse, walk(kernel, "tile.gemm") if limits_of(settings).has_tma else [])
    for buffer in dict.fromkeys(base_of(gemm.metadata) for gemm in gemms):
        columns, width = shape_of(buffer)[-1], 8 * CHUNK_BYTES // buffer.type.element_type.width
        if scope_of(buffer) != SHARED or columns >= width or width % columns:
            continue
        # Anything but a gemm might count on the rows following each other.
        others = [op for op in accessors(buffer) if not _is_metadata_of(op, buffer)]
        found = lifetimes(buffer, indices := Indices(kernel)) or []
        if len(found) == len(others) == 1 and _is_aligned_load(found[0].parts[0], buffer, kernel, indices):
            growth = (width // columns - 1) * size_bytes(buffer) * found[0].depth
            if most_bytes(kernel) + growth <= settings.target.shared_bytes:
                _widen(found[0], buffer, width, kernel)


def _is_metadata_of(op: ir.OpView, buffer: ir.Value) -> bool:
    if op.name != "tile.gemm" or not is_sparse(op) or buffer in map(base_of, (op.a, op.b)):
        return False
    return all(view.name == "tile.slice" for view in chain(op.metadata))


def _is_aligned_load(op: ir.OpView, buffer: ir.Value, kernel: ir.OpView, indices: Indices) -> bool:
    """Whether a pipeline loads `buffer` from a multiple of its width, in a tensor that stays as it is."""
    if op.name != "tile.copy" or op.target != buffer or STATED in op.attributes or not depth_of(op):
        return False
    if not is_produced_by(op.source, "tile.slice") or scope_of(op.source) != GLOBAL:
        return False
    box, tensor = box_of(op.source, indices), op.source.owner.source
    return (
        box is not None
        and box.base == tensor
        and box.origin[box.dims[-1]].is_multiple_of(box.shape[-1])
        and not is_written(tensor, accesses(kernel))
    )


def _widen(lifetime: Lifetime, buffer: ir.Value, width: int, kernel: ir.OpView) -> None:
    """Leaves the buffer as it is if TMA could not load the wider one either."""
    copy, window, shape = lifetime.parts[0], lifetime.parts[0].source.owner, [*shape_of(buffer)[:-1], width]
    origin, dims = list(window.origin), list(window.dims)
    with build.before(buffer.owner):
        wide = build.alloc(label_of(buffer), shape, buffer.type.element_type, SHARED)
    with build.before(copy):
        start, unit = origin[dims[-1]], constant(width, origin[dims[-1]].type)
        origin[dims[-1]] = arith.muli(arith.floordivsi(start, unit), unit)
        skipped = convert(arith.subi(start, origin[dims[-1]]), start.type, i32(0).type)
        wider = build.clone(
            copy, {copy.source: build.sliced(window.source, origin, dims, shape), buffer: wide}
        )
    try:
        check_bulk_copy(wider, Indices(kernel))
    except Declined:
        wider.erase()
        wide.owner.erase()
        return
    with build.after(wider):
        part = build.sliced(
            wide, [*[i32(0)] * (len(shape) - 1), skipped], range(len(shape)), shape_of(buffer)
        )
    for statement in lifetime.statements:
        redirect(statement, buffer, part)
    copy.erase()
