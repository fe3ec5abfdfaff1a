"""Measures how compile time grows when a kernel has ten times the statements. It needs no GPU."""

from __future__ import annotations

import json
import os
import resource
import statistics
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from options import Options
from report import Report
from scaling_programs import KINDS

import tilec

_FACTOR = 10


def scaling(options: Options) -> Report:
    target = os.environ.get("TILEC_TARGET", "sm_90a")
    report = Report(
        f"Compiles for {target}: seconds of processor time and peak megabytes, in the middle round"
    )
    environment = {**os.environ, "TILEC_TARGET": target, "TILELANG_DISABLE_CACHE": "1"}
    for kind, (usual_steps, _) in KINDS.items():
        steps = usual_steps * options.length
        try:
            rounds = [_side_by_side(kind, steps, environment) for _ in range(options.rounds)]
        except subprocess.CalledProcessError as error:
            report.failures[kind] = str(error)
            continue
        rounds.sort(key=lambda figures: figures["time ratio"])
        report.rows.append({"kind": kind, "steps": steps, **rounds[len(rounds) // 2]})
    for ratio in ("time ratio", "memory ratio"):
        report.summary[f"highest {ratio}"] = max((row[ratio] for row in report.rows), default=None)
    return report


def _side_by_side(kind: str, steps: int, environment: Mapping[str, str]) -> dict[str, float]:
    """Compiles the long kernel once, and on the same core the short one for as long as that takes.

    A shared machine's speed can swing twofold from one second to the next. Here both meet its swings.
    """
    core = min(os.sched_getaffinity(0))

    def start(steps: int) -> subprocess.Popen[bytes]:
        command = [sys.executable, __file__, kind, str(steps)]
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
        os.sched_setaffinity(process.pid, {core})
        return process

    with start(_FACTOR * steps) as long:
        short = [_figures_of(start(steps))]
        while long.poll() is None:
            short.append(_figures_of(start(steps)))
        long_seconds, long_megabytes = _figures_of(long)
    seconds, megabytes = map(statistics.mean, zip(*short, strict=True))
    times = {"seconds": seconds, "long": long_seconds, "time ratio": long_seconds / seconds}
    return {**times, "MB": megabytes, "long MB": long_megabytes, "memory ratio": long_megabytes / megabytes}


def _figures_of(process: subprocess.Popen[bytes]) -> list[float]:
    output, _ = process.communicate()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return json.loads(output)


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
    try:
        print(json.dumps(_measure(sys.argv[1], int(sys.argv[2]))))
    except tilec.CompileError as refusal:
        sys.exit(str(refusal))
