"""Where C++ comes from, how it reaches every process that compiles, and what its errors say."""

import subprocess
import sys

import pytest
import torch

import tilec
import tilec.language as T
from tilec.targets.nvidia.cpp import nvrtc


def calling(source, **options):
    @T.prim_func
    def main(A: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32, prelude=source):
            own, thread = T.alloc_local(2, "int32"), T.get_thread_binding()
            own[0], own[1] = A[thread], 1
            A[thread] = T.call_extern("int32", "f", own.data, **options)

    return main


def ptx_of(program, flags=None):
    return tilec.compile(program, target="sm_80", compile_flags=flags).asm["ptx"]


@pytest.fixture
def headers(tmp_path):
    """`first.h` includes a file beside it, which includes one from a folder that `-I` names."""
    (tmp_path / "more files").mkdir()
    (tmp_path / "first.h").write_text('#include "second.h"\nTL_DEVICE int f(int *x) { return x[0] * A + B; }')
    (tmp_path / "second.h").write_text("#include <third.h>")
    (tmp_path / "more files/third.h").write_text("constexpr int A = 1234;")
    return ["-O3 -DB=77", "-include", str(tmp_path / "first.h"), f"-I{tmp_path}/more files", "-std=c++17"]


def test_a_changed_header_is_compiled_again_and_an_unchanged_one_is_not(headers, tmp_path, monkeypatch):
    assert "1234, 77;" in ptx_of(calling(None), headers)
    (tmp_path / "more files/third.h").write_text("constexpr int A = 4321;")
    assert "4321, 77;" in ptx_of(calling(None), headers)

    monkeypatch.setattr(nvrtc, "compile_to_ptx", None)
    (tmp_path / "more files/third.h").write_text("constexpr int A = 1234;")
    assert "1234, 77;" in ptx_of(calling(None), headers)


def test_the_ir_holds_the_source_and_the_headers(headers, tmp_path):
    kernel = tilec.compile(calling("// Nothing."), target="sm_80", compile_flags=headers)
    kernel.save(tmp_path / "saved.tilec")
    (tmp_path / "first.h").unlink()
    command = [sys.executable, "-c", "import tilec.opt; tilec.opt.main()", "-", "--emit=ptx"]
    assert "1234, 77;" in subprocess.check_output(command, input=kernel.asm["tile"], text=True)
    assert "1234, 77;" in tilec.load(tmp_path / "saved.tilec", target="sm_80").asm["ptx"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "\nint f(int *x) { return x +; }",
            r"source imported at test_cpp_sources.py:17\(2\): error: expected",
        ),
        ("", r'identifier "f" is undefined(?s:.*)T.import_source'),
        ("int f(float *x) { return 0; }", r'call of `f` does not compile(?s:.*)"int \*" is incompatible'),
        ("void f(int *x) {}", "returns nothing, but its value is used"),
        ("int f(int *x);", "declared but not defined"),
        ("int f(int *x) { return x[2]; }", "`f` is given 2 elements of `own`, but accesses element 2"),
        ('int f(int *x) { asm("wrong.b32 %0;" : "+r"(*x)); return *x; }', "ptxas refuses the PTX of `f`"),
        ("__noinline__ int f(int *x) { return threadIdx.x; }", "not inlined cannot read the index"),
    ],
)
def test_an_error_is_reported_at_the_call(source, message):
    with pytest.raises(tilec.CompileError, match=message) as caught:
        tilec.compile(calling(source), target="sm_80").asm["cubin"]
    assert (caught.value.where.file, caught.value.where.line) == (__file__, 20)


def test_only_a_gpu_that_runs_a_call_needs_the_compiler(monkeypatch):
    monkeypatch.setattr(nvrtc, "version", lambda: None)

    @T.prim_func
    def unused(A: T.Tensor((32,))):
        with T.Kernel(1, prelude="not even C++"):
            A[0] = T.call_extern("float32", "fabsf", A[0])

    assert ".entry" in ptx_of(unused, ["-include", "nowhere.h"])
    program, a = calling("int f(int *x);", meaning=lambda x: x[0] + x[1]), torch.arange(32, dtype=torch.int32)
    tilec.compile(program, target="sm_80", execution_backend="sim")(a)
    assert a.tolist() == list(range(1, 33))
    with pytest.raises(tilec.CompileError, match=r"py:20: `f` is not built in.*pip install 'tilec\[cpp\]'"):
        ptx_of(program)


def test_amd_refuses_a_call_with_no_meaning():
    with pytest.raises(
        tilec.UnsupportedError, match=r"py:20: `f` .* give this call a `meaning` to use on gfx942"
    ):
        tilec.compile(calling("int f(int *x) { return 0; }"), target="gfx942")
