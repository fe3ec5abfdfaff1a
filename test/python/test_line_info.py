import re
import runpy
import struct

import pytest

import tilec
from tilec._mlir.passmanager import PassManager
from tilec.compiler import stages
from tilec.ir.context import parse
from tilec.targets.nvidia import toolchain

MACRO = """import tilec.language as T

@T.macro
def store(B, i, value):
    B[i] = T.exp(value)
"""
KERNEL = """import tilec.language as T

@T.prim_func
def main(A: T.Tensor((64,)), B: T.Tensor((64,))):
    with T.Kernel(1, threads=64):
        for i in T.Parallel(64):
            value = A[63 - i]
            store(B, i, EXTRA)
"""


def program(folder, extra="value"):
    folder.mkdir(exist_ok=True)
    (folder / "macro.py").write_text(MACRO)
    (folder / "kernel.py").write_text(KERNEL.replace("EXTRA", extra))
    store = runpy.run_path(str(folder / "macro.py"))["store"]
    return runpy.run_path(str(folder / "kernel.py"), {"store": store})["main"]


def sections(elf):
    start, _, _, _, _, size, count, names = struct.unpack_from("<QIHHHHHH", elf, 40)
    headers = [struct.unpack_from("<I20xQQ", elf, start + number * size) for number in range(count)]
    table = elf[headers[names][1] :]
    return {table[name : table.index(0, name)].decode(): elf[at : at + n] for name, at, n in headers}


def line_of(instruction, text):
    files = dict(re.findall(r'\.file\s+(\d+) "(.*)"', text.replace('" "', "/")))
    number, line = re.findall(r"\.loc\s+(\d+) (\d+)", text[: text.index(instruction)])[-1]
    return files[number], int(line)


@pytest.mark.parametrize(
    ("target", "load", "store"),
    [("sm_90a", "ld.global", "st.global"), ("gfx942", "_load_dword v", "_store_dword")],
)
def test_accesses_name_their_lines_whatever_the_path(tmp_path, target, load, store):
    kernel = tilec.compile(program(tmp_path / 'a "b" \\ é\n$0'), target=target)
    folder, text = f"{tmp_path}/a %22b%22 %5C %C3%A9%0A$0", kernel.get_kernel_source()
    assert line_of(load, text) == (f"{folder}/kernel.py", 7)
    assert line_of(store, text) == (f"{folder}/macro.py", 5)
    (compiled,) = kernel.variant.lowered.kernels.values()
    assert b"macro.py" in sections(compiled.binary)[".debug_line"]


def test_refused_assembly_is_blamed_whatever_the_path(tmp_path):
    extra = 'T.inline_asm("nonsense.f32 $0, $1;", value, results="float32")'
    with pytest.raises(tilec.CompileError, match="ptxas refuses this assembly") as error:
        tilec.compile(program(tmp_path / "é $0", extra), target="sm_90a").asm["cubin"]
    assert error.value.where == (str(tmp_path / "é $0" / "kernel.py"), 8)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_lines_change_no_instruction(monkeypatch, pytestconfig, target):
    matmul = runpy.run_path(str(pytestconfig.rootpath / "examples" / "gemm.py"))["matmul"]
    kernel = tilec.compile(matmul.get_tir(512, 512, 512, block_n=128, stages=2), target=target)
    (compiled,) = kernel.variant.lowered.kernels.values()
    with_lines = sections(compiled.binary)
    assert [name[-8:] for name in re.findall(r"\.file\s+[1-9].*", compiled.text)] == ['gemm.py"']

    module = parse(kernel.asm["gpu"])
    PassManager.parse("builtin.module(strip-debuginfo)", module.context).run(module.operation)
    monkeypatch.setattr(toolchain, "_FLAGS", ())
    text = stages.emit(module, compiled.name)["text"].decode()
    without = sections(stages.assemble(text, target)["binary"])
    assert ".debug_line" in with_lines.keys() - without.keys()
    (code,) = (name for name in without if name.startswith(".text"))
    assert with_lines[code] == without[code] != b""
