"""A long kernel computes the right result, and `explain()` says which optimisations its size changed."""

import gc
import re

import pytest
import torch
from harness import integers

import tilec
import tilec.language as T
from tilec.compiler import stages


def gemms(steps, is_conditional=False):
    @T.prim_func
    def program(A: T.Tensor((64, 16), "float16"), C: T.Tensor((64, 32)), n: T.int32):
        with T.Kernel(1, threads=128):
            a, c = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 32), "float32")
            T.copy(A, a)
            T.clear(c)
            for step in [*range(steps)]:
                if not is_conditional or n > 16 * step:
                    T.gemm(a, a[step % 2 * 32 : step % 2 * 32 + 32, :], c, transpose_B=True)
            T.copy(c, C)

    return program


def gemms_in_branches(steps):
    return gemms(steps, is_conditional=True)


def loops(steps, has_barriers=False):
    @T.prim_func
    def program(A: T.Tensor((128, 128)), n: T.int32):
        with T.Kernel(1, threads=128):
            for step in [*range(steps)]:
                for k in T.serial(n):
                    A[step, T.get_thread_binding()] += A[k, T.get_thread_binding()]
                    if has_barriers:
                        T.sync_threads()

    return program


def loops_with_barriers(steps):
    return loops(steps, has_barriers=True)


def shuffles(steps):
    @T.prim_func
    def program(A: T.Tensor((4, 32), "int32")):
        with T.Kernel(1, threads=128):
            row, lane = divmod(T.get_thread_binding(), 32)
            value = A[row, lane]
            for step in [*range(steps)]:
                value = T.warp_reduce_sum(T.float32(value % 7 + lane + step)).astype("int32")
            A[row, lane] = value

    return program


def hashes(steps):
    @T.prim_func
    def program(A: T.Tensor((128,), "uint32")):
        with T.Kernel(1, threads=128):
            value = A[T.get_thread_binding()]
            for _ in [*range(steps)]:
                value = (value ^ value >> 3) * value
            A[T.get_thread_binding()] = value

    return program


def unrolled(steps):
    @T.prim_func
    def program(A: T.Tensor((1024, 32))):
        with T.Kernel(1, threads=32):
            for step in T.unroll(steps):
                A[step, T.get_thread_binding()] = step

    return program


def long_index(terms):
    @T.prim_func
    def program(A: T.Tensor((1 << 14,)), steps: T.Tensor((32,), "uint8")):
        with T.Kernel(1, threads=32):
            A[sum(T.int32(steps[n]) for n in range(terms)) + T.get_thread_binding()] = 1

    return program


def live_values(count):
    @T.prim_func
    def program(A: T.Tensor((512, 64))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((count, 64), "float32")
            T.annotate_layout({tile: T.Fragment((count, 64), forward_fn=lambda i, j: (j, i))})
            T.copy(A[0, 0], tile)
            T.sync_threads()
            T.copy(tile, A[1, 0])

    return program


def guarded_loads(steps):
    @T.prim_func
    def program(A: T.Tensor((4096, 64)), B: T.Tensor((32, 64)), n: T.int32):
        with T.Kernel(1, threads=128):
            total = T.alloc_fragment((32, 64), "float32")
            T.clear(total)
            for step in [*range(steps)]:
                for i, j in T.Parallel(32, 64):
                    total[i, j] += A[step + i * n, j * n]
            T.copy(total, B)

    return program


def row_shares(elements, dtype="float32", has_gemm=False):
    @T.prim_func
    def program(A: T.Tensor((1, 128 * elements), dtype), C: T.Tensor((64, 32))):
        with T.Kernel(1, threads=128):
            row, total = T.alloc_fragment(A.shape, dtype), T.alloc_fragment(1, "float32")
            T.copy(A, row)
            if has_gemm:
                a, c = T.alloc_shared((64, 16), "float16"), T.alloc_fragment((64, 32), "float32")
                T.fill(a, 1)
                T.gemm(a, a[:32, :], c, transpose_B=True, clear_accum=True)
                T.copy(c, C)
            T.reduce_sum(row, total)
            for i, j in T.Parallel(*A.shape):
                A[i, j] = row[i, j] - total[i]

    return program


@pytest.mark.parametrize(
    ("write", "gpu", "steps", "remark"),
    [
        (gemms, "sm_90a", 30, "in separate parts, because it has very many wgmmas"),
        (gemms, "sm_90a", 30, "waits for the earlier ones, because 24 are in flight"),
        (unrolled, "sm_80", 600, "not unrolled, because it has over 512 iterations"),
        (long_index, "sm_80", 30, "this index is too long to analyse"),
        (shuffles, "sm_80", 30, "in separate parts, because it has very many shuffles"),
        (live_values, "gfx942", 250, "in separate parts, because it has very many live values"),
        (gemms_in_branches, "gfx942", 20, "LLVM coalesces fewer register copies"),
        (loops, "sm_80", 40, "ptxas unrolls no loop"),
        (loops_with_barriers, "sm_80", 70, "LLVM skips loop rotation"),
        (hashes, "sm_80", 30, "LLVM skips sparse constant propagation"),
        (hashes, "sm_80", 200, "LLVM skips strength reduction"),
        (guarded_loads, "sm_80", 14, "arithmetic stays next to its guarded loads"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_only_a_long_kernel_has_the_remark(write, gpu, steps, remark):
    assert not re.search("because|too long", tilec.compile(write(2), target=gpu).explain())
    assert remark in tilec.compile(write(steps), target=gpu).explain()


def test_a_kernel_from_the_disk_cache_has_the_remark(monkeypatch):
    program = hashes(31)

    def explain():
        return tilec.compile(program, target="sm_80").explain()

    fresh = explain()
    gc.collect()  # A live kernel would share its variant.
    monkeypatch.delattr(stages, "emit")
    assert explain() == fresh and "LLVM skips" in fresh


@pytest.mark.parametrize("is_conditional", [False, True])
@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a", "gfx942"], indirect=True)
def test_thirty_gemms_into_one_accumulator(run, is_conditional):
    arguments = integers(64, 16, dtype=torch.float16), torch.zeros(64, 32), 16 * 27
    kernel = run.like_serial_reading(gemms(30, is_conditional), *arguments)
    assert "serialised" not in kernel.explain()


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "gfx942"], indirect=True)
def test_forty_loops(run):
    run.like_serial_reading(loops(40), integers(128, 128), 1)


def test_a_long_chain_of_shuffles(run):
    expected = a = integers(4, 32, dtype=torch.int32)
    for step in range(30):
        expected = (expected % 7 + torch.arange(32) + step).sum(1, keepdim=True).expand(4, 32).int()
    run(shuffles(30), a)
    assert torch.equal(a, expected)


def test_a_long_amd_kernel_does_not_change_the_next_kernels_code(monkeypatch):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    before = tilec.compile(gemms(160), target="sm_90a").asm["ptx"]
    assert "coalesces fewer" in tilec.compile(gemms_in_branches(20), target="gfx942").explain()
    assert tilec.compile(gemms(160), target="sm_90a").asm["ptx"] == before


def assert_stays_in_memory(run, elements, dtype):
    a = integers(1, 128 * elements, dtype=getattr(torch, dtype))
    expected = (a.float() - a.float().sum()).to(a.dtype)
    configs = {tilec.PassConfigKey.TILEC_DISABLE_ADDED_THREADS: True}
    kernel = run(row_shares(elements, dtype), a, torch.zeros(64, 32), pass_configs=configs)
    assert torch.equal(a, expected)
    assert "stays in local memory" in kernel.explain() and "alloca" in kernel.asm["llir"]


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
def test_a_fragment_far_larger_than_the_registers_stays_in_memory(run):
    assert_stays_in_memory(run, 771, "float32")


def test_a_huge_fragment_of_16_bit_elements_stays_in_memory(hopper):
    assert_stays_in_memory(hopper, 1540, "float16")


@pytest.mark.parametrize(
    ("gpu", "elements", "has_gemm", "is_in_memory"),
    [("sm_80", 512, False, False), ("sm_80", 772, True, True), ("sm_90a", 772, True, False)],
)
def test_only_a_huge_fragment_with_no_wgmma_beside_it_stays_in_memory(gpu, elements, has_gemm, is_in_memory):
    kernel = tilec.compile(row_shares(elements, has_gemm=has_gemm), target=gpu)
    assert ("alloca" in kernel.asm["llir"]) == is_in_memory


@pytest.mark.parametrize("hazard", ["read", "write", "one thread", "atomic", "reused bytes"])
@pytest.mark.sweep(targets=2)
def test_one_hazard_among_many_accesses_gets_its_barrier(run, hazard):
    """The sanitizer reports the race if the search among the earlier accesses misses it."""

    @T.prim_func
    def program(A: T.Tensor((32, 64), "int32"), B: T.Tensor((32, 64), "int32")):
        with T.Kernel(1, threads=64):
            rows, tx = T.alloc_shared((32, 64), "int32"), T.get_thread_binding()
            if hazard != "read":
                T.copy(A, rows)
                T.sync_threads()
            for row in [*range(32)]:
                for j in T.Parallel(64):
                    if hazard == "read":
                        rows[row, j] = A[row, j] + 1
                    elif hazard == "atomic":
                        T.atomic_add(rows[row, j], 1)
                    else:
                        B[row, j] = rows[row, j]
            if hazard == "one thread":
                if tx == 0:
                    rows[3, 63] = 7
            elif hazard == "reused bytes":
                other = T.alloc_shared((32, 64), "int32")
                other[3, 63 - tx] = tx
                A[0, tx] = other[3, tx]
            else:
                for j in T.Parallel(64):
                    if hazard == "write":
                        rows[3, 63 - j] = j
                    else:
                        B[0, j] = rows[3, 63 - j]

    run.like_serial_reading(program, integers(32, 64, dtype=torch.int32), torch.zeros(32, 64).int())
