"""`tile-opt`, called in this process."""

import io
import runpy
from pathlib import Path

import pytest

import tilec
from tilec import opt
from tilec.targets.nvidia import toolchain

ROOT = Path(__file__).parents[3]

PROGRAM = """\
func.func @ones(%ptr: !tile.ptr) {
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %unused = arith.constant 7 : i32
  %A = tile.tensor "A" %ptr : !tile.ptr sizes [%c64] strides [%c1] : memref<64xi32, #tile.scope<global>>
  tile.kernel [%bx] in [%c1] {
    tile.fill %c1, %A : memref<64xi32, #tile.scope<global>>
  } {threads = 64}
  return
}
"""


@pytest.fixture
def run(monkeypatch, capsysbinary):
    """Returns the exit status, standard output and standard error."""

    def run(*flags, text=PROGRAM):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        try:
            status = opt.main([*map(str, flags)])
        except SystemExit as exit:
            status = exit.code
        return status, *(stream.decode("latin-1") for stream in capsysbinary.readouterr())

    return run


@pytest.fixture
def output(run):
    def output(*flags, text=PROGRAM):
        status, out, errors = run(*flags, text=text)
        assert (status, errors) == (0, "")
        return out

    return output


def test_reads_a_file_or_standard_input_and_writes_either(output, tmp_path):
    source, result = tmp_path / "in.mlir", tmp_path / "out.mlir"
    source.write_text(PROGRAM)
    assert output(source, "-o", result, text="") == ""
    assert "tile.fill" in output()
    assert result.read_text() == output() == output("-", "-o", "-") == output(text=output())


def test_passes_run_in_the_order_given(run):
    _, _, dumps = run("--tile-lower-copies", "--cse", "--tile-check-uniformity", "--mlir-print-ir-after-all")
    names = [line.split()[5] for line in dumps.splitlines() if "IR Dump After" in line]
    assert names == ["tile-lower-copies", "cse", "tile-check-uniformity"]
    assert dumps.count("tile.parallel") == 3


@pytest.mark.parametrize(
    "pipeline",
    [
        "builtin.module(tile-lower-copies,canonicalize)",
        "tile-lower-copies, func.func(cse,canonicalize{max-iterations=3})",
    ],
)
def test_a_pipeline_mixes_our_passes_with_upstream_ones(output, pipeline):
    result = output(f"--pass-pipeline={pipeline}")
    assert "tile.parallel" in result and "constant 7" not in result


def test_every_pass_has_a_flag_and_a_lit_test(output):
    tests = "".join(path.read_text() for path in (ROOT / "test/lit").rglob("*.mlir"))
    names, usage = output("--print-pipeline").split(), output("--help")
    assert names[0].startswith("tile-") and names[-1] == "nv-to-llvm"
    assert [name for name in names if f"--{name}" not in usage or f"--{name} " not in tests] == []


@pytest.mark.parametrize(
    ("stage", "present", "absent"),
    [
        ("tile", "tile.kernel", "tile.launch"),
        ("gpu", "tile.launch", "tile.kernel"),
        ("llvm", "llvm.store", "tile.launch"),
        ("llir", "define ptx_kernel void @ones_kernel", "llvm.store"),
        ("ptx", ".entry ones_kernel", "define"),
    ],
)
def test_emits_each_stage(output, stage, present, absent):
    result = output(f"--emit={stage}")
    assert present in result and absent not in result


@pytest.mark.skipif(toolchain.find_ptxas() is None, reason="needs ptxas")
def test_emits_a_cubin(output):
    assert output("--emit=cubin").startswith("\x7fELF")


def test_a_cubin_needs_ptxas(run, monkeypatch):
    monkeypatch.setattr(toolchain, "find_ptxas", lambda: None)
    status, _, errors = run("--emit=cubin")
    assert status == 1 and "a cubin needs ptxas" in errors


def test_emit_goes_on_from_any_pass(output):
    names, expected = output("--print-pipeline").split(), output("--emit=ptx")
    for count in range(1, len(names) + 1):
        partial = output(*(f"--{name}" for name in names[:count]))
        assert output("--emit=ptx", text=partial) == expected, names[count - 1]


def test_group_of_no_copies_reads_back(output):
    text = """func.func @f() {
      %group = "nvgpu.device_async_create_group"() : () -> !nvgpu.device.async.token
      %next = arith.constant 1 : i32
      return
    }"""
    printed = output(text=text)
    assert "= nvgpu.device_async_create_group" in printed and output(text=printed) == printed


def test_target_comes_from_the_flag_then_the_module_then_the_default(output):
    assert ".target sm_90a" in output("--emit=ptx")
    stated = output("--target=sm_86")
    assert ".target sm_86" in output("--emit=ptx", text=stated)
    assert ".target sm_80" in output("--emit=ptx", "--target=sm_80", text=stated)


@pytest.mark.parametrize(
    ("flag", "mark"), [("--mlir-print-debuginfo", "loc("), ("--mlir-print-op-generic", '"tile.kernel"(')]
)
def test_other_printed_forms_read_back(output, flag, mark):
    printed = output(flag)
    assert mark in printed and mark not in output()
    assert output(text=printed) == output()


def test_timing_lists_each_pass(run):
    status, _, report = run("--cse", "--tile-check-uniformity", "--mlir-timing")
    assert status == 0
    assert [line.split()[-1] for line in report.splitlines() if "%" in line] == [
        "cse",
        "tile-check-uniformity",
    ]


def test_split_parts_are_independent(output):
    assert output("--split-input-file", text=f"{PROGRAM}// -----\n{PROGRAM}").count("func.func @ones") == 2


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("// expected-error @below {{is unknown}}\ntile.nonsense", None),
        ("tile.nonsense\n// expected-error @above {{is unknown}}", None),
        ("// expected-error @+2 {{is unknown}}\n\ntile.nonsense", None),
        ("tile.nonsense // expected-error {{is unknown}}", None),
        ("tile.nonsense", "<stdin>:1: error: unexpected error"),
        ("tile.nonsense // expected-error {{other words}}", "was not produced"),
        ("// expected-error {{is unknown}}\ntile.nonsense", "was not produced"),
        ("// expected-error {{anything}}", "was not produced"),
    ],
)
def test_verifies_diagnostics(run, text, complaint):
    status, _, errors = run("--verify-diagnostics", text=text)
    assert (status == 1 and complaint in errors) if complaint else (status, errors) == (0, "")


@pytest.mark.parametrize(
    "flag", ["--tile-nonsense", "--pass-pipeline=builtin.module(nonsense)", "--target=sm_1", "--emit=wasm"]
)
def test_bad_flag(run, flag):
    status, out, errors = run(flag)
    assert (status, out) == (2, "") and "tile-opt: error:" in errors


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROGRAM[:-3], "error: expected"),
        (PROGRAM.replace("threads = 64", "threads = 0"), "<stdin>:6: error: "),
        ('module attributes {tile.target = "sm_1"} {}', "there is no target 'sm_1'"),
        ('module attributes {tile.last_pass = "nonsense"} {}', "tile.last_pass names no pass"),
        ("module attributes {tile.last_pass = [1]} {}", "tile.last_pass"),
    ],
)
def test_bad_input_is_one_error_and_leaves_the_output_file_alone(run, tmp_path, text, message):
    result = tmp_path / "out.ptx"
    result.write_text("old")
    status, _, errors = run("--emit=ptx", "-o", result, text=text)
    assert status == 1 and message in errors and errors.count("error:") == 1
    assert result.read_text() == "old"


def test_files_that_cannot_be_used(run, tmp_path):
    binary = tmp_path / "binary"
    binary.write_bytes(b"\xff\xfe")
    for flags, message in [
        ([tmp_path / "missing.mlir"], "cannot read"),
        ([binary], "cannot read"),
        (["-o", tmp_path / "missing" / "out.mlir"], "cannot write"),
    ]:
        status, _, errors = run(*flags)
        assert status == 1 and message in errors


@pytest.mark.parametrize(
    ("example", "function", "arguments", "target", "instruction"),
    [
        ("gemm", "matmul", (1024, 1024, 1024), "sm_90a", "wgmma.mma_async"),
        (
            "flash_attention",
            "attention",
            (1, 2, 300, 64, True, "float16", 64, 64, 2, 128),
            "sm_80",
            "mma.sync",
        ),
    ],
)
def test_printed_ir_holds_all_that_passes_share(output, example, function, arguments, target, instruction):
    factory = runpy.run_path(str(ROOT / "examples" / f"{example}.py"))[function]
    kernel = tilec.compile(factory.get_tir(*arguments), target=target)
    text = kernel.asm["tile"]
    at_once = output("--emit=ptx", text=text)
    assert instruction in at_once and f".target {target}" in at_once
    assert at_once == kernel.asm["ptx"]

    for name in output("--print-pipeline").split():
        text = output(f"--{name}", "--mlir-print-debuginfo", text=text)
    assert output("--emit=ptx", text=text) == at_once


@pytest.mark.parametrize(
    "respell",
    [lambda text: text.replace("\n", "\r\n"), lambda text: text.replace("  ", "\t"), "\ufeff{}".format],
    ids=["crlf", "tabs", "bom"],
)
def test_reads_text_as_editors_save_it(output, tmp_path, respell):
    text = f"// Größe\n{PROGRAM}// ----- \n{PROGRAM}"
    (tmp_path / "a é.mlir").write_bytes(respell(text).encode())
    expected = output("--split-input-file", text=text)
    assert expected.count("tile.fill") == 2
    assert output("--split-input-file", tmp_path / "a é.mlir") == expected
    assert output("--split-input-file", text=respell(text)) == expected


@pytest.mark.parametrize(
    ("attribute", "message"),
    [("[" * 100_000, "limit of 512 brackets"), (r'"\\\FF"', "not UTF-8"), ("array<index: 1>", "use i64")],
    ids=["deep", "bytes", "index"],
)
def test_text_that_would_end_the_process_is_refused_at_its_line(run, attribute, message):
    status, _, errors = run(text=PROGRAM.replace("{threads", f"{{note = {attribute}, threads"))
    assert status == 1 and errors.startswith("<stdin>:8: error: ") and message in errors


def test_per_thread_code_must_be_in_a_function(run):
    status, _, errors = run("--emit=ptx", text='llvm.func @kernel()\ntile.print "stray"')
    assert (status, errors) == (1, "<stdin>:2: error: tile.print must be inside a function\n")


def test_a_step_that_turns_out_to_be_zero(run):
    loop = "scf.for %i = %c1 to %c64 step %bx : i32 {\ntile.barrier\n}\ntile.fill"
    status, _, errors = run("--emit=gpu", text=PROGRAM.replace("tile.fill", loop))
    assert (status, errors) == (1, "<stdin>:7: error: the step of this loop is never positive\n")


def test_what_one_thread_does_is_refused_where_any_might_come(run):
    text = """func.func @main(%n: i32) {
      tile.kernel [%bx] in [%n] {
        %a = tile.alloc "a" : memref<128x128xf16, #tile.scope<shared>>
        %c = tile.alloc "c" : memref<128x128xf32, #tile.scope<tmem>>
        tile.gemm %a, %a into %c : memref<128x128xf16, #tile.scope<shared>>,
          memref<128x128xf16, #tile.scope<shared>>, memref<128x128xf32, #tile.scope<tmem>>
        %count = arith.constant 4096 : i32
        tile.parallel [%i] in [%count] {
          tile.await <tmem> pending 0
        }
      } {threads = 128}
      return
    }"""
    status, _, errors = run("--target=sm_100a", "--emit=ptx", text=text)
    assert status == 1 and errors.startswith("<stdin>:9: error: one thread runs this")
