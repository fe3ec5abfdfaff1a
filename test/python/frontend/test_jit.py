"""The ways to write a kernel, and what is remembered between calls."""

from __future__ import annotations

import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tracing import assert_refused, jit

import tilec
import tilec.language as T


@tilec.jit(out_idx=-1, execution_backend="reference")
def filler(shape, value=1, options=None):
    dtype = "float32"

    @T.prim_func
    def fill(Out: T.Tensor[shape, dtype]):
        with T.Kernel(1):
            T.fill(Out, value)

    return fill


@jit
def scale(A, factor: T.float32, Bias=None, has_bias: bool = False):
    M, N = T.const("M, N")
    if N > 100:
        raise ValueError("too wide")
    A: T.Tensor((M, N))
    if has_bias:
        Bias: T.Tensor(N)
    Sums, Out = T.empty(M), T.empty(M, N, dtype="float32")
    with T.Kernel(M, threads=1) as (row,):
        Sums[row] = sum(A[row, column] for column in range(N))
        for column in T.Parallel(N):
            Out[row, column] = A[row, column] * factor + (Bias[column] if has_bias else 0)
    return Out, Sums


A = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_a_factory_is_memoised_on_its_arguments_however_they_are_spelled():
    kernel = filler([2, 3], options={"a": [1]})
    assert kernel is filler(shape=[2, 3], value=1, options={"a": [1]})
    assert kernel is not filler([2, 3], options={"a": [2]})
    assert kernel().tolist() == [[1] * 3] * 2


def test_equal_values_that_trace_differently_are_kept_apart():
    assert len({id(filler([2], value)) for value in (0, 0.0, -0.0, False)}) == 4


def test_an_eager_call_returns_outputs_in_the_order_of_the_return():
    out, sums = scale(A, 2.0)
    assert (out.tolist(), sums.tolist()) == ((A * 2).tolist(), [3, 12])


def test_an_eager_parameter_may_be_declared_under_a_condition():
    out, _ = scale(A, factor=1.0, Bias=A[0], has_bias=True)
    np.testing.assert_array_equal(out, A + A[0])


def test_constants_recompile_and_run_time_scalars_do_not():
    kernel = scale.compile(A, 2.0)
    assert kernel is scale.compile(A + 1, 3.0) is scale.compile(M=2, N=3) is scale.compile(T.Tensor((2, 3)))
    assert kernel is not scale.compile(A[:1], 2.0)
    np.testing.assert_array_equal(kernel(A, 5.0)[0], A * 5)


def test_constants_are_python_integers_in_the_real_trace():
    with pytest.raises(ValueError, match="too wide"):
        scale.compile(M=1, N=101)


def test_constants_come_from_strides_and_from_packed_tensors():
    @jit
    def kernel(X, Packed):
        S, N = T.const("S N")
        X: T.StridedTensor(2, [S])
        Packed: T.Tensor(N, "int4")
        Out = T.empty(3, "int32")
        with T.Kernel(1, threads=1):
            Out[0], Out[1], Out[2] = S, N, Packed[1]
        return Out

    assert kernel(torch.zeros(6)[::3], torch.tensor([0x70, 0], dtype=torch.int8)).tolist() == [3, 4, 7]


def test_dynamic_sizes_are_bound_at_each_call():
    m, n = T.dynamic("m, n")

    @jit
    def join(X: T.Tensor(m), Y: T.Tensor(n)):
        Out = T.empty(m + n)
        with T.Kernel(1):
            T.copy(X, Out[0:m])
            T.copy(Y, Out[m : m + n])
        return Out

    assert join(A[0], A[1, :1]).tolist() == [0, 1, 2, 3]
    assert join.compile(A[0], A[0]) is join.compile()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scale(A), "`factor` is missing"),  # here
        (lambda: scale(A[0], 1.0), r"`A` must have 2 dimensions, but has shape \(3,\)"),  # here
        (lambda: scale("A", 1.0), "`A` must be a tensor"),  # here
        (lambda: scale(A, 1.0, K=3), "`K` is neither a parameter nor a T.const"),  # here
        (lambda: scale(A, 1.0, A=A), "`A` is given twice"),  # here
        (lambda: scale.compile(M=2), "nothing gives the T.const `N` a value; pass `A`"),  # here
        (lambda: filler(), "missing a required argument: 'shape'"),  # here
    ],
)
def test_wrong_calls(call, message):
    assert_refused(call, message, tilec.ArgumentError)


def test_every_output_must_be_returned():
    @jit
    def kernel():
        Lost = T.empty(4)  # here
        with T.Kernel(1):
            T.clear(Lost)

    assert_refused(kernel, "`Lost` comes from T.empty, so it must be returned")


def test_out_idx_is_not_for_eager_functions():
    def kernel(X: T.Tensor(4)):  # here
        with T.Kernel(1):
            T.clear(X)

    assert_refused(lambda: tilec.jit(out_idx=0)(kernel), "declare these outputs with T.empty")


def test_par_compile_can_skip_failures():
    good, bad = filler.par_compile([{"shape": [4]}, ([-4],)], ignore_error=True)
    assert good is filler([4]) and bad is None


def test_old_spellings_and_pass_configs():
    @T.prim_func
    def program(x: T.handle, Y: T.Buffer((T.symbolic("n"),), "half"), count: "int32"):  # noqa: F821, UP037
        X = T.match_buffer(x, (4,), "half")
        T.annotate_pass_configs({tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True})
        with T.Kernel(1, threads=1):
            Y[0] = X[count]

    kernel, y = tilec.compile(program, execution_backend="reference"), np.zeros(2, np.float16)
    kernel(np.float16([4, 5, 6, 7]), y, 2)
    assert y[0] == 6 and kernel.options.fast_math


def trace_gemm():
    @T.prim_func
    def gemm(X: T.Tensor((512, 512), "float16"), Z: T.Tensor((512, 512), "float16")):
        with T.Kernel(4, 4) as (bx, by):
            a, b = T.alloc_shared((128, 32), "float16"), T.alloc_shared((32, 128), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.Pipelined(16, num_stages=3):
                T.copy(X[by * 128, k * 32], a)
                T.copy(X[k * 32, bx * 128], b)
                T.gemm(a, b, c)
            T.copy(c, Z[by * 128, bx * 128])

    return gemm


def test_ops_carry_their_source_lines():
    text, lines = trace_gemm().text, Path(__file__).read_text().splitlines()
    places = dict(re.findall(rf'(#loc\d*) = loc\("{re.escape(__file__)}":(\d+)', text))
    assert set(re.findall(r"loc\((#loc\d*|unknown)\)", text)) <= set(places)
    gemm = re.search(r"tile\.gemm .* loc\((#loc\d*)\)", text)
    assert lines[int(places[gemm[1]]) - 1].strip() == "T.gemm(a, b, c)"


def test_a_gemm_traces_to_tile_operations_alone_in_under_a_tenth_of_a_second():
    start = time.process_time()
    program = trace_gemm()
    assert time.process_time() - start < 0.1
    assert not re.search(r"tile\.(load|parallel)|scf\.", program.text)
