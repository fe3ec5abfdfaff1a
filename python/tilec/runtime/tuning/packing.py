"""Arrays as plain bytes, in which they travel to a trial's process.

They go through host memory, and not through CUDA's IPC. That works on every host and between machines, and
leaves a stray store no way to reach the caller's memory. It is done once for each process.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilec.dtypes import dtype
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.arrays import ALIGNMENT_BYTES, Place


@dataclass(frozen=True, eq=False)
class Packed:
    """An array with its strides and alignment, so that its copy runs the same code."""

    library: str
    dtype: str
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    misalignment_bytes: int
    #: The bytes from the first element to the end of the last. They may be the array's own memory.
    data: np.ndarray

    def unpack(self, device: str) -> tuple[Any, Any]:
        """A new array, and all of its memory as 64-bit words. On a GPU it is PyTorch's."""
        start, end = self.misalignment_bytes, self.misalignment_bytes + len(self.data)
        place = Place(self.library if device == "cpu" else "torch", device)
        words = arrays.allocator(place, dtype("int64"), (end // 8 + 1,), (1,))()
        if place.library == "numpy":
            importlib.import_module("ml_dtypes")  # It gives NumPy the names of its types.
            words.view(np.uint8)[start:end] = self.data
            return np.ndarray(self.shape, self.dtype, words, start, self.strides_bytes), words

        import torch

        words.view(torch.uint8)[start:end].copy_(torch.from_numpy(np.require(self.data, requirements="W")))
        element = getattr(torch, self.dtype)
        strides = [stride // element.itemsize for stride in self.strides_bytes]
        return words.view(element).as_strided(self.shape, strides, start // element.itemsize), words


def pack(value: Any) -> Any:
    """Anything but an array passes through."""
    if arrays.is_foreign(value):
        value = arrays.borrow(value)
    if arrays.is_torch(value):
        value = value.detach().to_dense().resolve_neg()
    elif isinstance(value, np.ndarray) and min(value.strides, default=0) < 0:
        value = value.copy()
    array = arrays.describe(value)
    if array is None:
        return value
    if array.span_bytes == 0:
        data = np.empty(0, np.uint8)
    elif array.place.library == "numpy":
        data = np.zeros(array.span_bytes, np.uint8)
        np.ndarray(array.shape, value.dtype, data, 0, array.strides_bytes)[...] = value
    else:
        import torch

        flat = value.as_strided((array.span_bytes // array.item_bytes,), (1,))
        data = flat.view(torch.uint8).cpu().numpy()
    misalignment = array.address % ALIGNMENT_BYTES
    return Packed(array.place.library, array.dtype, array.shape, array.strides_bytes, misalignment, data)


def unpack(value: Any, device: str) -> Any:
    return value.unpack(device)[0] if isinstance(value, Packed) else value
