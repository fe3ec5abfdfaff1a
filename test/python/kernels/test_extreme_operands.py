"""Operands for which LLVM or ptxas promises no result get the same one on every target."""

import math
import operator
import re

import ml_dtypes
import numpy as np
import pytest
import torch

import tilec.language as T

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)]
FLOATS = [0.0, -0.9, 2.9, -2.9, math.inf, -math.inf, math.nan]
FLOATS += [sign * 2.0**bits for sign in (1, -1) for bits in (3, 4, 7, 8, 15, 16, 31, 32, 63, 64, 100)]


def saturated(value, dtype):
    limits = ml_dtypes.iinfo(getattr(ml_dtypes, dtype, dtype))
    return 0 if math.isnan(value) else int(min(max(value, int(limits.min)), int(limits.max)))


def as_int64(values):
    return [(value + 2**63) % 2**64 - 2**63 for value in values]


@pytest.mark.parametrize("source", ["float8_e5m2", "float16", "bfloat16", "float32", "float64"])
def test_floats_saturate_to_integers(run, source):
    @T.prim_func
    def program(X: T.Tensor((len(FLOATS),), source), Y: T.Tensor((len(INTEGERS), len(FLOATS)), "int64")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(len(FLOATS)):
                for row, dtype in enumerate(INTEGERS):
                    Y[row, i] = T.cast(X[i], dtype)

    x = torch.tensor(FLOATS, dtype=torch.float64).to(getattr(torch, source))
    run(program, x, y := torch.ones(len(INTEGERS), len(FLOATS), dtype=torch.int64))
    assert y.tolist() == [as_int64(saturated(each, dtype) for each in x.tolist()) for dtype in INTEGERS]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_constants_saturate_whoever_folds_them(run, dtype):
    """The tracer folds the first row. The second is constant only once LLVM has unrolled its loop."""

    @T.prim_func
    def program(Y: T.Tensor((2, 2), "int64")):
        with T.Kernel(1, threads=1):
            Y[0, 0], Y[0, 1] = T.cast(-1e30, dtype), T.cast(T.float32(1e30), dtype)
            for i in T.serial(2):
                Y[1, i] = T.cast((2 * i - 1) * 1e30, dtype)

    kernel = run(program, y := torch.ones(2, 2, dtype=torch.int64))
    assert y.tolist() == [as_int64(saturated(each, dtype) for each in (-1e30, 1e30))] * 2
    assert "poison" not in kernel.asm["llir"]


@pytest.mark.parametrize("dtype", [each for each in INTEGERS if not each.endswith("int4")])
@pytest.mark.sweep(targets=3)
def test_long_shifts_and_division_by_zero(run, dtype):
    functions = [operator.lshift, operator.rshift, operator.floordiv, T.truncmod]
    bits = T.dtype(dtype).bits
    counts = np.array([0, 1, bits - 1, bits, bits + 1, 127, -2, 1 - 2 ** (bits - 1)]).astype(dtype)
    values = np.array([-77, 0, 5, 99]).astype(dtype)

    @T.prim_func
    def program(X: T.Tensor((4,), dtype), N: T.Tensor((8,), dtype), Y: T.Tensor((4, 4, 8), dtype)):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(4, 8):
                for row, function in enumerate(functions):
                    Y[row, i, j] = function(X[i], N[j])

    y = torch.ones(4, 4, 8, dtype=getattr(torch, dtype))
    run(program, torch.from_numpy(values), torch.from_numpy(counts), y)
    with np.errstate(divide="ignore"):
        wanted = [each(values[:, None], counts) for each in (*functions[:3], np.fmod)]
    np.testing.assert_array_equal(y.numpy(), wanted)


def test_the_lowest_int16_is_its_own_negative(run):
    @T.prim_func
    def program(X: T.Tensor((2,), "int16"), Y: T.Tensor((2, 2), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                Y[0, i], Y[1, i] = T.int16(-X[i]), T.int16(T.abs(X[i]))

    kernel = run(program, torch.tensor([-32768, 5]).short(), y := torch.ones(2, 2, dtype=torch.int32))
    assert y.tolist() == [[-32768, -5], [-32768, 5]]
    assert not re.search(r"(neg|abs)\.s16", kernel.get_kernel_source())


def test_the_lowest_int32_is_its_own_magnitude(run):
    @T.prim_func
    def program(X: T.Tensor((2,), "int32"), Y: T.Tensor((2, 2))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                Y[0, i], Y[1, i] = T.abs(X[i]) < 0, T.abs(T.cast(X[i], "int64"))

    kernel = run(program, torch.tensor([-(2**31), -5]).int(), y := torch.ones(2, 2))
    assert y.tolist() == [[1, 0], [2**31, 5]]
    assert "abs.s32" not in kernel.get_kernel_source()


def test_a_negation_is_shifted_and_then_added(run):
    @T.prim_func
    def program(X: T.Tensor((5,), "int64"), Y: T.Tensor((5,), "int32"), Z: T.Tensor((5,), "int64")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(5):
                Y[i] += -T.cast(X[i], "int32") // 4
                Z[i] = X[i] + 1

    x, y = torch.tensor([1, -1, 4, 7, 0]), torch.ones(5, dtype=torch.int32)
    kernel = run(program, x, y, x.clone())
    assert y.tolist() == [0, 1, 0, -1, 1]
    assert "shr.s32" not in kernel.get_kernel_source()


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_a_negation_survives_two_minima(run, dtype):
    @T.prim_func
    def program(X: T.Tensor((3, 3), dtype), Y: T.Tensor((2, 3), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(3):
                Y[0, i] = T.min(T.min(X[0, i], -X[1, i]), X[2, i])
                Y[1, i] = T.max(T.max(X[0, i], -X[2, i]), X[1, i])

    x = torch.tensor([[1, 2, 3], [5, -5, 0], [4, 9, -7]]).to(getattr(torch, dtype))
    kernel = run(program, x, y := x.new_ones(2, 3))
    assert y.tolist() == [[-5, 2, -7], [5, 2, 7]]
    assert not re.search(r"(min|max)\.s\d+[^;]*;$", kernel.get_kernel_source(), re.MULTILINE)


def test_a_negated_condition_is_minus_one_in_bfloat16(run):
    @T.prim_func
    def program(X: T.Tensor((64,), "float16"), Z: T.Tensor((64,), "float16"), Y: T.Tensor((64,), "bfloat16")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(64):
                Y[i] = -T.cast((X[i] < Z[i]) & (X[i] > 0), "int16")

    x, z = torch.randn(2, 64).half()
    kernel = run(program, x, z, y := torch.ones(64).bfloat16())
    assert y.tolist() == (-((x < z) & (x > 0)).int()).tolist()
    assert "cvt.rn.bf16.s32" not in kernel.get_kernel_source()


def test_every_bit_of_a_shifts_count_matters(run):
    @T.prim_func
    def program(X: T.Tensor((2, 2), "int64")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                X[0, i] <<= X[1, i]

    kernel = run(program, x := torch.tensor([[3, 3], [2**32 + 1, 1]]))
    assert x[0].tolist() == [0, 6]
    assert re.search(r"(setp\...\.|v_cmp_.._)u64", kernel.get_kernel_source())


def test_a_count_of_leading_zeros_may_pass_32(run):
    @T.prim_func
    def program(X: T.Tensor((2,), "int64"), Y: T.Tensor((2, 2), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                Y[0, i], Y[1, i] = T.int32(T.clz(X[i] | 1)) >> 5, T.int32(T.clz(X[i] & 1)) >> 5

    run(program, torch.tensor([5, 2**40]), y := torch.ones(2, 2).int())
    assert y.tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize("through", ["int32", "uint64", "float32"])
def test_a_round_integer_overflows_float16(run, through):
    @T.prim_func
    def program(X: T.Tensor((3,), "int32"), Y: T.Tensor((3,))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(3):
                Y[i] = T.cast(T.cast((X[i] & 3) << 15, through), "float16")

    kernel = run(program, torch.arange(3).int(), y := torch.ones(3))
    assert y.tolist() == [0, 2**15, math.inf]
    assert " to half" in kernel.asm["llir"]


def test_arithmetic_on_bfloat16_keeps_its_range_until_it_is_narrowed(run):
    @T.prim_func
    def program(X: T.Tensor((2,), "bfloat16"), H: T.Tensor((2,), "float16"), Y: T.Tensor((3, 2), "float16")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                x, h = T.float32(X[i]), T.float32(H[i])
                Y[0, i], Y[1, i], Y[2, i] = x / 4, x - h, T.fmod(x, h)

    x, h = torch.tensor([2.0**16, 2.0**-26]).bfloat16(), torch.tensor([2.0**15, 1]).half()
    kernel = run(program, x, h, y := h.new_ones(3, 2))
    assert y.tolist() == [[2**14, 0], [2**15, -1], [0, 0]]
    assert not re.search(r"= (fdiv|fmul|fsub|frem) [a-z ]*half", kernel.asm["llir"])


def test_the_lowest_integer_wraps_when_divided_by_minus_one(run):
    @T.prim_func
    def program(X: T.Tensor((2,), "int32"), Y: T.Tensor((3, 2), "int32"), n: T.int32):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(2):
                Y[0, i], Y[1, i], Y[2, i] = X[i] // -1 < 0, T.truncdiv(X[i], n), X[i] % n

    kernel = run(program, torch.tensor([-(2**31), -5]).int(), y := torch.ones(3, 2).int(), -1)
    assert y.tolist() == [[1, 0], [-(2**31), 5], [0, 0]]
    assert not re.search(r"icmp sgt i32 %\w+, 0", kernel.asm["llir"])


def test_a_mask_of_every_bit_survives_unrolling(run):
    @T.prim_func
    def program(Y: T.Tensor((2, 3), "int32")):
        with T.Kernel(1, threads=1):
            for i in T.serial(3):
                Y[0, i], Y[1, i] = (1 << 16 * i) - 1, 12 // i

    kernel = run(program, y := torch.ones(2, 3, dtype=torch.int32))
    assert y.tolist() == [[0, 2**16 - 1, -1], [0, 12, 6]]
    assert "poison" not in kernel.asm["llir"] and "unreachable" not in kernel.asm["llir"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_nan_takes_the_first_bound_of_a_clamp(run, dtype):
    @T.prim_func
    def program(X: T.Tensor((4,), dtype), Y: T.Tensor((2, 4), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Y[0, i], Y[1, i] = T.max(T.min(X[i], 1), 0), T.clamp(X[i], 0, 1)

    x = torch.tensor([math.nan, -2, 0.5, 2]).to(getattr(torch, dtype))
    run(program, x, y := x.new_ones(2, 4))
    assert y.tolist() == [[1, 0, 0.5, 1], [0, 0, 0.5, 1]]


def test_the_sign_of_a_square_does_not_settle_its_comparison(run):
    @T.prim_func
    def program(X: T.Tensor((3,)), Y: T.Tensor((3, 3), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(3):
                Y[0, i], Y[1, i], Y[2, i] = X[i] * X[i] >= 0, T.exp2(X[i]) > -1, -X[i] * X[i] < 1

    kernel = run(program, torch.tensor([math.nan, -2, 0]), y := torch.ones(3, 3, dtype=torch.int32))
    assert y.tolist() == [[0, 1, 1]] * 3
    assert not re.search(r"setp\.[lg][te]\.f32", kernel.get_kernel_source())


def test_a_signalling_nan_loses_and_zeros_are_ordered(run):
    @T.prim_func
    def program(X: T.Tensor((2, 4)), Y: T.Tensor((2, 4))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Y[0, i], Y[1, i] = T.max(X[0, i], X[1, i]), T.min(X[0, i], X[1, i])

    x = torch.tensor([[1.0, 0.0, 0.0, -0.0], [0.0, 2.0, -0.0, 0.0]])
    x.view(torch.int32)[[1, 0], [0, 1]] = 0x7F80_0001
    run(program, x, y := torch.ones(2, 4))
    assert y.numpy().tobytes() == np.float32([[1, 2, 0, 0], [1, 2, -0.0, -0.0]]).tobytes()


def test_minima_that_cannot_be_negative_need_no_guard(run):
    @T.prim_func
    def program(X: T.Tensor((3, 32), "int32"), Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(32):
                Y[i] = T.min(T.min(X[0, i] & 255, -X[1, i] & 255), X[2, i] & 255)

    x = torch.arange(-48, 48, dtype=torch.int32).view(3, 32) * 37
    kernel = run(program, x, y := x.new_zeros(32))
    assert y.tolist() == (torch.stack([x[0], -x[1], x[2]]) & 255).amin(0).tolist()
    assert "prmt" not in kernel.get_kernel_source()


@pytest.mark.parametrize("is_widened", [False, True])
def test_fp8_pairs_that_are_both_packed_and_widened_are_hidden_from_ptxas(hopper, is_widened):
    @T.prim_func
    def program(X: T.Tensor((1024,)), Q: T.Tensor((1024,), "float8_e4m3fn"), Errors: T.Tensor((1024,))):
        with T.Kernel(1, threads=128):
            for i in T.Parallel(1024):
                Q[i] = rounded = T.cast(X[i], "float8_e4m3fn")
                Errors[i] = X[i] - T.float32(rounded) if is_widened else 0

    x, q, errors = torch.arange(1024.0) / 4, torch.zeros(1024).to(torch.float8_e4m3fn), torch.ones(1024)
    kernel = hopper(program, x, q, errors)
    assert torch.equal(q.float(), x.to(q.dtype).float())
    assert torch.equal(errors, (x - q.float()) * is_widened)
    assert (".b16 pair" in kernel.get_kernel_source()) == is_widened
