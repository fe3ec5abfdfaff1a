"""Turns a call on a GPU into a plan that C++ can run for other arguments.

The binder's checks and the program's host code run on a tape, so the plan holds for exactly the arguments
that take the same way through both. Sizes, scalars and addresses are free to change.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import itertools
import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tilec.dtypes import dtype
from tilec.errors import ArgumentError
from tilec.plan import TensorMap
from tilec.runtime import driver
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.tape import Tape, Traced, TracedFloat, Untraceable
from tilec.runtime.driver.interface import argument_bits
from tilec.runtime.launch import backends
from tilec.runtime.launch.counters import counters
from tilec.runtime.target import current_gpu

if TYPE_CHECKING:
    from tilec.ir.host import Launch, Parameter
    from tilec.runtime.arguments.binding import Binder
    from tilec.runtime.compile.variant import Variant

#: Gives a kernel's inputs from the arguments and keywords of a call, without looking at them.
Route = Callable[[tuple[Any, ...], dict[str, Any]], Sequence[Any]]

_FLOAT_TYPES = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}


@dataclasses.dataclass(eq=False)
class _Argument:
    value: Any
    words: list[Traced]


class Recording:
    def __init__(self, reader: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        values = [*arguments, *keywords.values()]
        words = [reader.words(value) for value in values]
        if None in words:
            raise Untraceable("only Python can read one of its arguments")
        self._tape = Tape(list(itertools.chain(*words)))
        inputs = iter(self._tape.inputs)
        self._arguments = [
            _Argument(value, [next(inputs) for _ in own]) for value, own in zip(values, words, strict=True)
        ]
        self._positional = tuple(self._arguments[: len(arguments)])
        self._keywords = dict(zip(keywords, self._arguments[len(arguments) :], strict=True))

    def plan(self, route: Route, binder: Binder, variant: Variant, gpu: int, latest: list[Any]) -> Any:
        """The `_launch.Plan` of a call that runs `variant`. Each run puts that in `latest`."""
        inputs = route(self._positional, self._keywords)
        for argument in self._arguments:
            if not any(argument is each for each in inputs):
                self._fix(argument)
        pairs = zip(binder.inputs, inputs, strict=True)
        binding = binder.bind([self._traced(binder, parameter, each) for parameter, each in pairs])
        # These chose the variant.
        for multiple in binding.assumptions.multiples.values():
            int(multiple)
        if binding.place is None:
            int(self._tape.call(_current_gpu, 0))

        builder = _Builder(self._tape, driver.device(gpu))
        values = binding.values
        for parameter, shape, strides in binding.outputs:
            values[parameter.number] = builder.allocate(parameter.dtype, shape, strides)
        targets = [inputs[position] for position in binder.written]
        written = [
            n for n, each in enumerate(self._arguments) if each in targets and arrays.is_torch(each.value)
        ]
        return builder.finish(variant, variant.plan(builder, values), len(binding.outputs), written, latest)

    def _fix(self, argument: _Argument) -> None:
        """For an argument that chose the kernel."""
        if not _is_constant(argument.value):
            raise Untraceable(f"a {type(argument.value).__name__} among its arguments may change")
        for word in argument.words:
            self._tape.fix(word)

    def _traced(self, binder: Binder, parameter: Parameter, argument: Any) -> Any:
        """What the binder is to see in place of `argument`."""
        value = argument.value if isinstance(argument, _Argument) else argument
        if value is None or (value is argument and type(value) in (bool, int, float)):
            return value
        if value is not argument:
            if parameter.is_address and (array := arrays.describe(value)):
                return self._array(parameter, array, argument.words)
            if type(value) in (bool, int, float):
                (word,) = argument.words
                if parameter.is_address or not parameter.dtype.is_float:
                    return word
                return self._float(parameter, binder.scalar_reader(parameter), value, word)
        raise Untraceable(f"only Python can read its argument `{parameter.name}`")

    def _array(self, parameter: Parameter, array: arrays.Array, words: list[Traced]) -> arrays.Array:
        address, *extents = words
        # This spares each run the arithmetic on whatever the program states.
        for declared, extent in zip((*parameter.shape, *parameter.strides), extents, strict=False):
            if isinstance(declared, int):
                self._tape.fix(extent)
        shape, strides = extents[: len(array.shape)], extents[len(array.shape) :]
        traced: dict[str, Any] = {"address": address, "shape": tuple(shape)}
        return array._replace(**traced, strides_bytes=tuple(stride * array.item_bytes for stride in strides))

    def _float(self, parameter: Parameter, convert: Callable[[Any], Any], value: float, word: Traced) -> Any:
        tape, name = self._tape, _FLOAT_TYPES.get(parameter.dtype)
        if not isinstance(value, float):
            word = tape.emit("to_double", word, 0, argument_bits("f64", float(value)))
        if name == "f64":
            bits = word
        elif name == "f32":
            bits = tape.emit("to_single", word, 0, argument_bits(name, convert(value)))
        else:
            bits = tape.call(_narrowing(convert, name), word)
        return bits if name is None else TracedFloat(convert(value), name, bits)


class _Allocated(NamedTuple):
    """An address that is known only once the tape has passed."""

    register: int


class _Builder:
    """Serves host code, and collects the parts of a plan."""

    def __init__(self, tape: Tape, device: driver.Device) -> None:
        self._native = importlib.import_module("tilec.runtime._launch")
        self._tape, self._device = tape, device
        self._allocations: list[Any] = []
        self._encodings: list[Any] = []

    def allocate(self, element: dtype, shape: Sequence[int], strides: Sequence[int]) -> Any:
        torch, result = importlib.import_module("torch"), self._tape.reserve()
        stored, device = element.as_torch(), torch.device("cuda", self._device.index)
        allocate = functools.partial(torch.empty_strided, dtype=stored, device=device)
        layout = self._registers(shape), self._registers(strides)
        self._allocations.append(
            self._native.Allocation(result, *layout, stored, allocate, _quick_allocator(torch))
        )
        return _Allocated(result)

    def scratch(self, size_bytes: int) -> Any:
        if size_bytes < 0:
            raise ArgumentError("a global allocation has a negative size")
        return self.allocate(dtype("uint8"), (size_bytes,), (1,)) if size_bytes > 0 else 0

    def counters(self, size_bytes: int) -> Any:
        if size_bytes <= 0:
            return self.scratch(size_bytes)
        device, current_stream, result = self._device, backends.stream_reader(), self._tape.reserve()

        def find(shape: Sequence[int], strides: Sequence[int]) -> Any:
            return counters(device, current_stream(device.index), shape[0])

        layout = self._registers([size_bytes]), self._registers([1])
        self._allocations.append(
            self._native.Allocation(result, *layout, dtype("uint8").as_torch(), find, None)
        )
        return _Allocated(result)

    def tensor_map(self, *fields: Any) -> int:
        """The number of its encoding."""
        map = TensorMap(*fields)
        if 0 in map.sizes:
            raise Untraceable("it has a tensor map of an empty tensor")
        # The driver lists dimensions innermost first, and has no stride for that one.
        layout = self._registers(map.sizes[::-1]), self._registers(map.strides_bytes[-2::-1])
        (address,) = self._registers([map.address])
        self._encodings.append(
            self._native.Encoding(
                address,
                *layout,
                map.box[::-1],
                self._device.map_format(map),
                self._device.faulty_map_bits(map),
            )
        )
        return len(self._encodings) - 1

    def finish(
        self,
        variant: Variant,
        launches: Sequence[Launch],
        outputs: int,
        written: Sequence[int],
        latest: list[Any],
    ) -> Any:
        functions, planned = variant.functions(self._device), []
        for number, grid, arguments, window in launches:
            function, types = functions[number], variant.host.sites[number].argument_types
            grid = function.blocks(grid)
            if (native := function.native()) is None or grid[0] >= 2**31:
                raise Untraceable("only Python can launch one of its kernels")
            planned.append(
                self._native.Launch(
                    native,
                    self._registers(grid),
                    [self._operand(type, value) for type, value in zip(types, arguments, strict=True)],
                    window and self._registers([window[0], min(window[1], function.widest_window)]),
                    function.set_aside,
                    function.pin,
                )
            )
        parts = self._tape.finish(), self._allocations, outputs, written, self._encodings, planned
        return self._native.Plan(*parts, self._device.native, backends.stream_reader(), latest, variant)

    def _operand(self, type: str, value: Any) -> int:
        if type == "tensor_map":
            return int(value)
        if isinstance(value, TracedFloat) and value.type == type:
            value = value.bits
        elif type in _FLOAT_TYPES.values():
            value = argument_bits(type, float(value))
        return self._registers([value])[0]

    def _registers(self, numbers: Sequence[Any]) -> list[int]:
        return [n.register if isinstance(n, _Allocated) else self._tape.register(n) for n in numbers]


def _is_constant(value: Any) -> bool:
    """Whether it is sure to compile to the same kernel as long as it, or each item of it, is the same."""
    if type(value) in (tuple, list):
        return all(map(_is_constant, value))
    if isinstance(value, tuple):
        return all(_is_constant(item) and not isinstance(item, list) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        is_frozen = value.__dataclass_params__.frozen  # type: ignore[attr-defined]
        return is_frozen and all(_is_constant(item) and not isinstance(item, list) for item in fields)
    is_keyed_by_identity = type(value).__hash__ in (object.__hash__, type(None).__hash__)
    return is_keyed_by_identity or isinstance(value, (int, float, str, bytes, enum.Enum, np.dtype))


def _current_gpu(_: int) -> int:
    gpu = current_gpu()
    return gpu.index if gpu else -1


def _narrowing(convert: Callable[[float], Any], type: str | None) -> Callable[[int], int]:
    """From the bits of a double to those of `type`. Without one, `convert` gives bits already."""

    @functools.lru_cache(maxsize=16)
    def narrow(bits: int) -> int:
        value = convert(*struct.unpack("d", struct.pack("Q", bits)))
        return int(value) if type is None else argument_bits(type, value)

    return narrow


def _quick_allocator(torch: Any) -> Callable[..., Any] | None:
    """What `torch.compile` allocates with. It skips the dispatcher, which takes half of the time."""
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    return getattr(guards, "_empty_strided_cuda", None) if torch.cuda.is_initialized() else None
