"""Races between threads. Those with the asynchronous engines are in `test_sim_hopper_gemm.py`."""

import pytest
from lowered_ir import only, run

from tilec.errors import SimulationError

WRITE = "memref.store %t, %s[%i] : $s @1\n"
BARRIER, WARP_BARRIER = "nvvm.barrier\n", "nvvm.bar.warp.sync %c-1 : i32\n"
GROUP_BARRIER = "%group = arith.divui %t, %c64 : i32\nnvvm.barrier id = %group number_of_threads = %c64\n"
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


def test_uninitialised_read():
    with pytest.raises(SimulationError, match=r"uninitialised read: thread 100 .* `s`"):
        check(only("slt, %t, %c100", WRITE) + BARRIER + read(0))


def test_the_environment_turns_it_on(monkeypatch):
    monkeypatch.delenv("TILEC_SANITIZE", raising=False)
    run(read(0), shared={"s": (32, "i32")}, sanitize=None)
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    with pytest.raises(SimulationError, match="uninitialised"):
        run(read(0), shared={"s": (32, "i32")}, sanitize=None)
