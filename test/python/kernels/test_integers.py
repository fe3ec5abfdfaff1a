"""Indices mean the same at every size, narrow integers compute in 32 bits, and positions do not overflow."""

import pytest
import torch
from harness import assert_equal, remarks

import tilec
import tilec.language as T

pytestmark = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
LIMIT = 2**31 - 1


@pytest.mark.parametrize("tiles", [1, 2])
@pytest.mark.parametrize(
    "start",
    [
        lambda b, k, ty, tiles: b * 8 - 3,
        lambda b, k, ty, tiles: b % tiles * 8 - 3,
        lambda b, k, ty, tiles: k * 8 - 3,
        lambda b, k, ty, tiles: ty - 3,
    ],
)
def test_a_halo_reads_zero_before_the_start_at_any_size(run, tiles, start):
    @T.prim_func
    def program(X: T.Tensor((16,)), Y: T.Tensor((3,))):
        with T.Kernel(tiles, threads=32) as b:
            for k in range(tiles - 1, -1, -1):
                if b == 0 and k == 0:
                    for i in T.Parallel(3):
                        Y[i] = X[start(b, k, T.get_thread_binding(1), tiles) + i]

    run(program, torch.arange(1.0, 17), y := torch.ones(3))
    assert not y.any()


def test_an_index_that_is_always_negative_counts_from_the_end(run):
    @T.prim_func
    def program(X: T.Tensor((16,)), Y: T.Tensor((3, 4))):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(4):
                Y[0, i], Y[1, i] = X[-2 * i - 1], X[i % 4 - 4]
            for k in range(-1, -5, -1):
                Y[-1, k] = X[k]

    run(program, torch.arange(16.0), y := torch.ones(3, 4))
    assert y.tolist() == [[15, 13, 11, 9], [12, 13, 14, 15], [12, 13, 14, 15]]


def test_an_index_before_the_start_of_a_tile_is_refused(target):
    with pytest.raises(tilec.CompileError, match="is outside `tile`"):

        @T.prim_func
        def program(X: T.Tensor((8,))):
            with T.Kernel(1, threads=32):
                tile = T.alloc_shared((8,), "float32")
                for i in T.Parallel(8):
                    tile[i - 8] = X[i]


NARROW = [
    lambda a, b: (a & 15) - (b & 15),
    lambda a, b: a * b + a,
    lambda a, b: (a + b) >> 1,
    lambda a, b: (a << 4) >> 2,
    lambda a, b: -a - ~b,
    lambda a, b: abs(a - b),
    lambda a, b: T.max(a - b, b - a),
    lambda a, b: a + b > a,
    lambda a, b: T.if_then_else(a > b, b - a, a + b),
]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_narrow_integers_wrap_only_when_they_are_narrowed(run, dtype):
    @T.prim_func
    def program(X: T.Tensor((2, 32), dtype), Y: T.Tensor((len(NARROW) + 3, 32), "int32")):
        with T.Kernel(1, threads=32):
            i = T.get_thread_binding()
            for row, formula in enumerate(NARROW):
                named = formula(X[0, i], X[1, i])
                Y[row, i] = named
            total = X[0, i] + X[1, i]
            Y[-3, i] = T.shfl_xor(total, 0)
            Y[-2, i], Y[-1, i] = T.cast(total, dtype), T.reinterpret(total, dtype)

    limits = torch.iinfo(getattr(torch, dtype))
    x = torch.randint(limits.min, limits.max + 1, (2, 32), dtype=getattr(torch, dtype))
    run(program, x, y := torch.zeros(len(NARROW) + 3, 32, dtype=torch.int32))
    assert y[:-3].tolist() == [[*map(formula, *x.tolist())] for formula in NARROW]
    assert_equal(y[-3:], torch.stack([x.int().sum(0), x[0] + x[1], x[0] + x[1]]))


@pytest.mark.parametrize(
    ("start", "stop", "step"),
    [(0, LIMIT - 15, 1 << 28), (-LIMIT, LIMIT, 1 << 30), (LIMIT, -5, -(1 << 29)), (LIMIT - 3, LIMIT, 1000)],
)
def test_loops_near_the_limit_of_int32(run, start, stop, step):
    @T.prim_func
    def program(Y: T.Tensor((5,), "int64"), start: T.int32, stop: T.int32, step: T.int32):
        with T.Kernel(1, threads=1):
            for i in range(start, stop, step):
                Y[0] += 1
                Y[1] = i
            for i in T.Pipelined(stop - 2, stop + 20):
                Y[2] += i
            Y[3], Y[4] = T.ceildiv(stop, 128), (stop + 99) // 100

    run(program, y := torch.zeros(5, dtype=torch.int64), start, stop, step)
    trips = range(start, stop, step)
    assert y.tolist() == [
        len(trips),
        trips[-1],
        sum(range(stop - 2, stop + 20)),
        -(-stop // 128),
        -(-stop // 100),
    ]


def test_data_hashes_and_casts_wrap(run):
    @T.prim_func
    def program(X: T.Tensor((1,), "int32"), Y: T.Tensor((4,), "bool"), n: T.int32):
        with T.Kernel(1, threads=1):
            Y[0], Y[1], Y[2], Y[3] = n + 9 < 0, X[0] + 9 < 0, (n ^ 1) + 9 < 0, T.cast(n + 9, "int32") < 0

    run(program, torch.tensor([LIMIT], dtype=torch.int32), y := torch.zeros(4, dtype=torch.bool), LIMIT)
    assert y.tolist() == [False, True, True, True]


def test_a_pipeline_that_ends_at_the_limit_of_int32(run):
    @T.prim_func
    def program(X: T.Tensor((4, 128)), Y: T.Tensor((128,)), start: T.int32, stop: T.int32):
        with T.Kernel(1, threads=32):
            tile = T.alloc_shared((128,), "float32")
            for k in T.Pipelined(start, stop, num_stages=4):
                T.copy(X[k % 4, :], tile)
                for i in T.Parallel(128):
                    Y[i] += tile[127 - i]

    x, y = torch.arange(512.0).view(4, 128), torch.zeros(128)
    run(program, x, y, LIMIT - 3, LIMIT)
    assert_equal(y, x[:3].sum(0).flip(0))


@pytest.mark.parametrize("is_skipping", [False, True])
def test_a_mask_near_the_limit_of_int32(run, is_skipping):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), Y: T.Tensor((2, 64, 64)), first: T.int32, n: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            for k in range(2):
                T.gemm(a, a, c, clear_accum=True)
                for i, j in T.Parallel(64, 64):
                    c[i, j] = T.if_then_else(first + k * 64 + j < n, c[i, j], -1.0)
                T.copy(c, Y[k, :, :])

    configs = {tilec.PassConfigKey.TILEC_DISABLE_MASK_SKIPPING: not is_skipping}
    a, y = torch.ones(64, 64, dtype=torch.float16), torch.zeros(2, 64, 64)
    kernel = run(program, a, y, LIMIT - 101, LIMIT - 1, pass_configs=configs)
    assert ("only in the steps that need it" in remarks(kernel)) == is_skipping
    assert_equal(y[:, 0].flatten(), torch.where(torch.arange(128) < 100, 64, -1))
