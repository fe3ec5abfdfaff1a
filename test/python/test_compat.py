import importlib
import subprocess
import sys

import numpy as np
import pytest

import tilec
import tilec.compat
import tilec.language
from tilec.compat.modules import SOURCES


@pytest.fixture
def installed(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    tilec.compat.install()
    yield
    for name in list(sys.modules):
        if name.partition(".")[0] in ("tilelang", "tvm"):
            del sys.modules[name]


def python(*arguments):
    command = [sys.executable, "-m", "tilec.compat", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_every_listed_name_is_real(installed):
    for path in SOURCES:
        module = importlib.import_module(path)
        lacking = [name for name in dir(module) if type(getattr(module, name)).__name__ == "_Lacking"]
        assert dir(module)
        assert lacking == []


def test_the_usual_imports_give_tilecs_objects(installed):
    import tilelang
    import tilelang.language as T
    from tilelang import tvm
    from tilelang.jit import JITKernel

    namespace = {}
    exec("from tilelang.autotuner import *", namespace)
    assert (tilelang.jit, JITKernel, namespace["autotune"]) == (tilec.jit, tilec.JITKernel, tilec.autotune)
    assert (T.Kernel, T.__exp) == (tilec.language.Kernel, tilec.language.__exp)
    assert tilelang.layout.make_swizzled_layout is tilec.language.tile.layouts.make_swizzled_layout
    assert tilelang.carver.arch.driver.get_num_sms() in range(2, 1024, 2)
    assert tvm.DataType("float16").bits == 16


def test_the_module_path_picks_the_older_or_newer_index_functions(installed):
    from tilelang import intrinsics as older
    from tilelang.cuda import intrinsics as newer

    assert older.get_swizzle_layout(3, 81, 128, "float16") == (3, 73)
    assert newer.get_swizzle_layout(3, 81, 128, "float16") == (1, 3, 9)
    assert older.get_ldmatrix_offset("B", 9, 0, 32, "float16", True) == 40
    assert newer.get_ldmatrix_offset("B", 9, 0, 32, "float16", True) == (1, 8)
    assert older.TensorCoreIntrinEmitter is newer.TensorCoreIntrinEmitter


def test_what_tilec_lacks_imports_and_names_its_replacement_when_used(installed):
    from tilelang.carver.template import MatmulTemplate
    from tilelang.cuda.intrinsics.macro.mma_macro_generator import TensorCoreIntrinEmitterWithLadderTransform
    from tilelang.tools.cuda import iket

    class Emitter(TensorCoreIntrinEmitterWithLadderTransform):
        pass

    for use, advice in [
        (MatmulTemplate, "list of configurations"),
        (Emitter, "T.gemm"),
        (iket.start, "explain"),
    ]:
        with pytest.raises(tilec.UnsupportedError, match=advice) as caught:
            use()
        assert caught.value.file == __file__


def test_a_misspelt_name_is_an_ordinary_error(installed):
    import tilelang

    assert not hasattr(tilelang, "compiel")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tilelang.langauge")


def test_tvms_scalars_and_the_decoders_work_in_kernels(installed):
    import tilelang.language as T
    from tilelang import quantize
    from tvm import tirx

    decoders = [
        quantize._tir_packed_to_unsigned_convert(),
        quantize._tir_packed_to_signed_convert(),
        quantize._tir_packed_int_to_int_convert(),
    ]

    @T.prim_func
    def decode(A: T.Tensor((2,), "int8"), B: T.Tensor((4, 4), "float32")):
        with T.Kernel(4, threads=32) as i:
            B[0, i] = decoders[0](4, A[i // 2], i % 2, "float32")
            B[1, i] = decoders[1](4, A[i // 2], i % 2, "float32")
            B[2, i] = decoders[2](4, A[i // 2], i % 2, "float32")
            bits = tirx.Cast("uint32", tirx.Min(i, 2) + 127) << tirx.const(23, "uint32")
            B[3, i] = tirx.Select(i == 0, tirx.const(0.5), tirx.reinterpret("float32", bits))

    packed = quantize.general_compress(np.array([1, 15, 8, 7]))
    result = tilec.compile(decode, out_idx=1, execution_backend="reference")(packed)
    assert result.tolist() == [[1, 15, 8, 7], [-7, 7, 0, -1], [1, -1, -8, 7], [0.5, 2, 4, 4]]


def test_a_script_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "beside.py").write_text("from tilelang import cdiv")
    script = tmp_path / "script.py"
    script.write_text("import sys, beside\nprint(__name__, sys.argv[1:], beside.cdiv(7, 2))\nsys.exit(3)")
    result = python(script, "-m", "x")
    assert (result.stdout, result.returncode) == ("__main__ ['-m', 'x'] 4\n", 3)


def test_pytest_runs_with_tilelangs_marks(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import tilelang.testing\n"
        "def test_runs(): assert tilelang.next_power_of_2(5) == 8\n"
        "@tilelang.testing.requires_cuda_compute_version_ge(99)\n"
        "def test_skips(): raise RuntimeError\n"
    )
    assert "1 passed, 1 skipped" in python("-m", "pytest", "-q", "-n1", tmp_path).stdout
