"""Checks a call's arguments against a program's parameters, and gives each parameter its value.

For `A: T.Tensor((m, 64))` and an aligned array of shape (48, 64), the binding holds the array's address and
`m` = 48, the shape of each output to allocate, and the assumption that `A` and `m` are multiples of 16.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilec.compiler import Assumptions
from tilec.compiler.assumptions import OverlapSets
from tilec.dtypes import dtype
from tilec.errors import ArgumentError
from tilec.ir.host import Formula, Parameter, Signature
from tilec.runtime.arguments import arrays, overlap
from tilec.runtime.arguments.arrays import ALIGNMENT_BYTES, Array, Place
from tilec.runtime.arguments.overlap import Footprint, Footprints
from tilec.runtime.arguments.scalars import converter
from tilec.runtime.arguments.sizes import Equation, Sizes
from tilec.runtime.arguments.tape import Traced, TracedFloat


class Output(NamedTuple):
    """An array to allocate. For a 4-bit type, `shape` and `strides` count bytes."""

    parameter: Parameter
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Binding:
    """What holds for every call whose arguments have the same fingerprints."""

    #: None if the call passes no array.
    place: Place | None
    #: A value for each parameter. Only those of the symbols are final.
    values: list[Any]
    #: For each argument, its parameter's number and the function that gives its value.
    readers: list[tuple[int, Callable[[Any], Any]]]
    outputs: list[Output]
    footprints: Footprints
    #: Its overlaps depend on the addresses, so they hold only for this call.
    assumptions: Assumptions


class Binder:
    def __init__(self, signature: Signature, outputs: Sequence[int]) -> None:
        self._signature = signature
        parameters = signature.parameters
        self.outputs = [parameters[number] for number in outputs]
        self.inputs = [p for p in parameters if p.kind != "symbol" and p.number not in outputs]
        extents = [extent for p in parameters for extent in p.extents]
        self._in_formulas = {number for e in extents if isinstance(e, Formula) for number in e.reads}
        #: The positions of the inputs that the kernel writes.
        self.written = [position for position, each in enumerate(self.inputs) if each.is_written]
        #: Whether a tensor is pinned is more than a recorded call can check.
        self.can_be_recorded = not any(each.is_host_mapped for each in self.inputs)
        self._conflicts = overlap.conflicts(self.inputs)
        #: For each input, a function of the argument. `bind` depends only on their results and on addresses.
        self.fingerprints = [self._fingerprint(parameter) for parameter in self.inputs]

    def order(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """One argument for each input."""
        if not keywords and len(arguments) == len(self.inputs):
            return tuple(arguments)
        names = [parameter.name for parameter in self.inputs]
        rest = names[len(arguments) :]
        for name in keywords:
            if name not in rest:
                raise self._error(
                    f"argument `{name}` is {'given twice' if name in names else 'not a parameter'}"
                )
        given = len(arguments) + len(keywords)
        if given != len(names):
            message = f"expected {len(names)} arguments ({', '.join(names)}), but got {given}"
            if self.outputs:
                message += f"; the call allocates and returns {', '.join(p.name for p in self.outputs)}"
            raise self._error(message)
        return (*arguments, *(keywords[name] for name in rest))

    def bind(self, arguments: Sequence[Any]) -> Binding:
        """While a call is recorded, tensors arrive as `Array`s, and all numbers are traced on a tape."""
        parameters = self._signature.parameters
        values: list[Any] = [None] * len(parameters)
        readers = []
        equations: list[Equation] = []
        places: dict[str, Place] = {}
        given: dict[int, Array] = {}
        for parameter, argument in zip(self.inputs, arguments, strict=True):
            if parameter.is_address and (array := arrays.describe(argument)):
                if arrays.is_torch(argument) and argument.is_neg():
                    raise self._error(
                        f"argument `{parameter.name}` is a lazily negated view; call resolve_neg()"
                    )
                self._check_memory(parameter, array)
                if arrays.is_torch(argument) and not arrays.fits_storage(argument):
                    raise self._error(
                        f"argument `{parameter.name}` reaches past the end of its storage, which has shrunk "
                        f"to {argument.untyped_storage().nbytes()} bytes"
                    )
                if parameter.kind == "tensor":
                    equations += self._equations(parameter, array)
                given[parameter.number] = array
                if not (parameter.is_host_mapped and _is_pinned(argument)):
                    places[parameter.name] = array.place
                read = arrays.address_reader(array.place.library)
                values[parameter.number] = array.address
            else:
                read = self._reader(parameter, argument)
                values[parameter.number] = read(argument)
            readers.append((parameter.number, read))

        place = self._common_place(places)
        sizes = Sizes(self._signature, values)
        sizes.solve(equations)
        outputs = [self._output(parameter, sizes) for parameter in self.outputs]
        for parameter in parameters:
            if values[parameter.number] is None:
                if parameter.kind == "symbol" and parameter.is_used:
                    raise sizes.unknown(parameter)
                values[parameter.number] = 0
        footprints = {p.number: self._footprints(p, given.get(p.number), values) for p in self.inputs}
        assumptions = Assumptions(multiples(parameters, values), self.overlaps(footprints, values))
        return Binding(place, values, readers, outputs, footprints, assumptions)

    def overlaps(self, footprints: Footprints, values: Sequence[Any]) -> OverlapSets:
        """The inputs that overlap at these addresses. Outputs are new, so they overlap nothing."""
        pairs = overlap.overlapping(self._conflicts, footprints, values)
        return overlap.overlap_sets(pairs) if pairs else ()

    def _footprints(
        self, parameter: Parameter, array: Array | None, values: Sequence[Any]
    ) -> list[Footprint] | None:
        if not (parameter.is_address and parameter.is_used):
            return []
        if array and parameter.kind == "tensor":
            footprint = Footprint.of(array.item_bytes, array.shape, array.strides_bytes)
            if parameter.is_written and overlap.overlaps_itself(footprint):
                raise self._error(
                    f"the kernel writes argument `{parameter.name}`, whose own elements overlap, "
                    "as those of a broadcast do; pass a copy"
                )
            return [footprint]
        if parameter.views:
            known = [each for view in parameter.views if (each := overlap.footprint_of(view, values))]
            if len(known) == len(parameter.views):
                return known
        if array:
            return [Footprint.of(array.span_bytes)]
        return [Footprint.of(1)] if parameter.views == () else None

    def _fingerprint(self, parameter: Parameter) -> Callable[[Any], Hashable]:
        if parameter.is_host_mapped:
            return lambda value: (arrays.fingerprint(value), _is_pinned(value))
        if parameter.is_address:
            return arrays.fingerprint
        if not parameter.dtype.is_integer:
            return type
        read = self.scalar_reader(parameter)
        return read if parameter.number in self._in_formulas else lambda value: _multiple(read(value))

    def _reader(self, parameter: Parameter, argument: Any) -> Callable[[Any], Any]:
        """For an argument that is not an array."""
        if not parameter.is_address:
            return self.scalar_reader(parameter)
        if argument is None:
            if parameter.is_used:
                raise self._error(f"argument `{parameter.name}` is None, but the kernel uses it")
            return lambda _: 0
        if parameter.kind == "pointer" and type(argument) in (int, Traced):
            return self.scalar_reader(parameter)
        found = "a sparse tensor" if arrays.is_torch(argument) else type(argument).__name__
        raise self._error(
            f"argument `{parameter.name}` must be a tensor, but is {found}; "
            "pass a dense torch tensor or a NumPy array"
        )

    def scalar_reader(self, parameter: Parameter) -> Callable[[Any], Any]:
        element = parameter.dtype
        convert = converter(element)

        def read(value: Any) -> Any:
            if element.is_float and isinstance(value, (Traced, TracedFloat)):
                return value  # A recording converts these itself.
            try:
                return convert(value)
            except (TypeError, ValueError, RuntimeError):
                problem = f"must be a scalar of type {element}, but is {type(value).__name__}"
            except OverflowError:
                problem = f"is {value}, which does not fit {element}"
            raise self._error(f"argument `{parameter.name}` {problem}")

        return read

    def _check_memory(self, parameter: Parameter, array: Array) -> None:
        subject = f"argument `{parameter.name}`"
        if array.place.gpu is None and array.place.device != "cpu":
            raise self._error(
                f"{subject} is on {array.place.device}, but must be on a CUDA device or the CPU"
            )
        if parameter.is_written and not array.is_writable:
            raise self._error(f"{subject} is read-only, but the kernel writes it")
        if array.address == 0 and array.span_bytes:
            raise self._error(f"{subject} has no memory, as a fake tensor or one whose storage was freed")
        if array.address % array.item_bytes and array.span_bytes:
            raise self._error(f"{subject} is not aligned to its {array.item_bytes}-byte elements")
        for dim, (size, stride) in enumerate(zip(array.shape, array.strides_bytes, strict=True)):
            if size > 1 and (stride < 0 or stride % array.item_bytes):
                raise self._error(
                    f"{subject} has a stride of {stride} bytes in dimension {dim}, "
                    "but a stride must be a whole, non-negative number of elements; pass a copy"
                )

    def _equations(self, parameter: Parameter, array: Array) -> Iterator[Equation]:
        subject, element = f"argument `{parameter.name}`", parameter.dtype
        if not _holds(array.dtype, element):
            packed = ", packed along the last dimension of an integer array" if element.bits < 8 else ""
            message = f"{subject} must have dtype {element}{packed}, but has {array.dtype}"
            if element.startswith("float8") and array.dtype[:11] == element[:11]:
                message += f", whose bits mean other numbers; convert it, or declare it as {array.dtype}"
            else:
                message += "; convert it, or change the parameter's annotation"
            raise self._error(message)
        if len(array.shape) != len(parameter.shape):
            raise self._error(
                f"{subject} must have shape {_show(parameter.shape)}, but has {_show(array.shape)}; "
                "reshape it"
            )

        shape = list(array.shape)
        strides = [max(stride, 0) * 8 // element.bits for stride in array.strides_bytes]
        if element.bits < 8 and shape:
            if shape[-1] > 1 and array.strides_bytes[-1] != array.item_bytes:
                raise self._error(
                    f"{subject} holds packed {element}, so its last dimension must be contiguous"
                )
            shape[-1] *= array.item_bytes * 8 // element.bits
            strides[-1] = 1
            if isinstance(parameter.shape[-1], int) and parameter.shape[-1] == shape[-1] - 1:
                shape[-1] -= 1  # An odd row leaves half of its last byte unused.
        for dim, size in enumerate(shape):
            yield Equation(parameter, "size", dim, parameter.shape[dim], size)
        for dim, stride in enumerate(strides):
            matters = shape[dim] > 1 and 0 not in shape
            yield Equation(parameter, "stride", dim, parameter.strides[dim], stride, matters)

    def _common_place(self, places: dict[str, Place]) -> Place | None:
        first_name, first = next(iter(places.items()), ("", None))
        for name, place in places.items():
            if first and place.device != first.device:
                mapped = [p.name for p in self.inputs if p.is_host_mapped and p.name in (name, first_name)]
                raise self._error(
                    f"argument `{name}` is on {place.device}, but `{first_name}` is on {first.device}"
                    + "".join(f"; `{each}` may be on the CPU only after pin_memory()" for each in mapped)
                )
        return first

    def _output(self, parameter: Parameter, sizes: Sizes) -> Output:
        shape, strides = (
            [sizes.evaluate(extent, (parameter, dim)) for dim, extent in enumerate(extents)]
            for extents in (parameter.shape, parameter.strides)
        )
        if any(extent < 0 for extent in shape + strides):
            raise self._error(
                f"output `{parameter.name}` would have shape {_show(shape)} and strides {_show(strides)}"
            )
        if parameter.dtype.bits < 8 and shape:
            if strides[-1] != 1 or any(stride % 2 for stride in strides[:-1]):
                raise self._error(
                    f"the rows of output `{parameter.name}` must be whole bytes of {parameter.dtype}"
                )
            shape[-1] = (shape[-1] + 1) // 2
            strides[:-1] = [stride // 2 for stride in strides[:-1]]
        return Output(parameter, tuple(shape), tuple(strides))

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self._signature.name}: {message}")


def best_case(parameters: Sequence[Parameter]) -> Assumptions:
    """The assumptions for a call whose arguments are all aligned, and do not overlap."""
    return Assumptions(multiples(parameters, [0] * len(parameters)))


def multiples(parameters: Sequence[Parameter], values: Sequence[Any]) -> dict[str, int]:
    """What the compiler may assume of these values. Zero is a multiple of everything."""
    known: dict[str, int] = {}
    for parameter, value in zip(parameters, values, strict=True):
        if parameter.is_address:
            multiple = 1 if value % ALIGNMENT_BYTES else ALIGNMENT_BYTES
        else:
            multiple = _multiple(value) if parameter.dtype.is_integer else 1
        # The compiler goes by names, which two parameters can share.
        known[parameter.name] = min(multiple, known.get(parameter.name, multiple))
    return {name: multiple for name, multiple in known.items() if multiple > 1}


def _multiple(value: int) -> int:
    value |= 16
    return value & -value


def _holds(stored: str, element: dtype) -> bool:
    """Whether an array of the dtype named `stored` can be a tensor of `element`."""
    if element.bits < 8:
        is_word = stored.removeprefix("u") in ("int8", "int16", "int32", "int64")
        return is_word or stored == f"{element}_x2"
    return stored == element or (element == "bool" and stored in ("int8", "uint8"))


def _show(extents: Sequence[object]) -> str:
    return f"({', '.join(map(str, extents))}{',' * (len(extents) == 1)})"


def _is_pinned(argument: Any) -> bool:
    return arrays.is_torch(argument) and bool(argument.is_pinned())
