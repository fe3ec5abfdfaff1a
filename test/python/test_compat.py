import importlib.metadata
import os
import subprocess
import sys
import types
import venv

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


def test_version_checks_see_a_distribution(installed):
    import tilelang

    assert importlib.metadata.version("tilelang") == f"{tilelang.__version__}+tilec"


def test_questions_about_targets(installed):
    from tilelang.contrib import nvcc
    from tilelang.utils import target as targets
    from tvm.target import Target

    hopper, amd = targets.determine_target("cuda -arch=sm_90", return_object=True), Target("gfx942")
    assert (hopper.kind.name, hopper.attrs["arch"], amd.kind.name) == ("cuda", "sm_90a", "hip")
    assert [targets.target_is_hopper(each) for each in (hopper, "sm_80", amd)] == [True, False, False]
    assert [nvcc.have_tma(each) for each in (hopper, "sm_89", amd)] == [True, False, False]
    assert [nvcc.have_fp8(each) for each in ("8.6", "8.9", "10.0")] == [False, True, True]
    assert nvcc.get_target_arch(nvcc.get_target_compute_version(hopper)) == "90a"


def test_a_program_describes_its_parameters(installed):
    import tilelang
    import tilelang.language as T
    from tilelang.utils import language

    seen = []

    @tilelang.jit(out_idx=[1], execution_backend="reference")
    def gather(width):
        rows = T.dynamic("rows")

        @T.prim_func
        def main(Index: T.Tensor((rows, width), "uint8"), Out: T.Tensor((width,)), scale: T.float32):
            with T.Kernel(1):
                row = Index[0, :]
                seen.extend([language.is_global(row), language.is_shared(row), language.retrieve_shape(row)])
                for i in T.Parallel(width):
                    Out[i] = Index[0, i] * scale

        return main.with_attr("global_symbol", "gather")

    program = gather.get_tir(2)
    assert seen == [True, False, [1, 2]] and gather.out_idx == [1]
    assert [each.name for each in program.params] == ["Index", "Out", "scale"]
    index, out, scale = (program.buffer_map.get(each) for each in program.params)
    assert (str(index.dtype), index.is_unsigned(), out.shape, scale) == ("uint8", True, (2,), None)
    supplied = tilelang.utils.tensor.get_tensor_supply()(types.SimpleNamespace(shape=[2, 3], dtype="int8"))
    assert (supplied.shape, supplied.stride(), str(supplied.dtype)) == ((2, 3), (3, 1), "torch.int8")
    assert gather(2).signature.name == program.attrs["global_symbol"] == "gather"
    assert gather(2)(np.array([[1, 2]], np.uint8), 1.5).tolist() == [1.5, 3]


@pytest.fixture
def environment(tmp_path):
    """Runs the Python of a new virtual environment, which finds tilec through PYTHONPATH."""
    venv.create(tmp_path / "venv", symlinks=True)

    def run(*arguments, path=()):
        variables = {**os.environ, "PYTHONPATH": os.pathsep.join([*sys.path, *map(str, path)])}
        command = [tmp_path / "venv/bin/python", *arguments]
        return subprocess.run(command, capture_output=True, text=True, env=variables, cwd=tmp_path / "venv")

    return run


def test_installing_serves_every_process_until_pip_removes_it(environment):
    program = (
        "import importlib.metadata as m; print(m.version('tilelang'));"
        "import tilelang.language as T, tilelang;"
        "from tvm import DataType; print(tilelang.__version__, T.Kernel.__module__, tilelang.cdiv(7, 2))"
    )
    assert environment("-m", "tilec.compat", "--install").returncode == 0
    assert environment("-m", "tilec.compat", "--install", "0.1.9").returncode == 0
    assert environment("-c", program).stdout == "0.1.9+tilec\n0.1.9 tilec.language.core.threads 4\n"
    assert "0.1.9+tilec" in environment("-m", "pip", "uninstall", "--yes", "tilelang").stdout
    assert "No module named 'tilelang'" in environment("-c", "import tilelang").stderr


def test_installing_never_hides_tilelang(environment, tmp_path):
    (tmp_path / "tilelang").mkdir()
    (tmp_path / "tilelang/__init__.py").write_text("print('the real one')")
    assert "will not hide it" in environment("-m", "tilec.compat", "--install", path=[tmp_path]).stderr

    # One that arrives later, and further along the path.
    environment("-m", "tilec.compat", "--install")
    program = f"import sys; sys.path.append({str(tmp_path)!r}); import tilelang"
    assert f"TileLang itself is in {tmp_path}/tilelang" in environment("-c", program).stderr
    environment("-m", "tilec.compat", "--uninstall")
    assert environment("-c", program).stdout == "the real one\n"


def test_layouts_compose_as_tilelangs_do(installed):
    from tilelang import layout

    columns = layout.Layout((4, 8), lambda i, j: [j, i])
    assert columns.map_linearized_forward_index([3, 5]) == 23
    assert columns.repeat(1, 2)(3, 13) == [1, 5, 3] and columns.repeat(1, 2).get_output_shape() == [2, 8, 4]
    assert columns.expand([3])(2, 3, 5) == [2, 5, 3]
    assert columns.reshape([2, 16])(1, 13) == [5, 3]
    assert layout.make_gemm_fragment_8x8().map_forward_thread([3, 5]) == 14
    assert layout.make_gemm_fragment_8x8_transposed().map_forward_thread([3, 5]) == 21
    everywhere = layout.make_fully_replicated_layout_fragment([4], 64)
    assert (everywhere.get_thread_size(), everywhere.map_forward_thread([2, 9])) == (64, 9)
