"""Kernels as PyTorch operators."""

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
