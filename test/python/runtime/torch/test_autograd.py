"""PyTorch's autograd, transforms and tracers get the right answer through a kernel, or an error."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import tilec
import tilec.language as T
from tilec import kernels

n = T.dynamic("n")
NO_GRADIENT = "has no gradient, but one is needed for `X`"


@T.prim_func
def scale(X: T.Tensor((n,)), factor: T.float32, Y: T.Tensor((n,))):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(n):
            Y[i] = X[i] * factor


@T.prim_func
def carry_forward(X: T.Tensor((n,)), Y: T.Tensor((n,))):
    with T.Kernel(1, threads=32):
        for i in T.serial(n - 1):
            Y[i + 1] = X[i]


@T.prim_func
def descend(P: T.Tensor((n,)), Momentum: T.Tensor((n,)), G: T.Tensor((n,))):
    with T.Kernel(1, threads=32):
        for i in T.Parallel(n):
            Momentum[i] += G[i]
            P[i] -= Momentum[i]


@tilec.jit
def eager_scale(X, factor: T.float32):
    N = T.const("N")
    X: T.Tensor((N,))
    Y = T.empty((N,))
    with T.Kernel(1, threads=32):
        for i in T.Parallel(N):
            Y[i] = X[i] * factor
    return Y


@pytest.fixture(scope="module")
def operators():
    returning = tilec.custom_op("autograd::scale", tilec.compile(scale, out_idx=-1))
    return returning, tilec.custom_op("autograd::scale_into", tilec.compile(scale))


@pytest.fixture
def x(device):
    return torch.arange(1.0, 17, device=device)


@pytest.fixture(params=["returning", "writing", "writing a view", "eager", "operator", "writing operator"])
def double(request, operators, x):
    """Each way to call a kernel. It has run once, so that on a GPU C++ has a recording."""
    returning, writing = tilec.compile(scale, out_idx=-1), tilec.compile(scale)

    def into(kernel, x, part=lambda y: y):
        y = torch.zeros_like(x)
        kernel(x, 2.0, part(y))
        return y

    function = {
        "returning": lambda x: returning(x, 2.0),
        "writing": lambda x: into(writing, x),
        "writing a view": lambda x: into(writing, x, lambda y: y.view(-1)),
        "eager": lambda x: eager_scale(x, 2.0),
        "operator": lambda x: operators[0](x, 2.0),
        "writing operator": lambda x: into(operators[1], x),
    }[request.param]
    assert torch.equal(function(x), 2 * x)
    return function


def test_backward_fails_only_where_it_reaches_a_kernels_result(double, x):
    weight = torch.ones_like(x, requires_grad=True)
    y = double(x.requires_grad_())
    assert torch.equal(y, 2 * x)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        torch.autograd.grad((y * x).sum(), x)
    assert torch.equal(torch.autograd.grad((double(x) * weight).sum(), weight)[0], 2 * x)
    with torch.no_grad():
        assert not double(x).requires_grad


def test_tangents_and_functional_gradients_are_refused(double, x):
    with forward_ad.dual_level():
        assert torch.equal(double(x), 2 * x)
        with pytest.raises(tilec.ArgumentError, match="no forward-mode derivative, but `X` has a tangent"):
            double(forward_ad.make_dual(x, x))
    with pytest.raises(tilec.ArgumentError, match="no forward-mode derivative"):
        torch.func.jvp(double, (x,), (x,))
    with pytest.raises(tilec.ArgumentError, match=NO_GRADIENT):
        torch.func.grad(lambda x: (double(x) * x).sum())(x)


@pytest.mark.parametrize(
    "trace",
    [
        lambda function, x: make_fx(function)(x),
        lambda function, x: make_fx(function, pre_dispatch=True)(x),
    ],
    ids=["make_fx", "pre-dispatch"],
)
def test_a_trace_records_the_kernel(double, x, trace):
    assert torch.equal(trace(lambda x: double(x + 1) + 1, x)(-3 * x), 3 - 6 * x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torchscript_records_kernels_and_the_library(x):
    returning, writing = tilec.compile(scale, out_idx=-1), tilec.compile(scale)

    def function(x):
        y = torch.empty_like(x)
        writing(returning(x, 2.0), 0.25, y)
        return kernels.softmax(y)

    torch.testing.assert_close(torch.jit.trace(function, x, check_trace=False)(-x), (-x / 2).softmax(0))


def test_a_compiled_graph_runs_forward_and_fails_in_backward(double, x):
    y = torch.compile(lambda x: double(x + 1) * x, backend="aot_eager", fullgraph=True)(x.requires_grad_())
    assert torch.equal(y, 2 * (x + 1) * x)
    with pytest.raises(RuntimeError, match=NO_GRADIENT):
        y.sum().backward()
    torch.compiler.reset()


def test_a_compiled_graph_keeps_arguments_overlapping(x):
    kernel = tilec.compile(carry_forward)

    def function(x):
        y = x + 1
        kernel(y[:8], y[:8])
        kernel(y[8:15], y[9:])
        return y

    backend = "inductor" if x.is_cuda else "aot_eager"
    expected = [2] * 8 + [10, 11] * 4
    assert (
        function(x).tolist()
        == torch.compile(function, backend=backend, fullgraph=True)(x).tolist()
        == expected
    )


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_and_modes_run_the_kernel(x):
    kernel = tilec.compile(scale, out_idx=-1)
    assert torch.equal(torch.vmap(lambda row: kernel(row, 2.0))(x.view(2, 8)), 2 * x.view(2, 8))
    with FlopCounterMode(display=False):
        assert torch.equal(kernel(x, 3.0), 3 * x)


def test_a_call_that_a_graph_would_miss_is_refused(x):
    kernel = tilec.compile(scale)
    with pytest.raises(tilec.ArgumentError, match="to be traced, `X` must be a PyTorch tensor"):
        make_fx(lambda y: kernel(np.ones(16, np.float32), 2.0, y))(x)
    with pytest.raises(tilec.ArgumentError, match="to be traced, `factor` must be a Python number"):
        make_fx(lambda y: kernel(x, y[0], y))(x.clone())


def test_a_graph_outlives_its_kernel_and_does_not_hold_it(x):
    kernel = tilec.compile(scale, out_idx=-1, compile_flags="--use_fast_math")
    graph = make_fx(lambda x: kernel(x, 2.0))(x)
    variant, kernel = weakref.ref(kernel.variant), None
    gc.collect()
    assert variant() is None and torch.equal(graph(x + 1), 2 * x + 2)


def test_the_library_refuses_tangents(x):
    rows = x.view(2, 8)
    for function in (kernels.softmax, kernels.rms_norm, torch.ops.tilec.softmax):
        with pytest.raises(tilec.ArgumentError, match="no forward-mode derivative"):
            torch.func.jvp(function, (rows,), (rows,))
        with forward_ad.dual_level(), pytest.raises(tilec.ArgumentError, match="no forward-mode derivative"):
            function(forward_ad.make_dual(rows, rows.clone()).T)


def test_a_write_spoils_what_autograd_saved_and_a_read_does_not(x):
    kernel, weight = tilec.compile(scale), torch.ones_like(x, requires_grad=True)
    for _ in range(2):
        saved = x.clone()
        loss = (weight * saved).sum()
        kernel(saved[:8], 2.0, torch.empty_like(x[:8]))
        loss.backward(retain_graph=True)
        kernel(x[:8], 2.0, saved[8:])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_inference_tensors_can_be_written(x):
    kernel = tilec.compile(scale)
    with torch.inference_mode():
        y = torch.empty_like(x)
        kernel(x, 2.0, y)
    kernel(x, 3.0, y)
    assert torch.equal(y, 3 * x)


def test_a_function_gives_a_kernel_its_derivatives(x):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda _, x: eager_scale(x, 2.0))
        backward = jvp = staticmethod(lambda _, change: eager_scale(change.contiguous(), 2.0))

    with forward_ad.dual_level():
        assert torch.equal(
            forward_ad.unpack_dual(Double.apply(forward_ad.make_dual(x, 5 * x))).tangent, 10 * x
        )
    Double.apply(x.requires_grad_()).sum().backward()
    assert x.grad.tolist() == [2] * 16


@pytest.mark.parametrize("is_grad_enabled", [False, True])
def test_an_optimiser_writes_a_parameter_which_stays_a_leaf(x, is_grad_enabled):
    kernel, parameter, momentum = tilec.compile(descend), torch.nn.Parameter(x.clone()), torch.zeros_like(x)
    for _ in range(2):
        parameter.grad = None
        parameter.sum().backward()
        with torch.set_grad_enabled(is_grad_enabled):
            kernel(parameter, momentum, parameter.grad)
    assert torch.equal(parameter, x - 3) and parameter.is_leaf
    with pytest.raises(tilec.ArgumentError, match="writes `P`, a leaf that requires a gradient, from `G`"):
        kernel(parameter, momentum, x.requires_grad_())


@pytest.mark.parametrize("size_bytes", [0, 60])
def test_a_tensor_whose_storage_has_shrunk_is_refused(x, size_bytes):
    kernel, view = tilec.compile(scale, out_idx=-1), x[8:]
    kernel(view, 2.0)
    x.untyped_storage().resize_(size_bytes)
    with pytest.raises(
        tilec.ArgumentError, match=f"`X` reaches past the end of its storage, .* {size_bytes} bytes"
    ):
        kernel(view, 2.0)
    x.untyped_storage().resize_(64)
    assert kernel(view.fill_(1), 2.0).tolist() == [2] * 8
