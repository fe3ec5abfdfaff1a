"""What happens on AMD's targets after the stage that the simulator usually runs: exits, traps and waits."""

import re

import numpy as np
import pytest
from programs import matmul

import tilec
import tilec.language as T
from tilec.compiler import driver
from tilec.ir.context import parse, to_text
from tilec.plan import Allocation
from tilec.sim import Simulator
from tilec.targets.amd.lowering import errata, to_llvm

THREADS, STEPS = 128, 6


def in_a_branch(Out, tx, limit):
    if limit < 3:
        T.thread_return()
    Out[tx] += 1


def in_both_sides(Out, tx, limit):
    if tx % 2 == 0:
        if limit == 1:
            T.thread_return()
        Out[tx] += 1
    elif limit == 2:
        Out[tx] += 10
        T.thread_return()
    Out[tx] += 100


def in_nested_loops(Out, tx, limit):
    for i in T.serial(2**31 - 1):
        for j in T.serial(3):
            if 3 * i + j == limit:
                T.thread_return()
            Out[tx] += 1
        Out[tx] += 10


def in_a_loop_that_may_end_first(Out, tx, limit):
    for i in T.serial(Out[tx] + 4):
        if i == limit:
            T.thread_return()
        if i == 2 and tx % 3 == 0:
            break
        Out[tx] += 1
    Out[tx] += 100


def in_a_while_loop(Out, tx, limit):
    while T.atomic_add(Out[tx], 1, return_prev=True) < 4:
        if Out[tx] == limit:
            T.thread_return()
    Out[tx] += 100


EXPECTED = {
    in_a_branch: lambda tx, limit: limit >= 3,
    in_both_sides: lambda tx, limit: np.where(tx % 2, np.where(limit == 2, 10, 100), 101 * (limit != 1)),
    in_nested_loops: lambda tx, limit: limit + limit // 3 * 10,
    in_a_loop_that_may_end_first: lambda tx, limit: np.where(
        tx % 3, np.where(limit < 4, limit, 104), np.where(limit < 3, limit, 102)
    ),
    in_a_while_loop: lambda tx, limit: np.where((limit > 0) & (limit < 5), limit, 105),
}


@pytest.mark.parametrize("work", EXPECTED)
def test_a_thread_that_returns_leaves_the_rest_of_its_wave_running(work):
    @T.prim_func
    def program(Out: T.Tensor((THREADS,), "int32")):
        with T.Kernel(1, threads=THREADS):
            tx = T.get_thread_binding()
            T.macro(work)(Out, tx, tx * tx // 5 % 7)

    kernel = tilec.compile(program, target="gfx942")
    assert "endpgm" not in kernel.asm["llir"] and kernel.asm["amdgcn"].count("s_endpgm") == 1

    module, (site,) = parse(kernel.asm["gpu"]), kernel.variant.host.sites
    driver.run_pass(module, next(each for each in to_llvm.PIPELINE if each.name == "amd-lower-exits"))
    text = to_text(module)
    assert "tile.exit" not in text
    out, tx = np.zeros(THREADS, np.int32), np.arange(THREADS)
    memory = [Allocation("Out", out.ctypes.data, out.nbytes)]
    Simulator(text).launch(site.kernel, [1], THREADS, 0, [out.ctypes.data], memory)
    np.testing.assert_array_equal(out, EXPECTED[work](tx, tx * tx // 5 % 7))


def instructions(kernel):
    """The kernel's instructions and labels."""
    lines = (line.partition(";")[0].strip() for line in kernel.asm["amdgcn"].splitlines())
    return [line for line in lines if re.match(r"\.LBB|[a-z]+_\w+( |$)", line)]


def reachable(code, start, stops):
    """The instructions that can follow one that matches `start`, with none between that matches `stops`."""
    found, frontier = set(), {number + 1 for number, line in enumerate(code) if re.match(start, line)}
    while frontier := {n for n in frontier - found if n < len(code) and not re.match(stops, code[n])}:
        found |= frontier
        jumps = {code.index(f"{code[n].split()[1]}:") for n in frontier if re.match("s_c?branch", code[n])}
        frontier = jumps | {n + 1 for n in frontier if not re.match("s_branch|s_endpgm", code[n])}
    return " ".join(code[number] for number in sorted(found))


def test_what_a_thread_writes_before_it_returns_comes_before_the_next_barrier():
    @T.prim_func
    def program(Out: T.Tensor((THREADS,), "int32"), n: T.int32):
        with T.Kernel(1, threads=THREADS):
            tx, last = T.get_thread_binding(), T.alloc_shared((STEPS,), "int32")
            for k in T.serial(n):
                if tx == k:
                    last[k] = tx
                    return
                T.sync_threads()
                Out[tx] += last[k]

    code = instructions(tilec.compile(program, target="gfx942"))
    assert "ds_read" in reachable(code, "ds_write", "s_endpgm")
    assert "ds_read" not in reachable(code, "ds_write", "s_barrier")


def test_a_trap_is_skipped_when_no_lane_fails():
    """`s_trap` ignores EXEC too."""

    @T.prim_func
    def program(X: T.Tensor((THREADS,))):
        with T.Kernel(1, threads=THREADS):
            T.device_assert(X[T.get_thread_binding()] > 0)

    code = instructions(tilec.compile(program, target="gfx942"))
    assert "s_trap" in reachable(code, "s_and_saveexec", "s_endpgm")
    assert "s_trap" not in reachable(code, "s_and_saveexec", "s_cbranch_exec")


@pytest.mark.parametrize("target", ["gfx90a", "gfx942"])
def test_a_barrier_at_the_head_of_a_loop_waits_for_the_last_iteration(target, monkeypatch):
    def compiled(name):
        @T.prim_func
        def program(X: T.Tensor((64, 256)), Out: T.Tensor((256,)), n: T.int32):
            with T.Kernel(1, threads=256):
                row, largest = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
                T.clear(largest)
                T.fill(row, len(name))
                for k in T.Pipelined(n, num_stages=2):
                    for i in T.Parallel(256):
                        largest[i] = T.max(largest[i], row[i ^ 128])
                    T.copy(X[k, :], row)
                T.copy(largest, Out)

        return instructions(tilec.compile(program, target=target))

    assert "s_barrier" not in reachable(compiled("with"), "ds_", r"s_waitcnt.*lgkmcnt\(0\)")
    # When this fails, LLVM no longer needs the workaround.
    monkeypatch.setattr(errata, "wait_at_barriers", lambda text: text)
    assert "s_barrier" in reachable(compiled("without"), "ds_", r"s_waitcnt.*lgkmcnt\(0\)")


def test_a_gemm_has_no_wait_at_the_barrier_that_needs_none():
    code = instructions(tilec.compile(matmul(256, 256, 4096, threads=256)[0], target="gfx942"))
    assert "s_barrier" not in reachable(code, "ds_", r"s_waitcnt.*lgkmcnt\(0\)")
    assert "s_barrier" in reachable(code, "v_mfma", "s_waitcnt")


@pytest.mark.parametrize("target", ["gfx90a", "gfx942"])
@pytest.mark.parametrize("signal", [T.atomic_store, T.atomic_add])
def test_a_release_at_the_head_of_a_loop_waits_for_the_last_iteration(target, signal):
    @T.prim_func
    def program(Data: T.Tensor((64, 64), "float16"), Flags: T.Tensor((64,), "int32"), n: T.int32):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            for k in T.serial(n):
                signal(Flags[tx], k, "release")
                Data[k % 64, tx] = 1

    code = instructions(tilec.compile(program, target=target))
    flag = "global_store_dword|global_atomic"
    assert re.search(flag, reachable(code, r"\w+_store_short", "s_endpgm"))
    assert not re.search(flag, reachable(code, r"\w+_store_short|buffer_wbl2", r"s_waitcnt vmcnt\(0\)"))
