"""A kernel's source is found however it reached Python, or the error says why it cannot be."""

import importlib
import linecache
import os
import pty
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tilec

KERNEL = """\
import tilec
import tilec.language as T


@tilec.jit(execution_backend="reference")
def scale(A):
    n = T.const("n")
    A: T.Tensor((n,), "float32")
    B = T.empty((n,), "float32")
    with T.Kernel(1):
        for i in T.Parallel(n):
            B[i] = A[i] * 2
    return B
"""
FACTORY = """\
import tilec
import tilec.language as T


def program(n, dtype="float32"):
    @T.prim_func
    def main(A: T.Tensor((n,), dtype), B: T.Tensor((n,), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(3):
                B[i] = A[i] * 2

    return main


factory = tilec.jit(program, out_idx=1, execution_backend="reference")
"""
CALL = "\nimport numpy\nprint('gives', scale(numpy.ones(2, 'f')))\n"
POSTPONED = "from __future__ import annotations\n"
X = np.arange(3, dtype=np.float32)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a text or bytes as a module."""
    folder = tmp_path / "my kernels (é)"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text):
        (folder / "written.py").write_bytes(text.encode() if isinstance(text, str) else text)
        return importlib.import_module("written")

    yield load
    sys.modules.pop("written", None)


def edit(module, text):
    with open(module.__file__, "w") as file:
        file.write(text)
    os.utime(module.__file__, (1, 1))


SPELLINGS = {
    "crlf": KERNEL.replace("\n", "\r\n"),
    "cr": KERNEL.replace("\n", "\r"),
    "tabs": KERNEL.replace("    ", "\t"),
    "bom": "\ufeff" + KERNEL,
    "coding": ("# coding: latin-1\n" + KERNEL.replace("B", "été")).encode("latin-1"),
    "names": KERNEL.replace("A", "入力").replace("B", "ﬁn").replace("scale", "échelle") + "scale = échelle\n",
    "form feed": KERNEL.replace("@tilec", "\f@tilec").replace("* 2", "* 2  # \f \u2028 \x85"),
    "no last newline": KERNEL.rstrip(),
    "continued": KERNEL.replace(" * 2", " \\\n* 2").replace("(execution", "(\n# (\nexecution"),
    "indented": "if True:\n" + textwrap.indent(KERNEL, "  ").replace("* 2", '* len("""\n.""")\n# margin'),
    "postponed": POSTPONED + KERNEL,
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=list(SPELLINGS))
def test_file_however_it_is_spelt(load, text):
    assert load(text).scale(X).tolist() == [0, 2, 4]


@pytest.mark.parametrize("spelling", ["crlf", "bom", "coding", "form feed"])
def test_error_quotes_the_right_line(load, spelling):
    text = SPELLINGS[spelling]
    broken = text.replace("A[i]", "A[i, 0]") if isinstance(text, str) else text.replace(b"A[i]", b"A[i, 0]")
    with pytest.raises(tilec.CompileError, match=r"needs 1 index.*\n    .* = A\[i, 0\] \* 2"):
        load(broken).scale(X)


def test_postponed_annotations_see_the_factory(load):
    assert load(POSTPONED + FACTORY).factory(3)(X).tolist() == [0, 2, 4]


def test_postponed_annotation_in_a_body_sees_the_scope_around_it(load):
    body = textwrap.indent(KERNEL.replace('Tensor((n,), "float32")', "Tensor((n,), dtype)"), "    ")
    module = load(f"{POSTPONED}dtype = 'int8'\ndef make(dtype):\n{body}    return scale\n")
    assert module.make("float32")(X).tolist() == [0, 2, 4]


def test_postponed_annotation_sees_two_scopes_out_only_while_they_run(load):
    inner = textwrap.indent(FACTORY.replace(', dtype="float32"', ""), "    ")
    module = load(f"{POSTPONED}def make(dtype, now):\n{inner}    return factory(3) if now else factory\n")
    assert module.make("float32", now=True)(X).tolist() == [0, 2, 4]
    with pytest.raises(tilec.CompileError, match=r"`A` cannot be evaluated: name 'dtype'(.|\n)*def main"):
        module.make("float32", now=False)(3)


def test_factory_keeps_the_text_that_was_imported(load):
    module = load(FACTORY)
    edit(module, FACTORY.replace("* 2", "* 3"))
    assert module.factory(3)(X).tolist() == [0, 2, 4]


PLAIN = FACTORY.partition("\nfactory =")[0]


@pytest.mark.parametrize(
    "change", [("* 2", "* 3"), ("* 2", "+ 2"), ("= A", "= B"), ("main", "other"), (":", "")]
)
def test_function_edited_before_it_is_traced_is_refused(load, change):
    module = load(PLAIN)
    edit(module, PLAIN.replace(*change))
    with pytest.raises(tilec.CompileError, match=r"`main` has been edited.*importlib\.reload"):
        module.program(3)


def test_edit_elsewhere_in_the_file_does_no_harm(load):
    module = load(PLAIN)
    edit(module, "import os\n\n" + PLAIN)
    program = module.program(3)
    assert tilec.compile(program, out_idx=1, execution_backend="reference")(X).tolist() == [0, 2, 4]
    assert 'written.py":10:' in program.text


def test_reload_sees_an_edit_that_changes_no_bytecode(load):
    module = load(KERNEL)
    module.scale(X)
    edit(module, KERNEL.replace('Tensor((n,), "float32")', 'Tensor((n,), "float64")'))
    assert importlib.reload(module).scale(X.astype(np.float64)).tolist() == [0, 2, 4]


def test_exec_is_refused_with_a_remedy_that_works(monkeypatch):
    with pytest.raises(tilec.CompileError, match=r"source of `scale`.*`exec`.*linecache\.cache\[name\]"):
        exec(KERNEL, {})
    # Notebooks do the same with each cell.
    name, namespace = "<cell 1>", {}
    monkeypatch.setitem(linecache.cache, name, (0, None, KERNEL.splitlines(True), name))
    exec(compile(KERNEL, name, "exec"), namespace)
    assert namespace["scale"](X).tolist() == [0, 2, 4]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, timeout=120, **options)
    return (done.stdout + done.stderr).decode()


def test_command_line():
    assert "gives [2. 2.]" in python("-c", KERNEL + CALL, "argument")


def test_standard_input(tmp_path):
    (tmp_path / "in.py").write_text(KERNEL + CALL)
    with open(tmp_path / "in.py") as file:
        assert "gives [2. 2.]" in python(stdin=file)
    assert "does not keep what is piped to it; use" in python(input=(KERNEL + CALL).encode())


def test_interactive_prompt(tmp_path):
    pytest.importorskip("readline")
    keyboard, terminal = pty.openpty()
    environment = {**os.environ, "HOME": str(tmp_path), "TERM": "dumb"}
    process = subprocess.Popen([sys.executable, "-q"], stdin=terminal, stdout=terminal, env=environment)
    os.write(keyboard, f"{KERNEL}\n{CALL}exit()\n".encode())
    try:
        process.wait(120)
        assert b"gives [2. 2.]" in os.read(keyboard, 1 << 16)
    finally:
        process.kill()
        os.close(keyboard)
        os.close(terminal)
