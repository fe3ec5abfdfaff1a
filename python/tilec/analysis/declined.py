"""How an analysis, a pass or a target says that a fast path does not apply."""

from __future__ import annotations


class Declined(Exception):
    """A fast path does not apply. The message completes the sentence "... because"."""
