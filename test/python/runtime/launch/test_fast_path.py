"""Calls that C++ replays, against a stand-in for CUDA's driver."""

import copy
import ctypes
import functools
import gc
import logging
import math
import random
import threading
import weakref

import fake_cuda
import numpy as np
import pytest
import torch
from gpu_calls import (
    TENSOR,
    GpuTensor,
    build,
    on_gpu,
    pretend_to_have_cuda,
    rows,
    skip_the_compiler,
    with_scalars,
)
from torch.utils.flop_counter import FlopCounterMode

import tilec
import tilec.language as T
from tilec import compiler
from tilec.runtime.guards import table
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.launch import fast_path, recording

TENSOR_MAP = f"%map = nv.tensor_map %a dims [0, 1] box [8, 32] swizzle 64 : {TENSOR} to !llvm.ptr"
OUTPUT = f'%b = tile.tensor "B" %B : !tile.ptr sizes [%m, %c64] strides [%c64, %c1] : {TENSOR}'
LOWER = compiler.lower


@pytest.fixture(autouse=True, params=["subclass", "plain"])
def state(request, monkeypatch):
    """C++ asks a subclass for its attributes, and reads a plain tensor through DLPack's C interface."""
    state = pretend_to_have_cuda(monkeypatch, formats=["Q", "i"])
    skip_the_compiler(monkeypatch, ptx=".entry kernel", cubin=b"\x7fELF")
    if request.param == "plain":
        monkeypatch.setattr(torch.Tensor, "device", torch.device("cuda", 0), raising=False)
        monkeypatch.setattr(torch.Tensor, "as_subclass", lambda self, _: self, raising=False)
    return state


@pytest.fixture
def misses(monkeypatch):
    """Gains an item for each call that leaves C++."""
    calls, real = [], JITKernel.call_and_record
    monkeypatch.setattr(JITKernel, "call_and_record", lambda *all: calls.append(1) or real(*all))
    return calls


@pytest.fixture
def with_compiler(state, monkeypatch):
    monkeypatch.setattr(compiler, "lower", LOWER)


def in_python(kernel):
    kernel._fast.learn = lambda *_: NotImplemented
    return kernel


def outcome(state, kernel, *arguments):
    state.launches.clear()
    try:
        kernel(*arguments)
    except tilec.TilecError as error:
        return str(error)
    return [(each.grid, each.stream, each.attributes, repr(each.arguments)) for each in state.launches]


def test_sizes_scalars_and_addresses_change_without_leaving_cpp(state, misses):
    scalars = '%k: i64 {tile.name = "k"}, %x: f32 {tile.name = "x"}, %y: bf16 {tile.name = "y"}, '
    kernel = build("(%A, %m, %k, %x, %y : !tile.ptr, i32, i64, f32, bf16)", scalars=scalars)
    state.formats, tensors = list("QiqfH"), [rows(count) for count in range(3, 200, 2)]
    for a in tensors:
        kernel(a, -(len(a) ** 5), len(a) / 4, -1.5)
    assert [(launch.grid[0], *launch.arguments) for launch in state.launches] == [
        (len(a), a.data_ptr(), len(a), -(len(a) ** 5), len(a) / 4, 0xBFC0) for a in tensors
    ]
    assert len(misses) == len(kernel._fast) == 1


def test_cpp_and_python_agree_on_host_code_that_branches_loops_and_fails(state):
    body = """
      %c0 = arith.constant 0 : i32
      %c3 = arith.constant 3 : i32
      %product = arith.muli %k, %m : i32
      %ratio = arith.divsi %product, %j : i32
      %shifted = arith.shrui %ratio, %c3 : i32
      %least = arith.minsi %shifted, %k : i32
      %turns = arith.remui %k, %c3 : i32
      %real = arith.sitofp %turns : i32 to f32
      %sum = arith.addf %x, %real : f32
      %differs = arith.cmpi ne, %j, %c3 : i32
      tile.assert %differs, "j is 3"
      scf.for %i = %c0 to %turns step %c1 : i32 {
        tile.launch @kernel grid [%j] (%i, %k, %x : i32, i32, f32) {threads = 32, shared_bytes = 0}
      }"""
    scalars = "".join(
        f'%{n}: {t} {{tile.name = "{n}"}}, ' for n, t in (("k", "i32"), ("j", "i32"), ("x", "f32"))
    )
    ours, theirs = (build("(%ratio, %least, %sum : i32, i32, f32)", body, scalars) for _ in range(2))
    in_python(theirs)
    state.formats, choose, kinds = list("iif"), random.Random(0).choice, set()
    integers = [0, 1, 3, 5, 7, -7, 9, 1001, 2**31 - 1, 1 - 2**31, 2**31, 2**64, True, 1.0]
    for _ in range(400):
        arguments = rows(choose([0, 1, 3, 5])), choose(integers), choose(integers), choose([0.1, 3])
        result = outcome(state, ours, *arguments)
        assert result == outcome(state, theirs, *arguments)
        kinds.add(type(result))
    assert kinds == {list, str} and len(ours._fast) > 10


def test_cpp_and_python_round_scalars_alike(state):
    types = ["f64", "f32", "f16", "bf16", "f8E4M3FN"]
    ours, theirs, a = with_scalars(types), in_python(with_scalars(types)), rows(1)
    state.formats = list("QIHHB")
    for x in (0.1, -0.0, 1e-45, 1e39, 65520.0, math.inf, math.nan, 1 + 2**-24, 2**24 + 1, -(2**62) - 1, True):
        assert outcome(state, ours, a, *[x] * 5) == outcome(state, theirs, a, *[x] * 5)
    assert len(ours._fast) == 3  # Of floats, of integers and of booleans.


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a: a.float(), "must have dtype float16"),
        (lambda a: a[:, :32], "must have size 64 in dimension 1"),
        (lambda a: a[::2], "must have stride 64 in dimension 0"),
        (lambda a: a[None], "must have shape"),
        (lambda a: a._neg_view(), "lazily negated"),
        (lambda a: torch.zeros(5, 64).to_sparse(), "must be a tensor, but is a sparse"),
        (lambda a: (a.untyped_storage().resize_(0), a)[1], "has no memory"),
        (lambda a: None, "is None"),
        (lambda a: a.data_ptr(), "must be a tensor, but is int"),
    ],
)
def test_a_bad_argument_is_refused_after_a_good_one(state, spoil, message):
    kernel, bad = build(), spoil(rows(5))
    if isinstance(bad, torch.Tensor):
        bad.gpu = 0
    kernel(rows(5))
    with pytest.raises(tilec.ArgumentError, match=f"`A` .*{message}") as caught:
        kernel(bad)
    assert caught.value.file == __file__ and len(state.launches) == 1


def test_each_call_runs_the_variant_for_its_alignment(state, misses):
    kernel, aligned = build(), rows(16)
    shifted = on_gpu(torch.zeros(16 * 64 + 1, dtype=torch.float16)[1:].view(16, 64))
    cases = [(aligned, {"A": 16, "m": 16}), (shifted, {"m": 16}), (rows(4), {"A": 16, "m": 4})]
    for tensor, multiples in cases * 2:
        kernel(tensor)
        assert kernel.variant.multiples == multiples
    assert len(misses) == len({id(launch.function) for launch in state.launches}) == 3


def test_each_call_asks_for_the_stream(state, monkeypatch):
    streams = iter([7, 0, 2**47])
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: next(streams))
    kernel, a = build(), rows(1)
    for _ in range(3):
        kernel(a)
    assert [launch.stream for launch in state.launches] == [7, 0, 2**47]


def test_a_tensor_map_follows_its_tensors_address_and_size(state, misses):
    kernel, whole = build("(%m, %map : i32, !llvm.ptr)", TENSOR_MAP), rows(9)
    state.formats, views = ["i", "128s"], [whole, on_gpu(whole[2:]), on_gpu(whole[:-2])]
    for view in views * 2:
        kernel(view)
    assert [(map["address"], map["sizes"]) for map in state.tensor_maps] == [
        (view.data_ptr(), [64, len(view)]) for view in views
    ]
    assert [launch.arguments[1] for launch in state.launches] == [bytes([n]) * 128 for n in (1, 2, 3)] * 2
    assert len(misses) == 1


def test_outputs_and_scratch_are_allocated_for_each_call(state, misses, with_compiler):
    m = T.dynamic("m")

    @T.prim_func
    def main(A: T.Tensor((m, 64), "float16"), B: T.Tensor((64, m), "int8"), C: T.Tensor((m + 1,), "float32")):
        S = T.alloc_global((m,), "int8")
        with T.Kernel(m) as i:
            S[i] = A[i, 0]
            B[0, i] = S[i]
            C[i] = 1

    kernel = tilec.compile(main, out_idx=[2, 1])
    (site,) = kernel.variant.host.sites
    state.formats = ["Q" if type == "pointer" else "i" for type in site.argument_types]
    for count in (16, 48):
        c, b = kernel(rows(count))
        assert (b.shape, b.stride(), b.dtype, c.shape) == ((64, count), (count, 1), torch.int8, (count + 1,))
        passed = state.launches[-1].arguments
        assert {b.data_ptr(), c.data_ptr()} < set(passed) and len(set(passed) - {0, count}) == 4
    output, c, b = weakref.ref(c), None, None
    assert output() is None and len(misses) == 1


@pytest.mark.parametrize(("context", "allocated_on"), [(1, 1), (0, 0), (1, 0)])
def test_an_output_is_on_the_inputs_device_whichever_is_current(state, monkeypatch, context, allocated_on):
    """PyTorch's current device is usually the driver's, but not always."""
    if not isinstance(rows(1), GpuTensor):
        pytest.skip("a plain tensor has only one pretended device")
    quick = []

    def allocate_here(shape, strides, dtype):
        quick.append(on_gpu(torch.empty(shape, dtype=dtype), allocated_on))
        return quick[-1]

    monkeypatch.setattr(recording, "_quick_allocator", lambda _: allocate_here)
    state.contexts = [fake_cuda.context_of(context)]
    kernel = build("(%B, %m : !tile.ptr, i32)", OUTPUT, '%B: !tile.ptr {tile.name = "B"}, ', out_idx=1)
    b = kernel(rows(3, index=1))
    assert (b.device.index, b.shape, state.launches[0].arguments) == (1, (3, 64), [b.data_ptr(), 3])
    assert len(quick) == context and any(b is each for each in quick) == (allocated_on == 1)


def test_an_eager_function_stays_in_cpp_until_what_it_compiles_for_changes(state, misses, with_compiler):
    @tilec.jit
    def fill(A, value: T.int32, tile=(1,), dtype="int32"):
        M = T.const("M")
        A: T.Tensor[[M, 64], T.float16]
        with T.Kernel(T.ceildiv(M, tile[0])) as i:
            A[i, 0] = T.cast(value, dtype)

    state.formats, tile = [], [2]
    for turn in range(3):
        fill(rows(16), 16 * turn)
        fill(rows(32), value=16 * turn)
        fill(rows(32), 0, tile, dtype="".join(["int", "16"]))
        fill(rows(32), 0, (8,), "int16")
    assert [launch.grid[0] for launch in state.launches] == [16, 32, 16, 4] * 3 and len(misses) == 4
    tile[0] = 4
    fill(rows(32), 0, tile, dtype="int16")
    assert state.launches[-1].grid[0] == 8


def test_a_replay_follows_what_its_function_read(state, misses, with_compiler):
    class Tiling:
        rows = 1

    blocks, tiling, state.formats = {"x": 2}, Tiling(), []

    @tilec.jit
    def clear(A: T.Tensor((16, 64), "float16"), tiling):
        with T.Kernel(blocks["x"] * tiling.rows) as i:
            A[i, 0] = 0

    for blocks["x"], tiling.rows in [(2, 1), (2, 1), (3, 1), (3, 1), (3, 4), (3, 4), (2, 1)]:
        clear(rows(16), tiling)
    assert [launch.grid[0] for launch in state.launches] == [2, 2, 3, 3, 12, 12, 2] and len(misses) == 4


def test_a_kernel_that_is_only_replayed_stays_in_its_functions_table(state, with_compiler, monkeypatch):
    @tilec.jit
    def clear(A: T.Tensor((16, 64), "float16"), blocks):
        with T.Kernel(blocks) as i:
            A[i, 0] = 0

    monkeypatch.setattr(table, "CAPACITY", 4)
    hot, state.formats = clear.compile(blocks=1), []
    for blocks in range(2, 8):
        clear(rows(16), 1)
        clear.compile(blocks=blocks)
    assert clear.compile(blocks=1) is hot


def test_arguments_may_go_by_name(state, misses):
    kernel, a, state.formats = with_scalars(["i32", "i32"]), rows(1), list("ii")
    for _ in range(2):
        kernel(a, s0=1, s1=3)
        kernel(a, s1=1, s0=3)
    assert [launch.arguments for launch in state.launches] == [[1, 3], [3, 1]] * 2 and len(misses) == 2


def test_a_call_with_only_addresses_follows_the_current_device(state, misses, with_compiler, monkeypatch):
    @T.prim_func
    def main(address: T.ptr):
        A = T.make_tensor(address, (32,), "int32")
        with T.Kernel(1):
            A[0] = 1

    kernel, state.formats, cases = tilec.compile(main), ["Q"], [(0, 2**40), (1, 64), (0, 2**47), (1, 128)]
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    for device, address in cases:
        monkeypatch.setattr(torch.cuda, "current_device", lambda device=device: device)
        kernel(address)
    assert [(launch.function.device, *launch.arguments) for launch in state.launches] == cases
    assert len(misses) == 2


def test_another_librarys_negative_stride_is_refused():
    class Foreign:
        strides, __dlpack__ = (-128, 2), np.zeros((4, 64), np.float16)[::-1].__dlpack__

    with pytest.raises(tilec.ArgumentError, match="`A` cannot be shared: it has a negative stride"):
        build()(Foreign())


def test_what_cpp_cannot_read_is_launched_from_python(state):
    kernel, state.formats = with_scalars(["i32"]), ["i"]
    for value in (np.int32(3), np.int32(5), 7):
        kernel(rows(1), value)
    assert [launch.arguments for launch in state.launches] == [[3], [5], [7]]


@pytest.mark.parametrize("missing", ["_ZN3c108GradMode10is_enabledEv", "aoti_torch_get_storage_offset"])
def test_calls_are_launched_from_python_if_pytorch_lacks_a_symbol(state, monkeypatch, caplog, missing):
    class OtherRelease(ctypes.CDLL):
        def __getitem__(self, name):
            return super().__getitem__(f"{name}_renamed" if name == missing else name)

    monkeypatch.setattr(ctypes, "CDLL", OtherRelease)
    monkeypatch.setattr(fast_path, "_reader", functools.cache(fast_path._reader.__wrapped__))
    kernel, tensors = build(), [rows(count) for count in (3, 5, 7)]
    with caplog.at_level(logging.INFO, "tilec"):
        for a in tensors:
            kernel(a)
    assert [launch.arguments for launch in state.launches] == [[a.data_ptr(), len(a)] for a in tensors]
    assert len(kernel._fast) == 0
    assert caplog.text.count(f"launched from Python, because this PyTorch lacks the symbol {missing}") == 1


def test_recordings_are_bounded_when_none_is_used_twice(state, monkeypatch):
    monkeypatch.setattr(fast_path, "CAPACITY", 4)
    kernel = build("(%y : f32)", "%y = arith.addf %x, %x : f32", '%x: f32 {tile.name = "x"}, ')
    state.formats, a = ["f"], rows(1)
    for x in range(200):
        kernel(a, x / 2)
    assert [launch.arguments for launch in state.launches] == [[x] for x in range(200)]
    assert len(kernel._fast) == 4


def test_threads_may_record_and_replay_at_once(state, monkeypatch):
    monkeypatch.setattr(fast_path, "CAPACITY", 2)
    monkeypatch.setattr(fast_path, "PAUSE", 0)
    kernel, state.contexts = build(), [fake_cuda.context_of(0)]
    tensors = [rows(count) for count in (3, 6, 12, 24)]
    for a in tensors:
        kernel(a)
    threads = [threading.Thread(target=lambda a=a: [kernel(a) for _ in range(100)]) for a in tensors]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    launched = [(launch.grid[0], *launch.arguments) for launch in state.launches]
    assert sorted(launched) == [(len(a), a.data_ptr(), len(a)) for a in tensors for _ in range(101)]


def test_a_recording_keeps_neither_its_tensors_nor_its_kernel_alive():
    kernel, a = build(), rows(3)
    kernel(a)
    assert len(kernel._fast) == 1 and len(copy.deepcopy(kernel._fast)) == 0
    references, kernel, a = [weakref.ref(kernel), weakref.ref(a)], None, None
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_functions_recordings_go_with_their_kernel():
    fast, a = fast_path.FastPath(), rows(3)
    kernels = [build(), build()]
    for kernel in kernels:
        kernel.call_and_record(fast, kernel.binder.order, (a,), {})
    variant, kernel = weakref.ref(kernels.pop().variant), None
    assert variant() is None and len(fast) == 1 and fast.call((a,), {}) is None


def test_each_call_runs_the_variant_for_its_overlap(state, misses):
    kernel = build("(%A, %B : !tile.ptr, !tile.ptr)", OUTPUT, '%B: !tile.ptr {tile.name = "B"}, ')
    whole = rows(64)
    for start, overlaps in [(16, ()), (15, ((0, 1),)), (0, ((0, 1),)), (48, ())] * 2:
        kernel(on_gpu(whole[:16]), on_gpu(whole[start : start + 16]))
        assert kernel.variant.assumptions.overlaps == overlaps
    assert len(misses) == 2


def test_a_replay_bumps_the_versions_of_what_it_writes(state, misses, with_compiler):
    @T.prim_func
    def main(A: T.Tensor((4, 64), "float16"), B: T.Tensor((4, 64), "float16")):
        with T.Kernel(1):
            B[0, 0] = A[0, 0]

    kernel, a, b, state.formats = tilec.compile(main), rows(4), rows(4), []
    for _ in range(3):
        kernel(B=b, A=a)
    assert (a._version, b._version) == (0, 3)
    with torch.inference_mode():
        kernel(B=rows(4), A=a)
    assert len(misses) == 1


def test_a_replay_leaves_to_python_what_pytorch_must_see(state, misses):
    kernel, a = build(), rows(4)
    kernel(a)
    with torch.no_grad():
        kernel(a.requires_grad_())
    assert len(misses) == 1
    with pytest.raises(tilec.ArgumentError, match="reaches past the end of its storage"):
        kernel((b := rows(4), b.untyped_storage().resize_(510))[0])
    kernel(a)
    assert len(misses) == 3
    for watcher in (torch.autograd.forward_ad.dual_level(), FlopCounterMode(display=False)):
        b = rows(4)
        with watcher:
            assert kernel._fast.call((b,), {}) is NotImplemented
        assert kernel._fast.call((b,), {}) is None
