"""The simulator usually computes `math` ops with NumPy. Here it runs what AMD's backend makes of them."""

import itertools
import math

import numpy as np
import pytest
import torch
from harness import Runner, count

import tilec.language as T
from tilec.passes import pipeline
from tilec.targets.amd.lowering import to_llvm

EDGES = [0.0, 1.0, 0.5, 2.0, 3.0, math.inf, math.nan]
BOTH = ["expm1", "log1p", "cbrt", "atan", "asin", "acos", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]
BOTH += ["sin", "cos", "tan", "erf", "erfc"]
CASES = [
    *((name, "float32", 1) for name in BOTH),
    *((name, "float64", 8) for name in [*BOTH, "exp", "exp2", "log", "log2", "log10"]),
]
#: Of all f64 values, it is the nearest to a multiple of a right angle.
HARDEST_ANGLE = math.ldexp(6381956970095103, 797)


@pytest.fixture(autouse=True)
def expanded_early(monkeypatch):
    (step,) = (each for each in to_llvm.PIPELINE if each.name == "amd-expand-math")
    passes_for = pipeline.passes_for
    monkeypatch.setattr(pipeline, "passes_for", lambda target: (*passes_for(target), step))


def elementwise(function, size, dtype):
    @T.prim_func
    def expanded(X: T.Tensor((size,), dtype), Y: T.Tensor((size,), dtype), Z: T.Tensor((size,), dtype)):
        with T.Kernel(T.ceildiv(size, 1024), threads=1024) as block:
            at = block * 1024 + T.get_thread_binding()
            Z[at] = function(X[at], Y[at])

    return expanded


def samples(dtype):
    """Every binade, the stretches where results are ordinary, and the neighbours of 1 and of right angles."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    binades = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, 1024)
    near = [1 + sign * 2.0 ** -np.arange(1, 53) for sign in (-1, 1)]
    parts = [
        EDGES,
        [info.max, min(HARDEST_ANGLE, float(info.max))],
        binades,
        *near,
        np.arange(64) * math.pi / 2,
        *(rng.uniform(0, end, 512) for end in (1, 12, 28, 760)),
    ]
    magnitudes = np.concatenate(parts).astype(dtype)
    return np.concatenate([magnitudes, -magnitudes])


def check(name, function, reference, x, y, ulps):
    z = np.zeros_like(x)
    kernel = Runner("gfx942", "cpu")(
        elementwise(function, len(x), x.dtype.name), *map(torch.from_numpy, (x, y, z))
    )
    assert not count(kernel, f"math.{name} ")
    with np.errstate(all="ignore"):
        expected = reference(x.astype(np.longdouble), y.astype(np.longdouble)).astype(x.dtype)
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(z), is_nan)
    np.testing.assert_array_equal(np.signbit(z[~is_nan]), np.signbit(expected[~is_nan]))
    np.testing.assert_array_equal(np.isinf(z), np.isinf(expected))
    np.testing.assert_array_max_ulp(z[np.isfinite(z)], expected[np.isfinite(z)], ulps)


@pytest.mark.parametrize(("name", "dtype", "ulps"), CASES)
def test_functions_of_one_argument(name, dtype, ulps):
    reference = getattr(np, name, None) or np.vectorize(getattr(math, name))
    x = samples(dtype)
    check(name, lambda x, _: getattr(T, name)(x), lambda x, _: reference(x), x, x, ulps)


@pytest.mark.parametrize("name", ["pow", "atan2"])
@pytest.mark.parametrize(("dtype", "ulps"), [("float32", 1), ("float64", 8)])
def test_functions_of_two_arguments(name, dtype, ulps):
    edges = np.array([*itertools.product([*EDGES, *(-each for each in EDGES)], repeat=2)], dtype)
    x = samples(dtype)
    y = np.random.default_rng(1).permutation(x)
    x, y = np.concatenate([edges[:, 0], x, x]), np.concatenate([edges[:, 1], y, y.round()])
    check({"pow": "powf"}.get(name, name), getattr(T, name), getattr(np, name), x, y, ulps)


def test_powers_whose_exponent_magnifies_the_logarithms_error():
    rng = np.random.default_rng(2)
    x = np.concatenate([rng.uniform(0.5, 2, 4096), 1 + rng.uniform(-1, 1, 1024) * 2.0**-30])
    y = rng.uniform(-745, 709, len(x)) / np.log(x)
    check("powf", T.pow, np.pow, x, y, 8)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_remainders_are_exact_and_assemble(dtype):
    x, y = torch.randn(2, 1024, generator=torch.Generator().manual_seed(0)).to(getattr(torch, dtype))
    x, z = x * 100, torch.zeros_like(x)
    kernel = Runner("gfx942", "cpu")(elementwise(T.fmod, 1024, dtype), x, y, z)
    assert torch.equal(z, torch.fmod(x.double(), y.double()).to(z.dtype)) and kernel.asm["hsaco"]
