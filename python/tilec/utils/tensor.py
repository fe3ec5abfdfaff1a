"""Making and comparing PyTorch tensors."""

from __future__ import annotations

from typing import Any

from tilec.dtypes import dtype
from tilec.runtime.profiling.comparison import torch_assert_close
from tilec.runtime.profiling.supply import TensorSupplyType, get_tensor_supply

__all__ = ["TensorSupplyType", "get_tensor_supply", "is_float8_dtype", "map_torch_type", "torch_assert_close"]


def map_torch_type(name: Any) -> Any:
    """The PyTorch type for a dtype or its name."""
    return dtype(name).as_torch()


def is_float8_dtype(torch_dtype: Any) -> bool:
    return bool(torch_dtype.is_floating_point) and "float8" in str(torch_dtype)
