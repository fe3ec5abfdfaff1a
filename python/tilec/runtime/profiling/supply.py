"""Makes PyTorch tensors to try a kernel on."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

from tilec.dtypes import dtype
from tilec.errors import ArgumentError
from tilec.ir.host import Formula, Parameter


class TensorSupplyType(enum.Enum):
    #: Whole numbers from -2 to 2, or from 0 if the type is unsigned.
    Integer = 1
    #: Uniform between -1 and 1.
    Uniform = 2
    #: Normal with mean -1.
    Normal = 3
    #: Normal with mean 0.
    Randn = 4
    Zero = 5
    One = 6
    #: `Uniform` for floats of 16 and 32 bits, and `Integer` for the rest.
    Auto = 7


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[Parameter], Any]:
    """A function that makes a tensor for one of `kernel.params`, or anything with a `shape` and a `dtype`."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return lambda parameter: supply(supply_type, device, _as_parameter(parameter))


def _as_parameter(given: Any) -> Parameter:
    if isinstance(given, Parameter):
        return given
    shape = tuple(map(int, given.shape))
    strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return Parameter(0, "tensor", "tensor", dtype(given.dtype), shape, strides)


def supply(
    kind: TensorSupplyType, device: str, parameter: Parameter, values: Sequence[int | None] = ()
) -> Any:
    """`values` has an entry for each parameter of the program, for the sizes that are dynamic."""
    import torch

    if parameter.kind != "tensor":
        raise ArgumentError(
            f"cannot make up a value for the {parameter.kind} `{parameter.name}`; pass input_tensors"
        )
    shape, strides = (
        [_extent(parameter, extent, values) for extent in extents]
        for extents in (parameter.shape, parameter.strides)
    )
    element = parameter.dtype
    if element.bits < 8:
        # Every 4-bit pattern is a small, finite number.
        one = 0x22 if element.is_float else 0x11
        low, high = {TensorSupplyType.Zero: (0, 1), TensorSupplyType.One: (one, one + 1)}.get(kind, (0, 256))
        packed = torch.randint(
            low, high, (*shape[:-1], (shape[-1] + 1) // 2), dtype=torch.uint8, device=device
        )
        return packed.view(element.as_torch())

    if kind == TensorSupplyType.Auto and element.is_float and element.bits in (16, 32):
        kind = TensorSupplyType.Uniform
    data = torch.empty(shape, dtype=torch.float32, device=device)
    if kind in (TensorSupplyType.Zero, TensorSupplyType.One):
        data.fill_(kind == TensorSupplyType.One)
    elif kind in (TensorSupplyType.Integer, TensorSupplyType.Auto) or not element.is_float:
        data.random_(0 if element.kind in ("uint", "bool") else -2, 2 if element == "bool" else 3)
    elif kind == TensorSupplyType.Uniform:
        data.uniform_(-1, 1)
    else:
        data.normal_(-1 if kind == TensorSupplyType.Normal else 0, 1)
    return torch.empty_strided(shape, strides, dtype=element.as_torch(), device=device).copy_(data)


def _extent(parameter: Parameter, extent: int | Formula, values: Sequence[int | None]) -> int:
    if isinstance(extent, int):
        return extent
    if not values or any(values[number] is None for number in extent.reads):
        raise ArgumentError(
            f"cannot make up `{parameter.name}`, which has the dynamic size or stride {extent}; "
            "pass input_tensors or dynamic_symbolic_constraints"
        )
    return extent.evaluate(values)
