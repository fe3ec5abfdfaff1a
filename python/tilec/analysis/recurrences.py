"""The buffers through which one iteration of a loop may pass a value to another."""

from __future__ import annotations

from collections.abc import Sequence

from tilec._mlir import ir
from tilec.analysis.accesses import ELEMENT_OPS, Access, accesses
from tilec.analysis.indices import Indices
from tilec.analysis.views import locate_element
from tilec.ir.buffers import FRAGMENT, GLOBAL, LOCAL
from tilec.ir.walk import body, is_defined_in
from tilec.layout.index import Index


def carried_buffers(loop: ir.OpView, indices: Indices) -> set[ir.Value]:
    """Those whose accesses have to keep the order of one thread's iterations.

    The iterations of a parallel loop are independent, except for what they do to the thread's variables,
    and with `in_order` to its part of fragments.
    """
    # Only a buffer in registers is new in each iteration that allocates it.
    outer = [a for a in accesses(loop) if a.scope not in (FRAGMENT, LOCAL) or not is_defined_in(a.base, loop)]
    written = dict.fromkeys(access.base for access in outer if access.writes)
    if loop.name == "tile.parallel":
        scopes = (LOCAL, FRAGMENT) if "in_order" in loop.attributes else (LOCAL,)
        return {a.base for a in outer if a.scope in scopes and a.op.name == "tile.store"}
    carried: set[ir.Value] = set()
    for base in written:
        aliases = [access for access in outer if access.may_alias(base)]
        if not _are_separate(aliases, loop, indices):
            carried.update(access.base for access in aliases)
    return carried


def _are_separate(aliases: Sequence[Access], loop: ir.OpView, indices: Indices) -> bool:
    """Whether some dimension shows that no iteration of a serial loop touches what another writes."""
    if any(a.op.name not in ELEMENT_OPS or a.base != aliases[0].base for a in aliases):
        return False
    if aliases[0].scope == GLOBAL and is_defined_in(aliases[0].base, loop):
        return False
    locations = [locate_element(access.op, indices) for access in aliases]
    if any(each.remap != locations[0].remap for each in locations):
        return False
    variable = indices.variable(body(loop).arguments[0])

    def split(coordinate: Index) -> tuple[Index, Index]:
        """The part that is linear in the iteration or does not change, and the rest."""
        steady = {
            atom: step
            for atom, step in coordinate.terms.items()
            if atom is variable
            or not any(
                each is not indices.thread and is_defined_in(each.source, loop)
                for each in Index.of(atom).variables
            )
        }
        return Index(0, steady), coordinate - Index(0, steady)

    def separates(coordinates: Sequence[Index]) -> bool:
        starts, rests = zip(*map(split, coordinates), strict=True)
        if len(set(starts)) > 1 or not (step := abs(starts[0].terms.get(variable, 0))):
            return False
        farthest = variable.high - variable.low
        for written in {rest for rest, access in zip(rests, aliases, strict=True) if access.writes}:
            for other in set(rests):
                # The two meet only in iterations whose distance is in this range.
                low = max(-((other.high - written.low) // step), -farthest)
                high = min((written.high - other.low) // step, farthest)
                if low <= high and (low or high):
                    return False
        return True

    return any(map(separates, zip(*(each.coordinates for each in locations), strict=True)))
