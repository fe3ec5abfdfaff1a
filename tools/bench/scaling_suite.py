"""What ten times the statements cost, from tracing to the binary. It needs no GPU."""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

from options import Options
from report import Report
from scaling_programs import KINDS

import tilec

_FACTOR = 10


def scaling(options: Options) -> Report:
    target = os.environ.get("TILEC_TARGET", "sm_90a")
    report = Report(f"Compiles for {target}: least seconds of processor time, and peak megabytes")
    environment = {**os.environ, "TILEC_TARGET": target, "TILELANG_DISABLE_CACHE": "1"}

    def measure(kind: str, steps: int) -> list[float]:
        command = [sys.executable, __file__, kind, str(steps)]
        runs = [json.loads(subprocess.check_output(command, env=environment)) for _ in range(options.rounds)]
        return [min(figures) for figures in zip(*runs, strict=True)]

    for kind, (steps, _) in KINDS.items():
        (seconds, megabytes), (long_seconds, long_megabytes) = (
            measure(kind, n * steps) for n in (1, _FACTOR)
        )
        times = {"seconds": seconds, "long": long_seconds, "time ratio": long_seconds / seconds}
        sizes = {"MB": megabytes, "long MB": long_megabytes, "memory ratio": long_megabytes / megabytes}
        report.rows.append({"kind": kind, "steps": steps, **times, **sizes})
    return report


def _measure(kind: str, steps: int) -> tuple[float, float]:
    """The time includes the assembler's, and not that of loading the compiler."""

    def seconds_after(steps: int) -> float:
        kernels = tilec.compile(KINDS[kind][1](steps)).variant.lowered.kernels
        if not all(each.binary for each in kernels.values()):
            sys.exit("there is no assembler to time")
        return sum(os.times()[:4])

    start = seconds_after(1)
    seconds = seconds_after(steps) - start
    # Our own `ru_maxrss` would include the process that started us.
    own = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return seconds, max(int(own), resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss) / 1024


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]))))
