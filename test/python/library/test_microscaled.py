import pytest
import torch

import tilec
from tilec import blockscaled, kernels


def operand(rows, K, format, device):
    """Returns the elements, their chunked scales, and the values that they stand for."""
    values = torch.randn(rows, K, generator=torch.Generator().manual_seed(rows)).to(device)
    elements, scales = blockscaled.quantize(values, format)
    return elements, blockscaled.to_chunks(scales), blockscaled.dequantize(elements, scales).double()


@pytest.mark.parametrize(("a_format", "b_format"), [("mxfp8", "mxfp4"), ("nvfp4", "nvfp4")])
def test_product_of_any_size(a_format, b_format, device):
    (a, scale_a, left), (b, scale_b, right) = (
        operand(130, 170, a_format, device),
        operand(20, 170, b_format, device),
    )
    c = kernels.microscaled_matmul(a, b, scale_a, scale_b, factor=0.5, out_dtype=torch.float32)
    torch.testing.assert_close(c, (left @ right.T / 2).float(), rtol=1e-5, atol=1e-4)


def test_the_operator_knows_its_result_without_running():
    a, scale_a, _ = operand(3, 64, "mxfp8", "cpu")
    b, scale_b, _ = operand(5, 64, "mxfp8", "cpu")
    kernels.microscaled_matmul  # noqa: B018 (this registers it)
    c = torch.ops.tilec.microscaled_matmul(
        *(each.to("meta") for each in (a, b, scale_a, scale_b)), 1.0, torch.float16
    )
    assert (c.shape, c.dtype) == ((3, 5), torch.float16)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, scales: (a.half(), a, scales, scales), "`a` must be float8_e4m3fn, "),
        (lambda a, scales: (a[0], a, scales, scales), "`a` must be a matrix"),
        (lambda a, scales: (a, a[:, :32], scales, scales), "their rows have 64 and 32 elements"),
        (lambda a, scales: (a, a, scales, scales.view(a.dtype)), "`scale_b` must be float8_e8m0fnu, but"),
        (lambda a, scales: (a, a, scales[:3, :2], scales), r"`scale_a` must have shape \(128, 4\)"),
        (lambda a, scales: (a, a, scales, scales, 1.0, torch.int8), "`out_dtype` must be"),
    ],
)
def test_wrong_arguments_are_refused(change, message, device):
    with pytest.raises(tilec.ArgumentError, match=message):
        kernels.microscaled_matmul(*change(*operand(3, 64, "mxfp8", device)[:2]))
