"""Finds the line of the author's program that is being traced, and makes errors that point at it."""

from __future__ import annotations

import contextlib
import sys
import traceback

from tilec.errors import CompileError, SourceLine, UnsupportedError

#: The name under which traced code reaches the tracer.
ACTIVATION = "_tilec_activation"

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


def raising_line(problem: BaseException) -> SourceLine:
    """The innermost line of traced code that `problem` came through."""
    lines = [
        SourceLine(frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(problem.__traceback__)
        if ACTIVATION in frame.f_code.co_freevars
    ]
    return lines[-1] if lines else user_line()


def error(message: str) -> CompileError:
    return CompileError(message, user_line())


def unsupported(message: str) -> UnsupportedError:
    return UnsupportedError(message, user_line())
