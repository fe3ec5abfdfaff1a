"""The tile scheduler's policies. The simulator has three workers, so small grids have several waves."""

import itertools
import random

import pytest
import torch
from harness import assert_equal, integers, remarks

import tilec
import tilec.language as T
from tilec.analysis.step_times import SumTimes
from tilec.ir.integers import Integer
from tilec.passes.expand.stream_k import Plan

Key = tilec.PassConfigKey
TILE, STEP, LONG = 64, 128, 1536


def gemm(M, N, K, start="zero", cluster=None):
    """C = A @ B.T, or with the start "old", C += A @ B.T."""

    @T.prim_func
    def main(A: T.Tensor((M, K), "float16"), B: T.Tensor((N, K), "float16"), C: T.Tensor((M, N))):
        with T.Kernel(T.ceildiv(N, TILE), T.ceildiv(M, TILE), cluster_dims=cluster) as (x, y):
            a, b = T.alloc_shared((TILE, STEP), "float16"), T.alloc_shared((TILE, STEP), "float16")
            c, product = (T.alloc_fragment((TILE, TILE), "float32") for _ in range(2))
            if start == "old":
                T.copy(C[y * TILE, x * TILE], c)
            elif start != "first step":
                T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, STEP), num_stages=1):
                T.copy(A[y * TILE, k * STEP], a)
                T.copy(B[x * TILE, k * STEP], b)
                if start == "promoted":
                    T.gemm(a, b, product, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(TILE, TILE):
                        c[i, j] += product[i, j]
                else:
                    T.gemm(
                        a, b, c, transpose_B=True, clear_accum=(k == 0) if start == "first step" else False
                    )
            T.copy(c, C[y * TILE, x * TILE])

    return main


def check_gemm(run, program, M, N, K, adds=False, **options):
    a, b, c = integers(M, K, dtype=torch.half), integers(N, K, dtype=torch.half), integers(M, N)
    expected = a.float() @ b.float().T + adds * c
    kernel = run(program, a, b, c, **options)
    assert_equal(c, expected)
    return kernel


def test_every_step_of_every_tile_is_run_once():
    rng = random.Random(0)
    for _ in range(150):
        workers, most, handover = rng.randint(1, 24), rng.randint(1, 9), rng.randint(1, 5)
        tiles, steps = rng.randint(1, 60), 2 * (most + handover) + rng.choice((0, 1, 7, 100))
        pieces, slots = {tile: [] for tile in range(tiles)}, []
        for worker in range(workers):
            plan = Plan(*map(Integer, (worker, workers, tiles, steps, most, handover)), most_in_series=4)
            for number in range(worker, plan.end.known, workers):
                tile, first, stop, piece = plan.item(Integer(number))
                is_cut = piece.count.known > 1
                pieces[tile.known].append(
                    (piece.number.known * is_cut, first.known, stop.known, piece.count.known)
                )
                slots += [(piece.number * piece.left + piece.place).known] * is_cut
        for own in map(sorted, pieces.values()):
            numbers, firsts, stops, counts = zip(*own, strict=True)
            assert numbers == tuple(range(len(own))) and set(counts) == {len(own)} and len(own) <= most
            assert (*firsts, steps) == (0, *stops) and all(a < b for a, b in zip(firsts, stops, strict=True))
        assert len(set(slots)) == len(slots) and max(slots, default=0) < workers + min(tiles, workers)


@pytest.mark.sweep(targets=2)
def test_few_tiles_are_split_along_k(run):
    kernel = check_gemm(run, gemm(60, 64, LONG), 60, 64, LONG)
    assert "stream-K scheduler" in remarks(kernel) or "split-K" in remarks(kernel)


@pytest.mark.parametrize("start", ["old", "first step", "promoted"])
def test_only_the_first_piece_has_what_the_sum_starts_from(hopper, start, monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE_SEED", str(len(start)))
    kernel = check_gemm(hopper, gemm(128, 64, LONG, start), 128, 64, LONG, adds=start == "old")
    assert "stream-K scheduler" in remarks(kernel) and "serialised" not in kernel.explain()


@pytest.mark.parametrize("rows", [0, 200])
def test_clusters_share_the_last_wave_of_a_grid_of_run_time_size(hopper, rows):
    kernel = check_gemm(hopper, gemm(T.dynamic("m"), 128, LONG, cluster=(2, 1, 1)), rows, 128, LONG)
    assert "stream-K scheduler" in remarks(kernel) and "multicast" in kernel.asm["ptx"]


@pytest.mark.parametrize("most_in_series", [1, 3], ids=["in slices", "in series"])
def test_the_sum_has_the_same_bits_whichever_block_is_last(hopper, most_in_series, monkeypatch):
    a, b, results = torch.randn(64, LONG).half(), torch.randn(64, LONG).half(), []
    monkeypatch.setattr(SumTimes, "most_in_series", most_in_series)
    # Without a seed, blocks run one after another, so each gives up waiting for the others.
    for seed in "", "1", "2":
        monkeypatch.setenv("TILEC_SIMULATE_SEED", seed)
        results.append(torch.zeros(64, 64))
        hopper(gemm(64, 64, LONG), a, b, results[-1])
    torch.testing.assert_close(results[0], a.float() @ b.float().T, rtol=1e-4, atol=1e-3)
    assert all(torch.equal(*pair) for pair in itertools.pairwise(results))


def test_a_saved_kernel_keeps_its_scheduler(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    monkeypatch.delenv("TILEC_SANITIZE")
    kernel = tilec.compile(gemm(64, 64, LONG), out_idx=-1, target="sm_90a")
    monkeypatch.setattr(kernel, "variants_to_save", lambda _: [kernel.variant])
    kernel.save(tmp_path / "gemm.tilec")
    loaded, a = tilec.load(tmp_path / "gemm.tilec"), integers(64, LONG, dtype=torch.half)
    assert_equal(loaded(a, a), a.float() @ a.float().T)
    assert "counters" in loaded.variant.host.source


def test_without_stream_k_a_row_does_not_depend_on_the_others(hopper, monkeypatch):
    monkeypatch.delenv("TILEC_SANITIZE")
    program, options = gemm(T.dynamic("m"), 64, LONG), {"pass_configs": {Key.TILEC_DISABLE_STREAM_K: True}}
    a, b, few, many = torch.randn(192, LONG).half(), torch.randn(64, LONG).half(), *torch.zeros(2, 192, 64)
    hopper(program, a[128:], b, few[128:], **options)
    assert "static scheduler" in remarks(hopper(program, a, b, many, **options))
    assert torch.equal(few[128:], many[128:])


@pytest.mark.parametrize(
    ("also", "reason"),
    [
        ("scale", "does more to `c` than add to it"),
        ("keep", "does more to `last` than add to it"),
        ("store", "`C` is written before the loop ends"),
    ],
)
def test_a_loop_that_does_more_than_add_stays_whole(also, reason):
    @T.prim_func
    def main(A: T.Tensor((64, LONG), "float16"), C: T.Tensor((3, 64, 64))):
        with T.Kernel(1):
            a = T.alloc_shared((64, 64), "float16")
            c, last = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            T.clear(last)
            for k in T.Pipelined(LONG // 64, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, c, transpose_B=True)
                if also == "scale":
                    for i, j in T.Parallel(64, 64):
                        c[i, j] *= 0.5
                elif also == "keep":
                    T.copy(a, last)
                else:
                    T.copy(a, C[2, :, :])
            T.copy(c, C[0, :, :])
            T.copy(last, C[1, :, :])

    assert reason in remarks(tilec.compile(main, target="sm_90a"))


@pytest.mark.parametrize("cluster", [None, (2, 1, 1)])
def test_blocks_take_uneven_tiles_from_a_counter(hopper, cluster, monkeypatch):
    groups = T.dynamic("groups")

    @T.prim_func
    def main(
        A: T.Tensor((groups, 64, 512), "float16"),
        B: T.Tensor((128, 512), "float16"),
        Steps: T.Tensor((groups,), "int32"),
        C: T.Tensor((groups, 64, 128)),
    ):
        with T.Kernel(2, groups, cluster_dims=cluster) as (x, group):
            if Steps[group] == 0:
                return
            a, b = T.alloc_shared((64, 128), "float16"), T.alloc_shared((64, 128), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(Steps[group], num_stages=4):
                T.copy(A[group, 0, k * 128], a)
                T.copy(B[x * 64, k * 128], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[group, 0, x * 64])

    monkeypatch.setenv("TILEC_SIMULATE_SEED", "1")
    steps = torch.tensor([4, 0, 1, 0, 0, 2, 1, 3], dtype=torch.int32)
    a, b, c = (
        integers(8, 64, 512, dtype=torch.half),
        integers(128, 512, dtype=torch.half),
        torch.zeros(8, 64, 128),
    )
    kernel = hopper(main, a, b, steps, c)
    assert_equal(c, (a.float() * (torch.arange(512) < 128 * steps[:, None, None])) @ b.float().T)
    assert "dynamic scheduler" in remarks(kernel)
