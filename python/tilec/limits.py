"""The sizes past which a program is refused, because compiling it would take minutes or never end.

Each is far above what a kernel that runs well needs. docs/language.md lists them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tilec.errors import CompileError, SourceLine


class Limit(NamedTuple):
    most: int
    #: What is counted.
    of: str
    remedy: str

    def check(self, count: int, where: Callable[[], SourceLine | None]) -> None:
        """`where` is called only for the error, since finding a line takes time."""
        if count > self.most:
            reached = "" if count == self.most + 1 else f", with {count:,}"
            message = f"this exceeds the limit of {self.most:,} {self.of}{reached}; {self.remedy}"
            raise CompileError(message, where())


_ROLL = "loop over `range` or T.serial, whose body is traced once"
_TILE = "use a smaller tile and loop over tiles with T.serial, or use more threads"

OPS = Limit(100_000, "operations in a program", _ROLL)
PYTHON_STEPS = Limit(100_000, "macro calls and iterations over Python sequences", _ROLL)
MACRO_DEPTH = Limit(100, "macros within each other", "end a recursion on a Python value, or write a loop")
BLOCK_DEPTH = Limit(
    128,
    "run-time blocks within each other (an `elif` or a `continue` opens one)",
    "fuse loops, use separate `if` statements, or look the value up in a buffer",
)
LOOP_DEPTH = Limit(32, "loops within each other", "fuse them, and recover the indices with // and %")
RANK = Limit(12, "dimensions in a tile or a T.Parallel loop", "fuse some, and index with // and %")
STAGES = Limit(64, "stages in a pipeline", "2 to 4 are usual")
UNROLL = Limit(65_536, "iterations in a nest of loops to unroll or vectorise", "use T.serial")
ELEMENTS_PER_THREAD = Limit(4096, "elements of a tile for each thread", _TILE)
LOCAL_BYTES = Limit(65_536, "bytes in a local buffer", "use T.alloc_shared or T.alloc_global")
EXPANDED_OPS = Limit(1_000_000, "operations in one thread's code", _TILE)
BRACKET_DEPTH = Limit(512, "brackets within each other", "no valid IR nests so deeply")
