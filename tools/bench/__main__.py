"""Checks tilec's results, then times it beside its peers. Prints a table as each suite ends.

gemm                bf16, against cuBLAS
gemm-small          the same with 16, 128 and 1000 rows
gemm-uneven         the same with 48 to 8192 rows that leave SMs idle, and one long sum
gemm-fp8            fast and promoted accumulation, against cuBLAS
gemm-block-scaled   against cuBLAS without block scales
w4a16               against cuBLAS in fp16
gemm-gathered       bf16 with A's rows taken through a table, against dense cuBLAS
paged               paged decoding in four spellings, against a device copy
attention           against cuDNN
attention-backward  against cuDNN
mla                 against TileLang's example, if there is --tilelang
scheduler           a grouped GEMM and ragged attention, with and without the dynamic scheduler
ping-pong           a plain GEMM with several epilogues, with and without ping-pong between tiles
tilelang            TileLang's examples under both compilers; needs --tilelang
tilelang-explicit   the same for those with their own warp roles and instructions
tilelang-extended   the same for those that call C++ or have sparse gemms
corpus              three production libraries' own tests and kernels, against TileLang; needs --corpus
thread-level        a GEMM written in ldmatrix and mma.sync, against T.gemm with the same tiles
bandwidth           RMSNorm and softmax, against PyTorch and a device copy
roofline            29 plain memory-bound programs, against a device copy and torch.compile
launch              the host's time for one call, against PyTorch, and TileLang if it is installed
autotune            64 configurations of the GEMM example, cold and then from their record
compile             cold compiles of the GEMM and attention examples, by stage; needs no GPU
scaling             what ten times the statements cost to compile; needs no GPU
amd                 gfx942's main loops, against the Triton in $TRITON_PYTHON or this Python; needs no GPU
"""

from __future__ import annotations

import argparse
import dataclasses
import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import attention_suites
import irregular_suites
import matmul_suites
import small_suites
import tilelang_suite
import torch
from amd_suite import amd_loops
from autotune_suite import autotune
from checks import WrongResult
from compile_suite import compile_time
from corpus_libraries import LIBRARIES
from corpus_suite import corpus
from launch_suite import launch
from options import Corpus, Options
from ping_pong_suite import ping_pong
from roofline_suite import roofline
from scaling_suite import scaling
from scheduler_suite import scheduler
from thread_suite import thread_level

import tilec

GPU_SUITES = {
    "gemm": matmul_suites.gemm,
    "gemm-small": matmul_suites.gemm_small,
    "gemm-uneven": matmul_suites.gemm_uneven,
    "gemm-fp8": matmul_suites.gemm_fp8,
    "gemm-block-scaled": matmul_suites.gemm_block_scaled,
    "w4a16": matmul_suites.w4a16,
    "gemm-gathered": irregular_suites.gemm_gathered,
    "paged": irregular_suites.paged,
    "attention": attention_suites.attention,
    "attention-backward": attention_suites.attention_backward,
    "mla": attention_suites.mla,
    "scheduler": scheduler,
    "ping-pong": ping_pong,
    "tilelang": tilelang_suite.tilelang,
    "tilelang-explicit": tilelang_suite.tilelang_explicit,
    "tilelang-extended": tilelang_suite.tilelang_extended,
    "corpus": corpus,
    "thread-level": thread_level,
    "bandwidth": small_suites.bandwidth,
    "roofline": roofline,
    "launch": launch,
    "autotune": autotune,
}
SUITES = {**GPU_SUITES, "compile": compile_time, "scaling": scaling, "amd": amd_loops}


def main() -> int:
    parser = argparse.ArgumentParser(
        "tools/bench", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="+", choices=SUITES, metavar="SUITE")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each contender (default: 5)")
    parser.add_argument(
        "--length", type=int, default=1, help="multiplies the steps in `scaling` (default: 1)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures there")
    parser.add_argument(
        "--tilelang", type=Path, metavar="EXAMPLES", help="the examples/ of a TileLang checkout"
    )
    parser.add_argument(
        "--no-torch-compile", action="store_true", help="leave it out of `roofline`, which saves minutes"
    )
    group = parser.add_argument_group("corpus")
    group.add_argument(
        "--corpus", type=Path, metavar="CHECKOUTS", help="the folder of the libraries' checkouts"
    )
    group.add_argument("--sample", type=int, default=1, help="sample N has other tests, N times as many")
    group.add_argument("--untimed", action="store_true", help="only run the tests")
    group.add_argument("--resume", action="store_true", help="keep the last run's passes")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.length, arguments.sample) < 1:
        parser.error("--rounds, --length and --sample must be at least 1")
    checkouts = arguments.corpus
    if "corpus" in arguments.suites and not (
        checkouts and any((checkouts / name).is_dir() for name in LIBRARIES)
    ):
        wanted = ", ".join(f"{each.repository} at {each.commit}" for each in LIBRARIES.values())
        parser.error(f"the corpus suite needs --corpus, a folder with checkouts of {wanted}")
    if any(name.startswith("tilelang") for name in arguments.suites) and arguments.tilelang is None:
        parser.error("the tilelang suites need --tilelang")
    if arguments.tilelang and not (arguments.tilelang / "gemm").is_dir():
        parser.error(f"{arguments.tilelang} is not the examples/ of a TileLang checkout")
    if arguments.tilelang and importlib.util.find_spec("tilelang") is None:
        parser.error("--tilelang needs TileLang installed")
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    if gpu is None and (needy := [name for name in arguments.suites if name in GPU_SUITES]):
        parser.error(f"PyTorch sees no GPU, which is needed for: {', '.join(needy)}")

    print(f"{gpu or 'No GPU'}, PyTorch {torch.__version__}")
    options = Options(
        arguments.rounds,
        arguments.tilelang,
        arguments.length,
        checkouts and Corpus(checkouts, arguments.sample, not arguments.untimed, arguments.resume),
        not arguments.no_torch_compile,
    )
    reports, failures = {}, {}
    for name in arguments.suites:
        try:
            reports[name] = SUITES[name](options)
            print(f"\n{reports[name]}", flush=True)
        except (WrongResult, tilec.TilecError, subprocess.CalledProcessError) as error:
            failures[name] = str(error)
            print(f"\n{name} FAILED: {error}", flush=True)

    if arguments.json:
        suites = {name: dataclasses.asdict(report) for name, report in reports.items()}
        versions = {"tilec": tilec.__version__, "torch": torch.__version__}
        record = {"gpu": gpu, "versions": versions, "suites": suites, "failures": failures}
        arguments.json.write_text(json.dumps(record) + "\n")
    return 1 if failures or any(report.failures for report in reports.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
