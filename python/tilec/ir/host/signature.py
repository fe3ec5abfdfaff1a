"""What a program expects of its caller."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tilec.dtypes import dtype
from tilec.errors import SourceLine
from tilec.ir.host import arithmetic
from tilec.ir.host.routine import Routine

_POLYNOMIAL_OPS = {"constant", "addi", "subi", "muli", "extsi", "extui", "trunci"}
_LONGEST_OPERAND = 160


@dataclass(frozen=True)
class Formula:
    """A size or a stride that depends on arguments of the program."""

    #: For people to read. Very long operands are left out.
    text: str
    #: The numbers of those arguments.
    reads: frozenset[int] = field(repr=False)
    #: Whether it only adds, subtracts and multiplies, so that it can be solved for an unknown.
    is_polynomial: bool = field(repr=False)
    #: Takes a value for each argument.
    evaluate: Callable[[Sequence[Any]], int] = field(repr=False, compare=False)
    #: Its arguments are the values with the numbers in `reads`.
    routine: Routine = field(repr=False, compare=False)

    @staticmethod
    def of(routine: Routine, names: Sequence[str]) -> Formula:
        """`names` has the name of each argument of the program."""
        body = routine.body
        arguments = {number: f"values[{number:d}]" for number in body.arguments}
        text, evaluate = _spell(routine, dict(arguments), names), _translate(routine, dict(arguments))
        is_polynomial = all(op.name in _POLYNOMIAL_OPS for op in body.ops)
        return Formula(text, frozenset(body.arguments), is_polynomial, evaluate, routine)

    def __str__(self) -> str:
        return self.text


def _spell(routine: Routine, texts: dict[int, str], names: Sequence[str]) -> str:
    for op in routine.body.ops:
        operands = [texts[n] if len(texts[n]) <= _LONGEST_OPERAND else "..." for n in op.operands]
        texts[op.results[0]] = arithmetic.expression(op, routine.types, operands)
    code = texts[routine.body.yields[0]]
    text = re.sub(r"values\[(\d+)\]", lambda match: names[int(match[1])], re.sub(r"\bi\d+\(", "(", code))
    return text[1:-1] if text.startswith("(") and code.startswith("i") else text


def _translate(routine: Routine, texts: dict[int, str]) -> Callable[[Sequence[Any]], int]:
    lines = ["def evaluate(values):"]
    for op in routine.body.ops:
        name = texts[op.results[0]] = f"_{len(lines)}"
        lines.append(f"{name} = {arithmetic.expression(op, routine.types, [texts[n] for n in op.operands])}")
    namespace = dict(arithmetic.NAMESPACE)
    exec("\n    ".join([*lines, f"return {texts[routine.body.yields[0]]}"]), namespace)
    return namespace["evaluate"]


@dataclass(frozen=True)
class View:
    """A tensor that the program makes of a pointer. `shape` and `strides` count elements."""

    dtype: dtype
    shape: tuple[int | Formula, ...]
    strides: tuple[int | Formula, ...]


@dataclass(frozen=True)
class Parameter:
    """An argument of the program. `shape` and `strides` count elements, and only a tensor has them."""

    number: int
    name: str
    #: One of `tensor`, `pointer`, `scalar` and `symbol`.
    kind: str
    dtype: dtype
    shape: tuple[int | Formula, ...] = ()
    strides: tuple[int | Formula, ...] = ()
    #: Whether the program's effect can depend on it.
    is_used: bool = True
    is_written: bool = False
    #: For a pointer, all that the program reaches through it, if the host can know that. It is empty for
    #: a file that does not say, where a bare address stands for one byte.
    views: tuple[View, ...] | None = None
    #: Whether a call on a GPU may take it in the host's pinned memory.
    is_host_mapped: bool = False

    @property
    def is_address(self) -> bool:
        return self.kind in ("tensor", "pointer")

    # TileLang's questions about a `KernelParam`, which a tuner's `supply_prog` asks.

    def is_scalar(self) -> bool:
        return self.kind != "tensor"

    def is_unsigned(self) -> bool:
        return self.dtype.kind == "uint"

    def is_boolean(self) -> bool:
        return self.dtype == "bool"

    def is_float8(self) -> bool:
        return self.dtype.is_float and self.dtype.bits == 8

    def is_float4(self) -> bool:
        return self.dtype.is_float and self.dtype.bits == 4

    def torch_dtype(self) -> Any:
        return self.dtype.as_torch()

    def tilelang_dtype(self) -> Any:
        return self.dtype

    @property
    def extents(self) -> list[int | Formula]:
        """All its sizes and strides, and those of its views."""
        layouts: list[Parameter | View] = [self, *(self.views or ())]
        return [extent for each in layouts for extent in (*each.shape, *each.strides)]


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    #: The numbers of the parameters that a call allocates and returns.
    outputs: tuple[int, ...]
    pass_configs: dict[str, Any]
    where: SourceLine | None
