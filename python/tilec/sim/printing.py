"""`tile.print`."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

import numpy as np

_CONVERSION = re.compile(r"%([-+ #0-9.]*)l*([a-zA-Z%])")


def printf(format: str, columns: Sequence[np.ndarray], count: int) -> None:
    """Prints `count` times, as C does. Each of `columns` has one argument's value for every time."""
    kinds = [kind for _, kind in _CONVERSION.findall(format) if kind != "%"]
    lists = [
        (column.view(f"u{column.itemsize}") if kind in "uxXo" else column).tolist()
        for kind, column in zip(kinds, columns, strict=True)
    ]
    template = _CONVERSION.sub(r"%\1\2", format)
    sys.stdout.write("".join(template % tuple(values[i] for values in lists) for i in range(count)))
