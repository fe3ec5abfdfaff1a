"""Conversions round once, to nearest even, and keep special values, in scalar and in vector form."""

import ml_dtypes
import numpy as np
import pytest
import torch
from harness import assert_equal, count

import tilec
import tilec.language as T

SMALL = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def bits_type(name):
    return f"int{max(T.dtype(name).bits, 8)}"


def converted(run, values, target, step=1):
    """Passes arrays as integers, since PyTorch lacks some types. A `step` of 2 prevents vectors."""
    source, size = values.dtype.name, len(values)

    @T.prim_func
    def program(X: T.Tensor((size, step), bits_type(source)), Y: T.Tensor((size, step), bits_type(target))):
        with T.Kernel(T.ceildiv(size, 8192), threads=1024) as bx:
            for i in T.Parallel(8192):
                value = T.cast(T.reinterpret(X[bx * 8192 + i, 0], source), target)
                Y[bx * 8192 + i, 0] = T.reinterpret(value, bits_type(target))

    x = torch.from_numpy(values.view(bits_type(source))).view(-1, 1).repeat(1, step)
    y = torch.zeros(size, step, dtype=getattr(torch, bits_type(target)))
    run(program, x, y)
    return y[:, 0].contiguous().numpy().view(numpy_type(target))


def every_pattern(name):
    return np.arange(2 ** T.dtype(name).bits).astype(f"u{bits_type(name)}").view(numpy_type(name))


def expected(values, target):
    """As ml_dtypes converts, except that floats of 8 bits saturate."""
    with np.errstate(all="ignore"):
        wide = values.astype(np.float32)
        if T.dtype(target).bits == 8:
            largest = float(ml_dtypes.finfo(numpy_type(target)).max)
            wide = np.clip(wide, -largest, largest)
        return wide.astype(numpy_type(target))


def assert_same_bits(actual, wanted):
    """Any NaN equals any other."""
    is_nan = np.isnan(wanted.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(actual.astype(np.float32)), is_nan)
    np.testing.assert_array_equal(
        *(each.view(bits_type(each.dtype.name))[~is_nan] for each in (actual, wanted))
    )


@pytest.mark.parametrize("source", [*SMALL, "float8_e8m0fnu"])
@pytest.mark.parametrize("result", ["float32", "float16", "bfloat16"])
@pytest.mark.sweep(targets=4)
def test_every_8_bit_pattern(run, source, result):
    values = every_pattern(source)
    assert_same_bits(converted(run, values, result), expected(values, result))


@pytest.mark.parametrize("source", ["float16", "bfloat16"])
@pytest.mark.parametrize("result", [*SMALL, "float16", "bfloat16", "float32"])
@pytest.mark.sweep(targets=4)
def test_every_16_bit_pattern(run, source, result):
    values = every_pattern(source)
    assert_same_bits(converted(run, values, result), expected(values, result))


@pytest.mark.parametrize("result", [*SMALL, "float16", "bfloat16"])
@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.sweep(targets=4)
def test_float32_at_and_around_every_tie(run, result, step):
    with np.errstate(invalid="ignore"):
        points = np.unique(every_pattern(result).astype(np.float64))
    points = points[np.isfinite(points)]
    ties = ((points[1:] + points[:-1]) / 2).astype(np.float32)[:: 1 if T.dtype(result).bits == 8 else 31]
    nans = np.array([0x7FFFFFFF, 0xFF800001, 0x7F800000], np.uint32).view(np.float32)
    values = np.concatenate(
        [ties, np.nextafter(ties, np.float32(np.inf)), np.nextafter(ties, np.float32(-np.inf)), nans]
    )
    assert_same_bits(converted(run, values, result, step), expected(values, result))


@pytest.mark.parametrize(
    ("source", "value", "result", "wanted"),
    [
        ("int32", 259, "bfloat16", 260),
        ("int32", 2**24 + 2**16 + 1, "bfloat16", 2**24 + 2**17),
        ("int64", 2**60 + 2**52 + 1, "bfloat16", 2**60 + 2**53),
        ("float64", 1.0625 + 2**-40, "float8_e4m3fn", 1.125),
        ("float64", 1 + 2**-8 + 2**-40, "bfloat16", 1 + 2**-7),
        ("float64", 1 + 2**-11 + 2**-40, "float16", 1 + 2**-10),
        ("uint32", 2**32 - 1, "float32", 2**32),
        ("float32", -2.9, "int32", -2),
        ("uint8", 200, "int32", 200),
    ],
)
@pytest.mark.sweep(targets=4)
def test_rounds_once(run, source, value, result, wanted):
    assert float(converted(run, np.array([value], source), result)[0]) == wanted


def test_scales_round_up_to_a_power_of_two(run):
    values = np.array([0, 2.0**-127, 1.5 * 2.0**-127, 1, 1.0001, -3, 3e38, np.inf, np.nan], np.float32)
    assert converted(run, values, "float8_e8m0fnu").view(np.uint8).tolist() == [
        0,
        0,
        1,
        127,
        128,
        129,
        254,
        254,
        255,
    ]


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4 & 15], -1).flatten(-2)


def test_every_4_bit_float(run):
    @T.prim_func
    def program(
        Codes: T.Tensor((8,), "uint8"),
        Wide: T.Tensor((16,)),
        X: T.Tensor((512,)),
        Y: T.Tensor((256,), "uint8"),
    ):
        with T.Kernel(1, threads=128):
            T.copy(T.view(Codes, (16,), "float4_e2m1fn"), Wide)
            T.copy(X, T.view(Y, (512,), "float4_e2m1fn"))

    codes = torch.arange(0, 16, 2, dtype=torch.uint8) * 17 + 16
    wide, x, y = torch.zeros(16), torch.arange(-256, 256) / 32, torch.zeros(256, dtype=torch.uint8)
    run(program, codes, wide, x, y)
    values = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert wide.numpy().tobytes() == values.tobytes()
    assert nibbles(y).tolist() == x.numpy().astype(ml_dtypes.float4_e2m1fn).view(np.uint8).tolist()


@pytest.mark.parametrize("scope", ["shared", "fragment"])
@pytest.mark.parametrize(
    ("source", "start", "size"), [(0, 0, 128), (1, 0, 128), (0, 3, 128), (5, 7, 33), (0, 0, 2048)]
)
@pytest.mark.sweep(targets=4)
def test_packed_values_keep_their_neighbours(run, scope, source, start, size):
    @T.prim_func
    def program(X: T.Tensor((2080,), "uint4"), Y: T.Tensor((2080,), "uint4")):
        with T.Kernel(1, threads=128):
            staged = (T.alloc_shared if scope == "shared" else T.alloc_fragment)((size,), "uint4")
            T.copy(X[source], staged)
            T.copy(staged, Y[start])

    x, y = torch.randint(256, (2, 1040), dtype=torch.uint8)
    wanted = nibbles(y)
    wanted[start : start + size] = nibbles(x)[source : source + size]
    kernel = run(program, x, y)
    assert_equal(nibbles(y), wanted)
    assert size != 2048 or count(kernel, "atomicrmw") == 0


def test_local_buffer_viewed_with_other_widths(run):
    @T.prim_func
    def program(X: T.Tensor((32, 8), "int16"), Y: T.Tensor((32, 4), "int32")):
        with T.Kernel(1, threads=32):
            tx, own = T.get_thread_binding(), T.alloc_local((8,), "int16")
            T.copy(X[tx, :], own)
            T.view(own, (16,), "int8")[3] = T.view(own, (16,), "int8")[8]
            T.copy(T.view(own, (4,), "int32"), Y[tx, :])

    x, y = torch.randint(-(2**15), 2**15, (32, 8), dtype=torch.int16), torch.zeros(32, 4, dtype=torch.int32)
    run(program, x, y)
    x.view(torch.int8)[:, 3] = x.view(torch.int8)[:, 8]
    assert_equal(y, x.view(torch.int32))


FUNCTIONS = [
    "exp",
    "exp2",
    "log",
    "log2",
    "log1p",
    "sqrt",
    "rsqrt",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
    "atan",
]
FUNCTIONS += ["floor", "ceil", "round", "trunc", "abs"]


@pytest.mark.parametrize(
    ("dtype", "is_fast"), [("float32", False), ("float32", True), ("float64", False), ("float16", False)]
)
def test_math_functions(run, dtype, is_fast):
    @T.prim_func
    def program(X: T.Tensor((64,), dtype), Y: T.Tensor((len(FUNCTIONS), 64), dtype)):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(64):
                for row, name in enumerate(FUNCTIONS):
                    Y[row, i] = getattr(T, name)(X[i])

    x = torch.linspace(0.1, 3.1, 64).to(T.dtype(dtype).as_torch())
    y = torch.zeros(len(FUNCTIONS), 64, dtype=x.dtype)
    kernel = run(program, x, y, pass_configs={tilec.PassConfigKey.TL_ENABLE_FAST_MATH: is_fast})
    wanted = torch.stack([getattr(torch, name)(x.double()) for name in FUNCTIONS]).to(x.dtype)
    # PTX promises a relative error of 2**-11 for `tanh.approx`, which is the least exact.
    torch.testing.assert_close(y, wanted, **({"rtol": 2**-11, "atol": 1e-6} if is_fast else {}))
    approximation = "llvm.amdgcn.exp2" if run.is_amd else "tanh.approx"
    assert (approximation in kernel.asm["llir"]) == is_fast


def test_scalar_argument_of_4_bits(run):
    @T.prim_func
    def program(Y: T.Tensor((1,), "int32"), x: T.int4):
        with T.Kernel(1, threads=1):
            Y[0] = x

    y = torch.zeros(1, dtype=torch.int32)
    assert ".u4" not in run(program, y, -3).get_kernel_source() and y.item() == -3


@pytest.mark.parametrize("dtype", ["bool", "uint4", "float4_e2m1fn", "int8", "float8_e5m2", "int16", "int64"])
@pytest.mark.sweep(targets=3)
def test_a_tile_of_any_width_can_be_swizzled(run, dtype):
    @T.prim_func
    def turn(X: T.Tensor((16, 128)), Y: T.Tensor((128, 16))):
        with T.Kernel(1, threads=128):
            tile = T.alloc_shared((16, 128), dtype)
            T.copy(X, tile)
            T.transpose(tile, Y)

    x = torch.randint(2, (16, 128), generator=torch.Generator().manual_seed(0)).float()
    run(turn, x, y := torch.zeros(128, 16))
    assert_equal(y, x.T)
