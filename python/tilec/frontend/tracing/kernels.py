"""Traces `with T.Kernel(...)` into a `tile.kernel` op, and holds its grid, threads and cluster meanwhile."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any

from tilec._mlir import ir
from tilec.errors import CompileError
from tilec.frontend.expressions import checks, conversions, ranges
from tilec.frontend.expressions.values import INT32, Result, Scalar
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer
from tilec.frontend.tracing.builder import Kind
from tilec.frontend.tracing.tracer import current

_MOST_THREADS = 1024
_MOST_BLOCKS_IN_CLUSTER = 16


class BlockIndex(Result):
    """The index in a grid of one dimension binds as either `bx` or `(bx,)`."""

    def __iter__(self) -> Iterator[Any]:
        yield self


def _cluster_shape(dims: Any) -> list[int]:
    given = dims if isinstance(dims, (tuple, list)) else [dims]
    shape = [checks.static_integer(extent, "`cluster_dims`") for extent in given]
    if not 1 <= len(shape) <= 3 or min(shape) < 1 or math.prod(shape) > _MOST_BLOCKS_IN_CLUSTER:
        raise error(
            f"a cluster has 1 to {_MOST_BLOCKS_IN_CLUSTER} blocks in at most 3 dimensions, but got {dims}"
        )
    return [*shape, 1, 1][:3]


class Kernel:
    """The context manager that `T.Kernel` returns."""

    def __init__(self, grid: Sequence[Any], threads: Any, cluster: Any = None) -> None:
        if not 1 <= len(grid) <= 3:
            raise error(
                f"a grid has 1 to 3 dimensions, but got {len(grid)}; "
                "multiply some, and split the index with // and %"
            )
        self.grid = [conversions.cast(checks.integer(size, "a grid size"), INT32) for size in grid]
        if any(ranges.bounds(size)[1] < 0 for size in self.grid):
            raise error(f"a grid size cannot be negative, but got {tuple(grid)}")
        counts = threads if isinstance(threads, (tuple, list)) else [threads]
        self.block_shape = [checks.static_integer(count, "`threads`") for count in counts]
        self.threads = math.prod(self.block_shape)
        if not 1 <= len(counts) <= 3 or min(self.block_shape) < 1 or self.threads > _MOST_THREADS:
            raise error(
                f"a block has 1 to {_MOST_THREADS} threads in at most 3 dimensions, but got {threads}; "
                "use more blocks for more work"
            )
        self.block_shape += [1] * (3 - len(counts))
        self.cluster = _cluster_shape(1 if cluster is None else cluster)
        self.cluster_size = math.prod(self.cluster)
        #: The `tile.cache_window` of this launch.
        self.cache_window: ir.Operation | None = None
        #: The state of the random number generator, once it is seeded.
        self.random: Any = None
        #: The counter of `T.sync_grid`, once that is used.
        self.arrivals: Buffer | None = None
        self._replaced: dict[Buffer, ir.Value] = {}

    def __enter__(self) -> Any:
        tracer = current()
        tracer.signature.reach_kernel()
        if tracer.kernel is not None:
            raise error(
                "a T.Kernel cannot be inside another; "
                "put them one after the other, or give one grid more dimensions"
            )
        if tracer.early_return is not None:
            raise CompileError("only the program's last kernel can `return` early", tracer.early_return)
        self._check_whole_clusters()
        cluster = ir.DenseI64ArrayAttr.get(self.cluster) if self.cluster_size > 1 else None
        attributes = {"threads": self.threads, "cluster": cluster}
        self.op = tracer.effect("tile.kernel", tracer.values(self.grid), [], attributes, regions=1)
        word = tracer.scalar_type(INT32)
        block = self.op.regions[0].blocks.append(
            *[word] * len(self.grid), arg_locs=[self.op.location] * len(self.grid)
        )
        self._scope, tracer.kernel = tracer.open(Kind.KERNEL, block), self
        kind = BlockIndex if len(self.grid) == 1 else Result
        self.indices = [kind(INT32, (0, max(ranges.bounds(size)[1] - 1, 0))) for size in self.grid]
        self._scope.values.update(zip(self.indices, block.arguments, strict=True))
        self.thread = tracer.result(tracer.pure("tile.thread_id", [], word), INT32, (0, self.threads - 1))
        return self.indices[0] if len(self.grid) == 1 else tuple(self.indices)

    def __exit__(self, kind: object, problem: BaseException | None, traceback: TracebackType | None) -> None:
        if problem is None:
            tracer = current()
            tracer.close(self._scope, "tile.yield")
            tracer.kernel = None
            if self.cache_window is not None:
                self.cache_window.move_before(self.op)
            for buffer, value in self._replaced.items():
                buffer.value = value

    def _check_whole_clusters(self) -> None:
        for dim, (size, extent) in enumerate(zip([*self.grid, 1, 1][:3], self.cluster, strict=True)):
            divides = extent == 1 or conversions.truth(size % extent == 0)
            rule = f"dimension {dim} of the grid must be a multiple of the cluster's {extent} blocks"
            if divides is False:
                raise error(f"{rule}, but is {size}; round it up")
            if divides is not True:
                current().effect("tile.assert", [current().value(divides)], [], {"message": rule})

    def thread_index(self, dim: int) -> Scalar:
        index = self.thread // math.prod(self.block_shape[:dim])
        return (
            index
            if math.prod(self.block_shape[dim + 1 :]) == 1 < self.block_shape[dim]
            else index % self.block_shape[dim]
        )

    def replace(self, buffer: Buffer, value: ir.Value) -> None:
        """Makes a tensor mean `value` throughout this kernel, in the accesses already traced too."""
        for user, position in [(use.owner, use.operand_number) for use in buffer.value.uses]:
            if user.operation != value.owner.operation and self._holds(user.operation):
                user.operands[position] = value
        self._replaced.setdefault(buffer, buffer.value)
        buffer.value = value

    def _holds(self, op: ir.Operation | None) -> bool:
        while op is not None and op != self.op:
            op = op.parent
        return op is not None
