"""What kernels with hand-written roles rely on: whom barriers wait for, and rings of separate buffers."""

import pytest
import torch
from harness import assert_equal, count, integers

import tilec
import tilec.language as T

OWN_BARRIERS = {tilec.PassConfigKey.TL_DISABLE_THREAD_STORAGE_SYNC: True}


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
def test_roles_that_place_their_own_barriers_meet_at_sync_threads(run):
    @T.prim_func
    def program(A: T.Tensor((2, 128), "float32")):
        with T.Kernel(1, threads=256):
            scales, tx = T.alloc_shared((2,), "float32"), T.get_thread_binding()
            for role in (0, 1):
                with T.ws(role):
                    if tx % 128 == 0:
                        scales[role] = role + 2
                    T.sync_threads()
                    scale = scales[1 - role]
                    for i in T.Parallel(128):
                        A[role, i] *= scale

    a = integers(2, 128, limit=99)
    expected = a * torch.tensor([[3], [2]])
    run(program, a, pass_configs=OWN_BARRIERS)
    assert_equal(a, expected)


def test_a_group_gets_no_barrier_beside_its_numbered_one(hopper):
    @T.prim_func
    def program(A: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=256):
            tile, ready = T.alloc_shared((128,), "float32"), T.alloc_barrier(128)
            with T.ws(0):
                T.barrier_arrive(ready)
            with T.ws(1):
                T.barrier_wait(ready, 0)
                # A group may open a barrier for itself.
                T.named_barrier_arrive(1, 256)
                T.sync_threads(1, 256)
                T.copy(A, tile)
                T.sync_threads(4, 128)
                for i in T.Parallel(128):
                    A[i] = tile[127 - i]

    a = integers(128, limit=99)
    expected = a.flip(0)
    kernel = hopper(program, a)
    assert_equal(a, expected)
    assert count(kernel, "number_of_threads = %c128") == 1


def test_gemms_that_a_branch_chooses_between_become_one(hopper):
    @T.prim_func
    def program(A: T.Tensor((4, 64, 64), "float16"), Order: T.Tensor((5,), "int32"), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            tiles = [T.alloc_shared((64, 64), "float16") for _ in range(4)]
            c = T.alloc_fragment((64, 64), "float32")
            for number, tile in enumerate(tiles):
                T.copy(A[number, :, :], tile)
            T.clear(c)
            for k in T.serial(5):
                if Order[k] == 0:
                    T.wgmma_gemm(tiles[1], tiles[3], c)
                elif Order[k] == 1:
                    T.wgmma_gemm(tiles[1], tiles[0], c)
                else:
                    T.wgmma_gemm(tiles[2], tiles[2], c)
            T.wait_wgmma(0)
            T.copy(c, C)

    a, c = integers(4, 64, 64, dtype=torch.float16), torch.zeros(64, 64)
    kernel = hopper(program, a, torch.tensor([2, 0, 1, 1, 0], dtype=torch.int32), c)
    a = a.float()
    assert_equal(c, 2 * a[1] @ (a[3] + a[0]) + a[2] @ a[2])
    assert count(kernel, "wgmma.commit") == 1


@pytest.mark.parametrize(
    "starts", [[64, 0, 128], [8, 8, 40], [-8, 3, 150]], ids=["apart", "overlapping", "odd"]
)
def test_a_warp_stores_the_tiles_that_another_role_refills(hopper, starts):
    @T.prim_func
    def program(A: T.Tensor((64, 64), "float16"), Starts: T.Tensor((3,), "int32"), C: T.Tensor((64, 192))):
        with T.Kernel(1, threads=160):
            a, tile = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float32")
            c, full, free = T.alloc_fragment((64, 64), "float32"), T.alloc_barrier(128), T.alloc_barrier(32)
            if T.get_thread_binding() < 128:
                T.copy(A, a)
                T.clear(c)
                for k in T.serial(3):
                    T.gemm(a, a, c)
                    T.barrier_wait(free, k % 2 ^ 1)
                    T.copy(c, tile)
                    T.barrier_arrive(full)
            else:
                for k in T.serial(3):
                    T.barrier_wait(full, k % 2)
                    T.copy(tile, C[0, Starts[k]])
                    T.barrier_arrive(free)

    a, c, expected = integers(64, 64, dtype=torch.float16), torch.zeros(64, 192), torch.zeros(64, 320)
    kernel = hopper(program, a, torch.tensor(starts, dtype=torch.int32), c)
    for k, start in enumerate(starts):
        expected[:, 64 + start : 128 + start] = (k + 1) * a.float() @ a.float()
    assert_equal(c, expected[:, 64:256])
    assert count(kernel, "bulk.tensor.global") == 2
