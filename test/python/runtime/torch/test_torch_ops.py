"""Kernels as PyTorch operators."""

import copy
import types

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import tilec
import tilec.language as T

n = T.dynamic("n")


@T.prim_func
def pairs(
    X: T.Tensor((n,)),
    factor: T.float32,
    Y: T.Tensor((2 * n + 1,)),
    Z: T.Tensor((T.ceildiv(n, 4), 3), "int32"),
):
    with T.Kernel(1):
        for i in T.Parallel(2 * n + 1):
            Y[i] = X[i // 2] * factor
        for i, j in T.Parallel(T.ceildiv(n, 4), 3):
            Z[i, j] = i + j


@T.prim_func
def accumulate(Total: T.Tensor((n,)), Unused: T.Tensor((n,)), X: T.Tensor((n + 2,)), times: T.int32):
    with T.Kernel(1):
        for i in T.Parallel(n):
            Total[i] += X[i + 2] * times


@tilec.jit
def row_sums(X, Count, offset: T.float32, threads=64, sign=1):
    M, N = T.const("M, N")
    X: T.Tensor((M, N))
    Count: T.Tensor((1,), "int32")
    Sums, Copy = T.empty((M,)), T.empty((M, N), "float16")
    with T.Kernel(1, threads=threads):
        x, sums = T.alloc_fragment((M, N), "float32"), T.alloc_fragment((M,), "float32")
        T.copy(X, x)
        T.copy(x, Copy)
        T.reduce_sum(x, sums)
        for i in T.Parallel(M):
            Sums[i] = sign * sums[i] + offset
            T.atomic_add(Count[0], 1)
    return Sums, Copy


def gradient_of_pairs(context, upstream, _):
    return upstream[:-1].view(-1, 2).sum(1) * context.scalars[0], None


@pytest.fixture(scope="module")
def ops():
    tilec.custom_op("test::pairs", tilec.compile(pairs, out_idx=[2, 3]), backward=gradient_of_pairs)
    tilec.custom_op("test::accumulate", tilec.compile(accumulate))
    tilec.custom_op("test::row_sums", row_sums, mutates_args=["Count"], sign=-1)
    return torch.ops.test


def test_schemas(ops):
    assert [str(op.default._schema) for op in (ops.pairs, ops.accumulate, ops.row_sums)] == [
        "test::pairs(Tensor X, float factor) -> (Tensor, Tensor)",
        "test::accumulate(Tensor(a0!) Total, Tensor? Unused, Tensor X, SymInt times) -> ()",
        "test::row_sums(Tensor X, Tensor(a1!) Count, float offset) -> (Tensor, Tensor)",
    ]


def test_opcheck(ops, device):
    def ones(*shape, **options):
        return torch.ones(shape, device=device, **options)

    for op, arguments in (
        (ops.pairs, (ones(7, requires_grad=True), 3.0)),
        (ops.accumulate, (ones(5), None, ones(7), 2)),
        (ops.row_sums, (ones(3, 8), ones(1, dtype=torch.int32), 0.5)),
    ):
        assert set(torch.library.opcheck(op.default, arguments).values()) == {"SUCCESS"}


def test_dynamic_sizes_stay_symbolic(ops, device):
    graph = make_fx(lambda x: ops.pairs(x, 2.0), tracing_mode="symbolic")(torch.ones(9, device=device))
    *_, results = graph.graph.nodes
    assert all(each.meta["val"].shape[0].node.expr.free_symbols for each in results.args[0])
    y, z = graph(torch.ones(14, device=device))
    assert (y.shape, z.shape) == ((29,), (4, 3))


def test_results_mutations_and_gradients_under_compile(ops, device):
    def model(x, total, count):
        y, _ = ops.pairs(x, 3.0)
        ops.accumulate(total, None, y.detach(), 2)
        return y.square().sum(), ops.row_sums(total.view(3, 3), count, 0.5)[0]

    x = torch.arange(5.0, device=device, requires_grad=True)
    total, count = torch.ones(9, device=device), torch.zeros(1, dtype=torch.int32, device=device)
    backend = "inductor" if device == "cuda" else "aot_eager"
    loss, sums = torch.compile(model, fullgraph=True, backend=backend)(x, total, count)
    loss.backward()
    assert total.tolist() == [7, 7, 13, 13, 19, 19, 25, 25, 1] and count.item() == 3
    assert sums.tolist() == [-26.5, -50.5, -50.5] and x.grad.tolist() == [0, 36, 72, 108, 144]


def test_writes_must_be_declared(device):
    with pytest.raises(tilec.ArgumentError, match="writes `Total`, so `mutates_args` must name it"):
        tilec.custom_op("test::undeclared", tilec.compile(accumulate), mutates_args=[])
    op, count = (
        tilec.custom_op("test::undeclared", row_sums),
        torch.zeros(1, dtype=torch.int32, device=device),
    )
    with pytest.raises(tilec.ArgumentError, match="writes `Count`"):
        op(torch.ones(3, 8, device=device), count, 0.0)
    assert count.item() == 0


@pytest.mark.parametrize(
    ("kernel", "keywords", "message"),
    [
        (lambda x: x, {}, "needs `shapes`"),
        (tilec.jit(lambda: pairs), {}, "makes kernels"),
        (lambda x: x, {"block": 1}, "only an eager function"),
    ],
)
def test_what_cannot_be_an_operator(kernel, keywords, message):
    with pytest.raises(tilec.ArgumentError, match=message):
        tilec.custom_op("test::refused", kernel, **keywords)


@tilec.jit(out_idx=-1)
def make_cast(size, dtype, scale=1.0):
    @T.prim_func
    def cast(X: T.Tensor((size,)), Y: T.Tensor((size,), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(size):
                Y[i] = X[i] * scale

    return cast


def compiled(function, device, **options):
    backend = "inductor" if device == "cuda" else "aot_eager"
    return torch.compile(function, backend=backend, **{"fullgraph": True} | options)


def test_kernels_are_called_directly_under_compile(device):
    make_pairs, add = tilec.compile(pairs, out_idx=[2, 3]), copy.deepcopy(tilec.compile(accumulate))

    def model(x, total, times):
        y, z = make_pairs(x + 1, factor=3.0)
        add(total, None, y, times)
        return y * 2, z

    fast = compiled(model, device)
    for size, times in ((5, 2), (8, 3), (11, 4)):
        x = torch.arange(float(size), device=device)
        totals = [torch.ones(2 * size - 1, device=device) for _ in range(2)]
        torch.testing.assert_close(fast(x, totals[0], times), model(x, totals[1], times), rtol=0, atol=0)
        assert torch.equal(*totals) and totals[0][0] == 1 + 6 * times


def test_eager_functions_and_factories_under_compile(device):
    def model(x, count, offset, sign):
        sums, _ = row_sums(x, count, offset, sign=sign)
        return make_cast(x.shape[0], T.float16, scale=0.5)(sums), make_cast(x.shape[0], "int32")(sums)

    fast, count = compiled(model, device), torch.zeros(1, dtype=torch.int32, device=device)
    for rows, offset, sign in ((3, 2.0, 1), (3, 4.0, -1), (5, 6.0, 1), (7, 6.0, -1)):
        halves, wholes = fast(torch.ones(rows, 8, device=device), count, offset, sign)
        assert (halves.dtype, wholes.dtype) == (torch.float16, torch.int32)
        assert (2 * halves).tolist() == wholes.tolist() == [8 * sign + offset] * rows
    assert count.item() == 18


def test_tuned_functions_under_compile(device):
    factory = tilec.autotune(configs=[{"scale": 2.0}], isolate=False, warmup=1, rep=1)(make_cast)
    eager = tilec.autotune(configs=[{"threads": 32}], isolate=False, warmup=1, rep=1)(row_sums)
    x, count = torch.ones(3, 8, device=device), torch.zeros(1, dtype=torch.int32, device=device)
    assert compiled(lambda: factory(8, "float32")(x[0] + 1), device)().tolist() == [4] * 8
    sums = compiled(lambda: eager(x + 1, count, 0.5)[0] * 2, device, fullgraph=False)()
    assert sums.tolist() == [33] * 3 and count.item() == 3


def test_fake_tensors_launch_nothing(device):
    kernel = tilec.compile(pairs, out_idx=[2, 3])
    x = torch.ones(4, device=device)
    kernel(x, 2.0)
    graph = make_fx(lambda x: kernel(x, 2.0)[0], tracing_mode="fake")(x)
    assert graph(x * 3)[:-1].tolist() == [6] * 8


def test_another_kernel_or_type_is_traced_again(device):
    x = torch.ones(4, device=device)
    apply = compiled(lambda kernel, x: kernel(x + 1), device)
    assert [apply(make_cast(4, "int32", scale), x)[0].item() for scale in (1, 2, 3)] == [2, 4, 6]
    cast = compiled(lambda dtype, x: make_cast(4, dtype)(x + 1), device)
    assert [cast(each, x).dtype for each in (T.float16, T.int32)] == [torch.float16, torch.int32]


def test_an_object_as_a_compile_time_argument_breaks_the_graph(device):
    make = tilec.jit(lambda config: make_cast.func(config.size, "int32"), out_idx=-1)
    model = compiled(lambda x, config: make(config)(x + 1) * 2, device, fullgraph=False)
    for size in (2, 3):
        assert model(torch.ones(size, device=device), types.SimpleNamespace(size=size)).tolist() == [4] * size
