"""What the runtime keeps is bounded, and goes with its kernel."""

import gc
import weakref

import numpy as np

import tilec
import tilec.language as T
from tilec._mlir import ir
from tilec.kernels import compiled
from tilec.runtime.launch import kernel as kernel_module


def adder(size):
    @T.prim_func
    def main(X: T.Tensor((size,), "int32"), step: T.int32):
        with T.Kernel(1, threads=32):
            X[0] += step

    return main


def test_a_kernel_keeps_only_so_many_variants_and_frees_them(monkeypatch):
    monkeypatch.setattr(kernel_module, "_MAX_VARIANTS", 2)
    kernel, x, variants = tilec.compile(adder(3), execution_backend="sim"), np.zeros(3, np.int32), []
    for step in (1, 2, 4, 8, 16, 1):
        kernel(x, step)
        variants.append(weakref.ref(kernel.variant))
    assert x[0] == 32 and len({each() for each in variants} - {None}) <= 4
    del kernel
    assert not any(each() for each in variants)


def test_a_compiled_kernel_keeps_no_mlir_context():
    gc.collect()
    before = ir.Context._get_live_count()
    made = [tilec.compile(adder(size), target="sm_80") for size in range(100, 108)]
    assert all(".entry" in each.asm["ptx"] for each in made)
    gc.collect()
    assert ir.Context._get_live_count() <= before + 4


def test_the_librarys_plans_do_not_keep_a_kernel_that_it_evicts(monkeypatch):
    class Kernel:
        pass

    monkeypatch.setattr(tilec, "compile", lambda *_, **__: Kernel())
    plan = compiled.remember_plans(lambda size: compiled.compiled(abs, "sm_80", size))
    first = weakref.ref(plan(0))
    for size in range(1, compiled.MAX_KERNELS + 1):
        plan(size)
    assert first() is None
    compiled.compiled.cache_clear()
