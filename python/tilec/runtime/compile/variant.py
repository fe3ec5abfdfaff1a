"""A program as compiled for one target and one set of facts about its arguments."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from tilec.compiler import Assumptions, Lowered
from tilec.errors import ArgumentError
from tilec.ir.host import Launch, LaunchSite, Services, Signature
from tilec.runtime import driver

_MAX_GRID_YZ = 65535


class Variant:
    def __init__(self, signature: Signature, target: str, assumptions: Assumptions, lowered: Lowered) -> None:
        self.target, self.assumptions, self.lowered, self.host = target, assumptions, lowered, lowered.host
        self._signature = signature
        self._functions: dict[int, list[driver.Function]] = {}

    @property
    def multiples(self) -> Mapping[str, int]:
        return self.assumptions.multiples

    def plan(self, services: Services, values: list[Any]) -> list[Launch]:
        """The launches of one call, without those whose grid is empty."""
        try:
            launches = self.host.plan(services, *values)
        except ZeroDivisionError:
            raise ArgumentError(
                "with these arguments, host code divides by zero", self._signature.where
            ) from None
        for _, (x, y, z), _, _ in launches:
            if not (x > 0 and 0 < y <= _MAX_GRID_YZ and 0 < z <= _MAX_GRID_YZ):
                return [launch for launch in launches if _has_blocks(self.host.sites[launch[0]], launch[1])]
        return launches

    def functions(self, device: driver.Device) -> list[driver.Function]:
        """The kernel of each launch site, loaded on `device`."""
        if device.index not in self._functions:
            self._functions[device.index] = [
                device.load(site, self.lowered.kernels[site.kernel], self.target) for site in self.host.sites
            ]
        return self._functions[device.index]

    @functools.cached_property
    def simulator(self) -> Any:
        from tilec.sim import Simulator

        return Simulator(self.lowered.asm["gpu"])


def _has_blocks(site: LaunchSite, grid: Sequence[int]) -> bool:
    if min(grid) < 0:
        raise ArgumentError(
            f"the grid {grid} is negative; its arithmetic may have overflowed 32 bits", site.where
        )
    if min(grid) > 0 and max(grid[1:]) > _MAX_GRID_YZ:
        raise ArgumentError(
            f"the grid is {grid}, but only its first dimension may exceed {_MAX_GRID_YZ}; "
            "put the largest first",
            site.where,
        )
    return min(grid) > 0
