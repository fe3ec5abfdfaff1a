"""Holds a suite's figures, and formats them as a table."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from timing import Timing


@dataclass
class Report:
    title: str
    #: Dictionaries with the same keys.
    rows: list[dict[str, Any]] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    #: What went wrong in each case that has no row.
    failures: dict[str, str] = field(default_factory=dict)

    def add_race(
        self, case: Mapping[str, Any], times: Mapping[str, Timing], work: float | None = None, **figures: Any
    ) -> None:
        """Adds each contender's `work` per second, or else its microseconds.

        `ratio` is the speed of the first contender over that of the second.
        """
        seconds = {name: time.median_ms / 1e3 for name, time in times.items()}
        row = {**case, **{name: work / each if work else each * 1e6 for name, each in seconds.items()}}
        ours, *theirs = seconds.values()
        if theirs:
            row["ratio"] = theirs[0] / ours
        self.rows.append({**row, "spread": max(time.spread for time in times.values()), **figures})

    def with_ratios(self) -> Report:
        if ratios := [row["ratio"] for row in self.rows]:
            self.summary |= {"geometric mean": statistics.geometric_mean(ratios), "lowest": min(ratios)}
        return self

    def __str__(self) -> str:
        cells = [
            *map(list, self.rows[:1]),
            *([_format(value) for value in row.values()] for row in self.rows),
        ]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
        totals = [f"{name}: {_format(value)}" for name, value in self.summary.items()]
        failures = [f"{case} FAILED: {message}" for case, message in self.failures.items()]
        return "\n".join([self.title, *lines, *totals, *failures])


def _format(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3f}" if abs(value) >= 0.01 else f"{value:.1e}"
