"""`T.CUDASourceCodeKernel`: a whole kernel in CUDA, run as a kernel whose one statement calls it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from tilec.frontend.expressions.values import as_dtype
from tilec.frontend.source import error
from tilec.frontend.tracing.signature import Address, Argument
from tilec.frontend.tracing.tracer import current
from tilec.language.core.sources import add_source, sources
from tilec.language.core.threads import Kernel
from tilec.language.extern import cpp

__all__ = ["CUDASourceCodeKernel"]

_ONLY_FOR_KERNELS = re.compile(
    r"\b(?:__launch_bounds__|__cluster_dims__|__maxnreg__)\s*\((?:[^()]|\([^()]*\))*\)|\b__grid_constant__\b"
)
_ENTRY = re.compile(r"\b__global__\b[^(){};]*?(\w+)\s*\(([^()]*)\)")


def CUDASourceCodeKernel(
    *blocks: Any,
    threads: Any = None,
    source_code_or_path: str | os.PathLike[str],
    entry_name: str = "main_kernel",
    cluster_dims: Any = None,
    prelude: str | None = None,
) -> None:
    """Launches the `__global__` function `entry_name`, or the only one, of a source or a file.

    Each of its parameters gets the program's of the same name. If some name is not the program's, they get
    the program's tensors in alphabetical order, as in TileLang.
    """
    source = _ONLY_FOR_KERNELS.sub("", _read(source_code_or_path))
    entries = dict(_ENTRY.findall(cpp.without_comments(source)))
    if entry_name not in entries and len(entries) != 1:
        found = ", ".join(f"`{name}`" for name in entries) or "none"
        raise error(f"the source needs a __global__ function `{entry_name}`, but has {found}")
    name = entry_name if entry_name in entries else next(iter(entries))
    wanted = re.findall(r"(\w+)\s*(?:\[\w*\]\s*)?(?:,|$)", entries[name])
    known = current().signature.parameters
    if not set(wanted) <= set(known):
        wanted = sorted(key for key, argument in known.items() if argument.kind != "scalar")

    with Kernel(*blocks, threads=threads, prelude=prelude, cluster_dims=cluster_dims):
        # Another kernel of the program may have the same name.
        unique = f"{name}_{len(sources())}"
        source = re.sub(rf"\b{name}\b", unique, source)
        add_source(re.sub(r"\b__global__\b", "__device__ __forceinline__", source), "the source")
        cpp.call(None, f"tilec::Entry<{unique}>::run", [_value_of(known[each]) for each in wanted])


def _read(source_or_path: Any) -> str:
    if not isinstance(source_or_path, (str, os.PathLike)):
        raise error(f"`source_code_or_path` must be CUDA source or a file's path, but is {source_or_path!r}")
    text = os.fspath(source_or_path)
    if "__global__" in text:
        return str(text)
    try:
        return Path(text).expanduser().read_text(encoding="utf-8")
    except (OSError, UnicodeError) as problem:
        raise error(f"`source_code_or_path` has no __global__ function, and as a path: {problem}") from None


def _value_of(argument: Argument) -> Any:
    if argument.buffer is not None:
        return argument.buffer
    if argument.kind == "pointer":
        return Address(argument)
    return current().result(argument.value, as_dtype(argument.type))
