"""Checks and times a kernel on inputs that it makes up."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilec.runtime.launch.kernel import BaseKernel
from tilec.runtime.profiling import timing
from tilec.runtime.profiling.checking import Harness, Result, as_list, assert_results_close
from tilec.runtime.profiling.comparison import assert_outputs_close
from tilec.runtime.profiling.supply import TensorSupplyType, supply


class Profiler:
    """Functions given to it take the kernel's inputs, and return its outputs."""

    def __init__(self, kernel: BaseKernel, supply_type: TensorSupplyType = TensorSupplyType.Auto) -> None:
        self.func = kernel
        self.params = kernel.params
        self.result_idx = kernel.out_idx
        self.supply_type = supply_type

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.func(*arguments, **keywords)

    def make_inputs(
        self,
        with_output: bool = False,
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        device: str | None = None,
    ) -> list[Any]:
        """A tensor for each input. The constraints give dynamic sizes and scalars their values, by name."""
        known = dynamic_symbolic_constraints or {}
        values = [known.get(parameter.name) for parameter in self.func.signature.parameters]
        device = device or self.func.default_place().device
        return [
            known[p.name]
            if p.kind == "scalar" and p.name in known
            else supply(self.supply_type, device, p, values)
            for p in (self.params if with_output else self.func.binder.inputs)
        ]

    # TileLang's name for it, which programs use although it is private.
    _get_inputs = make_inputs

    def run_once(self, func: Callable[..., Any] | None = None) -> Any:
        return (func or self.func)(*self.make_inputs())

    def assert_allclose(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        atol: float = 1e-2,
        rtol: float = 1e-2,
        max_mismatched_ratio: float = 0.01,
    ) -> None:
        """The allowance for mismatches covers no unwritten element, and no unexpected NaN or infinity.

        The reference may give None for an output that is not to be compared. A kernel without outputs is
        judged by the tensors that it writes, which the reference returns or changes in place.
        """
        results, expected = self._run_both(reference_program, input_tensors)
        if all(value is None for value in expected):
            raise AssertionError("the reference neither returns a result nor changes a tensor to compare")
        assert_results_close(results, expected, atol, rtol, max_mismatched_ratio)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None,
    ) -> None:
        """Gives the kernel's outputs and the reference's to `manual_check_prog`. Unwritten bits are ones."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs manual_check_prog")
        results, expected = self._run_both(reference_program, input_tensors)
        manual_check_prog([result.values[0] for result in results], list(expected))

    def _run_both(
        self, reference: Callable[..., Any], inputs: Sequence[Any] | None
    ) -> tuple[list[Result], Sequence[Any]]:
        inputs, harness = self.make_inputs() if inputs is None else inputs, Harness(self.func)
        expected = harness.expect(reference, inputs)
        return harness.run(inputs, expected.kept), expected.values

    def assert_consistent(self, repeat: int = 10) -> None:
        """Checks that runs on the same inputs agree, which a kernel with a race may not."""
        inputs = self.make_inputs()

        def results() -> list[Any]:
            """The arguments count too, since a kernel may write to them."""
            arguments = copy.deepcopy(inputs)
            return [*as_list(self.func(*arguments)), *arguments]

        first = results()
        for _ in range(repeat):
            assert_outputs_close(results(), first, 1e-8, 1e-5, 0)

    def do_bench(
        self,
        func: Callable[..., Any] | None = None,
        warmup: float = 25,
        rep: float = 100,
        n_warmup: int = 0,
        n_repeat: int = 0,
        input_tensors: Sequence[Any] | None = None,
        backend: str = "event",
        quantiles: Sequence[float] | None = None,
        return_mode: str = "mean",
        dynamic_symbolic_constraints: Mapping[str, int] | None = None,
        **options: Any,
    ) -> Any:
        """Times the kernel, or `func` on the kernel's inputs, with `tilec.profiler.do_bench`."""
        if input_tensors is None:
            input_tensors = self.make_inputs(dynamic_symbolic_constraints=dynamic_symbolic_constraints)
        call = functools.partial(func or self.func, *input_tensors)
        return timing.do_bench(
            call,
            warmup,
            rep,
            n_warmup,
            n_repeat,
            quantiles,
            backend=backend,
            return_mode=return_mode,
            **options,
        )
