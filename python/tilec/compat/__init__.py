"""Runs code that imports `tilelang` on tilec, unmodified.

    python -m tilec.compat script.py
    python -m tilec.compat -m pytest tests/

Or call `install()` before the first `import tilelang`. `modules` says where each of TileLang's modules gets
its names, and `importer` builds them. This is the top layer, so it may import any package that users can.
"""

from __future__ import annotations

import sys

from tilec.compat.importer import Importer
from tilec.errors import TilecError

__all__ = ["install"]


def install() -> None:
    """Makes `tilelang`, and the little of `tvm` that kernels use, import from tilec in this process."""
    if any(isinstance(finder, Importer) for finder in sys.meta_path):
        return
    if "tilelang" in sys.modules:
        raise TilecError("TileLang is already imported; call tilec.compat.install() before importing it")
    # A TVM that the program has already imported is there for some other purpose.
    sys.meta_path.insert(0, Importer({"tilelang"} if "tvm" in sys.modules else {"tilelang", "tvm"}))
