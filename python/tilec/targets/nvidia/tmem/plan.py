"""Decides which gemms use tensor memory, and which of their tiles reuse the same columns there.

Tiles share only if the kernel would run out of columns, since each then waits for the one before it.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec._mlir import ir
from tilec.analysis.accesses import accesses, is_written
from tilec.analysis.declined import Declined
from tilec.analysis.indices import Indices
from tilec.analysis.lifetimes import Lifetimes
from tilec.analysis.tensor_memory import aligned_columns, columns_used, has_only_roles, is_tmem_gemm
from tilec.analysis.views import accessors, base_of, is_whole_fragment
from tilec.ir import build
from tilec.ir.buffers import FRAGMENT, TMEM, scope_of, shape_of
from tilec.ir.walk import COUNTED_LOOPS, is_defined_in, walk
from tilec.layout.tmem import TmemLayout
from tilec.passes.settings import Settings
from tilec.targets.nvidia.limits import limits_of
from tilec.targets.nvidia.tmem import tcgen05
from tilec.targets.nvidia.tmem.stage_scales import columns_for


@dataclass(eq=False)
class Room:
    """The columns of one buffer. Its tiles so far are dead from the position `free_from`."""

    layout: TmemLayout
    element: ir.Type
    free_from: int


@dataclass(frozen=True)
class Move:
    """A gemm that uses tensor memory, with the rooms for those of its tiles that are not there yet."""

    gemm: ir.OpView
    accumulator: Room | None
    left: Room | None
    #: The statement before which the left operand is copied.
    place: ir.OpView


def plan_moves(kernel: ir.OpView, settings: Settings) -> list[Move]:
    plan = _Plan(kernel, settings, shares=False)
    # Groups of threads need not keep the program's order.
    if plan.is_short and has_only_roles(kernel):
        plan = _Plan(kernel, settings, shares=True)
    for gemm, reason in plan.declined:
        build.remark(gemm, f"this gemm does not use tensor memory, because {reason}")
    return plan.moves


class _Plan:
    def __init__(self, kernel: ir.OpView, settings: Settings, shares: bool) -> None:
        self.moves: list[Move] = []
        self.declined: list[tuple[ir.OpView, Declined]] = []
        self.is_short = False
        self._limit, self._columns = limits_of(settings).tmem_columns, columns_used(kernel)
        self._lifetimes, self._shares = Lifetimes(kernel), shares
        self._rooms: list[Room] = []
        self._housed: set[ir.Value] = set()

        indices, ends_early = Indices(kernel), bool(walk(kernel, "tile.exit"))
        for gemm in walk(kernel, "tile.gemm"):
            try:
                if not is_tmem_gemm(gemm):
                    if not settings.options.tensor_memory:
                        raise Declined("the program asks for that")
                    if ends_early:
                        raise Declined("the kernel ends threads early")
                    tcgen05.plan(gemm, indices)
                self.moves.append(self._admit(gemm))
            except Declined as reason:
                self.declined.append((gemm, reason))

    def _admit(self, gemm: ir.OpView) -> Move:
        place, accumulator, left = _staging_place(gemm), None, None
        stays: dict[Room, range] = {}
        if not is_tmem_gemm(gemm) and gemm.c not in self._housed:
            live = self._life_of_accumulator(gemm)
            stays[accumulator := self._find_room(gemm.c, live, is_unpacked=True)] = live
        if scope_of(gemm.a) == FRAGMENT:
            live = self._lifetimes.between(place, place)
            stays[left := self._find_room(gemm.a, live, is_unpacked=False)] = live

        new = [room for room in stays if room not in self._rooms]
        scales = [
            each for each in (gemm.scale_a, gemm.scale_b) if each is not None and scope_of(each) != TMEM
        ]
        widths = [*map(columns_for, scales), *(room.layout.columns for room in new)]
        columns = self._columns + sum(map(aligned_columns, widths))
        # The author's own use of tensor memory has no other way, so `allocate_tmem` refuses its excess.
        self.is_short |= columns > self._limit
        if columns > self._limit and not is_tmem_gemm(gemm):
            raise Declined(f"the kernel would need {columns} of its {self._limit} columns")

        self._columns, self._rooms = columns, self._rooms + new
        for room, live in stays.items():
            room.free_from = live.stop
        if is_whole_fragment(gemm.c):
            self._housed.add(gemm.c)
        return Move(gemm, accumulator, left, place)

    def _life_of_accumulator(self, gemm: ir.OpView) -> range:
        if not is_whole_fragment(gemm.c):
            return self._lifetimes.between(gemm, gemm)
        return self._lifetimes.of(gemm.c, sorted(accessors(gemm.c), key=self._lifetimes.position.__getitem__))

    def _find_room(self, tile: ir.Value, live: range, is_unpacked: bool) -> Room:
        element = tile.type.element_type
        layout = TmemLayout(shape_of(tile), element.width, is_unpacked)
        alike = (room for room in self._rooms if room.layout == layout and room.element == element)
        free = (room for room in alike if self._shares and room.free_from <= live.start)
        return next(free, Room(layout, element, live.stop))


def _staging_place(gemm: ir.OpView) -> ir.OpView:
    """The copy goes in front of the loops that leave the fragment alone."""
    place = gemm
    while scope_of(gemm.a) == FRAGMENT and (loop := place.parent.opview).name in COUNTED_LOOPS:
        if is_defined_in(gemm.a, loop) or is_written(base_of(gemm.a), accesses(loop)):
            break
        place = loop
    return place
