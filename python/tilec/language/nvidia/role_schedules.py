"""TileLang's descriptions of how to split a plain kernel among warps.

The kernel means the same without one, and tilec chooses the roles itself.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from tilec.frontend.expressions import checks, messages
from tilec.frontend.source import error
from tilec.frontend.tracing.buffers import Buffer
from tilec.frontend.tracing.tracer import current

__all__ = [
    "WSID", "WSInstr", "WSOpRef", "WSPipeline", "WSRole", "WSSchedule", "WSScope", "WSSync", "WSSyncKind",
    "annotate_ws_pipeline_depth", "annotate_ws_schedule", "ws_op",
]  # fmt: skip

#: The key in `annotations` that names an operation or a loop for a schedule.
WSID = "tl.ws_op_id"


class WSSyncKind(enum.Enum):
    """What a role does to a pipeline's slot."""

    PRODUCER_ACQUIRE, PRODUCER_COMMIT, CONSUMER_WAIT, CONSUMER_RELEASE = range(4)


@dataclass(frozen=True)
class WSRole:
    """The warps from `warps_lo` up to `warps_hi`."""

    name: str
    _: KW_ONLY
    warps_lo: int
    warps_hi: int
    max_nreg: int = 0


@dataclass(frozen=True)
class WSPipeline:
    """Buffers that pass between roles, in `depth` copies."""

    name: str
    buffers: Sequence[Buffer]
    depth: int


class WSInstr:
    """One step of a role."""


@dataclass(frozen=True)
class WSOpRef(WSInstr):
    """Runs the operation or the loop of that name."""

    id: str


@dataclass(frozen=True)
class WSSync(WSInstr):
    """Waits for, or signals, a slot of a pipeline."""

    kind: WSSyncKind
    pipeline: str
    stage: int = 0

    @classmethod
    def producer_acquire(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Waits for a free slot."""
        return cls(WSSyncKind.PRODUCER_ACQUIRE, pipeline, stage)

    @classmethod
    def producer_commit(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Marks it full."""
        return cls(WSSyncKind.PRODUCER_COMMIT, pipeline, stage)

    @classmethod
    def consumer_wait(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Waits for a full slot."""
        return cls(WSSyncKind.CONSUMER_WAIT, pipeline, stage)

    @classmethod
    def consumer_release(cls, pipeline: str, stage: int = 0) -> WSSync:
        """Frees it."""
        return cls(WSSyncKind.CONSUMER_RELEASE, pipeline, stage)


@dataclass(frozen=True)
class WSScope:
    """Each role's steps in the loop of that name, or in the kernel's body for `ROOT`."""

    ROOT: ClassVar[str] = "tl.ws_scope_root"
    id: str
    bodies: Mapping[str, Sequence[WSInstr | str]]


@dataclass(frozen=True)
class WSSchedule:
    """All the roles of a kernel, and what each does."""

    num_warps: int
    roles: Sequence[WSRole]
    pipelines: Sequence[WSPipeline]
    scopes: Sequence[WSScope]


def annotate_ws_schedule(schedule: WSSchedule) -> None:
    """Suggests roles for the kernel's warps."""
    current().require_kernel("T.annotate_ws_schedule")
    if not isinstance(schedule, WSSchedule):
        raise error(f"T.annotate_ws_schedule takes a T.WSSchedule, but got {messages.describe(schedule)}")


def annotate_ws_pipeline_depth(depth_map: Mapping[Buffer, int]) -> contextlib.AbstractContextManager[None]:
    """Suggests how many copies each buffer gets."""
    for depth in depth_map.values():
        if checks.static_integer(depth, "a pipeline's depth") < 1:
            raise error(f"a pipeline's depth must be positive, but is {depth}")
    return contextlib.nullcontext()


def ws_op(op_id: Any) -> contextlib.AbstractContextManager[None]:
    """Names the statements of a `with` block for a schedule."""
    if not isinstance(op_id, str) or not op_id:
        raise error(f"T.ws_op takes a name, but got {op_id!r}")
    return contextlib.nullcontext()
