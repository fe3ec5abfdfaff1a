"""Two warpgroups take tiles in turn. The simulator has three workers, so a few tiles give each several."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T

STEP = 64


def gemm(M, N, K, tile=(128, 128), threads=256, stages=3, epilogue=None, has_lengths=False, cluster=None):
    """C = A @ B.T, less each column's maximum within a tile if `epilogue` is "reduce"."""
    m, n = tile

    @T.prim_func
    def main(
        A: T.Tensor((M, K), "float16"),
        B: T.Tensor((N, K), "float16"),
        Steps: T.Tensor((64,), "int32"),
        C: T.Tensor((M, N)),
    ):
        with T.Kernel(T.ceildiv(N, n), T.ceildiv(M, m), threads=threads, cluster_dims=cluster) as (x, y):
            a, b = T.alloc_shared((m, STEP), "float16"), T.alloc_shared((n, STEP), "float16")
            c, most = T.alloc_fragment(tile, "float32"), T.alloc_fragment(n, "float32")
            if Steps[y] >= 0 if has_lengths else True:
                T.clear(c)
                for k in T.Pipelined(Steps[y] if has_lengths else K // STEP, num_stages=stages):
                    T.copy(A[y * m, k * STEP], a)
                    T.copy(B[x * n, k * STEP], b)
                    T.gemm(a, b, c, transpose_B=True)
                if epilogue == "reduce":
                    T.reduce_max(c, most, dim=0)
                    for i, j in T.Parallel(m, n):
                        c[i, j] -= most[j]
                elif epilogue == "erf":
                    for i, j in T.Parallel(m, n):
                        c[i, j] *= 1 + T.erf(c[i, j])
                elif epilogue == "thread":
                    Steps[0] = T.get_thread_binding() // 512
                T.copy(c, C[y * m, x * n])

    return main


def arguments(M, N, K):
    return (
        integers(M, K, dtype=torch.half),
        integers(N, K, dtype=torch.half),
        torch.zeros(64).int(),
        integers(M, N),
    )


@pytest.mark.parametrize(("threads", "epilogue"), [(256, None), (128, "reduce")])
def test_each_warpgroup_takes_its_own_tiles(hopper, threads, epilogue):
    program = gemm(T.dynamic("m"), 128, 128, threads=threads, epilogue=epilogue)
    a, b, _, c = tensors = arguments(896, 128, 128)
    kernel = hopper(program, *tensors)
    product = (a.float() @ b.float().T).view(7, 128, 128)
    assert_equal(c, (product - product.amax(1, keepdim=True) if epilogue else product).view(896, 128))
    assert "ping-pong" in remarks(kernel) and "threads: 384" in kernel.explain()
    assert count(kernel, "nvvm.cp.async.bulk.tensor.global") > 0


def test_turns_pass_through_tiles_with_no_steps_or_no_work(hopper):
    a, b, steps, c = tensors = arguments(1280, 128, 192)
    steps[:10] = torch.tensor([3, 0, -1, 1, 3, -1, -1, 2, 0, 3])
    expected = c.clone()
    for y, depth in enumerate(steps[:10] * STEP):
        if depth >= 0:
            expected[y * 128 :][:128] = a[y * 128 :][:128, :depth].float() @ b[:, :depth].float().T
    kernel = hopper(gemm(T.dynamic("m"), 128, 192, stages=4, has_lengths=True), *tensors)
    assert_equal(c, expected)
    assert "ping-pong" in remarks(kernel) and "dynamic scheduler" in remarks(kernel)


def test_blocks_that_share_loads_take_turns_together(hopper):
    a, b, _, c = tensors = arguments(384, 256, 128)
    kernel = hopper(gemm(T.dynamic("m"), 256, 128, cluster=(2, 1, 1)), *tensors)
    assert_equal(c, a.float() @ b.float().T)
    assert "ping-pong" in remarks(kernel) and count(kernel, "multicast") > 0


@pytest.mark.parametrize(
    ("sizes", "options", "reason"),
    [
        ((1024, 1024, 512), {}, "no block has a second tile"),
        ((4096, 4096, 32768), {}, "the epilogue is under 1%"),
        ((4096, 4096, 512), {"tile": (128, 256)}, "one would need 256 registers"),
        ((4096, 4096, 512), {"stages": 6}, "shared memory has no room"),
        ((4096, 4096, 4096), {"threads": 128, "tile": (64, 128)}, "the blocks that share an SM"),
        ((4096, 4096, 512), {"epilogue": "thread"}, "the program may depend on its threads"),
    ],
)
def test_it_is_declined_with_a_reason(sizes, options, reason):
    kernel = tilec.compile(gemm(*sizes, **options), target="sm_90a")
    assert f"do not take tiles in turn, because {reason}" in remarks(kernel)


def test_a_function_with_branches_does_not_spill_the_sums():
    kernel = tilec.compile(gemm(4096, 3072, 512, (128, 192), epilogue="erf"), target="sm_90a")
    (compiled,) = kernel.variant.lowered.kernels.values()
    assert "ping-pong" in remarks(kernel) and compiled.assembly.stack_bytes < 200


def test_the_plan_of_shared_memory_has_each_warpgroups_copy(capsys):
    configs = {tilec.PassConfigKey.TL_DEBUG_MERGE_SHARED_MEMORY_ALLOCATIONS: True}
    tilec.compile(gemm(4096, 4096, 512), target="sm_90a", pass_configs=configs)
    staging = {line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("  C ")}
    assert len(staging) == 4
