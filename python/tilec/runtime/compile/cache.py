"""Shares compiled variants between the kernels of one process, and through the disk between processes."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from tilec import compiler
from tilec.compiler.lowered import Record
from tilec.environment import is_set
from tilec.errors import TilecError
from tilec.ir.host import Signature
from tilec.runtime.compile.variant import Variant
from tilec.runtime.log import logger
from tilec.runtime.storage.disk import DiskCache

_DEFAULT_SIZE_MB = 1024

#: The record of each step of a compilation, by the step's inputs. In this form it moves between processes.
Steps = dict[Sequence[str | bytes], Record]

_variants: weakref.WeakValueDictionary[Hashable, Variant] = weakref.WeakValueDictionary()
_is_enabled = True


def enable_cache() -> None:
    global _is_enabled
    _is_enabled = True


def disable_cache() -> None:
    """Makes each new kernel compile for itself and keep off the disk, as TILELANG_DISABLE_CACHE=1 does."""
    global _is_enabled
    _is_enabled = False


def is_cache_enabled() -> bool:
    return _is_enabled and not is_set("TILELANG_DISABLE_CACHE")


def cache_folder() -> Path:
    """Where the disk cache is. The folder need not exist."""
    if folder := os.environ.get("TILEC_CACHE_DIR"):
        return Path(os.path.abspath(os.path.expanduser(folder)))
    parent = os.environ.get("TILELANG_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.abspath(os.path.expanduser(parent)), "tilec")


def get_signature(text: str) -> Signature:
    from tilec.ir.context import parse  # A kernel that is loaded from a file does without these.
    from tilec.ir.host.reading import read_signature

    return read_signature(parse(text))


def get_variant(
    text: str,
    signature: Signature,
    target: str,
    options: compiler.Options,
    assumptions: compiler.Assumptions,
    steps: Steps | None = None,
) -> Variant:
    """The key is everything that the compiler is given. `steps` supplies those it has, and gains the rest."""
    key = text, target, options, assumptions
    variant = _variants.get(key) if is_cache_enabled() and steps is None else None
    if variant is not None:
        return variant
    disk = DiskCache(cache_folder(), _size_limit_bytes()) if is_cache_enabled() else None

    def fetch(inputs: Sequence[str | bytes], step: Callable[[], Record]) -> Record:
        def announced() -> Record:
            message = "tilec: compiling %s for %s, with %s: %s"
            logger.info(message, signature.name, target, assumptions, inputs[0])
            return step()

        if steps is not None and inputs in steps:
            return steps[inputs]
        record = disk.fetch(inputs, announced) if disk and is_cache_enabled() else announced()
        if steps is not None:
            steps[inputs] = dict(record)
        return record

    lowered = compiler.lower(text, target, options, assumptions, fetch)
    variant = _variants[key] = Variant(signature, target, assumptions, lowered)
    return variant


def _size_limit_bytes() -> int:
    text = os.environ.get("TILEC_CACHE_SIZE_MB") or _DEFAULT_SIZE_MB
    try:
        size = float(text)
    except ValueError:
        size = math.nan
    if not 0 <= size < math.inf:
        raise TilecError(f"TILEC_CACHE_SIZE_MB must be a number of megabytes, but is {text!r}")
    return int(size * 2**20)
