"""Runs code that imports `tilelang` on tilec, unmodified.

    python -m tilec.compat --install      # for the whole environment
    python -m tilec.compat script.py      # or for one process

Or call `install()` before the first `import tilelang`. `modules` says where each of TileLang's modules gets
its names, and `importer` builds them. This is the top layer, so it may import any package that users can.
"""

from __future__ import annotations

import sys

from tilec.compat import importer
from tilec.errors import TilecError

__all__ = ["install"]


def install() -> None:
    """Makes `tilelang`, and the little of `tvm` that kernels use, import from tilec in this process."""
    if "tilelang" in sys.modules and not importer.is_installed():
        raise TilecError("TileLang is already imported; call tilec.compat.install() before importing it")
    importer.add_importer()
