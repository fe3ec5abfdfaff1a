"""The `roofline` programs that work down columns: sums, scans, transposes and short convolutions."""

from roofline_problems import BF16, F32, floats, halves, problem
from torch.nn import functional

import tilec.language as T

TAPS = 4
CHUNK = 64


@T.macro
def _add_parts(Parts, Sums):
    parts, N = Parts.shape
    with T.Kernel(T.ceildiv(N, 32), threads=128) as strip:
        tile, sums = T.alloc_fragment((parts, 32), F32), T.alloc_fragment((32,), F32)
        T.copy(Parts[0, strip * 32], tile)
        T.reduce_sum(tile, sums, dim=0)
        T.copy(sums, Sums[strip * 32])


@problem(lambda x: x.float().sum(0), lambda m, n: (halves(m, n),), (32768, 4096), (32001, 4099))
def column_sums(X, tiles, rows=512, columns=256):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Sums = T.empty((N,), F32)
    Parts = T.alloc_global((T.ceildiv(M, rows), N), F32)
    with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=128) as (strip, part):
        sums = T.alloc_fragment((columns,), F32)
        T.clear(sums)
        if tiles:
            x = T.alloc_fragment((32, columns), F32)
            for step in T.serial(rows // 32):
                T.copy(X[part * rows + step * 32, strip * columns], x)
                T.reduce_sum(x, sums, dim=0, clear=False)
        else:
            for i in T.serial(rows):
                for j in T.Parallel(columns):
                    sums[j] += X[part * rows + i, strip * columns + j]
        T.copy(sums, Parts[part, strip * columns])
    _add_parts(Parts, Sums)
    return Sums


def _norm_weight_gradient(dy, x, scale):
    return (dy * scale[:, None] * x).sum(0)


@problem(
    _norm_weight_gradient, lambda m, n: (halves(m, n), halves(m, n), floats(m)), (16384, 4096), (16001, 4099)
)
def norm_weight_gradient(DY, X, Scale, tiles, rows=256, columns=256):
    M, N = T.const("M, N")
    DY: T.Tensor((M, N), BF16)
    X: T.Tensor((M, N), BF16)
    Scale: T.Tensor((M,), F32)
    DW = T.empty((N,), F32)
    Parts = T.alloc_global((T.ceildiv(M, rows), N), F32)
    with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=128) as (strip, part):
        allocate = T.alloc_fragment if tiles else T.alloc_shared
        dy, x = allocate((16, columns), BF16), allocate((16, columns), BF16)
        products, sums = T.alloc_fragment((16, columns), F32), T.alloc_fragment((columns,), F32)
        T.clear(products)
        for step in T.Pipelined(rows // 16, num_stages=0 if tiles else 2):
            first = part * rows + step * 16
            T.copy(DY[first, strip * columns], dy)
            T.copy(X[first, strip * columns], x)
            for i, j in T.Parallel(16, columns):
                products[i, j] += Scale[first + i] * dy[i, j] * x[i, j]
        T.reduce_sum(products, sums, dim=0)
        T.copy(sums, Parts[part, strip * columns])
    _add_parts(Parts, DW)
    return DW


def _chunk_scan(g):
    padded = functional.pad(g, (0, 0, 0, -len(g) % CHUNK))
    return padded.unflatten(0, (-1, CHUNK)).cumsum(1).flatten(0, 1)[: len(g)]


@problem(_chunk_scan, lambda m, n: (floats(m, n),), (16384, 1024), (16001, 1001))
def chunk_scan(G, tiles):
    M, N = T.const("M, N")
    G: T.Tensor((M, N), F32)
    Y = T.empty((M, N), F32)
    columns = 64 if tiles else 256
    with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, CHUNK), threads=128) as (strip, chunk):
        if tiles:
            g = T.alloc_fragment((CHUNK, columns), F32)
            T.copy(G[chunk * CHUNK, strip * columns], g)
            T.cumsum(g, dim=0)
            T.copy(g, Y[chunk * CHUNK, strip * columns])
        else:
            totals = T.alloc_fragment((columns,), F32)
            T.clear(totals)
            for i in T.serial(CHUNK):
                for j in T.Parallel(columns):
                    totals[j] += G[chunk * CHUNK + i, strip * columns + j]
                    Y[chunk * CHUNK + i, strip * columns + j] = totals[j]
    return Y


@problem(lambda x: x.T.contiguous(), lambda m, n: (halves(m, n),), (8192, 4096), (8001, 4099))
def transpose(X, tiles, side=64):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Y = T.empty((N, M), BF16)
    with T.Kernel(T.ceildiv(N, side), T.ceildiv(M, side), threads=128) as (bx, by):
        if tiles:
            x, y = T.alloc_fragment((side, side), BF16), T.alloc_fragment((side, side), BF16)
            T.copy(X[by * side, bx * side], x)
            T.transpose(x, y)
            T.copy(y, Y[bx * side, by * side])
        else:
            staged = T.alloc_shared((side, side), BF16)
            T.copy(X[by * side, bx * side], staged)
            for j, i in T.Parallel(side, side):
                Y[bx * side + j, by * side + i] = staged[i, j]
    return Y


def _causal_convolution(x, w):
    padded = functional.pad(x.float(), (0, 0, TAPS - 1, 0))
    return functional.silu(sum(padded[tap : tap + len(x)] * w[tap] for tap in range(TAPS))).bfloat16()


@problem(_causal_convolution, lambda m, n: (halves(m, n), halves(TAPS, n)), (8192, 4096), (8001, 4099))
def causal_convolution(X, W, tiles, rows=32, columns=128):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    W: T.Tensor((TAPS, N), BF16)
    Y = T.empty((M, N), BF16)
    with T.Kernel(T.ceildiv(N, columns), T.ceildiv(M, rows), threads=128) as (bx, by):
        y = T.alloc_fragment((rows, columns), F32)
        T.clear(y)
        if tiles:
            x, w = T.alloc_fragment((rows, columns), F32), T.alloc_fragment((columns,), F32)
            for tap in T.serial(TAPS):
                T.copy(X[by * rows + tap - (TAPS - 1), bx * columns], x)
                T.copy(W[tap, bx * columns], w)
                for i, j in T.Parallel(rows, columns):
                    y[i, j] += x[i, j] * w[j]
        else:
            staged = T.alloc_shared((rows + TAPS - 1, columns), BF16)
            T.copy(X[by * rows - (TAPS - 1), bx * columns], staged)
            for i, j in T.Parallel(rows, columns):
                for tap in T.serial(TAPS):
                    y[i, j] += T.float32(staged[i + tap, j]) * W[tap, bx * columns + j]
        for i, j in T.Parallel(rows, columns):
            Y[by * rows + i, bx * columns + j] = y[i, j] * T.sigmoid(y[i, j])
    return Y
