"""Programs that several test files use."""

import torch
from harness import assert_equal, integers

import tilec.language as T


def matmul(
    M,
    N,
    K,
    dtype="float16",
    *,
    tile=(64, 64, 64),
    stages=2,
    threads=128,
    transpose_a=False,
    transpose_b=True,
    scopes=("shared", "shared"),
    policy=T.GemmWarpPolicy.Square,
    accumulator=None,
    b_dtype=None,
):
    m, n, k = tile
    accumulator = accumulator or {"int8": "int32", "uint8": "int32", "float64": "float64"}.get(
        dtype, "float32"
    )
    allocate = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}

    def stored(rows, columns, is_transposed):
        return (columns, rows) if is_transposed else (rows, columns)

    @T.prim_func
    def matmul(
        A: T.Tensor(stored(M, K, transpose_a), dtype),
        B: T.Tensor(stored(K, N, transpose_b), b_dtype or dtype),
        C: T.Tensor((M, N), accumulator),
    ):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=threads) as (bx, by):
            a = allocate[scopes[0]](stored(m, k, transpose_a), dtype)
            b = allocate[scopes[1]](stored(k, n, transpose_b), b_dtype or dtype)
            c = T.alloc_fragment((m, n), accumulator)
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(K, k), num_stages=stages):
                T.copy(A[stored(by * m, step * k, transpose_a)], a)
                T.copy(B[stored(step * k, bx * n, transpose_b)], b)
                T.gemm(a, b, c, transpose_a, transpose_b, policy)
            T.copy(c, C[by * m, bx * n])

    return matmul, (dtype, b_dtype or dtype, accumulator)


def check_matmul(run, M, N, K, dtype="float16", *, rewrite=lambda program: program, **choices):
    """Checks that the product of small integers is exact, and returns the kernel."""
    program, dtypes = matmul(M, N, K, dtype, **choices)
    a_type, b_type, c_type = (T.dtype(each).as_torch() for each in dtypes)
    a, b, c = integers(M, K, dtype=a_type), integers(K, N, dtype=b_type), torch.full((M, N), 77, dtype=c_type)
    stored_a = a.T.contiguous() if choices.get("transpose_a", False) else a
    stored_b = b.T.contiguous() if choices.get("transpose_b", True) else b
    kernel = run(rewrite(program), stored_a, stored_b, c)
    assert_equal(c, a.double() @ b.double())
    return kernel


def normalize_rows(rows, columns, threads):
    """Subtracts from each element its row's maximum and its column's sum."""

    @T.prim_func
    def normalize(X: T.Tensor((2 * rows, columns)), Y: T.Tensor((2 * rows, columns))):
        with T.Kernel(2, threads=threads) as bx:
            x = T.alloc_fragment((rows, columns), "float32")
            largest = T.alloc_fragment((rows,), "float32")
            total = T.alloc_fragment((columns,), "float32")
            T.copy(X[bx * rows, 0], x)
            T.reduce_max(x, largest, dim=1)
            T.reduce_sum(x, total, dim=0)
            for i, j in T.Parallel(rows, columns):
                x[i, j] -= largest[i] + total[j]
            T.copy(x, Y[bx * rows, 0])

    return normalize


def check_normalize_rows(run, rows, columns, threads, rewrite=lambda program: program):
    x, y = integers(2, rows, columns, limit=50), torch.zeros(2 * rows, columns)
    kernel = run(rewrite(normalize_rows(rows, columns, threads)), x.flatten(0, 1), y)
    assert_equal(y, (x - x.amax(2, keepdim=True) - x.sum(1, keepdim=True)).flatten(0, 1))
    return kernel


def chained_matmul(m, n, k, threads, policies):
    """(A @ B.T - its row maxima) @ V, with the first accumulator cast to be the second A."""

    @T.prim_func
    def chained(
        A: T.Tensor((m, k), "float16"), B: T.Tensor((n, k), "float16"), V: T.Tensor((n, k), "float16"),
        C: T.Tensor((m, k)),
    ):  # fmt: skip
        with T.Kernel(1, threads=threads):
            a, b = T.alloc_shared((m, k), "float16"), T.alloc_shared((n, k), "float16")
            v = T.alloc_shared((n, k), "float16")
            s, p = T.alloc_fragment((m, n), "float32"), T.alloc_fragment((m, n), "float16")
            largest, c = T.alloc_fragment((m,), "float32"), T.alloc_fragment((m, k), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.copy(V, v)
            T.gemm(a, b, s, transpose_B=True, policy=policies[0], clear_accum=True)
            T.reduce_max(s, largest, dim=1)
            for i, j in T.Parallel(m, n):
                p[i, j] = s[i, j] - largest[i]
            T.gemm(p, v, c, policy=policies[1], clear_accum=True)
            T.copy(c, C)

    return chained


def check_chained_matmul(
    run, m, n, k, threads, policies=(T.GemmWarpPolicy.Square,) * 2, rewrite=lambda program: program
):
    a, b, v = (integers(rows, k, dtype=torch.float16) for rows in (m, n, n))
    c = torch.zeros(m, k)
    kernel = run(rewrite(chained_matmul(m, n, k, threads, policies)), a, b, v, c)
    scores = a.double() @ b.double().T
    assert_equal(c, (scores - scores.amax(1, keepdim=True)) @ v.double())
    return kernel
