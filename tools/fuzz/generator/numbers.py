"""Arithmetic on expressions whose values are integers of bounded magnitude."""

from __future__ import annotations

from typing import NamedTuple

#: No value is larger. Tensor cores sum in fewer bits than float32 has.
LARGEST = 1 << 22
#: The magnitude up to which each dtype has every integer.
EXACT = {
    "float16": 2048,
    "bfloat16": 256,
    "float32": LARGEST,
    "float64": LARGEST,
    "float8_e4m3fn": 16,
    "float8_e5m2": 8,
    "float8_e4m3fnuz": 16,
    "float8_e5m2fnuz": 8,
    "float4_e2m1fn": 4,
    "int4": 7,
    "uint8": 255,
    "int8": 127,
    "int16": 32767,
    "int32": LARGEST,
    "int64": LARGEST,
}
FP8 = [dtype for dtype in EXACT if dtype.startswith("float8")]
#: What a tensor has in place of each 4-bit dtype, which NumPy would have to pack.
WIDENED = {"float4_e2m1fn": "float16", "int4": "int8"}
#: The dtypes in which programs compute. The others are only stored, converted and given to gemms.
ARITHMETIC = [dtype for dtype in EXACT if dtype not in (*FP8, *WIDENED, "uint8")]
#: Every buffer may hold at least this.
SMALL = 3
INT32_MAX = 2**31 - 1


class Value(NamedTuple):
    #: It needs no parentheses as an operand.
    text: str
    dtype: str
    bound: int


class Index(NamedTuple):
    """An int32 in `range(extent)`."""

    text: str
    extent: int

    @property
    def value(self) -> Value:
        return Value(self.text, "int32", self.extent)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def converted(bound: int, source: str, target: str) -> int | None:
    """The bound after a conversion, which may round, saturate or wrap. None if its result is not defined."""
    if source == target or (bound <= EXACT[target] and target != "uint8"):
        return bound
    if not is_float(target):
        return None if is_float(source) else EXACT[target] + (target != "uint8" and EXACT[target] < LARGEST)
    rounded = 1 << (bound - 1).bit_length()
    return None if target == "float16" and rounded > 1 << 15 else rounded


def cast(value: Value, dtype: str) -> Value:
    """`dtype` must have all of its values."""
    return value if value.dtype == dtype else Value(f"T.{dtype}({value.text})", dtype, value.bound)


def narrow(value: Value, bound: int) -> Value:
    """A value within `bound`. A remainder keeps more of an error in `value` than a clamp would."""
    if value.bound <= bound:
        return value
    bound = min(bound, 6)
    return Value(f"({cast(value, 'int32').text} % {2 * bound + 1} - {bound})", "int32", bound)


def storable(value: Value, dtype: str, room: int) -> Value:
    """A value that, once a store has converted it to `dtype`, is within `room`. Its bound is the one then."""
    if dtype == "uint8" and value.dtype != dtype:
        mask = min(room, SMALL)
        return Value(f"({cast(value, 'int32').text} & {mask})", "int32", mask)
    bound = converted(value.bound, value.dtype, dtype)
    if bound is None or bound > room:
        return narrow(value, min(room, EXACT[dtype]))
    return value._replace(bound=bound)


def unify(a: Value, b: Value, bound: int) -> tuple[Value, Value]:
    """The operands in one dtype, which has the integers up to `bound`."""
    if a.dtype == b.dtype and a.dtype in ARITHMETIC and bound <= EXACT[a.dtype]:
        return a, b
    dtype = "float32" if is_float(a.dtype) or is_float(b.dtype) else "int32"
    return cast(a, dtype), cast(b, dtype)


def binary(operator: str, a: Value, b: Value) -> Value:
    """`operator` is one of + - * min max."""
    bound = {"+": a.bound + b.bound, "-": a.bound + b.bound, "*": a.bound * b.bound}.get(
        operator, max(a.bound, b.bound)
    )
    if bound > LARGEST:
        a, b = (narrow(a, SMALL), b) if a.bound > b.bound else (a, narrow(b, SMALL))
        return binary(operator, a, b)
    a, b = unify(a, b, max(bound, a.bound, b.bound))
    text = f"T.{operator}({a.text}, {b.text})" if operator.isalpha() else f"({a.text} {operator} {b.text})"
    return Value(text, a.dtype, bound)
