"""AMD's GPUs, through `libamdhip64`."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import importlib.util
import os
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_char, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from tilec.errors import DriverError
from tilec.ir.host import LaunchSite
from tilec.ir.printing import PrintLog
from tilec.runtime.driver.interface import Device, Function
from tilec.runtime.log import logger
from tilec.targets import NAMES

_LIBRARY = "libamdhip64.so"
#: The kernel driver's device, on Linux and under WSL.
_DEVICE_FILES = ("/dev/kfd", "/dev/dxg")

_LAUNCH = (c_void_p, *[c_uint] * 7, c_void_p, c_void_p)
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "hipDeviceSynchronize": (),
    "hipFree": (c_void_p,),
    "hipGetDevice": (POINTER(c_int),),
    "hipGetDeviceCount": (POINTER(c_int),),
    "hipGetDeviceProperties": (c_void_p, c_int),
    "hipGetErrorName": (c_int,),
    "hipGetErrorString": (c_int,),
    "hipGetLastError": (),
    "hipMalloc": (POINTER(c_void_p), c_size_t),
    "hipMemcpyDtoH": (c_void_p, c_void_p, c_size_t),
    "hipMemsetAsync": (c_void_p, c_int, c_size_t, c_void_p),
    "hipModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "hipModuleLaunchCooperativeKernel": _LAUNCH,
    "hipModuleLaunchKernel": (*_LAUNCH, c_void_p),
    "hipModuleLoadData": (POINTER(c_void_p), c_char_p),
    "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor": (POINTER(c_int), c_void_p, c_int, c_size_t),
    "hipModuleUnload": (c_void_p,),
    "hipSetDevice": (c_int,),
    "hipStreamIsCapturing": (c_void_p, POINTER(c_int)),
    "hipStreamSynchronize": (c_void_p,),
}


class _Properties(ctypes.Structure):
    """ROCm 5's `hipDeviceProp_t`. Later versions gave their new layout a new symbol, and kept this one."""

    _fields_ = (
        ("name", c_char * 256),
        ("totalGlobalMem", c_size_t),
        ("sharedMemPerBlock", c_size_t),
        ("regsPerBlock", c_int),
        ("_warpSize_to_memoryBusWidth", c_int * 11),
        ("totalConstMem", c_size_t),
        ("major", c_int),
        ("minor", c_int),
        ("multiProcessorCount", c_int),
        ("l2CacheSize", c_int),
        ("_maxThreadsPerMultiProcessor_to_pciDeviceID", c_int * 8),
        ("maxSharedMemoryPerMultiProcessor", c_size_t),
        ("_isMultiGpuBoard_to_gcnArch", c_int * 3),
        ("gcnArchName", c_char * 256),
        ("_rest", c_char * 1024),
    )


def _library_paths() -> list[str]:
    """Streams and memory belong to one copy of HIP, so it must be the one that PyTorch has or will load."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
            if f"/{_LIBRARY}" in line:
                return [line.split(maxsplit=5)[-1]]
    if not any(map(os.path.exists, _DEVICE_FILES)):
        return []
    torch = importlib.util.find_spec("torch")
    folders = [os.path.dirname(torch.origin)] if torch and torch.origin else []
    folders.append(os.environ.get("ROCM_PATH", "/opt/rocm"))
    names = (f"{_LIBRARY}{version}" for version in ("", ".7", ".6"))
    return [*(os.path.join(folder, "lib", _LIBRARY) for folder in folders), *names]


@functools.cache
def _library() -> ctypes.CDLL:
    for path in _library_paths():
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            logger.info("tilec: %s", error)
    raise DriverError(f"found no AMD kernel driver, or no {_LIBRARY}")


@functools.cache
def _function(name: str) -> Any:
    result = c_char_p if name.startswith("hipGetError") else c_int
    try:
        return ctypes.CFUNCTYPE(result, *_PARAMETERS[name])((name, _library()))
    except AttributeError:
        raise DriverError(f"this {_LIBRARY} has no {name}; it needs a newer ROCm") from None


def _address_of(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def _call(name: str, *arguments: Any) -> None:
    if status := _function(name)(*arguments):
        raise _failure(name, status)


def _ask(name: str, *arguments: Any) -> int:
    """Calls a function whose first parameter receives its result."""
    result = _PARAMETERS[name][0]._type_()
    _call(name, byref(result), *arguments)
    return int(result.value)


def _failure(request: str, status: int) -> DriverError:
    # HIP also remembers the error, and PyTorch would take it for that of its own next kernel.
    _function("hipGetLastError")()
    name, description = (
        _function(each)(status).decode() for each in ("hipGetErrorName", "hipGetErrorString")
    )
    return DriverError(f"{request} failed with {name}: {description}")


@functools.cache
def device_count() -> int:
    try:
        return _ask("hipGetDeviceCount")
    except DriverError as error:
        logger.info("tilec: no AMD GPU: %s", error)
        return 0


class HipDevice(Device):
    def __init__(self, index: int) -> None:
        super().__init__(index)
        properties = _Properties()
        _call("hipGetDeviceProperties", byref(properties), index)
        self.multiprocessors = properties.multiProcessorCount
        #: For example `gfx942`, without features such as `:xnack-`, with any of which our code runs.
        self.architecture: str = properties.gcnArchName.decode().partition(":")[0]
        self.name = properties.name.decode(errors="replace") or self.architecture
        self._attributes: dict[str, int] = {
            "L2_CACHE_SIZE": properties.l2CacheSize,
            "MAX_PERSISTING_L2_CACHE_SIZE": 0,
            "MAX_REGISTERS_PER_BLOCK": properties.regsPerBlock,
            "MAX_SHARED_MEMORY_PER_BLOCK": properties.sharedMemPerBlock,
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": properties.sharedMemPerBlock,
        }

    def attribute(self, name: str) -> int:
        if name not in self._attributes:
            raise DriverError(f"{self.name} has no attribute {name}")
        return self._attributes[name]

    def runs(self, target: str) -> bool:
        """There is no portable form of AMD's machine code."""
        return target == self.architecture

    @property
    def best_target(self) -> str | None:
        return self.architecture if self.architecture in NAMES else None

    @functools.cached_property
    def native(self) -> Any:
        from tilec.runtime import _launch

        functions = (
            _address_of(_function(name)) for name in ("hipStreamIsCapturing", "hipGetDevice", "hipSetDevice")
        )
        return _launch.HipDevice(self.index, _failure, *functions)

    def is_capturing(self, stream: int) -> bool:
        status = c_int()
        if stream:
            _call("hipStreamIsCapturing", stream, byref(status))
        return bool(status)

    def _synchronize(self) -> None:
        _call("hipDeviceSynchronize")

    def load(self, site: LaunchSite, kernel: Any, target: str) -> Function:
        if (log := kernel.print_log) is not None:
            return _PrintingFunction(self, site, kernel.hsaco, log)
        return _Function(self, site, kernel.hsaco)

    @contextlib.contextmanager
    def activated(self) -> Iterator[None]:
        previous = _ask("hipGetDevice")
        _call("hipSetDevice", self.index)
        try:
            yield
        finally:
            _call("hipSetDevice", previous)


device = functools.cache(HipDevice)


def _unload(module: int, image: bytes) -> None:
    """HIP may go on reading the `image` of a module, so it has to live until now."""
    _call("hipModuleUnload", module)


class _Function(Function):
    _device: HipDevice

    def __init__(self, device: HipDevice, site: LaunchSite, hsaco: bytes) -> None:
        super().__init__(device, site)
        with device.activated():
            module = _ask("hipModuleLoadData", hsaco)
            self._release_later(functools.partial(_unload, module, hsaco))
            self._handle = _ask("hipModuleGetFunction", module, site.kernel.encode())
            per_multiprocessor = _ask(
                "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor",
                self._handle,
                site.threads,
                site.shared_bytes,
            )
        self.resident_blocks = max(1, per_multiprocessor * device.multiprocessors)
        self._launch = _function(
            "hipModuleLaunchCooperativeKernel" if site.is_cooperative else "hipModuleLaunchKernel"
        )
        self._parameters = (
            (self._arguments.pointers,) if site.is_cooperative else (self._arguments.pointers, 0)
        )

    def blocks(self, grid: Sequence[int]) -> Any:
        site, grid = self._site, super().blocks(grid)
        if grid[0] * site.threads >= 2**32:
            raise DriverError(
                f"the grid has {grid[0]} blocks of {site.threads} threads along its first dimension, "
                "but an AMD GPU takes fewer than 2**32 threads along each; use more dimensions",
                site.where,
            )
        return grid

    def native(self) -> Any:
        convention = "cooperative" if self._site.is_cooperative else "plain"
        return self._native(convention, _address_of(self._launch), self._handle)

    def _start(self, grid: Sequence[int], stream: int) -> None:
        if _ask("hipGetDevice") != self._device.index:
            with self._device.activated():
                return self._start(grid, stream)
        site = self._site
        if status := self._launch(
            self._handle, *grid, site.threads, 1, 1, site.shared_bytes, stream, *self._parameters
        ):
            raise _failure(f"launching {site.kernel}", status)


class _PrintingFunction(_Function):
    """Passes a log after the other arguments. To print it, a launch has to wait for the kernel."""

    def __init__(self, device: HipDevice, site: LaunchSite, hsaco: bytes, log: PrintLog) -> None:
        with_log = dataclasses.replace(site, argument_types=(*site.argument_types, "pointer"))
        super().__init__(device, with_log, hsaco)
        self._log = log
        with device.activated():
            self._address = _ask("hipMalloc", 8 * log.words)
        self._release_later(functools.partial(_call, "hipFree", self._address))

    def native(self) -> None:
        return None

    def launch(
        self,
        grid: Sequence[int],
        arguments: Sequence[Any],
        stream: int,
        window: tuple[int, int] | None = None,
    ) -> None:
        super().launch(grid, (*arguments, self._address), stream)

    def _start(self, grid: Sequence[int], stream: int) -> None:
        log = self._log
        with self._device.activated():
            if self._device.is_capturing(stream):
                raise DriverError(
                    "on an AMD GPU, a graph cannot capture a kernel that prints; remove T.print",
                    self._site.where,
                )
            _call("hipMemsetAsync", self._address, 0, 8, stream)
            super()._start(grid, stream)
            _call("hipStreamSynchronize", stream)
            (count,) = self._read(0, 1)
            log.show(self._read(1, min(count, log.capacity) * log.record_words))
        if count > log.capacity:
            logger.warning("tilec: %s printed %d times; only %d fit", self._site.kernel, count, log.capacity)

    def _read(self, first: int, count: int) -> np.ndarray:
        words = np.empty(count, np.int64)
        if count:
            _call("hipMemcpyDtoH", words.ctypes.data, self._address + 8 * first, words.nbytes)
        return words
