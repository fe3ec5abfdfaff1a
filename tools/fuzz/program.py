"""A generated program, and its text."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from tools.fuzz.harness import Tensor


@dataclass(frozen=True)
class Statement:
    """A line and the block under it, or lines that only work together; and what the shrinker has to know."""

    text: str
    body: tuple[Statement, ...] = ()
    otherwise: tuple[Statement, ...] = ()
    #: The buffer or variable that has no value until this has run.
    defines: str | None = None
    #: What it cannot do without, besides the names in its text.
    needs: tuple[str, ...] = ()
    #: Whether the rest of its block cannot do without it.
    is_needed: bool = False
    #: Other lines that are valid in its place.
    simpler: tuple[str, ...] = ()
    #: If the body is valid on its own: the lines that then go before it.
    opening: tuple[str, ...] | None = None

    def lines(self) -> Iterator[str]:
        yield from self.text.splitlines()
        yield from _indented(self.body)
        if self.otherwise:
            yield "else:"
            yield from _indented(self.otherwise)


@dataclass(frozen=True)
class Parameter:
    annotation: str
    argument: Tensor | int


@dataclass(frozen=True)
class Program:
    """Its text has only the parameters and declarations that the kernel mentions."""

    parameters: dict[str, Parameter]
    #: The lines that open the kernel, by the buffer that each is about.
    declarations: tuple[tuple[str, str], ...]
    kernel: Statement
    pass_configs: dict[str, bool] = field(default_factory=dict)
    #: The head of a loop around the kernel, whose variable is `launch`.
    host: str | None = None

    @property
    def _used(self) -> set[str]:
        used = names_in([self.host or "", *self.kernel.lines()])
        for name, line in reversed(self.declarations):
            used |= names_in([line] * (name in used))
        return used

    @property
    def arguments(self) -> dict[str, Tensor | int]:
        used = self._used
        return {name: each.argument for name, each in self.parameters.items() if name in used}

    def with_nans(self) -> Program:
        """The same program, with a few NaNs in each tensor of floats and only NaNs around it."""
        parameters = {
            name: replace(each, argument=_with_nans(each.argument))
            for name, each in self.parameters.items()
            if isinstance(each.argument, Tensor) and "float" in each.argument.dtype
        }
        return replace(self, parameters=self.parameters | parameters)

    @property
    def source(self) -> str:
        """A module that defines `main`."""
        (header, *body), used = self.kernel.lines(), self._used
        opening = [f"    {line}" for name, line in self.declarations if name in used]
        code = [header, *opening, *body]
        code = [self.host, *(f"    {line}" for line in code)] if self.host else code
        # This drops the parentheses that every expression is written with.
        kernel = ast.unparse(ast.parse("\n".join(code))).replace("'", '"')
        lines = [
            "import tilec",
            "import tilec.language as T",
            "",
            "",
            "@T.prim_func",
            "def main(",
            *(f"    {name}: {self.parameters[name].annotation}," for name in self.arguments),
            "):",
            *(f"    {line}" for line in kernel.splitlines()),
        ]
        return "\n".join(lines) + "\n"


def _with_nans(tensor: Tensor) -> Tensor:
    return tensor._replace(within=_with_nans(tensor.within)) if tensor.within else tensor._replace(nans=2)


def names_in(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\w+", " ".join(lines)))


def _indented(statements: Iterable[Statement]) -> Iterator[str]:
    return (f"    {line}" for statement in statements for line in statement.lines())
