import pytest
import torch

import tilec
from tilec import kernels
from tilec.kernels.machine import Machine
from tilec.kernels.w4a16 import choose_tiles
from tilec.kernels.w4a16_program import Problem, program


def quantized(N, K, groups, dtype, has_zeros, device):
    """Packed weights, and their values as the kernel rounds them."""
    torch.manual_seed(0)
    codes = torch.randint(16, (N, K), dtype=torch.uint8, device=device)
    scales = torch.randn(N, groups, device=device).to(dtype)
    zeros = torch.randint(17, (N, groups), device=device) if has_zeros else None
    centred = codes.view(N, groups, -1).to(dtype) - (zeros[..., None] if has_zeros else 8)
    return kernels.pack_w4(codes, scales, zeros), (centred * scales[..., None]).view(N, K)


@pytest.mark.parametrize(
    ("shape", "N", "groups", "dtype", "has_zeros"),
    [
        ((1, 2304), 64, 6, torch.float16, False),
        ((2, 9, 352), 75, 11, torch.bfloat16, True),
        ((70, 100), 130, 1, torch.float16, True),
    ],
)
@pytest.mark.parametrize("target", ["sm_89", "sm_90a"], indirect=True)
def test_w4a16_matmul(machine, device, shape, N, groups, dtype, has_zeros):
    packed, weights = quantized(N, shape[-1], groups, dtype, has_zeros, device)
    x, bias = torch.randn(shape, device=device).to(dtype), torch.randn(N, device=device)
    exact = x.double() @ weights.double().T + bias
    y = kernels.w4a16_matmul(x, packed, bias)
    assert y.dtype == dtype
    atol = 2**-18 * exact.abs().max().item()
    torch.testing.assert_close(y.double(), exact, rtol=torch.finfo(dtype).eps / 2, atol=atol)


def test_every_weight_decodes_exactly(device):
    packed, weights = quantized(64, 256, 2, torch.bfloat16, False, device)
    identity = torch.eye(256, dtype=torch.bfloat16, device=device)
    assert torch.equal(kernels.w4a16_matmul(identity, packed), weights.T)
    assert kernels.w4a16_matmul(identity[:0], packed).shape == (0, 64)


def test_weights_are_decoded_in_pairs_and_stay_in_registers():
    problem = Problem(4096, 4096, "float16", 128, 4096, False, None)
    tiles = choose_tiles(16, problem, Machine("sm_90a", 132, 227 * 1024))
    kernel = tilec.compile(program(problem, tiles), target="sm_90a")
    assert "wgmma" in kernel.explain() and "passes through shared memory" not in kernel.explain()
    assert "f16x2" in kernel.asm["ptx"] and "and.b16" not in kernel.asm["ptx"]


CODES, SCALES = torch.zeros(8, 64, dtype=torch.uint8), torch.ones(8, 2).half()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.pack_w4(CODES + 16, SCALES), "`codes` must be from 0 to 15"),
        (lambda: kernels.pack_w4(CODES.float(), SCALES), "`codes` must be uint8"),
        (lambda: kernels.pack_w4(CODES, SCALES[:4]), r"must be \(N, K\) and \(N, groups\)"),
        (lambda: kernels.pack_w4(CODES[:, :32], SCALES), "a group must be a multiple of 32"),
        (lambda: kernels.pack_w4(CODES, SCALES, CODES), r"`zeros` must have shape \(8, 2\)"),
        (lambda: kernels.w4a16_matmul(SCALES, CODES), "must come from pack_w4"),
        (lambda: kernels.w4a16_matmul(SCALES, kernels.pack_w4(CODES, SCALES)), r"shape \(8, 64\)"),
        (lambda: kernels.w4a16_matmul(CODES.bfloat16(), kernels.pack_w4(CODES, SCALES)), "must be float16"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        call()
