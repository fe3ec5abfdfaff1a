"""The CUDA driver: devices, modules, tensor maps and launches. Nothing here waits for the GPU."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from tilec.errors import DriverError
from tilec.ir.host import LaunchSite
from tilec.ir.host.arithmetic import reinterpret
from tilec.plan import TensorMap
from tilec.runtime.log import logger

_TENSOR_MAP_BYTES = 128
_FORMATS = {
    "pointer": "q",
    "tensor_map": f"{_TENSOR_MAP_BYTES}s",
    "i1": "?",
    "i4": "b",
    "i8": "b",
    "i16": "h",
    "i32": "i",
    "i64": "q",
    "index": "q",
    "f16": "e",
    "bf16": "h",
    "f32": "f",
    "f64": "d",
}


@functools.cache
def _api() -> Any:
    from cuda.bindings import driver

    return driver


def _call(function: str, *arguments: Any) -> Any:
    """Calls the driver and returns its first result, if it has one."""
    status, *results = getattr(_api(), function)(*arguments)
    if status:
        raise _failure(function, status)
    return results[0] if results else None


def _failure(request: str, status: int) -> DriverError:
    status = _api().CUresult(status)
    _, description = _api().cuGetErrorString(status)
    return DriverError(f"{request} failed with {status.name}: {(description or b'').decode()}")


@functools.cache
def device_count() -> int:
    """Zero on a machine without a GPU or without its driver."""
    try:
        # Most machines without a GPU stop here, which saves importing the bindings.
        ctypes.CDLL("libcuda.so.1")
        _call("cuInit", 0)
    except (OSError, ImportError, RuntimeError) as error:
        logger.info("tilec: no GPU: %s", error)
        return 0
    return int(_call("cuDeviceGetCount"))


@functools.cache
def device(index: int) -> Device:
    if not 0 <= index < device_count():
        raise DriverError(f"there is no GPU {index}: the CUDA driver shows {device_count()}")
    return Device(index)


class Device:
    def __init__(self, index: int) -> None:
        self.index = index
        self._handle = _call("cuDeviceGet", index)
        self.name: str = _call("cuDeviceGetName", 256, self._handle).partition(b"\0")[0].decode()
        self.capability = (
            self.attribute("COMPUTE_CAPABILITY_MAJOR"),
            self.attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")

    def attribute(self, name: str) -> int:
        """For example `L2_CACHE_SIZE`; see the driver's `CUdevice_attribute`."""
        attribute = getattr(_api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_call("cuDeviceGetAttribute", attribute, self._handle))

    @functools.cached_property
    def context(self) -> Any:
        """The primary context, which PyTorch and every other user of the CUDA runtime share."""
        return _call("cuDevicePrimaryCtxRetain", self._handle)

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        _call("cuCtxPushCurrent", self.context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent")

    def load(self, name: str, ptx: str, cubin: bytes | None) -> Any:
        """Loads the function `name`, for good: a CUDA graph may launch it when its owner is gone."""
        with self.activated():
            module = None
            if cubin is not None:
                # A driver older than ptxas refuses the cubin, and may still compile the PTX.
                with contextlib.suppress(DriverError):
                    module = _call("cuModuleLoadData", cubin)
            if module is None:
                module = _call("cuModuleLoadData", ptx.encode() + b"\0")
            return _call("cuModuleGetFunction", module, name.encode())

    def encode(self, tensor_map: TensorMap) -> bytes:
        """The 128 bytes that a kernel takes for `tensor_map`."""
        api, rank = _api(), len(tensor_map.sizes)
        # Copies move bits, so only the width of the element type matters.
        element = getattr(
            api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * tensor_map.element_bytes}"
        )
        swizzle = f"{tensor_map.swizzle_bytes}B" if tensor_map.swizzle_bytes else "NONE"
        memory, address = _aligned_buffer(_TENSOR_MAP_BYTES)
        with self.activated():
            # The driver lists dimensions innermost first, and has no stride for that one.
            status = _encode_tiled()(
                address,
                element,
                rank,
                tensor_map.address,
                (ctypes.c_uint64 * rank)(*tensor_map.sizes[::-1]),
                (ctypes.c_uint64 * rank)(*tensor_map.strides_bytes[-2::-1]),
                (ctypes.c_uint32 * rank)(*tensor_map.box[::-1]),
                (ctypes.c_uint32 * rank)(*[1] * rank),
                api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
                api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        if status:
            raise _failure(f"encoding {tensor_map}", status)
        return bytes(memory)


class Function:
    """A kernel that is loaded on a device, with room for its arguments."""

    def __init__(self, device: Device, site: LaunchSite, ptx: str, cubin: bytes | None) -> None:
        self._device, self._site = device, site
        available = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        if site.shared_bytes > available:
            raise DriverError(
                f"the kernel needs {site.shared_bytes} bytes of shared memory, "
                f"but {device.name} has {available}",
                site.where,
            )
        self._handle = device.load(site.kernel, ptx, cubin)
        with device.activated():
            limit = _api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuFuncSetAttribute", self._handle, limit, site.shared_bytes)
            per_multiprocessor = _call(
                "cuOccupancyMaxActiveBlocksPerMultiprocessor", self._handle, site.threads, site.shared_bytes
            )
        #: How many blocks the device runs at once. If that is none, a launch of one reports why.
        self.resident_blocks: int = max(1, per_multiprocessor * device.multiprocessors)

        # The driver takes an array of pointers to the arguments. One `pack_into` writes all of them.
        formats = [_FORMATS[type] for type in site.argument_types]
        self._layout = struct.Struct("".join(formats))
        self._values, start = _aligned_buffer(self._layout.size)
        ends = [struct.calcsize("".join(formats[: number + 1])) for number in range(len(formats))]
        addresses = [start + end - struct.calcsize(format) for end, format in zip(ends, formats, strict=True)]
        self._pointers = (ctypes.c_void_p * len(formats))(*addresses)
        self._pointers_address = ctypes.addressof(self._pointers) if formats else 0
        self._has_bfloat16 = "bf16" in site.argument_types
        # The bindings let other threads run while the driver reads the arguments.
        self._lock = threading.Lock()
        self._context = int(device.context)
        self._current_context, self._launch = _api().cuCtxGetCurrent, _api().cuLaunchKernel

    def launch(self, grid: Sequence[int], arguments: Sequence[Any], stream: int) -> None:
        if int(self._current_context()[1] or 0) != self._context:
            with self._device.activated():
                return self.launch(grid, arguments, stream)
        site = self._site
        if self._has_bfloat16:
            pairs = zip(arguments, site.argument_types, strict=True)
            arguments = [
                reinterpret(value, "bfloat16", "int16") if type == "bf16" else value for value, type in pairs
            ]
        if site.is_cooperative and math.prod(grid) > self.resident_blocks:
            raise DriverError(
                f"T.sync_grid needs all {math.prod(grid)} blocks to run at once, but {self._device.name} "
                f"holds {self.resident_blocks} of this kernel's; use a smaller grid and loop in each block",
                site.where,
            )
        with self._lock:
            self._layout.pack_into(self._values, 0, *arguments)
            shape = (self._handle, *grid, site.threads, 1, 1, site.shared_bytes, stream)
            if site.is_cooperative:
                (status,) = _api().cuLaunchCooperativeKernel(*shape, self._pointers_address)
            else:
                (status,) = self._launch(*shape, self._pointers_address, 0)
        if status:
            raise _failure(f"launching {site.kernel}", status)


@functools.cache
def _encode_tiled() -> Any:
    """`cuTensorMapEncodeTiled` itself: the bindings give it memory without the alignment it asks for."""
    pointer, word = ctypes.c_void_p, ctypes.c_uint32
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, pointer, word, word, *[pointer] * 5, *[word] * 4)
    return prototype(int(_call("cuGetProcAddress", b"cuTensorMapEncodeTiled", 12000, 0)))


def _aligned_buffer(size_bytes: int) -> tuple[memoryview, int]:
    """Zeroed memory on a 128-byte boundary, and its address."""
    memory = ctypes.create_string_buffer(size_bytes + 128)
    skip = -ctypes.addressof(memory) % 128
    return memoryview(memory).cast("B")[skip : skip + size_bytes], ctypes.addressof(memory) + skip
