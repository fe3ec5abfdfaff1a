"""Which values may differ between the threads of a block or group, and which ops only some of them reach."""

from __future__ import annotations

import functools

from tilec._mlir import ir
from tilec.analysis.accesses import CALLS, LANE_OPS, WARP_OPS, Access, is_collective, is_ordered, own_accesses
from tilec.ir.buffers import FRAGMENT, LOCAL, scope_of
from tilec.ir.walk import (
    are_disjoint,
    blocks,
    body,
    covers,
    enclosing,
    is_defined_in,
    parents,
    terminator,
    threads_of,
    walk,
)

_SOURCES = ("tile.thread_id", "tile.atomic", "tile.clock", *LANE_OPS, *WARP_OPS)


class Uniformity:
    def __init__(self, kernel: ir.OpView) -> None:
        self._kernel = kernel
        self._varying: set[ir.Value] = set()
        #: The register buffers whose copies differ between threads.
        self._private: set[ir.Value] = set()
        ops = [(op, own_accesses(op)) for op in walk(kernel)[1:]]
        #: If a tile operation reads a fragment, then a store by a few threads was meant for the whole tile.
        self._tiles = {a.base for op, own in ops for a in own if not a.writes and _is_for_block(op)}
        #: The groups that assign to each local buffer. Threads on both sides of a group's edge then differ.
        writers: dict[ir.Value, set[range]] = {}
        for access in (a for _, own in ops for a in own if a.writes and a.scope == LOCAL):
            writers.setdefault(access.base, set()).add(threads_of(access.op))
        self._varying.update(
            result
            for op, own in ops
            for access in own
            if any(
                not (covers(each, threads_of(op)) or are_disjoint(each, threads_of(op)))
                for each in writers.get(access.base, ())
            )
            for result in op.results
        )
        self._spread(ops)
        # Whether a store names its element by the thread is known only once all else has settled.
        stores = [access for _, own in ops for access in own if access.writes and access.scope == FRAGMENT]
        while new := {a.base for a in stores if self._makes_private(a.op, a.base)} - self._private:
            self._private |= new
            self._spread(ops)

    def _spread(self, ops: list[tuple[ir.OpView, list[Access]]]) -> None:
        known = -1
        while known != (known := len(self._varying) + len(self._private)):
            for op, accesses in ops:
                yielded = (value for block in blocks(op) for value in terminator(block).operands)
                varies = (
                    op.name in _SOURCES
                    or "order" in op.attributes
                    or (op.name in CALLS and is_ordered(op))
                    or (op.name == "tile.inline_asm" and _may_know_its_thread(op))
                    or any(value in self._varying for value in (*op.operands, *yielded))
                    or any(access.base in self._private for access in accesses if not access.writes)
                )
                if varies:
                    self._varying.update(op.results)
                if op.name == "tile.parallel" or (varies and self.branches(op)):
                    self._varying.update(argument for block in blocks(op) for argument in block.arguments)
                for access in accesses:
                    if access.writes and scope_of(access.base) == LOCAL and (varies or self.is_divergent(op)):
                        self._private.add(access.base)

    def varies(self, value: ir.Value) -> bool:
        return value in self._varying

    def is_private(self, buffer: ir.Value) -> bool:
        """Whether threads keep different values in a local buffer, or use a fragment as they would one."""
        return buffer in self._private

    def branches(self, op: ir.OpView) -> bool:
        """Whether threads may take different paths through the regions of `op`."""
        if op.name == "scf.while":
            return self.varies(terminator(body(op)).operands[0])
        if op.name in ("scf.if", "scf.for", "tile.pipeline"):
            return any(map(self.varies, op.operands))
        return bool(op.name == "tile.parallel")

    def is_divergent(self, op: ir.OpView) -> bool:
        """Whether some threads may reach `op` without the others."""
        return any(map(self.branches, parents(op, self._kernel)))

    @functools.cached_property
    def partial_exits(self) -> list[ir.OpView]:
        """Those that may end some threads while others go on."""
        return [*filter(self.is_divergent, walk(self._kernel, "tile.exit"))]

    def differs(self, store: ir.OpView) -> bool:
        """Whether threads may not all make the same store."""
        return any(map(self.varies, store.operands)) or self.is_divergent(store)

    def tells_threads_apart(self, statement: ir.OpView) -> bool:
        """Whether what a loop computes may depend on the thread that runs each of its iterations."""
        for op in walk(statement):
            outer = (value for value in op.operands if not is_defined_in(value, statement))
            reads = (access.base for access in own_accesses(op) if not access.writes)
            if op.name in _SOURCES or any(map(self.varies, outer)) or any(map(self.is_private, reads)):
                return True
        return False

    def _makes_private(self, op: ir.OpView, fragment: ir.Value) -> bool:
        if op.name != "tile.store" or _is_for_block(op) or any(map(self.varies, (op.buffer, *op.indices))):
            return False
        return fragment not in self._tiles if self.is_divergent(op) else self.varies(op.value)


def _may_know_its_thread(assembly: ir.OpView) -> bool:
    """PTX's special registers start with `%`, and any of AMD's instructions may tell lanes apart."""
    return not assembly.pure or "%" in assembly.text.value or assembly.isa.value != "ptx"


def _is_for_block(op: ir.OpView) -> bool:
    return is_collective(op) or enclosing(op, "tile.parallel") is not None
