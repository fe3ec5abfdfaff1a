"""The language's rarer names for what has a usual one."""

import math

import pytest
import torch
from harness import assert_equal, count, integers

import tilec.language as T

#: What each of 64 threads `t` computes from its element `x`, and what it should get in block 1 of 2.
CASES = {
    "all": (lambda t, x: T.all(t > 3, t < 9, t != 5), lambda t, x: (t > 3) & (t < 9) & (t != 5)),
    "any": (lambda t, x: T.any(t < 3, T.likely(t > 9)), lambda t, x: (t < 3) | (t > 9)),
    "bitwise_not": (lambda t, x: T.bitwise_not(+t), lambda t, x: ~t),
    "Broadcast": (lambda t, x: T.Broadcast(t, 4)[3], lambda t, x: t),
    "isfinite": (lambda t, x: T.isfinite(x), lambda t, x: x.isfinite()),
    "max_value": (lambda t, x: T.int32(T.max_value("int8")) - t, lambda t, x: 127 - t),
    "ballot": (lambda t, x: T.ballot(t % 32 < 3) % 256, lambda t, x: 7),
    "syncthreads_or": (lambda t, x: 2 * T.syncthreads_or(t > 61) + T.syncthreads_or(t < 0), lambda t, x: 2),
    "get_block_binding": (lambda t, x: 2 * T.get_block_binding() + T.get_block_binding(1), lambda t, x: 2),
    "get_block_extent": (lambda t, x: 4 * T.get_block_extent() + T.get_block_extent(2), lambda t, x: 9),
    "get_warp_group_idx": (lambda t, x: T.get_warp_group_idx(16, 2), lambda t, x: t // 32),
}


@pytest.mark.parametrize("name", CASES)
def test_values(run, name):
    compute, reference = CASES[name]

    @T.prim_func
    def main(X: T.Tensor((64,)), Out: T.Tensor((2, 64), "int32")):
        with T.Kernel(2, threads=64) as block:
            t = T.get_thread_binding()
            Out[block, t] = compute(t, X[t])

    x, out = integers(64), torch.zeros(2, 64, dtype=torch.int32)
    x[:3] = torch.tensor([math.inf, -math.inf, math.nan])
    run(main, x, out)
    assert_equal(out[1], torch.as_tensor(reference(torch.arange(64), x)).int().expand(64))


def test_statements(run):
    @T.prim_func
    def main(X: T.Tensor((64,)), Sums: T.Tensor((64,))):
        with T.Kernel(2, threads=64):
            shared = T.alloc_shared((64,), "float32")
            T.copy(X, shared)
            T.tvm_storage_sync("shared")
            for i in T.parallel(2, 16):
                T.atomic_addx4(Sums[4 * i], shared[4 * i])

    x, sums = integers(64), torch.zeros(64)
    kernel = run(main, x, sums)
    assert_equal(sums, 2 * x * (torch.arange(64) >= 8))
    assert count(kernel, "llvm.atomicrmw") == (1 if run.target in ("sm_90a", "sm_100a", "sm_120") else 4)
