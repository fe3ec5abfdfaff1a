"""Statements that are spelt as calls and `with` blocks, such as `T.If`.

Python's own `if` and `while` are traced only in kernels and macros. These work in any function.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tilec.frontend.activation import Deferred, reloaded
from tilec.frontend.expressions import conversions, lifting
from tilec.frontend.expressions.values import Reference, Scalar
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.buffers import Buffer
from tilec.frontend.tracing.tracer import current

__all__ = [
    "Assert", "BufferLoad", "Else", "If", "LetStmt", "Then", "While", "bind", "block", "break_loop",
    "buffer_store", "continue_loop", "let", "loop_break", "sblock",
]  # fmt: skip


@contextlib.contextmanager
def If(condition: Any) -> Iterator[None]:
    """Holds a `with T.Then():`, and perhaps a `with T.Else():` after it."""
    tracer = current()
    choice = control.Choice(condition)
    tracer.choices.append(choice)
    yield
    tracer.choices.pop()
    choice.close()


def _innermost_choice(name: str) -> control.Choice:
    choices = current().choices
    if not choices or choices[-1].is_in_arm:
        raise error(f"T.{name} must be directly inside `with T.If(condition):`")
    return choices[-1]


def Then() -> contextlib.AbstractContextManager[None]:
    """What runs if the condition of the enclosing `T.If` holds."""
    return _innermost_choice("Then").arm(0)


def Else() -> contextlib.AbstractContextManager[None]:
    """What runs if the condition of the enclosing `T.If` does not hold."""
    return _innermost_choice("Else").arm(1)


def While(condition: Any) -> contextlib.AbstractContextManager[Any]:
    """Repeats its body while `condition`, whose loads are made again each time, holds."""
    if isinstance(condition, Deferred):
        return control.while_loop(condition.evaluate)
    if isinstance(condition, Scalar):
        return control.while_loop(lambda: reloaded(condition))
    return control.while_loop(lambda: condition)


def loop_break(span: Any = None) -> None:
    """`break`."""
    control.jump("break")


break_loop = loop_break


def continue_loop(span: Any = None) -> None:
    """`continue`."""
    control.jump("continue")


def Assert(condition: Any, message: Any = "assertion failed") -> contextlib.AbstractContextManager[None]:
    """`assert`. It may also follow `with`."""
    control.check(condition, lambda: message)
    return contextlib.nullcontext()


def bind(value: Any, type_annotation: Any = None, *, var: Any = None) -> Any:
    """The value that an expression has now, as assigning it to a name gives."""
    value = value.load() if isinstance(value, Reference) else lifting.scalar(value)
    value = value if type_annotation is None else conversions.cast(value, type_annotation)
    tracer = current()
    return tracer.result(tracer.value(value), value.dtype)


def LetStmt(value: Any, type_annotation: Any = None, *, var: Any = None) -> Any:
    """`T.bind`, for `with T.LetStmt(value) as name:`."""
    return contextlib.nullcontext(bind(value, type_annotation))


let = LetStmt


def BufferLoad(buffer: Buffer, indices: Sequence[Any]) -> Any:
    """`buffer[indices]`."""
    return buffer[indices]


def buffer_store(buffer: Buffer, value: Any, indices: Sequence[Any]) -> None:
    """`buffer[indices] = value`."""
    buffer[indices] = value


def block(name: str = "", no_realize: bool = False) -> contextlib.AbstractContextManager[None]:
    """Only groups statements."""
    return contextlib.nullcontext()


sblock = block
