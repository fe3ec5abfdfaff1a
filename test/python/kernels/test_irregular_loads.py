"""Loads that go through tables, by slices, or under masks run ahead, and keep their serial meaning."""

import pytest
import torch
from harness import assert_equal, count, integers, remarks

import tilec
import tilec.language as T

F16, F32, I32 = "float16", "float32", "int32"
PAGES, PAGE, ROWS, DIM, STEPS = 24, 16, 64, 64, 4
#: It ends within a page.
LENGTH = ROWS * STEPS - 21


@T.macro
def gather(Table, K, k, step, n):
    for i, d in T.Parallel(ROWS, DIM):
        k[i, d] = K[Table[(step * ROWS + i) // PAGE], (step * ROWS + i) % PAGE, d]


@T.macro
def page_loop(Table, K, k, step, n):
    for p in range(4):
        T.copy(K[Table[step * 4 + p], :, :], k[p * PAGE : (p + 1) * PAGE, :])


@T.macro
def unrolled_pages(Table, K, k, step, n):
    for p in [2, 0, 3, 1]:
        T.copy(K[Table[step * 4 + p], :, :], k[p * PAGE : (p + 1) * PAGE, :])


@T.macro
def flat_loop(Table, K, k, step, n):
    for x in T.Parallel(ROWS * DIM):
        k[x // DIM, x % DIM] = K[Table[step * 4 + x // (PAGE * DIM)], x // DIM % PAGE, x % DIM]


@T.macro
def row_loops(Table, K, k, step, n):
    for p, i in T.Parallel(4, PAGE):
        page = Table[step * 4 + p]
        for d in T.serial(DIM):
            k[p * PAGE + i, d] = K[page, i, d]


def through(allocate):
    @T.macro
    def load(Table, K, k, step, n):
        pages = allocate((ROWS,), I32)
        for i in T.Parallel(ROWS):
            pages[i] = Table[step * 4 + i // PAGE]
        for i, d in T.Parallel(ROWS, DIM):
            k[i, d] = K[pages[i], i % PAGE, d]

    return load


@T.macro
def masked_gather(Table, K, k, step, n):
    for i, d in T.Parallel(ROWS, DIM):
        k[i, d] = T.if_then_else(step * ROWS + i < n, K[Table[step * 4 + i // PAGE], i % PAGE, d], 0)


@T.macro
def nested_masks(Table, K, k, step, n):
    for i, d in T.Parallel(ROWS, DIM):
        if step * ROWS + i >= n:
            k[i, d] = 0
        else:
            page = Table[step * 4 + i // PAGE]
            k[i, d] = T.if_then_else(page >= 0, K[page, i % PAGE, d], 0)


@T.macro
def joined_masks(Table, K, k, step, n):
    for i, d in T.Parallel(ROWS, DIM):
        if step * ROWS + i < n and Table[step * 4 + i // PAGE] >= 0:
            k[i, d] = K[Table[step * 4 + i // PAGE], i % PAGE, d]
        else:
            k[i, d] = 0


@T.macro
def cleared_first(Table, K, k, step, n):
    T.clear(k)
    for i, d in T.Parallel(ROWS, DIM):
        if step * ROWS + i < n:
            k[i, d] = K[Table[step * 4 + i // PAGE], i % PAGE, d]


@T.macro
def full_or_masked(Table, K, k, step, n):
    if (step + 1) * ROWS <= n:
        page_loop(Table, K, k, step, n)
    else:
        masked_gather(Table, K, k, step, n)


@T.macro
def page_or_zeros(Table, K, k, step, n):
    for p in range(4):
        if step * ROWS + p * PAGE < n:
            T.copy(K[Table[step * 4 + p], :, :], k[p * PAGE : (p + 1) * PAGE, :])
        else:
            T.clear(k[p * PAGE : (p + 1) * PAGE, :])


@T.macro
def shuffled_rows(Table, K, k, step, n):
    for i, d in T.Parallel(ROWS, DIM):
        k[i, d] = K[Table[step * 4 + i % 4], i // 4, d]


EVERY, BEFORE_END, IN_USED_PAGES = ROWS * STEPS, LENGTH, -(-LENGTH // PAGE) * PAGE
#: Each spelling, how many rows it keeps, and whether TMA can load it.
SPELLINGS = {
    "gather": (gather, EVERY, True),
    "page loop": (page_loop, EVERY, True),
    "unrolled pages": (unrolled_pages, EVERY, True),
    "flat loop": (flat_loop, EVERY, True),
    "row loops": (row_loops, EVERY, True),
    "shared table": (through(T.alloc_shared), EVERY, True),
    "fragment table": (through(T.alloc_fragment), EVERY, True),
    "masked gather": (masked_gather, BEFORE_END, True),
    "nested masks": (nested_masks, BEFORE_END, True),
    "joined masks": (joined_masks, BEFORE_END, True),
    "cleared first": (cleared_first, BEFORE_END, True),
    "full or masked": (full_or_masked, BEFORE_END, True),
    "page or zeros": (page_or_zeros, IN_USED_PAGES, True),
    "shuffled rows": (shuffled_rows, EVERY, False),
}


def products(load, cache=F16, stages=3):
    @T.prim_func
    def main(
        Table: T.Tensor((4 * STEPS,), I32),
        Length: T.Tensor((1,), I32),
        Q: T.Tensor((ROWS, DIM), F16),
        K: T.Tensor((PAGES, PAGE, DIM), cache),
        S: T.Tensor((ROWS, ROWS), F32),
    ):
        with T.Kernel(1, threads=128):
            q, k = T.alloc_shared((ROWS, DIM), F16), T.alloc_shared((ROWS, DIM), F16)
            s = T.alloc_fragment((ROWS, ROWS), F32)
            n = Length[0]
            T.copy(Q, q)
            T.clear(s)
            for step in T.Pipelined(T.ceildiv(n, ROWS), num_stages=stages):
                load(Table, K, k, step, n)
                T.gemm(q, k, s, transpose_B=True)
            T.copy(s, S)

    return main


def arguments():
    """Two page numbers are out of range."""
    table = torch.randperm(PAGES, dtype=torch.int32)[: 4 * STEPS]
    table[5], table[6] = -1, PAGES
    q, cache = integers(ROWS, DIM, dtype=torch.float16), integers(PAGES, PAGE, DIM, dtype=torch.float16)
    return table, torch.tensor([LENGTH], dtype=torch.int32), q, cache, torch.zeros(ROWS, ROWS)


@pytest.mark.sweep(targets=1)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_pages_run_ahead(run, spelling):
    check_spelling(run, spelling)


@pytest.mark.parametrize("spelling", ["page or zeros", "shuffled rows"])
def test_producer_loads_pages(hopper, spelling):
    check_spelling(hopper, spelling)


def check_spelling(run, spelling):
    load, kept, is_by_tma = SPELLINGS[spelling]
    table, length, q, cache, s = arguments()
    is_page = ((table >= 0) & (table < PAGES))[:, None, None]
    rows = (cache[table.clamp(0, PAGES - 1)] * is_page).view(-1, DIM).float()
    rows[kept:] = 0
    for position in range(kept, ROWS * STEPS):
        cache[table[position // PAGE], position % PAGE] = torch.nan
    if load is shuffled_rows:
        rows = rows.view(STEPS, 4, PAGE, DIM).transpose(1, 2)

    kernel = run(products(load), table, length, q, cache, s)
    assert_equal(s, q.float() @ rows.reshape(STEPS, ROWS, DIM).sum(0).T)
    assert "not loaded ahead" not in remarks(kernel) and "no effect" not in remarks(kernel)
    if run.target in ("sm_90a", "sm_100a"):
        assert ("loads `k` by TMA" in remarks(kernel)) == is_by_tma
        assert "the producer loads `k`" in remarks(kernel)


@T.macro
def rows_before_end(Table, K, k, step, n):
    for i, d in T.Parallel(ROWS, DIM):
        if step * ROWS + i < n:
            k[i, d] = K[Table[step * 4 + i // PAGE], i % PAGE, d]


@T.macro
def pages_before_end(Table, K, k, step, n):
    for p in [0, 1, 2, 3]:
        if step * 4 + p < T.ceildiv(n, PAGE):
            T.copy(K[Table[step * 4 + p], :, :], k[p * PAGE : (p + 1) * PAGE, :])


@T.macro
def known_pages(Table, K, k, step, n):
    for p in range(4):
        if Table[step * 4 + p] >= 0:
            T.copy(K[Table[step * 4 + p], :, :], k[p * PAGE : (p + 1) * PAGE, :])


@pytest.mark.sweep(targets=1)
@pytest.mark.parametrize(
    "load", [rows_before_end, pages_before_end, known_pages], ids=["rows", "pages", "data"]
)
def test_skipped_rows_keep_what_an_earlier_step_loaded(run, load):
    table, length, q, cache, s = arguments()
    kernel = run.like_serial_reading(products(load), table, length, q, cache, s)
    assert ("not loaded ahead" in remarks(kernel)) == (load is known_pages)


def test_narrow_cache_is_staged_before_it_is_converted(hopper):
    table, length, q, cache, s = arguments()
    kernel = hopper.like_serial_reading(
        products(page_loop, "int8"), table, length, q, cache.to(torch.int8), s
    )
    assert "the producer loads `k (raw)` by TMA, in 4 pages" in remarks(kernel)


def test_index_that_wrapped_in_its_table_stays_wrapped(hopper):
    @T.macro
    def load(Table, K, k, step, n):
        pages = T.alloc_shared((4,), I32)
        for p in T.Parallel(4):
            pages[p] = Table[step * 4 + p] * 4
        for p in range(4):
            T.copy(K[pages[p], :, :], k[p * PAGE : (p + 1) * PAGE, :])

    table, length, q, cache, s = arguments()
    table[0] = 2**30 + 1
    assert "in 4 pages" in remarks(hopper.like_serial_reading(products(load), table, length, q, cache, s))


def test_gather_gets_the_stages_that_fit():
    kernel = tilec.compile(products(gather, stages=30), target="sm_80", execution_backend="sim")
    assert "`k` has only 19 stages, because shared memory has no room" in remarks(kernel)


def test_gathered_rows_share_a_channel_with_a_multicast(hopper):
    @T.prim_func
    def main(
        Rows: T.Tensor((128,), "int64"),
        A: T.Tensor((100, 320), F16),
        B: T.Tensor((64, 320), F16),
        C: T.Tensor((128, 64), F32),
    ):
        with T.Kernel(2, threads=128, cluster_dims=(2,)) as block:
            a, b = T.alloc_shared((64, 64), F16), T.alloc_shared((64, 64), F16)
            c = T.alloc_fragment((64, 64), F32)
            T.clear(c)
            for step in T.Pipelined(5, num_stages=2):
                for i, j in T.Parallel(64, 64):
                    a[i, j] = A[Rows[block * 64 + i], step * 64 + j]
                T.copy(B[0, step * 64], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[block * 64, 0])

    rows, c = torch.randint(100, (128,)), torch.zeros(128, 64)
    a, b = integers(100, 320, dtype=torch.float16), integers(64, 320, dtype=torch.float16)
    rows[3] = 2**32
    kernel = hopper(main, rows, a, b, c)
    assert_equal(c, (a[rows % 100] * (rows < 100)[:, None]).float() @ b.float().T)
    assert "the producer loads `a` by cp.async" in remarks(kernel) and count(kernel, "multicast_mask")


def test_loop_with_clipped_loads_rotates(hopper):
    @T.prim_func
    def main(Length: T.Tensor((1,), I32), X: T.Tensor((3, 256, 64), F16), Out: T.Tensor((64, 64), F32)):
        with T.Kernel(1, threads=128):
            q, k, v = (T.alloc_shared((64, 64), F16) for _ in range(3))
            s, out = T.alloc_fragment((64, 64), F32), T.alloc_fragment((64, 64), F32)
            p, n = T.alloc_fragment((64, 64), F16), Length[0]
            T.copy(X[0, 0:64, :], q)
            T.clear(out)
            for step in T.Pipelined(T.ceildiv(n, 64), num_stages=2):
                T.copy(X[1, step * 64 : T.min(step * 64 + 64, n), :], k)
                T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                T.copy(s, p)
                T.copy(X[2, step * 64 : T.min(step * 64 + 64, n), :], v)
                T.gemm(p, v, out)
            T.copy(out, Out)

    x, out = integers(3, 256, 64, dtype=torch.float16), torch.zeros(64, 64)
    x[1:, 201:] = torch.nan
    kernel = hopper(main, torch.tensor([201], dtype=torch.int32), x, out)
    assert_equal(out, x[0, :64].float() @ x[1, :201].float().T @ x[2, :201].float())
    assert "runs during the next step" in remarks(kernel)
