"""Finds what a function's code reads: each variable, with the attributes and constant items taken from it.

    config.tiles["m"] * n        Read(GLOBAL, "config", (.tiles, ["m"])), Read(LOCAL, "n", ())

It goes by bytecode, since a plain helper need have no source.
"""

from __future__ import annotations

import dis
import enum
import functools
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple


class Scope(enum.Enum):
    GLOBAL = enum.auto()
    CLOSURE = enum.auto()
    LOCAL = enum.auto()
    #: The name is that of a module, after a dot for each level of a relative import.
    IMPORT = enum.auto()
    #: The steps start from the result of some expression.
    COMPUTED = enum.auto()


class Step(NamedTuple):
    """An item, or else an attribute."""

    key: Any
    is_item: bool = False

    def __str__(self) -> str:
        return f"[{self.key!r}]" if self.is_item else f".{self.key}"


class Read(NamedTuple):
    scope: Scope
    name: str
    steps: tuple[Step, ...]
    #: Whether the value is only compared with None.
    is_none_test: bool = False
    #: The global variable that is loaded next, by itself, as `T` is after `getattr` in `getattr(T, name)`.
    next_global: str | None = None


class Mentions(NamedTuple):
    reads: frozenset[Read]
    strings: frozenset[str]


_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM", "LOAD_SUPER_ATTR")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_IGNORED = ("EXTENDED_ARG", "NOP", "PUSH_NULL")


@functools.lru_cache(maxsize=1024)
def mentions(code: CodeType) -> Mentions:
    """Those of the functions inside `code` are included."""
    reads = set(_reads(code))
    strings: set[str] = set()
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = mentions(constant)
            strings |= inner.strings
            for read in inner.reads:
                is_ours = read.scope is Scope.CLOSURE and read.name not in code.co_freevars
                reads.add(read._replace(scope=Scope.LOCAL) if is_ours else read)
        else:
            strings.update(x for x in (constant if type(constant) is tuple else [constant]) if type(x) is str)
    return Mentions(frozenset(reads), frozenset(strings))


def _reads(code: CodeType) -> Iterator[Read]:
    instructions = [each for each in dis.get_instructions(code) if each.opname not in _IGNORED]
    updated, at = _update_targets(instructions), 0
    while at < len(instructions):
        first = instructions[at]
        roots = _roots(code, instructions, at)
        steps, at = [Step(first.argval)] if first.opname in _ATTRIBUTES else [], at + 1
        if not roots:
            continue
        while step := _step(instructions[at : at + 2]):
            steps.append(step)
            at += 1 + step.is_item
        if _start(first) not in updated:
            yield from (Read(*root, ()) for root in roots[:-1])
            following = instructions[at : at + 3]
            yield Read(*roots[-1], tuple(steps), _tests_none(following[:2]), _lone_global(following))


def _roots(code: CodeType, instructions: Sequence[dis.Instruction], at: int) -> list[tuple[Scope, str]]:
    """What an instruction loads. Since Python 3.13 that may be two variables."""
    name, operand = instructions[at].opname, instructions[at].argval
    if name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
        return [(Scope.GLOBAL, operand)]
    if name.startswith("LOAD") and name.endswith("DEREF"):
        return [(Scope.CLOSURE if operand in code.co_freevars else Scope.LOCAL, operand)]
    if "LOAD_FAST" in name:
        return [(Scope.LOCAL, each) for each in (operand if isinstance(operand, tuple) else [operand])]
    if name == "IMPORT_NAME":
        level, names = (each.argval for each in instructions[at - 2 : at])
        return [(Scope.IMPORT, "." * level + (operand if names else operand.partition(".")[0]))]
    if name == "MATCH_CLASS":
        return [(Scope.GLOBAL, "getattr")]
    return [(Scope.COMPUTED, "")] if name in _ATTRIBUTES else []


def _step(following: Sequence[dis.Instruction]) -> Step | None:
    """After a branch joins, as in `(a if c else b).x`, the step may be taken from either value."""
    if not following or following[0].is_jump_target:
        return None
    first, last = following[0], following[-1]
    if first.opname in ("LOAD_ATTR", "LOAD_METHOD"):
        return Step(first.argval)
    is_subscript = last.opname == "BINARY_SUBSCR" or (last.opname, last.argrepr) == ("BINARY_OP", "[]")
    return Step(first.argval, True) if first.opname in _CONSTANTS and is_subscript else None


def _tests_none(following: Sequence[dis.Instruction]) -> bool:
    names = [each.opname for each in following]
    if names == ["LOAD_CONST", "IS_OP"]:
        return following[0].argval is None
    return bool(names) and names[0].endswith(("_IF_NONE", "_IF_NOT_NONE"))


def _lone_global(following: Sequence[dis.Instruction]) -> str | None:
    is_lone = following and following[0].opname == "LOAD_GLOBAL" and not _step(following[1:])
    return following[0].argval if is_lone else None


def _start(instruction: dis.Instruction) -> tuple[int, int] | None:
    place = instruction.positions
    if place is None or place.lineno is None or place.col_offset is None:
        return None
    return place.lineno, place.col_offset


def _update_targets(instructions: Sequence[dis.Instruction]) -> set[tuple[int, int] | None]:
    """Where each statement like `stats.calls += 1` starts. Its target's value goes nowhere but back."""
    updates = {_start(x) for x in instructions if x.opname == "BINARY_OP" and x.argrepr.endswith("=")}
    # A local variable that is updated may be read later, and then nothing shows where its value came from.
    others = {_start(x) for x in instructions if x.opname.startswith(("CALL", "STORE_FAST"))}
    return updates - others - {None}
