"""The GPUs that tilec compiles for. Each vendor has a package."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from tilec.errors import UnsupportedError
from tilec.targets.names import AMD, NAMES, architecture, last_stages

if TYPE_CHECKING:
    from tilec.passes.target import Target
    from tilec.targets.backend import Backend

__all__ = ["NAMES", "architecture", "find", "find_backend", "last_stages"]


def find(name: str) -> Target:
    """The vendors' packages load MLIR, so they are imported only now."""
    from tilec.targets import availability
    from tilec.targets.amd.target import Amd
    from tilec.targets.nvidia.target import Nvidia

    if name not in NAMES:
        raise UnsupportedError(f"there is no target {name!r}; the targets are {', '.join(NAMES)}")
    return (Amd if name in AMD else Nvidia)(name, functools.partial(availability.require, target=name))


def find_backend(name: str) -> Backend[Any]:
    if find(name).name in AMD:
        from tilec.targets.amd.backend import AmdBackend

        return AmdBackend()
    from tilec.targets.nvidia.backend import NvidiaBackend

    return NvidiaBackend()
