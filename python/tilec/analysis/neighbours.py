"""Finds the loads, stores and atomic additions of a block that are near enough to be made as one."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses, holds_ordered, is_plain_addition
from tilec.analysis.indices import Indices
from tilec.analysis.views import Location, locate_element
from tilec.ir.buffers import GLOBAL, SHARED, scope_of, storage_bits
from tilec.ir.walk import statements
from tilec.layout.shared import CHUNK_BYTES


@dataclass
class Bundle:
    """Accesses of one kind, whose locations differ only by a constant in the last dimension.

    The loads can all be made in the place of the first, and the others in that of the last.
    """

    access: Access
    #: The first op's location.
    location: Location
    ops: list[ir.OpView] = field(default_factory=list)
    locations: list[Location] = field(default_factory=list)
    #: How far each op's element is from the first's.
    shifts: list[int] = field(default_factory=list)
    #: The elements that have been stored since the first load, which no later load can join it for.
    stale: set[int] = field(default_factory=set)

    @property
    def leader(self) -> ir.OpView:
        return self.ops[-1 if self.access.writes else 0]


def bundles_in(block: ir.Block, indices: Indices) -> list[Bundle]:
    """Those with more than one op. The ops are statements of `block`."""
    ops = statements(block)
    if sum(map(_is_plain_access, ops)) < 2:
        return []
    found: list[Bundle] = []
    growing: list[Bundle] = []
    for op in ops:
        if op.name.startswith("arith."):
            continue
        # A tile operation may have a barrier inside, on which the accesses after it rely.
        if holds_ordered(op) or any(access.op.name not in ELEMENT_OPS for access in accesses(op)):
            growing = []
        elif not _is_plain_access(op):
            growing = [each for each in growing if not any(map(each.access.conflicts_with, accesses(op)))]
        else:
            access, location = max(accesses(op), key=lambda each: each.writes), locate_element(op, indices)
            home = next((each for each in growing if _admits(each, access, location)), None)
            # A store that joins a bundle brings the earlier ones down to its own place.
            moved = home.locations if home and access.writes else []
            growing = [
                each
                for each in growing
                if each is home
                or not each.access.conflicts_with(access)
                or all(_survives(each, access, at) for at in (location, *moved))
            ]
            if home is None:
                found.append(home := Bundle(access, location))
                growing = [*growing[1 - _MOST_GROWING :], home]
            home.ops.append(op)
            home.locations.append(location)
            home.shifts.append(_shift(home, access, location) or 0)
    return [bundle for bundle in found if len(bundle.ops) > 1]


#: An access looks for a neighbour among this many bundles, so that a long block takes linear time.
_MOST_GROWING = 32


def _is_plain_access(op: ir.OpView) -> bool:
    is_plain = op.name in ("tile.load", "tile.store") or is_plain_addition(op)
    return is_plain and scope_of(op.buffer) in (GLOBAL, SHARED) and "order" not in op.attributes


def _shift(bundle: Bundle, access: Access, location: Location) -> int | None:
    """How far `location` is from the bundle's, if they are in one row of one view."""
    first = bundle.location
    if access.view != bundle.access.view or not location.coordinates or location.clips:
        return None
    distance = location.coordinates[-1] - first.coordinates[-1]
    moved_back = replace(location, coordinates=(*location.coordinates[:-1], first.coordinates[-1]))
    return distance.constant if distance.is_constant and moved_back == first else None


def _kind(op: ir.OpView) -> tuple[str, ir.Attribute | None]:
    return op.name, op.among if op.name == "tile.atomic" else op.eviction


def _admits(bundle: Bundle, access: Access, location: Location) -> bool:
    if _kind(access.op) != _kind(bundle.access.op):
        return False
    if (shift := _shift(bundle, access, location)) is None or shift in bundle.stale:
        return False
    bits = min(abs(shift - each) for each in bundle.shifts) * storage_bits(location.base.type.element_type)
    return bits < 8 * CHUNK_BYTES


def _survives(bundle: Bundle, access: Access, location: Location) -> bool:
    """Whether ops after a conflicting `access` may still join the bundle. Notes what it makes stale."""
    if (shift := _shift(bundle, access, location)) is None:
        return False
    if bundle.access.writes:
        return shift not in bundle.shifts
    bundle.stale.add(shift)
    return True
