"""Checks and times a kernel on inputs that it makes up."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tilec.runtime import timing
from tilec.runtime.comparison import torch_assert_close
from tilec.runtime.supply import TensorSupplyType, supply

if TYPE_CHECKING:
    from tilec.runtime.kernel import JITKernel


class Profiler:
    """Functions given to it take the kernel's inputs, and return its outputs."""

    def __init__(self, kernel: JITKernel, supply_type: TensorSupplyType = TensorSupplyType.Auto) -> None:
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
        """The reference may give None for an output that is not to be compared."""
        inputs = self.make_inputs() if input_tensors is None else input_tensors
        expected = as_list(reference_program(*inputs))
        assert_outputs_close(as_list(self.func(*inputs)), expected, atol, rtol, max_mismatched_ratio)

    def manual_assert_close(
        self,
        reference_program: Callable[..., Any],
        input_tensors: Sequence[Any] | None = None,
        manual_check_prog: Callable[[list[Any], list[Any]], Any] | None = None,
    ) -> None:
        """Gives the kernel's outputs and the reference's to `manual_check_prog`."""
        if manual_check_prog is None:
            raise TypeError("manual_assert_close needs manual_check_prog")
        inputs = self.make_inputs() if input_tensors is None else input_tensors
        expected = as_list(reference_program(*inputs))
        manual_check_prog(as_list(self.func(*inputs)), expected)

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


def as_list(outputs: Any) -> list[Any]:
    return [] if outputs is None else list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]


def _as_tensor(value: Any) -> Any:
    import torch

    if isinstance(value, np.ndarray) and value.dtype.type.__module__ == "ml_dtypes":
        return torch.from_numpy(value.astype(np.float32)).to(getattr(torch, value.dtype.name, torch.float32))
    tensor = torch.as_tensor(value)
    if str(tensor.dtype) == "torch.float4_e2m1fn_x2":
        # PyTorch cannot convert it. Each byte holds two numbers, the first in its low bits.
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=tensor.device)
        pairs = tensor.view(torch.uint8).int()
        return torch.cat([magnitudes, -magnitudes])[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)]
    return tensor


def assert_outputs_close(
    actual: Sequence[Any], expected: Sequence[Any], atol: float, rtol: float, max_mismatched_ratio: float
) -> None:
    if len(actual) != len(expected):
        raise AssertionError(f"the kernel has {len(actual)} outputs, but the reference has {len(expected)}")
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if theirs is not None:
            ours, theirs = _as_tensor(ours), _as_tensor(theirs)
            # PyTorch computes little in fp8, so references often leave such results in a wider type.
            is_fp8 = any(
                tensor.is_floating_point() and tensor.element_size() == 1 for tensor in (ours, theirs)
            )
            torch_assert_close(
                ours,
                theirs,
                rtol,
                atol,
                max_mismatched_ratio,
                check_dtype=not is_fp8,
                base_name=f"output {number}",
                ref_name="the reference",
            )
