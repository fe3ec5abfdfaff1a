"""Conversions between layouts, and the scans and reductions that exchange values as they do."""

import random
import re

import pytest
import torch
from forced_layouts import random_layout, with_layouts
from harness import assert_equal, count, integers, remarks

import tilec.language as T
from tilec import targets
from tilec.layout.conversion import Conversion, Kind
from tilec.layout.distributed import Digit, Distributed
from tilec.layout.staging import ByRows

vendors = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
nvidia = pytest.mark.parametrize("target", ["sm_90a"], indirect=True)


def layout(shape, threads, registers):
    return Distributed(shape, *([Digit(*digit) for digit in digits] for digits in (threads, registers)))


def check_conversion(run, shape, dtype, source, target, spare_bytes=None):
    """With `spare_bytes`, another buffer leaves the conversion only that much shared memory."""
    ballast = spare_bytes and targets.find(run.target).shared_bytes - spare_bytes

    @T.prim_func
    def program(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype), Z: T.Tensor((1,), "int8")):
        with T.Kernel(1, threads=source.thread_count):
            x, y = T.alloc_fragment(shape, dtype), T.alloc_fragment(shape, dtype)
            if ballast:
                other = T.alloc_shared((ballast,), "int8")
                other[ballast - 1] = 7
            T.copy(X, x)
            T.copy(x, y)
            T.copy(y, Y)
            if ballast:
                Z[0] = other[ballast - 1]

    x = integers(*shape, dtype=getattr(torch, dtype), limit=120)
    y, z = torch.zeros_like(x), torch.zeros(1, dtype=torch.int8)
    kernel = run(with_layouts(program, x=source, y=target), x, y, z)
    assert_equal(y, x)
    assert z.item() == (7 if ballast else 0)
    return kernel


KINDS = {
    **{kind.name: lambda plan, kind=kind: plan.kind == kind and plan.cost for kind in Kind},
    "selects and shuffles": lambda plan: plan.shuffles and plan.method.swaps,
    "radices that do not nest": lambda plan: isinstance(plan.method, ByRows),
}


@vendors
@pytest.mark.parametrize("kind", KINDS)
def test_random_layouts_of_every_kind(run, kind):
    rng, gpu = random.Random(f"{kind} {run.target}"), targets.find(run.target)
    for dtype in rng.sample(["int8", "bfloat16", "float32", "float64"], 2):
        while True:
            shape, threads = rng.choice([(16, 16), (8, 4), (12, 20), (3, 64)]), rng.choice([32, 64, 96, 128])
            layouts = [random_layout(shape, threads, rng) for _ in range(2)]
            if rng.random() < 0.1:
                layouts[0] = Distributed.replicated(shape, threads)
            plan = Conversion.plan(*layouts, T.dtype(dtype).bits, gpu.warp_size, gpu.moves_matrices)
            if max(each.register_count for each in layouts) <= 32 and KINDS[kind](plan):
                break
        assert f"{plan.kind.value}, since" in remarks(check_conversion(run, shape, dtype, *layouts))


ACCUMULATOR = layout((64, 64), [(4, 2), (8, 64), (4, 1024)], [(2, 1), (2, 512), (8, 8)])
ROWS = layout((64, 64), [(8, 8), (4, 64), (4, 1024)], [(8, 1), (4, 256)])
COLUMNS = layout((64, 64), [(8, 512), (16, 1)], [(8, 64), (4, 16)])


@nvidia
@pytest.mark.parametrize(
    ("source", "result", "instruction", "barriers"),
    [
        (ACCUMULATOR, ROWS, "stmatrix", 0),
        (ACCUMULATOR, COLUMNS, "stmatrix", 1),
        (COLUMNS, ACCUMULATOR, "ldmatrix", 1),
    ],
)
def test_matrix_instructions_serve_an_accumulator(run, source, result, instruction, barriers):
    kernel = check_conversion(run, (64, 64), "float16", source, result)
    assert count(kernel, f".{instruction}") == 4 and count(kernel, "nvvm.barrier") == barriers


@vendors
@pytest.mark.parametrize("result", [COLUMNS, layout((66, 64), [(64, 1), (2, 2112)], [(33, 64)])])
def test_conversion_fits_into_what_shared_memory_is_left(run, result):
    check_conversion(run, (64, 64), "float32", ACCUMULATOR, result, spare_bytes=5 * 1024)


@vendors
def test_only_the_rows_that_a_loop_touches_pass_through_shared_memory(run):
    @T.prim_func
    def program(X: T.Tensor((64, 64)), Y: T.Tensor((64, 64)), first: T.int32):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, x)
            T.copy(Y, y)
            for j, i in T.Parallel(64, 8):
                y[i + 3, j] += x[first % 32 + i, j]
            for j in T.Parallel(64):
                y[63, j] = x[5, j]
            T.copy(y, Y)

    x, y = integers(64, 64, limit=99), torch.ones(64, 64)
    kernel = run(with_layouts(program, x=ACCUMULATOR, y=ACCUMULATOR), x, y, 13)
    assert_equal(y, torch.cat([torch.ones(3, 64), x[13:21] + 1, torch.ones(52, 64), x[5:6]]))
    assert int(re.search(r"shared memory: (\d+)", kernel.explain())[1]) < 64 * 64 * 4


@nvidia
def test_conversion_leaves_the_loops_that_do_not_change_it(run):
    @T.prim_func
    def program(X: T.Tensor((64, 64)), Y: T.Tensor((64, 64)), steps: T.int32):
        with T.Kernel(1, threads=128):
            x, y = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.copy(X, x)
            T.copy(Y, y)
            for step in T.serial(steps):
                for i, j in T.Parallel(64, 64):
                    y[i, j] += x[i, j] * step
            T.copy(y, Y)

    x, y = integers(64, 64), torch.ones(64, 64)
    kernel = run(with_layouts(program, x=ACCUMULATOR, y=COLUMNS), x, y, 4)
    assert_equal(y, 1 + 6 * x)
    before, loop, after = kernel.asm["gpu"].partition("scf.for")
    assert loop and "nvvm.barrier" in before and "nvvm.barrier" not in after.partition("\n    }")[0]


@vendors
@pytest.mark.parametrize("seed", range(4))
def test_scan_and_reduction_in_any_layout(run, seed):
    rng = random.Random(f"{seed} {run.target}")
    shape, threads = rng.choice([(4, 256), (32, 32), (6, 100)]), rng.choice([32, 64, 96, 128])
    dim, dtype = seed % 2, rng.choice(["int32", "float32", "int16", "int64"])
    forced = next(x for x in iter(lambda: random_layout(shape, threads, rng), None) if x.register_count <= 32)

    @T.prim_func
    def program(
        X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype), Sums: T.Tensor((shape[1 - dim],), dtype)
    ):
        with T.Kernel(1, threads=threads):
            x, sums = T.alloc_fragment(shape, dtype), T.alloc_fragment((shape[1 - dim],), dtype)
            T.copy(X, x)
            T.reduce_sum(x, sums, dim=dim)
            T.cumsum(x, dim=dim, reverse=seed % 3 == 0)
            T.copy(x, Y)
            T.copy(sums, Sums)

    x = integers(*shape, dtype=getattr(torch, dtype), limit=9)
    y, sums, flipped = torch.zeros_like(x), torch.zeros_like(x.select(dim, 0)), [dim] * (seed % 3 == 0)
    run(with_layouts(program, x=forced), x, y, sums)
    assert_equal(y, x.flip(flipped).cumsum(dim).flip(flipped))
    assert_equal(sums, x.sum(dim))


@nvidia
@pytest.mark.parametrize(("threads", "shuffles", "barriers"), [(32, 7 + 2 + 8, 0), (128, 7 + 2, 1)])
def test_lanes_divide_the_sums_between_them(run, threads, shuffles, barriers):
    @T.prim_func
    def program(X: T.Tensor((8, threads)), Y: T.Tensor((8,))):
        with T.Kernel(1, threads=threads):
            x, y = T.alloc_fragment((8, threads), "float32"), T.alloc_fragment((8,), "float32")
            T.copy(X, x)
            T.reduce_sum(x, y, dim=1)
            T.copy(y, Y)

    x, y = integers(8, threads, limit=99), torch.zeros(8)
    kernel = run(with_layouts(program, x=layout((8, threads), [(threads, 1)], [(8, threads)])), x, y)
    assert_equal(y, x.sum(1))
    assert (count(kernel, "nvvm.shfl"), count(kernel, "nvvm.barrier")) == (shuffles, barriers)


@nvidia
@pytest.mark.parametrize("propagates", [False, True])
def test_extremes_of_a_warp_take_one_instruction(run, propagates):
    @T.prim_func
    def program(X: T.Tensor((5, 32)), Low: T.Tensor((5,)), High: T.Tensor((5,))):
        with T.Kernel(1, threads=32):
            x, y = T.alloc_fragment((5, 32), "float32"), T.alloc_fragment((5,), "float32")
            T.copy(X, x)
            T.reduce_min(x, y, dim=1, nan_propagate=propagates)
            T.copy(y, Low)
            T.reduce_max(x, y, dim=1, nan_propagate=propagates)
            T.copy(y, High)

    x, low, high = torch.randn(5, 32), torch.zeros(5), torch.zeros(5)
    x[0], x[1, 3], x[1, 4], x[2], x[3, :2] = torch.nan, torch.nan, -torch.nan, -x[2].abs(), torch.inf
    kernel = run(with_layouts(program, x=layout((5, 32), [(32, 1)], [(5, 32)])), x, low, high)
    ordered = x.sort(1).values
    last = torch.tensor([31, 29, 31, 31, 31])
    expected = (x.amin(1), x.amax(1)) if propagates else (ordered[:, 0], ordered[range(5), last])
    assert_equal(torch.stack([low, high]), torch.stack(expected))
    assert (count(kernel, "nvvm.redux"), count(kernel, "nvvm.shfl")) == (10, 0)


@nvidia
def test_butterfly_over_a_warp_takes_one_instruction(run):
    @T.prim_func
    def program(X: T.Tensor((64,), "int32"), Y: T.Tensor((5, 64), "int32")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            Y[0, t], Y[1, t] = T.warp_reduce_sum(X[t]), T.warp_reduce_min(X[t])
            Y[2, t] = T.warp_reduce_min(T.uint32(X[t]))
            Y[3, t] = T.warp_reduce_max(T.float32(X[t]))
            Y[4, t] = T.warp_reduce_max(T.warp_reduce_sum(T.float32(X[t])) + t)

    kernel = run.like_serial_reading(
        program, integers(64, dtype=torch.int32, limit=99), torch.zeros(5, 64).int()
    )
    assert (count(kernel, "nvvm.redux"), count(kernel, "nvvm.shfl")) == (5, 5)


@vendors
def test_neighbouring_reductions_share_a_barrier(run):
    @T.prim_func
    def program(X: T.Tensor((4096,)), Y: T.Tensor((1,))):
        with T.Kernel(1, threads=256):
            x, total, squares = (T.alloc_fragment(size, "float32") for size in (4096, 1, 1))
            T.copy(X, x)
            T.reduce_sum(x, total, dim=0)
            for i in T.Parallel(4096):
                x[i] *= x[i]
            T.reduce_sum(x, squares, dim=0)
            Y[0] = squares[0] - total[0]

    x, y = integers(4096), torch.zeros(1)
    kernel = run(program, x, y)
    assert_equal(y[0], (x * x - x).sum())
    assert count(kernel, "rocdl.barrier" if run.is_amd else "nvvm.barrier") == 1


@nvidia
def test_running_sums_of_few_rows_go_by_vectors_and_prefetch(run):
    @T.prim_func
    def program(X: T.Tensor((8, 4, 128)), Y: T.Tensor((8, 4, 128))):
        with T.Kernel(1, threads=128):
            s, total = T.alloc_shared((8, 128), "float32"), T.alloc_fragment((8,), "float32")
            x = T.alloc_fragment((8, 128), "float32")
            T.clear(total)
            for step in T.serial(4):
                T.copy(X[:, step, :], s)
                T.copy(s, x)
                for i in T.Parallel(8):
                    for j in T.serial(128):
                        total[i] += x[i, j]
                        x[i, j] = total[i]
                T.copy(x, Y[:, step, :])

    x, y = integers(8, 4, 128), torch.zeros(8, 4, 128)
    kernel = run(program, x, y)
    assert_equal(y.flatten(1), x.flatten(1).cumsum(1))
    assert count(kernel, "nvvm.prefetch") and "ld.shared.b32" not in kernel.asm["ptx"]


@nvidia
def test_other_warps_do_not_read_ahead_of_a_condition_past_a_warp_barrier(run):
    @T.prim_func
    def program(X: T.Tensor((32,)), Y: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((32,), "float32")
            for i in T.Parallel(32):
                s[i] = X[i] + 1
            for i in T.Parallel(512, coalesced_width=4):
                if i < 32:
                    Y[i] = s[(i + 1) % 32]

    x, y = integers(32, limit=99), torch.zeros(128)
    kernel = run(program, x, y)
    assert_equal(y[:32], x.roll(-1) + 1)
    assert count(kernel, "nvvm.barrier") == 0


@vendors
def test_exchange_within_warps_needs_no_barrier_for_the_block(run):
    @T.prim_func
    def program(X: T.Tensor((128,))):
        with T.Kernel(1, threads=128):
            t, s = T.get_thread_binding(), T.alloc_shared((128,), "float32")
            for _ in T.serial(3):
                s[t] = X[t]
                X[t] = s[t // 16 * 16 + (t + 1) % 16]

    x = torch.arange(128.0)
    kernel = run(program, x)
    assert_equal(x, torch.arange(128.0).view(8, 16).roll(-3, 1).flatten())
    assert count(kernel, "nvvm.barrier") == count(kernel, "rocdl.barrier") == 0


@vendors
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_small_array_with_run_time_indices_stays_in_registers(run, dtype):
    @T.prim_func
    def program(X: T.Tensor((64, 4, 4), dtype), Y: T.Tensor((64, 4, 4), dtype)):
        with T.Kernel(1, threads=64):
            t, own = T.get_thread_binding(), T.alloc_local((4, 4), dtype)
            T.copy(X[t, :, :], own)
            own[t % 3, 1] = 0
            for i in T.unroll(4):
                for j in T.vectorized(4):
                    Y[t, i, j] = own[(i + t) % 4, j]

    x = integers(64, 4, 4, dtype=getattr(torch, dtype), limit=99)
    y, t = torch.zeros_like(x), torch.arange(64)
    kernel = run(program, x, y)
    x[t, t % 3, 1] = 0
    assert_equal(y, x[t[:, None], (torch.arange(4) + t[:, None]) % 4])
    assert "alloca" not in kernel.asm["llir"]
