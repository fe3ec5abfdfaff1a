"""The exceptions that tilec raises. Those about a kernel carry the author's file and line."""

from __future__ import annotations

import linecache
from typing import NamedTuple


class SourceLine(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class TilecError(Exception):
    """Base class. `str()` gives the place, the message and the source text there."""

    def __init__(self, message: str, where: SourceLine | None = None) -> None:
        super().__init__(message, where)
        self.message = message
        self.where = where

    @property
    def file(self) -> str | None:
        return self.where.file if self.where else None

    @property
    def line(self) -> int | None:
        return self.where.line if self.where else None

    def __str__(self) -> str:
        if self.where is None:
            return self.message
        text = linecache.getline(*self.where).strip()
        return f"{self.where}: {self.message}" + (f"\n    {text}" if text else "")


class CompileError(TilecError):
    """The program breaks a rule of the language, or a limit of the target."""


class UnsupportedError(CompileError):
    """The program uses a feature that tilec does not have."""


class InternalError(TilecError):
    """A bug in tilec, not in the program."""


class RejectedCodeError(InternalError):
    """MLIR, LLVM or an assembler refused code, which is a bug wherever tilec made that code."""


class SimulationError(TilecError):
    """The simulated kernel deadlocked, left its memory, or broke a rule of the hardware."""


class ArgumentError(TilecError, ValueError, TypeError):
    """A call's argument does not fit the kernel's parameter."""


class FormatError(TilecError, ValueError):
    """A file is not a saved kernel, is damaged, or comes from a later release."""


class DriverError(TilecError, RuntimeError):
    """The GPU driver refused a request."""
