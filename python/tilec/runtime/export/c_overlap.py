"""The part of a header that finds which of a launch's tensors overlap, from their declared layouts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilec.compiler import Assumptions
from tilec.dtypes import dtype
from tilec.ir.host import Formula, Parameter, View
from tilec.runtime.arguments import overlap
from tilec.runtime.export import c_code


class OverlapTests:
    """Its statements read each parameter as `v` and its number, and define a flag for each pair."""

    def __init__(self, parameters: Sequence[Parameter]) -> None:
        self._parameters, self._pairs = parameters, overlap.conflicts(parameters)
        self._written = [each for each in parameters if each.kind == "tensor" and each.is_written]
        numbers = sorted({each.number for each in self._written}.union(*self._pairs))
        self._views = {number: _views_of(parameters[number]) for number in numbers}
        views = (view for each in self._views.values() for view in each or ())
        extents = (extent for view in views for extent in (*view.shape, *view.strides))
        #: One of each formula, by its routine.
        self._formulas = {extent.routine: extent for extent in extents if isinstance(extent, Formula)}

    def functions(self) -> Iterator[str]:
        for number, formula in enumerate(self._formulas.values()):
            yield c_code.translate_formula(formula, f"PREFIX_impl_extent_{number}") + "\n"

    def statements(self) -> Iterator[str]:
        if self._formulas:
            # An extent that divides by zero stays negative, which makes its tensor overlap all others.
            yield "PREFIX_impl_call trial = call;"
        for number, formula in enumerate(self._formulas.values()):
            values = "".join(f", v{each}" for each in formula.routine.body.arguments)
            yield f"int64_t extent_{number} = -1;"
            yield f"PREFIX_impl_extent_{number}(&trial, &extent_{number}{values});"
        for number, views in self._views.items():
            for index, view in enumerate(views or ()):
                bits = view.dtype.bits
                extents = map(self._extent, (*view.shape, *view.strides))
                fields = ", ".join([f"v{number}", str(bits), str(len(view.shape)), *extents])
                yield f"const int64_t view_{number}_{index}[] = {{{fields}}};"
                yield f"(void)view_{number}_{index};"
        for first, second in self._pairs:
            yield f"const bool overlap_{first}_{second} = {self._test(first, second)};"

    def checks(self) -> Iterator[tuple[str, str]]:
        """Conditions that refuse a launch, and their messages."""
        for each in self._written:
            message = f"the kernel writes argument `{each.name}`, whose own elements overlap"
            yield f"PREFIX_impl_overlaps_itself(view_{each.number}_0)", message

    def forbidden(self, assumptions: Assumptions) -> dict[str, str]:
        """Each flag that must be false for a variant, and what that asks of the caller."""
        names = [parameter.name for parameter in self._parameters]
        return {
            f"overlap_{first}_{second}": f"`{names[first]}` and `{names[second]}` not to overlap"
            for first, second in self._pairs
            if not assumptions.allows_overlap(first, second)
        }

    def _extent(self, extent: int | Formula) -> str:
        if isinstance(extent, int):
            return str(extent)
        return f"extent_{[*self._formulas].index(extent.routine)}"

    def _test(self, first: int, second: int) -> str:
        ours, theirs = self._views[first], self._views[second]
        if not (ours and theirs):
            return "true"
        return " || ".join(
            f"PREFIX_impl_may_overlap(view_{first}_{a}, view_{second}_{b})"
            for a in range(len(ours))
            for b in range(len(theirs))
        )


def _views_of(parameter: Parameter) -> Sequence[View] | None:
    if parameter.kind == "pointer":
        return [View(dtype("uint8"), (), ())] if parameter.views == () else parameter.views
    return [View(parameter.dtype, parameter.shape, parameter.strides)]
