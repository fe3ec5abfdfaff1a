"""Gives buffers and loops the layouts that the author stated, unless a gemm or TMA needs another.

No program can tell where an element is kept, so keeping the compiler's layout costs only a remark. A fragment
whose registers the program names is different: it gets its layout first, and a gemm then works on a copy.
"""

from __future__ import annotations

import math

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, accesses
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.shared_memory import most_bytes, shared_buffers, size_bytes
from tilec.analysis.views import accessors, is_punned, label_of, locate, loop_shape
from tilec.errors import CompileError
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, scope_of, shape_of
from tilec.ir.context import source_line
from tilec.ir.layouts import STATED, distributed_layout, set_distributed_layout, shared_layout
from tilec.ir.walk import thread_count, walk
from tilec.layout.distributed import Digit, Distributed
from tilec.layout.index import Index, Xor, atoms_of
from tilec.passes.settings import Settings

#: The ops that find each element of a shared buffer by themselves, whatever its layout.
_FOR_ANY_LAYOUT = (
    *ELEMENT_OPS,
    "tile.copy",
    "tile.fill",
    "tile.async_copy",
    "tile.load_matrices",
    "tile.inline_asm",
    "tile.inlined_call",
    "tile.await",
)


def pin_layouts(kernel: ir.OpView, settings: Settings) -> None:
    for view in walk(kernel, "tile.registers"):
        if STATED in view.source.owner.attributes:
            try:
                _apply_to_fragment(view.source.owner)
            except Declined as reason:
                raise CompileError(
                    f"this needs `{label_of(view.source)}` to have the stated layout, but {reason}",
                    source_line(view.location),
                ) from None
            del view.source.owner.attributes[STATED]


def apply_layouts(kernel: ir.OpView, settings: Settings) -> None:
    indices = Indices(kernel)
    for buffer in shared_buffers(kernel):
        if STATED not in buffer.owner.attributes and _is_swizzled_by_hand(buffer, indices):
            _set_layout(buffer.owner, None)
    stated = [op for op in walk(kernel) if STATED in op.attributes]
    for op in sorted(stated, key=lambda op: op.name == "tile.alloc"):
        try:
            if isinstance(op.attributes[STATED], ir.StringAttr):
                raise Declined(op.attributes[STATED].value)
            if op.name != "tile.alloc":
                _apply_to_loop(op, indices)
            elif scope_of(op.result) == SHARED:
                _apply_to_shared(op.result, kernel, settings)
            else:
                _apply_to_fragment(op)
        except Declined as reason:
            what = f"`{label_of(op.result)}`" if op.name == "tile.alloc" else "this loop"
            build.remark(op, f"{what} does not have the stated layout, because {reason}")
        del op.attributes[STATED]


def _set_layout(op: ir.OpView, layout: ir.Attribute | None) -> None:
    if layout is not None:
        op.attributes["layout"] = layout
    elif "layout" in op.attributes:
        del op.attributes["layout"]


def _takes_any_layout(buffer: ir.Value) -> bool:
    return all(op.name in _FOR_ANY_LAYOUT for op in accessors(buffer))


def _is_swizzled_by_hand(buffer: ir.Value, indices: Indices) -> bool:
    """The compiler's swizzle would undo the one in the author's indices."""
    rows = [locate(op.row, [Index()], indices) for op in accessors(buffer, "tile.load_matrices")]
    has_xor = any(isinstance(atom, Xor) for row in rows for atom in atoms_of(row.coordinates))
    return has_xor and _takes_any_layout(buffer)


def _apply_to_shared(buffer: ir.Value, kernel: ir.OpView, settings: Settings) -> None:
    op, before, size_before = buffer.owner, shared_layout(buffer), size_bytes(buffer)
    own = op.attributes["layout"] if "layout" in op.attributes else None  # noqa: SIM401 (it has no `get`)
    _set_layout(op, op.attributes[STATED])
    if shared_layout(buffer).mapped and shared_layout(buffer).is_row_major:
        _set_layout(op, None)
    try:
        if shared_layout(buffer) != before and not _takes_any_layout(buffer):
            raise Declined("a gemm or TMA needs another")
        if shared_layout(buffer).mapped and is_punned(buffer):
            raise Declined("a view with elements of another width needs neighbours to stay together")
        if size_bytes(buffer) > size_before and most_bytes(kernel) > settings.target.shared_bytes:
            raise Declined("shared memory may have no room for its gaps")
    except Declined:
        _set_layout(op, own)
        raise


def _for_all_threads(op: ir.OpView, threads: int) -> Distributed:
    """The stated layout, repeated over the threads that it does not name."""
    layout = distributed_layout(op, STATED)
    assert layout is not None
    if threads % layout.thread_count:
        raise Declined(f"it is for {layout.thread_count} threads, and there are {threads}")
    return Distributed(
        layout.padded, (*layout.threads, Digit(threads // layout.thread_count, 0)), layout.registers
    )


def _apply_to_fragment(op: ir.OpView) -> None:
    if not (holders := accessors(op.result)):
        return
    layout = _for_all_threads(op, thread_count(holders[0]))
    if distributed_layout(op) not in (None, layout):
        raise Declined("a gemm needs another")
    set_distributed_layout(op, layout)


def _apply_to_loop(op: ir.OpView, indices: Indices) -> None:
    layout = _for_all_threads(op, thread_count(op))
    shape = loop_shape(op, indices) if op.name == "tile.parallel" else shape_of(op.target)
    if shape != layout.padded:
        raise Declined("some of its dimensions run serially")
    for base in (access.base for access in accesses(op) if access.scope == FRAGMENT):
        is_as_large = math.prod(shape_of(base)) >= math.prod(shape)
        if is_as_large and distributed_layout(base.owner) not in (None, layout):
            raise Declined(f"a gemm keeps `{label_of(base)}` in other threads")
    set_distributed_layout(op, layout)
