"""Works out a program's dynamic sizes from the sizes and strides of a call's tensors.

A size that is declared as `2 * n + 1` and passed as 9 gives `n` = 4. Every other use of `n` must then agree.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilec.errors import ArgumentError
from tilec.ir.host import Formula, Parameter, Signature
from tilec.ir.host.arithmetic import wrapper


class Equation(NamedTuple):
    """One size or stride of an argument."""

    parameter: Parameter
    noun: str
    dim: int
    declared: int | Formula
    actual: int
    #: False for a stride that no element's address depends on.
    is_binding: bool = True


class Sizes:
    """`values` has an entry for each parameter, which is None while it is unknown."""

    def __init__(self, signature: Signature, values: list[Any]) -> None:
        self._signature, self._values = signature, values

    def solve(self, equations: Sequence[Equation]) -> None:
        """Fills in each symbol that the equations determine, and checks that all of them then hold."""
        self._check(equations, self._solve(equations))

    def _solve(self, equations: Sequence[Equation]) -> dict[int, str]:
        """Says which argument each symbol came from."""
        origins: dict[int, str] = {}
        # Sizes go first, so that a wrong stride is reported as that.
        pending = sorted(
            (e for e in equations if isinstance(e.declared, Formula) and e.declared.is_polynomial),
            key=lambda e: (not e.is_binding, e.noun == "stride"),
        )
        while solved := next(filter(None, (_solution(equation, self._values) for equation in pending)), None):
            equation, number, value = solved
            symbol = self._signature.parameters[number]
            if value >> (symbol.dtype.bits - (symbol.dtype.kind == "int")):
                raise self._error(
                    f"argument `{equation.parameter.name}` makes `{symbol.name}` {value}, which does not fit "
                    f'{symbol.dtype}; declare it with T.dynamic("{symbol.name}", "int64")'
                )
            self._values[number], origins[number] = wrapper(symbol.dtype.bits)(value), equation.parameter.name
        return origins

    def _check(self, equations: Sequence[Equation], origins: dict[int, str]) -> None:
        for parameter, noun, dim, declared, actual, is_binding in equations:
            if not is_binding or (expected := self.evaluate(declared, (parameter, dim))) == actual:
                continue
            wanted = str(expected)
            if isinstance(declared, Formula):
                sources = sorted({f"`{origins[n]}`" for n in declared.reads if n in origins})
                wanted = f"{declared} = {expected}" + (f" (from {', '.join(sources)})" if sources else "")
            message = (
                f"argument `{parameter.name}` must have {noun} {wanted} in dimension {dim}, but has {actual}"
            )
            if noun == "stride":
                message += "; pass a contiguous tensor, or declare its strides with T.StridedTensor"
            elif parameter.dtype.bits < 8:
                message += f" (sizes count {parameter.dtype} elements, which the array packs)"
            elif isinstance(declared, int):
                message += "; compile for this size, or declare it with T.dynamic"
            raise self._error(message)

    def evaluate(self, extent: int | Formula, place: tuple[Parameter, int]) -> int:
        if isinstance(extent, int):
            return extent
        subject = f"dimension {place[1]} of `{place[0].name}`"
        for number in sorted(extent.reads):
            if self._values[number] is None:
                raise self.unknown(self._signature.parameters[number], f" for {subject} ({extent})")
        try:
            return extent.evaluate(self._values)
        except ZeroDivisionError:
            raise self._error(f"{subject} is {extent}, which divides by zero") from None

    def unknown(self, symbol: Parameter, purpose: str = "") -> ArgumentError:
        return self._error(f"the arguments' sizes and strides give no value of `{symbol.name}`{purpose}")

    def _error(self, message: str) -> ArgumentError:
        return ArgumentError(f"{self._signature.name}: {message}")


def _solution(equation: Equation, values: Sequence[Any]) -> tuple[Equation, int, int] | None:
    """Solves an equation that is linear in its only unknown, for a value that is not negative."""
    formula = equation.declared
    assert isinstance(formula, Formula)
    unknowns = [number for number in formula.reads if values[number] is None]
    if len(unknowns) != 1:
        return None
    trial, samples = list(values), []
    for trial[unknowns[0]] in range(3):
        samples.append(formula.evaluate(trial))
    slope = samples[1] - samples[0]
    if slope == 0 or samples[2] - samples[1] != slope:
        return None
    value, remainder = divmod(equation.actual - samples[0], slope)
    return (equation, unknowns[0], value) if value >= 0 and remainder == 0 else None
