"""Shared buffers whose size is known only at the launch, and grids that take several launches."""

import pytest
import torch
from harness import assert_equal, integers

import tilec
import tilec.language as T

n = T.dynamic("n")


@T.prim_func
def reverse_rows(X: T.Tensor((2, 3, n), "float16"), Out: T.Tensor((2, 3, n))):
    with T.Kernel(2, threads=64) as block:
        rows, sums = T.alloc_shared((3, n), "float16"), T.alloc_shared((n + 1,), "float32")
        offsets = T.alloc_shared((3,), "float32")
        T.copy(X[block, :, :], rows)
        T.clear(sums)
        for i in T.Parallel(3):
            offsets[i] = 10 * i
        for i, j in T.Parallel(3, n):
            T.atomic_add(sums[j], rows[i, j])
        T.copy(sums[0:n], sums[1 : n + 1])
        for i, j in T.Parallel(3, n):
            Out[block, i, j] = rows[i, n - 1 - j] + sums[j + 1] + offsets[i]


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)
@pytest.mark.parametrize("size", [37, 1203])
def test_shared_buffers_of_run_time_size(run, size):
    x, out = integers(2, 3, size, dtype=torch.float16), torch.zeros(2, 3, size)
    run.like_serial_reading(reverse_rows, x, out)
    assert_equal(out, x.flip(2) + x.sum(1, keepdim=True) + torch.tensor([[0], [10], [20]]))


def launches(kernel, *values):
    host = kernel.variant.host
    return [(host.sites[site].shared_bytes, grid) for site, grid, *_ in host.plan(None, *values)]


def test_a_launch_takes_little_more_shared_memory_than_it_needs():
    kernel = tilec.compile(reverse_rows, target="sm_90a")
    for size in (16, 1600, 4800, 16000):
        ((taken, _),) = launches(kernel, 0, 0, size)
        assert 14 * size < taken <= max(28 * size, 16 * 1024)
    for size in (17600, 2**30):
        with pytest.raises(tilec.ArgumentError, match=r"`rows`, `sums`.* fit in 232448 bytes") as caught:
            launches(kernel, 0, 0, size)
        assert caught.value.file == __file__


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda block: T.alloc_shared((block + 1,), "float32"), "known before the kernel starts"),
        (lambda block: T.alloc_fragment((n,), "float32"), "known while tracing"),
        (lambda block: T.cumsum(T.alloc_shared((n, 8), "float32")[0:4, :]), "a part of one of its rows"),
    ],
)
def test_sizes_that_are_refused(body, message):
    with pytest.raises(tilec.CompileError, match=message):

        @T.prim_func
        def main(X: T.Tensor((n,))):
            with T.Kernel(4) as block:
                body(block)

        tilec.compile(main)


def numbering(cluster=None):
    y, z = T.dynamic("y, z")

    @T.prim_func
    def main(Out: T.Tensor((z, y), "int32")):
        with T.Kernel(1, y, z, threads=32, cluster_dims=cluster) as (_, by, bz):
            for _i in T.Parallel(1):
                Out[bz, by] = bz * y + by

    return tilec.compile(main, target="sm_90a")


def test_a_long_grid_takes_several_launches_of_whole_clusters():
    kernel = numbering(cluster=(1, 2, 1))
    order = [each.name for each in kernel.signature.parameters[1:]]
    grids = [grid for _, grid in launches(kernel, 0, *map({"y": 70000, "z": 65536}.get, order))]
    assert grids == [(1, 65534, 65535), (1, 65534, 1), (1, 4466, 65535), (1, 4466, 1)]


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_each_part_of_a_grid_knows_where_it_starts(device, shape, monkeypatch):
    """Without a GPU, that many blocks would take minutes, so the limit is lowered."""
    if device == "cuda":
        shape = tuple(size if size == 3 else 140000 for size in shape)
    else:
        monkeypatch.setattr("tilec.passes.expand.launches._MOST_BLOCKS", 3)
        monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    kernel = numbering()
    for _ in range(3):  # Later calls take the fast path.
        out = torch.zeros(shape, dtype=torch.int32, device=device)
        kernel(out)
        assert_equal(out.cpu().flatten(), torch.arange(out.numel()))
    assert len(launches(kernel, 0, *shape)) == 3
