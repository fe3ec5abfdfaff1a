"""Finds a device function by the grammar of its name.

A family is a pattern whose braces hold alternatives, and a function of the alternatives that a name took:

    @family("__{f,d}sqrt_{rn,rz,ru,rd}")
    def _root(letter, mode): ...
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from tilec.language.extern.assembly import inline_asm

#: Among a function's parameters: one that takes any type as it is, and one that points to an element.
ANY, POINTER = "any", "pointer"
ROUNDINGS = "{rn,rz,ru,rd}"


class Function(NamedTuple):
    #: The dtype to which C converts each argument.
    parameters: list[str]
    meaning: Callable[..., Any]
    #: How many of the last may be left out.
    optional: int = 0


_Family = Callable[..., Function | None]
_FAMILIES: list[tuple[str, _Family]] = []


def family(*patterns: str) -> Callable[[_Family], _Family]:
    """Registers a family. Its function gives None for a combination that CUDA does not have."""

    def register(function: _Family) -> _Family:
        _FAMILIES.extend((pattern, function) for pattern in patterns)
        return function

    return register


def define(pattern: str, parameters: list[str], meaning: Callable[..., Any], optional: int = 0) -> None:
    """Registers one function, under every name of the pattern."""
    family(pattern)(lambda *_: Function(parameters, meaning, optional))


def one_of(words: Iterable[str]) -> str:
    """The part of a pattern that takes any of the words."""
    return "{" + ",".join(words) + "}"


@functools.cache
def _functions() -> dict[str, Function]:
    found = {}
    for pattern, make in _FAMILIES:
        template = re.sub(r"\{.*?\}", "{}", pattern)
        for choices in itertools.product(*(each.split(",") for each in re.findall(r"\{(.*?)\}", pattern))):
            if (function := make(*choices)) is not None:
                found[template.format(*choices)] = function
    return found


def names() -> Collection[str]:
    """Of all the built-in functions."""
    return _functions().keys()


def find(name: str) -> Function | None:
    """The function of that name, which may be qualified, or be libdevice's with `__nv_`."""
    plain = name.removeprefix("::").removeprefix("cuda::").removeprefix("std::")
    spellings = (plain, *(re.sub("^__nv_(fast_)?", start, plain) for start in ("__", "")))
    # libdevice's `__nv_expf` is `expf`, and its `__nv_fast_expf` is `__expf`.
    order = spellings if plain.startswith("__nv_fast_") else (plain, *spellings[:0:-1])
    return next((_functions()[each] for each in order if each in _functions()), None)


def instruction(name: str, meaning: Callable[..., Any], *inputs: Any) -> Any:
    """A pure PTX instruction that LLVM would miss. The result has the dtype of the last input."""
    text = f"{name} {', '.join(f'${number}' for number in range(len(inputs) + 1))};"
    return inline_asm(text, *inputs, results=inputs[-1].dtype, pure=True, meaning=meaning)


def store(cell: Any, value: Any) -> None:
    """`*cell = value`."""
    cell.buffer.write(cell.origin, value)
