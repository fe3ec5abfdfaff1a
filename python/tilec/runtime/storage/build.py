"""Tells one build of the compiler from another.

Like Python with its own bytecode, it knows a file by its size and its time of modification.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from tilec.targets.nvidia import toolchain

PACKAGE = Path(__file__).parents[2]


def package_stamp() -> str:
    """Covers the Python sources and the native modules."""
    return hashlib.sha256(repr(sorted(_files(str(PACKAGE), ""))).encode()).hexdigest()


def toolkit_stamp() -> str:
    """Covers the ptxas and the libdevice that a compilation would use now."""
    stats = (path and path.stat() for path in (toolchain.find_ptxas(), toolchain.find_libdevice()))
    return repr([stat and (stat.st_size, stat.st_mtime_ns) for stat in stats])


def _files(folder: str, prefix: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".so")):
                stat = entry.stat()
                yield prefix + entry.name, stat.st_size, stat.st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _files(entry.path, f"{prefix}{entry.name}/")
