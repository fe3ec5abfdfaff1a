"""The three ways to run a call: on a GPU, in the simulator, and in the reference interpreter.

A backend is a function of two lists: the value of every parameter (an address or a number), and the call's
inputs and outputs as the objects that the user sees.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilec.dtypes import dtype
from tilec.environment import is_set
from tilec.errors import ArgumentError
from tilec.layout.shared import round_up
from tilec.plan import Allocation, TensorMap
from tilec.runtime import driver
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.arrays import Place
from tilec.runtime.launch.counters import counters

if TYPE_CHECKING:
    from tilec.ir.host import LaunchSite, Parameter
    from tilec.runtime.compile.variant import Variant
    from tilec.sim import Simulator

Backend = Callable[[list[Any], Sequence[Any]], None]
#: A row that is long enough, and aligned enough, for every kind of tensor map.
_ROW_BYTES = 128


def gpu_backend(variant: Variant, place: Place) -> Backend:
    """Launches on the current PyTorch stream of the tensors' device."""
    index = place.gpu
    assert index is not None
    device = driver.device(index)
    current_stream, encode = stream_reader(), _encoder(device)
    device.unload_retired(functools.partial(current_stream, index))
    functions = variant.functions(device)

    def run(values: list[Any], objects: Sequence[Any]) -> None:
        # PyTorch hands freed memory only to later work on the same stream, so scratch can go once we return.
        stream = current_stream(index)
        services = _Services(place, encode, stream)
        launches = variant.plan(services, values)
        for number, grid, arguments, window in launches:
            functions[number].launch(grid, arguments, stream, window)

    return run


def simulator_backend(variant: Variant, inputs: Sequence[Parameter], outputs: Sequence[Parameter]) -> Backend:
    """The objects belong to `inputs` and then to `outputs`."""
    from tilec.sim import RESIDENT_BLOCKS
    from tilec.sim.sanitizer.bounds import check_bounds
    from tilec.sim.sanitizer.fresh import check_outputs, with_fresh_outputs

    def run(values: list[Any], objects: Sequence[Any]) -> None:
        with _on_host([*inputs, *outputs], objects, values) as given:
            allocations = with_fresh_outputs(given, len(outputs))
            check_bounds(variant.lowered.asm.get("tile"), values, allocations)
            services = _Services(Place("numpy", "cpu"), TensorMap)
            for launch in _host_launches(variant, services, values, allocations):
                if launch.site.is_persistent:
                    resident = RESIDENT_BLOCKS * math.prod(launch.site.cluster or ())
                    launch = launch._replace(grid=(min(launch.grid[0], resident), 1, 1))
                launch.run(variant.simulator)
            if is_set("TILEC_SANITIZE"):
                check_outputs(allocations, next((site.where for site in reversed(variant.host.sites)), None))

    return run


class HostLaunch(NamedTuple):
    """A launch whose memory is the host's."""

    site: LaunchSite
    grid: Sequence[int]
    arguments: Sequence[Any]
    allocations: Sequence[Allocation]

    def run(self, simulator: Simulator, sample_steps: int | None = None) -> None:
        site = self.site
        simulator.launch(
            site.kernel,
            self.grid,
            site.threads,
            site.shared_bytes,
            self.arguments,
            self.allocations,
            site.is_cooperative,
            site.cluster,
            sample_steps,
        )


@contextlib.contextmanager
def launches_on_host(
    variant: Variant, parameters: Sequence[Parameter], objects: Sequence[Any], values: list[Any]
) -> Iterator[list[HostLaunch]]:
    with _on_host(parameters, objects, values) as allocations:
        services = _Services(Place("numpy", "cpu"), TensorMap)
        yield _host_launches(variant, services, values, allocations)


def _host_launches(
    variant: Variant, services: _Services, values: list[Any], given: Sequence[Allocation]
) -> list[HostLaunch]:
    from tilec.sim.sanitizer.fresh import Fresh

    launches = variant.plan(services, values)
    scratch = [Fresh("scratch", array.ctypes.data, array.nbytes) for array in services.memory]
    zeros = [Allocation("scratch", array.ctypes.data, array.nbytes) for array in services.zeros]
    return [
        HostLaunch(variant.host.sites[number], grid, arguments, [*given, *scratch, *zeros])
        for number, grid, arguments, _ in launches
    ]


def reference_backend(text: str, inputs: Sequence[Parameter], outputs: Sequence[Parameter]) -> Backend:
    from tilec.sim.reference import Interpreter
    from tilec.sim.sanitizer.bounds import check_bounds
    from tilec.sim.sanitizer.fresh import with_fresh_outputs

    interpreter = Interpreter(text)

    def run(values: list[Any], objects: Sequence[Any]) -> None:
        with _on_host([*inputs, *outputs], objects, values) as given:
            allocations = with_fresh_outputs(given, len(outputs))
            check_bounds(text, values, allocations)
            interpreter.run(values, allocations)

    return run


class _Services:
    """Serves the host code of one call, and keeps its scratch memory alive."""

    __slots__ = ("_encode", "_place", "_stream", "memory", "zeros")

    def __init__(self, place: Place, encode: Callable[..., Any], stream: int = 0) -> None:
        self._place, self._encode, self._stream = place, encode, stream
        self.memory: list[Any] = []
        self.zeros: list[Any] = []

    def scratch(self, size_bytes: int) -> int:
        if size_bytes < 0:
            raise ArgumentError(f"with these arguments, a global allocation has {size_bytes} bytes")
        self.memory.append(arrays.allocator(self._place, dtype("uint8"), (size_bytes,), (1,))())
        return arrays.address_reader(self._place.library)(self.memory[-1])

    def counters(self, size_bytes: int) -> int:
        if self._place.gpu is None or size_bytes <= 0:
            return self._zeros(size_bytes)
        self.zeros.append(counters(driver.device(self._place.gpu), self._stream, size_bytes))
        return int(self.zeros[-1].data_ptr())

    def _zeros(self, size_bytes: int) -> int:
        address = self.scratch(size_bytes)
        self.zeros.append(self.memory.pop())
        if size_bytes:
            self.zeros[-1][:] = 0
        return address

    def tensor_map(self, *fields: Any) -> Any:
        if 0 not in fields[2]:
            return self._encode(*fields)
        # A tensor map cannot be empty. A row of zeros that nothing else sees reads and writes just the same.
        _, element_bytes, sizes, _, box, *swizzling = fields
        address, outer = self._zeros(2 * _ROW_BYTES), len(sizes) - 1
        sizes, strides = (*[1] * outer, _ROW_BYTES // element_bytes), (*[_ROW_BYTES] * outer, element_bytes)
        return self._encode(round_up(address, _ROW_BYTES), element_bytes, sizes, strides, box, *swizzling)


@functools.cache
def _encoder(device: driver.Device) -> Callable[..., bytes]:
    """A descriptor depends on its fields alone, so one stays valid when its tensor is freed."""
    return functools.lru_cache(maxsize=4096)(lambda *fields: device.encode(TensorMap(*fields)))


def stream_reader() -> Callable[[int], int]:
    torch = importlib.import_module("torch")
    # The public function builds a Stream object, which takes longer than the rest of a launch.
    fast = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return fast or (lambda index: torch.cuda.current_stream(index).cuda_stream)


@contextlib.contextmanager
def _on_host(
    parameters: Iterable[Parameter], objects: Iterable[Any], values: list[Any]
) -> Iterator[list[Allocation]]:
    """Lists a call's memory. GPU tensors go to the host and back, and `values` point at the copies."""
    found = [
        (parameter, value, array)
        for parameter, value in zip(parameters, objects, strict=True)
        if parameter.is_address and (array := arrays.describe(value))
    ]
    # Whole storages move, so that views of one still overlap and keep their alignment.
    storages = {
        parameter: value.untyped_storage()
        for parameter, value, array in found
        if array.place.gpu is not None and array.span_bytes
    }
    copies = _host_copies(storages.values())
    for parameter, storage in storages.items():
        values[parameter.number] += copies[storage].data_ptr() - storage.data_ptr()
    # Kernels overflow and divide by zero as freely as a GPU does.
    with np.errstate(all="ignore"):
        yield [
            Allocation(each.name, values[each.number], array.span_bytes, array.shape, array.strides_bytes)
            for each, _, array in found
        ]
    for storage in {storage for parameter, storage in storages.items() if parameter.is_written}:
        storage.copy_(copies[storage])


def _host_copies(storages: Iterable[Any]) -> dict[Any, Any]:
    """Storages that overlap, as those that DLPack makes of one array do, get copies that overlap too."""
    runs: list[list[Any]] = []
    for storage in sorted(set(storages), key=lambda each: each.data_ptr()):
        if not runs or storage.data_ptr() >= max(map(_end_of, runs[-1])):
            runs.append([])
        runs[-1].append(storage)
    copies = {}
    for run in runs:
        start = run[0].data_ptr() & -arrays.ALIGNMENT_BYTES
        memory = importlib.import_module("torch").UntypedStorage(max(map(_end_of, run)) - start, device="cpu")
        for storage in run:
            copies[storage] = memory[storage.data_ptr() - start : _end_of(storage) - start].copy_(storage)
    return copies


def _end_of(storage: Any) -> int:
    return int(storage.data_ptr() + storage.nbytes())
