"""Parameters that `T.annotate_host_mapped_buffers` lets stay in pinned memory."""

import pytest
import torch

import tilec
import tilec.language as T


@T.prim_func
def doubled(A: T.Tensor((64,)), B: T.Tensor((64,))):
    T.annotate_host_mapped_buffers(B)
    with T.Kernel(1, threads=64):
        for i in T.Parallel(64):
            B[i] = 2 * A[i]


def test_a_saved_kernel_remembers_which_parameters_they_are(tmp_path):
    tilec.compile(doubled).save(tmp_path / "doubled.tilec")
    kernel, a, b = tilec.load(tmp_path / "doubled.tilec"), torch.arange(64.0), torch.zeros(64)
    assert [each.is_host_mapped for each in kernel.params] == [False, True]
    if not torch.cuda.is_available():
        kernel(a, b)
        assert torch.equal(b, 2 * a)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="only a GPU pins memory")
def test_a_gpu_writes_a_pinned_tensor_and_refuses_any_other():
    kernel, a = tilec.compile(doubled), torch.arange(64.0, device="cuda")
    for _ in range(3):
        kernel(a, b := torch.zeros(64).pin_memory())
        torch.cuda.synchronize()
        assert torch.equal(b, 2 * a.cpu())
    with pytest.raises(tilec.ArgumentError, match="only after pin_memory"):
        kernel(a, torch.zeros(64))


def test_only_a_parameter_can_be_mapped():
    with pytest.raises(tilec.CompileError, match="only a tensor parameter"):

        @T.prim_func
        def program(A: T.Tensor((64,))):
            T.annotate_host_mapped_buffers(T.alloc_global((64,), "float32"))
