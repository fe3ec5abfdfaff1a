"""`explain()` and the report name what is slow in a kernel, and nothing else."""

import pytest
import torch
from harness import Runner

import tilec
import tilec.language as T


def remarks_of(program):
    lines = tilec.compile(program, target="sm_80").explain().splitlines()
    return [line.strip() for line in lines if line.startswith("  line ")]


def walking(index, columns=1024):
    @T.prim_func
    def walk(X: T.Tensor((128, columns), "float16"), Y: T.Tensor((128, 128, 8), "float16")):
        with T.Kernel(128, threads=128) as block:
            thread = T.get_thread_binding()
            for k in T.vectorized(8):
                Y[block, thread, k] = X[index(block, thread, k)]

    return walk


@pytest.mark.parametrize(
    "index", [lambda block, thread, k: (block, thread * 8 + k), lambda block, thread, k: (block, k * 3)]
)
def test_full_vectors_and_broadcasts_get_no_remark(index):
    assert remarks_of(walking(index)) == []


@pytest.mark.parametrize(
    ("index", "columns", "expected"),
    [
        (
            lambda block, thread, k: (thread, k * 64),
            1024,
            "uncoalesced, because threads are 2048 bytes apart",
        ),
        (lambda block, thread, k: (block, k * 128 + thread), 1024, "16 bits at a time, because neighbouring"),
        (lambda block, thread, k: (block, k * 128 + thread), 1025, "because its rows are not known to start"),
    ],
)
def test_a_slow_access_is_named_with_its_line_and_reason(index, columns, expected):
    (remark,) = remarks_of(walking(index, columns))
    assert (
        remark.startswith(f"line {walking.__code__.co_firstlineno + 6}: `X` is loaded") and expected in remark
    )


def test_an_array_in_local_memory_is_named():
    @T.prim_func
    def histogram(Bins: T.Tensor((32,), "int32"), Counts: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            counts, thread = T.alloc_local((100,), "int32"), T.get_thread_binding()
            T.clear(counts)
            counts[Bins[thread]] += 1
            Counts[thread] = counts[thread]

    (remark,) = remarks_of(histogram)
    assert "`counts` is in local memory, because line" in remark and "with a run-time value" in remark
    assert "is in local memory" in tilec.compile(histogram, target="sm_80").report()._repr_html_()


def test_divisions_that_share_a_reciprocal_are_exact(device):
    @T.prim_func
    def divide(A: T.Tensor((64, 32, 8)), B: T.Tensor((64, 32)), C: T.Tensor((64, 32, 8))):
        with T.Kernel(64, threads=32) as block:
            thread = T.get_thread_binding()
            divisor = B[block, thread]
            for k in T.vectorized(8):
                C[block, thread, k] = A[block, thread, k] / divisor

    a = torch.randn(64, 32, 8) * 2.0 ** torch.randint(-140, 125, (64, 32, 1))
    b, c = torch.randn(64, 32) * 2.0 ** torch.randint(-60, 60, (64, 32)), torch.empty(64, 32, 8)
    a[0], b[0] = torch.tensor([0.0, -0.0, 1, 3] * 2), torch.randn(32)
    a[1, :, 0], b[2] = torch.inf, torch.inf
    kernel = Runner("sm_80", device)(divide, a, b, c)
    assert torch.equal(c.view(torch.int32), (a / b[..., None]).view(torch.int32))
    assert kernel.get_kernel_source().count("rcp.approx") == 1
