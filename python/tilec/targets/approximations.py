"""Fast math, in terms of the few functions that GPUs approximate in one instruction."""

from __future__ import annotations

import math
from typing import NamedTuple


class Approximation(NamedTuple):
    """`after * function(before * x)`."""

    function: str
    before: float = 1.0
    after: float = 1.0


def approximations(**instructions: str) -> dict[str, Approximation]:
    """The `math` ops that a target can approximate, given its instruction for each basic function."""
    direct = {f"math.{name}": Approximation(instruction) for name, instruction in instructions.items()}
    return direct | {
        "math.exp": Approximation(instructions["exp2"], before=math.log2(math.e)),
        "math.log": Approximation(instructions["log2"], after=math.log(2)),
        "math.log10": Approximation(instructions["log2"], after=math.log10(2)),
    }
