"""The dtypes by name. Vectors such as `T.float16x2` are made when they are first looked up."""

import builtins
from typing import Any

from tilec.dtypes import dtype

__all__ = [
    "bfloat16", "bool", "boolean", "double", "dtype", "e4m3_float8", "e4m3fnuz_float8", "e5m2_float8",
    "float", "float4_e2m1_unpacked", "float4_e2m1fn", "float8_e4m3", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "float16", "float32", "float64", "get_tvm_dtype",
    "half", "handle", "int", "int4", "int8", "int16", "int32", "int64", "is_f8f6f4_family", "is_float4",
    "is_float4_e2m1_unpacked", "is_float4_e2m1fn", "long", "ptr", "short", "tfloat32", "uint", "uint4",
    "uint8", "uint16", "uint32", "uint64", "ulong", "void",
]  # fmt: skip

bool = boolean = dtype("bool")
int4 = dtype("int4")
int8 = dtype("int8")
int16 = short = dtype("int16")
int32 = int = dtype("int32")
int64 = long = dtype("int64")
uint4 = dtype("uint4")
uint8 = dtype("uint8")
uint16 = dtype("uint16")
uint32 = uint = dtype("uint32")
uint64 = ulong = dtype("uint64")
float16 = half = dtype("float16")
float32 = float = dtype("float32")
float64 = double = dtype("float64")
bfloat16 = dtype("bfloat16")
tfloat32 = dtype("tfloat32")
float8_e4m3 = e4m3_float8 = dtype("float8_e4m3")
float8_e4m3fn = dtype("float8_e4m3fn")
float8_e4m3fnuz = e4m3fnuz_float8 = dtype("float8_e4m3fnuz")
float8_e5m2 = e5m2_float8 = dtype("float8_e5m2")
float8_e5m2fnuz = dtype("float8_e5m2fnuz")
float8_e8m0fnu = dtype("float8_e8m0fnu")
float4_e2m1fn = float4_e2m1_unpacked = dtype("float4_e2m1fn")
handle = ptr = void = dtype("handle")
get_tvm_dtype = dtype


def is_float4(value: Any) -> builtins.bool:
    """Whether the dtype is the float of 4 bits."""
    return dtype(value).is_float4()


is_float4_e2m1fn = is_float4


def is_float4_e2m1_unpacked(value: Any) -> builtins.bool:
    """As the method of `dtype`."""
    return dtype(value).is_float4_e2m1_unpacked()


def is_f8f6f4_family(value: Any) -> builtins.bool:
    """Whether the dtype is a float of 8 bits or fewer."""
    return dtype(value).is_float and dtype(value).bits <= 8
