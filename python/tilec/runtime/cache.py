"""Shares compiled variants between the kernels of one process."""

from __future__ import annotations

import os
import weakref
from collections.abc import Hashable

from tilec.compiler import Options
from tilec.ir.host import Signature
from tilec.runtime.log import logger
from tilec.runtime.variant import Variant

_variants: weakref.WeakValueDictionary[Hashable, Variant] = weakref.WeakValueDictionary()
_is_enabled = True


def enable_cache() -> None:
    global _is_enabled
    _is_enabled = True


def disable_cache() -> None:
    """Makes each new kernel compile for itself, as TILELANG_DISABLE_CACHE=1 does."""
    global _is_enabled
    _is_enabled = False


def is_cache_enabled() -> bool:
    return _is_enabled and os.environ.get("TILELANG_DISABLE_CACHE", "0").lower() in ("", "0", "false")


def get_variant(
    text: str, signature: Signature, target: str, options: Options, multiples: dict[str, int]
) -> Variant:
    """The key is everything that the compiler is given."""
    key = text, target, options, tuple(multiples.items())
    variant = _variants.get(key) if is_cache_enabled() else None
    if variant is None:
        logger.info("tilec: compiling %s for %s, assuming multiples %s", signature.name, target, multiples)
        variant = _variants[key] = Variant(text, signature, target, options, multiples)
    return variant
