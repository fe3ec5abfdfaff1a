import itertools
import sys

import pytest
import torch
import torch.nn.functional as F

import tilec
from tilec import kernels, targets
from tilec.kernels.compiled import compiled
from tilec.kernels.machine import Machine
from tilec.kernels.matmul_program import Problem, Tiles, program
from tilec.kernels.tiling import choose_tiles

H100 = Machine("sm_90a", 132, 227 * 1024)
PROMOTED = {"dtype": "float8_e4m3fn", "promotes": True}
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


@pytest.fixture
def randn(device):
    torch.manual_seed(0)
    return lambda *shape, dtype=torch.float32: torch.randn(shape, device=device).to(dtype)


def assert_rounded(actual, exact, summing_error=2**-18):
    """`actual` is `exact` rounded, after sums that are off by `summing_error` of the largest result."""
    rounding = torch.finfo(actual.dtype).eps / 2
    atol = summing_error * exact.abs().max().item()
    torch.testing.assert_close(actual.double(), exact, rtol=rounding, atol=atol)


def plain_problem(N, K, dtype="bfloat16", **options):
    return Problem(N, K, dtype, dtype, "bfloat16", K, K, True, **options)


@pytest.mark.parametrize(
    ("M", "N", "K", "dtype", "is_column_major"),
    [
        (1, 72, 136, torch.bfloat16, True),
        (20, 72, 264, torch.float16, False),
        (130, 104, 72, torch.bfloat16, False),
        (65, 33, 77, torch.float16, True),
    ],
)
@pytest.mark.parametrize("target", ["sm_80", "sm_90a"], indirect=True)
def test_matmul(machine, randn, M, N, K, dtype, is_column_major):
    a, b = randn(M, K, dtype=dtype), randn(N, K, dtype=dtype).T
    c = kernels.matmul(a, b if is_column_major else b.contiguous())
    assert c.dtype == dtype
    assert_rounded(c, a.double() @ b.double())


@pytest.mark.parametrize("M", [3, 40])
def test_blocks_share_a_long_sum_with_the_same_bits_in_each_call(randn, M):
    N, K = 72, 12000
    assert choose_tiles(M, plain_problem(N, K), H100).shares_k
    a, b, bias = randn(M, K, dtype=torch.bfloat16), randn(N, K, dtype=torch.bfloat16).T, randn(N)
    c = kernels.matmul(a, b, bias, "relu")
    assert_rounded(c, F.relu(a.double() @ b.double() + bias))
    assert torch.equal(kernels.matmul(a, b, bias, "relu"), c)


@pytest.mark.parametrize(
    ("activation", "reference"),
    [
        ("relu", F.relu),
        ("gelu", F.gelu),
        ("gelu_tanh", lambda x: F.gelu(x, approximate="tanh")),
        ("silu", F.silu),
    ],
)
def test_bias_and_activation(randn, activation, reference):
    a, b = randn(2, 4, 16, dtype=torch.float16), randn(16, 64, dtype=torch.float16)
    bias = randn(64, dtype=torch.float16)
    bias[:2] = torch.tensor([-200, 200])
    c = kernels.matmul(a, b, bias, activation, out_dtype=torch.float32)
    assert_rounded(c, reference(a.double() @ b.double() + bias), 2**-22)
    bias[2] = torch.nan
    assert kernels.matmul(a, b, bias, activation, out_dtype=torch.float32)[..., 2].isnan().all()


def test_operands_of_any_strides(randn):
    wide = randn(64, 96, dtype=torch.float16)
    for a, b in [
        (wide[:5, 1:33], wide[:32, 8:48]),
        (wide[:32, :5].T, wide[::2, ::3]),
        (wide[0, :32], wide[0, :1].expand(32, 32)),
    ]:
        assert_rounded(kernels.matmul(a, b), a.double() @ b.double())


@pytest.mark.parametrize(("M", "N", "K"), [(0, 8, 8), (8, 0, 8), (8, 8, 0)])
def test_empty_operands(randn, M, N, K):
    bias = randn(N, dtype=torch.float16)
    c = kernels.matmul(randn(M, K, dtype=torch.float16), randn(K, N, dtype=torch.float16), bias)
    assert torch.equal(c, bias.expand(M, N))


@pytest.mark.parametrize(("M", "is_fast"), [(9, False), (70, True)])
def test_fp8_with_scales(machine, randn, M, is_fast):
    N, K = 40, 272
    a, b = randn(M, K, dtype=E4M3), randn(K, N, dtype=E5M2)
    scale_a, scale_b = (randn(M, 1), randn()) if is_fast else (randn(1), randn(1, N))
    c = kernels.matmul(a, b, scale_a=scale_a, scale_b=scale_b, fast_accumulation=is_fast)
    assert c.dtype == torch.bfloat16
    assert_rounded(c, (a.double() * scale_a) @ (b.double() * scale_b), 2**-11)


def block_scaled_case(randn, M, N, K):
    a, b = randn(M, K, dtype=E4M3), randn(N, K, dtype=E4M3).T
    scale_a, scale_b = randn(M, tilec.cdiv(K, 128)), randn(tilec.cdiv(K, 128), tilec.cdiv(N, 128))
    whole_a = scale_a.repeat_interleave(128, 1)[:, :K]
    whole_b = scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)[:K, :N]
    return (a, b, scale_a, scale_b), (a.double() * whole_a) @ (b.double() * whole_b)


def test_block_scales(machine, randn):
    operands, exact = block_scaled_case(randn, 5, 144, 272)
    assert_rounded(kernels.block_scaled_matmul(*operands), exact, 2**-11)


def test_the_tiles_of_large_products(randn, monkeypatch):
    """Small operands are given tiles that only operands too large to simulate would get."""
    operands, exact = block_scaled_case(randn, 140, 400, 384)
    a, b = operands[:2]

    def use(tiles):
        monkeypatch.setattr(sys.modules[kernels.matmul.__module__], "choose_tiles", lambda *_: tiles)

    use(Tiles(128, 256, 128, 2, 256))
    assert_rounded(kernels.block_scaled_matmul(*operands), exact, 2**-11)
    use(Tiles(128, 224, 128, 2, 256))
    assert_rounded(kernels.matmul(a, b), a.double() @ b.double(), 2**-11)
    for tiles in Tiles(128, 224, 64, 2, 256, is_paired=True), Tiles(136, 128, 64, 2, 256, is_swapped=True):
        use(tiles)
        assert_rounded(kernels.matmul(a.bfloat16(), b.bfloat16()), a.double() @ b.double())


@pytest.mark.parametrize("options", [{}, PROMOTED, PROMOTED | {"a_scaling": "block", "b_scaling": "block"}])
def test_large_products_take_hoppers_fast_paths(options):
    problem = plain_problem(6144, 2048, **options)
    report = tilec.compile(program(problem, choose_tiles(2048, problem, H100)), target="sm_90a").explain()
    assert all(word in report for word in ("persistent", "wgmma", "TMA load", "TMA store", "spills: 0 bytes"))
    assert "serialised" not in report


@pytest.mark.parametrize("name", targets.NAMES)
def test_tiles_fit_in_each_targets_shared_memory(name):
    machine = Machine(name, 100, targets.find(name).shared_bytes)
    for M, N, K in itertools.product((1, 32, 100, 5000), (1, 5000), (1, 50000)):
        tiles = choose_tiles(M, plain_problem(N, K), machine)
        assert 2 <= tiles.stages <= machine.shared_bytes / (2 * (tiles.m + tiles.n) * tiles.k)


def test_one_kernel_serves_nearby_row_counts(randn):
    b, before = randn(24, 24, dtype=torch.float16), compiled.cache_info().currsize
    for M in (3, 5, 7):
        kernels.matmul(randn(M, 24, dtype=torch.float16), b)
    assert compiled.cache_info().currsize == before + 1


HALF, BYTE = torch.ones(8, 8).half(), torch.ones(8, 8).to(E4M3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.matmul(HALF.numpy(), HALF), "`a` must be a PyTorch tensor, not ndarray"),
        (lambda: kernels.matmul(HALF.float(), HALF), "`a` must be float16, bfloat16, .* but is float32"),
        (lambda: kernels.matmul(HALF, HALF.bfloat16()), "`b` must be float16, but is bfloat16"),
        (lambda: kernels.matmul(HALF, HALF.to("meta")), "`b` must be on cpu"),
        (lambda: kernels.matmul(HALF, HALF[:4]), r"but are \(8, 8\) and \(4, 8\)"),
        (lambda: kernels.matmul(HALF, HALF, HALF[0, :4]), r"`bias` must have shape \(8,\), but has \(4,\)"),
        (lambda: kernels.matmul(HALF, HALF, activation="tanh"), "or 'silu', but is 'tanh'"),
        (lambda: kernels.matmul(HALF, HALF, out_dtype=torch.int8), "`out_dtype` must be"),
        (
            lambda: kernels.matmul(HALF, HALF.clone().requires_grad_(), scale_a=torch.ones(1)),
            "`b` requires a gradient",
        ),
        (lambda: kernels.matmul(BYTE, BYTE, scale_a=torch.ones(8)), r"\(1,\) or \(8, 1\), but has \(8,\)"),
        (lambda: kernels.block_scaled_matmul(HALF, HALF, HALF, HALF), "`a` must be float8_e4m3fn"),
        (lambda: kernels.block_scaled_matmul(BYTE, BYTE, torch.ones(8, 1), torch.ones(2, 1)), "`scale_b`"),
    ],
)
def test_wrong_arguments_are_refused_at_the_callers_line(call, message):
    with pytest.raises(tilec.ArgumentError, match=message) as raised:
        call()
    assert raised.value.file == __file__
