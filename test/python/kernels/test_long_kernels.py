"""What keeps LLVM and ptxas quick on a long kernel leaves its result, and a short kernel's code, alone."""

import pytest
import torch
from harness import integers

import tilec
import tilec.language as T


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


def loops(steps):
    @T.prim_func
    def program(A: T.Tensor((64, 128)), n: T.int32):
        with T.Kernel(1, threads=128):
            for step in [*range(steps)]:
                for k in T.serial(n):
                    for j in T.Parallel(128):
                        A[step, j] += A[k, j]

    return program


@pytest.mark.parametrize("is_conditional", [False, True])
def test_thirty_gemms_into_one_accumulator(run, is_conditional):
    arguments = integers(64, 16, dtype=torch.float16), torch.zeros(64, 32), 16 * 27
    kernel = run.like_serial_reading(gemms(30, is_conditional), *arguments)
    assert "serialised" not in kernel.explain()


def test_forty_loops(run):
    run.like_serial_reading(loops(40), integers(64, 128, dtype=torch.float32), 1)


@pytest.mark.parametrize(("steps", "cuts"), [(23, 0), (50, 2)])
def test_a_long_chain_of_wgmmas_is_awaited_and_cut(steps, cuts):
    ptx = tilec.compile(gemms(steps), target="sm_90a").asm["ptx"]
    assert ptx.count("trap;") == cuts and ptx.count("wgmma.wait_group") == cuts + 1


@pytest.mark.parametrize("steps", [20, 60])
def test_a_long_chain_of_shuffles_is_cut_before_hopper(run, steps):
    @T.prim_func
    def program(A: T.Tensor((4, 32), "int32")):
        with T.Kernel(1, threads=128):
            row, lane = divmod(T.get_thread_binding(), 32)
            value = A[row, lane]
            for step in [*range(steps)]:
                value = T.warp_reduce_sum(T.float32(value % 7 + lane + step)).astype("int32")
            A[row, lane] = value

    a = integers(4, 32, dtype=torch.int32)
    expected = a
    for step in range(steps):
        expected = (expected % 7 + torch.arange(32) + step).sum(1, keepdim=True).expand(4, 32).int()
    cuts = run(program, a).get_kernel_source().count("trap;")
    assert torch.equal(a, expected)
    assert cuts == (5 * steps // 128 if run.target.startswith("sm_8") else 0)


@pytest.mark.parametrize(("steps", "is_rolled"), [(4, False), (40, True)])
def test_ptxas_unrolls_only_a_few_loops(steps, is_rolled):
    ptx = tilec.compile(loops(steps), target="sm_80").asm["ptx"]
    assert (ptx.count("nounroll") >= steps) == is_rolled


def test_the_coalescers_limit_does_not_outlast_its_kernel(monkeypatch):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    before = tilec.compile(gemms(160), target="sm_90a").asm["ptx"]
    assert "v_mfma" in tilec.compile(gemms(20, is_conditional=True), target="gfx942").asm["amdgcn"]
    assert tilec.compile(gemms(160), target="sm_90a").asm["ptx"] == before


@pytest.mark.parametrize(("values", "is_cut"), [(40, False), (250, True)])
def test_a_crowded_block_is_cut_for_amd(values, is_cut):
    @T.prim_func
    def program(A: T.Tensor((256, 64))):
        with T.Kernel(1, threads=64):
            tile = T.alloc_fragment((values, 64), "float32")
            T.annotate_layout({tile: T.Fragment((values, 64), forward_fn=lambda i, j: (j, i))})
            T.copy(A[0, 0], tile)
            T.sync_threads()
            T.copy(tile, A[1, 0])

    assert ("s_cbranch" in tilec.compile(program, target="gfx942").asm["amdgcn"]) == is_cut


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
    ("elements", "dtype", "is_in_memory"),
    [(512, "float32", False), (771, "float32", True), (1540, "float16", True)],
)
def test_a_fragment_far_larger_than_the_registers_stays_in_memory(run, elements, dtype, is_in_memory):
    a = integers(1, 128 * elements, dtype=getattr(torch, dtype))
    expected = (a.float() - a.float().sum()).to(a.dtype)
    kernel = run(row_shares(elements, dtype), a, torch.zeros(64, 32))
    assert torch.equal(a, expected)
    assert ("alloca" in kernel.asm["llir"]) == is_in_memory


@pytest.mark.parametrize(("gpu", "is_in_memory"), [("sm_80", True), ("sm_90a", False)])
def test_no_fragment_is_held_in_memory_beside_asynchronous_gemms(gpu, is_in_memory):
    kernel = tilec.compile(row_shares(772, has_gemm=True), target=gpu)
    assert ("alloca" in kernel.asm["llir"]) == is_in_memory
