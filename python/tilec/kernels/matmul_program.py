"""The program behind `matmul` and `block_scaled_matmul`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import tilec.language as T
from tilec.runtime.options import PassConfigKey

#: A block scale covers this many elements along K and, for B, along N.
SCALE_BLOCK = 128
_EVICTION = {True: "evict_first", False: None}

ACTIVATIONS: dict[str | None, Callable[[Any], Any]] = {
    None: lambda x: x,
    # Unlike T.max, this lets a NaN through.
    "relu": lambda x: T.Select(x < 0, 0.0, x),
    "gelu": lambda x: 0.5 * x * (1 + T.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "silu": lambda x: x * _sigmoid(x),
}

#: One scale for the tensor, one for each row of A or column of B, or one for each block.
Scaling = Literal["tensor", "vector", "block"] | None


def _sigmoid(x: Any) -> Any:
    return T.fast_rcp(1 + T.__exp(-x))


@dataclass(frozen=True)
class Problem:
    """C = activation(scaled A @ scaled B + bias). M is left to run time."""

    N: int
    K: int
    a_dtype: str
    b_dtype: str
    c_dtype: str
    #: The distance between A's rows, and between B's rows or columns.
    a_stride: int
    b_stride: int
    is_b_column_major: bool
    #: Whether the matrix instructions' sums move to float32 registers after each step along K.
    promotes: bool = False
    a_scaling: Scaling = None
    b_scaling: Scaling = None
    bias_dtype: str | None = None
    activation: str | None = None


@dataclass(frozen=True)
class Tiles:
    m: int
    n: int
    k: int
    stages: int
    threads: int
    #: Whether to compute the transpose, B.T @ A.T. Matrix instructions take 64 rows, but as few as 8 columns.
    is_swapped: bool = False
    #: Blocks start in bands of this many rows of tiles, which share their columns of B in the L2 cache.
    band: int = 1
    #: Whether A, and B, is read only about once, so that keeping it would only push out something else.
    streams_a: bool = False
    streams_b: bool = False
    #: The compiler does not know M, so these say what suits it: that blocks may share the steps of a tile,
    #: that warpgroups may take tiles in turn, and that pairs of blocks along M share their loads of B.
    shares_k: bool = False
    has_waves: bool = False
    is_paired: bool = False


def program(problem: Problem, tiles: Tiles) -> Any:
    M, N, K = T.dynamic("m"), problem.N, problem.K
    pair = 2 if tiles.is_paired else 1
    grid_m, grid_n = T.ceildiv(M, tiles.m * pair) * pair, T.ceildiv(N, tiles.n)
    steps = max(T.ceildiv(K, tiles.k), 1)
    is_column_major, is_block_scaled = problem.is_b_column_major, problem.a_scaling == "block"
    assert not is_block_scaled or tiles.k == SCALE_BLOCK
    # The columns that are sure to share a block's scale, wherever the tile starts.
    strip = math.gcd(tiles.n, SCALE_BLOCK)
    strips = tiles.n // strip

    def as_stored(k: Any, n: Any) -> tuple[Any, Any]:
        return (n, k) if is_column_major else (k, n)

    def as_computed(m: Any, n: Any) -> tuple[Any, Any]:
        """Swaps the pair if the kernel computes the transposed product."""
        return (n, m) if tiles.is_swapped else (m, n)

    def multiply(a: Any, b: Any, c: Any, clear: bool) -> None:
        if tiles.is_swapped:
            T.gemm(b, a, c, transpose_A=not is_column_major, transpose_B=True, clear_accum=clear)
        else:
            T.gemm(a, b, c, transpose_B=is_column_major, clear_accum=clear)

    shape = as_computed(tiles.m, tiles.n)

    @T.macro
    def add_promoted(a: Any, b: Any, c: Any, a_scales: Any, b_scales: Any, step: Any) -> None:
        product = T.alloc_fragment(shape, "float32")
        if is_block_scaled:
            scale = T.alloc_fragment((tiles.m, strips), "float32")
            for m, each in T.Parallel(tiles.m, strips):
                scale[m, each] = a_scales[m] * b_scales[step, each]
        multiply(a, b, product, clear=True)
        for i, j in T.Parallel(*shape):
            m, n = as_computed(i, j)
            c[i, j] += product[i, j] * scale[m, n // strip] if is_block_scaled else product[i, j]

    def finish(total: Any, ScaleA: Any, ScaleB: Any, bias: Any, m: Any, n: Any) -> Any:
        for scale, scaling, index in ((ScaleA, problem.a_scaling, m), (ScaleB, problem.b_scaling, n)):
            if scaling in ("tensor", "vector"):
                total *= scale[index if scaling == "vector" else 0]
        return ACTIVATIONS[problem.activation](total + bias[n] if problem.bias_dtype else total)

    a_scale_shape: tuple[Any, ...]
    b_scale_type: Any
    if is_block_scaled:
        k_blocks = T.ceildiv(K, SCALE_BLOCK)
        a_scale_shape = k_blocks, T.dynamic("padded_m")
        b_scale_type = T.StridedTensor((k_blocks, T.ceildiv(N, SCALE_BLOCK)), T.dynamic("per_k, per_n"))
    else:
        a_scale_shape = (M if problem.a_scaling == "vector" else 1,)
        b_scale_type = T.Tensor((N if problem.b_scaling == "vector" else 1,))

    cluster = (1, pair, 1) if tiles.is_paired else None
    configs = {
        PassConfigKey.TILEC_DISABLE_STREAM_K: not tiles.shares_k,
        PassConfigKey.TILEC_DISABLE_PING_PONG: not tiles.has_waves,
    }

    @T.prim_func
    def matmul(
        A: T.StridedTensor((M, K), (problem.a_stride, 1), problem.a_dtype),
        B: T.StridedTensor(as_stored(K, N), (problem.b_stride, 1), problem.b_dtype),
        ScaleA: T.Tensor(a_scale_shape),
        ScaleB: b_scale_type,
        bias: T.Tensor((N,), problem.bias_dtype or problem.c_dtype),
        C: T.Tensor((M, N), problem.c_dtype),
    ) -> None:
        T.annotate_pass_configs(configs)
        with T.Kernel(grid_n, grid_m, threads=tiles.threads, cluster_dims=cluster) as (bx, by):
            a = T.alloc_shared((tiles.m, tiles.k), problem.a_dtype)
            b = T.alloc_shared(as_stored(tiles.k, tiles.n), problem.b_dtype)
            a_scales = T.alloc_shared((tiles.m,), "float32")
            b_scales = T.alloc_shared((steps, strips), "float32")
            c = T.alloc_fragment(shape, "float32")
            first_m, first_n = by * tiles.m, bx * tiles.n
            T.use_swizzle(max(tiles.band // pair, 1), enable=tiles.band > 1)

            if is_block_scaled:
                for step, each in T.Parallel(steps, strips):
                    b_scales[step, each] = ScaleB[step, (first_n + each * strip) // SCALE_BLOCK]
            T.clear(c)
            for step in T.Pipelined(steps, num_stages=tiles.stages):
                k = step * tiles.k
                if is_block_scaled:
                    T.copy(ScaleA[step, first_m], a_scales)
                T.copy(A[first_m, k], a, eviction_policy=_EVICTION[tiles.streams_a])
                T.copy(B[as_stored(k, first_n)], b, eviction_policy=_EVICTION[tiles.streams_b])
                if problem.promotes:
                    add_promoted(a, b, c, a_scales, b_scales, step)
                else:
                    multiply(a, b, c, clear=False)

            for i, j in T.Parallel(*shape):
                m, n = as_computed(i, j)
                m, n = first_m + m, first_n + n
                C[m, n] = finish(c[i, j], ScaleA, ScaleB, bias, m, n)

    return matmul
