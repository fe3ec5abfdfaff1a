"""Tells one build of the compiler from another.

Like Python with its own bytecode, it knows a file by its size and its time of modification.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from tilec.compiler.headers import CALL
from tilec.targets.nvidia import toolchain
from tilec.targets.nvidia.cpp import nvrtc

PACKAGE = Path(__file__).parents[2]


def package_stamp() -> str:
    """Covers the Python sources, the headers and the native modules."""
    return hashlib.sha256(repr(sorted(_files(str(PACKAGE), ""))).encode()).hexdigest()


def toolkit_stamp(step: str | bytes, text: str | bytes = "", *_: object) -> str:
    """Covers the part of NVIDIA's toolkit that a step of a compilation would use now, if it uses one."""
    if step == "passes" and isinstance(text, str) and CALL in text:
        return nvrtc.stamp()
    find = {"emit": toolchain.find_libdevice, "assemble": toolchain.find_ptxas}.get(str(step))
    stat = path.stat() if find and (path := find()) else None
    return repr(stat and (stat.st_size, stat.st_mtime_ns))


def _files(folder: str, prefix: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".h", ".so")):
                stat = entry.stat()
                yield prefix + entry.name, stat.st_size, stat.st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _files(entry.path, f"{prefix}{entry.name}/")
