"""Whether the threads that share an iteration of a parallel loop may each run it.

Where several threads hold one element of a fragment, they all compute it, which saves an exchange. That is
right only if they all get the same, and if nothing counts how often the iteration ran.
"""

from __future__ import annotations

from collections.abc import Collection

from tilec._mlir import ir
from tilec.analysis.accesses import LANE_OPS, Access, accesses
from tilec.analysis.uniformity import Uniformity
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL, SHARED
from tilec.ir.walk import (
    is_defined_in,
    parents,
    users,
    walk,
)


def updates_variables(loop: ir.OpView) -> bool:
    """Whether a thread's own value passes from one iteration to the next, as in `total += x[i]`."""
    written = {access.base for access in _to_variables(loop) if access.op.name == "tile.store"}
    return not written.isdisjoint(_incoming(loop))


def tells_threads_apart(loop: ir.OpView, uniformity: Uniformity) -> bool:
    """Whether an iteration may depend on which thread runs it, as one that takes a random number does."""
    operands = (value for op in walk(loop) for value in op.operands)
    return (
        bool(walk(loop, *LANE_OPS))
        or any(map(uniformity.is_private, _incoming(loop)))
        or any(uniformity.varies(value) and not is_defined_in(value, loop) for value in operands)
    )


def _to_variables(loop: ir.OpView) -> list[Access]:
    return [each for each in accesses(loop) if each.scope == LOCAL and not is_defined_in(each.base, loop)]


def _incoming(loop: ir.OpView) -> set[ir.Value]:
    """The local buffers that an iteration reads before it has set them. The others are only its scratch."""
    found, assigned = set(), set()
    for access in _to_variables(loop):
        if access.op.name == "tile.load" and access.base not in assigned:
            found.add(access.base)
        elif access.op.name == "tile.store" and all(op.name != "scf.if" for op in parents(access.op, loop)):
            assigned.add(access.base)
    return found


def needs_one_thread_each(loop: ir.OpView, staged: Collection[ir.Value] = ()) -> bool:
    """Whether two threads that ran the same iteration could get different values for their registers.

    They could if it both reads and writes memory, which the `staged` fragments are about to be, or if it
    runs assembly with effects.
    """
    inside = accesses(loop)
    if not any(a.writes and a.scope in (FRAGMENT, LOCAL) and not is_defined_in(a.base, loop) for a in inside):
        return False
    if any(op.results and not op.pure for op in walk(loop, "tile.inline_asm")):
        return True
    if any(
        op.results and (op.ordered or op.fence or len(op.writes)) for op in walk(loop, "tile.inlined_call")
    ):
        return True
    memory = [access for access in inside if access.scope in (GLOBAL, SHARED) or access.base in staged]
    observed = [a for a in memory if not a.writes and any(map(users, a.op.results))]
    return any(read.conflicts_with(other) for read in observed for other in memory)
