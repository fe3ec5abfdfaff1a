"""What tilec adds to MLIR's bindings: see native.pyi, and lib/Bindings/Native.cpp for the implementation."""

from ._mlir_libs._tilec import (
    EmitError,
    assemble_and_link,
    clone,
    emit,
    is_effect_free,
    is_pure,
    memory_effects,
    previous,
    statements_using,
    users,
    walk,
)

__all__ = [
    "EmitError",
    "assemble_and_link",
    "clone",
    "emit",
    "is_effect_free",
    "is_pure",
    "memory_effects",
    "previous",
    "statements_using",
    "users",
    "walk",
]
