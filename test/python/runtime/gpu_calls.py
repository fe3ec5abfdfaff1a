"""Calls that take the GPU path on a machine without one.

The programs are written at the `gpu` stage, so that tests do not depend on what the passes choose.
"""

import functools
import shutil
from types import SimpleNamespace

import fake_cuda
import pytest
import torch

import tilec
from tilec import compiler
from tilec.runtime.driver import cuda, hip

TENSOR = "memref<?x64xf16, #tile.scope<global>>"
ROWS = f"""
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %a = tile.tensor "A" %A : !tile.ptr sizes [%m, %c64] strides [%c64, %c1] : {TENSOR}
"""


def require_no_gpu():
    """Call it before loading a stand-in driver, which cannot be unloaded.

    tilec and PyTorch each count the GPUs once. Having them do so now keeps the stand-in from other tests.
    """
    if cuda.device_count() or hip.device_count() or torch.cuda.is_available():
        pytest.skip("the real driver is loaded, and other tests use it")
    if shutil.which("cc") is None:
        pytest.skip("a stand-in needs a C compiler")


def pretend_to_have_gpus(monkeypatch, vendor):
    """For this test only, `vendor` (the module `cuda` or `hip`) asks its driver anew which GPUs there are.

    Outputs become `GpuTensor`s, and the current stream of GPU `i` is `0x500 + i`.
    """
    for name in ("device_count", "device"):
        monkeypatch.setattr(vendor, name, functools.cache(getattr(vendor, name).__wrapped__))

    def empty_strided(shape, strides, dtype, device, real=torch.empty_strided):
        return on_gpu(real(shape, strides, dtype=dtype), device.index)

    monkeypatch.setattr(torch, "empty_strided", empty_strided)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 0x500 + index, raising=False)
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    for variable in ("TILEC_TARGET", "TILEC_SIMULATE"):
        monkeypatch.delenv(variable, raising=False)


def pretend_to_have_cuda(monkeypatch, **fields):
    """Returns the stand-in driver's state, which is new and has these `fields`."""
    require_no_gpu()
    if not fake_cuda.load():
        pytest.skip("NVIDIA's own libcuda is loaded")
    pretend_to_have_gpus(monkeypatch, cuda)
    monkeypatch.setattr(fake_cuda, "state", fake_cuda.State(**fields))
    return fake_cuda.state


def skip_the_compiler(monkeypatch, **images):
    from tilec.ir.context import parse  # The other helpers also serve without the native module.
    from tilec.ir.host.reading import read_host_code

    def lower(text, target, *rest):
        kernels = {"kernel": SimpleNamespace(print_log=None, **images)}
        return SimpleNamespace(asm={"gpu": text}, host=read_host_code(parse(text)), kernels=kernels)

    monkeypatch.setattr(compiler, "lower", lower)


class GpuTensor(torch.Tensor):
    """Host memory that claims to be on a GPU."""

    device = property(lambda self: torch.device("cuda", self.gpu))


def on_gpu(tensor, index=0):
    tensor = tensor.as_subclass(GpuTensor)
    tensor.gpu = index
    return tensor


def rows(count, index=0):
    return on_gpu(torch.zeros(count, 64, dtype=torch.float16), index)


def build(
    operands="(%A, %m : !tile.ptr, i32)", body="", scalars="", attributes="shared_bytes = 0", **options
):
    text = f"""
      func.func @main(%A: !tile.ptr {{tile.name = "A", tile.kind = "tensor"}}, {scalars}
                      %m: i32 {{tile.name = "m", tile.kind = "symbol"}}) {{
        {ROWS} {body}
        tile.launch @kernel grid [%m] {operands} {{threads = 256, {attributes}}}
        return
      }}
      func.func private @kernel()"""
    return tilec.compile(SimpleNamespace(name="main", text=text), **options)


def with_scalars(types):
    """A kernel that takes a scalar of each of these MLIR types."""
    names = [f"s{number}" for number in range(len(types))]
    scalars = "".join(
        f'%{name}: {type} {{tile.name = "{name}"}}, ' for name, type in zip(names, types, strict=True)
    )
    return build(f"({', '.join('%' + name for name in names)} : {', '.join(types)})", scalars=scalars)
