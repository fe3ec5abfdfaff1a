import pytest
import torch

import tilec
from tilec import kernels

CASES = [
    ((3, 50, 7), torch.float32),
    ((5, 1000), torch.bfloat16),
    ((4096,), torch.float16),
    ((2, 40000), torch.float32),
]


@pytest.mark.parametrize(("shape", "dtype"), CASES)
def test_rms_norm(device, shape, dtype):
    x, weight = torch.randn(shape, device=device).to(dtype), torch.randn(shape[-1], device=device)
    exact = torch.nn.functional.rms_norm(x.double(), shape[-1:], weight.double(), 0.5)
    torch.testing.assert_close(kernels.rms_norm(x, weight, 0.5), exact.to(dtype))


def test_rms_norm_of_a_transpose_without_weights(device):
    x = torch.randn(64, 9, device=device).T
    torch.testing.assert_close(kernels.rms_norm(x), torch.nn.functional.rms_norm(x, [64], eps=1e-6))


@pytest.mark.parametrize(("shape", "dtype"), CASES)
def test_softmax(device, shape, dtype):
    x = (torch.randn(shape, device=device) * 4 - 300).to(dtype)
    rtol, atol = max(torch.finfo(dtype).eps, 2**-17), torch.finfo(dtype).tiny
    torch.testing.assert_close(kernels.softmax(x), x.double().softmax(-1).to(dtype), rtol=rtol, atol=atol)


@pytest.mark.parametrize("N", [7, 40000])
def test_softmax_of_infinities_and_nan(device, N):
    x = torch.randn(4, N, device=device)
    x[0, :-2], x[1], x[2, 3], x[3, 3] = -torch.inf, -torch.inf, torch.inf, torch.nan
    torch.testing.assert_close(kernels.softmax(x), x.softmax(-1), equal_nan=True)


@pytest.mark.parametrize("shape", [(0, 8), (8, 0)])
def test_empty_tensors(device, shape):
    x = torch.empty(shape, device=device)
    assert kernels.softmax(x).shape == kernels.rms_norm(x).shape == shape


def test_wrong_arguments_are_refused():
    with pytest.raises(tilec.ArgumentError, match="`x` must be float16, bfloat16 or float32, but is int64"):
        kernels.softmax(torch.arange(4))
    with pytest.raises(tilec.ArgumentError, match="at least one dimension"):
        kernels.softmax(torch.tensor(1.0))
    with pytest.raises(tilec.ArgumentError, match=r"`weight` must have shape \(4,\), but has \(3,\)"):
        kernels.rms_norm(torch.ones(2, 4), torch.ones(3))
