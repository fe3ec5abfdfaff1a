"""Expands warp specialization."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.ir.partitions import all_threads, partitions_of
from tilec.ir.walk import body, threads_of
from tilec.layout.index import ALWAYS, Guard, guard
from tilec.passes.expand.kernel import Frame, Kernel, rule


@rule("tile.warp_specialize")
def _warp_specialize(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    """The partitions become the arms of one branch, so that they can share registers."""
    _choose(kernel, partitions_of(op), frames, kernel.threads if kernel.partition else kernel.block_threads)


def _choose(
    kernel: Kernel, partitions: Sequence[ir.OpView], frames: list[Frame], left: int
) -> list[ir.Value]:
    """`left` is the number of threads that no earlier partition has taken."""
    if not partitions:
        return []
    partition, threads = partitions[0], all_threads(partitions[0])
    first = kernel.instructions.first_in_warp()

    def run() -> list[ir.Value]:
        with kernel.within(partition), kernel.instructions.entering(partition):
            number = {kernel.indices.thread.source: kernel.thread + threads_of(partition).start}
            kernel.run(body(partition), [frame.child(number) for frame in frames])
        return []

    condition: Guard | ir.Value = ALWAYS
    if len(threads) < left and threads.stop == kernel.block_threads:
        # Without a sign, the test also shows LLVM the range of the other warps' numbers.
        size = kernel.settings.target.warp_size
        condition = kernel.builder.compare("uge", kernel.builder.i32(first // size), threads.start // size)
    elif len(threads) < left:
        condition = guard([first - threads.start, threads.stop - 1 - first])
    kernel.builder.choose(
        condition, [], run, lambda: _choose(kernel, partitions[1:], frames, left - len(threads))
    )
    return []


@rule("tile.replica_id")
def _replica_id(kernel: Kernel, op: ir.OpView, frames: list[Frame]) -> None:
    for frame in frames:
        frame.bind(op.result, kernel.replica())
