"""The `roofline` programs that map or move elements: activations, optimisers, RoPE, gathers and scatters."""

import torch
from roofline_problems import BF16, F32, I32, floats, halves, permutation, problem
from torch.nn import functional

import tilec.language as T

RATE, DECAY, BETA1, BETA2, EPSILON = 1e-2, 0.1, 0.9, 0.95, 1e-8
HIDDEN = -1e4
COPIES = 4


def _swiglu(x):
    gate, up = x.float().chunk(2, -1)
    return (functional.silu(gate) * up).bfloat16()


@problem(_swiglu, lambda m, n: (halves(m, 2 * n),), (4096, 8192), (4001, 6827))
def swiglu(X, tiles, chunk=1024):
    M, W = T.const("M, W")
    X: T.Tensor((M, W), BF16)
    N = W // 2
    Y = T.empty((M, N), BF16)
    with T.Kernel(T.ceildiv(N, chunk), M, threads=128) as (part, row):
        if tiles:
            gate, up = T.alloc_fragment((chunk,), F32), T.alloc_fragment((chunk,), F32)
            T.copy(X[row, part * chunk], gate)
            T.copy(X[row, N + part * chunk], up)
            for j in T.Parallel(chunk):
                up[j] *= gate[j] * T.sigmoid(gate[j])
            T.copy(up, Y[row, part * chunk])
        else:
            for j in T.Parallel(chunk):
                column = part * chunk + j
                if column < N:
                    gate = T.float32(X[row, column])
                    Y[row, column] = gate / (1 + T.exp(-gate)) * X[row, N + column]
    return Y


def _hide(x, is_hidden):
    return x.masked_fill(is_hidden, HIDDEN)


@problem(_hide, lambda n: (halves(n), floats(n) > 0), (2**25,), (33_000_001,))
def masked_fill(X, IsHidden, tiles, chunk=2048):
    N = T.const("N")
    X: T.Tensor((N,), BF16)
    IsHidden: T.Tensor((N,), "bool")
    Y = T.empty((N,), BF16)
    with T.Kernel(T.ceildiv(N, chunk), threads=128) as block:
        if tiles:
            x, is_hidden = T.alloc_fragment((chunk,), BF16), T.alloc_fragment((chunk,), "bool")
            T.copy(X[block * chunk], x)
            T.copy(IsHidden[block * chunk], is_hidden)
            for j in T.Parallel(chunk):
                x[j] = T.if_then_else(is_hidden[j], HIDDEN, x[j])
            T.copy(x, Y[block * chunk])
        else:
            for j in T.Parallel(chunk):
                if IsHidden[block * chunk + j]:
                    Y[block * chunk + j] = HIDDEN
                else:
                    Y[block * chunk + j] = X[block * chunk + j]
    return Y


def _adamw_step(p, g, m, v, sqrt=torch.sqrt):
    m, v = BETA1 * m + (1 - BETA1) * g, BETA2 * v + (1 - BETA2) * g * g
    return p * (1 - RATE * DECAY) - RATE * m / (sqrt(v) + EPSILON), m, v


def _adamw(p, g, m, v):
    return _adamw_step(p, g.float(), m, v)


@problem(_adamw, lambda n: (floats(n), halves(n), floats(n), torch.rand(n)), (2**23,), (8_000_001,))
def adamw(P, G, M, V, tiles, chunk=1024):
    N = T.const("N")
    P: T.Tensor((N,), F32)
    G: T.Tensor((N,), BF16)
    M: T.Tensor((N,), F32)
    V: T.Tensor((N,), F32)
    NewP, NewM, NewV = T.empty((N,), F32), T.empty((N,), F32), T.empty((N,), F32)
    with T.Kernel(T.ceildiv(N, chunk), threads=128) as block:
        if tiles:
            p, g, m, v = (T.alloc_fragment((chunk,), F32) for _ in range(4))
            for tensor, tile in [(P, p), (G, g), (M, m), (V, v)]:
                T.copy(tensor[block * chunk], tile)
            for j in T.Parallel(chunk):
                p[j], m[j], v[j] = _adamw_step(p[j], g[j], m[j], v[j], T.sqrt)
            for tensor, tile in [(NewP, p), (NewM, m), (NewV, v)]:
                T.copy(tile, tensor[block * chunk])
        else:
            for j in T.Parallel(chunk):
                at = block * chunk + j
                if at < N:
                    NewP[at], NewM[at], NewV[at] = _adamw_step(P[at], G[at], M[at], V[at], T.sqrt)
    return NewP, NewM, NewV


def _rope_inputs(tokens, heads, size):
    angles = floats(tokens, size // 2)
    return halves(tokens, heads, size), angles.cos(), angles.sin()


def _rotated(a, b, cos, sin):
    return a * cos - b * sin, a * sin + b * cos


def _rope_halves(x, cos, sin):
    return torch.cat(_rotated(*x.chunk(2, -1), cos[:, None], sin[:, None]), -1).bfloat16()


@problem(_rope_halves, _rope_inputs, (8192, 32, 128), (12001, 28, 96))
def rope_halves(X, Cos, Sin, tiles):
    M, H, D, half = T.const("M, H, D, half")
    X: T.Tensor((M, H, D), BF16)
    Cos: T.Tensor((M, half), F32)
    Sin: T.Tensor((M, half), F32)
    Y = T.empty((M, H, D), BF16)
    with T.Kernel(M, threads=128) as token:
        if tiles:
            a, b = T.alloc_fragment((H, half), F32), T.alloc_fragment((H, half), F32)
            cos, sin = T.alloc_fragment((half,), F32), T.alloc_fragment((half,), F32)
            T.copy(Cos[token, :], cos)
            T.copy(Sin[token, :], sin)
            T.copy(X[token, :, :half], a)
            T.copy(X[token, :, half:], b)
            for h, d in T.Parallel(H, half):
                a[h, d], b[h, d] = _rotated(a[h, d], b[h, d], cos[d], sin[d])
            T.copy(a, Y[token, :, :half])
            T.copy(b, Y[token, :, half:])
        else:
            for h, d in T.Parallel(H, D):
                other = T.if_then_else(d < half, -X[token, h, d + half], X[token, h, d - half])
                Y[token, h, d] = X[token, h, d] * Cos[token, d % half] + other * Sin[token, d % half]
    return Y


def _rope_pairs(x, cos, sin):
    pairs = _rotated(x[..., 0::2], x[..., 1::2], cos[:, None], sin[:, None])
    return torch.stack(pairs, -1).flatten(-2).bfloat16()


@problem(_rope_pairs, _rope_inputs, (8192, 32, 128), (12001, 28, 96))
def rope_pairs(X, Cos, Sin, tiles):
    M, H, D, half = T.const("M, H, D, half")
    X: T.Tensor((M, H, D), BF16)
    Cos: T.Tensor((M, half), F32)
    Sin: T.Tensor((M, half), F32)
    Y = T.empty((M, H, D), BF16)
    with T.Kernel(M, threads=128) as token:
        if tiles:
            x, y = T.alloc_fragment((H, D), F32), T.alloc_fragment((H, D), F32)
            T.copy(X[token, :, :], x)
            for h, d in T.Parallel(H, half):
                a, b = x[h, 2 * d], x[h, 2 * d + 1]
                y[h, 2 * d], y[h, 2 * d + 1] = _rotated(a, b, Cos[token, d], Sin[token, d])
            T.copy(y, Y[token, :, :])
        else:
            for h, d in T.Parallel(H, half):
                a, b = X[token, h, 2 * d], X[token, h, 2 * d + 1]
                Y[token, h, 2 * d], Y[token, h, 2 * d + 1] = _rotated(a, b, Cos[token, d], Sin[token, d])
    return Y


@problem(
    lambda table, ids: table[ids], lambda m, n: (halves(m, n), permutation(m)), (16384, 2048), (16001, 2050)
)
def gather(Table, Ids, tiles, rows=4):
    M, N = T.const("M, N")
    Table: T.Tensor((M, N), BF16)
    Ids: T.Tensor((M,), I32)
    Y = T.empty((M, N), BF16)
    with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
        if tiles:
            x = T.alloc_fragment((N,), BF16)
            for i in T.serial(rows):
                T.copy(Table[Ids[block * rows + i], :], x)
                T.copy(x, Y[block * rows + i, :])
        else:
            for i, j in T.Parallel(rows, N):
                Y[block * rows + i, j] = Table[Ids[block * rows + i], j]
    return Y


def _append_to_cache(keys, slots):
    return torch.empty_like(keys).index_copy_(0, slots.long(), keys).transpose(0, 1).contiguous()


@problem(_append_to_cache, lambda m, h, d: (halves(m, h, d), permutation(m)), (32768, 8, 128), (50001, 7, 96))
def append_to_cache(Keys, Slots, tiles, rows=4):
    M, H, D = T.const("M, H, D")
    Keys: T.Tensor((M, H, D), BF16)
    Slots: T.Tensor((M,), I32)
    Cache = T.empty((H, M, D), BF16)
    with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
        if tiles:
            keys = T.alloc_fragment((H, D), BF16)
            for i in T.serial(rows):
                if block * rows + i < M:
                    T.copy(Keys[block * rows + i, :, :], keys)
                    T.copy(keys, Cache[:, Slots[block * rows + i], :])
        else:
            for i, h, d in T.Parallel(rows, H, D):
                token = block * rows + i
                if token < M and Slots[token] >= 0:
                    Cache[h, Slots[token], d] = Keys[token, h, d]
    return Cache


def _combine_inputs(m, n):
    return halves(m * COPIES, n), permutation(m * COPIES).view(m, COPIES), floats(m, COPIES)


def _combine_experts(x, rows, weights):
    return (x[rows] * weights[..., None]).sum(1).bfloat16()


@problem(_combine_experts, _combine_inputs, (4096, 4096), (6001, 2880))
def combine_experts(X, Rows, Weights, tiles):
    R, M, N = T.const("R, M, N")
    X: T.Tensor((R, N), BF16)
    Rows: T.Tensor((M, COPIES), I32)
    Weights: T.Tensor((M, COPIES), F32)
    Y = T.empty((M, N), BF16)
    with T.Kernel(M, threads=128) as token:
        if tiles:
            x, y = T.alloc_fragment((COPIES, N), F32), T.alloc_fragment((N,), F32)
            for k, j in T.Parallel(COPIES, N):
                x[k, j] = Weights[token, k] * X[Rows[token, k], j]
            T.reduce_sum(x, y, dim=0)
            T.copy(y, Y[token, :])
        else:
            for j in T.Parallel(N):
                total = T.alloc_var(F32, init=0)
                for k in T.serial(COPIES):
                    if Rows[token, k] >= 0:
                        total += Weights[token, k] * X[Rows[token, k], j]
                Y[token, j] = total
    return Y
