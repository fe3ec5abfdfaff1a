"""Compares tensors, allowing a share of their elements to differ."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "LHS",
    ref_name: str = "RHS",
) -> bool:
    """Fails if more than `max_mismatched_ratio` of the elements have `|a - b| > atol + rtol * |b|`.

    That allowance never covers a NaN or an infinity that the other tensor lacks.
    """
    import torch

    properties = {"shape": True, "device": check_device, "dtype": check_dtype, "layout": check_layout}
    pairs = {
        name: (getattr(tensor_a, name), getattr(tensor_b, name)) for name, on in properties.items() if on
    }
    if check_stride:
        pairs["strides"] = tensor_a.stride(), tensor_b.stride()
    for name, (first, second) in pairs.items():
        if first != second:
            raise AssertionError(f"{base_name} has {name} {first}, but {ref_name} has {second}")

    a, b = _widened(tensor_a, tensor_b)
    differs = mismatches(a, b, rtol, atol, equal_nan)
    count, allowed = int(differs.sum()), int(a.numel() * max_mismatched_ratio)
    summary = f"{base_name} and {ref_name} differ in {count} of {a.numel()} elements, and {allowed} may"
    if verbose:
        print(summary)
    if count > allowed:
        errors = torch.where(differs, (a - b).abs().nan_to_num(nan=torch.inf), -1)
        raise AssertionError(
            f"{summary} (rtol {rtol}, atol {atol}); the worst is {describe_element(errors, a, b)}"
        )
    if count and (is_special := differs & ~(a.isfinite() & b.isfinite())).any():
        raise AssertionError(
            f"{base_name} and {ref_name} differ by a NaN or an infinity in {int(is_special.sum())} of "
            f"{a.numel()} elements; the first is {describe_element(is_special, a, b)}"
        )
    return True


def mismatches(a: Any, b: Any, rtol: float, atol: float, equal_nan: bool = True) -> Any:
    return ~importlib.import_module("torch").isclose(*_widened(a, b), rtol, atol, equal_nan)


def describe_element(scores: Any, a: Any, b: Any) -> str:
    """The first of those with the highest score."""
    # PyTorch's own `unravel_index` takes seconds to import SymPy.
    index = tuple(map(int, np.unravel_index(int(scores.float().argmax()), tuple(a.shape))))
    return f"at {index}: {a[index].item()} against {b[index].item()}"


def _widened(*tensors: Any) -> list[Any]:
    import torch

    is_narrow = all(tensor.is_floating_point() and tensor.element_size() <= 4 for tensor in tensors)
    common = torch.float32 if is_narrow else torch.float64
    return [tensor.detach().to_dense().to(tensors[0].device, common) for tensor in tensors]


def as_tensor(value: Any) -> Any:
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
            ours, theirs = as_tensor(ours), as_tensor(theirs)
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
