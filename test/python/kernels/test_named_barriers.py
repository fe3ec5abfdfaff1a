"""Barriers for some of a block's threads. NVIDIA's GPUs have them, and on AMD's they are counters in LDS."""

import pytest
import torch
from harness import Runner, assert_equal

import tilec
import tilec.language as T


def rotating_groups(threads, groups):
    """Each group of `(first, size)` threads rotates its values by 33 places, as often as its number says."""

    @T.prim_func
    def rotate(X: T.Tensor((2, threads))):
        with T.Kernel(2, threads=threads) as block:
            s, tx = T.alloc_shared((threads,), "float32"), T.get_thread_binding()
            value = T.alloc_var("float32", X[block, tx])
            for number, (first, size) in enumerate(groups, 1):
                if first <= tx and tx < first + size:
                    for _ in T.serial(number + 1):
                        s[tx] = value
                        T.sync_threads(number, -(-size // 32) * 32)
                        value = s[first + (tx - first + 33) % size]
                        T.sync_threads(number, -(-size // 32) * 32)
            X[block, tx] = value

    return rotate


@pytest.mark.parametrize(
    ("threads", "groups"),
    [
        (256, [(0, 128), (128, 128)]),
        (256, [(0, 96), (96, 160)]),
        (128, [(32, 64)]),
        (128, [(0, 32), (32, 32), (64, 64)]),
        (144, [(64, 80)]),
        (48, [(0, 48)]),
    ],
    ids=str,
)
def test_groups_meet_at_their_own_barriers(run, threads, groups):
    x = torch.arange(2.0 * threads).view(2, threads)
    expected = x.clone()
    for number, (first, size) in enumerate(groups, 1):
        expected[:, first : first + size] = x[:, first : first + size].roll(-33 * (number + 1), 1)
    run(rotating_groups(threads, groups), x)
    assert_equal(x, expected)


def handing_over(split, end, count):
    """Threads from `split` up to `end` write, and those below `split` read."""

    @T.prim_func
    def hand_over(X: T.Tensor((256,))):
        with T.Kernel(1, threads=256):
            s, tx = T.alloc_shared((256,), "float32"), T.get_thread_binding()
            if tx < end:
                if tx < split:
                    T.sync_threads(1, count)
                    X[tx] = s[end - 1 - tx]
                else:
                    s[tx] = tx
                    T.sync_threads(1, count)

    return hand_over


def test_sides_of_a_branch_meet_while_other_threads_pass(run):
    x = torch.zeros(256)
    run(handing_over(64, 192, 192), x)
    assert_equal(x, torch.cat([torch.arange(191.0, 127, -1), torch.zeros(192)]))


@pytest.mark.parametrize(
    ("count", "message"), [(64, "race on `s`|uninitialised read"), (224, "deadlock")], ids=["few", "many"]
)
def test_the_simulator_finds_a_wrong_count(target, count, message):
    with pytest.raises(tilec.SimulationError, match=message):
        tilec.compile(handing_over(64, 192, count), target=target, execution_backend="sim")(torch.zeros(256))


@pytest.mark.parametrize("end", [192, 256])
def test_halves_of_an_amd_wave_cannot_wait_for_each_other(end):
    with pytest.raises(tilec.UnsupportedError, match="threads 64 to 127 are one wave") as caught:
        tilec.compile(handing_over(96, end, end), target="gfx942")
    assert "T.sync_threads(1, count)" in str(caught.value)


def test_a_counter_takes_lds_and_its_wait_sleeps():
    kernel = Runner("gfx942", "cpu")(handing_over(64, 192, 192), torch.zeros(256))
    assert "shared memory: 1032 bytes" in kernel.explain()
    text = kernel.asm["amdgcn"]
    assert "ds_add_rtn_u64" in text and "s_sleep" in text and text.count("s_barrier") == 1
