"""Each kernel's resources and remarks. They come from `explain()`, which a saved kernel has too."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from tilec.errors import SourceLine


class Remark(NamedTuple):
    text: str
    where: SourceLine | None


class Summary(NamedTuple):
    facts: dict[str, str]
    remarks: list[Remark]


def summarize(
    explanation: str, heading: str, kernel: SourceLine | None, places: Collection[SourceLine]
) -> Summary:
    """`places` are the lines that made code. A remark gives only the number of its own."""
    section = re.search(rf"(?m)^{re.escape(heading)}\n((?:  .*\n?)*)", explanation)
    summary = Summary({}, [])
    for line in re.findall(r"(?m)^  (.*)", section[1] if section else ""):
        if remark := re.fullmatch(r"line (\d+): (.*)", line):
            own = SourceLine(kernel.file if kernel else "", int(remark[1]))
            elsewhere = (place for place in places if place.line == own.line)
            summary.remarks.append(Remark(remark[2], own if own in places else next(elsewhere, own)))
        elif re.match(r"[a-z]+( [a-z]+)?: ", line):
            summary.facts.update(part.partition(": ")[::2] for part in line.split("; "))
        else:
            summary.remarks.append(Remark(line, None))
    summary.remarks.sort(key=lambda remark: remark.where.line if remark.where else 0)
    return summary
