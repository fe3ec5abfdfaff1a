"""The tile programs of attention, forward and backward."""

import math
from dataclasses import dataclass
from typing import Any

import tilec.language as T
from tilec.kernels import online_softmax

LOG2_E = math.log2(math.e)


def rows_shape(batch: int, heads: int, length: int) -> tuple[int, ...]:
    """The shape of a tensor with one number per query, padded so that each tile is aligned and in range."""
    return batch, heads, (length + 383) // 384 * 384


@dataclass(frozen=True)
class Problem:
    batch: int
    heads: int
    kv_heads: int
    length: int
    kv_length: int
    dim: int
    dtype: str
    causal: bool
    scale: float
    #: Of Q, K and V, in elements.
    strides: tuple[tuple[int, ...], ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch, self.heads, self.length, self.dim

    @property
    def kv_shape(self) -> tuple[int, ...]:
        return self.batch, self.kv_heads, self.kv_length, self.dim

    @property
    def rows_shape(self) -> tuple[int, ...]:
        return rows_shape(self.batch, self.heads, self.length)

    def input_types(self) -> list[Any]:
        shapes = self.shape, self.kv_shape, self.kv_shape
        return [T.StridedTensor(*each, self.dtype) for each in zip(shapes, self.strides, strict=True)]


@dataclass(frozen=True)
class Tiles:
    queries: int
    keys: int
    stages: int
    threads: int


def forward(problem: Problem, tiles: Tiles) -> Any:
    """Besides the result it gives, for each query, the base-2 logarithm of its softmax's denominator."""
    m, n, dim, dtype = tiles.queries, tiles.keys, problem.dim, problem.dtype
    scale, group = problem.scale * LOG2_E, problem.heads // problem.kv_heads
    Queries, Keys, Values = problem.input_types()

    @T.prim_func
    def attention(
        Q: Queries,
        K: Keys,
        V: Values,
        Out: T.Tensor(problem.shape, dtype),
        Norms: T.Tensor(problem.rows_shape),
    ) -> None:
        with T.Kernel(T.ceildiv(problem.length, m), problem.heads, problem.batch, threads=tiles.threads) as (
            bx,
            h,
            b,
        ):
            q = T.alloc_shared((m, dim), dtype)
            k, v = T.alloc_shared((n, dim), dtype), T.alloc_shared((n, dim), dtype)
            scores, weights = T.alloc_fragment((m, n), "float32"), T.alloc_fragment((m, n), dtype)
            out = T.alloc_fragment((m, dim), "float32")
            largest, total = T.alloc_fragment((m,), "float32"), T.alloc_fragment((m,), "float32")

            # Under a causal mask the last queries have the most work, so they start first.
            first = (T.ceildiv(problem.length, m) - 1 - bx if problem.causal else bx) * m
            T.copy(Q[b, h, first, 0], q)
            online_softmax.start(scale, largest, total, out)

            visible = T.min(first + m, problem.kv_length) if problem.causal else problem.kv_length
            for step in T.Pipelined(T.ceildiv(visible, n), num_stages=tiles.stages):
                T.copy(K[b, h // group, step * n, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                if problem.causal or problem.kv_length % n:
                    for i, j in T.Parallel(m, n):
                        is_seen = _is_seen(problem, first + i, step * n + j, n)
                        scores[i, j] = scores[i, j] if is_seen else -T.infinity("float32")

                online_softmax.take_in(scores, scale, largest, total, weights, out)
                T.copy(V[b, h // group, step * n, 0], v)
                T.gemm(weights, v, out)

            online_softmax.finish(largest, total, out)
            T.copy(out, Out[b, h, first, 0])
            for i in T.Parallel(m):
                Norms[b, h, first + i] = largest[i] * scale + T.log2(total[i])

    return attention


def _is_seen(problem: Problem, query: Any, key: Any, keys_per_tile: int) -> Any:
    is_real = key < problem.kv_length if problem.kv_length % keys_per_tile else True
    return (key <= query) & is_real if problem.causal else is_real


def backward(problem: Problem, tiles: Tiles) -> Any:
    """Each block owns some keys, and passes over all the queries that see them.

    The gradients of its keys and values stay in registers. Those of the queries come from many blocks, so
    they are summed in memory, in float32. A kernel before it clears the sums, and one after converts them.
    """
    m, n, dim, dtype = tiles.queries, tiles.keys, problem.dim, problem.dtype
    batch, heads, length, group = (
        problem.batch,
        problem.heads,
        problem.length,
        problem.heads // problem.kv_heads,
    )
    scale, steps, padded_dim = problem.scale * LOG2_E, T.ceildiv(length, m), T.ceildiv(dim, 8) * 8
    Queries, Keys, Values = problem.input_types()
    Dense, KVDense = T.Tensor(problem.shape, dtype), T.Tensor(problem.kv_shape, dtype)

    def by_lane(b: Any, h: Any, i: Any, j: Any) -> list[Any]:
        """Puts side by side the four sums that one thread has of each 16 x 8, to add them at once."""
        return [b, h, i // 16, j // 8, i % 8, j % 8 // 2, i // 8 % 2, j % 2]

    def step_of(first: Any, count: Any) -> Any:
        """The queries to take after `count` others. Blocks that run together should be at the same ones.

        Under a mask, short blocks start together, so they go down from the last query. Long ones follow them,
        and go up. That keeps the queries and their sums in the L2 cache.
        """
        if not problem.causal:
            return count
        step = T.Select(2 * first >= steps, steps - 1 - count, first + count)
        return T.max(T.min(step, steps - 1), 0)

    @T.prim_func
    def attention_backward(
        Q: Queries,
        K: Keys,
        V: Values,
        Out: Dense,
        Norms: T.Tensor(problem.rows_shape),
        dOut: Dense,
        dQ: Dense,
        dK: KVDense,
        dV: KVDense,
    ) -> None:
        Sums = T.alloc_global((batch, heads, steps * m, padded_dim), "float32")
        Dots = T.alloc_global(problem.rows_shape, "float32")
        layout = T.Layout(Sums.shape, by_lane)

        with T.Kernel(steps, heads, batch, threads=256) as (bx, h, b):
            products, dots = T.alloc_fragment((m, dim), "float32"), T.alloc_fragment((m,), "float32")
            for i, j in T.Parallel(m, dim):
                products[i, j] = T.float32(Out[b, h, bx * m + i, j]) * T.float32(dOut[b, h, bx * m + i, j])
            T.reduce_sum(products, dots, dim=1)
            T.copy(dots, Dots[b, h, bx * m])
            T.clear(Sums[b, h, bx * m : (bx + 1) * m, :])

        with T.Kernel(T.ceildiv(problem.kv_length, n), problem.kv_heads, batch, threads=tiles.threads) as (
            bx,
            g,
            b,
        ):
            T.annotate_layout({Sums: layout})
            k, v = T.alloc_shared((n, dim), dtype), T.alloc_shared((n, dim), dtype)
            q, d_out = T.alloc_shared((m, dim), dtype), T.alloc_shared((m, dim), dtype)
            norm, dot = T.alloc_shared((m,), "float32"), T.alloc_shared((m,), "float32")
            # Scores are transposed, with a row for each key, so that they are left operands where they lie.
            scores, d_weights = T.alloc_fragment((n, m), "float32"), T.alloc_fragment((n, m), "float32")
            weights, d_scores = T.alloc_fragment((n, m), dtype), T.alloc_shared((n, m), dtype)
            dk, dv = T.alloc_fragment((n, dim), "float32"), T.alloc_fragment((n, dim), "float32")
            dq = T.alloc_fragment((m, dim), "float32")

            T.copy(K[b, g, bx * n, 0], k)
            T.copy(V[b, g, bx * n, 0], v)
            T.clear(dk)
            T.clear(dv)
            first = bx * n // m if problem.causal else 0
            for visit in T.Pipelined((steps - first) * group, num_stages=tiles.stages):
                h, step = g * group + visit % group, step_of(first, visit // group)
                T.copy(Q[b, h, step * m, 0], q)
                T.copy(Norms[b, h, step * m], norm)
                T.copy(dOut[b, h, step * m, 0], d_out)
                T.copy(Dots[b, h, step * m], dot)
                T.gemm(k, q, scores, transpose_B=True, clear_accum=True)
                T.gemm(v, d_out, d_weights, transpose_B=True, clear_accum=True)

                if problem.causal or problem.kv_length % n or length % m:
                    for j, i in T.Parallel(n, m):
                        # The zeros that pad the queries score NaN with an infinite key.
                        is_real = step * m + i < length if length % m else True
                        is_seen = _is_seen(problem, step * m + i, bx * n + j, n) & is_real
                        scores[j, i] = scores[j, i] if is_seen else -T.infinity("float32")
                for j, i in T.Parallel(n, m):
                    scores[j, i] = T.exp2(scores[j, i] * scale - norm[i])
                for j, i in T.Parallel(n, m):
                    d_scores[j, i] = scores[j, i] * (d_weights[j, i] - dot[i])
                T.copy(scores, weights)

                T.gemm(weights, d_out, dv)
                T.gemm(d_scores, k, dq, transpose_A=True, clear_accum=True)
                T.gemm(d_scores, q, dk)
                T.atomic_add(Sums[b, h, step * m, 0], dq)

            for j, d in T.Parallel(n, dim):
                dK[b, g, bx * n + j, d] = dk[j, d] * problem.scale
            T.copy(dv, dV[b, g, bx * n, 0])

        with T.Kernel(steps, heads, batch, threads=256) as (bx, h, b):
            staged = T.alloc_shared((m, padded_dim), dtype)
            flat = T.reshape(Sums, (batch, heads, steps, m // 16, padded_dim // 8, 8, 4, 2, 2))
            for rows, columns, row, pair, half, column in T.Parallel(*flat.shape[3:]):
                value = flat[b, h, bx, rows, columns, row, pair, half, column] * problem.scale
                staged[rows * 16 + half * 8 + row, columns * 8 + pair * 2 + column] = value
            T.copy(staged, dQ[b, h, bx * m, 0])

    return attention_backward
