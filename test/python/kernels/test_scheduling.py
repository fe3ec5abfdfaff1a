"""Each optimisation fires where it should, stays away where it must, and changes no result."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec.language as T
from tilec import PassConfigKey as Key

M, N, D, STEPS = 64, 16, 16, 6
ROTATED, SKIPPED, DEFERRED = (
    "runs during the next step",
    "only in the steps that need it",
    "only after the loop",
)


def two_gemms(
    middle, stages=2, threads=128, reuses_keys=False, start=None, allocate_weights=T.alloc_fragment
):
    """Like attention, in small integers. `middle(s, total, k, bx)` changes the scores between the gemms."""
    middle, start = T.macro(middle), start and T.macro(start)

    @T.prim_func
    def program(
        Q: T.Tensor((3 * M, D), "float16"),
        K: T.Tensor((STEPS * N, D), "float16"),
        V: T.Tensor((STEPS * N, D), "float16"),
        Out: T.Tensor((3 * M, D)),
        Totals: T.Tensor((3 * M,)),
        steps: T.int32,
    ):
        with T.Kernel(3, threads=threads) as bx:
            q, keys = T.alloc_shared((M, D), "float16"), T.alloc_shared((N, D), "float16")
            values = keys if reuses_keys else T.alloc_shared((N, D), "float16")
            s, p = T.alloc_fragment((M, N), "float32"), allocate_weights((M, N), "float16")
            out, total = T.alloc_fragment((M, D), "float32"), T.alloc_fragment((M,), "float32")
            T.copy(Q[bx * M, 0], q)
            T.clear(out)
            T.clear(total)
            for k in T.Pipelined(steps, num_stages=stages):
                T.copy(K[k * N, 0], keys)
                if not reuses_keys:
                    T.copy(V[k * N, 0], values)
                if start:
                    start(s, out, k, bx)
                else:
                    T.clear(s)
                T.gemm(q, keys, s, transpose_B=True)
                middle(s, total, k, bx)
                T.copy(s, p)
                for i, j in T.Parallel(M, D):
                    out[i, j] = -out[i, j]
                T.gemm(p, values, out)
            T.copy(out, Out[bx * M, 0])
            T.copy(total, Totals[bx * M])

    return program


def check(run, program, trips=(STEPS,), **options):
    for steps in trips:
        inputs = [integers(rows, D, dtype=torch.float16) for rows in (3 * M, STEPS * N, STEPS * N)]
        kernel = run.like_serial_reading(
            program, *inputs, torch.zeros(3 * M, D), torch.zeros(3 * M), steps, **options
        )
    return remarks(kernel)


def mask_and_sum(s, total, k, bx):
    for i, j in T.Parallel(M, N):
        s[i, j] = s[i, j] if k * N + j <= bx * 20 + i else -3
    for i in T.Parallel(M):
        total[i] *= 2
    T.reduce_sum(s, total, dim=1, clear=False)


@pytest.mark.parametrize("threads", [128, 256])
@pytest.mark.sweep(targets=4)
def test_all_together_at_any_trip_count(run, threads):
    said = check(run, two_gemms(mask_and_sum, threads=threads), trips=(0, 1, 2, STEPS))
    assert SKIPPED in said and DEFERRED in said and (ROTATED in said) == (run.target == "sm_90a")


def test_each_switched_off(hopper, switch):
    said = check(hopper, two_gemms(mask_and_sum), pass_configs=switch)
    assert ROTATED not in said or Key.TILEC_DISABLE_LOOP_ROTATION not in switch
    assert SKIPPED not in said or Key.TILEC_DISABLE_MASK_SKIPPING not in switch
    assert DEFERRED not in said or Key.TILEC_DISABLE_DEFERRED_SUMS not in switch


@pytest.mark.parametrize(
    ("stages", "reuses_keys", "rotates"), [(1, False, False), (2, True, False), (3, True, True)]
)
def test_rotation_needs_a_free_stage(hopper, stages, reuses_keys, rotates):
    program = two_gemms(mask_and_sum, stages, reuses_keys=reuses_keys)
    assert (ROTATED in check(hopper, program, trips=(1, 2, STEPS))) == rotates


def test_no_rotation_if_a_step_starts_from_the_last_result(hopper):
    def start(s, out, k, bx):
        for i, j in T.Parallel(M, N):
            s[i, j] = T.max(T.min(out[i, j], 2), -2)

    assert ROTATED not in check(hopper, two_gemms(mask_and_sum, start=start))


@pytest.mark.parametrize(
    ("condition", "is_skipped"),
    [
        (lambda i, j, k, bx: bx * 20 + i >= k * N + j, True),
        (lambda i, j, k, bx: (k * N + j < 70) & (k * N + j > i - 40), True),
        (lambda i, j, k, bx: (k > 3) | (j - i < 20 * k - 30), True),
        (lambda i, j, k, bx: (i + j + k) % 7 != 0, False),
        (lambda i, j, k, bx: i * j < 200 * k, False),
    ],
)
@pytest.mark.parametrize("is_inverted", [False, True])
def test_masks_before_the_gemm(hopper, condition, is_skipped, is_inverted):
    def start(s, out, k, bx):
        for i, j in T.Parallel(M, N):
            holds = condition(i, j, k, bx)
            s[i, j] = T.if_then_else(holds, -9.0, 0.0) if is_inverted else T.if_then_else(holds, 0.0, -9.0)

    def middle(s, total, k, bx):
        T.reduce_max(s, total, dim=1, clear=False)

    assert (SKIPPED in check(hopper, two_gemms(middle, start=start))) == is_skipped


def test_mask_within_other_work(run):
    def middle(s, total, k, bx):
        for i, j in T.Parallel(M, N):
            s[i, j] = T.Select(k * N + j < 50, s[i, j] * 2, 0.0) + 1

    assert SKIPPED in check(run, two_gemms(middle))


def adds_a_constant(s, total, k, bx):
    T.reduce_sum(s, total, dim=1, clear=False)
    for i in T.Parallel(M):
        total[i] += 1


def reads_the_sum(s, total, k, bx):
    T.reduce_sum(s, total, dim=1, clear=False)
    for i, j in T.Parallel(M, N):
        s[i, j] = T.Select(total[i] > 0, s[i, j], -s[i, j])


def squares_the_sum(s, total, k, bx):
    row = T.alloc_fragment((M,), "float32")
    T.reduce_sum(s, row, dim=1)
    for i in T.Parallel(M):
        total[i] += row[i] * row[i]


def scales_and_adds(s, total, k, bx):
    row = T.alloc_fragment((M,), "float32")
    T.reduce_sum(s, row, dim=1)
    for i in T.Parallel(M):
        total[i] = total[i] * (k - 2) - row[i]


@pytest.mark.parametrize("middle", [adds_a_constant, reads_the_sum, squares_the_sum, scales_and_adds])
def test_only_linear_uses_let_a_sum_wait(hopper, middle):
    assert (DEFERRED in check(hopper, two_gemms(middle, threads=256))) == (middle is scales_and_adds)


@pytest.mark.parametrize("rows", [7, 8])
def test_blocks_of_unequal_work_are_dealt_out_in_pairs(hopper, rows):
    @T.prim_func
    def program(X: T.Tensor((rows * 4, 32)), Out: T.Tensor((36, rows, 4, 32))):
        with T.Kernel(rows, 36 if rows == 7 else 32, threads=128) as (bx, by):
            tile, total = T.alloc_shared((4, 32), "float32"), T.alloc_fragment((4, 32), "float32")
            T.fill(total, by)
            for k in T.Pipelined(bx // 3, num_stages=2):
                T.copy(X[k * 4, 0], tile)
                for i, j in T.Parallel(4, 32):
                    total[i, j] += tile[i, j]
            for i, j in T.Parallel(4, 32):
                Out[by, bx, i, j] += total[i, j] + bx

    x, out = integers(rows * 4, 32), torch.zeros(36, rows, 4, 32)
    assert count(hopper(program, x, out), "{persistent")
    sums = torch.stack([x.view(rows, 4, 32)[: bx // 3].sum(0) + bx for bx in range(rows)])
    assert_equal(out[:32], sums + torch.arange(32).view(-1, 1, 1, 1))


def test_warpgroups_take_no_turns_around_a_barrier(hopper):
    program = two_gemms(mask_and_sum, threads=256, allocate_weights=T.alloc_shared)
    assert ROTATED in check(hopper, program, trips=(1, 2, STEPS))


def test_mask_that_also_asserts_runs_in_every_step(hopper):
    def middle(s, total, k, bx):
        for i, j in T.Parallel(M, N):
            T.device_assert(s[i, j] < 1000, "the score is small")
            s[i, j] = s[i, j] if k * N + j < 50 else 0

    assert SKIPPED not in check(hopper, two_gemms(middle))


def staged_rows(between):
    """Loads three rows, of which the second and third are needed only after `between(X, x, y)`."""
    between = T.macro(between)

    @T.prim_func
    def program(X: T.Tensor((4, 500)), Out: T.Tensor((512,))):
        with T.Kernel(1):
            x, y, z = (T.alloc_shared((512,), "float32") for _ in range(3))
            T.copy(X[0, 0], x)
            T.copy(X[1, 0], y)
            T.copy(X[2, 0], z)
            between(X, x, y)
            for i in T.Parallel(512):
                Out[i] = x[511 - i] + 10 * y[511 - i] + 100 * z[i]

    return program


def changes_the_first(X, x, y):
    for i in T.Parallel(512):
        x[i] += 1


def changes_the_source(X, x, y):
    T.fill(X[1:3, :], 7)


def reloads_the_second(X, x, y):
    T.copy(X[3, 0], y)


def loads_in_a_loop(X, x, y):
    for k in T.serial(3):
        T.copy(X[k, 0], x)
        for i in T.Parallel(512):
            y[i] += x[511 - i]


@pytest.mark.parametrize(
    "between", [changes_the_first, changes_the_source, reloads_the_second, loads_in_a_loop]
)
def test_loads_outside_pipelines_are_in_flight_together(run, between):
    kernel = run.like_serial_reading(staged_rows(between), integers(4, 500), torch.zeros(512))
    assert run.is_amd or count(kernel, "device_async_copy") >= 3


def test_asynchronous_loads_can_be_switched_off(hopper):
    arguments = staged_rows(changes_the_first), integers(4, 500), torch.zeros(512)
    kernel = hopper.like_serial_reading(*arguments, pass_configs={Key.TL_ENABLE_ASYNC_COPY: False})
    assert count(kernel, "device_async_copy") == 0


def two_accumulators(extra=None, rows=128):
    """A product in which each step's result is added to a second fragment."""
    extra = extra and T.macro(extra)

    @T.prim_func
    def program(
        A: T.Tensor((200, 64), "float16"),
        B: T.Tensor((128, 64), "float16"),
        C: T.Tensor((200, 128)),
        Count: T.Tensor((1,), "int32"),
    ):
        with T.Kernel(T.ceildiv(200, rows), threads=128) as bx:
            a, b = T.alloc_shared((rows, 32), "float16"), T.alloc_shared((128, 32), "float16")
            step, total = T.alloc_fragment((rows, 128), "float32"), T.alloc_fragment((rows, 128), "float32")
            T.clear(total)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[bx * rows, k * 32], a)
                T.copy(B[0, k * 32], b)
                T.gemm(a, b, step, transpose_B=True, clear_accum=True)
                for i, j in T.Parallel(rows, 128):
                    total[i, j] += step[i, j]
            T.copy(total, C[bx * rows, 0])
            if extra:
                extra(Count)

    return program


def count_each_thread(Count):
    T.atomic_add(Count[0], 1)


def count_from_the_last_thread(Count):
    if T.get_thread_binding() >= 127:
        T.atomic_add(Count[0], 1)


def count_each_element(Count):
    for _ in T.Parallel(5):
        T.atomic_add(Count[0], 1)


@pytest.mark.parametrize(
    ("program", "counted", "is_doubled"),
    [
        (lambda: two_accumulators(), 0, True),
        (lambda: two_accumulators(count_each_element), 10, True),
        (lambda: two_accumulators(count_each_thread), 256, False),
        (lambda: two_accumulators(count_from_the_last_thread), 2, False),
        (lambda: two_accumulators(rows=64), 0, False),
    ],
)
def test_threads_are_added_only_where_they_help_and_cannot_be_counted(hopper, program, counted, is_doubled):
    a, b = integers(200, 64, dtype=torch.float16), integers(128, 64, dtype=torch.float16)
    c, total = torch.zeros(200, 128), torch.zeros(1, dtype=torch.int32)
    kernel = hopper(program(), a, b, c, total)
    assert_equal(c, a.float() @ b.float().T)
    assert total.item() == counted
    assert ("has 256 threads" in remarks(kernel)) == is_doubled


def test_warpgroups_share_rows_if_one_would_spill_its_accumulator(hopper):
    @T.prim_func
    def program(A: T.Tensor((64, 32), "float16"), B: T.Tensor((512, 32), "float16"), Peaks: T.Tensor((64,))):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 16), "float16"), T.alloc_shared((512, 16), "float16")
            c = T.alloc_fragment((64, 512), "float32")
            T.clear(c)
            for k in T.serial(2):
                T.copy(A[0, k * 16], a)
                T.copy(B[0, k * 16], b)
                T.gemm(a, b, c, transpose_B=True, policy=T.GemmWarpPolicy.FullRow)
            peaks = T.alloc_fragment((64,), "float32")
            T.reduce_max(c, peaks)
            T.copy(peaks, Peaks)

    a, b, peaks = integers(64, 32, dtype=torch.half), integers(512, 32, dtype=torch.half), torch.zeros(64)
    assert "has 256 threads" in remarks(hopper(program, a, b, peaks))
    assert_equal(peaks, (a.float() @ b.float().T).amax(1))
