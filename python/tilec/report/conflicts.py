"""Lists the shared-memory accesses of the `gpu` stage by source line, with their simulated bank conflicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tilec._mlir import ir
from tilec.errors import SourceLine, TilecError
from tilec.ir.context import source_line
from tilec.ir.walk import is_produced_by, walk

#: The ops whose cycles the simulator counts: whether each is a "read" or a "write", and its name.
_COUNTED = {
    **dict.fromkeys(("memref.load", "vector.load", "llvm.load"), ("read", "load")),
    **dict.fromkeys(("memref.store", "vector.store", "llvm.store"), ("write", "store")),
    "nvgpu.ldmatrix": ("read", "ldmatrix"),
    "nvvm.stmatrix": ("write", "stmatrix"),
    "nvgpu.device_async_copy": ("write", "cp.async"),
}


class Counts(NamedTuple):
    """One kernel's cycles, by line and by "read" or "write"."""

    cycles: Mapping[tuple[SourceLine | None, str], int]
    lost: Mapping[tuple[SourceLine | None, str], int]
    #: Why the simulation ended early, if it did.
    stop: TilecError | None


class Sample(NamedTuple):
    #: What it ran on.
    setting: str
    kernels: Mapping[str, Counts]
    #: Why no kernel could be launched.
    problem: str | None = None


@dataclass
class Site:
    """The reads or the writes of shared memory that one line makes."""

    where: SourceLine | None
    kind: str
    instructions: set[str] = field(default_factory=set)
    buffers: set[str] = field(default_factory=set)
    #: No cycles means that the simulation did not reach it.
    cycles: int = 0
    lost: int = 0

    @property
    def slowdown(self) -> float:
        return self.cycles / (self.cycles - self.lost)


def sites_of(function: ir.OpView) -> list[Site]:
    sites: dict[tuple[SourceLine | None, str], Site] = {}
    for op in walk(function, *_COUNTED):
        memory = next(filter(_is_shared, op.operands), None)
        if memory is not None:
            kind, instruction = _COUNTED[op.name]
            key = source_line(op.location), kind
            site = sites.setdefault(key, Site(*key))
            site.instructions.add(instruction)
            while is_produced_by(memory, "tile.address_of"):
                memory = memory.owner.operands[0]
            if is_produced_by(memory, "memref.view") and "tile.name" in memory.owner.attributes:
                site.buffers.add(memory.owner.attributes["tile.name"].value)
    return list(sites.values())


def _is_shared(value: ir.Value) -> bool:
    return str(value.type).endswith((", 3>", "ptr<3>"))


def counted(sites: list[Site], counts: Counts | None) -> list[Site]:
    """The worst come first."""
    for site in sites:
        if counts:
            site.cycles, site.lost = (each.get((site.where, site.kind), 0) for each in counts[:2])
    return sorted(sites, key=lambda site: (-site.lost, not site.cycles, site.where or ("", 0)))
