"""How both the simulator and the reference interpreter refuse a call of C++ that has no `meaning`."""

from __future__ import annotations

from typing import NoReturn

from tilec.errors import SimulationError


def refuse_call(callee: str, *_: object) -> NoReturn:
    """Raises for a call that was reached."""
    raise SimulationError(f"`{callee}` is C++, which cannot be simulated; give this call a `meaning`")
