"""Calls whose arguments share memory get a variant that allows for it, or are refused."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from gpu_calls import on_gpu

import tilec
import tilec.language as T
from tilec.runtime.arguments import overlap
from tilec.runtime.arguments.overlap import Footprint

m, stride = T.dynamic("m"), T.dynamic("stride")
Rows = T.StridedTensor((m, 16), (stride, 1), "float32")


@T.prim_func
def add(A: Rows, B: Rows, C: Rows):
    with T.Kernel(1, threads=32):
        for i, j in T.Parallel(m, 16):
            C[i, j] = A[i, j] + B[i, j]


@T.prim_func
def copy_through_pointers(source: T.ptr, target: T.ptr, count: T.int32):
    A = T.make_tensor(source, (count,), "float32")
    with T.Kernel(1, threads=32):
        B = T.make_tensor(target, (count,), "float32")
        for i in T.serial(count):
            B[i] = A[i]


@T.prim_func
def copy_a_counted_run(source: T.ptr, target: T.ptr, Count: T.Tensor((1,), "int32")):
    with T.Kernel(1, threads=32):
        A, B = T.make_tensor(source, (Count[0],), "float32"), T.make_tensor(target, (Count[0],), "float32")
        for i in T.serial(Count[0]):
            B[i] = A[i]


def test_each_call_gets_the_variant_for_its_overlap(device):
    kernel = tilec.compile(add)
    for _ in range(2):
        x, y, z = torch.arange(3 * 32 * 48.0, device=device).view(3, 32, 48)
        q, k, v = x[:16].split(16, dim=1)
        for a, b, c, overlaps in [
            (x[:16, :16], y[:16, :16], z[:16, :16], ()),
            (x[:16, :16], x[:16, :16], z[:16, :16], ()),
            (x[:16, :16], y[:16, :16], x[:16, :16], ((0, 2),)),
            (q, k, v, ()),
            (q, q, q, ((0, 1, 2),)),
            (x[:16, :16], y[:16, :16], y[16:, :16], ()),
            (x[:0, :16], x[:0, :16], x[:0, :16], ()),
        ]:
            expected = a + b
            kernel(a, b, c)
            assert torch.equal(c, expected) and kernel.variant.assumptions.overlaps == overlaps
            assert kernel.asm["tile"].count("tile.overlap_set = 0") == sum(map(len, overlaps))


def test_no_shared_byte_is_missed_and_slices_of_one_array_are_told_apart():
    generator, whole = random.Random(0), np.zeros((4, 6, 8), np.float16)

    def view():
        bounds = [sorted(generator.sample(range(size + 1), 2)) for size in whole.shape]
        array = whole[tuple(slice(*each, generator.choice([1, 1, 1, 2])) for each in bounds)]
        return array.transpose(generator.sample(range(3), 3))

    missed_chances = 0
    for _ in range(1000):
        views = view(), view()
        footprints = {n: [Footprint.of(2, each.shape, each.strides)] for n, each in enumerate(views)}
        found = any(overlap.overlapping([(0, 1)], footprints, [each.ctypes.data for each in views]))
        assert found >= np.shares_memory(*views) and not overlap.overlaps_itself(footprints[0][0])
        missed_chances += found > np.shares_memory(*views)
    assert missed_chances < 50


def test_a_pointer_reaches_what_the_program_makes_of_it(device):
    kernel, x = tilec.compile(copy_through_pointers), torch.arange(64.0, device=device)
    for count, overlaps in ((16, ()), (32, ((0, 1),)), (16, ())):
        kernel(x, x[16:], count)
        assert kernel.variant.assumptions.overlaps == overlaps
    assert x[:48].tolist() == [*range(16)] * 3


def test_a_pointer_of_unknown_reach_has_that_of_its_array(device):
    kernel, x = tilec.compile(copy_a_counted_run), torch.arange(64.0, device=device)
    count = torch.tensor([16], dtype=torch.int32, device=device)
    for source, overlaps in ((x[:16], ()), (x, ((0, 1),))):
        kernel(source, x[16:], count)
        assert kernel.variant.assumptions.overlaps == overlaps
    assert kernel.binder.bind([x.data_ptr(), x[16:], count]).assumptions.overlaps == ((0, 1),)


def test_a_written_tensor_whose_own_elements_overlap_is_refused(device):
    kernel, row = tilec.compile(add), torch.ones(19, device=device)
    for c in (row[:16].expand(4, 16), row.unfold(0, 16, 1)):
        with pytest.raises(tilec.ArgumentError, match="writes argument `C`, whose own elements overlap"):
            kernel(c, c, c)


def test_storages_that_overlap_still_do_when_they_are_copied_to_the_host():
    kernel = tilec.compile(copy_through_pointers, execution_backend="reference")
    x = torch.arange(64.0)
    source, target = (on_gpu(torch.from_dlpack(each.numpy())) for each in (x[:40], x[3:]))
    kernel(source, target, 32)
    assert x[:36].tolist() == [i % 3 for i in range(35)] + [35]


def test_a_saved_kernel_has_code_for_any_overlap(tmp_path, device):
    tilec.compile(copy_through_pointers).save(tmp_path / "copy.tilec")
    kernel = tilec.load(tmp_path / "copy.tilec")
    for shift, overlaps in ((32, ()), (16, ((0, 1),)), (3, ((0, 1),))):
        x = torch.arange(64.0, device=device)
        kernel(x, x[shift:], 32)
        assert x[shift:][:32].tolist() == [i % shift for i in range(32)]
        assert kernel.variant.assumptions.overlaps == overlaps


def test_a_file_without_code_for_an_overlap_refuses_it():
    kernel = tilec.load(Path(__file__).parents[1] / "fixtures" / "version1.tilec")
    assumptions = tilec.compiler.Assumptions({}, ((0, 3),))
    with pytest.raises(
        tilec.ArgumentError, match=r"`A` and `B` may overlap, and .*version1.tilec has no code"
    ):
        kernel._variant(kernel.target, assumptions)
