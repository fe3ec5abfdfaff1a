"""`tilec.kernels.attention` against cuDNN, and `mla_decode` against TileLang's example."""

from __future__ import annotations

import itertools
from functools import partial

import example
import torch
from checks import check, check_rows
from options import Options
from report import Report
from timing import compare
from torch.nn.attention import SDPBackend, sdpa_kernel

from tilec import kernels

TOKENS, HIDDEN = 16384, 2048
#: With grouped queries, this many heads share their keys and values.
GROUP = 4
#: The probabilities and the result are each rounded to fp16, whose unit is 2**-11. Gradients round more.
FORWARD_TOLERANCE, BACKWARD_TOLERANCE = 2**-9, 2**-8


def attention(options: Options) -> Report:
    report = Report(f"Attention forward in fp16, {TOKENS} tokens, hidden size {HIDDEN}, TFLOP/s")
    for dim, causal, length in itertools.product((64, 128), (False, True), (1024, 4096, 16384)):
        case = {"head": dim, "causal": causal, "length": length}
        q, k, v = (_random(TOKENS // length, HIDDEN // dim, length, dim) for _ in range(3))
        ours = partial(kernels.attention, q, k, v, causal=causal)
        expected = torch.stack(
            [_exact(*heads, causal) for heads in zip(*map(_by_head, (q, k, v)), strict=True)]
        )
        error = check(f"attention {case}", ours, expected.view(q.shape), FORWARD_TOLERANCE)
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            times = compare({"tilec": ours, "cuDNN": partial(_sdpa, q, k, v, causal)}, options.rounds)
        report.add_race(case, times, _forward_teraflops(q, causal), error=error)
    return report.with_ratios()


def attention_backward(options: Options) -> Report:
    batch, length = TOKENS // 4096, 4096
    report = Report(f"Attention backward in fp16, {TOKENS} tokens, hidden size {HIDDEN}, TFLOP/s")
    for dim, group, causal in itertools.product((64, 128), (1, GROUP), (False, True)):
        case = {"head": dim, "group": group, "causal": causal, "length": length}
        q, upstream = (_random(batch, HIDDEN // dim, length, dim) for _ in range(2))
        k, v = (_random(batch, HIDDEN // dim // group, length, dim) for _ in range(2))
        inputs = [tensor.requires_grad_() for tensor in (q, k, v)]
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            outputs = {"tilec": kernels.attention(*inputs, causal=causal), "cuDNN": _sdpa(*inputs, causal)}
        contenders = {
            name: partial(torch.autograd.grad, output, inputs, upstream, retain_graph=True)
            for name, output in outputs.items()
        }
        # A row of a gradient can be zero, as the first query's is under a mask, so whole heads are compared.
        expected = _exact_gradients(*inputs, upstream, causal)
        error = max(
            check_rows(f"d{name} {case}", _by_head(actual).flatten(1), wanted.flatten(1), BACKWARD_TOLERANCE)
            for name, actual, wanted in zip("qkv", contenders["tilec"](), expected, strict=True)
        )
        # Five matrix products, where the forward pass has two.
        work = 2.5 * _forward_teraflops(upstream, causal)
        report.add_race(case, compare(contenders, options.rounds), work, error=error)
    return report.with_ratios()


def mla(options: Options) -> Report:
    """Without TileLang's examples, this times tilec alone."""
    batch, heads, length, dim, pe_dim = 132, 128, 8192, 512, 64
    q, q_pe = _random(batch, heads, dim), _random(batch, heads, pe_dim)
    kv, k_pe = _random(batch, length, dim), _random(batch, length, pe_dim)
    contenders = {"tilec": partial(kernels.mla_decode, q, q_pe, kv, k_pe)}
    if options.tilelang_examples:
        path = options.tilelang_examples / "deepseek_mla" / "example_mla_decode.py"
        kernel = example.load_file(path).flashattn(
            batch, heads, 1, length, dim, pe_dim, 64, 64, 1, (dim + pe_dim) ** -0.5
        )
        contenders["TileLang"] = partial(kernel, q, q_pe, kv.unsqueeze(2), k_pe.unsqueeze(2))

    expected = torch.stack(
        [
            _exact(torch.cat([q[b], q_pe[b]], -1), torch.cat([kv[b], k_pe[b]], -1), kv[b], causal=False)
            for b in range(batch)
        ]
    )
    errors = {
        name: check(f"{name}'s MLA", run, expected, FORWARD_TOLERANCE) for name, run in contenders.items()
    }
    report = Report("MLA decode in fp16, TFLOP/s")
    case = {"batch": batch, "heads": heads, "length": length}
    work = 2 * batch * heads * length * (2 * dim + pe_dim) / 1e12
    report.add_race(case, compare(contenders, options.rounds), work, error=errors["tilec"])
    return report


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float16, device="cuda")


def _by_head(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().flatten(0, 1)


def _sdpa(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    is_grouped = q.shape[1] != k.shape[1]
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=is_grouped)


def _exact(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool) -> torch.Tensor:
    """One head's attention, in float32."""
    scores = (q.float() * q.shape[-1] ** -0.5) @ k.float().T
    if causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v.float()


def _exact_gradients(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, upstream: torch.Tensor, causal: bool
) -> list[torch.Tensor]:
    by_head, group = [], q.shape[1] // k.shape[1]
    k, v = (tensor.repeat_interleave(group, 1) for tensor in (k, v))
    for *inputs, gradient in zip(*map(_by_head, (q, k, v, upstream)), strict=True):
        inputs = [tensor.float().requires_grad_() for tensor in inputs]
        by_head.append(torch.autograd.grad(_exact(*inputs, causal), inputs, gradient.float()))
    dq, dk, dv = (torch.stack(gradients) for gradients in zip(*by_head, strict=True))
    return [dq, *(each.unflatten(0, (-1, group)).sum(1) for each in (dk, dv))]


def _forward_teraflops(q: torch.Tensor, causal: bool) -> float:
    return 4 * q.numel() * q.shape[-2] / (2 if causal else 1) / 1e12
