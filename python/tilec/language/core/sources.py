"""Keeps the C++ that a program imports in its module, so that the source goes wherever the IR does."""

from __future__ import annotations

import json
import os
from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import messages
from tilec.frontend.source import error, user_line
from tilec.frontend.tracing.tracer import current
from tilec.ir.calls import SOURCES, strings_of


def _module() -> ir.Operation:
    return current().program.block.owner.operation.parent


def sources() -> list[str]:
    """What the program being traced has imported so far. Each starts with a line that says where."""
    return strings_of(_module(), SOURCES)


def add_source(text: Any, what: str) -> None:
    """Imports `text`, unless the program already has. `what` names it in messages."""
    if not isinstance(text, str):
        raise error(f"{what} must be C++ source, but is {messages.describe(text)}")
    known, where = sources(), user_line()
    if all(each.partition("\n")[2] != text for each in known):
        origin = json.dumps(f"source imported at {os.path.basename(where.file)}:{where.line}")
        everything = [*known, f"#line 1 {origin}\n{text}"]
        _module().attributes[SOURCES] = ir.ArrayAttr.get([*map(ir.StringAttr.get, everything)])
