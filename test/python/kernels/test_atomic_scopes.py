"""An atomic on a tensor parameter reaches other GPUs and the host. Only the instructions can show that."""

import re

import pytest
import torch
from harness import assert_equal, check_cubins, integers

import tilec
import tilec.language as T


def passing_a_message(**scope):
    @T.prim_func
    def program(Flags: T.Tensor((4,), "int32"), Data: T.Tensor((2, 64))):
        with T.Kernel(1, threads=64):
            tx = T.get_thread_binding()
            while T.atomic_load(Flags[0], "acquire", **scope) == 0:
                pass
            Data[1, tx] = Data[0, tx]
            T.atomic_add(Flags[1], 1, "release", **scope)
            T.atomic_store(Flags[2], 1, "release", **scope)
            T.atomic_add(Flags[3], 1, **scope)

    return program


def in_ptx(kernel):
    return re.findall(r"\b(?:atom|red|fence|ld\.acquire|st\.release)\.[\w.]+", kernel.asm["ptx"])


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_nvidia_has_system_scope_unless_the_author_narrows_it(target):
    wide, narrow = (
        in_ptx(tilec.compile(passing_a_message(**scope), target=target))
        for scope in ({}, {"scope": "device"})
    )
    assert len(wide) == len(narrow) == 5
    assert all(".sys" in each for each in wide) and not any(".sys" in each for each in narrow)


def test_amd_has_system_scope_unless_the_author_narrows_it():
    wide, narrow = (
        tilec.compile(passing_a_message(**scope), target="gfx942").asm["amdgcn"]
        for scope in ({}, {"scope": "device"})
    )
    for instruction in ("buffer_inv", "buffer_wbl2"):
        assert f"{instruction} sc0 sc1" in wide and f"{instruction} sc1" not in wide
        assert f"{instruction} sc1" in narrow and f"{instruction} sc0 sc1" not in narrow


@pytest.mark.parametrize("scope", [None, "system"])
def test_sums_of_floats_and_the_grids_barrier_stay_on_the_device(scope):
    @T.prim_func
    def program(X: T.Tensor((512,)), Sums: T.Tensor((512,))):
        with T.Kernel(2, threads=128):
            T.atomic_add(Sums, X, scope=scope)
            T.sync_grid()

    kernel = tilec.compile(program, target="sm_90a")
    expected = ["red.sys.global.add.v4.f32"] if scope else []
    assert [each for each in in_ptx(kernel) if ".sys" in each] == expected
    assert ".v4.f32" in kernel.asm["ptx"]
    check_cubins(kernel)


@pytest.mark.parametrize(
    ("dtype", "names"),
    [
        ("int16", "add and or xor"),
        ("uint8", "max and or"),
        ("int32", "add max min and or xor"),
        ("int64", "add max min xor"),
        ("float16", "add max"),
        ("bfloat16", "add"),
        ("float32", "add min"),
        ("float64", "add"),
    ],
)
def test_each_update_keeps_its_scope(device, dtype, names):
    updates = {"add": "add", "max": "maximum", "min": "minimum"}
    names = names.split()

    @T.prim_func
    def program(X: T.Tensor((32,), dtype), Y: T.Tensor((8, 32), dtype), Old: T.Tensor((8, 32), dtype)):
        with T.Kernel(1, threads=32):
            tx = T.get_thread_binding()
            for row, name in enumerate(names):
                Old[row, tx] = getattr(T, f"atomic_{name}")(Y[row, tx], X[tx], return_prev=True)

    kind = T.dtype(dtype).as_torch()
    x, before = integers(32, dtype=kind, limit=50), integers(8, 32, dtype=kind, limit=50)
    y, old = before.to(device, copy=True), torch.zeros_like(before, device=device)
    kernel = tilec.compile(program, target="sm_90a")
    kernel(x.to(device), y, old)
    for row, name in enumerate(names):
        assert_equal(y[row].cpu(), getattr(torch, updates.get(name, f"bitwise_{name}"))(before[row], x))
        assert_equal(old[row].cpu(), before[row])
    assert len(in_ptx(kernel)) >= len(names) and all(".sys" in each for each in in_ptx(kernel))
    assert kernel.asm["cubin"]


def test_tma_sees_what_an_acquire_has_shown(hopper):
    @T.prim_func
    def program(Flag: T.Tensor((1,), "int32"), X: T.Tensor((64, 32)), Y: T.Tensor((64, 32))):
        with T.Kernel(1, threads=128):
            tile, full = T.alloc_shared((64, 32), "float32"), T.alloc_barrier(128)
            while T.atomic_load(Flag[0], "acquire") == 0:
                pass
            T.tma_copy(X, tile, barrier=full)
            T.barrier_arrive(full)
            T.barrier_wait(full, 0)
            T.copy(tile, Y)

    kernel = hopper(
        program, torch.ones(1, dtype=torch.int32), x := integers(64, 32), y := torch.zeros(64, 32)
    )
    assert_equal(y, x)
    assert re.search(
        r"ld\.acquire\.sys.*fence\.proxy\.async\.global.*cp\.async\.bulk", kernel.asm["ptx"], re.S
    )


def test_an_unknown_scope_is_refused():
    with pytest.raises(tilec.TilecError, match="`scope` must be device or system"):
        tilec.compile(passing_a_message(scope="gpu"))
