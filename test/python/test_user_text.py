"""Names, messages and paths stay text in all that is generated from them."""

import os
import runpy
import subprocess
import tempfile

import numpy as np
import pytest

import tilec
import tilec.language as T
from tilec.targets.nvidia.toolchain import find_ptxas

MESSAGE = 'a "b" \\n \\ %s %n 100% {0} $0 */ /* ??/ PREFIX é 核\nnext\tline'
NAMES = ["entry", "1st $0", '../q"*/\\\n%s', "核" * 100, ""]


def program(name="main", label="tile"):
    size = T.dynamic("".join(f"n{label}".split()))

    def main(入力: T.Tensor((size,), "int32"), float: T.int32):
        assert float >= 0, MESSAGE
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared(1, "int32")
            T.copy(入力[0:1], tile)
            T.print(tile, msg=MESSAGE)
            T.device_assert(tile[0] != float, MESSAGE)

    main.__name__ = name
    return T.prim_func(main)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_messages(target, capsys):
    kernel = tilec.compile(program(), target=target, execution_backend="sim")
    assert kernel.asm["hsaco" if target == "gfx942" else "cubin"]
    kernel(np.array([7], np.int32), 0)
    assert capsys.readouterr().out == f"block (0): {MESSAGE} tile[0] = 7\n"
    for value, kind in [(7, tilec.SimulationError), (-1, tilec.ArgumentError)]:
        with pytest.raises(kind) as caught:
            kernel(np.array([7], np.int32), value)
        assert MESSAGE in caught.value.message


def test_printf_format_escapes_only_the_percent_signs():
    llir = tilec.compile(program(), target="sm_90a").asm["llir"]
    assert r"%%s %%n 100%% {0} $0 */" in llir


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_any_name_assembles_and_stays_in_its_folder(name, target, tmp_path):
    kernel = tilec.jit(lambda: program(name, name), target=target, debug_root_path=tmp_path / "a" / "b")()
    assert kernel.asm["hsaco" if target == "gfx942" else "cubin"]
    assert [path.parent for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / "a" / "b"] * 2
    compile(kernel.get_host_source(), "host", "exec")


def test_header_is_c_whatever_the_names(tmp_path):
    kernel = tilec.compile(program(MESSAGE, MESSAGE), target="sm_80")
    kernel.save_header(tmp_path / "my kernel é.h")
    include = find_ptxas().parents[1] / "include"
    strict = ["-std=c11", "-trigraphs", "-Wall", "-Werror", "-fsyntax-only"]
    subprocess.run(["cc", *strict, "-isystem", include, "-x", "c", tmp_path / "my kernel é.h"], check=True)
    assert (tmp_path / "my kernel é.h").read_bytes().isascii()


def test_path_that_is_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.py")
    path.write_text("def main():\n    with T.Kernel(1):\n        T.print('x')\n")
    traced = T.prim_func(runpy.run_path(str(path), {"T": T})["main"])
    assert tilec.compile(traced, target="sm_80").asm["cubin"]


def test_folders_with_spaces(tmp_path, monkeypatch):
    folder = tmp_path / "my files; $(é) 'x'"
    folder.mkdir()
    monkeypatch.setenv("TILEC_CACHE_DIR", str(folder / "the cache"))
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    tilec.compile(program(MESSAGE), target="sm_80").save(folder / "a b.tilec", ["sm_80", "gfx942"])
    assert tilec.load(folder / "a b.tilec").signature.name == MESSAGE
    assert any((folder / "the cache").iterdir())
