"""Writes random kernels that have exactly one right result.

Every value is an integer, and every buffer has a bound on its values (`buffers.py`). So a sum is exact in any
order, and results can be compared for equality. A block writes only its own part of a tensor, unless it does
so atomically, and an iteration of a parallel loop reads nothing that another writes. A buffer is written
whole before it is read.

All this stays true when a statement is removed together with those that need what it defines, which is how
programs shrink. `scalars.py` writes programs of another kind.
"""

from tools.fuzz.generator.kernels import generate
from tools.fuzz.generator.scalars import generate_scalars

__all__ = ["generate", "generate_scalars"]
