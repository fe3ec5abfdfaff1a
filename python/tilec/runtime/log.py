"""The runtime's logger. Python shows its warnings even in a program that has not set up logging."""

from __future__ import annotations

import logging

logger = logging.getLogger("tilec")


def set_log_level(level: int | str) -> None:
    """Shows messages of `level` and above, for example "INFO" or `logging.ERROR`."""
    logger.setLevel(level.upper() if isinstance(level, str) else level)
    if not logger.hasHandlers():
        logger.addHandler(logging.StreamHandler())
