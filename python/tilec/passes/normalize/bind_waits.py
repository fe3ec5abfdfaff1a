"""Attaches to each explicit wait for `cp.async` the shared buffers that it may complete.

Later passes then see the wait as a write to those buffers, and order their readers after it.
"""

from __future__ import annotations

from tilec._mlir import ir
from tilec.analysis.views import base_of
from tilec.ir import build
from tilec.ir.buffers import enum_case
from tilec.ir.walk import integer_attribute, walk
from tilec.passes.settings import Settings


def bind_waits(kernel: ir.OpView, settings: Settings) -> None:
    """Runs before any pass adds groups of its own to the `load` queue.

    The two kinds can share the queue: a wait counts from the latest group, so another's make it wait longer.
    If no `tile.async_copy` feeds the queue, the author's commits and waits have nothing to do, and go.
    """
    filled = dict.fromkeys(base_of(copy.target) for copy in walk(kernel, "tile.async_copy"))
    declared: list[ir.Value] = []
    for op in walk(kernel, "tile.alloc", "tile.commit", "tile.await"):
        if op.name == "tile.alloc":
            declared += [op.result] if op.result in filled else []
        elif op.name == "tile.commit":
            if not filled:
                op.erase()
        elif enum_case(op.queue) == "load" and not op.buffers:
            if filled:
                with build.before(op):
                    build.wait_for("load", integer_attribute(op, "pending"), declared)
            op.erase()
