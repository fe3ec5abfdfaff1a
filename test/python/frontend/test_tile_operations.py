"""Copies, views, gemm, reductions and atomics."""

import numpy as np
import pytest
from tracing import in_kernel, jit

import tilec.language as T


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-8, 9, shape).astype(dtype)


def test_a_point_of_lower_rank_takes_a_column_as_a_column():
    @jit
    def kernel(A, Out):
        A: T.Tensor((2, 3, 1))
        Out: T.Tensor((4, 4))
        with T.Kernel(1):
            T.copy(A[1, :, :], Out[1, 0])
            T.copy(A[0, :, 0], Out[0, 1])

    a, out, wanted = numbers(2, 3, 1), *np.zeros((2, 4, 4), np.float32)
    kernel(a, out)
    wanted[1:, :1], wanted[0, 1:] = a[1], a[0, :, 0]
    np.testing.assert_array_equal(out, wanted)


def test_a_point_spans_its_trailing_dimensions_and_a_slice_its_own():
    @jit
    def kernel(Q):
        Q: T.Tensor((2, 6, 5, 4))
        ByPoint, BySlice = T.empty(3, 4), T.empty(3, 4)
        with T.Kernel(1) as b:
            tile = T.alloc_shared((3, 4), "float32")
            T.copy(Q[b + 1, 2, 3, 0], tile)
            T.copy(tile, ByPoint)
            T.copy(Q[1, (b + 1) * 3 : (b + 2) * 3, 2, :], tile)
            T.copy(tile, BySlice[0, 0])
        return ByPoint, BySlice

    q = numbers(2, 6, 5, 4)
    by_point, by_slice = kernel(q)
    np.testing.assert_array_equal(by_point, np.pad(q[1, 2, 3:], ((0, 1), (0, 0))))
    np.testing.assert_array_equal(by_slice, q[1, 3:6, 2])


def test_a_shorter_slice_of_a_tensor_clips_the_copy():
    def body(Out):
        tile = T.alloc_fragment(4, "int32")
        T.fill(tile, 1)
        T.copy(tile, Out[1:3])

    assert in_kernel(body, threads=32) == [0, 1, 1, 0, 0, 0, 0, 0]


def test_a_shared_side_is_clipped_at_its_buffer():
    def body(Out):
        short, tile = T.alloc_shared(4, "int32"), T.alloc_fragment(4, "int32")
        T.fill(short, 5)
        T.copy(short[Out[0] + 2], tile)
        T.copy(tile, Out[0])
        T.copy(tile, short[Out[7] + 1])
        T.copy(short, Out[4])

    assert in_kernel(body, threads=32) == [5, 5, 0, 0, 5, 5, 5, 0]


@pytest.mark.parametrize("scope", ["shared", "local.fragment", "local"])
@pytest.mark.parametrize("count", [0, 3, 8])
def test_regions_of_run_time_extent(scope, count):
    @jit
    def kernel(A, n: T.int32):
        A: T.Tensor(8)
        Out = T.empty(8)
        with T.Kernel(1, threads=1 if scope == "local" else 32):
            tile = T.alloc_buffer(8, scope=scope)
            T.fill(tile, -1)
            T.copy(A[0:n], tile[0:n])
            T.fill(tile[1 : T.min(n, 2)], 99)
            T.copy(tile, Out)
        return Out

    expected = np.where(np.arange(8) < count, numbers(8), -1)
    expected[1 : min(count, 2)] = 99
    np.testing.assert_array_equal(kernel(numbers(8), count), expected)


def test_safe_value_holds_for_one_kernel():
    @jit
    def kernel(A):
        A: T.Tensor(2)
        Out = T.empty(3)
        with T.Kernel(1, threads=1):
            Out[0] = A[2]
            T.annotate_safe_value({A: -T.infinity(A.dtype)})
            Out[1] = A[3]
        with T.Kernel(1, threads=1):
            Out[2] = A[2]
        return Out

    assert kernel(numbers(2)).tolist() == [-np.inf, -np.inf, 0]


@pytest.mark.parametrize("rows", [8, T.dynamic("rows")])
def test_a_layout_on_a_tensor_permutes_its_bytes(rows):
    @jit
    def kernel(A):
        A: T.Tensor((rows, 4))
        Out = T.empty((rows, 4))
        with T.Kernel(1):
            T.annotate_layout({Out: T.Layout(Out.shape, lambda i, j: [j // 2, i, j % 2])})
            T.copy(A, Out)
        return Out

    a = numbers(8, 4)
    np.testing.assert_array_equal(kernel(a).ravel(), a.reshape(8, 2, 2).transpose(1, 0, 2).ravel())


def test_layouts_of_tiles_do_not_change_indexing():
    def body(Out):
        shared, fragment = T.alloc_shared((2, 4), "int32"), T.alloc_fragment((2, 4), "int32")
        layout = T.Fragment((2, 4), forward_fn=lambda i, j: (j, i))
        assert (layout.get_thread_size(), layout.get_output_shape()) == (4, [2])
        T.annotate_layout({shared: lambda i, j: (j, i), fragment: layout})
        for i, j in T.Parallel(2, 4):
            fragment[i, j] = i * 4 + j
        T.copy(fragment, shared)
        T.copy(T.reshape(shared, 8), Out)

    assert in_kernel(body, threads=4) == list(range(8))


def test_views_scratch_and_strides():
    @jit
    def kernel(A):
        stride = T.dynamic("stride")
        A: T.StridedTensor((2, 4), (stride, 2), "float16")
        Out = T.empty((4,), "uint32")
        Scratch = T.alloc_global((2, 4), "float16")
        with T.Kernel(1):
            T.copy(A, Scratch)
        with T.Kernel(1):
            tile = T.alloc_shared(8, "float16")
            T.copy(T.Tensor(8, "float16", Scratch.data), tile)
            T.copy(T.view(tile, dtype="uint32"), Out)
        return Out

    a = numbers(2, 11, dtype=np.float16)[:, :8:2]
    np.testing.assert_array_equal(kernel(a).view(np.float16), a.ravel())


def test_a_tensor_at_a_pointer_parameter():
    @jit
    def kernel(address: T.ptr, n: T.int32):
        A = T.make_tensor(address, (n,), "int32")
        with T.Kernel(1):
            for i in T.Parallel(8):
                A[i] = 1

    a = np.zeros(8, np.int32)
    kernel(a, 5)
    assert a.tolist() == [1] * 5 + [0] * 3


def test_vector_elements_and_short_slices():
    def body(Out):
        pairs = T.alloc_local(2, "int32x2")
        for i in T.serial(4):
            Out[i] = i
        T.copy(T.view(Out, dtype="int32x2")[0:2], pairs)
        pairs[1] = pairs[1] * 10 + pairs[0]
        Out[4:6] = pairs[1]
        Out[6:8] = Out[0:2]

    assert in_kernel(body) == [0, 1, 2, 3, 20, 31, 0, 1]


def test_a_flat_index_into_a_huge_tensor_is_computed_in_64_bits():
    @T.prim_func
    def program(A: T.Tensor(2**33, "int8")):
        with T.Kernel(2**23) as block:
            A[block * 1024 + T.get_thread_binding()] = 0

    products = [line for line in program.script().splitlines() if "arith.muli" in line]
    assert len(products) == 1 and products[0].endswith("i64")


@pytest.mark.parametrize(("channels", "stride", "dilation", "pad"), [(4, 1, 1, 1), (3, 2, 2, 2)])
def test_im2col(channels, stride, dilation, pad):
    image = numbers(2, 5, 6, channels)
    span = 2 * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image, ((0, 0), (pad, pad), (pad, pad), (0, 0))), (span, span), axis=(1, 2)
    )[:, ::stride, ::stride, :, ::dilation, ::dilation]
    patches = windows.transpose(0, 1, 2, 4, 5, 3).reshape(-1, 9 * channels)

    @jit
    def kernel(Image):
        Image: T.Tensor(image.shape)
        Out = T.empty(64, 40)
        with T.Kernel(4, 10) as (row, column):
            tile = T.alloc_shared((16, 4), "float32")
            T.im2col(Image, tile, row, column, 3, stride, dilation, pad)
            T.copy(tile, Out[row * 16, column * 4])
        return Out

    np.testing.assert_array_equal(
        kernel(image), np.pad(patches, ((0, 64 - len(patches)), (0, 40 - 9 * channels)))
    )


def test_gemm_of_slices_with_a_run_time_clear():
    @jit
    def kernel(A, B):
        A: T.Tensor((2, 8, 16), "float16")
        B: T.Tensor((24, 8), "float16")
        C = T.empty((24, 16))
        with T.Kernel(1):
            a, b = T.alloc_shared(A.shape, A.dtype), T.alloc_fragment(B.shape, B.dtype)
            c, turned = T.alloc_fragment((16, 24), "float32"), T.alloc_shared((24, 16), "float32")
            T.copy(A, a)
            T.copy(B, b)
            for k in T.Pipelined(2, num_stages=2):
                T.gemm(a[k, :, :], b, c, True, True, T.GemmWarpPolicy.FullRow, clear_accum=k == 0)
            T.transpose(c, turned)
            T.copy(turned, C)
        return C

    a, b = numbers(2, 8, 16, dtype=np.float16), numbers(24, 8, dtype=np.float16)
    np.testing.assert_array_equal(kernel(a, b), b.astype(np.float32) @ a.sum(0))


REDUCTIONS = {
    "sum": np.add.reduce,
    "max": np.maximum.reduce,
    "min": np.minimum.reduce,
    "absmax": lambda x, axis: np.abs(x).max(axis),
    "abssum": lambda x, axis: np.abs(x).sum(axis),
    "bitand": np.bitwise_and.reduce,
    "bitor": np.bitwise_or.reduce,
    "bitxor": np.bitwise_xor.reduce,
}


def through_tiles(scope, step, a, shape):
    """Applies `step` to a tile of `a` and one of `shape` that holds threes, and returns the second."""

    @jit
    def kernel(A):
        A: T.Tensor(a.shape, a.dtype)
        Out = T.empty(shape, a.dtype)
        with T.Kernel(1, threads=1 if scope == "local" else 32):
            source, target = (T.alloc_buffer(size, a.dtype, scope=scope) for size in (a.shape, shape))
            T.copy(A, source)
            T.fill(target, 3)
            step(source, target)
            T.copy(target, Out)
        return Out

    return kernel(a)


@pytest.mark.parametrize("scope", ["local.fragment", "local"])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name, scope):
    a = numbers(3, 5, 2, dtype=np.int32)
    result = through_tiles(scope, lambda x, y: getattr(T, f"reduce_{name}")(x, y, dim=1), a, (3, 1, 2))
    np.testing.assert_array_equal(result[:, 0], REDUCTIONS[name](a, 1))


@pytest.mark.parametrize("scope", ["shared", "local"])
def test_reduction_options(scope):
    a = np.float16([1, np.nan, 2])
    assert through_tiles(scope, lambda x, y: T.reduce_sum(x[2:3], y, clear=False), a, (1,)) == 5
    assert through_tiles(scope, T.reduce_max, a, (1,)) == 2
    assert np.isnan(through_tiles(scope, lambda x, y: T.reduce_max(x, y, nan_propagate=True), a, (1,)))


@pytest.mark.parametrize("scope", ["local.fragment", "local"])
def test_scans(scope):
    a = numbers(3, 5)
    np.testing.assert_array_equal(through_tiles(scope, T.cummax, a, a.shape), np.maximum.accumulate(a))
    backwards = through_tiles(scope, lambda x, y: T.cumsum(x, y, dim=-1, reverse=True), a, a.shape)
    np.testing.assert_array_equal(backwards, a[:, ::-1].cumsum(1)[:, ::-1])


def test_any_of_and_all_of():
    def body(Out):
        Out[5] = 1
        Out[0], Out[1] = T.any_of(Out[4:8]), T.all_of(Out[4:8])
        Out[2] = Out[0] > 0 and T.all_of(Out[5:6])

    assert in_kernel(body)[:3] == [1, 0, 1]


@pytest.mark.parametrize("threads", [1, 48, 128])
def test_reducers_count_each_contribution_once(threads):
    def body(Out):
        sums, largest = T.alloc_reducer(2, "int32"), T.alloc_reducer(2, "int32", op="max", replication="all")
        counts = T.alloc_reducer(2, "int32", replication="all")
        T.reducer_init(sums, 1000)
        T.fill(largest, -5)
        T.clear(counts)
        for i, j in T.Parallel(2, 48):
            T.reducer_update(sums[i], (j + 1) * (i + 1))
            largest[i] = T.max(j - 60 * i, largest[i])
            counts[i] += 1
        T.finalize_reducer(sums, Out[0:2])
        T.finalize_reducer(largest)
        T.finalize_reducer(counts)
        for i in T.Parallel(2):
            Out[2 + i], Out[4 + i] = largest[i], counts[i]

    assert in_kernel(body, 6, threads) == [2176, 3352, 47, -5, 48, 48]


def test_atomics_on_regions_happen_once_for_the_block():
    def body(Out):
        tile = T.alloc_fragment(3, "int32")
        T.fill(tile, 2)
        T.atomic_add(Out[6], tile)
        T.atomic_add(Out[0:4], 5)
        T.atomic_max(Out[3:6], tile)
        for i in T.Parallel(1):
            T.atomic_addx2(Out[i], Out[6])

    assert in_kernel(body, threads=32) == [7, 7, 5, 5, 2, 2, 2, 2]


def test_an_atomics_old_value_is_computed_once():
    def body(Out):
        ticket = T.atomic_add(Out[0], 1, return_prev=True, memory_order="acq_rel")
        if ticket < 3:
            T.atomic_store(Out[ticket + 1], ticket + T.atomic_load(Out[7]) + 10)

    assert in_kernel(body, threads=6) == [6, 10, 11, 12, 0, 0, 0, 0]


def test_dp4a():
    def body(Out):
        a, total = T.alloc_local(8, "int8"), T.alloc_var("int32", 1)
        for i in T.serial(8):
            a[i] = 100 - 30 * i
        T.dp4a(a[0], a[4], total)
        Out[0] = total

    assert in_kernel(body, 1) == [1 - 100 * 20 - 70 * 50 - 40 * 80 - 10 * 110]
