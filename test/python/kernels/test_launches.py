"""Dependent launch, the L2 window and eviction hints. None of them may change a result."""

import re

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T


def chained_products(wait):
    """The second kernel multiplies what the first one doubles. `wait` is where it waits for that."""

    @T.prim_func
    def main(
        A: T.Tensor((128, 256), "float16"),
        B: T.Tensor((64, 256), "float16"),
        Doubled: T.Tensor((128, 256), "float16"),
        C: T.Tensor((128, 64), "float32"),
    ):
        with T.Kernel(2) as block:
            T.pdl_trigger()
            for i, j in T.Parallel(64, 256):
                Doubled[block * 64 + i, j] = A[block * 64 + i, j] * 2
        with T.Kernel(2) as block:
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            if wait == "before the loop":
                T.pdl_sync()
            if wait == "in one thread":
                if T.get_thread_binding() == 0:
                    T.pdl_sync()
                T.sync_threads()
            for k in T.Pipelined(4, num_stages=3):
                if wait == "in the loop":
                    T.pdl_sync()
                T.copy(Doubled[block * 64, k * 64], a)
                T.copy(B[0, k * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[block * 64, 0])

    return main


def check_chained_products(run, wait, **options):
    a, b, c = integers(128, 256, dtype=torch.half), integers(64, 256, dtype=torch.half), torch.zeros(128, 64)
    kernel = run.like_serial_reading(chained_products(wait), a, b, torch.zeros_like(a), c, **options)
    assert_equal(c, 2 * a.float() @ b.float().T)
    return kernel


@pytest.mark.parametrize("has_producer", [True, False])
@pytest.mark.parametrize("wait", ["before the loop", "in the loop", "in one thread"])
def test_no_load_starts_before_the_wait_for_the_previous_kernel(hopper, wait, has_producer):
    configs = {"tl.disable_warp_specialized": not has_producer}
    kernel = check_chained_products(hopper, wait, pass_configs=configs)
    events = re.findall(r"(?<=griddepcontrol) *wait|bulk.tensor.shared|device_async_copy", kernel.asm["gpu"])
    assert events[0].strip() == "wait" and len(set(events)) == 2
    # The producer comes first in the code, so the first wait is then its own.
    assert ("bulk.tensor.shared" in events) == (has_producer and wait != "in one thread")
    assert [site.is_dependent for site in kernel.variant.host.sites] == [False, True]
    assert "griddepcontrol.launch_dependents;" in kernel.get_kernel_source()
    assert "may start before the previous kernel ends" in kernel.explain()


def test_a_load_is_repeated_after_the_wait(hopper):
    @T.prim_func
    def main(A: T.Tensor((1,), "int32"), B: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            before = A[0]
            T.pdl_sync()
            B[0] = before + A[0]

    b = torch.zeros(1, dtype=torch.int32)
    ptx = hopper(main, torch.tensor([21], dtype=torch.int32), b).get_kernel_source()
    assert b.item() == 42
    assert re.findall(r"ld.global|griddepcontrol", ptx) == ["ld.global", "griddepcontrol", "ld.global"]


def test_a_kernel_that_synchronises_its_grid_never_starts_early(hopper):
    @T.prim_func
    def main(A: T.Tensor((2,), "int32")):
        with T.Kernel(2, threads=32) as block:
            T.annotate_l2_hit_ratio({A: 1})
            T.sync_grid()
            T.pdl_sync()
            A[block] = block + 1

    a = torch.zeros(2, dtype=torch.int32)
    sites = hopper(main, a).variant.host.sites
    assert a.tolist() == [1, 2]
    assert [(site.is_dependent, site.hit_ratio) for site in sites] == [(False, 1.0)]


@pytest.mark.parametrize("target", ["sm_80", "gfx942"])
def test_older_targets_refuse_dependent_launch(target):
    with pytest.raises(tilec.CompileError, match=f"{target} has no .*sm_90a"):
        tilec.compile(chained_products("before the loop"), target=target)


def cached_copy(ratios):
    n = T.dynamic("n")

    @T.prim_func
    def main(A: T.StridedTensor((n, 24), (32, 1), "float16"), B: T.Tensor((n, 24), "float16")):
        with T.Kernel(n, threads=32) as row:
            T.annotate_l2_hit_ratio(ratios(A, B))
            T.copy(A[row, :], B[row, :])

    return main


def test_the_l2_window_spans_the_tensor(run):
    kernel = tilec.compile(cached_copy(lambda A, B: {A: 0.5}), target=run.target)
    a = integers(5, 32, dtype=torch.half).to(run.device)[:, :24]
    b = torch.zeros(5, 24, dtype=torch.half, device=run.device)
    kernel(a, b)
    assert_equal(b, a)
    host = kernel.variant.host
    assert [window for *_, window in host.plan(None, 4096, 8192, 5)] == [(4096, (4 * 32 + 24) * 2)]
    assert host.sites[0].hit_ratio == 0.5


def test_of_two_windows_the_last_is_kept_with_a_warning():
    with pytest.warns(UserWarning, match="`B` replaces the one before it"):
        program = cached_copy(lambda A, B: {A: 0.5, B: 0.25})
    host = tilec.compile(program, target="sm_80").variant.host
    assert (host.sites[0].hit_ratio, host.plan(None, 4096, 8192, 1)[0][-1]) == (0.25, (8192, 48))


@pytest.mark.parametrize("ratio", [-0.1, 2, float("nan"), "all"])
def test_a_hit_ratio_is_a_fraction(ratio):
    with pytest.raises(tilec.CompileError, match="the hit ratio of `A` must be a number from 0 to 1"):
        cached_copy(lambda A, B: {A: ratio})


def hinted_copy(dtype, width, reads, writes):
    @T.prim_func
    def main(A: T.Tensor((50, width), dtype), B: T.Tensor((50, width), dtype)):
        with T.Kernel(2, threads=32) as block:
            rows = T.alloc_fragment((32, width), dtype)
            T.copy(A[block * 32, 0], rows, eviction_policy=reads)
            T.copy(rows, B[block * 32, 0], eviction_policy=writes)

    return main


EVICT_FIRST, EVICT_LAST = str(0x12F0 << 48), str(0x14F0 << 48)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [("int8", 3), ("float16", 3), ("bfloat16", 2), ("float32", 1), ("float64", 1), ("int8", 64)],
)
def test_loads_and_stores_of_every_width_carry_their_policy(run, dtype, width):
    a = integers(50, width, dtype=T.dtype(dtype).as_torch(), limit=100)
    b = torch.zeros_like(a)
    kernel = run(hinted_copy(dtype, width, "evict_first", "evict_last"), a, b)
    assert_equal(b, a)
    if not run.is_amd:
        ptx = kernel.get_kernel_source()
        assert set(re.findall(r"(?:ld|st).global[.\w:]{15}", ptx)) == {
            "ld.global.L2::cache_hint",
            "st.global.L2::cache_hint",
        }
        assert EVICT_FIRST in ptx and EVICT_LAST in ptx and kernel.asm["cubin"]


def test_the_normal_policy_is_no_hint():
    program = hinted_copy("float32", 4, "evict_normal", None)
    assert "cache_hint" not in tilec.compile(program, target="sm_90a").get_kernel_source()
    with pytest.raises(tilec.CompileError, match=r"`eviction_policy` is .* but got 'first'"):
        hinted_copy("float32", 4, "first", None)


@pytest.mark.parametrize("is_staged", [False, True])
def test_bulk_copies_carry_their_policy(hopper, is_staged):
    @T.prim_func
    def main(A: T.Tensor((64, 128), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            out = T.alloc_shared((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 64], a, eviction_policy="evict_last")
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, out)
            T.copy(out if is_staged else c, C, eviction_policy="evict_first")

    a, c = integers(64, 128, dtype=torch.half), torch.zeros(64, 64)
    kernel = hopper(main, a, c)
    assert_equal(c, a.float() @ a.float().T)
    copies = [line for line in kernel.get_kernel_source().splitlines() if "cp.async.bulk.tensor" in line]
    assert len(copies) > 1 and all("L2::cache_hint" in line for line in copies) and kernel.asm["cubin"]
    assert count(kernel, "bulk.tensor.global.shared") and "by TMA, because" not in remarks(kernel)


def test_a_loop_of_the_host_is_not_a_loop_of_its_kernel(run):
    @T.prim_func
    def main(A: T.Tensor((64, 128), "float16"), C: T.Tensor((3, 64, 64)), launches: T.int32):
        for number in T.serial(launches):
            with T.Kernel(1, threads=128):
                a, c = T.alloc_shared((64, 32), "float16"), T.alloc_fragment((64, 64), "float32")
                T.fill(c, number)
                for k in T.Pipelined(4, num_stages=2):
                    T.copy(A[0, k * 32], a)
                    T.gemm(a, a, c, transpose_B=True)
                T.copy(c, C[number, 0, 0])

    a, c = integers(64, 128, dtype=torch.float16), torch.empty(3, 64, 64)
    run(main, a, c, 3)
    assert_equal(c, a.float() @ a.float().T + torch.arange(3).view(3, 1, 1))
