"""What `tile.print` writes, and the log that carries it from a GPU that has no `printf`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tilec._mlir import ir

_CONVERSION = re.compile(r"%([-+ #0-9.]*)l*([a-zA-Z%])")
_ARGUMENT = re.compile(r"%%|%[-+ #0-9.]*(l*[a-zA-Z])")


def printf(format: str, columns: Sequence[np.ndarray], count: int) -> None:
    """Prints `count` times, as C does. Each of `columns` has one argument's value for every time."""
    kinds = [kind for _, kind in _CONVERSION.findall(format) if kind != "%"]
    lists = [
        (column.view(f"u{column.itemsize}") if kind in "uxXo" else column).tolist()
        for kind, column in zip(kinds, columns, strict=True)
    ]
    template = _CONVERSION.sub(r"%\1\2", format)
    sys.stdout.write("".join(template % tuple(values[i] for values in lists) for i in range(count)))


def _argument_types(format: str) -> list[type]:
    kinds = filter(None, _ARGUMENT.findall(format))
    return [np.float64 if kind[-1] in "efg" else np.int64 if "l" in kind else np.int32 for kind in kinds]


@dataclass(frozen=True)
class PrintLog:
    """An array of 64-bit words. The first counts the prints, and a record follows for each that fits.

    A record is the number of a format, and then a word for each value. All are as long as the longest.
    """

    formats: tuple[str, ...]
    capacity: int = 1 << 16

    @staticmethod
    def of(kernel: ir.OpView) -> PrintLog | None:
        """The log of a function of per-thread code, if that prints."""
        from tilec.ir.walk import walk  # A saved kernel prints without the native module.

        formats = tuple(dict.fromkeys(op.format.value for op in walk(kernel, "tile.print")))
        return PrintLog(formats) if formats else None

    @property
    def record_words(self) -> int:
        return 1 + max(len(_argument_types(format)) for format in self.formats)

    @property
    def words(self) -> int:
        return 1 + self.capacity * self.record_words

    def show(self, records: np.ndarray) -> None:
        """Prints the words that follow the count."""
        for record in records.reshape(-1, self.record_words, 1):
            format = self.formats[record[0, 0]]
            columns = [
                word.view(type) if type is np.float64 else word.astype(type)
                for word, type in zip(record[1:], _argument_types(format), strict=False)
            ]
            printf(format, columns, 1)
