"""The helpers of `tilelang.quantize` that need no C source. Fields are packed from the low bits up."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tilec.language as T

__all__ = ["general_compress"]

#: Takes the width of a field, the packed word, the field's position in it, and the dtype of the result.
_Decoder = Callable[..., Any]


def general_compress(lowprecision_weight: Any, source_bits: int = 4, storage_dtype: Any = np.int8) -> Any:
    """Packs the last dimension of a NumPy array of small integers into bytes."""
    fields = np.asarray(lowprecision_weight).astype(np.uint8) & ((1 << source_bits) - 1)
    fields = fields.reshape(*fields.shape[:-1], -1, 8 // source_bits)
    shifted = fields << np.arange(0, 8, source_bits, dtype=np.uint8)
    return np.bitwise_or.reduce(shifted, axis=-1).view(storage_dtype)


def _field(bits: int, word: Any, position: Any) -> Any:
    return (T.cast(word, "int32") >> (T.cast(position, "int32") * bits)) & ((1 << bits) - 1)


def _tir_packed_to_unsigned_convert(storage_type: str = "uint", storage_nbit: int = 8) -> _Decoder:
    return lambda nbit, val, pos, dtype: T.cast(_field(nbit, val, pos), dtype)


def _tir_packed_to_signed_convert(storage_type: str = "uint", storage_nbit: int = 8) -> _Decoder:
    """For fields that hold their value plus half their range."""
    return lambda nbit, val, pos, dtype: T.cast(_field(nbit, val, pos) - (1 << (nbit - 1)), dtype)


def _tir_packed_int_to_int_convert(storage_type: str = "uint", storage_nbit: int = 8) -> _Decoder:
    """For fields in two's complement."""
    return lambda nbit, val, pos, dtype: T.cast((_field(nbit, val, pos) << (32 - nbit)) >> (32 - nbit), dtype)
