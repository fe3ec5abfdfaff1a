"""Plain copies in a cluster, which the producers share by multicast where their blocks all make them."""

import pytest
import torch
from harness import Runner, assert_equal, integers, remarks

import tilec
import tilec.language as T
from tilec.runtime.target import current_gpu


@pytest.fixture(params=["sm_90a", "sm_100a"])
def multicasting(request, device, disabling):
    if device == "cuda" and not current_gpu().runs(request.param):
        pytest.skip(f"this GPU cannot run {request.param}")
    return Runner(request.param, device, disabling)


def matmul(cluster, n=64, swizzle=False, steps=lambda bx, by: 5):
    @T.prim_func
    def matmul(
        A: T.Tensor((250, 160), "float16"), B: T.Tensor((4 * n, 160), "float16"), C: T.Tensor((250, 4 * n))
    ):
        with T.ClusterKernel(4, 4, cluster_dims=cluster) as (bx, by):
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((n, 32), "float16")
            c = T.alloc_fragment((64, n), "float32")
            T.use_swizzle(2, enable=swizzle)
            T.clear(c)
            for k in T.Pipelined(steps(bx, by), num_stages=2):
                T.copy(A[bx * 64, k * 32], a)
                T.copy(B[by * n, k * 32], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[bx * 64, by * n])

    return matmul


def multicasts(kernel):
    return sum("bulk.tensor" in line and "multicast_mask" in line for line in kernel.asm["gpu"].splitlines())


def operands(n=64):
    a, b = (integers(rows, 160, dtype=torch.float16) for rows in (250, 4 * n))
    return a, b, torch.empty(250, 4 * n)


@pytest.mark.parametrize(
    ("cluster", "swizzle", "shared"),
    [((2, 1, 1), False, 1), ((1, 4, 1), False, 1), ((2, 2, 1), False, 2), ((4, 2, 1), True, 2)],
)
def test_each_operand_is_shared_along_the_other_dimension(multicasting, cluster, swizzle, shared):
    a, b, c = operands()
    kernel = multicasting(matmul(cluster, swizzle=swizzle), a, b, c)
    assert_equal(c, a.double() @ b.double().T)
    assert multicasts(kernel) == shared


def test_blocks_that_take_different_steps_load_for_themselves(multicasting):
    kernel = multicasting.like_serial_reading(matmul((2, 2, 1), steps=lambda bx, by: 1 + bx), *operands())
    assert multicasts(kernel) == 1


def test_parts_that_would_cut_a_swizzle_are_not_shared(multicasting):
    kernel = multicasting.like_serial_reading(matmul((2, 1, 1), n=24), *operands(24))
    assert "each block loads `b` for itself" in remarks(kernel)


def test_switch(multicasting):
    configs = {tilec.PassConfigKey.TILEC_DISABLE_MULTICAST: True}
    kernel = multicasting.like_serial_reading(matmul((2, 2, 1)), *operands(), pass_configs=configs)
    assert "multicast" not in kernel.get_kernel_source()
