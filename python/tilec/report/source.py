"""Extracts the parts of the user's source files that a kernel came from."""

from __future__ import annotations

import itertools
import linecache
from collections.abc import Iterable
from typing import NamedTuple

import pygments
from markupsafe import Markup
from pygments.formatters import HtmlFormatter
from pygments.lexers.python import PythonLexer

from tilec.errors import SourceLine

_CONTEXT_LINES = 2
#: A run of lines that made no code is left out only if it is longer than this.
_GAP_LINES = 12


class Line(NamedTuple):
    where: SourceLine
    html: Markup
    follows_gap: bool


def excerpts(places: Iterable[SourceLine]) -> dict[str, list[Line]]:
    """By file, in the order in which `places` first names each. One that cannot be read has no lines."""
    numbers: dict[str, set[int]] = {}
    for file, number in places:
        numbers.setdefault(file, set()).add(number)
    return {file: _excerpt(file, sorted(used)) for file, used in numbers.items()}


def _excerpt(file: str, used: list[int]) -> list[Line]:
    texts = linecache.getlines(file)
    wanted = {n + offset for n in used for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)}
    for before, after in itertools.pairwise(used):
        if after - before <= _GAP_LINES + 2 * _CONTEXT_LINES:
            wanted.update(range(before, after))
    shown = sorted(n for n in wanted if 0 < n <= len(texts))
    if not shown:
        return []
    # A line may be within a string that began far above it, so the lexer starts at the top.
    text = "".join(texts[: shown[-1]])
    html = pygments.highlight(text, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)).split("\n")
    return [
        Line(SourceLine(file, n), Markup(html[n - 1]), n != shown[0] and n - 1 not in wanted) for n in shown
    ]
