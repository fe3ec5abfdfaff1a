"""Element types, and their names in MLIR, NumPy and PyTorch."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple


class _Format(NamedTuple):
    kind: str
    bits: int
    mlir: str


# Where two names have one MLIR type, `dtype.from_mlir` gives the first.
_FORMATS = {
    "bool": _Format("bool", 8, "i1"),
    **{f"int{bits}": _Format("int", bits, f"i{bits}") for bits in (4, 8, 16, 32, 64)},
    **{f"uint{bits}": _Format("uint", bits, f"ui{bits}") for bits in (4, 8, 16, 32, 64)},
    **{f"float{bits}": _Format("float", bits, f"f{bits}") for bits in (16, 32, 64)},
    "tfloat32": _Format("float", 32, "f32"),
    "bfloat16": _Format("float", 16, "bf16"),
    "float8_e4m3fn": _Format("float", 8, "f8E4M3FN"),
    "float8_e4m3": _Format("float", 8, "f8E4M3FN"),
    "float8_e4m3fnuz": _Format("float", 8, "f8E4M3FNUZ"),
    "float8_e5m2": _Format("float", 8, "f8E5M2"),
    "float8_e5m2fnuz": _Format("float", 8, "f8E5M2FNUZ"),
    "float8_e8m0fnu": _Format("float", 8, "f8E8M0FNU"),
    "float4_e2m1fn": _Format("float", 4, "f4E2M1FN"),
    "handle": _Format("handle", 64, "i64"),
}

ALIASES = {
    "short": "int16",
    "int": "int32",
    "long": "int64",
    "uint": "uint32",
    "ulong": "uint64",
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "float4_e2m1_unpacked": "float4_e2m1fn",
    "e4m3_float8": "float8_e4m3",
    "e5m2_float8": "float8_e5m2",
    "e4m3fnuz_float8": "float8_e4m3fnuz",
}

# The names that NumPy and PyTorch know these types by.
_HOST_NAMES = {"tfloat32": "float32", "float8_e4m3": "float8_e4m3fn", "handle": "int64"}
_TORCH_PACKED = {"int4": "int8", "uint4": "uint8", "float4_e2m1fn": "float4_e2m1fn_x2"}


class dtype(str):
    """An element type. It equals its name, and calling it casts.

    `dtype(x)` takes a name, an alias, or a PyTorch, NumPy or Python type. A name
    such as `float16x2` is a vector of that many lanes.
    """

    _known: ClassVar[dict[object, dtype]] = {}
    _construct: ClassVar[Callable[..., Any] | None] = None

    #: A plain `str`.
    name: str
    #: One of `bool`, `int`, `uint`, `float` and `handle`.
    kind: str
    #: The width of one lane in memory.
    bits: int
    lanes: int
    #: The type of one lane.
    element: dtype
    #: The MLIR type of one lane, as text.
    mlir: str

    def __new__(cls, value: Any) -> dtype:
        try:
            return cls._known[value]
        except (KeyError, TypeError):
            pass
        name = _name_of(value)
        vector = re.fullmatch(r"(\w+[^_])x(2|4|8|16|32|64)", name)
        element, lanes = (vector[1], int(vector[2])) if vector else (name, 1)
        element = ALIASES.get(element, element)
        if element not in _FORMATS:
            raise TypeError(f"{value!r} is not a dtype; the dtypes are {', '.join(_FORMATS)}")
        name = f"{element}x{lanes}" if vector else element
        if name not in cls._known:
            self = super().__new__(cls, name)
            self.kind, self.bits, self.mlir = _FORMATS[element]
            self.name, self.lanes = str(name), lanes
            self.element = cls(element) if vector else self
            cls._known.setdefault(name, self)  # Only now may other threads see it.
        return cls._known.setdefault(value, cls._known[name])

    @classmethod
    def from_mlir(cls, text: str) -> dtype:
        for name, format in _FORMATS.items():
            if format.mlir == text:
                return cls(name)
        raise TypeError(f"the MLIR type {text} is not a dtype")

    @property
    def bytes(self) -> int:
        """The size of all the lanes, rounded up to whole bytes."""
        return (self.bits * self.lanes + 7) // 8

    itemsize = bytes

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    def is_float4(self) -> bool:
        """Whether its lanes are `float4_e2m1fn`, the one float of 4 bits."""
        return self.is_float and self.bits == 4

    is_float4_e2m1fn = is_float4

    def is_float4_e2m1_unpacked(self) -> bool:
        """Never: that name is an alias, and the compiler unpacks operands where an instruction needs it."""
        return False

    def with_lanes(self, lanes: int) -> dtype:
        return dtype(f"{self.element}x{lanes}") if lanes > 1 else self.element

    def as_torch(self) -> Any:
        """The PyTorch type of one lane. For a 4-bit type it is the byte that holds two."""
        import torch

        name = _TORCH_PACKED.get(self.element) or _HOST_NAMES.get(self.element, self.element)
        return getattr(torch, name)

    def as_numpy(self) -> Any:
        """The NumPy type of one lane, from ml_dtypes where NumPy has none."""
        import ml_dtypes
        import numpy

        name = _HOST_NAMES.get(self.element, self.element)
        return numpy.dtype(getattr(ml_dtypes, name, str(name)))

    @staticmethod
    def define_call(construct: Callable[..., Any]) -> None:
        """Makes `type(...)` mean `construct(type, ...)`. The language, which has the values, gives it."""
        dtype._construct = construct

    def __call__(self, *values: Any, is_size_var: bool = False) -> Any:
        if dtype._construct is None:
            raise TypeError(f"calling {self} makes a value of a kernel, so import tilec.language first")
        return dtype._construct(self, *values)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return dtype, (str(self),)


def _name_of(value: Any) -> str:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, type):
        return value.__name__
    name = str(value).removeprefix("torch.")
    return "float4_e2m1fn" if name == "float4_e2m1fn_x2" else name


def scalar_dtypes() -> list[dtype]:
    """Every dtype of one lane."""
    return [dtype(name) for name in _FORMATS]
