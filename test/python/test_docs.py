"""Runs the code in the README and in docs/.

A page's Python blocks run in order, as one script. If they use names that the page only describes, a script
of the same name in pages/ supplies those and checks the results. There, a line `BLOCK("text")` stands for
the block that holds the text, and `BLOCKS()` for all the others. A block that opens with "python fragment"
is only parsed.
"""

import ast
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tilec
from tilec.targets.nvidia.toolchain import find_ptxas

ROOT, SETTINGS = Path(__file__).parents[2], Path(__file__).with_name("pages")
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks_of(page, language):
    fenced = re.findall(r"(?ms)^( *)(`{3,})([^`\n]*)\n(.*?)^\1\2$", page.read_text())
    return [textwrap.dedent(text) for _, _, opening, text in fenced if opening == language]


def script_of(page):
    setting, blocks = SETTINGS / f"{page.stem}.py", blocks_of(page, "python")

    def take(line):
        (block,) = [each for each in blocks if line[2] in each]
        blocks.remove(block)
        return textwrap.indent(block, line[1])

    text = re.sub(r'(?m)^( *)BLOCK\("(.*)"\)$', take, setting.read_text() if setting.exists() else "BLOCKS()")
    before, after = text.split("BLOCKS()")
    return "\n".join([before, *blocks, after])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_SIMULATE", "1")
    monkeypatch.setenv("TILEC_TARGET", "sm_90a")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def a_gemm():
    return runpy.run_path(str(SETTINGS / "common" / "a_gemm.py"))


@pytest.mark.parametrize(
    "page", [each for each in PAGES if blocks_of(each, "python")], ids=lambda page: page.stem
)
def test_python_runs(page, monkeypatch):
    monkeypatch.syspath_prepend(SETTINGS / "common")
    Path("page.py").write_text(script_of(page))
    runpy.run_path(str(Path("page.py").absolute()))
    for fragment in blocks_of(page, "python fragment"):
        ast.parse(fragment)


@pytest.mark.skipif(not (shutil.which("cc") and find_ptxas()), reason="needs a C compiler and cuda.h")
def test_c_compiles_against_a_saved_header(a_gemm):
    tilec.compile(a_gemm["make_program"](m=tilec.language.dynamic("m")), out_idx=-1).save_header("gemm.h")
    (block,) = blocks_of(ROOT / "docs" / "export.md", "c")
    include, _, body = block.partition("\n")
    parameters = "CUstream stream, CUdeviceptr a, CUdeviceptr b, CUdeviceptr c, int m"
    Path("main.c").write_text(f"#include <stdio.h>\n{include}\nvoid run({parameters}) {{{body}}}\n")
    cuda = find_ptxas().parents[1] / "include"
    subprocess.run(["cc", "-Wall", "-Werror", "-fsyntax-only", "-isystem", cuda, "main.c"], check=True)


def commands():
    lines = [line for page in PAGES for block in blocks_of(page, "sh") for line in block.splitlines()]
    return list(dict.fromkeys(tuple(shlex.split(line, comments=True)) for line in lines if line.strip()))


def is_quick(command):
    """The others build, install or need a GPU."""
    return command[0] == "tile-opt" or ("tilec.compat" in command and "--install" not in command)


@pytest.mark.parametrize("command", list(filter(is_quick, commands())), ids=" ".join)
def test_command_runs(command, a_gemm):
    Path("kernel.mlir").write_text(a_gemm["kernel"].asm["tile"])
    Path("tests").mkdir()
    for name in ("script.py", "tests/test_script.py"):
        Path(name).write_text(
            "import tilelang.language as T\n\ndef test_it():\n    assert T.ceildiv(3, 2) == 2\n"
        )
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr


def test_other_commands_name_what_exists():
    usage = subprocess.run(
        [ROOT / "tools" / "dev", "--help"], capture_output=True, text=True, check=True
    ).stdout
    verbs = {command[1] for command in commands() if command[0] == "./tools/dev"}
    assert verbs and verbs <= set(re.findall(r"(?m)^  ([a-z]+) ", usage))
    paths = [
        word for command in commands() for word in command if re.match(r"(\./)?(tools|test|examples)/", word)
    ]
    assert paths and [path for path in paths if not (ROOT / path).exists()] == []


def test_links_lead_to_files_and_headings():
    def exists(page, path, anchor):
        target = page.parent / path if path else page
        if not (target.exists() and anchor):
            return target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
        return anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]

    pattern = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
    links = [(page, *link) for page in PAGES for link in pattern.findall(page.read_text())]
    assert links and [link for link in links if not exists(*link)] == []
