import itertools
import operator
import time
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec import TensorSupplyType
from tilec.profiler import do_bench
from tilec.runtime.profiling.comparison import assert_outputs_close
from tilec.utils.tensor import torch_assert_close


def copier(dtype="float32", size=256, out_idx=1):
    @T.prim_func
    def copy(A: T.Tensor((size,), dtype), B: T.Tensor((size,), dtype)):
        with T.Kernel(size, threads=32) as i:
            B[i] = A[i]

    return tilec.compile(copy, out_idx=out_idx, execution_backend="reference")


@pytest.mark.parametrize(
    ("kind", "dtype", "values"),
    [
        (TensorSupplyType.Integer, "float16", {-2, -1, 0, 1, 2}),
        (TensorSupplyType.Auto, "float8_e4m3fn", {-2, -1, 0, 1, 2}),
        (TensorSupplyType.Auto, "uint8", {0, 1, 2}),
        (TensorSupplyType.Randn, "bool", {0, 1}),
        (TensorSupplyType.One, "int32", {1}),
        (TensorSupplyType.Zero, "bfloat16", {0}),
    ],
)
def test_whole_number_supplies(kind, dtype, values):
    (a,) = copier(dtype).get_profiler(kind).make_inputs()
    assert (a.shape, a.dtype) == ((256,), getattr(torch, dtype))
    assert set(a.float().tolist()) == values


@pytest.mark.parametrize(
    ("kind", "mean", "deviation"),
    [(TensorSupplyType.Auto, 0, 3**-0.5), (TensorSupplyType.Normal, -1, 1), (TensorSupplyType.Randn, 0, 1)],
)
def test_continuous_supplies(kind, mean, deviation):
    (a,) = copier(size=100_000).get_profiler(kind).make_inputs()
    assert (a.mean().item(), a.std().item()) == pytest.approx((mean, deviation), abs=0.03)


def test_a_dynamic_size_needs_a_value():
    profiler = copier(size=T.dynamic("n")).get_profiler()
    assert profiler.make_inputs(dynamic_symbolic_constraints={"n": 7})[0].shape == (7,)
    with pytest.raises(tilec.ArgumentError, match="`A`, which has the dynamic size or stride n"):
        profiler.run_once()


def test_assert_allclose_compares_with_the_reference():
    profiler = copier(size=8).get_profiler()
    profiler.assert_allclose(lambda a: a)
    with pytest.raises(AssertionError, match="differ in 8 of 8 elements"):
        profiler.assert_allclose(lambda a: a + 1)
    with pytest.raises(AssertionError, match="has 1 outputs, but the reference has 2"):
        profiler.assert_allclose(lambda a: (a, a))


def test_a_manual_check_gets_the_kernels_outputs_and_then_the_references(device):
    a, seen = torch.arange(8.0, device=device), []
    copier(size=8).get_profiler().manual_assert_close(torch.neg, [a], lambda *outputs: seen.extend(outputs))
    assert [each.tolist() for (each,) in seen] == [a.tolist(), (-a).tolist()]


@pytest.mark.parametrize("dtype", ["float32", "float8_e4m3fn", "int8"])
@pytest.mark.parametrize("out_idx", [1, None])
def test_assert_consistent_sees_a_result_that_varies(dtype, out_idx):
    kernel, calls = copier(dtype, 8, out_idx), itertools.count()
    profiler = kernel.get_profiler()
    profiler.assert_consistent(repeat=2)
    profiler.func = mock.Mock(wraps=kernel, signature=kernel.signature, binder=kernel.binder)
    profiler.func.side_effect = lambda a, *rest: kernel(torch.full_like(a, next(calls)), *rest)
    with pytest.raises(AssertionError, match="differ in 8 of 8 elements"):
        profiler.assert_consistent(repeat=2)


def test_assert_consistent_starts_each_run_from_the_same_tensors(device):
    @T.prim_func
    def add(A: T.Tensor((8,)), amount: T.float32):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(8):
                A[i] += amount

    profiler = tilec.compile(add).get_profiler()
    a = torch.zeros(8, device=device)
    profiler.make_inputs = lambda: [a, 1.0]
    profiler.assert_consistent(repeat=2)
    assert not a.any()


def test_a_share_of_the_elements_may_differ():
    a, b = torch.zeros(10, 10), torch.zeros(10, 10)
    b[1, 2], b[3, 4] = 1, 2
    assert torch_assert_close(a, b, max_mismatched_ratio=0.02)
    with pytest.raises(AssertionError, match=r"2 of 100 elements, and 1 may.*worst is at \(3, 4\)"):
        torch_assert_close(a, b, max_mismatched_ratio=0.01)
    with pytest.raises(AssertionError, match=r"dtype torch\.float32, but RHS has torch\.float16"):
        torch_assert_close(a, a.half())


@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
def test_no_share_may_differ_by_a_nan_or_an_infinity(special):
    a, b = torch.zeros(10, 10), torch.zeros(10, 10)
    b[3, 4] = special
    for pair in ((a, b), (b, a)):
        with pytest.raises(AssertionError, match=r"NaN or an infinity in 1 of 100 .* at \(3, 4\)"):
            torch_assert_close(*pair, max_mismatched_ratio=0.5)
    assert torch_assert_close(b, b, max_mismatched_ratio=0)


def copy_in_place(a, b):
    b.copy_(a)


def filler(count, dtype="float32", out_idx=1, value=lambda old, new: new):
    """Sets the first `count` of 128 elements."""

    @T.prim_func
    def fill(A: T.Tensor((128,), dtype), B: T.Tensor((128,), dtype)):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(count):
                B[i] = value(B[i], A[i])

    return tilec.compile(fill, out_idx=out_idx).get_profiler()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float16", 0), ("float32", torch.nan), ("int32", -1), ("uint8", 0x7A), ("bool", 1), ("float8_e5m2", 1)],
)
def test_an_unwritten_element_fails_whatever_it_should_hold(device, dtype, value):
    a = torch.full((128,), value, device=device).to(getattr(torch, dtype))
    filler(128, dtype).assert_allclose(torch.clone, [a])
    with pytest.raises(AssertionError, match=r"never writes 1 of the 128 elements of `B`.* at \(127,\)"):
        filler(127, dtype).assert_allclose(torch.clone, [a], max_mismatched_ratio=0.5)


@pytest.mark.parametrize("reference", [lambda a, b: a, copy_in_place])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_an_output_that_is_passed_in_cannot_pass_by_its_old_contents(device, reference, dtype):
    a = torch.arange(128, device=device).to(getattr(torch, dtype))
    filler(128, dtype, None).assert_allclose(reference, [a, a.clone()])
    with pytest.raises(AssertionError, match="never writes 1 of the 128"):
        filler(127, dtype, None).assert_allclose(reference, [a, a.clone()])


def test_elements_may_stay_where_the_reference_keeps_them_or_zeros_were_passed(device):
    a, b = torch.randn(2, 128, device=device)
    half = filler(64, out_idx=None)
    half.assert_allclose(lambda a, b: torch.cat([a[:64], b[64:]]), [a, b], max_mismatched_ratio=0)
    half.assert_allclose(
        lambda a, b: torch.cat([a[:64], 0 * a[64:]]), [a, 0 * b.abs()], max_mismatched_ratio=0
    )
    with pytest.raises(AssertionError, match="never writes 1 of"):
        half.assert_allclose(lambda a, b: torch.cat([a[:65], b[65:]]), [a, b])


def test_an_update_in_place_may_skip_no_element(device):
    inputs = [torch.ones(128, device=device), torch.ones(128, device=device)]
    filler(128, out_idx=None, value=operator.add).assert_allclose(torch.add, inputs)
    with pytest.raises(AssertionError, match="leaves 1 elements of `B` as they were"):
        filler(127, out_idx=None, value=operator.add).assert_allclose(torch.add, inputs)
    with pytest.raises(AssertionError, match="neither returns a result nor changes"):
        filler(127, out_idx=None, value=operator.add).assert_allclose(lambda a, b: None, inputs)


def test_a_result_may_not_depend_on_what_an_output_held(device):
    with pytest.raises(AssertionError):
        filler(128, "int32", value=T.max).assert_allclose(torch.clone, [torch.ones(128, device=device).int()])


def test_do_bench_gives_milliseconds():
    low, high = do_bench(lambda: time.sleep(0.01), _n_warmup=1, _n_repeat=3, quantiles=[0, 1])
    assert 5 < low <= high < 1000


@pytest.mark.parametrize("backend", ["event", "cupti", "cudagraph"])
def test_each_backend_sees_a_larger_job_take_longer(device, backend, caplog):
    small, large = (torch.zeros(size, device=device) for size in (2**10, 2**25))
    times = [do_bench(x.neg_, rep=10, backend=backend, return_mode="min") for x in (small, large)]
    assert 0 < 2 * times[0] < times[1]
    assert "CUPTI recorded no work" not in caplog.text


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="backend must be one of event, cupti, cudagraph"):
        do_bench(print, backend="clock")


def test_outputs_in_types_that_pytorch_cannot_convert_are_compared_by_value():
    codes = np.arange(16, dtype=np.uint8)
    values = codes.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    packed = torch.from_numpy(codes[::2] | codes[1::2] << 4).view(torch.float4_e2m1fn_x2)
    for ours, theirs in (
        (packed, values),
        (values.astype(ml_dtypes.bfloat16), torch.tensor(values).bfloat16()),
    ):
        assert_outputs_close([ours], [theirs], 0, 0, 0)
        with pytest.raises(AssertionError, match="differ in 14 of 16"):
            assert_outputs_close([ours], [-theirs], 0, 0, 0)
