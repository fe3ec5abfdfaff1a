"""Loads through a table: paged decoding against a device copy, and a gathered GEMM against dense cuBLAS."""

from __future__ import annotations

from functools import partial

import torch
from checks import check, normal
from irregular_programs import SPELLINGS, gathered_gemm, paged_decode
from options import Options
from report import Report
from timing import compare

import tilec

BATCH, TOKENS, PAGE, HEADS, KV_HEADS, DIM = 64, 8192, 16, 32, 8, 128
#: The weights are rounded to bf16, as well as the result.
ATTENTION_TOLERANCE = 2**-7


def paged(options: Options) -> Report:
    report = Report(
        f"Paged decoding of {BATCH} sequences of {TOKENS} tokens, GB/s of the cache; "
        "a copy of K moves as many bytes as K and V hold"
    )
    pages = BATCH * TOKENS // PAGE
    q, k, v = normal(BATCH, HEADS, DIM), *(normal(pages, PAGE, KV_HEADS, DIM) for _ in range(2))
    table = torch.randperm(pages, dtype=torch.int32, device="cuda").view(BATCH, -1)
    lengths = torch.full((BATCH,), TOKENS, dtype=torch.int32, device="cuda")
    expected = torch.stack([_attend(each, k[own], v[own]) for each, own in zip(q, table, strict=True)])
    copy = partial(torch.empty_like(k).copy_, k)
    for spelling in SPELLINGS:
        kernel = tilec.compile(paged_decode(spelling, BATCH, TOKENS, HEADS, KV_HEADS, DIM, PAGE), out_idx=-1)
        ours = partial(kernel, q, k, v, table, lengths)
        error = check(f"paged decoding, {spelling}", ours, expected, ATTENTION_TOLERANCE)
        times = compare({"tilec": ours, "copy": copy}, options.rounds)
        report.add_race({"spelling": spelling}, times, (k.nbytes + v.nbytes) / 1e9, error=error)
    return report.with_ratios()


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    k, v = (each.flatten(0, 1).transpose(0, 1).float() for each in (k, v))
    scores = q.view(KV_HEADS, -1, DIM).float() @ k.mT * DIM**-0.5
    return (scores.softmax(-1) @ v).view(HEADS, DIM)


def gemm_gathered(options: Options) -> Report:
    report = Report("GEMM in bf16, TFLOP/s: tilec gathers A's rows in a random order, and cuBLAS does not")
    M, N, K = 16384, 4096, 4096
    a, b, rows = normal(M, K), normal(N, K), torch.randperm(M, dtype=torch.int32, device="cuda")
    ours = partial(tilec.compile(gathered_gemm(M, N, K), out_idx=-1), a, rows, b)
    error = check("gathered gemm", ours, a[rows].double() @ b.double().T)
    times = compare({"tilec": ours, "cuBLAS": partial(torch.matmul, a, b.T)}, options.rounds)
    report.add_race({"M": M, "N": N, "K": K}, times, 2 * M * N * K / 1e12, error=error)
    return report.with_ratios()
