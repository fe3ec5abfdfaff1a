"""Turns the `order`, `stage` and `group` lists of `T.Pipelined` into attributes of `tile.pipeline`.

The attributes have one entry for each statement of the loop:

    group=[[0, 1], [2]], stage=[0, 1], order=[1, 0]
    ->  statement_stages = [0, 0, 1], statement_order = [1, 2, 0]

The pass that applies them checks them against the statements.
"""

from __future__ import annotations

from typing import Any

from tilec._mlir import ir
from tilec.frontend.expressions import checks, messages
from tilec.frontend.source import error


def schedule_attributes(order: Any, stage: Any, group: Any, sync: Any) -> dict[str, ir.Attribute]:
    """The attributes of a `tile.pipeline`, which have an entry for each statement."""
    places, stages = _integers(order, "`order`"), _integers(stage, "`stage`")
    groups = [_integers(each, "an entry of `group`") for each in _items(group, "`group`")]
    pairs = [_integers(each, "an entry of `sync`") for each in _items(sync, "`sync`")]
    if not (places or stages or groups or pairs):
        return {}
    places = places or [-1 if each == -1 else number for number, each in enumerate(stages)]
    if not stages or len(places) != len(stages) or len(groups) not in (0, len(stages)):
        raise error(
            f"`order` and `stage` each need an entry for each {'group' if groups else 'statement'}, "
            f"but they have {len(places)} and {len(stages)}{f' for {len(groups)} groups' if groups else ''}"
        )
    if groups:
        places, stages = _ungroup(groups, places, stages)
    return {
        "statement_stages": ir.DenseI64ArrayAttr.get(stages),
        "statement_order": ir.DenseI64ArrayAttr.get(places),
    }


def _ungroup(groups: list[list[int]], places: list[int], stages: list[int]) -> tuple[list[int], list[int]]:
    """A group's statements share its stage, and keep their own order within its place."""
    members = sorted((number, owner) for owner, group in enumerate(groups) for number in group)
    if [number for number, _ in members] != list(range(len(members))):
        raise error(f"`group` must name each statement once, by its number from 0, but is {groups}")
    if repeated := [place for place in places if place >= 0 and places.count(place) > 1]:
        raise error(f"`order` gives {repeated[0]} to more than one group")
    sequence = sorted((places[owner], number) for number, owner in members if places[owner] >= 0)
    rank = {number: place for place, (_, number) in enumerate(sequence)}
    return [rank.get(number, places[owner]) for number, owner in members], [
        stages[owner] for _, owner in members
    ]


def _items(values: Any, what: str) -> list[Any]:
    if values is not None and not isinstance(values, (list, tuple, range)):
        raise error(f"{what} must be a list, but is {messages.describe(values)}")
    return list(values or ())


def _integers(values: Any, what: str) -> list[int]:
    return [checks.static_integer(each, f"each number in {what}") for each in _items(values, what)]
