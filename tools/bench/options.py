"""The command line's options, which every suite receives."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Corpus:
    #: Has a folder for each library.
    checkouts: Path
    sample: int
    is_timed: bool
    resumes: bool

    def folder(self, compiler: str) -> Path:
        """Where a compiler's results are kept."""
        return self.checkouts.resolve() / "results" / f"{compiler}-{self.sample}"


@dataclass(frozen=True)
class Options:
    #: The turns that each contender gets.
    rounds: int
    #: The examples/ folder of a TileLang checkout.
    tilelang_examples: Path | None
    #: What the steps of every kernel in `scaling` are multiplied by.
    length: int
    corpus: Corpus | None
    #: Whether `roofline` also times `torch.compile`.
    with_torch_compile: bool = True
