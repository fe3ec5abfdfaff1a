"""Reads the environment's switches."""

from __future__ import annotations

import os


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() not in ("", "0", "false", "no", "off")
