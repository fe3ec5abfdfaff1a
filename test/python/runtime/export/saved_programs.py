"""Programs for the tests of saved files and headers."""

import tilec.language as T

m = T.dynamic("m")


@T.prim_func
def product(A: T.Tensor((m, 64), "float16"), B: T.Tensor((64, 64), "float16"), C: T.Tensor((m, 64))):
    with T.Kernel(T.ceildiv(m, 64), threads=128) as block:
        a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
        c = T.alloc_fragment((64, 64), "float32")
        T.clear(c)
        for k in T.Pipelined(2, num_stages=2):
            T.copy(A[block * 64, k * 32], a)
            T.copy(B[0, k * 32], b)
            T.gemm(a, b, c, transpose_B=True)
        T.copy(c, C[block * 64, 0])


@T.prim_func
def twice(X: T.Tensor((m,)), factor: T.float32, Y: T.Tensor((2 * m,))):
    assert m < 1000, "too long"
    scaled = T.alloc_global((m,), "float32")
    with T.Kernel(T.ceildiv(m, 32), threads=32) as block:
        for i in T.Parallel(32):
            scaled[block * 32 + i] = X[block * 32 + i] * factor
    with T.Kernel(T.ceildiv(2 * m, 32), threads=32) as block:
        for i in T.Parallel(32):
            Y[block * 32 + i] = scaled[(block * 32 + i) // 2]
