import pytest
import torch
from harness import assert_equal, integers

import tilec.language as T


def reduction(
    operation, shape, dim, threads, dtype="float32", result=None, scopes=("fragment",) * 2, **keywords
):
    allocate = {"shared": T.alloc_shared, "fragment": T.alloc_fragment}
    kept = [extent for number, extent in enumerate(shape) if number != dim] or [1]

    @T.prim_func
    def program(X: T.Tensor(shape, dtype), Y: T.Tensor(kept, result or dtype)):
        with T.Kernel(1, threads=threads):
            x, y = allocate[scopes[0]](shape, dtype), allocate[scopes[1]](kept, result or dtype)
            T.copy(X, x)
            T.copy(Y, y)
            operation(x, y, dim=dim, **keywords)
            T.copy(y, Y)

    return program


@pytest.mark.parametrize(
    ("size", "threads"), [(48, 48), (1, 32), (33, 33), (229, 128), (80, 96), (576, 384), (100, 7), (5, 1)]
)
@pytest.mark.sweep(targets=3)
def test_each_element_counts_once(run, size, threads):
    total = torch.full((1,), 1000.0)
    run(reduction(T.reduce_sum, (size,), 0, threads, clear=False), torch.arange(1.0, size + 1), total)
    assert total.item() == 1000 + size * (size + 1) // 2


@pytest.mark.parametrize("dim", range(3))
@pytest.mark.parametrize("scopes", [("fragment", "shared"), ("shared", "fragment")], ids=str)
@pytest.mark.sweep(targets=3)
def test_any_dimension_and_scope(run, dim, scopes):
    x = integers(6, 10, 24, limit=99)
    y = torch.full_like(x.sum(dim), 5)
    run(reduction(T.reduce_sum, x.shape, dim, 96, scopes=scopes, clear=False), x, y)
    assert_equal(y, x.sum(dim) + 5)


@pytest.mark.parametrize(
    ("operation", "dtype", "result", "expected"),
    [
        (T.reduce_max, "float16", None, lambda x: x.amax(1)),
        (T.reduce_min, "bfloat16", None, lambda x: x.amin(1)),
        (T.reduce_absmax, "float8_e4m3fn", "float32", lambda x: x.abs().amax(1)),
        (T.reduce_abssum, "int8", "int32", lambda x: x.abs().sum(1)),
        (T.reduce_max, "int64", None, lambda x: x.amax(1)),
        (T.reduce_min, "uint8", None, lambda x: x.amin(1)),
        (T.reduce_sum, "float64", None, lambda x: x.sum(1)),
        (
            T.reduce_bitxor,
            "int32",
            None,
            lambda x: sum((x.long() >> bit & 1).sum(1) % 2 << bit for bit in range(32)).int(),
        ),
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.sweep(targets=2)
def test_idle_lanes_supply_the_identity(run, operation, dtype, result, expected, sign):
    x = (torch.randint(2, 9, (3, 229)) * sign).to(T.dtype(dtype).as_torch())
    y = torch.zeros(3, dtype=T.dtype(result or dtype).as_torch())
    run(reduction(operation, x.shape, 1, 128, dtype, result), x, y)
    assert_equal(y, expected(x.double()))


@pytest.mark.parametrize("propagates", [False, True])
def test_nan_in_a_maximum(run, propagates):
    x, y = integers(2, 80, dtype=torch.float16), torch.zeros(2, dtype=torch.float16)
    x[0, 41] = torch.nan
    run(reduction(T.reduce_max, x.shape, 1, 64, "float16", nan_propagate=propagates), x, y)
    assert_equal(y, (x if propagates else x.nan_to_num(-9)).amax(1))


@pytest.mark.parametrize(("dim", "reverse"), [(0, False), (1, False), (1, True)])
@pytest.mark.sweep(targets=3)
def test_scans(run, dim, reverse):
    @T.prim_func
    def program(X: T.Tensor((5, 229)), Sums: T.Tensor((5, 229))):
        with T.Kernel(1, threads=96):
            x, sums = T.alloc_shared((5, 229), "float32"), T.alloc_fragment((5, 229), "float32")
            T.copy(X, x)
            T.cumsum(x, sums, dim, reverse)
            T.cummax(x, dim=dim, reverse=reverse)
            T.copy(sums, Sums)
            T.copy(x, X)

    x, sums = integers(5, 229, limit=99), torch.zeros(5, 229)
    flipped = [dim] if reverse else []
    expected = x.flip(flipped).cumsum(dim).flip(flipped), x.flip(flipped).cummax(dim).values.flip(flipped)
    run(program, x, sums)
    assert_equal(torch.stack([sums, x]), torch.stack(expected))


@pytest.mark.parametrize("threads", [48, 128])
def test_reducer_counts_a_replicated_iteration_once(run, threads):
    @T.prim_func
    def program(X: T.Tensor((4, 80)), Y: T.Tensor((4,))):
        with T.Kernel(1, threads=threads):
            x, largest = T.alloc_fragment((4, 80), "float32"), T.alloc_fragment((4,), "float32")
            sums = T.alloc_reducer((4,), "float32", op="sum")
            T.copy(X, x)
            T.reduce_max(x, largest, dim=1)
            T.reducer_init(sums)
            for i, j in T.Parallel(4, 80):
                T.reducer_update(sums[i], x[i, j])
            for i in T.Parallel(4):
                T.reducer_update(sums[i], largest[i])
            T.finalize_reducer(sums, Y)

    x, y = integers(4, 80, limit=99), torch.zeros(4)
    run(program, x, y)
    assert_equal(y, x.sum(1) + x.amax(1))


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64"])
def test_shuffles(run, dtype):
    @T.prim_func
    def program(X: T.Tensor((64,), dtype), Y: T.Tensor((5, 64), dtype)):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            x = X[tx]
            Y[0, tx], Y[1, tx] = T.shfl_xor(x, 5), T.shfl_sync(x, 3, width=8)
            Y[2, tx], Y[3, tx] = T.shfl_up(x, 2, width=16), T.shfl_down(x, 1)
            Y[4, tx] = T.warp_reduce_max(x)

    x, lane = (torch.randperm(64) - 32).to(T.dtype(dtype).as_torch()), torch.arange(64)
    y = torch.zeros(5, 64, dtype=x.dtype)
    run(program, x, y)
    sources = [lane ^ 5, lane // 8 * 8 + 3, lane - 2 * (lane % 16 >= 2), lane + (lane % 32 < 31)]
    assert_equal(
        y, torch.stack([*(x[each] for each in sources), x.view(2, 32).amax(1).repeat_interleave(32)])
    )


def test_scan_of_a_buffers_only_row(run):
    @T.prim_func
    def program(X: T.Tensor((1, 32)), Y: T.Tensor((32,))):
        with T.Kernel(1, threads=32):
            rows, sums = T.alloc_fragment((1, 32), "float32"), T.alloc_fragment((32,), "float32")
            T.copy(X, rows)
            T.cumsum(rows[0, :], sums, dim=1)
            T.copy(sums, Y)

    x, y = integers(1, 32), torch.zeros(32)
    run(program, x, y)
    assert_equal(y, x[0].cumsum(0))


def test_reducers_end_in_a_row_a_column_and_an_element(run):
    @T.prim_func
    def program(X: T.Tensor((3, 40)), Y: T.Tensor((4, 4))):
        with T.Kernel(1, threads=64):
            row, column, total = (T.alloc_reducer(shape, "float32") for shape in ((3,), (1, 3), (1,)))
            for each in (row, column, total):
                T.reducer_init(each)
            for i, j in T.Parallel(3, 40):
                for element in (row[i], column[0, i], total[0]):
                    T.reducer_update(element, X[i, j])
            T.finalize_reducer(row, Y[0, 1:])
            T.finalize_reducer(column, Y[1:, 0])
            T.finalize_reducer(total, Y[2, 2])

    run(program, x := integers(3, 40), y := torch.zeros(4, 4))
    wanted = torch.zeros(4, 4)
    wanted[0, 1:], wanted[1:, 0], wanted[2, 2] = x.sum(1), x.sum(1), x.sum()
    assert_equal(y, wanted)


@pytest.mark.parametrize("scale", [float("inf"), -float("inf"), 1e30])
@pytest.mark.parametrize("through_exp", [False, True])
@pytest.mark.sweep(targets=3)
def test_a_running_sum_is_scaled_as_a_whole(run, scale, through_exp):
    @T.prim_func
    def program(X: T.Tensor((2, 16, 64)), Scales: T.Tensor((2,)), Out: T.Tensor((16,))):
        with T.Kernel(1, threads=128):
            x, total = T.alloc_fragment((16, 64), "float32"), T.alloc_fragment((16,), "float32")
            T.clear(total)
            for k in range(2):
                T.copy(X[k, :, :], x)
                for i in T.Parallel(16):
                    total[i] *= T.exp(Scales[k]) if through_exp else Scales[k]
                T.reduce_sum(x, total, dim=1, clear=False)
            T.copy(total, Out)

    x, scales, out = torch.zeros(2, 16, 64), torch.tensor([1, scale]), torch.zeros(16)
    x[0, :, 0], x[0, 1::2, 63] = 2.0**100, -(2.0**100)
    run(program, x, scales, out)
    assert_equal(out, x[0].sum(1) * (scales.exp() if through_exp else scales)[1])


@pytest.mark.sweep(targets=2)
def test_a_running_sum_in_one_element_is_exchanged_after_its_loop(run):
    @T.prim_func
    def program(X: T.Tensor((3, 2048)), Out: T.Tensor((2,))):
        with T.Kernel(1, threads=128):
            x = T.alloc_fragment((2048,), "float32")
            peak, previous, total, more = (T.alloc_fragment((1,), "float32") for _ in range(4))
            peak[0], total[0], more[0] = -T.infinity("float32"), 0, 0
            for k in T.serial(3):
                T.copy(X[k, :], x)
                previous[0] = peak[0]
                T.reduce_max(x, peak, dim=0, clear=False)
                for j in T.Parallel(2048):
                    x[j] = T.exp2(x[j] - peak[0])
                T.reduce_sum(x, more, dim=0)
                total[0] = total[0] * T.exp2(previous[0] - peak[0]) + more[0]
            Out[0], Out[1] = total[0], more[0]

    x, out = integers(3, 2048).float() + torch.arange(3)[:, None], torch.zeros(2)
    kernel = run(program, x, out)
    terms = (x - x.max()).exp2()
    assert_equal(out, torch.stack([terms.sum(), terms[2].sum()]))
    assert "only after the loop" in kernel.explain()
