import ml_dtypes
import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec import blockscaled


def block_of(*values, size=32):
    return np.array([*values, *[0] * (size - len(values))], np.float32)


@pytest.mark.parametrize(
    ("format", "given", "scale", "elements"),
    [
        ("mxfp8", (1, -0.53125, 0.59375), 2.0**-8, (256, -128, 160)),
        ("mxfp8", (1.99, 1), 2.0**-8, (448, 256)),
        ("mxfp8", (2.0**-130,), 2.0**-127, (0.125,)),
        ("mxfp8", (0,), 2.0**-127, (0,)),
        ("mxfp8_e5m2", (3 * 2.0**126, 2.0**96), 2.0**112, (49152, 2.0**-16)),
        ("mxfp4", (-15.9, 5, 7, 0.5, 0.6), 2, (-6, 2, 4, 0, 0.5)),
        ("nvfp4", (10, -2.4, 0.8), 1.625, (6, -1.5, 0.5)),
        ("nvfp4", (1e6, 448), 448, (6, 1)),
        ("nvfp4", (1e-5,), 0, (0,)),
    ],
)
def test_scales_and_elements_worked_by_hand(format, given, scale, elements):
    size = blockscaled.FORMATS[format].block
    codes, scales = blockscaled.quantize(block_of(*given, size=size), format)
    found = blockscaled.unpack_fp4(codes) if "fp4" in format else codes.astype(np.float32)
    assert scales.astype(np.float64).tolist() == [scale]
    np.testing.assert_array_equal(found, block_of(*elements, size=size))
    np.testing.assert_array_equal(blockscaled.dequantize(codes, scales), found * np.float32(scale))


@pytest.mark.parametrize("format", blockscaled.FORMATS)
@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_a_special_value_makes_its_block_nan(format, special):
    size = blockscaled.FORMATS[format].block
    given = np.concatenate([block_of(1, special, size=size), block_of(6, size=size)])
    result = blockscaled.dequantize(*blockscaled.quantize(given, format))
    np.testing.assert_array_equal(result, [np.nan] * size + [*given[size:]])


@pytest.mark.parametrize("format", blockscaled.FORMATS)
def test_torch_and_numpy_agree_on_strided_and_ragged_values(format, device):
    given = torch.randn(70, 3, 2, generator=torch.Generator().manual_seed(0)).bfloat16().permute(2, 1, 0)
    from_torch = blockscaled.quantize(given.to(device), format)
    from_numpy = blockscaled.quantize(given.float().numpy().astype(ml_dtypes.bfloat16), format)
    element, scale, block = blockscaled.FORMATS[format]
    assert [each.dtype for each in from_torch] == [element.as_torch(), scale.as_torch()]
    assert from_torch[1].shape == (2, 3, tilec.cdiv(70, block)) and from_torch[1].device.type == device
    result = blockscaled.dequantize(*from_torch).cpu()
    np.testing.assert_array_equal(result.numpy(), blockscaled.dequantize(*from_numpy))
    assert (result - given).abs().max() <= given.abs().max() / 4


def test_a_tensor_scale_brings_nvfp4_into_range():
    given = block_of(6, -3, 0.5, size=16) * np.float32(448 * 2.0**40)
    factor = blockscaled.nvfp4_tensor_scale(given)
    assert factor == 2.0**40 and blockscaled.nvfp4_tensor_scale(0 * given) == 1
    result = blockscaled.dequantize(*blockscaled.quantize(given, "nvfp4", factor), factor)
    np.testing.assert_array_equal(result, given)


def test_the_first_of_a_pair_is_in_the_low_bits():
    assert blockscaled.pack_fp4(np.array([0.5, -6, 100, -0.0])).tolist() == [0xF1, 0x87]
    assert blockscaled.unpack_fp4(np.array([0xF1], np.uint8).view(np.int8)).tolist() == [0.5, -6]


def test_each_scale_is_at_the_byte_where_the_hardware_reads_it():
    scales = np.random.default_rng(0).integers(1, 256, (2, 130, 9), np.uint8)
    expected = np.zeros((2, 2, 3, 512), np.uint8)
    for (batch, m, s), code in np.ndenumerate(scales):
        expected[batch, m // 128, s // 4, 16 * (m % 32) + 4 * (m % 128 // 32) + s % 4] = code
    chunks = blockscaled.to_chunks(scales)
    np.testing.assert_array_equal(chunks, expected.reshape(2, 256, 12))
    np.testing.assert_array_equal(blockscaled.from_chunks(chunks, 130, 9), scales)


def test_a_kernel_indexes_a_batch_of_chunks_with_dynamic_rows(device):
    rows = T.dynamic("rows")

    @T.prim_func
    def main(
        Chunks: T.Tensor((2, *blockscaled.chunked_shape(rows, 5)), "uint8"),
        Out: T.Tensor((2, rows, 5), "uint8"),
    ):
        with T.Kernel(2, rows) as (batch, row):
            T.annotate_layout({Chunks: blockscaled.chunk_layout(Chunks)})
            for block in T.Parallel(5):
                Out[batch, row, block] = Chunks[batch, row, block]

    scales = torch.randint(256, (2, 130, 5), dtype=torch.uint8, device=device)
    result = torch.zeros_like(scales)
    tilec.compile(main)(blockscaled.to_chunks(scales), result)
    assert torch.equal(result, scales)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: blockscaled.quantize(np.ones(32), "fp4"), "the formats are mxfp8, "),
        (lambda: blockscaled.quantize(np.ones(32), "nvfp4", 0), "must be positive"),
        (lambda: blockscaled.quantize(np.ones(33), "mxfp4"), "rows of even length"),
        (lambda: blockscaled.quantize([1.0], "mxfp8"), "a NumPy array, not list"),
        (lambda: blockscaled.dequantize(np.ones(32), np.ones(1)), "no format has elements of float64"),
        (
            lambda: blockscaled.dequantize(np.ones(16, np.uint8), np.ones(1, ml_dtypes.float8_e4m3fn)),
            r"need scales of shape \(2,\)",
        ),
        (lambda: blockscaled.to_chunks(np.ones(4, np.uint8)), "rank of at least 2"),
        (lambda: blockscaled.from_chunks(np.ones((100, 4), np.uint8), 100, 4), r"have shape \(128, 4\)"),
    ],
)
def test_wrong_arguments_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
