"""The command line's options, which every suite receives."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    #: The turns that each contender gets.
    rounds: int
    #: The examples/ folder of a TileLang checkout.
    tilelang_examples: Path | None
    #: What the steps of every kernel in `scaling` are multiplied by.
    length: int
