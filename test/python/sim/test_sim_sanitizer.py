"""Races in hand-written IR. `kernels/test_sanitizer.py` has those that programs can make."""

import contextlib

import numpy as np
import pytest
from lowered_ir import only, run

from tilec.errors import SimulationError

WRITE = "memref.store %t, %s[%i] : $s @1\n"
BARRIER, WARP_BARRIER = "nvvm.barrier\n", "nvvm.bar.warp.sync %c-1 : i32\n"
GROUP_BARRIER = "%group = arith.divui %t, %c64 : i32\nnvvm.barrier id = %group number_of_threads = %c64\n"
PROXY_FENCE = "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async>}\n"
SHARED_PROXY_FENCE = PROXY_FENCE.replace("async>", "async.shared>, space = #nvvm.shared_space<cta>")
ATOMIC = """
    %p = tile.address_of %s[%x0] : $s to !llvm.ptr<3>
    %old = llvm.atomicrmw add %p, %t monotonic : !llvm.ptr<3>, i32 @2
"""


def read(distance):
    return f"%j = arith.xori %i, %x{distance} : index\n%v = memref.load %s[%j] : $s @2\n"


def check(body):
    run(body, 128, shared={"s": (128, "i32")}, sanitize=True)


@pytest.mark.parametrize(
    ("before", "order", "after", "message", "line"),
    [
        (WRITE, BARRIER, read(64), r"thread 0 reads it.*write by thread 64 at kernel\.py:1", 2),
        (WRITE, WARP_BARRIER, read(1), "write by thread 1 ", 2),
        (WRITE + WARP_BARRIER, GROUP_BARRIER, read(32), "write by thread 32", 2),
        (WRITE + GROUP_BARRIER, BARRIER, read(64), "write by thread 64", 2),
        (WRITE + BARRIER + read(32), BARRIER, WRITE, r"writes it.*read by thread \d+ at kernel\.py:2", 1),
        (
            WRITE,
            BARRIER,
            "%j = arith.xori %i, %x1 : index\nmemref.store %t, %s[%j] : $s @2",
            "write by thread 1",
            2,
        ),
        (WRITE, BARRIER, ATOMIC, "updates it", 2),
        (WRITE + BARRIER + ATOMIC, BARRIER, read(0), "reads it", 2),
    ],
)
def test_only_a_barrier_that_covers_both_threads_orders_them(before, order, after, message, line):
    check(before + order + after)
    with pytest.raises(SimulationError, match=f"race on `s`.*{message}") as caught:
        check(before + after)
    assert caught.value.line == line


def test_threads_may_write_one_place_only_if_they_agree():
    check("memref.store %c3, %s[%x0] : $s")
    with pytest.raises(SimulationError, match="threads 0 and 1 write different values"):
        check("memref.store %t, %s[%x0] : $s")


def test_a_lane_that_writes_what_its_whole_warp_read_needs_a_warp_barrier():
    read_by_all = WRITE + BARRIER + "%v = memref.load %s[%x0] : $s @2\n"
    for lane in (0, 7, 31):
        write = only(f"eq, %t, %c{lane}", "memref.store %c9, %s[%x0] : $s @3")
        run(read_by_all + WARP_BARRIER + write, shared={"s": (32, "i32")}, sanitize=True)
        with pytest.raises(
            SimulationError, match=rf"thread {lane} writes it.*read by thread \d+ at kernel.py:2"
        ):
            run(read_by_all + write, shared={"s": (32, "i32")}, sanitize=True)


def test_what_one_lane_has_waited_for_is_not_known_to_its_warp():
    start = "%bar = tile.address_of %m[%x0] : $m to !llvm.ptr<3>\n"
    start += only("eq, %t, %c0", "nvvm.mbarrier.init %bar, %c32 : !llvm.ptr<3>, i32") + BARRIER
    wait = only("eq, %t, %c32", "nvvm.mbarrier.try_wait.parity %bar, %c0, %c9 : !llvm.ptr<3>, i32, i32")

    def exchange(then):
        body = only(
            "slt, %t, %c32", WRITE + "nvvm.mbarrier.arrive %bar : !llvm.ptr<3>", wait + then + read(32)
        )
        run(start + body, 64, shared={"s": (64, "i32"), "m": (1, "i64")}, sanitize=True)

    exchange(WARP_BARRIER)
    with pytest.raises(SimulationError, match=r"thread 33 reads it.*write by thread 1 "):
        exchange("")


def test_a_barrier_that_some_warps_never_reach_is_divergent_unless_they_exit():
    check(only("slt, %t, %c64", BARRIER, "nvvm.exit"))
    with pytest.raises(SimulationError, match=r"divergent barrier.*threads 0-63.*threads 64-127") as caught:
        check(only("slt, %t, %c64", "nvvm.barrier @4"))
    assert caught.value.line == 4


def test_a_warp_cannot_arrive_twice_in_one_round():
    arrive = "nvvm.barrier.arrive id = %c1 number_of_threads = %c64\n"
    with pytest.raises(SimulationError, match="second arrival of threads 0-31"):
        run(arrive + arrive)


@pytest.mark.parametrize("ordering", ["monotonic", "acquire"])
@pytest.mark.parametrize("scope", ["block", "device"])
def test_a_flag_orders_blocks_only_if_it_is_released_to_the_grid_and_acquired(ordering, scope):
    flag = "%flag = tile.address_of %F[%x0] : $F to !llvm.ptr<1>\n"
    send = f"""
        memref.store %t, %A[%x0] : $A @1
        llvm.fence syncscope("{scope}") release
        llvm.store %c1, %flag atomic monotonic {{alignment = 4}} : i32, !llvm.ptr<1>"""
    receive = f"""
        %seen = llvm.load %flag atomic {ordering} {{alignment = 4}} : !llvm.ptr<1> -> i32
        {only("eq, %seen, %c1", "%v = memref.load %A[%x0] : $A @2")}"""
    race = pytest.raises(
        SimulationError, match=r"race on `A`\[0\].*thread 0 of block \(0, 0, 0\) at kernel.py:1"
    )
    with contextlib.nullcontext() if (ordering, scope) == ("acquire", "device") else race:
        tensors = {name: np.zeros(1, np.int32) for name in "AF"}
        run(flag + only("eq, %block, %c0", send, receive), 1, 2, sanitize=True, **tensors)


@pytest.mark.parametrize(
    ("arrival", "orders"),
    [
        ("nvvm.cluster.arrive", True),
        ("nvvm.cluster.arrive.relaxed", False),
        ('llvm.fence syncscope("cluster") release\nnvvm.cluster.arrive.relaxed', True),
    ],
)
def test_the_barrier_of_a_cluster_orders_its_own_blocks_if_it_releases(arrival, orders):
    body = f"""
        %own = arith.index_cast %block : i32 to index
        %other = arith.xori %own, %x1 : index
        memref.store %block, %A[%own] : $A
        {arrival}
        nvvm.cluster.wait
        %v = memref.load %A[%other] : $A"""
    options = {"blocks": 4, "cluster": 2, "sanitize": True, "A": np.zeros(4, np.int32)}
    with contextlib.nullcontext() if orders else pytest.raises(SimulationError, match="race on `A`"):
        run(body, **options)
    with pytest.raises(SimulationError, match="race on `A`"):
        run(body.replace("%x1", "%x2"), **options)


@pytest.mark.parametrize("wait", ["{read}", ""])
def test_a_bulk_store_is_in_its_tensor_only_after_a_full_wait(wait):
    store = f"""
        %p = tile.address_of %s[%x0] : $s to !llvm.ptr<3>
        nvvm.cp.async.bulk.tensor.global.shared.cta %map, %p, box[%c0, %c1] : !llvm.ptr, <3> @1
        nvvm.cp.async.bulk.commit.group
        nvvm.cp.async.bulk.wait_group 0 {wait}"""
    body = (
        WRITE + PROXY_FENCE + BARRIER + only("eq, %t, %c0", store) + BARRIER + "%v = memref.load %A[%i] : $A"
    )
    race = pytest.raises(SimulationError, match=r"`A`\[1, 0\]: thread 16 reads.*a TMA store of thread 0")
    with race if wait else contextlib.nullcontext():
        options = {"shared": {"s": (32, "i32")}, "maps": {"map": ("A", (2, 16))}, "sanitize": True}
        run(body, A=np.zeros((3, 16), np.int32), **options)


@pytest.mark.parametrize(
    ("access", "fence", "fault"),
    [
        ("memref.store %t, %A[%i] : $A @1", SHARED_PROXY_FENCE, r"read of `A`\[0, 0\].*write by thread 0 at"),
        ("%v = memref.load %s[%i] : $s @1", "", "write to `s`.*read by thread 0 at"),
    ],
)
def test_a_bulk_load_needs_a_proxy_fence_for_each_memory_that_threads_touched(access, fence, fault):
    load = """
        %bar = tile.address_of %m[%x0] : $m to !llvm.ptr<3>
        %p = tile.address_of %s[%x0] : $s to !llvm.ptr<3>
        nvvm.mbarrier.init %bar, %c1 : !llvm.ptr<3>, i32
        nvvm.mbarrier.arrive.expect_tx %bar, %c128 : !llvm.ptr<3>, i32
        nvvm.cp.async.bulk.tensor.shared.cluster.global %p, %map, %bar, box[%c0, %c0] {isCTAOnly = true}
            : !llvm.ptr<3>, !llvm.ptr
        nvvm.mbarrier.try_wait.parity %bar, %c0, %c9 : !llvm.ptr<3>, i32, i32"""

    def fetch(fence):
        options = {"shared": {"s": (32, "i32"), "m": (1, "i64")}, "maps": {"map": ("A", (2, 16))}}
        body = f"{access}\n{fence}{BARRIER}{only('eq, %t, %c0', load)}"
        run(body, sanitize=True, A=np.zeros((2, 16), np.int32), **options)

    fetch(PROXY_FENCE)
    with pytest.raises(SimulationError, match=f"missing proxy fence.*{fault} kernel.py:1"):
        fetch(fence)


def test_the_source_of_an_asynchronous_copy_is_in_use_until_its_wait():
    copy = """
        %token = nvgpu.device_async_copy %A[%i], %s[%i], 1 : $A to $s @1
        %group = nvgpu.device_async_create_group
    """
    wait, overwrite = "nvgpu.device_async_wait %group\n", "memref.store %t, %A[%i] : $A"
    options = {"shared": {"s": (32, "i32")}, "sanitize": True, "A": np.zeros(32, np.int32)}
    run(copy + wait + overwrite, **options)
    with pytest.raises(SimulationError, match=r"read by an asynchronous copy of thread 0 at kernel.py:1"):
        run(copy + overwrite + "\n" + wait, **options)


def test_an_arrival_after_copies_does_not_release_ordinary_stores():
    start = "%bar = tile.address_of %m[%x0] : $m to !llvm.ptr<3>\n"
    start += only("eq, %t, %c0", "nvvm.mbarrier.init %bar, %c32 : !llvm.ptr<3>, i32") + BARRIER + WRITE
    wait = "\nnvvm.mbarrier.try_wait.parity %bar, %c0, %c9 : !llvm.ptr<3>, i32, i32\n" + read(1)
    options = {"shared": {"s": (32, "i32"), "m": (1, "i64")}, "sanitize": True}
    arrive = "nvvm.cp.async.mbarrier.arrive %bar {} : !llvm.ptr<3>\n".format
    run(start + arrive("") + "nvvm.mbarrier.arrive %bar : !llvm.ptr<3>" + wait, **options)
    with pytest.raises(SimulationError, match="race on `s`"):
        run(start + arrive("{noinc = true}") + wait, **options)


def test_the_environment_turns_it_on(monkeypatch):
    monkeypatch.delenv("TILEC_SANITIZE", raising=False)
    run(WRITE + read(1), shared={"s": (32, "i32")}, sanitize=None)
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    with pytest.raises(SimulationError, match="race"):
        run(WRITE + read(1), shared={"s": (32, "i32")}, sanitize=None)
