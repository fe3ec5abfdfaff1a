"""The families of CUDA's device functions, LLVM's intrinsics, and TileLang's scalar and vector names."""

import math

import numpy as np
import pytest
import torch
from harness import Runner, assert_equal
from test_rounding import apply, assert_same

import tilec
import tilec.language as T
from tilec.passes import pipeline
from tilec.targets.amd.lowering import to_llvm

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
special = torch.special
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -3.0, math.inf, -math.inf, math.nan]


def extern(name, dtype="float64", count=1):
    return lambda *xs: T.call_extern(dtype, name, *xs[:count])


def reals(rows=1):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-1, 1, (rows, 22)), rng.uniform(-12, 30, (rows, 28))], axis=1)
    return np.concatenate(
        [[rng.permutation(EDGES) for _ in range(rows)], x, [[1e-20, 1e-5, 0.99999, 171]] * rows], 1
    )


def gamma(x):
    values = torch.lgamma(x).exp() * torch.where((x < 0) & (x.floor() % 2 == 1), -1, 1)
    return torch.where(x == 0, 1 / x, torch.where((x < 0) & (x == x.floor()), math.nan, values))


PORTABLE = {
    "erfinv": torch.erfinv,
    "erfcinv": lambda y: -special.ndtri(y / 2) / math.sqrt(2),
    "erfcx": special.erfcx,
    "normcdf": lambda x: torch.erfc(-x / math.sqrt(2)) / 2,
    "normcdfinv": special.ndtri,
    "lgamma": torch.lgamma,
    "tgamma": gamma,
    "exp10": lambda x: 10**x,
    "rcbrt": lambda x: 1 / torch.from_numpy(np.cbrt(x.numpy())),
    "sinpi": lambda x: torch.sin(math.pi * (x - x.round())) * (1 - 2 * (x.round() % 2)),
    "cospi": lambda x: torch.sin(math.pi * (0.5 - abs(x - x.round()))) * (1 - 2 * (x.round() % 2)),
    "hypot": lambda x: torch.hypot(x, x.roll(1)),
    "rnorm3d": lambda x: 1 / torch.hypot(torch.hypot(x, x.roll(1)), x.roll(2)),
}
BESSEL = {
    **{name: getattr(special, f"bessel_{name}") for name in ("j0", "j1", "y0", "y1")},
    **{f"cyl_bessel_i{order}": getattr(special, f"modified_bessel_i{order}") for order in (0, 1)},
}


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
def test_special_functions_agree_with_torch(run, monkeypatch):
    """On AMD the simulator runs the expansion that its backend makes."""
    (step,) = (each for each in to_llvm.PIPELINE if each.name == "amd-expand-math")
    passes_for = pipeline.passes_for
    monkeypatch.setattr(pipeline, "passes_for", lambda target: (*passes_for(target), *[step] * run.is_amd))
    x, counts = torch.from_numpy(reals()[0]), {"hypot": 2, "rnorm3d": 3}
    functions = [extern(name, count=counts.get(name, 1)) for name in PORTABLE]
    results = apply(run, functions, torch.stack([x, x.roll(1), x.roll(2)]).numpy())
    for actual, (name, function) in zip(results, PORTABLE.items(), strict=True):
        np.testing.assert_allclose(actual, function(x), rtol=1e-12, err_msg=name)


def test_bessel_functions_agree_with_torch_and_are_refused_on_amd(hopper):
    x = np.linspace(0.1, 20, 32, dtype=np.float32)[None]
    functions = [*(extern(f"{name}f") for name in BESSEL), lambda x: T.call_extern("float32", "jnf", 2, x)]
    expected = [function(torch.from_numpy(x[0]).double()).numpy() for function in BESSEL.values()]
    expected.append(2 / x[0] * expected[1] - expected[0])
    np.testing.assert_allclose(apply(hopper, functions, x), expected, rtol=2e-6, atol=2e-6)
    with pytest.raises(tilec.UnsupportedError, match="gfx942 has no `j0`"):
        apply(Runner("gfx942", "cpu"), functions, x)


def second_result(name, dtype, count=1):
    def function(*xs):
        cell = T.alloc_local((1,), dtype)
        T.call_extern("void", name, *xs[:count], T.address_of(cell[0]))
        return cell[0]

    return function


def first_result(name, dtype):
    return lambda x, _: T.call_extern("float64", name, x, T.address_of(T.alloc_local((1,), dtype)[0]))


@pytest.mark.parametrize(("dtype", "f"), [("float32", "f"), ("float64", "")])
def test_functions_that_take_a_float_apart_are_exact(hopper, dtype, f):
    x, y = operands = reals(2).astype(dtype)
    x[-4:], y[-4:] = [np.finfo(dtype).smallest_subnormal * 3, 2.5, 7.5, -3.5], 1
    is_ordinary, has_remainder = np.isfinite(x) & (x != 0), np.isfinite(x) & (y != 0)
    remainder = np.where(
        has_remainder, np.vectorize(math.remainder)(*np.where(has_remainder, operands, 1)), np.nan
    )
    cases = {
        first_result(f"frexp{f}", "int32"): np.frexp(x)[0],
        second_result(f"frexp{f}", "int32"): np.frexp(x)[1] * is_ordinary,
        first_result(f"modf{f}", dtype): np.modf(x)[0],
        second_result(f"modf{f}", dtype): np.modf(x)[1],
        extern(f"logb{f}"): np.where(is_ordinary, np.frexp(x)[1] - 1, np.log2(abs(x))),
        extern(f"remainder{f}", count=2): remainder,
        extern(f"fdim{f}", count=2): np.where(x <= y, 0, x - y),
        lambda x, y: T.clamp_symmetric(x, 2.0): np.clip(x, -2, 2),
    }
    *results, quotient = apply(hopper, [*cases, second_result(f"remquo{f}", "int32", 2)], operands)
    for row, expected in enumerate(cases.values()):
        assert_same(results[row], expected, f"row {row}")
    assert quotient[-3:].tolist() == [2, 0, -4]


def by_lanes(dtype, function):
    def meaning(*words):
        lanes = function(*(np.ascontiguousarray(each).view(dtype).astype(np.int64) for each in words[:2]))
        return lanes.astype(dtype).view(np.uint32)

    return meaning


def nth_bit(mask):
    return [*(bit for bit in range(3, 32) if mask >> bit & 1), 2**32 - 1, 2**32 - 1][1]


WORDS = {
    extern("__vadd4", "uint32", 2): by_lanes("u1", np.add),
    extern("__vsubus2", "uint32", 2): by_lanes("u2", lambda x, y: np.maximum(x - y, 0)),
    extern("__vaddss4", "uint32", 2): by_lanes("i1", lambda x, y: np.clip(x + y, -128, 127)),
    extern("__vabsss4", "uint32"): by_lanes("i1", lambda x, y: np.minimum(abs(x), 127)),
    extern("__vavgs2", "uint32", 2): by_lanes("i2", lambda x, y: np.sign(x + y) * ((abs(x + y) + 1) // 2)),
    extern("__vhaddu4", "uint32", 2): by_lanes("u1", lambda x, y: (x + y) // 2),
    extern("__vcmpgts4", "uint32", 2): by_lanes("i1", lambda x, y: (x > y) * -1),
    extern("__vsetleu2", "uint32", 2): by_lanes("u2", np.less_equal),
    extern("__vimax_s16x2_relu", "uint32", 2): by_lanes("i2", lambda x, y: np.maximum(np.maximum(x, y), 0)),
    extern("__hadd", "uint32", 2): by_lanes("i4", lambda x, y: (x + y) // 2),
    extern("__urhadd", "uint32", 2): by_lanes("u4", lambda x, y: (x + y + 1) // 2),
    extern("__nv_bswap32", "uint32"): lambda x, y: x.byteswap(),
    extern("__vsadu4", "uint32", 2): lambda x, y: (
        abs(x.view("u1") - y.view("u1").astype(int)).reshape(-1, 4).sum(1)
    ),
    lambda x, y: T.call_extern("uint32", "__fns", x, 3, 2): lambda x, y: [*map(nth_bit, x.tolist())],
    lambda x, y: T.call_llvm_pure_intrin("uint32", "llvm.fshl.i32", x, y, 8): lambda x, y: x << 8 | y >> 24,
    lambda x, y: T.call_llvm_intrin("uint32", "llvm.smin", x, y): by_lanes("i4", np.minimum),
    lambda x, y: T.call_llvm_intrin("uint32", "llvm.cttz.i32", x, False): lambda x, y: np.bitwise_count(
        ~x & x - 1
    ),
    lambda x, y: T.call_intrin("uint32", "tirx.bitwise_and", x, y): np.bitwise_and,
    lambda x, y: T.q_multiply_shift(T.int32(x), 3, 4, -1): by_lanes("i4", lambda x, y: x * 3 + 16 >> 5),
    lambda x, y: T.Max(a=T.Mod(x, 7), b=T.EQ(x, y), span=None): lambda x, y: np.maximum(x % 7, x == y),
    lambda x, y: T.extract_lane(T.Shuffle([T.uint32x2(x, y), T.Ramp(x, 2, 4)], [1, 5]), 1): lambda x, y: (
        x + 6
    ),
    lambda x, y: T.vectorhigh("uint32x2", T.vectorcombine("uint32x4", T.broadcast(x, 2), T.uint32x2(y, x)))[
        0
    ]: (lambda x, y: y),
}


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
def test_functions_of_words_follow_their_definitions(run):
    operands = np.random.default_rng(0).integers(0, 2**32, (2, 64), np.uint32)
    operands[:, :4] = [0, 0x80808080, 0x7FFF8000, 16], [0, 0x7F7F7F7F, 0xFFFFFFFF, 16]
    for row, (actual, meaning) in enumerate(
        zip(apply(run, WORDS, operands, "uint32"), WORDS.values(), strict=True)
    ):
        np.testing.assert_array_equal(actual, meaning(*operands), f"row {row}")


def test_functions_of_halves_keep_cudas_rules_for_nan(hopper):
    def of_pairs(name, dtype="float16x2", count=2):
        return lambda x, y: T.call_extern(
            dtype, name, *[T.float16x2(y, x), T.float16x2(x, y), T.float16x2(-1)][:count]
        )

    x, y = operands = reals(2).astype(np.float16)
    has_nan = np.isnan(x) | np.isnan(y)
    cases = {
        extern("__hne", count=2): (x != y) & ~has_nan,
        extern("__hgeu", count=2): (x >= y) | has_nan,
        extern("__hmax_nan", count=2): np.maximum(x, y),
        extern("__hadd_sat", count=2): np.clip(np.nan_to_num(x + y), 0, 1),
        extern("__hisinf"): np.isinf(x) * np.where(x < 0, -1, 1),
        of_pairs("__hlt2_mask", "uint32"): (y < x) * 0xFFFF + (x < y) * 0xFFFF0000,
        lambda x, y: of_pairs("__hfma2_relu", count=3)(x, y)[1]: np.maximum(
            x.astype(float) * y - 1, 0
        ).astype("f2"),
    }
    np.testing.assert_array_equal(apply(hopper, cases, operands), np.array([*cases.values()], np.float64))


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
def test_atomics_reductions_and_the_clock(run):
    @T.prim_func
    def main(X: T.Tensor((64,), "int32"), Cells: T.Tensor((4,), "int32"), Out: T.Tensor((5, 64), "int32")):
        with T.Kernel(1, threads=64):
            i, start = T.get_thread_binding(), T.call_extern("int64", "clock64")
            Out[0, i] = T.call_extern("int32", "atomicCAS", T.address_of(Cells[0]), 7, 100) == 7
            T.call_extern("int32", "atomicCAS", T.address_of(Cells[1]), 8, i)
            T.call_extern("uint32", "atomicInc", T.address_of(Cells[2]), 9)
            T.call_extern("uint32", "atomicDec_system", T.address_of(Cells[3]), 9)
            Out[1, i] = T.call_extern("int32", "__reduce_min_sync", 0xFFFFFFFF, X[i])
            Out[2, i] = T.call_extern("int32", "__match_any_sync", 0xFFFFFFFF, i // 8 % 2)
            if i % 4 == 1:
                Out[3, i] = T.call_extern("int32", "__reduce_add_sync", 0x22222222, X[i])
            Out[4, i] = T.call_extern("int64", "clock64") > start

    x = torch.randint(-99, 99, (64,), dtype=torch.int32)
    cells, out = torch.full((4,), 7, dtype=torch.int32), torch.zeros(5, 64, dtype=torch.int32)
    kernel = run.like_serial_reading(main, x, cells, out) if run.device == "cpu" else run(main, x, cells, out)
    assert cells.tolist() == [100, 7, (7 + 64) % 10, (7 - 64) % 10] and out[0].sum() == 1 and out[4].all()
    assert_equal(out[1], x.view(2, 32).amin(1).repeat_interleave(32))
    assert out[2].tolist() == ([0x00FF00FF] * 8 + [~0x00FF00FF] * 8) * 4
    assert_equal(out[3, 1::4], x[1::4].view(2, 8).sum(1).repeat_interleave(8))
    assert run.is_amd or ("redux.sync" in kernel.asm["ptx"] and kernel.asm["cubin"])


def test_dp4a_is_one_instruction_and_a_ramp_indexes_lanes(hopper):
    @T.prim_func
    def main(A: T.Tensor((512,), "int8"), B: T.Tensor((512,), "uint8"), Out: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            i, total = T.get_thread_binding(), T.alloc_local((1,), "int32")
            a, b = T.alloc_local((16,), "int8"), T.alloc_local((16,), "uint8")
            for k in T.vectorized(16):
                a[k] = A[i * 16 + k]
            b[T.Ramp(0, 1, 16)] = B[T.Ramp(i * 16, 1, 16)]
            total[0] = 5
            for k in T.serial(4):
                T.dp4a(a[k * 4], b[k * 4], total[0])
            Out[i] = total[0]

    a, b = (
        torch.randint(-128, 128, (512,), dtype=torch.int8),
        torch.randint(0, 256, (512,), dtype=torch.uint8),
    )
    kernel = hopper(main, a, b, out := torch.zeros(32, dtype=torch.int32))
    assert_equal(out, (a.int() * b).view(32, 16).sum(1) + 5)
    assert kernel.asm["ptx"].count("dp4a.s32.u32") == 4


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: T.float16x2(x, x, x), "has 2 lanes, but got 3"),
        (lambda x: T.extract_lane(T.Broadcast(x, 2), 2), "no lane 2 among 2"),
        (lambda x: T.Ramp(0, 1, 3), "a power of two of lanes"),
        (lambda x: T.call_extern("uint8", "__nv_cvt_float_to_fp8", x, 1, 2), "takes __NV_E4M3 or __NV_E5M2"),
        (lambda x: T.call_extern("float32", "__hadd2", T.float16(x), T.float16(x)), "takes float16x2 or"),
        (lambda x: T.call_llvm_intrin("float32", "llvm.memcpy", x), "`llvm.memcpy` is not supported"),
        (lambda x: T.call_intrin("float32", "tl.nothing", x), "there is no T.nothing"),
    ],
)
def test_a_wrong_call_is_refused(hopper, function, message):
    with pytest.raises(tilec.CompileError, match=message):
        apply(hopper, [function], np.ones((1, 32), np.float32))
