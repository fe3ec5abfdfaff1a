"""Prepares the operands of `T.gemm_blockscaled` on the host.

Each function takes PyTorch tensors or NumPy arrays, and returns the same kind on the same device, though
NumPy does the work. Blocks run along the last dimension. Two `float4_e2m1fn` share a byte, low half first.
"""

from __future__ import annotations

import importlib
import math
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tilec.dtypes import dtype
from tilec.layout.scales import CHUNK_COLUMNS, CHUNK_LINES, CHUNK_ROWS, CHUNK_SCALES
from tilec.math import cdiv
from tilec.runtime.arguments.arrays import is_torch

__all__ = [
    "FORMATS",
    "chunk_layout",
    "chunked_shape",
    "dequantize",
    "from_chunks",
    "nvfp4_tensor_scale",
    "pack_fp4",
    "quantize",
    "to_chunks",
    "unpack_fp4",
]

_FP4, _E4M3, _E5M2, _E8M0 = map(dtype, ("float4_e2m1fn", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"))
_E8M0_BIAS = 127


class Format(NamedTuple):
    element: dtype
    scale: dtype
    #: The elements that share a scale.
    block: int


FORMATS = {
    "mxfp8": Format(_E4M3, _E8M0, 32),
    "mxfp8_e5m2": Format(_E5M2, _E8M0, 32),
    "mxfp4": Format(_FP4, _E8M0, 32),
    "nvfp4": Format(_FP4, _E4M3, 16),
}


def quantize(values: Any, format: str, tensor_scale: float = 1.0) -> tuple[Any, Any]:
    """The elements and scales that stand for `values / tensor_scale`. The last block may be short.

    An MX scale follows the OCP specification: it is the power of two that gives the block's largest value the
    elements' greatest exponent. NVFP4's is that value over 6, rounded. Elements round to nearest even and
    saturate. A block that holds an infinity or a NaN gets a NaN for its scale.
    """
    if format not in FORMATS:
        raise ValueError(f"the formats are {', '.join(FORMATS)}, but got {format!r}")
    if not 0 < tensor_scale < math.inf:
        raise ValueError(f"`tensor_scale` must be positive and finite, but is {tensor_scale}")
    (element, scale, block), array = FORMATS[format], _to_numpy(values, "values")
    wide: np.ndarray = array.astype(np.float64 if array.itemsize > 4 else np.float32)
    wide /= tensor_scale
    depth, blocks = wide.shape[-1], cdiv(wide.shape[-1], block)
    grouped = _padded(wide, [blocks * block]).reshape(*wide.shape[:-1], blocks, block)
    peaks, limit = np.abs(grouped).max(axis=-1), _largest(element)

    if scale == _E8M0:
        exponents = np.where(peaks > 0, np.frexp(peaks)[1] - math.frexp(limit)[1], -_E8M0_BIAS)
        codes = exponents.clip(-_E8M0_BIAS, _E8M0_BIAS) + _E8M0_BIAS
        scales = codes.astype(np.uint8).view(scale.as_numpy())
    else:
        scales = np.minimum(peaks / limit, _largest(scale)).astype(scale.as_numpy())
    scales[~np.isfinite(peaks)] = np.nan
    divisors = scales.astype(wide.dtype)[..., None]
    ratios = np.divide(grouped, divisors, out=np.zeros_like(grouped), where=divisors > 0)
    ratios = ratios.reshape(*wide.shape[:-1], blocks * block)[..., :depth].clip(-limit, limit)
    elements = pack_fp4(ratios) if element == _FP4 else ratios.astype(element.as_numpy())
    return _like(values, elements, element), _like(values, scales, scale)


def nvfp4_tensor_scale(values: Any) -> float:
    """The `tensor_scale` with which the largest finite value gets the largest scale and element."""
    magnitudes = np.abs(_to_numpy(values, "values").astype(np.float64))
    peak = float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
    return peak / (_largest(_FP4) * _largest(_E4M3)) or 1.0


def dequantize(elements: Any, scales: Any, tensor_scale: float = 1.0) -> Any:
    """The float32 values that the results of `quantize` stand for."""
    codes, factors = _to_numpy(elements, "elements"), _to_numpy(scales, "scales")
    element = _FP4 if codes.dtype.kind in "iu" else codes.dtype.name
    block = next((each.block for each in FORMATS.values() if each[:2] == (element, factors.dtype.name)), None)
    if block is None:
        raise ValueError(f"no format has elements of {elements.dtype} and scales of {scales.dtype}")
    wide = unpack_fp4(codes) if element == _FP4 else codes.astype(np.float32)
    if factors.shape != (shape := (*wide.shape[:-1], cdiv(wide.shape[-1], block))):
        raise ValueError(f"{wide.shape} elements need scales of shape {shape}, but got {factors.shape}")
    repeated = (factors.astype(np.float64) * float(tensor_scale)).repeat(block, axis=-1)
    return _like(elements, (wide * repeated[..., : wide.shape[-1]]).astype(np.float32), dtype("float32"))


def pack_fp4(values: Any) -> Any:
    """Rounds to `float4_e2m1fn`, and packs. NumPy has no type for a pair, so it gets `uint8`."""
    array = _to_numpy(values, "values")
    if array.shape[-1] % 2:
        raise ValueError(f"packing needs rows of even length, but the shape is {array.shape}")
    codes = array.astype(_FP4.as_numpy()).view(np.uint8)
    return _like(values, codes[..., 0::2] | codes[..., 1::2] << 4, _FP4)


def unpack_fp4(packed: Any) -> Any:
    """The float32 values of packed `float4_e2m1fn`."""
    pairs = _to_numpy(packed, "packed")
    if pairs.dtype not in (np.uint8, np.int8):
        raise ValueError(f"packed {_FP4} must be bytes, but is {packed.dtype}")
    codes = np.stack([pairs & 15, pairs >> 4 & 15], axis=-1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])
    return _like(packed, codes.view(_FP4.as_numpy()).astype(np.float32), dtype("float32"))


def chunked_shape(rows: Any, blocks: Any) -> tuple[Any, Any]:
    """The shape of that many scales, padded to whole chunks. The sizes may be dynamic."""
    return cdiv(rows, CHUNK_ROWS) * CHUNK_ROWS, cdiv(blocks, CHUNK_SCALES) * CHUNK_SCALES


def to_chunks(scales: Any) -> Any:
    """Stores (..., rows, blocks) scales as Blackwell's tensor cores read them, padded with zero bytes."""
    array = _to_numpy(scales, "scales", rank=2)
    padded = _padded(array, chunked_shape(*array.shape[-2:]))
    return _like(scales, _exchange(padded, is_chunked=False), dtype(array.dtype.name))


def from_chunks(chunks: Any, rows: int, blocks: int) -> Any:
    """The inverse of `to_chunks`."""
    array = _to_numpy(chunks, "chunks", rank=2)
    if array.shape[-2:] != (shape := chunked_shape(rows, blocks)):
        raise ValueError(f"the chunks of ({rows}, {blocks}) scales have shape {shape}, but got {array.shape}")
    return _like(chunks, _exchange(array, is_chunked=True)[..., :rows, :blocks], dtype(array.dtype.name))


def chunk_layout(tensor: Any) -> Any:
    """The `T.Layout` with which a kernel indexes the result of `to_chunks` by row and block."""
    from tilec.frontend.source import error  # The other functions need no compiler.
    from tilec.language import Layout

    sizes = zip(tensor.shape[-2:], (CHUNK_ROWS, CHUNK_SCALES), strict=False)
    if len(tensor.shape) < 2 or any(isinstance(size, int) and size % unit for size, unit in sizes):
        raise error(f"{tensor} is not whole chunks of {CHUNK_ROWS} x {CHUNK_SCALES}; `chunked_shape` pads it")

    def place(*indices: Any) -> list[Any]:
        *batch, row, block = indices
        within = [row % CHUNK_LINES, row // CHUNK_LINES % CHUNK_COLUMNS, block % CHUNK_SCALES]
        return [*batch, row // CHUNK_ROWS, block // CHUNK_SCALES, *within]

    return Layout(tensor.shape, place)


def _exchange(array: np.ndarray, is_chunked: bool) -> np.ndarray:
    """The two orders differ in which of the quarter and the chunk along K comes before the lane."""
    columns = array.shape[-1] // CHUNK_SCALES
    first, last = (columns, CHUNK_COLUMNS) if is_chunked else (CHUNK_COLUMNS, columns)
    bands = math.prod(array.shape[:-1]) // CHUNK_ROWS
    return array.reshape(bands, first, CHUNK_LINES, last, CHUNK_SCALES).swapaxes(1, 3).reshape(array.shape)


def _largest(type: dtype) -> float:
    return float(ml_dtypes.finfo(type.as_numpy()).max)


def _padded(array: np.ndarray, last_sizes: Any) -> np.ndarray:
    padded = np.zeros((*array.shape[: -len(last_sizes)], *last_sizes), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def _to_numpy(value: Any, name: str, rank: int = 1) -> np.ndarray:
    if not (is_torch(value) or isinstance(value, np.ndarray)):
        raise TypeError(f"`{name}` must be a PyTorch tensor or a NumPy array, not {type(value).__name__}")
    if value.ndim < rank:
        raise ValueError(f"`{name}` must have a rank of at least {rank}, but has shape {tuple(value.shape)}")
    if isinstance(value, np.ndarray):
        return value
    # PyTorch cannot hand over the types that ml_dtypes adds to NumPy.
    element = dtype(value.dtype)
    raw = value.detach().contiguous().view(dtype(f"int{8 * value.element_size()}").as_torch()).cpu().numpy()
    array: np.ndarray = raw.view(np.uint8 if element == _FP4 else element.as_numpy())
    return array


def _like(given: Any, array: np.ndarray, type: dtype) -> Any:
    array = np.ascontiguousarray(array)
    if not is_torch(given):
        return array
    raw = importlib.import_module("torch").from_numpy(array.view(f"i{array.itemsize}"))
    return raw.to(given.device).view(type.as_torch())
