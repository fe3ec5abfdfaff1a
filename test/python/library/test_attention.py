import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import tilec
from tilec import kernels
from tilec.kernels import attention_programs
from tilec.kernels.attention import backward_tiles, forward_tiles
from tilec.kernels.machine import Machine


def assert_near(actual, expected):
    """Probabilities and results are each rounded to the inputs' type."""
    error = (actual.double().cpu() - expected).norm() / expected.norm()
    assert error < 2 * torch.finfo(actual.dtype).eps


@pytest.mark.parametrize(
    ("heads", "kv_heads", "length", "kv_length", "dim", "causal", "dtype"),
    [
        (1, 1, 130, 130, 128, True, torch.float16),
        (4, 2, 70, 150, 64, False, torch.bfloat16),
        (2, 1, 150, 33, 40, True, torch.float16),
        (1, 1, 1, 70, 256, False, torch.float16),
    ],
)
def test_result_and_gradients(device, monkeypatch, heads, kv_heads, length, kv_length, dim, causal, dtype):
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    torch.manual_seed(0)
    # As a projection leaves them, with the heads inside the positions.
    shapes = (length, heads), (kv_length, kv_heads), (kv_length, kv_heads)
    inputs = [torch.randn(1, *shape, dim).to(dtype).transpose(1, 2) for shape in shapes]
    upstream = torch.randn(1, heads, length, dim).to(dtype)
    ours = [each.to(device).requires_grad_() for each in (each.clone() for each in inputs)]
    exact = [each.double().requires_grad_() for each in inputs]

    result = kernels.attention(*ours, causal=causal)
    expected = F.scaled_dot_product_attention(*exact, is_causal=causal, enable_gqa=True)
    assert_near(result.detach(), expected.detach())
    gradients = torch.autograd.grad(result, ours, upstream.to(device))
    for actual, wanted in zip(
        gradients, torch.autograd.grad(expected, exact, upstream.double()), strict=True
    ):
        assert_near(actual, wanted)


def test_scale_and_empty_inputs(device):
    q, k, v = torch.randn(3, 2, 1, 20, 32, device=device).half()
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double(), scale=0.5)
    assert_near(kernels.attention(q, k, v, scale=0.5), expected.cpu())
    assert kernels.attention(q[:, :, :0], k, v).shape == (2, 1, 0, 32)
    assert not kernels.attention(q, k[:, :, :0], v[:, :, :0]).any()


@pytest.mark.parametrize(("target", "shared_kb"), [("sm_80", 163), ("sm_89", 99), ("sm_90a", 227)])
@pytest.mark.parametrize("dim", [128, 256])
def test_chosen_tiles_fit(target, shared_kb, dim):
    strides = ((16 * 4096 * dim, 4096 * dim, dim, 1),) * 3
    problem = attention_programs.Problem(4, 16, 16, 4096, 4096, dim, "float16", True, 0.1, strides)
    machine = Machine(target, 132, shared_kb * 1024)
    for program, tiles in (
        (attention_programs.forward, forward_tiles),
        (attention_programs.backward, backward_tiles),
    ):
        text = tilec.compile(program(problem, tiles(problem, machine)), target=target).asm["gpu"]
        assert "nv.wgmma" in text if target == "sm_90a" else "nvgpu.mma.sync" in text


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 3, 8, 16), (1, 2, 8, 16), (1, 2, 8, 16)], "3 heads of `q` do not divide"),
        ([(1, 2, 8, 16), (1, 2, 8, 16), (1, 2, 9, 16)], "`v` must have shape"),
        ([(2, 8, 16)] * 3, "must be .batch, heads, length, dim."),
        ([(1, 1, 8, 512)] * 3, "1 to 256 elements"),
    ],
)
def test_refusals(shapes, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        kernels.attention(*(torch.zeros(shape).half() for shape in shapes))


def with_hidden_keys(hidden, kv_length):
    """Inputs whose `hidden` keys score -inf with every query."""
    torch.manual_seed(0)
    q, (k, v) = torch.randn(1, 1, 20, 32).half(), torch.randn(2, 1, 1, kv_length, 32).half()
    q[..., 0], k[:, :, hidden, 0] = 1, -torch.inf
    return q, k, v


@pytest.mark.parametrize(
    ("hidden", "causal", "scale"),
    [(slice(0, 130), False, None), (slice(0, 5), True, 3.0), (slice(None), False, None)],
    ids=["the first tiles", "all that the first queries see", "all"],
)
def test_scores_of_minus_infinity(device, hidden, causal, scale):
    inputs = with_hidden_keys(hidden, 150)
    ours = [each.clone().to(device).requires_grad_() for each in inputs]
    exact = [each.double().requires_grad_() for each in inputs]
    upstream = torch.randn(1, 1, 20, 32).half()

    result = kernels.attention(*ours, causal=causal, scale=scale)
    expected = F.scaled_dot_product_attention(*exact, is_causal=causal, scale=scale)
    actual = [result, *torch.autograd.grad(result, ours, upstream.to(device))]
    wanted = [expected, *torch.autograd.grad(expected, exact, upstream.double())]
    # The gradient of a query's first element is zero times infinity.
    actual[1], wanted[1] = actual[1][..., 1:], wanted[1][..., 1:]
    for ours, theirs in zip(actual, wanted, strict=True):
        if theirs.any():
            assert_near(ours.detach(), theirs.detach())
        else:
            assert not ours.any()


def test_the_first_keys_may_be_masked_by_a_finite_score(device):
    q, k, v = (each.bfloat16() for each in with_hidden_keys(slice(0, 130), 150))
    k[:, :, :130, 0] = -1e30
    expected = F.scaled_dot_product_attention(q.double(), k.double(), v.double())
    assert_near(kernels.attention(*(each.to(device) for each in (q, k, v))), expected)


@pytest.mark.parametrize("hidden", [slice(0, 64), slice(None)])
def test_scores_of_minus_infinity_in_the_example(device, hidden):
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/flash_attention.py"))
    _, k, v = with_hidden_keys(hidden, 100)
    q = torch.ones_like(k)
    kernel = example["attention"](*q.shape, False, block_m=64, block_n=64, threads=128)
    expected = F.scaled_dot_product_attention(q.float(), k.float(), v.float()).half()
    result = kernel(*(each.to(device) for each in (q, k, v)))
    torch.testing.assert_close(result.cpu(), expected, rtol=1e-2, atol=2e-3)
