"""Makes one parallel loop of a nest of loops that loads a shared buffer in a pipeline.

    for p in range(4):                                   parallel i, d:
        copy(K[T[p]], s[16 * p : 16 * p + 16])    ->         s[i, d] = K[T[i // 16], i % 16, d]

However its author spelled a gather, later passes then see one form, in which all the threads have work. A
load under a mask, after a fill of the whole buffer, becomes a choice between the two values.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from tilec._mlir import ir
from tilec._mlir.dialects import arith, tile
from tilec.analysis.accesses import accesses, holds_ordered, is_collective
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.loads import box_written, check_room, reads_tensor
from tilec.analysis.lookahead import DEPTH
from tilec.analysis.uniformity import Uniformity
from tilec.analysis.views import label_of, statements_using
from tilec.ir import build
from tilec.ir.buffers import LOCAL, SHARED, shape_of
from tilec.ir.layouts import STATED
from tilec.ir.scalars import i32
from tilec.ir.walk import block_of, blocks, body, integer_attribute, statements, walk
from tilec.passes.schedule.stored_elements import StoredElements
from tilec.passes.settings import Settings


def join_loads(kernel: ir.OpView, settings: Settings) -> None:
    """The new loops hold dead ops, and the old ones may be empty, so a clean-up has to follow."""
    loops = [loop for loop in walk(kernel, "tile.pipeline") if integer_attribute(loop, "stages")]
    indices, replaced = Indices(kernel), list[ir.OpView]()
    uniformity = functools.cache(lambda: Uniformity(kernel))
    for nest in [nest for loop in loops for nest in _nests_in(body(loop))]:
        for buffer in dict.fromkeys(a.base for a in accesses(nest) if a.writes and a.scope == SHARED):
            if buffer.owner.sizes or box_written(nest, buffer, indices):
                continue
            try:
                replaced += _join(
                    nest, buffer, StoredElements(nest, buffer, indices, uniformity()), kernel, settings
                )
            except Declined as reason:
                if nest.name != "scf.if":
                    build.remark(
                        nest, f"this does not load `{label_of(buffer)}` in one piece, because {reason}"
                    )
    for op in replaced:
        op.erase()


def _nests_in(block: ir.Block) -> Iterator[ir.OpView]:
    """The loops that only bring values from tensors to shared memory, and such branches with one arm."""
    for op in statements(block):
        is_nest = op.name in ("scf.for", "tile.parallel") or (op.name == "scf.if" and len(blocks(op)) == 1)
        if is_nest and _only_loads(op) and (op.name != "scf.if" or _follows_fill(op)):
            yield op
        elif op.name == "scf.if":
            for arm in blocks(op):
                yield from _nests_in(arm)


def _only_loads(nest: ir.OpView) -> bool:
    own = accesses(nest)
    written = {access.base for access in own if access.writes}
    if not all(a.scope in (SHARED, LOCAL) if a.writes else a.base not in written for a in own):
        return False
    is_laid_out = any(STATED in op.attributes for op in walk(nest, "tile.parallel", "tile.copy"))
    return (
        reads_tensor(nest)
        and any(map(is_collective, walk(nest)))
        and not (holds_ordered(nest) or is_laid_out)
    )


def _follows_fill(nest: ir.OpView) -> bool:
    return all(_fill_before(nest, a.base) for a in accesses(nest) if a.writes and a.scope == SHARED)


def _fill_before(nest: ir.OpView, buffer: ir.Value) -> ir.OpView | None:
    """The last statement to touch `buffer` before `nest`, if it sets all of it to one value."""
    using = statements_using(block_of(nest), buffer)
    earlier = using[: using.index(nest)]
    return (
        earlier[-1] if earlier and earlier[-1].name == "tile.fill" and earlier[-1].target == buffer else None
    )


def _join(
    nest: ir.OpView, buffer: ir.Value, stored: StoredElements, kernel: ir.OpView, settings: Settings
) -> list[ir.OpView]:
    """Returns the ops that the new loop replaces."""
    fill = _fill_before(nest, buffer) if stored.shape == shape_of(buffer) else None
    if not stored.is_total and fill is None:
        raise Declined("some of its elements may keep their old values")
    check_room(kernel, settings.target.shared_bytes)

    with build.before(nest, stored.writers[0].location), build.parallel(stored.shape) as (loop, element):
        place = [arith.addi(i32(start), each) for start, each in zip(stored.origin, element, strict=True)]
        tile.StoreOp(stored.at(element, lambda: fill.value), buffer, place)  # type: ignore[union-attr]
    for op in walk(nest, "tile.copy", "tile.parallel"):
        for name in {DEPTH, "no_bulk"}.intersection(op.attributes.keys()):
            loop.attributes[name] = op.attributes[name]
    return [*stored.writers, *([] if fill is None else [fill])]
