"""`T.ptx_cp_async`, with its commits and waits."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T


@pytest.fixture
def nvidia(run):
    if run.is_amd:
        pytest.skip("cp.async is NVIDIA's")
    return run


def gathered_product(rows):
    """Threads gather rows of B into two stages of a buffer that a gemm reads."""

    @T.prim_func
    def main(
        A: T.Tensor((64, 64), "float16"),
        B: T.Tensor((rows, 64), "float16"),
        Picks: T.Tensor((4, 64), "int32"),
        C: T.Tensor((64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((2, 64, 64), "float16")
            c, tx = T.alloc_fragment((64, 64), "float32"), T.get_thread_binding()
            T.copy(A, a)
            T.clear(c)
            for step in T.serial(5):
                if step < 4:
                    for r in T.serial(4):
                        row, column = r * 16 + tx // 8, tx % 8 * 8
                        source = T.access_ptr(B[Picks[step, row], column], "r", 8)
                        T.ptx_cp_async(T.access_ptr(b[step % 2, row, column], "w", 8), source, 8)
                T.ptx_commit_group()
                if step > 0:
                    T.ptx_wait_group(1)
                    T.gemm(a, b[(step - 1) % 2, :, :], c, transpose_B=True)
            T.copy(c, C)

    return main


def test_gathers_into_a_gemms_buffer_in_whole_chunks_and_zeroes_rows_out_of_range(nvidia):
    a, b = integers(64, 64, dtype=torch.float16), integers(100, 64, dtype=torch.float16)
    picks, c = torch.randint(-5, 110, (4, 64), dtype=torch.int32), torch.zeros(64, 64)
    kernel = nvidia.like_serial_reading(gathered_product(100), a, b, picks, c)
    gathered = b[picks.clamp(0, 99)] * ((picks >= 0) & (picks < 100))[..., None]
    assert_equal(c, a.float() @ gathered.float().sum(0).T)
    assert "not asynchronous" not in remarks(kernel)
    copies = [line for line in kernel.asm["ptx"].splitlines() if ".shared.global" in line]
    assert len(copies) >= 4 and all("cp.async.cg" in line and ", 16" in line for line in copies)


@pytest.mark.parametrize(
    ("dtype", "width", "length", "shift", "is_asynchronous"),
    [("float16", 8, 256, 0, True), ("int8", 4, 100, 0, True), ("float16", 2, 61, 0, False),
     ("float16", 8, 256, 3, False)],
)  # fmt: skip
def test_predicate_gives_zeros_and_ragged_or_misaligned_runs_still_arrive(
    nvidia, dtype, width, length, shift, is_asynchronous
):
    @T.prim_func
    def main(X: T.Tensor((length,), dtype), Y: T.Tensor((32 * width,), dtype)):
        with T.Kernel(1, threads=32):
            shared, tx = T.alloc_shared((32 * width,), dtype), T.get_thread_binding()
            T.ptx_cp_async(
                T.address_of(shared[tx * width]), T.address_of(X[tx * width + shift]), width, tx != 2
            )
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            for i in T.Parallel(32 * width):
                Y[i] = shared[32 * width - 1 - i]

    x = integers(length, dtype=getattr(torch, dtype), limit=100)
    y, expected = torch.ones(32 * width, dtype=x.dtype), torch.zeros(32 * width)
    kernel = nvidia.like_serial_reading(main, x, y)
    expected[: length - shift] = x[shift:]
    expected[2 * width : 3 * width] = 0
    assert_equal(y, expected.flip(0))
    assert ("not asynchronous" not in remarks(kernel)) == is_asynchronous


def test_older_form_counts_bytes_and_offsets_run_on_across_rows(nvidia):
    @T.prim_func
    def main(X: T.Tensor((8, 32), "float16"), Y: T.Tensor((64, 4), "float16")):
        with T.Kernel(1, threads=32):
            shared, tx = T.alloc_shared((64, 4), "float16"), T.get_thread_binding()
            T.ptx_cp_async("float16", shared.data, tx * 8, X.data, tx * 8, 16)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.copy(shared, Y)

    x, y = integers(8, 32, dtype=torch.float16, limit=100), torch.zeros(64, 4, dtype=torch.float16)
    assert count(nvidia(main, x, y), "nvgpu.device_async_copy") == 1
    assert_equal(y, x.view(64, 4))


def test_copies_in_a_parallel_loop(nvidia):
    @T.prim_func
    def main(X: T.Tensor((64, 64), "float16"), Y: T.Tensor((64, 64), "float16")):
        with T.Kernel(1):
            shared = T.alloc_shared((64, 64), "float16")
            for i, j in T.Parallel(64, 8):
                T.ptx_cp_async(T.address_of(shared[i, j * 8]), X.access_ptr("r", offset=i * 64 + j * 8), 8)
            T.ptx_commit_group()
            T.ptx_wait_group(0)
            T.transpose(shared, Y)

    x, y = integers(64, 64, dtype=torch.float16, limit=100), torch.zeros(64, 64, dtype=torch.float16)
    assert count(nvidia(main, x, y), "nvgpu.device_async_copy") == 4
    assert_equal(y, x.T)


def test_a_copy_that_is_never_awaited_does_not_land_in_the_next_buffer(nvidia):
    @T.prim_func
    def main(X: T.Tensor((512,), "float32"), Y: T.Tensor((512,), "float32")):
        with T.Kernel(1, threads=128):
            first, second = T.alloc_shared((512,), "float32"), T.alloc_shared((512,), "float32")
            tx = T.get_thread_binding()
            T.ptx_cp_async(T.address_of(first[tx * 4]), T.address_of(X[tx * 4]), 4)
            for i in T.Parallel(512):
                second[i] = i
            for i in T.Parallel(512):
                Y[i] = second[511 - i]

    y = torch.zeros(512)
    kernel = nvidia(main, torch.ones(512), y)
    assert_equal(y, torch.arange(512).flip(0))
    assert count(kernel, "nvgpu.device_async_wait") == 1


def test_commits_and_waits_around_a_whole_tile_change_nothing(run):
    @T.prim_func
    def main(X: T.Tensor((32, 64), "float32"), Y: T.Tensor((64, 32), "float32")):
        with T.Kernel(1):
            shared = T.alloc_shared((32, 64), "float32")
            T.async_copy(X, shared)
            T.ptx_commit_group()
            T.ptx_wait_group(1)
            T.transpose(shared, Y)

    x, y = integers(32, 64, limit=100), torch.zeros(64, 32)
    run(main, x, y)
    assert_equal(y, x.T)


def test_a_target_without_the_instruction_names_the_line_and_those_that_have_it():
    with pytest.raises(tilec.UnsupportedError, match=r"gfx942 has no cp.async; .* sm_80, .*sm_90a") as caught:
        tilec.compile(gathered_product(100), target="gfx942")
    assert "T.ptx_cp_async(" in str(caught.value)


def test_a_loop_that_loads_may_have_a_variable(run):
    @T.prim_func
    def main(A: T.Tensor((3,), "int32"), B: T.Tensor((3,), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((3,), "int32")
            for i in T.Parallel(3):
                T.alloc_var("float32")
                tile[i] = A[i]
            T.copy(tile, B)

    run.like_serial_reading(main, integers(3, dtype=torch.int32), torch.empty(3, dtype=torch.int32))
