"""Clusters of blocks: their ranks, their barrier, and what the passes do around them."""

import math
import runpy
from pathlib import Path

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T


@pytest.mark.parametrize("order", [None, "row", "column"])
@pytest.mark.parametrize("cluster", [(2, 1, 1), (2, 3, 1), (1, 2, 2)])
def test_a_blocks_rank_follows_its_index_in_any_order_of_blocks(hopper, cluster, order):
    @T.prim_func
    def main(Ranks: T.Tensor((2, 6, 6), "int32")):
        with T.ClusterKernel(6, 6, 2, cluster_dims=cluster, threads=1) as (x, y, z):
            if order:
                T.use_swizzle(2, order)
            Ranks[z, y, x] += T.block_rank_in_cluster() + 1

    ranks = torch.zeros(2, 6, 6, dtype=torch.int32)
    kernel = hopper.like_serial_reading(main, ranks)
    within = torch.arange(math.prod(cluster)).view(cluster[::-1])
    assert_equal(ranks, 1 + within.repeat(2 // cluster[2], 6 // cluster[1], 6 // cluster[0]))
    assert "cluster: {} x {} x {} blocks".format(*cluster) in kernel.explain()


def rotation(size, is_split=False):
    """In each round every block takes the row of the next in its cluster."""
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.Tensor((n, 96), "int32")):
        with T.Kernel(n, cluster_dims=size) as block:
            row, rank = T.alloc_shared((96,), "int32"), T.block_rank_in_cluster()
            for _ in T.Pipelined(3, num_stages=2):
                T.copy(A[block - rank + (rank + 1) % size, :], row)
                T.cluster_sync()
                for i in T.Parallel(96):
                    A[block, i] = row[95 - i] + rank
                if is_split:
                    T.cluster_arrive()
                    T.cluster_wait()
                else:
                    T.cluster_sync()

    return main


@pytest.mark.parametrize(("size", "is_split"), [(1, False), (2, True), (4, False), (16, False)])
def test_blocks_of_a_cluster_see_each_others_writes(hopper, size, is_split):
    a = integers(2 * size, 96, dtype=torch.int32, limit=1000)
    expected = a.view(2, size, 96)
    for _ in range(3):
        expected = expected.roll(-1, 1).flip(2) + torch.arange(size)[:, None]
    assert hopper.like_serial_reading(rotation(size, is_split), a).asm["cubin"]
    assert_equal(a, expected.view(-1, 96))


def test_blocks_that_have_ended_are_not_waited_for(hopper):
    @T.prim_func
    def main(A: T.Tensor((4,), "int32")):
        with T.ClusterKernel(4, cluster_dims=4, threads=32) as block:
            if block < 2:
                T.cluster_arrive_relaxed()
                T.cluster_wait()
            A[block] = block

    a = torch.zeros(4, dtype=torch.int32)
    assert "barrier.cluster.arrive.relaxed" in hopper.like_serial_reading(main, a).get_kernel_source()
    assert a.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("synchronises", [False, True])
def test_a_gemm_in_clusters_is_persistent_unless_they_synchronise(hopper, synchronises):
    @T.prim_func
    def main(A: T.Tensor((256, 128), "float16"), B: T.Tensor((64, 128), "float16"), C: T.Tensor((256, 64))):
        with T.ClusterKernel(4, cluster_dims=2) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.fill(c, T.block_rank_in_cluster())
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[block * 64, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            if synchronises:
                T.cluster_sync()
            T.copy(c, C[block * 64, 0])

    a, b, c = integers(256, 128, dtype=torch.half), integers(64, 128, dtype=torch.half), torch.zeros(256, 64)
    kernel = hopper(main, a, b, c)
    assert_equal(c, a.float() @ b.float().T + torch.arange(256)[:, None] // 64 % 2)
    assert bool(count(kernel, ", persistent")) == bool(count(kernel, "elect")) != synchronises
    assert ("must not pass" if synchronises else "static scheduler") in remarks(kernel)


def test_a_grid_is_made_of_whole_clusters(hopper):
    with pytest.raises(
        tilec.TilecError, match="dimension 0 of the grid must be a multiple of the cluster's 2"
    ):
        hopper(rotation(2), integers(3, 96, dtype=torch.int32))


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ((2, 2), "dimension 1 of the grid must be a multiple of the cluster's 2 blocks, but is 3"),
        ((1, 1, 2), "dimension 2 of the grid .* but is 1"),
        (0, "a cluster has 1 to 16 blocks"),
        ((8, 3), "a cluster has 1 to 16 blocks"),
    ],
)
def test_a_cluster_that_cannot_be_is_refused(dims, message):
    with pytest.raises(tilec.CompileError, match=message) as caught:

        @T.prim_func
        def main(A: T.Tensor((1,))):
            with T.ClusterKernel(8, 3, cluster_dims=dims):
                A[0] = 1

    assert caught.value.file == __file__


@pytest.mark.parametrize("target", ["sm_89", "gfx942"])
def test_older_targets_refuse_clusters(target):
    with pytest.raises(tilec.CompileError, match=f"{target} has no clusters; .*sm_90a"):
        tilec.compile(rotation(2), target=target)


def simulate(body):
    @T.prim_func
    def main(A: T.Tensor((1,), "int32")):
        with T.ClusterKernel(2, cluster_dims=2, threads=64):
            body()
            A[0] = 1

    tilec.compile(main, target="sm_90a", execution_backend="sim")(torch.zeros(1, dtype=torch.int32))


def test_the_simulator_reports_where_each_block_of_a_deadlocked_cluster_waits():
    @T.macro
    def crossed():
        if T.block_rank_in_cluster() == 1 and T.get_thread_binding() >= 32:
            T.sync_threads(1, 64)
        T.cluster_sync()

    with pytest.raises(tilec.SimulationError) as caught:
        simulate(crossed)
    first, second = caught.value.message.split("deadlock in block (1, 0, 0)")
    assert "at the cluster's barrier for threads 32" in first and "of block (1, 0, 0)" in first
    assert "at barrier 1, which has 32 of its 64 threads" in second and __file__ in second


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([T.cluster_wait], "needs an arrival first"),
        ([T.cluster_arrive] * 2, "a second arrival .* needs a wait"),
    ],
)
def test_the_simulator_needs_arrivals_and_waits_to_alternate(steps, message):
    with pytest.raises(tilec.SimulationError, match=message):
        simulate(lambda: [step() for step in steps])


@pytest.mark.parametrize(("M", "N", "K"), [(256, 64, 64), (150, 100, 328)])
def test_a_multicast_gemm_is_exact(hopper, M, N, K):
    matmul = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "multicast_gemm.py"))["matmul"]
    a, b, c = (integers(*shape, dtype=torch.half) for shape in ((M, K), (N, K), (M, N)))
    kernel = hopper(matmul(M, N, K, block_m=64, block_n=64, stages=2), a, b, c)
    assert_equal(c, a.float() @ b.float().T)
    ptx = kernel.get_kernel_source()
    assert "multicast::cluster" in ptx and "mbarrier.arrive.shared::cluster" in ptx and kernel.asm["cubin"]


def shared_rows(mask, frees_for_all=True, arrivals=4 * 32):
    """Twice, each of four blocks asks for a row of its own, and adds the one that it gets to its output."""

    @T.prim_func
    def main(A: T.Tensor((8, 64), "int32"), B: T.Tensor((4, 64), "int32")):
        with T.ClusterKernel(4, cluster_dims=4, threads=32) as block:
            row = T.alloc_shared((64,), "int32")
            full, free = T.alloc_barrier(32), T.alloc_cluster_barrier(arrivals)
            for step in T.serial(2):
                if frees_for_all:
                    T.mbarrier_wait_parity(free, step + 1)
                T.tma_copy(A[step * 4 + block, :], row, barrier=full, cluster_mask=mask(block))
                T.mbarrier_arrive(full)
                T.mbarrier_wait_parity(full, step)
                for i in T.Parallel(64):
                    B[block, i] += row[i]
                for rank in range(4):
                    T.mbarrier_arrive(free, rank)

    return main


@pytest.mark.parametrize(
    ("mask", "sources"),
    [
        (lambda rank: 0b1111, [0, 0, 0, 0]),
        (lambda rank: 0b1010, [0, 1, 2, 1]),
        (lambda rank: 0b11 << rank // 2 * 2, [0, 0, 2, 2]),
    ],
    ids=["all", "some", "by rank"],
)
def test_the_lowest_block_in_a_mask_loads_for_them_all(hopper, mask, sources):
    a, b = integers(8, 64, dtype=torch.int32, limit=1000), torch.zeros(4, 64, dtype=torch.int32)
    assert hopper(shared_rows(mask), a, b).asm["cubin"]
    assert_equal(b, a[:4][sources] + a[4:][sources])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"frees_for_all": False}, "race on .* of block .*: thread .* starts an asynchronous write"),
        ({"arrivals": 5 * 32}, "(?s)the mbarrier `free`, which lacks 32 of 160 arrivals.*block .3, 0, 0."),
    ],
)
def test_the_simulator_finds_a_wrong_protocol_between_blocks(fault, message):
    kernel = tilec.compile(
        shared_rows(lambda rank: 0b1111, **fault), target="sm_90a", execution_backend="sim"
    )
    with pytest.raises(tilec.SimulationError, match=message):
        kernel(torch.zeros(8, 64, dtype=torch.int32), torch.zeros(4, 64, dtype=torch.int32))


def test_sm_120_has_clusters_but_no_multicast():
    assert tilec.compile(rotation(2), target="sm_120").asm["cubin"]
    with pytest.raises(tilec.CompileError, match=r"sm_120 has no multicast; .* sm_90a, sm_100a"):
        tilec.compile(shared_rows(lambda rank: 15), target="sm_120")


def test_a_mask_or_a_rank_outside_the_cluster_is_refused():
    with pytest.raises(tilec.CompileError, match="a bit for each of the cluster's 4 blocks, but is 16"):
        shared_rows(lambda rank: 16)
    with pytest.raises(tilec.CompileError, match="ranks 0 to 1, but `cta_id` is 2"):
        simulate(lambda: T.mbarrier_arrive(T.alloc_barrier(64), 2))
    with pytest.raises(tilec.SimulationError, match="ranks 0 to 1, not 2"):
        simulate(lambda: T.mbarrier_arrive(T.alloc_barrier(64), T.block_rank_in_cluster() + 1))
