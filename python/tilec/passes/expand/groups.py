"""Expands groups of threads."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.threads import side_by_side
from tilec.ir.walk import body, threads_of
from tilec.layout.index import guard
from tilec.passes.expand.kernel import Frame, Kernel, rule


@rule("tile.group")
def _group(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    """Groups that run side by side become the arms of one branch, so that they can share registers."""
    if (groups := side_by_side(op))[0] == op:
        _choose(kernel, groups, frames, kernel.threads)


def _choose(kernel: Kernel, groups: Sequence[ir.OpView], frames: list[Frame], left: int) -> list[ir.Value]:
    """`left` is the number of threads that no earlier group has taken."""
    if not groups:
        return []
    group, threads = groups[0], threads_of(groups[0])
    first = kernel.instructions.first_in_warp()

    def run() -> list[ir.Value]:
        with kernel.within_group(group):
            number = {kernel.indices.thread.source: kernel.thread + threads.start}
            kernel.run(body(group), [frame.child(number) for frame in frames])
        return []

    condition = guard([first - threads.start, threads.stop - 1 - first] if len(threads) < left else [])
    kernel.builder.choose(
        condition, [], run, lambda: _choose(kernel, groups[1:], frames, left - len(threads))
    )
    return []
