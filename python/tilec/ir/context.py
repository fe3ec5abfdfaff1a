"""MLIR contexts, and the translation of MLIR's diagnostics into our exceptions."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from tilec._mlir import ir
from tilec.errors import CompileError, SourceLine, TilecError

#: The version of saved `tile` IR, which a module states in `tile.version`.
FORMAT_VERSION = 1


def new_context() -> ir.Context:
    context = ir.Context()
    context.enable_multithreading(False)
    context.load_all_available_dialects()
    return context


def location_of(line: SourceLine) -> ir.Location:
    """A path may hold bytes that are not text, which MLIR's bindings refuse."""
    return ir.Location.file(line.file.encode(errors="backslashreplace").decode(), line.line, 0)


def source_line(location: ir.Location) -> SourceLine | None:
    """The innermost file and line that `location` names."""
    if location.is_a_file():
        return SourceLine(location.filename, location.start_line)
    if location.is_a_name():
        return source_line(location.child_loc)
    if location.is_a_callsite():
        return source_line(location.callee)
    if location.is_a_fused():
        return next(filter(None, map(source_line, location.locations)), None)
    return None


@contextlib.contextmanager
def diagnostics_as(error_type: type[TilecError] = CompileError) -> Iterator[None]:
    """Raises the first error of a failed parse, verification or pass as `error_type`."""
    try:
        yield
    except ir.MLIRError as error:
        if not error.error_diagnostics:
            raise error_type(str(error)) from None
        first = error.error_diagnostics[0]
        message = re.sub(r"^'([\w.]+)' op ", r"\1 ", first.message)
        raise error_type(message, source_line(first.location)) from None


_LOCATED_BARRIER = re.compile(r"nvvm\.barrier(?: id = (%\S+))?(?: number_of_threads = (%\S+))?(?= loc\()")
_EMPTY_GROUP = re.compile(r"(?<== )nvgpu\.device_async_create_group *$", re.MULTILINE)


def _generic_barrier(match: re.Match[str]) -> str:
    """MLIR 22 cannot read back an `nvvm.barrier` with a location, which it takes for the reduction."""
    operands = [name for name in match.groups() if name]
    segments = f"operandSegmentSizes = array<i32: {int(bool(match[1]))}, {int(bool(match[2]))}, 0>"
    types = ", ".join(["i32"] * len(operands))
    return f'"nvvm.barrier"({", ".join(operands)}) <{{{segments}}}> : ({types}) -> ()'


def readable(text: str) -> str:
    """Respells, within their lines, the ops that MLIR 22 prints but cannot parse."""
    # A group with no operands and no location takes the next line's result for its operand.
    text = _EMPTY_GROUP.sub('"nvgpu.device_async_create_group"() : () -> !nvgpu.device.async.token', text)
    return _LOCATED_BARRIER.sub(_generic_barrier, text)


def parse(text: str) -> ir.Module:
    """Parses and verifies `text` in a context of its own."""
    with diagnostics_as():
        return ir.Module.parse(readable(text), new_context())


def to_text(module: ir.Module) -> str:
    """Prints `module` with its source locations, so that `parse` loses nothing."""
    return str(module.operation.get_asm(enable_debug_info=True, assume_verified=True))
