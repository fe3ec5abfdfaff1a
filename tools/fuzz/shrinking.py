"""Makes a failing program smaller, by steps that keep it valid."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tools.fuzz.program import Program, Statement, names_in

Block = tuple[Statement, ...]
_LONG_BODY = 16


def shrink(program: Program, still_fails: Callable[[Program], bool]) -> Program:
    """Returns a program that no single step makes smaller."""
    tried, start = {(program.source, *program.pass_configs)}, 0
    while True:
        # The steps that were just tried in vain are the least likely to work now, so they come last.
        steps = list(enumerate(_smaller(program)))
        for number, candidate in steps[start:] + steps[:start]:
            if (key := (candidate.source, *candidate.pass_configs)) not in tried:
                tried.add(key)
                if still_fails(candidate):
                    program, start = candidate, number
                    break
        else:
            return program


def _smaller(program: Program) -> Iterator[Program]:
    defined = _definitions((program.kernel,))
    for change in (_with_a_shorter_body, _without_a_statement, _without_a_header, _with_a_simpler_line):
        for block in _anywhere((program.kernel,), change):
            for kernel in _prune(block, defined - _definitions(block)):
                yield replace(program, kernel=kernel)
    for hint in (each for each in program.declarations if each[1].startswith("T.annotate")):
        yield replace(program, declarations=tuple(each for each in program.declarations if each != hint))
    if program.host:
        yield replace(program, host=None, declarations=(("launch", "launch = 0"), *program.declarations))
    for key in program.pass_configs:
        yield replace(program, pass_configs={k: v for k, v in program.pass_configs.items() if k != key})


def _anywhere(block: Block, change: Callable[[Statement], Iterator[Block]]) -> Iterator[Block]:
    """Outer statements change before inner ones, and later ones before those that they may need."""
    places = [(block[:at], block[at], block[at + 1 :]) for at in reversed(range(len(block)))]
    for before, statement, after in places:
        yield from (before + changed + after for changed in change(statement))
    for before, statement, after in places:
        for body in _anywhere(statement.body, change):
            yield (*before, replace(statement, body=body), *after)
        for otherwise in _anywhere(statement.otherwise, change):
            yield (*before, replace(statement, otherwise=otherwise), *after)


def _with_a_shorter_body(statement: Statement) -> Iterator[Block]:
    """A long body loses half of its results at once, then a quarter and so on, with what only they need."""
    results = [at for at, each in enumerate(statement.body) if not (each.defines or each.is_needed)]
    size = len(results) if len(statement.body) >= _LONG_BODY else 0
    while size := size // 2:
        for first in range(0, len(results), size):
            dropped, kept, used = results[first : first + size], [], set[str]()
            for at, each in reversed(list(enumerate(statement.body))):
                if at not in dropped and (not each.defines or each.is_needed or each.defines in used):
                    kept.append(each)
                    used |= names_in(each.lines())
            yield (replace(statement, body=tuple(reversed(kept))),)


def _without_a_statement(statement: Statement) -> Iterator[Block]:
    if not statement.is_needed:
        yield ()


def _without_a_header(statement: Statement) -> Iterator[Block]:
    if statement.opening is not None:
        yield (*(Statement(line, defines=line.split()[0]) for line in statement.opening), *statement.body)
        if statement.otherwise:
            yield statement.otherwise


def _with_a_simpler_line(statement: Statement) -> Iterator[Block]:
    for at, text in enumerate(statement.simpler):
        yield (replace(statement, text=text, simpler=statement.simpler[:at]),)


def _definitions(block: Block) -> set[str]:
    inner = (name for each in block for name in _definitions(each.body + each.otherwise))
    return {*inner, *(each.defines for each in block if each.defines)}


def _prune(block: Block, undefined: set[str]) -> Block:
    """Drops what needs an `undefined` name or has lost its body, and adds the names that go with that."""
    kept = []
    for statement in block:
        if not names_in([statement.text, *statement.needs]) & undefined:
            body, otherwise = _prune(statement.body, undefined), _prune(statement.otherwise, undefined)
            if not all(each.is_needed for each in body) or not statement.text.endswith(":"):
                kept.append(replace(statement, body=body, otherwise=otherwise))
                continue
        undefined |= _definitions((statement,))
    return tuple(kept)
