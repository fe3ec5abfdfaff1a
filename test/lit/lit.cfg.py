"""Runs the RUN lines of every .mlir file here, with tile-opt and LLVM's test tools on the path."""

import os
import sys
from pathlib import Path

import lit.formats

source = Path(__file__).resolve().parent
mlir_dir = Path(os.environ.get("MLIR_DIR", "/usr/lib/llvm-22/lib/cmake/mlir"))

config.name = "tilec"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(source)
config.test_exec_root = str(source.parent.parent / "build" / "lit")

tool_dirs = [Path(sys.executable).parent, mlir_dir.parents[2] / "bin"]
config.environment["PATH"] = os.pathsep.join([*map(str, tool_dirs), config.environment["PATH"]])
config.environment["TILELANG_DISABLE_CACHE"] = "1"
config.environment["PYTHONPATH"] = str(source.parents[1] / "python")

# lit does not quote the paths that it substitutes, and a checkout's may have spaces.
config.substitutions.extend((name, f'"{name}"') for name in ("%s", "%t"))
