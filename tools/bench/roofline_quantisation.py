"""The `roofline` programs that quantise and dequantise."""

import torch
from roofline_problems import BF16, F32, FP8, floats, halves, problem

import tilec.language as T

GROUP = 128
LARGEST_FP8 = 448


def _quantise_rows(x):
    scales = x.float().abs().amax(-1, keepdim=True) * (1 / LARGEST_FP8)
    return (x / scales).to(torch.float8_e4m3fn), scales.squeeze(-1)


@problem(_quantise_rows, lambda m, n: (halves(m, n),), (8192, 7168), (12001, 4099))
def quantise_rows(X, tiles):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Q, Scales = T.empty((M, N), FP8), T.empty((M,), F32)
    with T.Kernel(M, threads=256) as row:
        x, peak = T.alloc_fragment((N,), F32), T.alloc_fragment((1,), F32)
        if tiles:
            T.copy(X[row, :], x)
            T.reduce_absmax(x, peak, dim=0)
            for j in T.Parallel(N):
                x[j] *= LARGEST_FP8 / peak[0]
            T.copy(x, Q[row, :])
        else:
            for j in T.Parallel(N):
                x[j] = T.abs(X[row, j])
            T.reduce_max(x, peak, dim=0)
            for j in T.Parallel(N):
                Q[row, j] = T.clamp(X[row, j] / (peak[0] / LARGEST_FP8), -LARGEST_FP8, LARGEST_FP8)
        Scales[row] = peak[0] / LARGEST_FP8
    return Q, Scales


def _quantise_groups(x):
    q, scales = _quantise_rows(x.unflatten(-1, (-1, GROUP)))
    return q.flatten(-2), scales


@problem(_quantise_groups, lambda m, n: (halves(m, n),), (8192, 7168), (12001, 33 * GROUP))
def quantise_groups(X, tiles, rows=32):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Q, Scales = T.empty((M, N), FP8), T.empty((M, N // GROUP), F32)
    with T.Kernel(N // GROUP, T.ceildiv(M, rows), threads=128) as (group, block):
        x, scales = T.alloc_fragment((rows, GROUP), F32), T.alloc_fragment((rows,), F32)
        T.copy(X[block * rows, group * GROUP], x)
        T.reduce_absmax(x, scales, dim=1)
        for i in T.Parallel(rows):
            scales[i] /= LARGEST_FP8
            Scales[block * rows + i, group] = scales[i]
        q = T.alloc_fragment((rows, GROUP), FP8) if tiles else T.alloc_shared((rows, GROUP), FP8)
        for i, j in T.Parallel(rows, GROUP):
            q[i, j] = x[i, j] / scales[i]
        T.copy(q, Q[block * rows, group * GROUP])
    return Q, Scales


def _block_inputs(m, n):
    return halves(m, n).to(torch.float8_e4m3fn), floats(-(-m // GROUP), -(-n // GROUP))


def _dequantise_blocks(q, scales):
    spread = scales.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    return (q.float() * spread[: q.shape[0], : q.shape[1]]).bfloat16()


@problem(_dequantise_blocks, _block_inputs, (8192, 7168), (12001, 4099))
def dequantise_blocks(Q, Scales, tiles, rows=32):
    M, N, P, R = T.const("M, N, P, R")
    Q: T.Tensor((M, N), FP8)
    Scales: T.Tensor((P, R), F32)
    Y = T.empty((M, N), BF16)
    with T.Kernel(R, T.ceildiv(M, rows), threads=128) as (bx, by):
        if tiles:
            x = T.alloc_fragment((rows, GROUP), F32)
            T.copy(Q[by * rows, bx * GROUP], x)
            for i, j in T.Parallel(rows, GROUP):
                x[i, j] *= Scales[by * rows // GROUP, bx]
            T.copy(x, Y[by * rows, bx * GROUP])
        else:
            for i, j in T.Parallel(rows, GROUP):
                row, column = by * rows + i, bx * GROUP + j
                Y[row, column] = Scales[row // GROUP, column // GROUP] * Q[row, column]
    return Y


def _nibble_inputs(m, n):
    return torch.randint(256, (m, n // 2), dtype=torch.uint8), halves(m, n // GROUP)


def _dequantise_nibbles(packed, scales):
    nibbles = torch.stack([packed & 15, packed >> 4], -1).flatten(-2)
    return ((nibbles.float() - 8) * scales.repeat_interleave(GROUP, 1)).bfloat16()


@problem(_dequantise_nibbles, _nibble_inputs, (8192, 8192), (12001, 43 * GROUP))
def dequantise_nibbles(Packed, Scales, tiles, rows=8, columns=512):
    M, B, G = T.const("M, B, G")
    Packed: T.Tensor((M, B), "uint8")
    Scales: T.Tensor((M, G), BF16)
    Y = T.empty((M, 2 * B), BF16)
    with T.Kernel(T.ceildiv(2 * B, columns), T.ceildiv(M, rows), threads=128) as (bx, by):
        if tiles:
            packed, y = (
                T.alloc_fragment((rows, columns // 2), "uint8"),
                T.alloc_fragment((rows, columns), BF16),
            )
            T.copy(Packed[by * rows, bx * columns // 2], packed)
            for i, j in T.Parallel(rows, columns):
                nibble = (packed[i, j // 2] >> (j % 2 * 4)) & 15
                y[i, j] = (T.float32(nibble) - 8) * Scales[by * rows + i, (bx * columns + j) // GROUP]
            T.copy(y, Y[by * rows, bx * columns])
        else:
            for i, j in T.Parallel(rows, columns // 2):
                row, byte = by * rows + i, bx * columns // 2 + j
                scale = Scales[row, 2 * byte // GROUP]
                Y[row, 2 * byte] = (T.float32(Packed[row, byte] & 15) - 8) * scale
                Y[row, 2 * byte + 1] = (T.float32(Packed[row, byte] >> 4) - 8) * scale
    return Y
