import pytest
import torch
import torch.nn.functional as F

import tilec
from tilec import kernels
from tilec.kernels.mla_program import Tiles


@pytest.mark.parametrize(
    ("batch", "heads", "length", "dim", "pe_dim"),
    [(2, 128, 100, 512, 64), (1, 12, 300, 64, 16), (1, 40, 1, 96, 8)],
)
def test_against_the_definition(device, monkeypatch, batch, heads, length, dim, pe_dim):
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    torch.manual_seed(0)
    inputs = [torch.randn(batch, rows, width).half() for rows in (heads, length) for width in (dim, pe_dim)]
    q, q_pe, kv, k_pe = (each.double() for each in inputs)
    expected = ((q @ kv.mT + q_pe @ k_pe.mT) / (dim + pe_dim) ** 0.5).softmax(-1) @ kv
    actual = kernels.mla_decode(*(each.to(device) for each in inputs)).cpu()
    assert (actual - expected).norm() / expected.norm() < 2 * torch.finfo(torch.float16).eps


def test_refuses_a_cache_of_another_width():
    q, q_pe, kv, k_pe = (torch.zeros(1, 4, width).half() for width in (32, 8, 32, 16))
    with pytest.raises(tilec.ArgumentError, match="`k_pe` must have shape"):
        kernels.mla_decode(q, q_pe, kv, k_pe)


@pytest.mark.parametrize("hidden", [slice(0, 200), slice(None)], ids=["whole splits", "all"])
def test_scores_of_minus_infinity(device, hidden):
    torch.manual_seed(0)
    inputs = [torch.randn(1, rows, width).half() for rows in (12, 300) for width in (64, 16)]
    inputs[1][..., 0], inputs[3][:, hidden, 0] = 1, -torch.inf
    q, q_pe, kv, k_pe = (each.double() for each in inputs)
    expected = F.scaled_dot_product_attention(torch.cat([q, q_pe], -1), torch.cat([kv, k_pe], -1), kv)
    actual = kernels.mla_decode(*(each.to(device) for each in inputs)).cpu()
    assert (actual - expected).norm() <= 2 * torch.finfo(torch.float16).eps * expected.norm()


def test_scores_that_keep_growing(device, monkeypatch):
    """The running maximum lags for a few steps, and then has to catch up."""
    monkeypatch.setattr(kernels.mla, "choose_tiles", lambda *_: Tiles(16, 16, 2, 128, splits=1))
    torch.manual_seed(0)
    inputs = [torch.randn(1, rows, width).half() for rows in (12, 208) for width in (64, 16)]
    inputs[1][..., 0], inputs[3][..., 0] = 4, torch.arange(208) / 4
    q, q_pe, kv, k_pe = (each.double() for each in inputs)
    expected = F.scaled_dot_product_attention(torch.cat([q, q_pe], -1), torch.cat([kv, k_pe], -1), kv)
    actual = kernels.mla_decode(*(each.to(device) for each in inputs)).cpu()
    assert (actual - expected).norm() <= 2 * torch.finfo(torch.float16).eps * expected.norm()
