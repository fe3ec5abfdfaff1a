"""`T.assume`, and the limits that a block's index has without it."""

import re

import pytest
import torch
from harness import Runner, assert_equal, integers

import tilec
import tilec.language as T


@pytest.fixture
def ampere(device, disabling):
    return Runner("sm_80", device, disabling)


def doubling(promise):
    n = T.dynamic("n")

    @T.prim_func
    def double(X: T.Tensor((n,)), Y: T.Tensor((n,))):
        with T.Kernel(T.ceildiv(n, 384), threads=96) as block:
            promise(n, block)
            for i in T.Parallel(384):
                Y[block * 384 + i] = X[block * 384 + i] * 2

    return double


def comparisons(kernel):
    return kernel.get_kernel_source().count("setp.")


def test_the_host_checks_what_it_can_and_the_kernel_relies_on_it(ampere):
    x, y = integers(768), torch.zeros(768)
    kernel = ampere(doubling(lambda n, block: T.assume(n % 384 == 0)), x, y)
    assert_equal(y, x * 2)
    assert comparisons(kernel) == 0 < comparisons(ampere(doubling(lambda n, block: None), x, y))

    y = torch.zeros(400, device=ampere.device)
    with pytest.raises(tilec.ArgumentError, match=r"test_assumptions.py:\d+.*T.assume is false"):
        kernel(integers(400).to(ampere.device), y)
    assert not y.any()


@T.macro
def in_a_branch(n, block):
    if block == 1:
        T.assume(n % 384 == 0)


@pytest.mark.parametrize("promise", [in_a_branch, lambda n, block: T.assume(block * 384 + 383 < n)])
def test_a_false_one_that_the_host_does_not_check_is_harmless(ampere, promise):
    x, y = integers(400), torch.zeros(400)
    ampere(doubling(promise), x, y)
    assert_equal(y, x * 2)


def slices(is_promised):
    @T.prim_func
    def slices(X: T.Tensor((1024,)), Starts: T.Tensor((2,), "int32"), Y: T.Tensor((2, 128))):
        with T.Kernel(2, threads=32) as block:
            if is_promised and Starts[block] >= 0:
                T.assume(Starts[block] % 4 == 0 and 0 <= Starts[block] <= 896)
                T.copy(X[Starts[block] : Starts[block] + 128], Y[block, :])
            elif not is_promised:
                T.copy(X[Starts[block] : Starts[block] + 128], Y[block, :])

    return slices


def test_a_loaded_value_gets_vectors(run):
    x, y = integers(1024), torch.zeros(2, 128)
    kernel = run(slices(True), x, torch.tensor([-3, 896], dtype=torch.int32), y)
    assert_equal(y, torch.stack([torch.zeros(128), x[896:]]))
    if not run.is_amd:
        assert len(re.findall(r"ld\.global\S*\.v[24]\.", kernel.get_kernel_source())) == 1
        assert comparisons(kernel) == 1


@pytest.mark.parametrize("backend", ["sim", "reference"])
def test_the_cpu_reports_a_false_one_on_a_loaded_value(backend):
    kernel = tilec.compile(slices(True), target="sm_80", execution_backend=backend)
    with pytest.raises(tilec.SimulationError, match=r"test_assumptions.py:\d+.*T.assume is false"):
        kernel(integers(1024), torch.tensor([0, 6], dtype=torch.int32), torch.zeros(2, 128))


def test_a_limit_drops_the_check_of_a_gather(ampere):
    def gather(is_promised):
        n = T.dynamic("n")

        @T.prim_func
        def gather(X: T.Tensor((n, 32)), Rows: T.Tensor((n,), "int32"), Y: T.Tensor((n, 32))):
            with T.Kernel(n, threads=32) as block:
                row = Rows[block]
                if is_promised:
                    T.assume(0 <= row < n)
                T.copy(X[row, :], Y[block, :])

        return gather

    x, rows, y = integers(3, 32), torch.tensor([2, 0, 1], dtype=torch.int32), torch.zeros(3, 32)
    assert comparisons(ampere(gather(True), x, rows, y)) == 0
    assert_equal(y, x[rows])
    assert comparisons(ampere(gather(False), x, rows + 1, y)) > 0
    assert_equal(y, torch.stack([torch.zeros(32), x[1], x[2]]))


@pytest.mark.parametrize(("asked", "given"), [(4, 4), (64, 8)])
def test_min_blocks_is_granted_as_far_as_the_sm_has_room(asked, given):
    @T.prim_func
    def bounded(Y: T.Tensor((256,))):
        with T.Kernel(1, threads=256):
            T.annotate_min_blocks_per_sm(asked)
            T.clear(Y)

    assert f".minnctapersm {given}" in tilec.compile(bounded, target="sm_80").get_kernel_source()


@pytest.mark.parametrize("excess", [0, 1])
def test_a_loop_that_stops_at_a_size_needs_no_checks(ampere, excess):
    n = T.dynamic("n")

    @T.prim_func
    def rows(Y: T.Tensor((n, 32))):
        with T.Kernel(2, threads=32) as block:
            for k in T.serial(block * 4, T.min(block * 4 + 4, n + excess)):
                T.fill(Y[k, :], 1)

    y = torch.zeros(7, 32)
    loop = ampere(rows, y).asm["gpu"].partition("scf.for")[2].partition("llvm.return")[0]
    assert y.all() and ("arith.cmpi" in loop) == bool(excess)


def test_a_bound_on_blocks_that_spills_is_dropped():
    @T.prim_func
    def centre(X: T.Tensor((200, 8192), "float16"), Y: T.Tensor((200, 8192), "float16")):
        with T.Kernel(200, threads=128) as row:
            T.annotate_min_blocks_per_sm(8)
            x, total = T.alloc_local((64,), "float16"), T.alloc_var("float32", init=0)
            T.copy(X[row, T.get_thread_binding() * 64], x)
            for j in T.unroll(64):
                total += T.exp(T.float32(x[j]))
            whole = T.warp_reduce_sum(total)
            for j in T.vectorized(64):
                Y[row, T.get_thread_binding() * 64 + j] = T.exp(T.float32(x[j])) * whole

    kernel = tilec.compile(centre, target="sm_80")
    assert ".minnctapersm 8" in kernel.get_kernel_source()
    assert kernel.n_spills == 0 and kernel.n_regs > 64
