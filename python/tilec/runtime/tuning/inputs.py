"""The data that trials run on. This is where the user's functions are called, in the user's own thread."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tilec.errors import ArgumentError
from tilec.ir.host import Parameter
from tilec.runtime.arguments import arrays
from tilec.runtime.jit.kernel import JITKernel
from tilec.runtime.profiling.checking import Harness, as_list, assert_results_close, first_omission
from tilec.runtime.profiling.profiler import Profiler
from tilec.runtime.tuning.bench import Problem, measure
from tilec.runtime.tuning.options import TrialOptions, get_autotune_inputs
from tilec.runtime.tuning.packing import pack, unpack


class Case(NamedTuple):
    """A problem, and what stays with the caller."""

    problem: Problem
    #: Gives a trial's packed results to the user's own check, if there is one.
    check: Callable[[Sequence[Any]], None] | None = None


class Inputs:
    """A configuration may change the parameters. Data may be huge, so only that for the last ones is kept."""

    def __init__(self, options: TrialOptions, arguments: Mapping[str, Any]) -> None:
        """`arguments` are those of the call that asked for tuning, by name."""
        self._options, self._arguments = options, arguments
        self._made: dict[tuple[Parameter, ...], list[Any]] = {}
        self._cases: dict[tuple[Parameter, ...], Case] = {}

    def given(self, kernel: JITKernel) -> list[Any] | None:
        """The user's inputs, or None if they are to be made up. They must not be written."""
        parameters = tuple(kernel.binder.inputs)
        values = get_autotune_inputs()
        if values is None and (supply_prog := self._options.supply_prog):
            if parameters not in self._made:
                self._made.clear()
                self._made[parameters] = as_list(supply_prog(list(parameters)))
            values = self._made[parameters]
        if values is None and parameters and all(map(self._is_passed, parameters)):
            values = [self._arguments[parameter.name] for parameter in parameters]
        return None if values is None else [arrays.borrow(v) if arrays.is_foreign(v) else v for v in values]

    def case(self, kernel: JITKernel) -> Case:
        parameters = tuple(kernel.binder.inputs)
        if parameters not in self._cases:
            self._cases.clear()
            self._cases[parameters] = self._new_case(kernel)
        return self._cases[parameters]

    def time_reference(self, kernel: JITKernel) -> float | None:
        if self._options.ref_prog is None:
            return None
        copies = list(map(arrays.duplicate, self._values(kernel)))
        call = functools.partial(self._options.ref_prog, *copies)
        return measure(call, self._options, _device(kernel, copies), None)

    def recheck(self, kernel: JITKernel) -> None:
        """Raises unless an old record's winner passes today's check. It runs in this process."""
        options, harness, values = self._options, Harness(kernel), self._values(kernel)
        if options.ref_prog is None or options.manual_check_prog is not None:
            if omission := first_omission(harness.run(values)):
                raise AssertionError(omission)
        elif (expected := harness.expect(options.ref_prog, values)).values:
            tolerances = options.atol, options.rtol, options.max_mismatched_ratio
            assert_results_close(harness.run(values, expected.kept), expected.values, *tolerances)

    def _new_case(self, kernel: JITKernel) -> Case:
        options = self._options
        if not options.checks and self.given(kernel) is None:
            return Case(Problem(None, supply_type=options.supply_type, known=self._known(kernel)))
        values = kernel.binder.order(self._values(kernel), {})
        for parameter, value in zip(kernel.binder.inputs, values, strict=True):
            if options.isolate and parameter.is_address and parameter.is_used and type(value) is int:
                raise ArgumentError(
                    f"`{parameter.name}` is an address, which means nothing in a trial's process; "
                    "pass the tensor, or tune with isolate=False"
                )
        inputs = list(map(pack, values))
        if options.ref_prog is None or options.skip_check:
            return Case(Problem(inputs))
        expected, kept = Harness(kernel).expect(options.ref_prog, values)
        kept, device = list(map(pack, kept)), _device(kernel, values)
        if (manual_check := options.manual_check_prog) is None:
            return Case(Problem(inputs, list(map(pack, expected)), kept))

        def check(results: Sequence[Any]) -> None:
            # The user's function may change what it is given.
            manual_check([unpack(each, device) for each in results], list(map(arrays.duplicate, expected)))

        return Case(Problem(inputs, None, kept), check)

    def _values(self, kernel: JITKernel) -> list[Any]:
        if (given := self.given(kernel)) is not None:
            return given
        parameters = tuple(kernel.binder.inputs)
        if parameters not in self._made:
            self._made.clear()
            profiler = Profiler(kernel, self._options.supply_type)
            self._made[parameters] = profiler.make_inputs(False, self._known(kernel))
        return self._made[parameters]

    def _is_passed(self, parameter: Parameter) -> bool:
        """An eager function can also be compiled for a tensor's type, with no tensor."""
        value = self._arguments.get(parameter.name, ...)
        if not parameter.is_address:
            return value is not ...
        return (
            value is None or hasattr(value, "__dlpack__") or (parameter.kind, type(value)) == ("pointer", int)
        )

    def _known(self, kernel: JITKernel) -> dict[str, Any]:
        return {
            parameter.name: value
            for parameter in kernel.signature.parameters
            if not parameter.is_address
            and isinstance(value := self._arguments.get(parameter.name), numbers.Real)
        }


def _device(kernel: JITKernel, values: Sequence[Any]) -> str:
    devices = (array.place.device for array in map(arrays.describe, values) if array)
    return next(devices, kernel.default_place().device)
