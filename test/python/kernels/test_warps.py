"""A warp is 32 threads on every target, including those whose hardware runs 64 together."""

import pytest
import torch
from harness import assert_equal

import tilec.language as T


@pytest.mark.parametrize("threads", [32, 96, 128])
def test_indices_votes_and_exchanges_stay_within_32_threads(run, threads):
    @T.prim_func
    def program(X: T.Tensor((threads,), "int32"), Y: T.Tensor((8, threads), "int64")):
        with T.Kernel(1, threads=threads):
            tx = T.get_thread_binding()
            x = X[tx]
            Y[0, tx] = T.get_warp_idx() * 100 + T.get_lane_idx()
            Y[1, tx] = T.get_warp_idx(64) * 100 + T.get_lane_idx(64)
            Y[2, tx] = T.ballot_sync(x % 3 == 0)
            Y[3, tx] = T.any_sync(x == 7) + 2 * T.all_sync(x != 8)
            Y[4, tx] = T.warp_reduce_sum(x)
            Y[5, tx] = T.shfl_sync(x, tx + 33)
            Y[6, tx] = T.shfl_up(x, 3)
            Y[7, tx] = -1
            if tx % 32 < 16:
                Y[7, tx] = T.ballot_sync(x % 3 == 0, mask=0xFFFF)

    x, thread = torch.randperm(threads, dtype=torch.int32), torch.arange(threads)
    y, warps, lane = torch.zeros(8, threads, dtype=torch.int64), x.view(-1, 32), thread % 32
    run.like_serial_reading(program, x, y)
    votes = ((warps % 3 == 0) << torch.arange(32)).sum(1)[thread // 32]
    expected = [
        thread // 32 * 100 + lane,
        thread // 64 * 100 + thread % 64,
        votes,
        ((warps == 7).any(1) + 2 * (warps != 8).all(1))[thread // 32],
        warps.sum(1)[thread // 32],
        warps.roll(-1, 1).ravel(),
        x[thread - 3 * (lane >= 3)],
        torch.where(lane < 16, votes & 0xFFFF, -1),
    ]
    assert_equal(y, torch.stack(expected))
