"""NVIDIA's GPUs, through the CUDA driver's Python bindings."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tilec.errors import DriverError
from tilec.ir.host import LaunchSite
from tilec.plan import TensorMap
from tilec.runtime.arguments.arrays import span
from tilec.runtime.driver.cuda_attributes import LaunchConfig, needs_attributes
from tilec.runtime.driver.interface import TENSOR_MAP_BYTES, Device, Function, aligned_buffer
from tilec.runtime.log import logger
from tilec.targets import NAMES, architecture

#: A kernel has to ask before its clusters may be larger.
_PORTABLE_CLUSTER_BLOCKS = 8
#: The major compute capabilities of that generation.
_BLACKWELL = (10, 11, 12)


def capability_of(target: str) -> tuple[int, int]:
    return divmod(int(target.removeprefix("sm_").removesuffix("a")), 10)


def runs_on_later_gpus(target: str) -> bool:
    """They can compile its PTX, unless the architecture ends in `a` and so belongs to one generation."""
    return not architecture(target).endswith("a")


def runs_on(target: str, capability: tuple[int, int]) -> bool:
    if not target.startswith("sm_"):
        return False
    own = capability_of(target)
    return own <= capability if runs_on_later_gpus(target) else own == capability


def best_target(capability: tuple[int, int]) -> str | None:
    return max((name for name in NAMES if runs_on(name, capability)), key=capability_of, default=None)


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
    try:
        # Most machines without a GPU stop here, which saves importing the bindings.
        ctypes.CDLL("libcuda.so.1")
        _call("cuInit", 0)
    except (OSError, ImportError, RuntimeError) as error:
        logger.info("tilec: no NVIDIA GPU: %s", error)
        return 0
    return int(_call("cuDeviceGetCount"))


class CudaDevice(Device):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        self._handle = _call("cuDeviceGet", index)
        self.name = _call("cuDeviceGetName", 256, self._handle).partition(b"\0")[0].decode()
        self.capability = (
            self.attribute("COMPUTE_CAPABILITY_MAJOR"),
            self.attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        self.multiprocessors = self.attribute("MULTIPROCESSOR_COUNT")
        #: The most that `set_aside` has been asked for.
        self._persisting_bytes = 0

    def attribute(self, name: str) -> int:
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

    def is_capturing(self, stream: int) -> bool:
        return stream != 0 and any(_api().cuStreamIsCapturing(stream))

    def _synchronize(self) -> None:
        _call("cuCtxSynchronize")

    def set_aside(self, size_bytes: int, stream: int) -> None:
        """Grows the part of the L2 cache in which lines may persist. Others use whatever is free in it."""
        if size_bytes <= self._persisting_bytes:
            return
        with self.activated():
            # Changing a limit may wait for the device, which would spoil a graph that is being captured.
            if self.is_capturing(stream):
                return
            self._persisting_bytes, limit = size_bytes, _api().CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
            wanted = min(size_bytes, self.attribute("MAX_PERSISTING_L2_CACHE_SIZE"))
            # A GPU that is partitioned or shared refuses.
            with contextlib.suppress(DriverError):
                if _call("cuCtxGetLimit", limit) < wanted:
                    _call("cuCtxSetLimit", limit, wanted)

    def runs(self, target: str) -> bool:
        return runs_on(target, self.capability)

    @property
    def best_target(self) -> str | None:
        return best_target(self.capability)

    def load(self, site: LaunchSite, kernel: Any, target: str) -> Function:
        is_native = capability_of(target)[0] == self.capability[0]
        kind = _FunctionWithAttributes if needs_attributes(site) else _Function
        return kind(self, site, kernel.ptx, kernel.cubin if is_native else None)

    @functools.cached_property
    def native(self) -> Any:
        from tilec.runtime import _launch

        names = ("cuCtxGetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuTensorMapEncodeTiled")
        is_capturing = _address_of("cuStreamIsCapturing")
        return _launch.CudaDevice(
            self.index, _failure, is_capturing, int(self.context), *map(_address_of, names)
        )

    def map_format(self, tensor_map: TensorMap) -> tuple[int, ...]:
        api, swizzle = _api(), f"{tensor_map.swizzle_bytes}B" if tensor_map.swizzle_bytes else "NONE"
        swizzle += "_ATOM_32B" if tensor_map.swizzle_atom_bytes == 32 else ""
        # Other copies move bits, so only the width of the element type matters.
        types = {
            "": "TFLOAT32"
            if tensor_map.is_tf32
            else tensor_map.number_type or f"UINT{8 * tensor_map.element_bytes}",
            "packed": "16U4_ALIGN8B",
            "padded": "16U4_ALIGN16B",
        }
        codes = (
            getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{types[tensor_map.nibbles]}"),
            api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(api.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        return tuple(map(int, codes))

    def faulty_map_bits(self, tensor_map: TensorMap) -> int:
        """On Blackwell, bit 85 must be clear for a tensor that spans less than 128 KiB.

        Drivers set it for such a tensor that is not dense, and copies then fault at random; see the known
        issues of driver 595.71.05. Forward-compatible drivers report later versions and still do, so the
        version is not asked. export/support.h does the same.
        """
        if self.capability[0] not in _BLACKWELL:
            return 0
        *outer, row = tensor_map.sizes
        row_bytes = (row + 1) // 2 if tensor_map.nibbles else row * tensor_map.element_bytes
        return 1 << 21 if span(outer, tensor_map.strides_bytes[:-1], row_bytes) < 128 * 1024 else 0

    def encode(self, tensor_map: TensorMap) -> bytes:
        rank = len(tensor_map.sizes)
        element, *options = self.map_format(tensor_map)
        memory, address = aligned_buffer(TENSOR_MAP_BYTES)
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
                *options,
            )
        if status:
            raise _failure(f"encoding {tensor_map}", status)
        memory.cast("I")[2] &= ~self.faulty_map_bits(tensor_map)
        return bytes(memory)


device = functools.cache(CudaDevice)


class _Function(Function):
    _device: CudaDevice

    def __init__(self, device: CudaDevice, site: LaunchSite, ptx: str, cubin: bytes | None) -> None:
        super().__init__(device, site)
        with device.activated():
            module = _load_module(ptx, cubin)
            self._release_later(functools.partial(_call, "cuModuleUnload", module))
            self._handle = _call("cuModuleGetFunction", module, site.kernel.encode())
            limit = _api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            _call("cuFuncSetAttribute", self._handle, limit, site.shared_bytes)
            per_multiprocessor = _call(
                "cuOccupancyMaxActiveBlocksPerMultiprocessor", self._handle, site.threads, site.shared_bytes
            )
        self.resident_blocks = max(1, per_multiprocessor * device.multiprocessors)
        self._context, self._current_context = int(device.context), _api().cuCtxGetCurrent
        self._launch = _api().cuLaunchCooperativeKernel if site.is_cooperative else _api().cuLaunchKernel
        self._parameters: tuple[Any, ...] = (
            (self._arguments.pointers,) if site.is_cooperative else (self._arguments.pointers, 0)
        )

    def native(self) -> Any:
        if self._site.is_cooperative:
            return self._native("cooperative", _address_of("cuLaunchCooperativeKernel"), int(self._handle))
        return self._native("plain", _address_of("cuLaunchKernel"), int(self._handle))

    def _start(self, grid: Sequence[int], stream: int) -> None:
        if int(self._current_context()[1] or 0) != self._context:
            with self._device.activated():
                return self._start(grid, stream)
        site = self._site
        (status,) = self._launch(
            self._handle, *grid, site.threads, 1, 1, site.shared_bytes, stream, *self._parameters
        )
        if status:
            raise _failure(f"launching {site.kernel}", status)


class _FunctionWithAttributes(_Function):
    """The attributes belong to each launch, so they leave nothing behind on its stream."""

    def __init__(self, device: CudaDevice, site: LaunchSite, ptx: str, cubin: bytes | None) -> None:
        super().__init__(device, site, ptx, cubin)
        if math.prod(site.cluster or ()) > _PORTABLE_CLUSTER_BLOCKS:
            allowed = _api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
            with device.activated():
                _call("cuFuncSetAttribute", self._handle, allowed, 1)
        self.widest_window = device.attribute("MAX_ACCESS_POLICY_WINDOW_SIZE")
        self._config = LaunchConfig(site)
        self._launch = _api().cuLaunchKernelEx
        self._parameters = (
            _api().CUlaunchConfig(self._config.address),
            self._handle,
            self._arguments.pointers,
            0,
        )
        if site.is_persistent and site.cluster is not None:
            # A cluster's blocks run on neighbouring SMs, so some SMs may be left over.
            self._config.set_launch(site.cluster, 0)
            with device.activated():
                clusters = _call("cuOccupancyMaxActiveClusters", self._handle, self._parameters[0])
            self.resident_blocks = max(1, clusters) * site.cluster[0]

    def native(self) -> Any:
        entry = _address_of("cuLaunchKernelEx")
        return self._native("extended", entry, int(self._handle), self._config.attributes)

    def set_aside(self, size_bytes: int, stream: int) -> None:
        self._device.set_aside(math.ceil(size_bytes * (self._site.hit_ratio or 0)), stream)

    def _set_window(self, address: int, size_bytes: int) -> None:
        self._config.set_window(address, size_bytes)

    def _start(self, grid: Sequence[int], stream: int) -> None:
        if int(self._current_context()[1] or 0) != self._context:
            with self._device.activated():
                return self._start(grid, stream)
        self._config.set_launch(grid, stream)
        (status,) = self._launch(*self._parameters)
        if status:
            raise _failure(f"launching {self._site.kernel}", status)


def _load_module(ptx: str, cubin: bytes | None) -> Any:
    if cubin is not None:
        # A driver older than ptxas refuses the cubin, and may still compile the PTX.
        with contextlib.suppress(DriverError):
            return _call("cuModuleLoadData", cubin)
    return _call("cuModuleLoadData", ptx.encode() + b"\0")


@functools.cache
def _encode_tiled() -> Any:
    """`cuTensorMapEncodeTiled` itself: the bindings give it memory without the alignment it asks for."""
    pointer, word = ctypes.c_void_p, ctypes.c_uint32
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, pointer, word, word, *[pointer] * 5, *[word] * 4)
    return prototype(_address_of("cuTensorMapEncodeTiled"))


@functools.cache
def _address_of(function: str) -> int:
    """A function of the driver, with the signature that it has in CUDA 12.0."""
    return int(_call("cuGetProcAddress", function.encode(), 12000, 0))
