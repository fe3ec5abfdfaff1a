"""Production TileLang libraries' own tests, unmodified, under both compilers.

Each compiler's run is a folder, with `results.jsonl` and the code of every timed kernel. TileLang's is made
once and then reused. tilec's starts afresh, or with --resume repeats only the tests that have not passed.
"""

from __future__ import annotations

import importlib.util
import itertools
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from corpus_libraries import LIBRARIES, digest
from options import Corpus, Options
from report import Report

#: Each test's last row, by its library and its ID.
Results = dict[tuple[str, str], dict[str, Any]]

#: A kernel counts if either compiler's takes this long. Shorter times are mostly the launch.
_LEAST_US = 10
_TEST_SECONDS = 170
#: pytest's statuses for a run that cannot start, which another try would not change.
_HOPELESS = (2, 4, 5)


def corpus(options: Options) -> Report:
    given = options.corpus
    assert given is not None
    peer = given.folder("tilelang")
    if not (peer / "results.jsonl").exists() and importlib.util.find_spec("tilelang"):
        _run(given, "tilelang")
    if not given.resumes:
        shutil.rmtree(given.folder("tilec"), ignore_errors=True)
    _run(given, "tilec")
    return compare(_read(given.folder("tilec")), _read(peer))


def _read(folder: Path) -> Results:
    file = folder / "results.jsonl"
    rows = map(json.loads, file.read_text().splitlines() if file.exists() else ())
    return {(row["library"], row["test"]): row for row in rows}


def _run(given: Corpus, compiler: str) -> None:
    folder, names = given.folder(compiler), [name for name in LIBRARIES if (given.checkouts / name).is_dir()]
    shutil.rmtree(folder / "claims", ignore_errors=True)
    for part in ("claims", "code"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for (name, test), row in _read(folder).items():
        if row["outcome"] == "passed":
            (folder / "claims" / digest(name + test)).touch()

    def work(name: str) -> None:
        root, done = (given.checkouts / name).resolve(), folder / f"{name}.done"
        job = {
            "compiler": compiler,
            "library": name,
            "folder": str(folder),
            "sample": given.sample,
            "is_timed": given.is_timed,
        }
        path = [Path(__file__).parent, root, root / "src", os.environ.get("PYTHONPATH", "")]
        variables = {
            "CORPUS_JOB": json.dumps(job),
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "OMP_NUM_THREADS": "1",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        command = [
            sys.executable,
            "-m",
            "pytest",
            LIBRARIES[name].tests,
            "-q",
            "--tb=short",
            "-p",
            "corpus_plugin",
        ]
        command += [
            "-p",
            "no:cacheprovider",
            "-p",
            "no:benchmark",
            f"--timeout={_TEST_SECONDS}",
            "--timeout-method=thread",
        ]
        # A fault or a hang ends the process, and the next one goes on with the tests that nobody has claimed.
        while not done.exists():
            claimed = len(os.listdir(folder / "claims"))
            with open(folder / f"{name}.log", "a") as log:
                ended = subprocess.run(command, cwd=root, env=os.environ | variables, stdout=log, stderr=log)
            if ended.returncode in _HOPELESS or len(os.listdir(folder / "claims")) == claimed:
                break

    for name in names:
        (folder / f"{name}.done").unlink(missing_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(work, [name for name in names for _ in range(LIBRARIES[name].most_workers)]))
    for name in names:
        if not (folder / f"{name}.done").exists():
            raise subprocess.CalledProcessError(1, f"pytest for {name}; see {folder / name}.log")


def compare(ours: Results, theirs: Results) -> Report:
    """A test counts if TileLang passes it, or without TileLang's results if it is not skipped."""
    report = Report("Production libraries' kernels, microseconds")
    counted = (
        [key for key, row in theirs.items() if row["outcome"] == "passed"]
        if theirs
        else [key for key, row in ours.items() if row["outcome"] != "skipped"]
    )
    for library, group in itertools.groupby(sorted(counted), lambda key: key[0]):
        keys, times = list(group), dict[str, list[tuple[float, float]]]()
        failed = [key for key in keys if ours.get(key, {}).get("outcome") != "passed"]
        for key in failed:
            row = ours.get(key, {"outcome": "not run"})
            report.failures[f"{library} {key[1]}"] = (row.get("error") or row["outcome"])[:200]
        for key in (key for key in keys if key not in failed and key in theirs):
            for name, pair in _matched(ours[key]["kernels"], theirs[key]["kernels"]):
                times.setdefault(
                    f"{Path(key[1].partition('::')[0]).stem.removeprefix('test_')}:{name}", []
                ).append(pair)
        rows = []
        for name, pairs in times.items():
            own, peer = map(geometric_mean, zip(*pairs, strict=True))
            rows.append(
                {"library": library, "kernel": name, "tilec": own, "TileLang": peer, "ratio": peer / own}
            )
        report.rows += sorted(rows, key=lambda row: row["ratio"])
        report.summary[f"{library}, tests passed"] = f"{len(keys) - len(failed)} of {len(keys)}"
        if rows:
            report.summary[f"{library}, {len(rows)} kernels"] = geometric_mean(row["ratio"] for row in rows)
    return report.with_ratios()


def _matched(
    ours: list[dict[str, Any]], theirs: list[dict[str, Any]]
) -> Iterator[tuple[str, tuple[float, float]]]:
    """The two times of each kernel of one test, which its name and its arguments' shapes identify."""
    waiting = list(theirs)
    for own in ours:
        twins = (
            each
            for each in waiting
            if each["shapes"] == own["shapes"] and own["name"].startswith(each["name"])
        )
        if twin := next(twins, None):
            waiting.remove(twin)
            if max(own["us"], twin["us"]) >= _LEAST_US:
                yield twin["name"], (own["us"], twin["us"])
