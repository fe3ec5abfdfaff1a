"""Counts the instructions in gfx942's main loops, beside Triton's. It needs no GPU, and times nothing."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import example
from options import Options
from report import Report

import tilec

#: The extent of M, N and K, the dtype, the tile and the threads. No tile divides 4000.
GEMMS = [
    (size, dtype, (block_m, 128, block_k), 2 * block_m)
    for size in (4096, 4000)
    for dtype, block_k in (("float16", 64), ("float8_e4m3fnuz", 128))
    for block_m in (128, 256)
]


def amd_loops(options: Options) -> Report:
    report = Report("Main loops of GEMMs for gfx942")
    python, script = (
        os.environ.get("TRITON_PYTHON", sys.executable),
        Path(__file__).with_name("amd_triton.py"),
    )
    for size, dtype, tile, threads in GEMMS:
        program = example.load("fnuz_gemm", "matmul")(size, size, size, dtype, *tile, threads)
        ours = _figures(tilec.compile(program, target="gfx942").asm["amdgcn"])
        text = subprocess.check_output([python, script, dtype, *map(str, (size, *tile, threads))], text=True)
        theirs, case = _figures(text), f"{size} cubed, {dtype} {'x'.join(map(str, tile))}"
        report.rows.append({"kernel": case, "compiler": "tilec", **ours})
        report.rows.append({"kernel": case, "compiler": text.splitlines()[0].removeprefix("; "), **theirs})
        report.summary[f"{case}, instructions per MFMA over Triton's"] = ours["per MFMA"] / theirs["per MFMA"]
    return report


def _figures(assembly: str) -> dict[str, Any]:
    loops = re.finditer(r"^(\.LBB\w+):(?=(.*?^\s*s_c?branch\w* \1\b))", assembly, re.DOTALL | re.MULTILINE)
    loop = max((match[2] for match in loops), key=lambda text: text.count("v_mfma"))
    names = re.findall(r"^\s+([a-z]\w+)", loop, re.MULTILINE)
    products = [name for name in names if name.startswith("v_mfma")]

    def metadata(key: str) -> int:
        return int(re.findall(rf"\.{key}: +(\d+)", assembly)[0])

    return {
        "instructions": len(names),
        "MFMAs": len(products),
        "shape": re.findall(r"\d+x\d+x\d+", products[0])[0],
        "per MFMA": len(names) / len(products),
        "16-byte loads": sum(name.endswith("load_dwordx4") for name in names),
        "registers": metadata("vgpr_count"),
        "scratch bytes": metadata("private_segment_fixed_size"),
    }
