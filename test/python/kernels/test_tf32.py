"""A gemm rounds `float32` operands to the nearest TF32, whichever way they reach the tensor cores."""

import types

import numpy as np
import pytest
import torch
from harness import Runner, assert_equal, count, remarks
from programs import matmul

import tilec
import tilec.language as T
from tilec.intrinsics import TensorCoreIntrinEmitter

#: The size of each matrix.
N = 64
NO_PRODUCER = {tilec.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True}
TMA_LOAD = "cp.async.bulk.tensor.shared.cluster.global"


def from_bits(*words):
    return torch.from_numpy(np.array(words, np.uint32).view(np.float32))


def nearest_tf32(x):
    """A `float16` has as many digits, and rounds to even."""
    significand, exponent = torch.frexp(x)
    return torch.ldexp(significand.half().double(), exponent.double()).float()


def operands():
    """Each row of the product is one row of `b`, times one element of `a`. A quarter of them are ties."""
    a, b = torch.rand(N) + 0.5, torch.randn(N, N) * 2.0 ** torch.randint(-40, 40, (N, N))
    for each in (a, b):
        each.view(torch.int32)[::4] &= -0x2000
        each.view(torch.int32)[::4] |= 0x1000
    return torch.diag(a), b


def check_product(run, program, *others, transpose_b=True, **options):
    a, b = operands()
    kernel = run(
        program, a, b.T.contiguous() if transpose_b else b, c := torch.zeros(N, N), *others, **options
    )
    assert_equal(c, nearest_tf32(a) @ nearest_tf32(b))
    return kernel, a, b


@pytest.fixture(params=["hopper", "blackwell"])
def reads_memory(request):
    """The targets whose tensor cores read operands from shared memory."""
    return request.getfixturevalue(request.param)


def count_async_gemms(kernel):
    return count(kernel, "nv.wgmma n") + count(kernel, "tcgen05.mma")


def test_mma_sync_rounds_in_registers(device):
    kernel, *_ = check_product(Runner("sm_80", device), matmul(N, N, N, "float32", tile=(N, N, 32))[0])
    assert count(kernel, "device_async_copy")


@pytest.mark.parametrize("transpose_b", [True, False])
def test_tma_rounds_for_nothing(hopper, transpose_b):
    program, _ = matmul(N, N, N, "float32", tile=(N, N, 32), transpose_b=transpose_b)
    kernel, *_ = check_product(hopper, program, transpose_b=transpose_b)
    assert count(kernel, "{tf32}") == 2 and not count(kernel, "math.fma")


def test_a_saved_kernel_still_rounds(hopper, tmp_path):
    program, _ = matmul(N, N, N, "float32", tile=(N, N, 32))
    tilec.compile(program, out_idx=-1, target="sm_90a").save(tmp_path / "k.tilec")
    a, b = operands()
    c = tilec.load(tmp_path / "k.tilec")(a.to(hopper.device), b.T.contiguous().to(hopper.device))
    assert_equal(c.cpu(), nearest_tf32(a) @ nearest_tf32(b))


@pytest.mark.parametrize(
    ("choices", "configs"),
    [({}, {}), ({}, NO_PRODUCER), ({"stages": 0}, {}), ({"scopes": ("fragment", "shared")}, {})],
    ids=["by TMA", "in place", "before a store", "from registers"],
)
def test_operands_in_memory_are_rounded(reads_memory, choices, configs):
    program, _ = matmul(N, N, N, "float32", tile=(N, N, 32), **choices)
    kernel, *_ = check_product(reads_memory, program, pass_configs=configs)
    assert count_async_gemms(kernel)
    assert ("in place" in remarks(kernel)) == bool(count(kernel, "device_async_copy")) == bool(configs)


def with_another_reader(multiply, read, in_tmem=False):
    @T.prim_func
    def program(A: T.Tensor((N, N)), B: T.Tensor((N, N)), C: T.Tensor((N, N)), Seen: T.Tensor((N, N))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((N, 32), "float32"), T.alloc_shared((N, 32), "float32")
            c = (T.alloc_tmem if in_tmem else T.alloc_fragment)((N, N), "float32")
            done = T.alloc_barrier(1) if in_tmem else None
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 32], a)
                T.copy(B[0, k * 32], b)
                multiply(a, b, c, k, done)
                T.copy({"a": a, "b": b}[read], Seen[0, k * 32])
            T.copy(c, C)

    return program


def plain(a, b, c, k, done):
    T.gemm(a, b, c, transpose_B=True, clear_accum=k == 0)


def by_wgmma(a, b, c, k, done):
    T.wgmma_gemm(a, b, c, transpose_B=True, clear_accum=k == 0)
    T.wait_wgmma(0)


def by_tcgen05(a, b, c, k, done):
    T.tcgen05_gemm(a, b, c, transpose_B=True, clear_accum=k == 0, mbar=done)
    T.barrier_wait(done, k % 2)


@pytest.mark.parametrize(
    ("machine", "multiply", "read", "in_tmem", "remark"),
    [
        ("hopper", plain, "a", False, "rounded to TF32 in registers"),
        ("hopper", plain, "b", False, "does not use wgmma, because `b` would have to hold TF32"),
        ("hopper", by_wgmma, "b", False, "reads a copy"),
        ("blackwell", plain, "a", False, "does not use tensor memory, because `a` would have to hold TF32"),
        ("blackwell", plain, "b", True, "reads a copy"),
        ("blackwell", by_tcgen05, "a", True, "reads a copy"),
    ],
)
def test_an_operand_with_another_reader_stays_exact(request, machine, multiply, read, in_tmem, remark):
    run, seen = request.getfixturevalue(machine), torch.zeros(N, N)
    kernel, a, b = check_product(run, with_another_reader(multiply, read, in_tmem), seen)
    assert_equal(seen, a if read == "a" else b.T)
    assert remark in remarks(kernel)


def test_one_thread_cannot_round_a_copy():
    @T.macro
    def in_one_thread(a, b, c, k, done):
        if T.get_thread_binding() == 0:
            T.tcgen05_gemm(a, b, c, transpose_B=True, clear_accum=k == 0, mbar=done)
        T.barrier_wait(done, k % 2)

    with pytest.raises(tilec.TilecError, match="rounded to TF32, but `a` has other uses"):
        tilec.compile(with_another_reader(in_one_thread, "a", in_tmem=True), target="sm_100a").asm["gpu"]


def test_a_sum_in_tensor_memory_is_rounded_for_the_next_gemm(blackwell):
    @T.prim_func
    def program(A: T.Tensor((N, N)), B: T.Tensor((N, N)), C: T.Tensor((N, N)), First: T.Tensor((N, N))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((N, N), "float32"), T.alloc_shared((N, N), "float32")
            first, second = T.alloc_tmem((N, N), "float32"), T.alloc_tmem((N, N), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, first, transpose_B=True, clear_accum=True)
            T.gemm(first, a, second, transpose_B=True, clear_accum=True)
            T.copy(first, First)
            T.copy(second, C)

    a, b = operands()
    blackwell(program, a, b.T.contiguous(), c := torch.zeros(N, N), first := torch.zeros(N, N))
    assert_equal(first, nearest_tf32(a) @ nearest_tf32(b))
    assert_equal(c, nearest_tf32(first) @ nearest_tf32(a))


def test_the_authors_tma_loads_round(hopper):
    @T.prim_func
    def program(A: T.Tensor((N, N)), B: T.Tensor((N, N)), C: T.Tensor((N, N))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((N, N), "float32"), T.alloc_shared((N, N), "float32")
            c, full = T.alloc_fragment((N, N), "float32"), T.alloc_barrier(128)
            T.tma_copy(A, a, barrier=full)
            T.tma_copy(B, b, barrier=full)
            T.barrier_arrive(full)
            T.barrier_wait(full, 0)
            by_wgmma(a, b, c, 0, None)
            T.copy(c, C)

    assert not count(check_product(hopper, program)[0], "math.fma")


def test_the_emitter_rounds(device):
    emitter = TensorCoreIntrinEmitter("float32", "float32", "float32", False, True, 2, 2, 32, 32, N)

    @T.prim_func
    def program(A: T.Tensor((N, N)), B: T.Tensor((N, N)), C: T.Tensor((N, N))):
        with T.Kernel(1, threads=128):
            a, b, c = (T.alloc_local((size,), "float32") for size in (8, 8, 32))
            T.clear(c)
            for k in T.serial(N // 8):
                emitter.ldmatrix_a(a, A, k)
                emitter.ldmatrix_b(b, B, k)
                emitter.mma(a, b, c)
            emitter.stmatrix(c, C)

    check_product(Runner("sm_80", device), program)


def through_a_gemm(run, values, **choices):
    """Each value, times one."""
    a, b = torch.zeros(2, N, N)
    a[: len(values), 0], b[0, 0] = values, 1
    kernel = run(matmul(N, N, N, "float32", tile=(N, N, 32), **choices)[0], a, b, c := torch.zeros(N, N))
    return c[: len(values), 0], kernel


@pytest.mark.parametrize("stages", [0, 2], ids=["by threads", "by TMA"])
def test_what_is_not_finite_stays_so(hopper, stages):
    values = from_bits(0x7F800000, 0xFF800000, 0x7FC00000, 0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001)
    result, kernel = through_a_gemm(hopper, values, stages=stages)
    assert_equal(result, values)
    assert bool(count(kernel, TMA_LOAD)) == bool(stages)


@pytest.mark.parametrize("stages", [0, 2], ids=["by threads", "by TMA"])
def test_the_ends_of_the_range(hopper, stages):
    """Threads keep the last three finite. TMA rounds them as IEEE 754 would."""
    values = from_bits(0x00801000, 0x00803000, 0x3FFFFFFF, 0x7F7FEFFF, 0x7F7FF000, 0x7F7FFFFF, 0xFF7FFFFF)
    top = 0x7F800000 if stages else 0x7F7FE000
    expected = from_bits(0x00800000, 0x00804000, 0x40000000, 0x7F7FE000, top, top, top | 1 << 31)
    assert_equal(through_a_gemm(hopper, values, stages=stages)[0], expected)


@pytest.mark.parametrize("is_tilelang", [False, True])
def test_a_program_that_imports_tilelang_truncates(hopper, monkeypatch, is_tilelang):
    monkeypatch.setitem(globals(), "tilelang", types.ModuleType("tilelang") if is_tilelang else tilec)

    @T.prim_func
    def program(A: T.Tensor((64, 32)), B: T.Tensor((64, 32)), C: T.Tensor((64, 64))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_fragment((64, 32), "float32"), T.alloc_shared((64, 32), "float32")
            c = T.alloc_fragment((64, 64), "float32")
            T.copy(A, a)
            T.copy(B, b)
            T.gemm(a, b, c, transpose_B=True, clear_accum=True)
            T.copy(c, C)

    a, c = torch.eye(64, 32) * from_bits(0x3F801FFF), torch.zeros(64, 64)
    hopper(program, a, a, c)
    assert c[0, 0] == (1 if is_tilelang else (1 + 2**-10) ** 2)
    hopper(program, a, a, c, pass_configs={"tilec.disable_tf32_rounding": not is_tilelang})
    assert c[0, 0] == ((1 + 2**-10) ** 2 if is_tilelang else 1)
