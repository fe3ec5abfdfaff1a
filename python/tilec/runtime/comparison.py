"""Compares tensors, allowing a share of their elements to differ."""

from __future__ import annotations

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
    """Fails if more than `max_mismatched_ratio` of the elements have `|a - b| > atol + rtol * |b|`."""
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

    is_narrow = all(
        tensor.is_floating_point() and tensor.element_size() <= 4 for tensor in (tensor_a, tensor_b)
    )
    common = torch.float32 if is_narrow else torch.float64
    a, b = (tensor.detach().to_dense().to(tensor_a.device, common) for tensor in (tensor_a, tensor_b))
    differs = ~torch.isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    count, allowed = int(differs.sum()), int(a.numel() * max_mismatched_ratio)
    summary = f"{base_name} and {ref_name} differ in {count} of {a.numel()} elements, and {allowed} may"
    if verbose:
        print(summary)
    if count > allowed:
        errors = torch.where(differs, (a - b).abs().nan_to_num(nan=torch.inf), -1)
        # PyTorch's own `unravel_index` takes seconds to import SymPy.
        worst = tuple(int(index) for index in np.unravel_index(int(errors.argmax()), tuple(a.shape)))
        raise AssertionError(
            f"{summary} (rtol {rtol}, atol {atol}); "
            f"the worst is at {worst}: {a[worst].item()} against {b[worst].item()}"
        )
    return True
