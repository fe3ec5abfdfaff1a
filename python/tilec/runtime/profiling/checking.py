"""Runs a kernel and its reference so that an element that is never written cannot pass for a right one.

No one value marks such an element: any integer may be the answer, and recycled memory often holds it. So the
kernel runs twice, on outputs that are filled with different bytes, and an element that follows the filling is
unwritten. Filling the reference's arguments likewise shows which elements are meant to stay as they were.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilec.ir.host import Parameter
from tilec.runtime.arguments import arrays
from tilec.runtime.arguments.arrays import Place
from tilec.runtime.arguments.binding import Binder
from tilec.runtime.launch.kernel import BaseKernel
from tilec.runtime.profiling.comparison import as_tensor, assert_outputs_close, describe_element, mismatches

#: NaN or -1, and a large positive number.
_FILLS = (0xFF, 0x7A)


class Expected(NamedTuple):
    """What the reference says of each tensor that is judged."""

    #: None for one that is not to be compared.
    values: Sequence[Any]
    #: For one that is passed in, a mask of the elements that need not be written. Otherwise None.
    kept: Sequence[Any]


class Result(NamedTuple):
    parameter: Parameter
    #: After each run. What is `unwritten` holds that run's filling.
    values: Sequence[Any]
    #: A mask of the elements that should have been written and were not.
    unwritten: Any
    #: What was passed in, if anything.
    original: Any

    @property
    def omission(self) -> str | None:
        count, total = int(self.unwritten.sum()), int(np.prod(self.unwritten.shape))
        name = self.parameter.name
        return f"the kernel never writes {count} of the {total} elements of `{name}`" if count else None


class Harness:
    """A kernel is judged by its outputs, or if it has none, by the tensors that it writes."""

    def __init__(self, kernel: BaseKernel) -> None:
        self._binder, self._default_place = kernel.binder, kernel.default_place()
        self._judged = kernel.binder.outputs or [p for p in kernel.binder.inputs if p.is_written]
        #: The judged parameters whose old contents cannot matter to the kernel.
        self._filled = {p.number for p in kernel.binder.outputs} or kernel.write_only_parameters()
        self._kernel = kernel

    @functools.cached_property
    def _taking_outputs(self) -> BaseKernel:
        """The same code, but its outputs are arguments too."""
        twin = self._kernel.without_code()
        twin.steps = self._kernel.steps
        twin.binder = Binder(twin.signature, outputs=())
        return twin

    def prepare(
        self, inputs: Sequence[Any], device: str | None = None
    ) -> tuple[Callable[[], Any], list[Any]]:
        """A launch on new copies of all that it writes, and the arrays by which it is judged."""
        arguments = {
            parameter.number: arrays.duplicate(value) if parameter.is_written else _borrowed(value)
            for parameter, value in zip(self._binder.inputs, self._binder.order(inputs, {}), strict=True)
        }
        binding = self._binder.bind(list(arguments.values()))
        place = binding.place or Place(self._default_place.library, device or self._default_place.device)
        for parameter, shape, strides in binding.outputs:
            arguments[parameter.number] = arrays.allocator(place, parameter.dtype, shape, strides)()
            _fill(arguments[parameter.number], 0)
        call = functools.partial(self._taking_outputs, *(arguments[number] for number in sorted(arguments)))
        return call, [arguments[parameter.number] for parameter in self._judged]

    def run(self, inputs: Sequence[Any], kept: Sequence[Any] = (), device: str | None = None) -> list[Result]:
        """`kept` is as in `Expected`."""

        def launch(turn: int | None) -> list[Any]:
            call, judged = self.prepare(inputs, device)
            self._fill(judged, turn)
            call()
            return judged

        runs = [launch(turn) for turn in range(len(_FILLS) if self._filled else 1)]
        unfilled, results = functools.cache(lambda: launch(None)), []
        for at, (parameter, original) in enumerate(zip(self._judged, self._given(inputs), strict=True)):
            values, unwritten = [run[at] for run in runs], np.zeros((), np.bool_)
            if parameter.number in self._filled and _is_array(values[0]):
                unwritten = _follows_filling(values, parameter.dtype.bits)
            if unwritten.any() and kept and kept[at] is not None:
                unwritten, values = unwritten & ~_like(kept[at], unwritten), [unfilled()[at]]
                _bits(values[0])[unwritten] = _filling(values[0], 0)
            results.append(Result(parameter, values, unwritten, original))
        return results

    def expect(self, reference: Callable[..., Any], inputs: Sequence[Any]) -> Expected:
        """The reference returns the judged tensors or, like the kernel, changes its arguments."""
        inputs = self._binder.order(inputs, {})
        values, is_in_place = self._ask(reference, inputs, None)
        kept: list[Any] = [None] * len(self._judged)
        if self._binder.outputs or len(values) != len(self._judged):
            return Expected(values, kept)
        refills = [self._ask(reference, inputs, turn)[0] for turn in range(len(_FILLS)) if self._filled]
        for at, (parameter, original) in enumerate(zip(self._judged, self._given(inputs), strict=True)):
            if not _is_array(original):
                values[at] = None if is_in_place else values[at]
                continue
            if parameter.number in self._filled and values[at] is not None:
                kept[at] = _kept(original, values[at], [each[at] for each in refills])
            is_left_alone = is_in_place and bool((_bits(values[at]) == _bits(original)).all())
            if is_left_alone and (kept[at] is None or _follows_filling([x[at] for x in refills]).all()):
                values[at] = None
        return Expected(values, kept)

    def _ask(
        self, reference: Callable[..., Any], inputs: Sequence[Any], turn: int | None
    ) -> tuple[list[Any], bool]:
        copies = list(map(arrays.duplicate, inputs))
        self._fill(self._given(copies), turn)
        returned = reference(*copies)
        is_in_place = returned is None and not self._binder.outputs
        return self._given(copies) if is_in_place else as_list(returned), is_in_place

    def _given(self, inputs: Sequence[Any]) -> list[Any]:
        """The argument for each judged parameter, or None for an output."""
        given = dict(zip((parameter.number for parameter in self._binder.inputs), inputs, strict=True))
        return [_borrowed(given.get(parameter.number)) for parameter in self._judged]

    def _fill(self, judged: Sequence[Any], turn: int | None) -> None:
        for parameter, array in zip(self._judged, judged, strict=True):
            if turn is not None and parameter.number in self._filled and _is_array(array):
                _fill(array, turn)


def assert_results_close(
    results: Sequence[Result], expected: Sequence[Any], atol: float, rtol: float, max_mismatched_ratio: float
) -> None:
    """The allowance for mismatches covers no element that the kernel has left as it was."""
    if len(results) != len(expected):
        raise AssertionError(f"the kernel has {len(results)} outputs, but the reference has {len(expected)}")
    for result, theirs in zip(results, expected, strict=True):
        if theirs is not None:
            _assert_written(result, theirs, atol, rtol)
    # An atomic that starts from the filling may be right for one of them.
    for run in (0, -1):
        ours = [result.values[run] for result in results]
        assert_outputs_close(ours, expected, atol, rtol, max_mismatched_ratio)


def _assert_written(result: Result, expected: Any, atol: float, rtol: float) -> None:
    ours, theirs = as_tensor(result.values[0]), as_tensor(expected)
    problem, where = result.omission, as_tensor(result.unwritten)
    if not problem and result.original is not None and ours.shape == theirs.shape == result.original.shape:
        is_unchanged = as_tensor(_bits(result.values[0]) == _bits(result.original))
        where = is_unchanged & mismatches(ours, theirs, rtol, atol)
        if count := int(where.sum()):
            problem = f"the kernel leaves {count} elements of `{result.parameter.name}` as they were"
    if problem:
        is_comparable = where.shape == ours.shape == theirs.shape
        first = f"; the first is {describe_element(where, ours, theirs)}" if is_comparable else ""
        raise AssertionError(problem + first)


def first_omission(results: Sequence[Result]) -> str | None:
    return next(filter(None, (result.omission for result in results)), None)


def as_list(outputs: Any) -> list[Any]:
    return [] if outputs is None else list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def _kept(original: Any, expected: Any, refilled: Sequence[Any]) -> Any:
    """The elements whose expected value comes from the tensor's old contents."""
    first, second = map(as_tensor, refilled)
    if first.shape != as_tensor(original).shape:
        return None
    kept = mismatches(first, second, rtol=1e-2, atol=1e-2)
    # A tensor of zeros is the usual way to spare a kernel the writing of zeros.
    kept = kept if _bits(original).any() else kept | (as_tensor(expected).double() == 0)
    return (
        kept if kept.shape == original.shape else kept.reshape(*original.shape, -1).any(-1)
    )  # Pairs of fp4.


def _follows_filling(values: Sequence[Any], element_bits: int = 8) -> Any:
    first, second = (_bits(value) ^ _filling(value, turn) for turn, value in enumerate(values))
    changed = first | second
    if element_bits != 4:
        return changed == 0
    shifts = range(0, 8 * values[0].itemsize, element_bits)
    return functools.reduce(operator.or_, (changed >> shift & 15 == 0 for shift in shifts))


def _filling(array: Any, turn: int) -> int:
    if str(array.dtype).endswith("bool"):
        return 1 - turn
    return int.from_bytes(bytes([_FILLS[turn]]) * array.itemsize, signed=True)


def _fill(array: Any, turn: int) -> None:
    _bits(array)[...] = _filling(array, turn)


def _bits(array: Any) -> Any:
    """The same memory as signed integers."""
    name = f"int{8 * array.itemsize}"
    if isinstance(array, np.ndarray):
        return array.view(name)
    return array.detach().view(getattr(importlib.import_module("torch"), name))


def _like(mask: Any, other: Any) -> Any:
    return as_tensor(mask).to(other.device) if arrays.is_torch(other) else as_tensor(mask).cpu().numpy()


def _borrowed(value: Any) -> Any:
    return arrays.borrow(value) if arrays.is_foreign(value) else value


def _is_array(value: Any) -> bool:
    return arrays.describe(value) is not None
