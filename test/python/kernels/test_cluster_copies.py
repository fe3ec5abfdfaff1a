"""`T.copy_cluster` in each of its forms, and the queries of a cluster's place."""

import pytest
import torch
from harness import Runner, assert_equal, count, integers, remarks

import tilec
import tilec.language as T
from tilec.errors import SimulationError, TilecError

simulated = Runner("sm_90a", "cpu")


def passing_on(shape, dtype, part, has_barrier, to=None, threads=128):
    """Each of 4 blocks sends `part` of its tile to the next, which has ones elsewhere."""

    @T.prim_func
    def program(X: T.Tensor((4, *shape), dtype), Y: T.Tensor((4, *shape), to or dtype)):
        with T.ClusterKernel(4, cluster_dims=4, threads=threads) as bx:
            own, received = T.alloc_shared(shape, dtype), T.alloc_shared(shape, to or dtype)
            landed = T.alloc_barrier(1)
            T.copy(X[bx, :, :], own)
            T.fill(received, 1)
            T.cluster_sync()
            barrier = landed if has_barrier else None
            T.copy_cluster(own[part], received[part], dst_block=(bx + 1) % 4, remote_barrier=barrier)
            if has_barrier:
                T.mbarrier_wait_parity(landed, 0)
            else:
                T.cluster_sync()
            T.copy(received, Y[bx, :, :])

    return program


def check_passing_on(run, shape, dtype, part, has_barrier, to=None, **options):
    x = integers(4, *shape, dtype=T.dtype(dtype).as_torch(), limit=100)
    y = torch.zeros(4, *shape, dtype=T.dtype(to or dtype).as_torch())
    kernel = run(passing_on(shape, dtype, part, has_barrier, to, **options), x, y)
    expected = torch.ones_like(y)
    expected[:, part[0], part[1]] = x.roll(1, 0)[:, part[0], part[1]].to(y.dtype)
    assert_equal(y, expected)
    return kernel


ALL = slice(None)


@pytest.mark.parametrize(
    ("shape", "dtype", "part", "copies"),
    [
        ((32, 64), "float32", (ALL, ALL), 1),
        ((32, 64), "float32", (slice(8, 24), ALL), 2),
        ((5, 24), "float16", (slice(1, 4), slice(8, 24)), 3),
        ((32, 64), "float16", (slice(3, 9), slice(8, 40)), 0),
        ((3, 7), "int8", (ALL, ALL), 0),
    ],
)
def test_onto_a_barrier(hopper, shape, dtype, part, copies):
    kernel = check_passing_on(hopper, shape, dtype, part, has_barrier=True)
    assert kernel.asm["ptx"].count("cp.async.bulk.shared::cluster.shared::cta") == copies
    assert ("threads copy `own`" in remarks(kernel)) == (not copies)


@pytest.mark.parametrize(
    ("shape", "dtype", "part", "options"),
    [
        ((32, 64), "float16", (ALL, ALL), {}),
        ((9, 10), "float32", (slice(2, 9), 3), {"threads": 48}),
        ((16, 32), "float32", (ALL, ALL), {"to": "bfloat16"}),
    ],
)
def test_before_the_clusters_barrier(hopper, shape, dtype, part, options):
    kernel = check_passing_on(hopper, shape, dtype, part, has_barrier=False, **options)
    assert "st.shared::cluster" in kernel.asm["ptx"]


@pytest.mark.parametrize("target", ["sm_100a", "sm_120"])
def test_on_blackwell(target):
    check_passing_on(Runner(target, "cpu"), (16, 32), "float32", (ALL, ALL), has_barrier=True)


@pytest.mark.parametrize("has_barrier", [False, True])
def test_gemm_reads_what_another_block_sent(hopper, has_barrier):
    @T.prim_func
    def program(X: T.Tensor((2, 64, 32), "float16"), Y: T.Tensor((2, 64, 64), "float32")):
        with T.ClusterKernel(2, cluster_dims=2) as bx:
            own, received = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            product, landed = T.alloc_fragment((64, 64), "float32"), T.alloc_barrier(1)
            T.copy(X[bx, :, :], own)
            T.copy_cluster(own, received, dst_block=1 - bx, remote_barrier=landed if has_barrier else None)
            if has_barrier:
                T.mbarrier_wait_parity(landed, 0)
            else:
                T.cluster_sync()
            T.gemm(own, received, product, transpose_B=True, clear_accum=True)
            T.copy(product, Y[bx, :, :])

    x, y = integers(2, 64, 32, dtype=torch.half), torch.zeros(2, 64, 64)
    hopper(program, x, y)
    assert_equal(y, x.double() @ x.flip(0).double().mT)


def test_gather_into_one_block(hopper):
    @T.prim_func
    def program(X: T.Tensor((4, 64), "float32"), Y: T.Tensor((64,), "float32")):
        with T.ClusterKernel(4, cluster_dims=4) as bx:
            own, parts = T.alloc_shared((64,), "float32"), T.alloc_shared((4, 64), "float32")
            landed = T.alloc_barrier(4)
            T.copy(X[bx, :], own)
            if T.get_thread_binding() == 0:
                T.copy_cluster(own, parts[T.block_rank_in_cluster(), :], dst_block=0, remote_barrier=landed)
            if bx == 0:
                T.mbarrier_wait_parity(landed, 0)
                for i in T.Parallel(64):
                    Y[i] = parts[0, i] + parts[1, i] + parts[2, i] + parts[3, i]

    x, y = integers(4, 64), torch.zeros(64)
    hopper(program, x, y)
    assert_equal(y, x.sum(0))


def two_blocks(body):
    @T.prim_func
    def program(X: T.Tensor((2, 128), "float32"), Y: T.Tensor((2, 128), "float32")):
        with T.ClusterKernel(2, cluster_dims=2) as bx:
            own, received = T.alloc_shared((128,), "float32"), T.alloc_shared((128,), "float32")
            T.copy(X[bx, :], own)
            body(X, own, received, 1 - bx, T.alloc_barrier(1))
            T.copy(received, Y[bx, :])

    return program


def reads_with_no_barrier(X, own, received, other, landed):
    T.copy_cluster(own, received, dst_block=other)


def overwrites_the_source(X, own, received, other, landed):
    T.copy_cluster(own, received, dst_block=other, remote_barrier=landed)
    T.mbarrier_wait_parity(landed, 0)
    T.clear(own)


def sends_too_early(X, own, received, other, landed):
    T.clear(received)
    T.copy_cluster(own, received, dst_block=other, remote_barrier=landed)
    T.mbarrier_wait_parity(landed, 0)


@pytest.mark.parametrize(
    ("body", "buffer"),
    [(reads_with_no_barrier, "received"), (overwrites_the_source, "own"), (sends_too_early, "received")],
)
def test_sanitizer_finds_races_between_blocks(body, buffer):
    with pytest.raises(SimulationError, match=f"race on `{buffer}`"):
        simulated(two_blocks(body), torch.rand(2, 128) + 1, torch.zeros(2, 128))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dst_block": 2}, "ranks 0 to 1"),
        ({"cluster_mask": 0b111}, "a bit for each of the cluster's 2 blocks"),
        ({"cluster_mask": 0b11}, "loads a tensor"),
        ({"cluster_mask": 0b11, "dst_block": 0}, "not both"),
        ({"remote_barrier": 0}, "needs `dst_block`"),
    ],
)
def test_refusals(keywords, message):
    with pytest.raises(TilecError, match=message):
        tilec.compile(two_blocks(lambda X, own, received, *_: T.copy_cluster(own, received, **keywords)))


def multicast_gemm(mask, row):
    @T.prim_func
    def program(A: T.Tensor((512, 96), "float16"), B: T.Tensor((96, 16), "float16"), C: T.Tensor((512, 16))):
        with T.ClusterKernel(4, 2, cluster_dims=4) as (bx, by):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 16), "float16")
            c = T.alloc_fragment((64, 16), "float32")
            T.clear(c)
            for k in T.Pipelined(3, num_stages=2):
                T.copy_cluster(A[row(bx, by) * 64, k * 32], a, cluster_mask=mask)
                T.copy(B[k * 32, 0], b)
                T.gemm(a, b, c)
            T.copy(c, C[(4 * by + bx) * 64, 0])

    return program


def check_multicast(run, mask, row, rows):
    a, b, c = integers(512, 96, dtype=torch.half), integers(96, 16, dtype=torch.half), torch.zeros(512, 16)
    kernel = run(multicast_gemm(mask, row), a, b, c)
    assert_equal(c, a.view(8, 64, 96)[rows].view(512, 96).double() @ b.double())
    return kernel


def test_multicast_of_one_tile_keeps_the_producer(hopper):
    kernel = check_multicast(hopper, 0b1111, lambda bx, by: by, [0] * 4 + [1] * 4)
    assert "and a producer" in kernel.explain() and count(kernel, "multicast_mask")


@pytest.mark.parametrize("runner", ["hopper", "blackwell"])
def test_multicast_takes_the_lowest_blocks_tile(request, runner):
    rows = [0, 1, 2, 1, 4, 5, 6, 5]
    check_multicast(request.getfixturevalue(runner), 0b1010, lambda bx, by: 4 * by + bx, rows)


def test_queries(hopper):
    @T.prim_func
    def program(Y: T.Tensor((4, 6, 2), "int32")):
        with T.ClusterKernel(4, 6, cluster_dims=(2, 3), threads=32) as (bx, by):
            assert T.get_cluster_dims() == [2, 3, 1] and T.get_cluster_size() == 6
            assert T.get_cluster_extents() == [2, 2, 1] and T.get_cluster_id(2) == 0
            Y[bx, by, 0], Y[bx, by, 1] = T.get_cluster_ids()

    y = torch.zeros(4, 6, 2, dtype=torch.int32)
    hopper(program, y)
    assert_equal(y, torch.cartesian_prod(torch.arange(4) // 2, torch.arange(6) // 3).view(4, 6, 2))
