"""Loops and masks whose run-time scalars are so near the ends of int32 that a sum of them would overflow."""

from __future__ import annotations

from tools.fuzz.generator.numbers import INT32_MAX, Index
from tools.fuzz.generator.writer import Writer


def far_loop(w: Writer, name: str, trips: int) -> tuple[str, str]:
    """The head of a serial loop of long steps, and the line that makes `name` count them."""
    end = INT32_MAX - w.pick(0, 1, 15, 1000)
    n, form = w.scalar(end), w.pick("up", "down", *["across"] * (trips > 2))
    length = -(-end * (2 if form == "across" else 1) // trips)
    stride = w.scalar(length) if w.chance(0.3) else str(length)
    bounds, count = {
        "up": (f"0, {n}, {stride}", f"step // {stride}"),
        "down": (f"0, -{n}, -{length}", f"-step // {length}"),
        "across": (f"-{n}, {n}, {stride}", f"T.ceildiv(step + {n}, {stride})"),
    }[form]
    return f"for step in {w.pick('range', 'T.serial')}({bounds}):", f"{name} = {count}"


def far_condition(w: Writer, index: Index) -> str:
    """It changes within the index's range, where its left side goes on to leave that of int32."""
    operator = w.pick("<", "<", "<=", ">", ">=")
    base, limit = (w.scalar(INT32_MAX - w.random.randrange(index.extent)) for _ in range(2))
    stride = 1 << min(32 - max(index.extent - 1, 1).bit_length(), 30)
    return w.pick(
        f"{base} + {index.text} {operator} {limit}",
        f"-{base} - {index.text} {operator} -{limit}",
        f"{index.text} * {stride} {operator} {limit}",
        f"T.min({base} + {index.text}, {limit}) {operator} {limit}",
        f"({base} + {index.text}) // 3 {operator} {limit} // 3",
    )
