"""The loops of the language: `T.serial`, `T.unroll`, `T.Parallel`, `T.Pipelined` and their relatives."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tilec.frontend.expressions import checks
from tilec.frontend.source import error
from tilec.frontend.tracing import control
from tilec.frontend.tracing.control import Loop
from tilec.frontend.tracing.tracer import current
from tilec.ir import build
from tilec.ir.layouts import STATED
from tilec.language.tile.layouts import loop_attribute
from tilec.language.tile.manual_pipelines import schedule_attributes

__all__ = [
    "Parallel", "Pipelined", "Serial", "Unroll", "Vectorized", "grid", "parallel", "serial",
    "unroll", "vectorized",
]  # fmt: skip


def _serial(start: Any, stop: Any, step: Any, hint: str | None) -> Loop:
    start, stop = (0, start) if stop is None else (start, stop)
    return Loop(lambda: control.serial(start, stop, 1 if step is None else step, hint))


def serial(start: Any, stop: Any = None, step: Any = None, *, annotations: Any = None) -> Loop:
    """Counts as `range` does, when the kernel runs."""
    return _serial(start, stop, step, None)


def unroll(
    start: Any,
    stop: Any = None,
    step: Any = None,
    *,
    explicit: bool = False,
    unroll_factor: int | None = None,
    annotations: Any = None,
) -> Loop:
    """A serial loop that the compiler should unroll. Given a factor, the compiler decides by itself."""
    return _serial(start, stop, step, "tile.unroll" if unroll_factor is None else None)


def vectorized(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    """A serial loop whose accesses to adjacent elements the compiler should join."""
    return _serial(start, stop, None, "tile.vectorize")


def parallel(start: Any, stop: Any = None, *, annotations: Any = None) -> Loop:
    """`T.Parallel` in one dimension, with a start."""

    @contextlib.contextmanager
    def open_loop() -> Iterator[Any]:
        with control.parallel([start if stop is None else stop - start]) as (index,):
            yield index if stop is None else start + index

    return Loop(open_loop)


Serial, Unroll, Vectorized = serial, unroll, vectorized


@contextlib.contextmanager
def _bare_if_single(loop: contextlib.AbstractContextManager[list[Any]]) -> Iterator[Any]:
    with loop as variables:
        yield variables[0] if len(variables) == 1 else tuple(variables)


def grid(*extents: Any) -> Loop:
    """Nested serial loops."""
    if not extents:
        raise error("T.grid needs at least one extent")
    return Loop(lambda: _bare_if_single(control.nest(extents)))


def Parallel(
    *extents: Any,
    coalesced_width: int | None = None,
    loop_layout: Any = None,
    prefer_async: bool | None = None,
    annotations: Any = None,
) -> Loop:
    """Independent iterations, spread over the block.

    `loop_layout` says which thread runs which. The other keywords are hints that the compiler does not need.
    """
    if not extents:
        raise error("T.Parallel needs at least one extent")

    @contextlib.contextmanager
    def open_loop() -> Iterator[list[Any]]:
        with control.parallel(extents) as variables:
            if loop_layout is not None:
                current().scope.block.owner.attributes[STATED] = loop_attribute(loop_layout, extents)
            yield variables

    return Loop(lambda: _bare_if_single(open_loop()))


def Pipelined(
    start: Any,
    stop: Any = None,
    num_stages: int = 0,
    order: Any = None,
    stage: Any = None,
    sync: Any = None,
    group: Any = None,
    annotations: Any = None,
) -> Loop:
    """A serial loop whose loads may run `num_stages` iterations ahead.

    `order` and `stage` are a manual schedule, with an entry for each statement, or for each `group` of them.
    """
    stages = checks.static_integer(num_stages, "`num_stages`")
    if stages < 0:
        raise error(f"`num_stages` cannot be negative, but is {stages}")
    start, stop = (0, start) if stop is None else (start, stop)
    schedule = schedule_attributes(order, stage, group, sync)

    @contextlib.contextmanager
    def open_loop() -> Iterator[Any]:
        with control.pipeline(start, stop, stages, schedule) as variable:
            if sync:
                build.remark(
                    current().scope.block.owner, "`sync` is not followed: the compiler places the waits"
                )
            yield variable

    return Loop(open_loop)
