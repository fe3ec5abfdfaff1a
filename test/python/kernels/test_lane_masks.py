"""Matches, votes, shuffles and barriers among some of a warp's lanes."""

import pytest
import torch
from harness import assert_equal

import tilec
import tilec.language as T

THREADS = 96
each_vendor = pytest.mark.parametrize("target", ["sm_90a", "gfx942"], indirect=True)


def lanes_where(relation):
    """For each thread, the mask of the lanes in its warp that `relation[thread, other]` holds for."""
    own = torch.stack([relation[t, t // 32 * 32 :][:32] for t in range(THREADS)])
    return (own.long() << torch.arange(32)).sum(1)


@each_vendor
def test_lanes_exchange_within_their_masks_under_divergence(run):
    @T.prim_func
    def program(X: T.Tensor((THREADS,), "int32"), Y: T.Tensor((9, THREADS), "int64")):
        with T.Kernel(1, threads=THREADS):
            tx = T.get_thread_binding()
            x = X[tx]
            Y[0, tx] = T.match_any_sync(x)
            Y[1, tx] = T.match_any_sync(T.cast(x, "int64") << 40)
            Y[2, tx] = T.match_any_sync(T.cast(x, "float16") / 4)
            Y[3, tx] = T.match_all_sync(T.min(tx, 40) < 36)
            odd = T.cast(T.ballot_sync(x % 2 != 0), "uint32")
            if x % 2 != 0:
                Y[4, tx] = T.activemask()
                Y[5, tx] = T.match_any_sync(x, odd)
                Y[6, tx] = T.match_all_sync(x % 2, mask=odd)
                Y[7, tx] = T.shfl_sync(x, 31 - T.clz(odd), mask=odd)
                Y[8, tx] = T.all_sync(x > -3, odd) + 2 * T.any_sync(x == 0, odd)

    x, y = torch.randint(-3, 4, (THREADS,), dtype=torch.int32), torch.zeros(9, THREADS, dtype=torch.int64)
    run.like_serial_reading(program, x, y)
    thread, is_odd = torch.arange(THREADS), x % 2 != 0
    equal, odd = lanes_where(x[:, None] == x), lanes_where(is_odd.expand(THREADS, -1))
    last_odd = torch.stack([warp[warp % 2 != 0][-1] for warp in x.view(-1, 32)])
    inside = [odd, equal, odd, last_odd[thread // 32], (x.view(-1, 32) != -3).all(1)[thread // 32]]
    agreed = torch.where(thread // 32 == 1, 0, 0xFFFFFFFF)
    assert_equal(y, torch.stack([equal, equal, equal, agreed, *(each * is_odd for each in inside)]))


def exchange_in_groups(mask_of):
    @T.prim_func
    def program(X: T.Tensor((64,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            shared = T.alloc_shared((64,), "int32")
            value = T.alloc_var("int32", init=X[tx])
            # Each eight lanes make their own number of steps.
            for _ in T.serial(tx // 8):
                shared[tx] = value
                T.sync_warp(mask_of(tx % 32))
                value = shared[tx // 8 * 8 + (tx + 1) % 8]
                T.sync_warp(mask_of(tx % 32))
            Y[tx] = value

    return program


@each_vendor
def test_a_partial_warp_barrier_orders_its_lanes(run):
    x, y = torch.randperm(64, dtype=torch.int32), torch.zeros(64, dtype=torch.int32)
    run.like_serial_reading(exchange_in_groups(lambda lane: T.uint32(0xFF) << (lane // 8 * 8)), x, y)
    assert_equal(y, torch.cat([group.roll(-steps) for steps, group in enumerate(x.view(8, 8))]))


def test_the_sanitizer_orders_no_lanes_outside_the_mask():
    program = exchange_in_groups(lambda lane: T.uint32(0xF) << (lane // 4 * 4))
    kernel = tilec.compile(program, target="sm_90a", execution_backend="sim")
    with pytest.raises(tilec.SimulationError, match="race"):
        kernel(torch.zeros(64, dtype=torch.int32), torch.zeros(64, dtype=torch.int32))
