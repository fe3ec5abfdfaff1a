"""Binding a call's arguments. The reference interpreter runs these, as the checks come before any backend."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec import ArgumentError, CompileError


def build(program, **options):
    return tilec.compile(program, execution_backend="reference", **options)


def adder(dtype="float32"):
    m = T.dynamic("m")

    @T.prim_func
    def add(A: T.Tensor((m, 4), dtype), B: T.Tensor((m, 4), dtype), C: T.Tensor((m, 4), dtype)):
        with T.Kernel(m, threads=32) as row:
            for j in T.Parallel(4):
                C[row, j] = A[row, j] + B[row, j]

    return add


@pytest.fixture(scope="module")
def add():
    return build(adder(), out_idx=-1)


def test_a_dynamic_size_is_read_from_each_call(add):
    for rows in (3, 16, 3):
        a, b = torch.randn(rows, 4), torch.randn(rows, 4)
        assert torch.equal(add(a, b), a + b)


def test_arguments_may_be_named(add):
    a, b = torch.randn(2, 4), torch.randn(2, 4)
    assert torch.equal(add(a, B=b), a + b)


def test_an_empty_tensor_gives_an_empty_output(add):
    assert add(torch.empty(0, 4), torch.empty(4, 0).T).shape == (0, 4)


def test_the_stride_of_a_dimension_of_size_one_is_ignored(add):
    a = torch.randn(1, 100)[:, :4]
    assert torch.equal(add(a, a), a + a)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "uint16"])
def test_numpy_arrays_come_back_as_numpy_arrays(dtype):
    a = np.arange(8).reshape(2, 4).astype(getattr(ml_dtypes, dtype, dtype))
    c = build(adder(dtype), out_idx=2)(a, a)
    assert isinstance(c, np.ndarray)
    assert c.dtype == a.dtype
    assert np.array_equal(c, a + a)


class Foreign:
    """An array of a library that tilec knows only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__, self.array = array.__dlpack__, array.__dlpack_device__, array

    def __array_namespace__(self):
        return Foreign

    @staticmethod
    def from_dlpack(other):
        return Foreign(np.from_dlpack(other))


def test_dlpack_arrays_come_back_as_their_own_kind(add):
    a = np.arange(8, dtype=np.float32).reshape(2, 4)
    for _ in range(2):
        c = add(Foreign(a), Foreign(a))
        assert isinstance(c, Foreign)
        assert np.array_equal(c.array, a + a)


GOOD = torch.zeros(3, 4)


@pytest.mark.parametrize(
    ("b", "message"),
    [
        (torch.zeros(3, 4, dtype=torch.float16), "`B` must have dtype float32, but has float16"),
        (np.zeros((3, 4), ">f4"), "`B` must have dtype float32, but has >f4"),
        (torch.zeros(12), r"`B` must have shape \(m, 4\), but has \(12,\)"),
        (torch.zeros(1, 3, 4), r"`B` must have shape \(m, 4\), but has \(1, 3, 4\)"),
        (torch.zeros(3, 5), "`B` must have size 4 in dimension 1, but has 5"),
        (torch.zeros(2, 4), r"`B` must have size m = 3 \(from `A`\) in dimension 0, but has 2"),
        (torch.zeros(3, 8)[:, :4], "`B` must have stride 4 in dimension 0, but has 8"),
        (torch.zeros(4).expand(3, 4), "`B` must have stride 4 in dimension 0, but has 0"),
        (np.zeros((3, 4), np.float32)[::-1], "`B` has a stride of -16 bytes"),
        (
            np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4),
            "`B` is not aligned to its 4-byte elements",
        ),
        (torch.zeros(3, 4, device="meta"), "`B` is on meta"),
        (torch.zeros(3, 4).to_sparse(), "`B` must be a tensor, but is a sparse tensor"),
        (torch.zeros(3, 4, dtype=torch.complex64).conj().imag, "`B` is a lazily negated view"),
        (None, "`B` is None, but the kernel uses it"),
        ([[0.0] * 4] * 3, "`B` must be a tensor, but is list"),
        (4096, "`B` must be a tensor, but is int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_tensor_is_named_at_the_callers_line(add, b, message):
    add(GOOD, GOOD)
    with pytest.raises(ArgumentError, match=message) as caught:
        add(GOOD, b)
    assert caught.value.file == __file__
    assert str(caught.value).endswith("add(GOOD, b)")


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ([GOOD], {}, r"expected 2 arguments \(A, B\), but got 1"),
        ([GOOD] * 3, {}, "but got 3; the call allocates and returns C"),
        ([GOOD], {"A": GOOD}, "`A` is given twice"),
        ([GOOD], {"D": GOOD}, "`D` is not a parameter"),
    ],
)
def test_the_argument_list_is_checked(add, arguments, keywords, message):
    with pytest.raises(ArgumentError, match=message):
        add(*arguments, **keywords)


def test_only_a_tensor_that_is_written_must_be_writable():
    frozen, c, kernel = np.ones((2, 4), np.float32), np.zeros((2, 4), np.float32), build(adder())
    frozen.flags.writeable = False
    assert kernel(frozen, frozen, c) is None
    assert (c == 2).all()
    with pytest.raises(ArgumentError, match="`C` is read-only"):
        kernel(c, c, frozen)


def test_an_untouched_tensor_may_be_none_even_if_it_shares_a_size():
    m, unread = T.dynamic("m"), T.dynamic("unread")

    @T.prim_func
    def count(Unused: T.Tensor((m, unread)), A: T.Tensor((m,), "int32")):
        with T.Kernel(m, threads=32) as i:
            T.reshape(Unused, (m * unread,))
            A[i] = m

    a, kernel = torch.zeros(3, dtype=torch.int32), build(count)
    kernel(None, a)
    assert a.tolist() == [3, 3, 3]
    with pytest.raises(ArgumentError, match="`A` must have size m = 5"):
        kernel(torch.zeros(5, 1), a)


def test_a_size_that_only_a_missing_tensor_has_is_refused():
    m = T.dynamic("m")

    @T.prim_func
    def size(Unused: T.Tensor((m,)), A: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32):
            A[0] = m

    with pytest.raises(ArgumentError, match="no value of `m`"):
        build(size, out_idx=1)(None)


def test_sizes_are_solved_from_linear_expressions_in_any_order():
    m, n = T.dynamic("m"), T.dynamic("n")

    @T.prim_func
    def sizes(A: T.Tensor((m + 2 * n,)), B: T.Tensor((m + 1,)), C: T.Tensor((m, n, T.ceildiv(n, 2)))):
        with T.Kernel(1, threads=32):
            C[0, 0, 0] = A[0] + B[0]

    kernel = build(sizes, out_idx=2)
    assert kernel(torch.zeros(13), torch.zeros(4)).shape == (3, 5, 3)
    with pytest.raises(ArgumentError, match="no value of `n` for dimension 0 of `A`"):
        kernel(torch.zeros(12), torch.zeros(4))


def test_a_size_that_needs_64_bits_is_refused_for_a_32_bit_symbol():
    m, stride = T.dynamic("m"), T.dynamic("stride")

    @T.prim_func
    def first(A: T.StridedTensor((m,), (stride,)), B: T.Tensor((1,))):
        with T.Kernel(1, threads=32):
            B[0] = A[0]

    with pytest.raises(ArgumentError, match=r"`A` makes `m` 2147483648, which does not fit int32"):
        build(first, out_idx=1)(torch.zeros(1).expand(2**31))


def test_dynamic_strides_follow_the_tensor():
    rows, columns = T.dynamic("rows"), T.dynamic("columns")

    @T.prim_func
    def gather(A: T.StridedTensor((3, 4), (rows, columns)), B: T.Tensor((3, 4))):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(3, 4):
                B[i, j] = A[i, j]

    kernel = build(gather, out_idx=1)
    for a in (torch.randn(3, 9)[:, 1:5], torch.randn(4, 3).T, torch.randn(4).expand(3, 4)):
        assert torch.equal(kernel(a), a)


def test_four_bit_tensors_are_packed_along_their_last_dimension():
    @T.prim_func
    def reverse(A: T.Tensor((2, 8), "uint4"), B: T.Tensor((2, 8), "uint4")):
        with T.Kernel(1, threads=32):
            for i, j in T.Parallel(2, 8):
                B[i, j] = A[i, 7 - j]

    kernel, a = build(reverse, out_idx=1), np.array([[0x10, 0x32, 0x54, 0x76], [0xFE, 0, 0, 0]], np.uint8)
    expected = [[0x67, 0x45, 0x23, 0x01], [0, 0, 0, 0xEF]]
    assert (
        kernel(a).tolist()
        == kernel(torch.tensor(a)).tolist()
        == kernel(a.view(np.int32)).tolist()
        == expected
    )
    with pytest.raises(ArgumentError, match=r"size 8 in dimension 1, but has 16 \(sizes count uint4"):
        kernel(np.zeros((2, 8), np.uint8))
    with pytest.raises(ArgumentError, match="packed along the last dimension"):
        kernel(np.zeros((2, 8), ml_dtypes.uint4))


def store(dtype):
    @T.prim_func
    def put(x: T.dtype(dtype), A: T.Tensor((1,), "float64")):
        with T.Kernel(1, threads=32):
            A[0] = x

    return build(put, out_idx=1)


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("int8", -128, -128),
        ("uint32", 2**32 - 1, 2**32 - 1),
        ("int64", np.int64(2**40), 2**40),
        ("bool", np.True_, 1),
        ("float32", 3, 3),
        ("float32", 0.1, float(np.float32(0.1))),
        ("float16", 1e6, np.inf),
        ("bfloat16", 259, 260),
        ("float8_e4m3fn", 1000, 448),
    ],
)
def test_scalars_are_converted_to_their_type(dtype, value, expected):
    assert store(dtype)(value).item() == expected


@pytest.mark.parametrize(
    ("dtype", "value", "message"),
    [
        ("int32", 2**31, "is 2147483648, which does not fit int32"),
        ("uint8", -1, "is -1, which does not fit uint8"),
        ("int32", 1.5, "must be a scalar of type int32, but is float"),
        ("bool", 2, "is 2, which does not fit bool"),
        ("float32", "1", "must be a scalar of type float32, but is str"),
        ("float32", torch.zeros(2), "must be a scalar of type float32, but is Tensor"),
        ("float32", None, "must be a scalar of type float32, but is NoneType"),
    ],
)
def test_a_wrong_scalar_is_named(dtype, value, message):
    with pytest.raises(ArgumentError, match=f"`x` {message}"):
        store(dtype)(value)


def test_a_scalar_may_give_the_size_of_an_output():
    n = T.dynamic("n")

    @T.prim_func
    def iota(count: n, A: T.Tensor((n,), "int32")):
        with T.Kernel(count, threads=32) as i:
            A[i] = i

    kernel = build(iota, out_idx=1)
    assert [kernel(count).tolist() for count in (3, 5)] == [[0, 1, 2], [0, 1, 2, 3, 4]]
    with pytest.raises(ArgumentError, match=r"output `A` would have shape \(-1,\)"):
        kernel(-1)


def test_several_outputs_come_back_as_a_list_in_the_order_asked_for():
    @T.prim_func
    def pair(A: T.Tensor((1,)), B: T.Tensor((1,)), C: T.Tensor((1,))):
        with T.Kernel(1, threads=32):
            A[0], C[0] = B[0] + 1, B[0] + 2

    assert build(pair, out_idx=[-1, 0])(torch.zeros(1)) == [2, 1]


@pytest.mark.parametrize(
    ("out_idx", "message"), [(3, "not one of add's 3 parameters"), ([2, -1], "`C` twice")]
)
def test_a_wrong_out_idx_is_refused(out_idx, message):
    with pytest.raises(CompileError, match=message):
        build(adder(), out_idx=out_idx)
