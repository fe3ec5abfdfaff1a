"""Checks that damaged input gets a diagnostic, and never a crash, a hang, a traceback or an internal error.

mlir     mutates IR and gives it to `tile-opt --emit`
exports  mutates saved kernels, and loads, prints and calls them
"""

from __future__ import annotations

import argparse
import collections
import importlib
import re
import shutil
import sys
import tempfile
from pathlib import Path
from random import Random

from tools.mutate.isolation import run_all


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m tools.mutate", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("kind", choices=["mlir", "exports"])
    parser.add_argument("files", nargs="*", type=Path, help="inputs to start from (default: the project's)")
    parser.add_argument("--seed", type=int, default=0, help="the first; each input has its own (default: 0)")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to put the inputs that fail")
    arguments = parser.parse_intermixed_args()

    trials = importlib.import_module(f"tools.mutate.{arguments.kind}").Trials(arguments.files)
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    counts, faults = collections.Counter[str](), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as folder:

        def path_of(seed: int) -> Path:
            return Path(folder, f"{seed}{trials.suffix}")

        for seed, outcome in run_all(lambda seed: trials.run(Random(seed), path_of(seed)), seeds):
            counts[outcome.kind] += 1
            if outcome.is_fault:
                faults[family := re.sub(r"\d+", "", outcome.detail)[:100]] += 1
                if faults[family] == 1 or outcome.kind in ("crash", "hang"):
                    print(f"seed {seed}: {outcome.kind}: {outcome.detail[:300]}", flush=True)
                if arguments.keep:
                    arguments.keep.mkdir(parents=True, exist_ok=True)
                    shutil.copy(path_of(seed), arguments.keep)
            for path in Path(folder).glob(f"{seed}.*"):
                path.unlink()
    print(f"{len(seeds)} inputs: " + "; ".join(f"{count} {kind}" for kind, count in counts.most_common()))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
