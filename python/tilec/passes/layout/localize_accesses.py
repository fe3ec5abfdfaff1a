"""Repairs each access to a fragment's element that, under the inferred layouts, another thread holds.

    x = f[j, i]      =>      convert f to g;  x = g[j, i]        (in `g`, each thread holds what it touches)
    x = f[i + 1]     =>      copy f to s;  x = s[i + 1]          (no layout is like that; `s` is shared)

Either repair is made outside as many serial loops as allow it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from tilec._mlir import ir
from tilec.analysis import ownership
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, is_collective
from tilec.analysis.indices import Indices
from tilec.analysis.replicas import needs_one_thread_each, tells_threads_apart
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import (
    base_of,
    is_punned,
    label_of,
    loop_shape,
    overwrites,
)
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, SHARED, shape_of, storage_bits
from tilec.ir.layouts import distributed_layout, set_distributed_layout
from tilec.ir.walk import (
    LOOPS,
    enclosing,
    is_inside,
    parents,
    thread_count,
    walk,
)
from tilec.layout.coalesced import coalesced
from tilec.layout.distributed import Distributed
from tilec.passes.layout.conversions import Converter, fragment_like
from tilec.passes.layout.fit_collectives import fit_collectives
from tilec.passes.layout.shared_copies import use_shared_copy
from tilec.passes.normalize.check_uniformity import require_every_thread
from tilec.passes.rewiring import redirect
from tilec.passes.target import Target

#: Outside parallel loops a statement usually touches few elements, so threads copy at most this many.
_MOST_REPLICATED = 4
#: A layout may take this many registers, or twice the fragment's own. Beyond that, few threads hold it all.
_MOST_REGISTERS = 64
#: One copy in shared memory serves a statement better than more conversions would.
_MOST_CONVERSIONS = 2
#: A copy of this many elements costs little, for however long it keeps its place in shared memory.
_MOST_HOISTED = 256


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


def localize_accesses(kernel: ir.OpView, target: Target) -> None:
    """Has each statement that touches another thread's registers work on a copy of the fragment."""
    converter = Converter(kernel, target)
    fit_collectives(kernel, converter, target.warp_size)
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
    repairer = _Repairer(converter, indices, uniformity)
    for statement, fragment in repairs:
        repairer.repair(statement, fragment)


def _outermost_scalar_statement(op: ir.OpView, fragment: ir.Value, kernel: ir.OpView) -> ir.OpView:
    """The largest statement around `op` that holds no tile operation. The whole block reaches it."""
    for parent in parents(op, kernel):
        if parent.name == "tile.partition" or any(map(is_collective, walk(parent.opview))):
            break
        op = parent.opview
    if is_inside(fragment.owner, op):
        fragment.owner.move_before(op)
    return op


class _Repairer:
    def __init__(self, converter: Converter, indices: Indices, uniformity: Uniformity) -> None:
        self._converter, self._indices, self._uniformity = converter, indices, uniformity

    def repair(self, statement: ir.OpView, fragment: ir.Value) -> None:
        """An earlier repair may have served this statement too."""
        uses = _uses(statement, fragment)
        if is_inside(fragment.owner, statement):
            fragment.owner.move_before(statement)
        if any(use.writes for use in uses):
            if layout := self._layout_for(uses):
                self._convert(statement, uses, layout)
            else:
                self._stage(statement, uses)
            return

        # Loads are independent, so each kind may have a copy of its own.
        by_layout: dict[Distributed | None, list[Access]] = {}
        for use in uses:
            if not _is_local(use.op, self._indices, self._uniformity):
                by_layout.setdefault(self._layout_for([use]), []).append(use)
        if None in by_layout or len(by_layout) > _MOST_CONVERSIONS:
            self._stage(statement, [use for group in by_layout.values() for use in group])
        else:
            for layout, group in by_layout.items():
                assert layout is not None
                self._convert(statement, group, layout)

    def _layout_for(self, uses: Sequence[Access]) -> Distributed | None:
        """A layout in which they are all local, and that is worth its registers."""
        fragment, first = uses[0].base, max(uses, key=lambda use: use.writes).op
        if self._uniformity.is_private(fragment) or is_punned(fragment):
            return None
        layout = None
        if (loop := enclosing(first, "tile.parallel")) is not None:
            layout = ownership.layout_for_fragment(loop, first, self._indices)
        elif math.prod(shape_of(fragment)) <= _MOST_REPLICATED:
            layout = Distributed.replicated(shape_of(fragment), thread_count(first))
        most = max(2 * _layout_of(fragment.owner).register_count, _MOST_REGISTERS)
        return layout if layout and layout.register_count <= most and self._are_local(uses, layout) else None

    def _are_local(self, uses: Sequence[Access], layout: Distributed) -> bool:
        """Whether they would be, if their fragment had `layout`."""
        if not all(use.op.name in ("tile.load", "tile.store") for use in uses):
            return False
        loops = (enclosing(use.op, "tile.parallel") for use in uses if use.writes)
        if any(loop is not None and _must_run_once(loop, self._uniformity) for loop in loops):
            return False
        alloc = uses[0].base.owner
        own = _layout_of(alloc)
        set_distributed_layout(alloc, layout)
        are_local = all(_is_local(use.op, self._indices, self._uniformity) for use in uses)
        set_distributed_layout(alloc, own)
        return are_local

    def _convert(self, statement: ir.OpView, uses: Sequence[Access], layout: Distributed) -> None:
        fragment, location = uses[0].base, statement.location
        reason = "since this statement uses its elements in other threads or registers than hold them"
        for loop in _loops_around(statement, fragment):
            inside = _uses(loop, fragment)
            if any(use.writes for use in inside):
                if not self._are_local(inside, layout):
                    break
                uses = inside
            statement = loop
        with build.before(statement, location):
            converted = fragment_like(fragment, layout)
            if not overwrites(statement, fragment, self._indices):
                self._converter.convert(fragment, converted, reason)
        for use in uses:
            redirect(use.op, fragment, converted)
        if any(use.writes for use in uses):
            with build.after(statement), location:
                self._converter.convert(converted, fragment, reason)

    def _stage(self, statement: ir.OpView, uses: Sequence[Access]) -> None:
        fragment = uses[0].base
        reason = "since no layout gives each thread just the elements that it uses here"
        build.remark(statement, f"`{label_of(fragment)}` passes through shared memory, {reason}")
        is_large = math.prod(shape_of(fragment)) > _MOST_HOISTED
        for loop in _loops_around(statement, fragment):
            # Around a loop with other shared buffers, the copy could share bytes with none of them.
            is_crowded = is_large and any(access.scope == SHARED for access in accesses(loop))
            if is_crowded or any(use.writes for use in _uses(loop, fragment)):
                break
            statement = loop
        use_shared_copy(statement, uses, self._indices, self._uniformity)


def _layout_of(op: ir.OpView) -> Distributed:
    layout = distributed_layout(op)
    assert layout is not None
    return layout


def _uses(statement: ir.OpView, fragment: ir.Value) -> list[Access]:
    return [access for access in accesses(statement) if access.base == fragment]


def _loops_around(statement: ir.OpView, fragment: ir.Value) -> Iterator[ir.OpView]:
    """The serial loops that directly hold `statement`, innermost first, while `fragment` outlives them."""
    while (statement := statement.parent.opview).name in LOOPS and not is_inside(fragment.owner, statement):
        yield statement
