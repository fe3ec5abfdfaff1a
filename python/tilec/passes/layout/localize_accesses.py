"""Repairs each access to a fragment's element that, under the inferred layouts, another thread holds.

x = f[j, i]      =>      copy f to s;  x = s[j, i]        (`s` is in shared memory)
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis import ownership
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_collective
from tilec.analysis.indices import Indices
from tilec.analysis.replicas import needs_one_thread_each, tells_threads_apart
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import (
    base_of,
    label_of,
    loop_shape,
    overwrites,
)
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, storage_bits
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import (
    enclosing,
    is_inside,
    parents,
    walk,
)
from tilec.layout.coalesced import coalesced
from tilec.layout.distributed import Distributed
from tilec.passes.normalize.check_uniformity import require_every_thread
from tilec.passes.rewiring import redirect, temporary


def copy_with_layout(source: ir.Value, target: ir.Value, layout: Distributed) -> None:
    if not layout.padded:
        layout = Distributed.replicated([1], layout.thread_count)
    set_distributed_layout(build.copy_loop(source, target), layout)


def _is_local(op: ir.OpView, indices: Indices, uniformity: Uniformity) -> bool:
    base, loop = base_of(op.buffer), enclosing(op, "tile.parallel")
    layout = distributed_layout(base.owner)
    assert layout is not None
    if storage_bits(op.buffer.type.element_type) != storage_bits(base.type.element_type):
        return False
    if loop is not None:
        return ownership.is_local(loop, op, indices)
    return layout.is_replicated and (
        op.name == "tile.load" or uniformity.is_private(base) or not uniformity.differs(op)
    )


def _must_run_once(loop: ir.OpView, uniformity: Uniformity) -> bool:
    layout = distributed_layout(loop)
    return layout is not None and layout.copies > 1 and tells_threads_apart(loop, uniformity)


def localize_accesses(kernel: ir.OpView) -> None:
    """Has each statement that touches another thread's registers work on a copy in shared memory."""
    indices, uniformity = Indices(kernel), Uniformity(kernel)

    def remote_accesses(statement: ir.OpView) -> list[Access]:
        """If only the first of an iteration's threads runs it, a store misses the others' copies."""
        runs_once = [loop for loop in walk(statement, "tile.parallel") if _must_run_once(loop, uniformity)]
        stores = {op for loop in runs_once for op in walk(loop, "tile.store")}
        elements = (a for a in accesses(statement) if a.scope == FRAGMENT and a.op.name in ELEMENT_OPS)
        return [
            access
            for access in elements
            if (access.op in stores and not uniformity.is_private(access.base))
            or not _is_local(access.op, indices, uniformity)
        ]

    for loop in walk(kernel, "tile.parallel"):
        layout = distributed_layout(loop)
        if (
            layout
            and layout.copies > 1
            and needs_one_thread_each(loop, {a.base for a in remote_accesses(loop)})
        ):
            set_distributed_layout(loop, coalesced(loop_shape(loop, indices), layout.thread_count))

    repairs: dict[tuple[ir.OpView, ir.Value], None] = {}
    for access in remote_accesses(kernel):
        loop = enclosing(access.op, "tile.parallel")
        repairs[loop or _outermost_scalar_statement(access.op, access.base, kernel), access.base] = None
    for statement, fragment in repairs:
        require_every_thread(
            statement, f"this needs other threads' parts of `{label_of(fragment)}`", uniformity
        )
    for statement, fragment in repairs:
        _stage_in_shared(statement, fragment, indices)


def _outermost_scalar_statement(op: ir.OpView, fragment: ir.Value, kernel: ir.OpView) -> ir.OpView:
    """The largest statement around `op` that holds no tile operation. The whole block reaches it."""
    for parent in parents(op, kernel):
        if parent.name in ("tile.roles", "tile.group") or any(map(is_collective, walk(parent.opview))):
            break
        op = parent.opview
    if is_inside(fragment.owner, op):
        fragment.owner.move_before(op)
    return op


def _stage_in_shared(statement: ir.OpView, fragment: ir.Value, indices: Indices) -> None:
    build.remark(statement, f"`{label_of(fragment)}` passes through shared memory, to reach other threads")
    layout = distributed_layout(fragment.owner)
    assert layout is not None
    if is_inside(fragment.owner, statement):
        fragment.owner.move_before(statement)
    is_written = any(access.writes and access.base == fragment for access in accesses(statement))
    with build.before(statement):
        staged = temporary(fragment, SHARED)
        if not overwrites(statement, fragment, indices):
            copy_with_layout(fragment, staged, layout)
    redirect(statement, fragment, staged)
    if is_written:
        with build.after(statement):
            copy_with_layout(staged, fragment, layout)
