"""Finds the line of the user's program that is being traced."""

from __future__ import annotations

import contextlib
import sys

from tilec.errors import CompileError, SourceLine, UnsupportedError

# Modules that stand between a kernel's line and the tracer. Kernels that ship with tilec are not among them.
_PLUMBING = (
    "tilec.frontend",
    "tilec.language",
    "tilec.intrinsics",
    "tilec.dtypes",
    "tilec.limits",
    "tilec.runtime",
    "tilec.compat",
)


def user_line() -> SourceLine:
    frame = sys._getframe(1)
    while frame.f_back is not None:
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(_PLUMBING) and module != contextlib.__name__:
            break
        frame = frame.f_back
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def error(message: str) -> CompileError:
    return CompileError(message, user_line())


def unsupported(message: str) -> UnsupportedError:
    return UnsupportedError(message, user_line())
