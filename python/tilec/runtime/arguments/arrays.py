"""Describes, allocates and copies arrays in one way, be they PyTorch's, NumPy's or lent through DLPack."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilec.dtypes import dtype

#: Addresses are specialised on being multiples of this, and the runtime's own allocations are.
ALIGNMENT_BYTES = 16


class Place(NamedTuple):
    """Where arrays live, and whose they are."""

    #: `torch` or `numpy`.
    library: str
    #: `cpu` or, for example, `cuda:0`.
    device: str

    @property
    def gpu(self) -> int | None:
        return int(self.device.removeprefix("cuda:")) if self.device.startswith("cuda:") else None


class Array(NamedTuple):
    place: Place
    dtype: str
    item_bytes: int
    shape: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    address: int
    is_writable: bool

    @property
    def span_bytes(self) -> int:
        """The distance from the first element to the end of the last."""
        return span(self.shape, self.strides_bytes, self.item_bytes)


def span(shape: Sequence[int], strides: Sequence[int], item: int = 1) -> int:
    if 0 in shape:
        return 0
    return item + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def is_torch(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def describe(value: Any) -> Array | None:
    """None for anything but a PyTorch tensor, a NumPy array, or a description."""
    if isinstance(value, Array):
        return value
    if isinstance(value, np.ndarray):
        name = value.dtype.name if value.dtype.isnative else value.dtype.str
        place, writable = Place("numpy", "cpu"), value.flags.writeable
        return Array(place, name, value.itemsize, value.shape, value.strides, value.ctypes.data, writable)
    if is_torch(value) and str(value.layout) == "torch.strided":
        place, name = Place("torch", str(value.device)), str(value.dtype).removeprefix("torch.")
        strides = tuple(stride * value.element_size() for stride in value.stride())
        return Array(place, name, value.element_size(), tuple(value.shape), strides, value.data_ptr(), True)
    return None


def fits_storage(tensor: Any) -> bool:
    """False once the storage has been resized below the tensor's end, as FSDP does to free a parameter."""
    count = tensor.numel() if tensor.is_contiguous() else span(tensor.shape, tensor.stride())
    end_bytes = (tensor.storage_offset() + count) * tensor.element_size()
    return count == 0 or bool(end_bytes <= tensor.untyped_storage().nbytes())


def bump_versions(values: Iterable[Any]) -> None:
    """Tells autograd that those which are its tensors have been written."""
    if tensors := [*filter(is_torch, values)]:
        sys.modules["torch"].autograd.graph.increment_version(tensors)


def fingerprint(value: Any) -> Any:
    """Equal for two arguments that pass the same checks and need the same code. Runs on every call."""
    if value is None:
        return None
    try:
        address = value.data_ptr()
        misalignment = address % ALIGNMENT_BYTES if address else None
        return (
            value.dtype,
            value.shape,
            value.stride(),
            value.device,
            misalignment,
            value.is_neg(),
            fits_storage(value),
        )
    except (AttributeError, RuntimeError):
        if array := describe(value):
            return array._replace(address=array.address % ALIGNMENT_BYTES)
        return (int, value % ALIGNMENT_BYTES) if type(value) is int else type(value)


def address_reader(library: str) -> Callable[[Any], int]:
    if library == "torch":
        return importlib.import_module("torch").Tensor.data_ptr
    return lambda array: array.ctypes.data


def allocator(
    place: Place, element: dtype, shape: Sequence[int], strides: Sequence[int]
) -> Callable[[], Any]:
    """A function that makes an uninitialised array. With a 4-bit `element`, sizes count bytes."""
    # Host code gives a `bool` for an integer of one bit, and neither library takes that for a size.
    shape, strides = tuple(map(int, shape)), tuple(map(int, strides))
    if place.library == "torch":
        torch = importlib.import_module("torch")
        device = torch.device(place.device)
        return functools.partial(torch.empty_strided, shape, strides, dtype=element.as_torch(), device=device)

    item = element.as_numpy() if element.bits >= 8 else np.dtype("int8" if element == "int4" else "uint8")
    strides_bytes = [stride * item.itemsize for stride in strides]

    def allocate() -> np.ndarray:
        size_bytes = span(shape, strides_bytes, item.itemsize) + ALIGNMENT_BYTES
        if size_bytes > sys.maxsize:
            raise MemoryError(f"cannot allocate an output of shape {tuple(shape)}")
        memory = np.empty(size_bytes, np.uint8)
        return np.ndarray(shape, item, memory, -memory.ctypes.data % ALIGNMENT_BYTES, strides_bytes)

    return allocate


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array of some other library, such as JAX or CuPy."""
    return hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) and not is_torch(value)


def borrow(foreign: Any) -> Any:
    """The same memory as an array that the runtime knows. DLPack orders the two libraries' streams."""
    # PyTorch 2.13 aborts the process when it is given such a stride.
    if min(getattr(foreign, "strides", None) or (), default=0) < 0:
        raise BufferError("it has a negative stride; pass a copy")
    return importlib.import_module("torch" if has_torch() else "numpy").from_dlpack(foreign)


def lend(array: Any, like: Any) -> Any:
    """`array` as an array of the library of `like`, if that can import one."""
    if hasattr(like, "__array_namespace__"):
        library = like.__array_namespace__()
    else:
        library = sys.modules[type(like).__module__.partition(".")[0]]
    return library.from_dlpack(array) if hasattr(library, "from_dlpack") else array


def duplicate(value: Any) -> Any:
    """A copy with the same strides and alignment, so that it runs the same code. Scalars pass through."""
    value = borrow(value) if is_foreign(value) else value
    array = describe(value)
    if array is None or array.span_bytes == 0:
        return value
    skip = array.address % ALIGNMENT_BYTES
    if array.place.library == "numpy":
        memory = allocator(array.place, dtype("uint8"), (skip + array.span_bytes,), (1,))()
        copy = np.ndarray(array.shape, value.dtype, memory, skip, array.strides_bytes)
        copy[...] = value
        return copy
    # A flat copy also suits a tensor whose elements overlap.
    count, skip = array.span_bytes // array.item_bytes, skip // array.item_bytes
    memory = value.new_empty(skip + count)
    memory[skip:] = value.detach().as_strided((count,), (1,))
    return memory.as_strided(value.shape, value.stride(), skip)
