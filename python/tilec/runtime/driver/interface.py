"""What the runtime asks of a GPU, whoever made it. Only printing and unloading wait for the GPU."""

from __future__ import annotations

import ctypes
import math
import struct
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tilec.errors import DriverError
from tilec.ir.host import LaunchSite
from tilec.ir.host.arithmetic import reinterpret
from tilec.plan import TensorMap

TENSOR_MAP_BYTES = 128
#: Unloading waits for the GPU, so it is put off until this many modules are unused.
UNLOAD_BATCH = 32
_FORMATS = {
    "pointer": "q",
    "tensor_map": f"{TENSOR_MAP_BYTES}s",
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
_unloading = threading.Lock()


class Device(ABC):
    name: str
    #: NVIDIA's SMs, or AMD's compute units.
    multiprocessors: int

    def __init__(self, index: int) -> None:
        self.index = index
        #: What frees the code of each function that is gone. Its last launches may still be running.
        self.retired: list[Callable[[], None]] = []
        #: The functions that a graph has captured. Nothing says when a graph is destroyed, so they stay.
        self.pinned: set[Function] = set()

    @abstractmethod
    def activated(self) -> AbstractContextManager[None]:
        """Makes it the thread's current device."""

    @abstractmethod
    def is_capturing(self, stream: int) -> bool:
        """Whether a graph is recording the work that `stream` is given."""

    @abstractmethod
    def _synchronize(self) -> None:
        """Waits for all the work of the current device."""

    def unload_retired(self, current_stream: Callable[[], int]) -> None:
        """The garbage collector only retires code, since it may run while a graph is being captured."""
        if len(self.retired) < UNLOAD_BATCH or self.is_capturing(current_stream()):
            return
        with _unloading, self.activated():
            # Code that is retired after this may be launched during the wait.
            count = len(self.retired)
            self._synchronize()
            for _ in range(count):
                self.retired.pop(0)()

    @abstractmethod
    def attribute(self, name: str) -> int:
        """A limit, by its name in CUDA's `CUdevice_attribute`, such as `L2_CACHE_SIZE`."""

    @abstractmethod
    def runs(self, target: str) -> bool:
        """Whether code for `target` runs here."""

    @property
    @abstractmethod
    def best_target(self) -> str | None:
        """The newest target that runs here."""

    @abstractmethod
    def load(self, site: LaunchSite, kernel: Any, target: str) -> Function:
        """Loads one of `Lowered.kernels`, for as long as the result lives."""

    def encode(self, tensor_map: TensorMap) -> bytes:
        """The bytes that a kernel takes for `tensor_map`."""
        raise DriverError(f"{self.name} has no tensor maps")

    def map_format(self, tensor_map: TensorMap) -> tuple[int, ...]:
        """The driver's codes for its element type, interleaving, swizzle, L2 promotion and fill."""
        raise DriverError(f"{self.name} has no tensor maps")

    def faulty_map_bits(self, tensor_map: TensorMap) -> int:
        """Those of bits 64 to 95 that the driver may set by mistake when it encodes `tensor_map`."""
        return 0

    @property
    @abstractmethod
    def native(self) -> Any:
        """The `_launch.Device`."""


class Arguments:
    """Room for a kernel's arguments, which lie in order, each at its natural alignment."""

    def __init__(self, types: Sequence[str]) -> None:
        formats = [_FORMATS[type] for type in types]
        self._layout = struct.Struct("".join(formats))
        self.sizes = [struct.calcsize(format) for format in formats]
        self.offsets = [
            struct.calcsize("".join(formats[: n + 1])) - size for n, size in enumerate(self.sizes)
        ]
        self._values, start = aligned_buffer(self._layout.size)
        self._pointers = (ctypes.c_void_p * len(formats))(*(start + offset for offset in self.offsets))
        #: The address of an array of pointers to the arguments, which is what a driver takes.
        self.pointers = ctypes.addressof(self._pointers) if formats else 0
        self._bfloats = [number for number, type in enumerate(types) if type == "bf16"]

    def write(self, values: Sequence[Any]) -> None:
        if self._bfloats:
            values = list(values)
            for number in self._bfloats:
                values[number] = reinterpret(values[number], "bfloat16", "int16")
        self._layout.pack_into(self._values, 0, *values)


def argument_bits(type: str, value: float) -> int:
    """The bits with which a kernel takes a float of the MLIR type named `type`."""
    held = reinterpret(value, "bfloat16", "int16") if type == "bf16" else value
    return int.from_bytes(struct.pack(_FORMATS[type], held), "little")


class Function(ABC):
    """A kernel that is loaded on a device."""

    #: How many blocks the device runs at once. If that is none, it is 1, and a launch reports why.
    resident_blocks: int
    #: The most bytes that a launch may ask to keep in the L2 cache.
    widest_window = 0

    def __init__(self, device: Device, site: LaunchSite) -> None:
        available = device.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        if site.shared_bytes > available:
            raise DriverError(
                f"the kernel needs {site.shared_bytes} bytes of shared memory, "
                f"but {device.name} has {available}",
                site.where,
            )
        self._site, self._device = site, device
        self._arguments = Arguments(site.argument_types)
        # Other threads run while the driver reads the arguments.
        self._lock = threading.Lock()

    def launch(
        self,
        grid: Sequence[int],
        arguments: Sequence[Any],
        stream: int,
        window: tuple[int, int] | None = None,
    ) -> None:
        grid = self.blocks(grid)
        if self._device.is_capturing(stream):
            self.pin()
        with self._lock:
            self._arguments.write(arguments)
            if window:
                size_bytes = min(window[1], self.widest_window)
                self.set_aside(size_bytes, stream)
                self._set_window(window[0], size_bytes)
            self._start(grid, stream)

    def pin(self) -> None:
        """Keeps it loaded for good."""
        self._device.pinned.add(self)

    def _release_later(self, release: Callable[[], None]) -> None:
        """Has the device call `release` once this function is gone, and its launches have ended."""
        weakref.finalize(self, self._device.retired.append, release).atexit = False

    def blocks(self, grid: Sequence[int]) -> Any:
        """The grid to launch for the program's, if this device can run it."""
        site = self._site
        if site.is_persistent:
            grid = (min(grid[0], self.resident_blocks), 1, 1)
        if site.is_cooperative and math.prod(grid) > self.resident_blocks:
            raise DriverError(
                f"T.sync_grid needs all {math.prod(grid)} blocks to run at once, but {self._device.name} "
                f"holds {self.resident_blocks} of this kernel's; use a smaller grid and loop in each block",
                site.where,
            )
        return grid

    def set_aside(self, size_bytes: int, stream: int) -> None:  # noqa: B027
        """Makes room in the L2 cache for a window. It is a hint, which a GPU may ignore."""

    def _set_window(self, address: int, size_bytes: int) -> None:  # noqa: B027
        """Sets the window of the next launch."""

    @abstractmethod
    def native(self) -> Any:
        """The `_launch.Function`, or None if only `launch` can start the kernel."""

    def _native(self, convention: str, entry: int, handle: int, attributes: bytes = b"") -> Any:
        from tilec.runtime import _launch

        site, layout = self._site, list(zip(self._arguments.offsets, self._arguments.sizes, strict=True))
        kind = _launch.Convention[convention]
        return _launch.Function(
            site.kernel, kind, entry, handle, site.threads, site.shared_bytes, layout, attributes
        )

    @abstractmethod
    def _start(self, grid: Sequence[int], stream: int) -> None:
        """Launches with the arguments that were last written, and keeps the thread's current device."""


def aligned_buffer(size_bytes: int) -> tuple[memoryview, int]:
    """Zeroed memory on a 128-byte boundary, and its address."""
    memory = ctypes.create_string_buffer(size_bytes + 128)
    skip = -ctypes.addressof(memory) % 128
    return memoryview(memory).cast("B")[skip : skip + size_bytes], ctypes.addressof(memory) + skip
