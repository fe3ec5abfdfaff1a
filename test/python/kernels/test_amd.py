"""What is particular to AMD's targets. The other files run on them too, with `--target`."""

import csv
import functools
import os
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import Runner, count, remarks
from programs import check_matmul, matmul

import tilec
import tilec.language as T
from tilec.compiler import driver
from tilec.ir.context import parse, to_text
from tilec.plan import Allocation
from tilec.sim import Simulator
from tilec.targets.amd.chips import CHIPS, WAVE
from tilec.targets.amd.fragments import Tiling
from tilec.targets.amd.lowering import to_llvm

#: A folder of `<cdna2|cdna3>_<mnemonic>.csv`, with the columns matrix, lane, element, row and col.
TABLES = Path(os.environ.get("TILEC_MFMA_TABLES", "no tables"))
FNUZ, OCP = ("float8_e4m3fnuz", "float8_e5m2fnuz"), ("float8_e4m3fn", "float8_e5m2")


@pytest.fixture
def gfx942():
    return Runner("gfx942", "cpu")


@pytest.mark.skipif(not TABLES.is_dir(), reason="TILEC_MFMA_TABLES names no folder of AMD's tables")
@pytest.mark.parametrize("table", sorted(path.stem for path in TABLES.glob("*.csv")))
def test_layouts_equal_amds_tables(table):
    size, k = map(int, re.search(r"_(\d+)x\d+x(\d+)", table).groups())
    inputs = k * size // WAVE
    tiling = Tiling((size, size, k), 1, 1, size, inputs, k_run=inputs, c_run=4)
    with open(TABLES / f"{table}.csv") as file:
        records = list(csv.DictReader(file))
    # The instruction computes the transposed product.
    for matrix, layout in {"A": tiling.b(), "B": tiling.a(), "D": tiling.accumulator()}.items():
        keys = ("lane", "element", "col", "row")
        rows = sorted([int(each[key]) for key in keys] for each in records if each["matrix"] == matrix)
        np.testing.assert_array_equal(np.stack(layout.table(), -1), np.reshape(rows, (WAVE, -1, 4))[..., 2:])


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", FNUZ[0], OCP[1]])
@pytest.mark.parametrize("size", [16, 32])
def test_every_type_has_both_shapes(chip, dtype, size):
    tile, is_transposed = (size, 2 * size, 64), size == 32
    kernel = check_matmul(
        Runner(chip, "cpu"), 40, 70, 80, dtype, tile=tile, threads=64, transpose_b=is_transposed
    )
    assert count(kernel, f"amdgpu.mfma {16 if dtype == 'float64' else size}x")


@pytest.mark.parametrize(
    ("chip", "dtypes", "is_native"),
    [
        ("gfx942", FNUZ, True),
        ("gfx942", OCP, False),
        ("gfx942", (FNUZ[0], OCP[0]), False),
        ("gfx950", OCP, True),
        ("gfx950", FNUZ, False),
        ("gfx90a", FNUZ, False),
        ("sm_90a", FNUZ, False),
    ],
)
def test_the_encoding_that_a_chip_lacks_is_widened(chip, dtypes, is_native):
    kernel = check_matmul(Runner(chip, "cpu"), 64, 64, 64, dtypes[0], b_dtype=dtypes[1])
    assert ("is widened exactly to f16" in remarks(kernel)) != is_native
    assert ("_bf8_fp8" in kernel.get_kernel_source()) == is_native


def test_fast_math_allows_xf32():
    program, _ = matmul(64, 64, 64, "float32")
    a, b, c = torch.randn(3, 64, 64)
    fast = {tilec.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    assert "xf32" in Runner("gfx942", "cpu")(program, a, b, c, pass_configs=fast).asm["amdgcn"]
    # A `float16` has as many digits.
    torch.testing.assert_close(c, (a * 1024).half().float() @ (b * 1024).half().float().T / 1024**2)
    assert "xf32" not in tilec.compile(program, target="gfx942").asm["amdgcn"]


def check_main_loop(kernel):
    """No 16-byte load is awaited before an MFMA that follows it has been issued."""
    text = kernel.asm["amdgcn"]
    loops = re.finditer(r"^(\.LBB\w+):(?=(.*?^\s*s_c?branch\w* \1\b))", text, re.DOTALL | re.MULTILINE)
    loop = max((match[2] for match in loops), key=lambda each: each.count("v_mfma"))
    events = "".join(each[0] for each in re.findall(r"load_dwordx4|mfma|vmcnt\(0\)", loop))
    assert "lm" in events and "lv" not in events and not events.endswith("l"), events
    assert "local memory: 0 bytes; spills: 0 bytes" in kernel.explain()


@pytest.mark.parametrize(("dtype", "block_k"), [("float16", 64), (FNUZ[0], 128)])
@pytest.mark.parametrize("block_m", [128, 256])
def test_gemm_loads_ahead_without_bank_conflicts(gfx942, dtype, block_k, block_m):
    tile = (block_m, 128, block_k)
    kernel = check_matmul(gfx942, block_m, 128, 3 * block_k, dtype, tile=tile, threads=2 * block_m)
    assert [each.total() for each in kernel.variant.simulator.bank_conflicts.values()] == [0]
    program, _ = matmul(4096, 4096, 4096, dtype, tile=tile, threads=2 * block_m)
    check_main_loop(tilec.compile(program, target="gfx942"))


def test_attention_loads_ahead_and_keeps_its_weights_in_registers(monkeypatch):
    monkeypatch.setenv("TILEC_TARGET", "gfx942")
    attention = runpy.run_path(str(Path(__file__).parents[3] / "examples/flash_attention.py"))["attention"]
    kernel = attention(1, 1, 512, 128, False, block_n=64)
    check_main_loop(kernel)
    assert "shared memory" not in remarks(kernel)
    q, k, v = torch.randn(3, 1, 1, 512, 128, dtype=torch.float16)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    torch.testing.assert_close(kernel(q, k, v), expected.half(), rtol=1e-2, atol=2e-3)


def test_failed_assertion_stops_the_kernel(gfx942):
    @T.prim_func
    def program(X: T.Tensor((1,))):
        with T.Kernel(1, threads=64):
            T.device_assert(X[0] > 0, "positive")

    assert "s_trap" in gfx942(program, torch.ones(1)).asm["amdgcn"]
    with pytest.raises(tilec.SimulationError, match="positive"):
        gfx942(program, torch.zeros(1))


@pytest.mark.parametrize("blocks", [1, 65])
def test_the_log_holds_what_the_simulator_prints(capfd, blocks):
    """The code that writes the log is simulated here. With 65 blocks it has to stop at the log's end."""
    threads = 2 if blocks == 1 else 1024

    @T.prim_func
    def program(x: T.float32):
        with T.Kernel(blocks, threads=threads):
            tx = T.get_thread_binding()
            T.print(x * tx, msg="100% of")
            if blocks == 1:
                T.print(T.uint32(tx - 1))
                T.print(T.int64(tx) - 2**40)
                T.print(-tx, msg="negative")

    kernel = tilec.compile(program, target="gfx942")
    kernel(1.5)
    expected, (site,) = capfd.readouterr().out.splitlines(), kernel.variant.host.sites
    assert expected[1] == "block (0) thread 1: 100% of 1.5"

    log, module = kernel.variant.lowered.kernels[site.kernel].print_log, parse(kernel.asm["gpu"])
    driver.run_pass(module, next(each for each in to_llvm.PIPELINE if each.name == "amd-lower-prints"))
    words = np.zeros(log.words, np.int64)
    memory = [Allocation("log", words.ctypes.data, words.nbytes)]
    Simulator(to_text(module)).launch(site.kernel, [blocks], threads, 0, [1.5, words.ctypes.data], memory)
    assert words[0] == len(expected) and capfd.readouterr().out == ""
    log.show(words[1 : 1 + len(expected) * log.record_words])
    assert capfd.readouterr().out.splitlines() == expected[: log.capacity]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8", FNUZ[0]])
@pytest.mark.parametrize("k_pack", [1, 2])
def test_operands_are_read_as_a_k_pack_of_2_asks(gfx942, monkeypatch, dtype, k_pack):
    """Each read of LDS takes 16 bytes, and serves two MFMAs."""
    monkeypatch.setattr(T, "gemm", functools.partial(T.gemm, k_pack=k_pack))
    text = check_matmul(gfx942, 32, 32, 64, dtype, tile=(32, 32, 64), threads=64).asm["amdgcn"]
    reads = re.findall(r"ds_read\w+", text)
    assert set(reads) == {"ds_read_b128"} and len(reads) == text.count("v_mfma")


def test_linking_leaves_nvidias_code_as_it_was():
    """lld resets LLVM's flags, one of which makes pointers to shared memory short."""
    program, _ = matmul(64, 64, 64)
    tile = tilec.compile(program, target="gfx942").asm["tile"]
    assert tilec.compiler.lower(tile, "gfx942").asm["hsaco"].startswith(b"\x7fELF")
    assert "p3:32:32" in tilec.compiler.lower(tile, "sm_80").asm["llir"]


@pytest.mark.parametrize("each, waves", [(64, None), (512, "4,8")])
def test_a_kernel_that_must_spill_gets_fewer_registers(gfx942, each, waves):
    """With all of them, LLVM takes ten times as long to allocate."""
    size = each * WAVE

    @T.prim_func
    def lessen(X: T.Tensor((size,), "float32"), Y: T.Tensor((size,), "float32")):
        with T.Kernel(1, threads=WAVE):
            x, top = T.alloc_fragment((size,), "float32"), T.alloc_fragment((1,), "float32")
            T.copy(X, x)
            T.reduce_max(x, top, dim=0)
            for i in T.Parallel(size):
                Y[i] = x[i] - top[0]

    kernel = tilec.compile(lessen, out_idx=[1], target="gfx942")
    hint = re.search(r'"amdgpu-waves-per-eu"="(.*?)"', kernel.asm["llir"])
    assert (hint and hint[1]) == waves
    x = np.random.default_rng(0).standard_normal(size).astype(np.float32)
    np.testing.assert_array_equal(kernel(x), x - x.max())
