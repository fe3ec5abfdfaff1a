"""The 8-bit float formats that the GPU's tensor cores take."""

from __future__ import annotations

from typing import Any

from tilec.dtypes import dtype

_FORMATS = {"e4m3": dtype("float8_e4m3fn"), "e5m2": dtype("float8_e5m2")}


def determine_fp8_type(fp8_format: str = "e4m3") -> dtype:
    if fp8_format not in _FORMATS:
        raise ValueError(f"the fp8 formats are {' and '.join(_FORMATS)}, but got {fp8_format!r}")
    return _FORMATS[fp8_format]


def determine_torch_fp8_type(fp8_format: str = "e4m3") -> Any:
    return determine_fp8_type(fp8_format).as_torch()
