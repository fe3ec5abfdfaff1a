"""The `roofline` programs that reduce or scan rows: norms, losses, routing and GEMV."""

import torch
from roofline_problems import BF16, F32, I32, floats, halves, problem
from torch.nn import functional

import tilec.language as T

EPSILON = 1e-6
HIDDEN = {"aligned": (8192, 4096), "odd": (8001, 4099)}
VOCABULARY = {"aligned": (1056, 65536), "odd": (1321, 50257)}
TOP = 4


def _rms_norm(x, w):
    x = x.float()
    return (x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPSILON) * w).bfloat16()


@problem(_rms_norm, lambda m, n: (halves(m, n), halves(n)), **HIDDEN)
def rms_norm(X, W, tiles):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    W: T.Tensor((N,), BF16)
    Y = T.empty((M, N), BF16)
    with T.Kernel(M, threads=256) as row:
        squares, total = T.alloc_fragment((N,), F32), T.alloc_fragment((1,), F32)
        x = T.alloc_fragment((N,), F32) if tiles else T.alloc_shared((N,), BF16)
        T.copy(X[row, :], x)
        for j in T.Parallel(N):
            squares[j] = T.float32(x[j]) * x[j]
        T.reduce_sum(squares, total, dim=0)
        for j in T.Parallel(N):
            x[j] = x[j] * T.rsqrt(total[0] / N + EPSILON) * W[j]
        T.copy(x, Y[row, :])
    return Y


def _add_rms_norm(x, residual, w):
    total = x.float() + residual
    return _rms_norm(total, w), total.bfloat16()


@problem(_add_rms_norm, lambda m, n: (halves(m, n), halves(m, n), halves(n)), (4096, 7168), (4001, 5001))
def add_rms_norm(X, Residual, W, tiles):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Residual: T.Tensor((M, N), BF16)
    W: T.Tensor((N,), BF16)
    Y, Sum = T.empty((M, N), BF16), T.empty((M, N), BF16)
    with T.Kernel(M, threads=256) as row:
        x, squares = T.alloc_fragment((N,), F32), T.alloc_fragment((N,), F32)
        total = T.alloc_fragment((1,), F32)
        if tiles:
            residual = T.alloc_fragment((N,), BF16)
            T.copy(X[row, :], x)
            T.copy(Residual[row, :], residual)
            for j in T.Parallel(N):
                x[j] += residual[j]
                squares[j] = x[j] * x[j]
            T.copy(x, Sum[row, :])
        else:
            for j in T.Parallel(N):
                x[j] = T.float32(X[row, j]) + Residual[row, j]
                Sum[row, j] = x[j]
                squares[j] = x[j] * x[j]
        T.reduce_sum(squares, total, dim=0)
        for j in T.Parallel(N):
            Y[row, j] = x[j] * T.rsqrt(total[0] / N + EPSILON) * W[j]
    return Y, Sum


def _layer_norm(x, w, b):
    return functional.layer_norm(x.float(), w.shape, w.float(), b.float(), EPSILON).bfloat16()


@problem(_layer_norm, lambda m, n: (halves(m, n), halves(n), halves(n)), (32768, 1024), (32001, 1001))
def layer_norm(X, W, B, tiles, rows=4):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    W: T.Tensor((N,), BF16)
    B: T.Tensor((N,), BF16)
    Y = T.empty((M, N), BF16)
    with T.Kernel(T.ceildiv(M, rows), threads=32 * rows) as block:
        if tiles:
            x, squares = T.alloc_fragment((rows, N), F32), T.alloc_fragment((rows, N), F32)
            sums, spreads = T.alloc_fragment((rows,), F32), T.alloc_fragment((rows,), F32)
            T.copy(X[block * rows, 0], x)
            T.reduce_sum(x, sums, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] -= sums[i] / N
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, spreads, dim=1)
            for i, j in T.Parallel(rows, N):
                Y[block * rows + i, j] = x[i, j] * T.rsqrt(spreads[i] / N + EPSILON) * W[j] + B[j]
        else:
            row, lane, steps = block * rows + T.get_warp_idx(), T.get_lane_idx(), (N + 255) // 256
            x = T.alloc_local((steps, 8), F32)
            total, total_squares = T.alloc_var(F32, init=0), T.alloc_var(F32, init=0)
            for step in T.unroll(steps):
                for k in T.vectorized(8):
                    x[step, k] = X[row, step * 256 + lane * 8 + k]
                    total += x[step, k]
                    total_squares += x[step, k] * x[step, k]
            mean = T.warp_reduce_sum(total) / N
            scale = T.rsqrt(T.warp_reduce_sum(total_squares) / N - mean * mean + EPSILON)
            for step in T.unroll(steps):
                for k in T.vectorized(8):
                    j = step * 256 + lane * 8 + k
                    Y[row, j] = (x[step, k] - mean) * scale * W[j] + B[j]
    return Y


@problem(_rms_norm, lambda m, n: (halves(m, n), halves(n)), (262144, 128), (400001, 80))
def head_norm(X, W, tiles, rows=32):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    W: T.Tensor((N,), BF16)
    Y = T.empty((M, N), BF16)
    with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
        squares, totals = T.alloc_fragment((rows, N), F32), T.alloc_fragment((rows,), F32)
        if tiles:
            x, w = T.alloc_fragment((rows, N), F32), T.alloc_fragment((N,), F32)
            T.copy(W, w)
            T.copy(X[block * rows, 0], x)
            for i, j in T.Parallel(rows, N):
                squares[i, j] = x[i, j] * x[i, j]
            T.reduce_sum(squares, totals, dim=1)
            for i, j in T.Parallel(rows, N):
                x[i, j] = w[j] * T.rsqrt(totals[i] / N + EPSILON) * x[i, j]
            T.copy(x, Y[block * rows, 0])
        else:
            for i, j in T.Parallel(rows, N):
                squares[i, j] = T.float32(X[block * rows + i, j]) * X[block * rows + i, j]
            T.reduce_sum(squares, totals, dim=1)
            for i, j in T.Parallel(rows, N):
                if block * rows + i < M:
                    Y[block * rows + i, j] = T.rsqrt(totals[i] / N + EPSILON) * X[block * rows + i, j] * W[j]
    return Y


def _rms_norm_backward(dy, x, w, scale):
    g, normed = dy.float() * w, x * scale[:, None]
    return ((g - normed * (g * normed).mean(-1, keepdim=True)) * scale[:, None]).bfloat16()


@problem(_rms_norm_backward, lambda m, n: (halves(m, n), halves(m, n), halves(n), floats(m)), **HIDDEN)
def rms_norm_backward(DY, X, W, Scale, tiles):
    M, N = T.const("M, N")
    DY: T.Tensor((M, N), BF16)
    X: T.Tensor((M, N), BF16)
    W: T.Tensor((N,), BF16)
    Scale: T.Tensor((M,), F32)
    DX = T.empty((M, N), BF16)
    with T.Kernel(M, threads=256) as row:
        allocate = T.alloc_fragment if tiles else T.alloc_shared
        dy, x = allocate((N,), BF16), allocate((N,), BF16)
        products, dot = T.alloc_fragment((N,), F32), T.alloc_fragment((1,), F32)
        T.copy(DY[row, :], dy)
        T.copy(X[row, :], x)
        scale = Scale[row]
        for j in T.Parallel(N):
            products[j] = scale * x[j] * dy[j] * W[j]
        T.reduce_sum(products, dot, dim=0)
        for j in T.Parallel(N):
            DX[row, j] = (T.float32(dy[j]) * W[j] - scale * x[j] * (dot[0] / N)) * scale
    return DX


def _softmax(x):
    return torch.softmax(x.float(), -1).bfloat16()


@problem(_softmax, lambda m, n: (halves(m, n),), (16384, 2048), (16001, 2047))
def softmax(X, tiles, rows=2):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Y = T.empty((M, N), BF16)
    with T.Kernel(T.ceildiv(M, rows), threads=128) as block:
        x = T.alloc_fragment((rows, N), F32)
        peaks, totals = T.alloc_fragment((rows,), F32), T.alloc_fragment((rows,), F32)
        if tiles:
            T.copy(X[block * rows, 0], x)
        else:
            staged = T.alloc_shared((rows, N), BF16)
            T.copy(X[block * rows, 0], staged)
            T.copy(staged, x)
        T.reduce_max(x, peaks, dim=1)
        for i, j in T.Parallel(rows, N):
            x[i, j] = T.exp(x[i, j] - peaks[i])
        T.reduce_sum(x, totals, dim=1)
        for i, j in T.Parallel(rows, N):
            x[i, j] /= totals[i]
        if tiles:
            T.copy(x, Y[block * rows, 0])
        else:
            T.copy(x, staged)
            T.copy(staged, Y[block * rows, 0])
    return Y


def _labels(m, n):
    return torch.randint(n, (m,), dtype=torch.int32)


def _cross_entropy(x, labels):
    return functional.cross_entropy(x.float(), labels.long(), reduction="none")


@problem(_cross_entropy, lambda m, n: (halves(m, n), _labels(m, n)), **VOCABULARY)
def cross_entropy(X, Labels, tiles, chunk=4096):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Labels: T.Tensor((M,), I32)
    Loss = T.empty((M,), F32)
    with T.Kernel(M, threads=256) as row:
        x = T.alloc_fragment((chunk,), F32)
        peak, previous, total, more = (T.alloc_fragment((1,), F32) for _ in range(4))
        if tiles:
            T.annotate_safe_value({X: -T.infinity(BF16)})
        T.fill(peak, -T.infinity(F32))
        T.clear(total)
        for step in T.serial(T.ceildiv(N, chunk)):
            if tiles:
                T.copy(X[row, step * chunk], x)
            else:
                for j in T.Parallel(chunk):
                    x[j] = T.if_then_else(step * chunk + j < N, X[row, step * chunk + j], -T.infinity(F32))
            T.copy(peak, previous)
            T.reduce_max(x, peak, dim=0, clear=False)
            for j in T.Parallel(chunk):
                x[j] = T.exp(x[j] - peak[0])
            T.reduce_sum(x, more, dim=0)
            total[0] = total[0] * T.exp(previous[0] - peak[0]) + more[0]
        Loss[row] = peak[0] + T.log(total[0]) - X[row, Labels[row]]
    return Loss


def _cross_entropy_backward(x, labels, log_totals):
    is_label = torch.arange(x.shape[1], device=x.device) == labels[:, None]
    return (torch.exp(x - log_totals[:, None]) - is_label.float()).bfloat16()


@problem(_cross_entropy_backward, lambda m, n: (halves(m, n), _labels(m, n), floats(m)), **VOCABULARY)
def cross_entropy_backward(X, Labels, LogTotals, tiles, chunk=4096):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), BF16)
    Labels: T.Tensor((M,), I32)
    LogTotals: T.Tensor((M,), F32)
    DX = T.empty((M, N), BF16)
    with T.Kernel(T.ceildiv(N, chunk), M, threads=256) as (part, row):
        if tiles:
            x = T.alloc_fragment((chunk,), F32)
            T.copy(X[row, part * chunk], x)
            for j in T.Parallel(chunk):
                x[j] = T.exp(x[j] - LogTotals[row]) - T.if_then_else(part * chunk + j == Labels[row], 1, 0)
            T.copy(x, DX[row, part * chunk])
        else:
            for j in T.Parallel(chunk):
                column = part * chunk + j
                if column == Labels[row]:
                    DX[row, column] = T.exp(X[row, column] - LogTotals[row]) - 1
                elif column < N:
                    DX[row, column] = T.exp(X[row, column] - LogTotals[row])
    return DX


@problem(lambda x: x.argmax(-1).int(), lambda m, n: (floats(m, n),), **VOCABULARY)
def argmax(X, tiles, chunk=2048):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), F32)
    Best = T.empty((M,), I32)
    with T.Kernel(M, threads=256) as row:
        peaks, places = T.alloc_fragment((chunk,), F32), T.alloc_fragment((chunk,), I32)
        peak, place = T.alloc_fragment((1,), F32), T.alloc_fragment((1,), I32)
        T.annotate_safe_value({X: -T.infinity(F32)})
        T.fill(peaks, -T.infinity(F32))
        T.clear(places)
        for step in T.serial(T.ceildiv(N, chunk)):
            if tiles:
                x = T.alloc_fragment((chunk,), F32)
                T.copy(X[row, step * chunk], x)
                for j in T.Parallel(chunk):
                    places[j] = T.if_then_else(x[j] > peaks[j], step * chunk + j, places[j])
                    peaks[j] = T.max(peaks[j], x[j])
            else:
                for j in T.Parallel(chunk):
                    if X[row, step * chunk + j] > peaks[j]:
                        peaks[j] = X[row, step * chunk + j]
                        places[j] = step * chunk + j
        T.reduce_max(peaks, peak, dim=0)
        for j in T.Parallel(chunk):
            places[j] = T.if_then_else(peaks[j] == peak[0], places[j], N)
        T.reduce_min(places, place, dim=0)
        T.copy(place, Best[row : row + 1])
    return Best


def _route(scores):
    weights, experts = scores.topk(TOP)
    return weights, experts.int()


@problem(_route, lambda m, n: (floats(m, n).argsort().float() + 1,), (131072, 256), (200001, 160))
def route(Scores, tiles, rows=8):
    M, N = T.const("M, N")
    Scores: T.Tensor((M, N), F32)
    Weights, Experts = T.empty((M, TOP), F32), T.empty((M, TOP), I32)
    with T.Kernel(T.ceildiv(M, rows), threads=128 if tiles else 32 * rows) as block:
        if tiles:
            x, places = T.alloc_fragment((rows, N), F32), T.alloc_fragment((rows, N), I32)
            peaks, best = T.alloc_fragment((rows,), F32), T.alloc_fragment((rows,), I32)
            T.copy(Scores[block * rows, 0], x)
            for k in T.serial(TOP):
                T.reduce_max(x, peaks, dim=1)
                for i, j in T.Parallel(rows, N):
                    places[i, j] = T.if_then_else(x[i, j] == peaks[i], j, N)
                T.reduce_min(places, best, dim=1)
                for i, j in T.Parallel(rows, N):
                    x[i, j] = T.if_then_else(j == best[i], -T.infinity(F32), x[i, j])
                for i in T.Parallel(rows):
                    Weights[block * rows + i, k] = peaks[i]
                    Experts[block * rows + i, k] = best[i]
        else:
            row, lane, each = block * rows + T.get_warp_idx(), T.get_lane_idx(), N // 32
            x = T.alloc_local((each,), F32)
            for j in T.serial(each):
                x[j] = Scores[row, j * 32 + lane]
            for k in T.serial(TOP):
                mine, place = T.alloc_var(F32, init=x[0]), T.alloc_var(I32, init=0)
                for j in T.serial(1, each):
                    if x[j] > mine:
                        mine = x[j]
                        place = j
                peak = T.warp_reduce_max(mine)
                expert = T.warp_reduce_min(T.if_then_else(mine == peak, place * 32 + lane, N))
                if expert % 32 == lane:
                    x[place] = -T.infinity(F32)
                    Weights[row, k] = peak
                    Experts[row, k] = expert
    return Weights, Experts


def _gemv(a, x):
    return (a.float() * x).sum(-1)


@problem(_gemv, lambda m, n: (halves(m, n), halves(n)), (16384, 4096), (14001, 5001))
def gemv(A, X, tiles, rows=8, chunk=512):
    M, N = T.const("M, N")
    A: T.Tensor((M, N), BF16)
    X: T.Tensor((N,), BF16)
    Y = T.empty((M,), F32)
    with T.Kernel(T.ceildiv(M, rows), threads=32 * rows) as block:
        if tiles:
            a, x = T.alloc_fragment((rows, chunk), F32), T.alloc_fragment((chunk,), F32)
            products, sums = T.alloc_fragment((rows, chunk), F32), T.alloc_fragment((rows,), F32)
            T.clear(products)
            for step in T.serial(T.ceildiv(N, chunk)):
                T.copy(A[block * rows, step * chunk], a)
                T.copy(X[step * chunk], x)
                for i, j in T.Parallel(rows, chunk):
                    products[i, j] += a[i, j] * x[j]
            T.reduce_sum(products, sums, dim=1)
            T.copy(sums, Y[block * rows])
        else:
            row, lane, total = block * rows + T.get_warp_idx(), T.get_lane_idx(), T.alloc_var(F32, init=0)
            for step in T.serial(T.ceildiv(N, 256)):
                for k in T.vectorized(8):
                    j = step * 256 + lane * 8 + k
                    total += T.float32(A[row, j]) * X[j]
            result = T.warp_reduce_sum(total)
            if lane == 0:
                Y[row] = result
    return Y


@problem(lambda x: x.cumsum(-1), lambda m, n: (torch.rand(m, n),), (4096, 4096), (4001, 4099))
def row_scan(X, tiles):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), F32)
    Y = T.empty((M, N), F32)
    with T.Kernel(M, threads=256) as row:
        x = T.alloc_fragment((N,), F32) if tiles else T.alloc_shared((N,), F32)
        T.copy(X[row, :], x)
        T.cumsum(x)
        T.copy(x, Y[row, :])
    return Y
