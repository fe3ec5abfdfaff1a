"""Compares random kernels with NumPy: in the reference interpreter, the sanitised simulator and a GPU if any.

A seed and a target give one program, and seeds take the targets in turn. A program that fails is shrunk, and
saved as a script.
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tools.fuzz.campaign import Campaign
from tools.fuzz.checking import Trial
from tools.fuzz.generator import generate, generate_scalars

import tilec
from tilec.runtime.target import current_gpu
from tilec.targets import NAMES


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tools.fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    option = parser.add_argument
    option("--seed", type=int, default=0, help="the first seed (default: 0)")
    option("--count", type=int, default=100, help="how many programs (default: 100)")
    option("--seconds", type=float, default=float("inf"), help="start no program after this long")
    option("--jobs", type=int, default=1, help="how many processes (default: 1)")
    option("--target", action="append", choices=NAMES, help="one of the targets to take (default: all)")
    option("--assemble", action="store_true", help="also take each program through LLVM and the assembler")
    option("--limit", type=float, default=60, help="the seconds after which a stage has hung (default: 60)")
    option("--shrink", type=float, default=60, help="the seconds for shrinking a failure (default: 60)")
    option("--out", type=Path, default=Path("build/fuzz"), help="where scripts go (default: build/fuzz)")
    option("--print", action="store_true", help="only print the programs")
    option("--gpu", action="store_true", help="take only the targets that the GPU runs")
    option = parser.add_mutually_exclusive_group().add_argument
    option("--nans", action="store_true", help="put NaNs in and around the tensors")
    option("--scalars", action="store_true", help="write only scalar arithmetic, on extreme operands")
    arguments = parser.parse_args()
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    gpu = current_gpu()
    runnable = [name for name in NAMES if gpu and gpu.runs(name)]
    targets = [name for name in arguments.target or NAMES if name in runnable or not arguments.gpu]
    if not targets:
        parser.error("--gpu needs a GPU that runs one of the targets")
    start = time.monotonic()

    def trials() -> Iterator[tuple[int, Trial]]:
        for seed in range(arguments.seed, arguments.seed + arguments.count):
            if time.monotonic() - start > arguments.seconds:
                return
            target = targets[seed % len(targets)]
            program = generate_scalars(seed) if arguments.scalars else generate(seed, target)
            program = program.with_nans() if arguments.nans else program
            yield seed, Trial(program, target, arguments.assemble, target in runnable)

    if arguments.print:
        for seed, trial in trials():
            print(f"# Seed {seed}, for {trial.target}\n{trial.program.source}")
        return 0
    tilec.disable_cache()
    campaign = Campaign(arguments.out, arguments.limit, arguments.shrink)
    campaign.run(trials(), arguments.jobs)
    print(f"{campaign.summary()}, in {time.monotonic() - start:.0f} s")
    return 1 if campaign.failures else 0


if __name__ == "__main__":
    sys.exit(main())
