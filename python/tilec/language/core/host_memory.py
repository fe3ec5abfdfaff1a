"""Tensor parameters that stay in the host's pinned memory, which a GPU reaches over its link."""

from __future__ import annotations

from typing import Any

from tilec.frontend.expressions import messages
from tilec.frontend.source import error
from tilec.frontend.tracing.tracer import current

__all__ = ["annotate_host_mapped_buffers"]


def annotate_host_mapped_buffers(*buffers: Any) -> None:
    """Lets a call on a GPU take pinned CPU tensors for these parameters, and use them in place."""
    parameters = {
        id(each.buffer): each for each in current().signature.parameters.values() if each.buffer is not None
    }
    for buffer in buffers:
        if id(buffer) not in parameters:
            raise error(
                f"only a tensor parameter can be in the host's memory, but got {messages.describe(buffer)}"
            )
        parameters[id(buffer)].is_host_mapped = True
