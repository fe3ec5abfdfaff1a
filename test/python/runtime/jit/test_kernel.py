"""Compiled kernels, run on the GPU or in the simulator."""

import logging
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

import tilec
import tilec.language as T
from tilec import ArgumentError, CompileError, PassConfigKey, UnsupportedError
from tilec.compiler import Options
from tilec.runtime.compile import disassembly
from tilec.runtime.driver.cuda import best_target
from tilec.runtime.options import options_from
from tilec.runtime.target import requested_target


def scaler():
    n = T.dynamic("n")

    @T.prim_func
    def scale(A: T.Tensor((n,)), factor: T.float32, B: T.Tensor((n,))):
        with T.Kernel(T.ceildiv(n, 128), threads=32) as block:
            for i in T.Parallel(128):
                B[block * 128 + i] = A[block * 128 + i] * factor

    return scale


def test_a_kernel_runs_on_each_target(target, device):
    kernel, a = tilec.compile(scaler(), out_idx=-1, target=target), torch.randn(256, device=device)
    assert torch.equal(kernel(a, 2.0), a * 2)
    assert torch.equal(kernel(a, -0.5), a * -0.5)
    assert re.search(rf"target .*{target}", kernel.get_kernel_source())


def test_a_call_that_breaks_an_assumption_gets_a_variant(device):
    kernel, memory = tilec.compile(scaler(), out_idx=-1), torch.randn(200, device=device)
    aligned = kernel.variant
    for a, expected in [
        (memory[:132], {"A": 16, "B": 16, "n": 4}),
        (memory[1:129], {"B": 16, "n": 16}),
        (memory[4:9], {"A": 16, "B": 16}),
    ]:
        assert torch.equal(kernel(a, 3.0), a * 3)
        assert kernel.variant.multiples == expected
    kernel(memory[:160], 3.0)
    assert kernel.variant is aligned


def test_an_empty_grid_runs_no_block(device):
    assert tilec.compile(scaler(), out_idx=-1)(torch.empty(0, device=device), 2.0).shape == (0,)


def test_the_simulator_can_be_asked_for_and_writes_in_place(device):
    a, b = torch.randn(128, device=device), torch.zeros(130, device=device)
    tilec.compile(scaler(), execution_backend="sim")(a, 2.0, b[1:-1])
    assert torch.equal(b, torch.nn.functional.pad(a * 2, (1, 1)))


def test_an_environment_variable_selects_the_simulator(monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    kernel = tilec.compile(scaler(), out_idx=-1, execution_backend="cython")
    assert kernel.execution_backend == "sim"
    assert kernel(np.ones(16, np.float32), 2.0).tolist() == [2] * 16


def test_kernels_of_one_program_share_scratch_memory(device):
    n = T.dynamic("n")

    @T.prim_func
    def reverse(A: T.Tensor((n,)), B: T.Tensor((n,))):
        doubled = T.alloc_global((n,), "float32")
        with T.Kernel(n, threads=32) as i:
            doubled[i] = A[i] * 2
        with T.Kernel(n, threads=32) as i:
            B[i] = doubled[n - 1 - i]

    a = torch.randn(5, device=device)
    assert torch.equal(tilec.compile(reverse, out_idx=1)(a), a.flip(0) * 2)


def test_a_host_assertion_is_checked_before_any_launch(device):
    @T.prim_func
    def guarded(A: T.Tensor((1,)), n: T.int32):
        with T.Kernel(1, threads=32):
            A[0] = 1
        assert n > 0, "n is positive"

    a = torch.zeros(1, device=device)
    with pytest.raises(ArgumentError, match="n is positive"):
        tilec.compile(guarded)(a, 0)
    assert a.item() == 0


def test_a_negative_grid_is_refused(device):
    @T.prim_func
    def tall(A: T.Tensor((1,)), rows: T.int32):
        with T.Kernel(1, rows, threads=32):
            A[0] = 1

    with pytest.raises(ArgumentError, match="is negative"):
        tilec.compile(tall)(torch.zeros(1, device=device), -16)


def test_too_much_shared_memory_is_reported_by_compile():
    @T.prim_func
    def greedy(A: T.Tensor((256, 256)), B: T.Tensor((256, 256))):
        with T.Kernel(1):
            tile = T.alloc_shared((256, 256), "float32")
            T.copy(A, tile)
            T.copy(tile, B)

    with pytest.raises(CompileError, match="shared memory"):
        tilec.compile(greedy)


def test_a_kernel_shows_its_parameters_and_sources(tmp_path):
    kernel = tilec.compile(scaler(), out_idx=-1, target="sm_80")
    assert [(p.name, p.dtype) for p in kernel.params] == [
        ("A", "float32"),
        ("factor", "float32"),
        ("B", "float32"),
    ]
    assert kernel.out_idx == [2]
    assert kernel.asm["cubin"].startswith(b"\x7fELF")
    kernel.export_sources(tmp_path / "out" / "kernel.ptx", tmp_path / "host.py")
    assert ".entry" in (tmp_path / "out" / "kernel.ptx").read_text()
    assert (tmp_path / "host.py").read_text().startswith("def scale(services, A, factor, B, n):")


def test_amds_machine_code_is_its_assembly(tmp_path, capsys):
    kernel = tilec.compile(scaler(), target="gfx942")
    kernel.show_sass()
    kernel.export_sass(tmp_path / "kernel.s")
    assert (
        capsys.readouterr().out == (tmp_path / "kernel.s").read_text() + "\n" == kernel.asm["amdgcn"] + "\n"
    )


def test_nvidias_machine_code_comes_from_nvdisasm(tmp_path, monkeypatch):
    kernel, tool = tilec.compile(scaler(), target="sm_80"), tmp_path / "nvdisasm"
    assert kernel.asm["cubin"]
    monkeypatch.setattr(disassembly, "find_ptxas", lambda: tmp_path / "ptxas")
    tool.write_text('#!/bin/sh\nwc -c < "$2"')
    tool.chmod(0o755)
    assert int(kernel.get_sass()) == len(kernel.asm["cubin"])
    tool.write_text("#!/bin/sh\necho too new >&2; exit 1")
    with pytest.raises(tilec.TilecError, match="nvdisasm failed: too new"):
        kernel.get_sass()


def test_equal_programs_share_code_unless_an_option_differs():
    program = scaler()
    first = tilec.compile(program)
    assert tilec.compile(program).variant is first.variant
    assert tilec.compile(program, compile_flags=["--use_fast_math"]).variant is not first.variant
    tilec.disable_cache()
    try:
        assert tilec.compile(program).variant is not first.variant
    finally:
        tilec.enable_cache()


def test_simulating_is_announced_once(device, caplog):
    if device == "cuda":
        pytest.skip("this machine has a GPU")
    tilec.runtime.launch.kernel._announce_simulation.cache_clear()
    kernel = tilec.compile(scaler(), out_idx=-1, execution_backend="auto")
    with caplog.at_level(logging.WARNING, "tilec"):
        kernel(torch.zeros(16), 1.0)
        kernel(torch.zeros(32), 1.0)
    assert caplog.text.count("simulator") == (kernel.execution_backend == "auto")


def test_launches_follow_the_current_stream_into_a_graph(device):
    if device != "cuda":
        pytest.skip("needs a GPU")
    kernel, a = tilec.compile(scaler(), out_idx=-1), torch.zeros(4096, device=device)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        b = kernel(a, 2.0)
    a.normal_()
    graph.replay()
    assert torch.equal(b, a * 2)


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("auto", None),
        ("cuda", None),
        ("sm_89", "sm_89"),
        ("sm_90", "sm_90a"),
        ("sm_100", "sm_100a"),
        ("cuda -arch=sm_100a", "sm_100a"),
        ("sm_120a", "sm_120"),
        ("cuda -arch=sm_80", "sm_80"),
        ({"kind": "cuda", "arch": "sm_90a"}, "sm_90a"),
    ],
)
def test_spellings_of_targets(monkeypatch, spelling, expected):
    monkeypatch.delenv("TILEC_TARGET", raising=False)
    assert requested_target(spelling) == expected
    monkeypatch.setenv("TILEC_TARGET", "sm_86")
    assert requested_target(spelling) == (expected or "sm_86")


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("hip", None),
        ({"kind": "hip"}, None),
        ("gfx90a", "gfx90a"),
        ("hip -mcpu=gfx942:sramecc+:xnack-", "gfx942"),
        ({"kind": "hip", "mcpu": "gfx90a"}, "gfx90a"),
    ],
)
def test_spellings_of_amds_targets(monkeypatch, spelling, expected):
    monkeypatch.setattr("tilec.runtime.target.current_gpu", lambda: None)
    monkeypatch.setenv("TILEC_TARGET", "sm_86")
    assert requested_target(spelling) == (expected or "gfx942")
    monkeypatch.setenv("TILEC_TARGET", "gfx950")
    assert requested_target(spelling) == (expected or "gfx950")


@pytest.mark.parametrize("spelling", ["gfx90", "hip -mcpu=gfx1100", "sm_75", "llvm", "sm_80a", ""])
def test_an_unknown_target_is_refused(spelling):
    with pytest.raises(UnsupportedError, match="the targets are auto, sm_80"):
        requested_target(spelling)


@pytest.mark.parametrize(
    ("capability", "expected"),
    [
        ((7, 5), None),
        ((8, 7), "sm_86"),
        ((9, 0), "sm_90a"),
        ((10, 0), "sm_100a"),
        ((10, 3), "sm_89"),
        ((12, 0), "sm_120"),
        ((12, 1), "sm_89"),
    ],
)
def test_the_best_target_for_a_gpu(capability, expected):
    assert best_target(capability) == expected


def test_pass_configs_select_options():
    assert options_from({PassConfigKey.TL_PTXAS_REGISTER_USAGE_LEVEL: 10}, "-O3") == Options()
    configs = {
        PassConfigKey.TL_ENABLE_FAST_MATH: True,
        "tl.disable_tma_lower": True,
        "tl.disable_warp_specialized": False,
    }
    assert options_from(configs, None) == Options(fast_math=True, bulk_copies=False)
    with pytest.raises(CompileError, match="'fast_math' is not a key"):
        options_from({"fast_math": True}, None)


def test_importing_needs_neither_torch_nor_the_driver():
    code = "import sys, tilec, tilec.language; tilec.jit, tilec.autotune, tilec.profiler; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "tilec.runtime.jit.kernel" in loaded
    assert not {"torch", "cuda.bindings"} & set(loaded)


def test_a_kernel_without_arrays_runs_before_torch_is_imported(tmp_path):
    (script := tmp_path / "hello.py").write_text("""import tilec, tilec.language as T
@T.prim_func
def hello(n: T.int32):
    with T.Kernel(1, threads=1):
        T.print(n + 1)
tilec.compile(hello)(41)
""")
    assert "42" in subprocess.check_output([sys.executable, script], text=True)


@pytest.mark.parametrize("depth", [0, 64, 72])
def test_a_gemm_with_dynamic_sizes_gets_its_tensor_maps_from_the_call(device, depth):
    m, k = T.dynamic("m"), T.dynamic("k")

    @T.prim_func
    def gemm(
        A: T.Tensor((m, k), "float16"), B: T.Tensor((64, k), "float16"), C: T.Tensor((m, 64), "float32")
    ):
        with T.Kernel(T.ceildiv(m, 64)) as block:
            a, b = T.alloc_shared((64, 32), "float16"), T.alloc_shared((64, 32), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for step in T.Pipelined(T.ceildiv(k, 32), num_stages=2):
                T.copy(A[block * 64, step * 32], a)
                T.copy(B[0, step * 32], b)
                T.gemm(a, b, c, transpose_B=True)
            T.copy(c, C[block * 64, 0])

    a, b = (torch.randint(-2, 3, (rows, depth), device=device).half() for rows in (300, 64))
    kernel = tilec.compile(gemm, out_idx=2)
    assert torch.equal(kernel(a, b), a.float() @ b.float().T)
    assert ("tensor_map" in kernel.get_host_source()) == (kernel.target == "sm_90a")
