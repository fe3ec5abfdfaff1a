"""Stream-K's plan: how the workers share the tiles of the last wave.

Each of those tiles gets as many workers as all can have, and they take equal pieces. The spare workers each
take the last few steps of several tiles. With 3 tiles and 7 workers, by the worker that runs each step:

    tile 0   3 3 3 3 3 3 0 0 0 0 0 0 6 6
    tile 1   4 4 4 4 4 4 1 1 1 1 1 1 6 6
    tile 2   5 5 5 5 5 5 2 2 2 2 2 2 6 6

All the tiles are cut at the same steps, so neighbours still load the same operands at the same time, and
share them in the cache. The first piece is longer by the time that the others need to hand their sums to it.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec.ir.integers import Integer


@dataclass(frozen=True)
class Piece:
    """Piece `number` of `count`, of the tile at `place` among the `left` in the last wave."""

    place: Integer
    left: Integer
    number: Integer
    count: Integer
    steps: Integer


class Plan:
    """One worker's items are numbered from `worker` up to `end`, in steps of the number of workers."""

    def __init__(
        self,
        worker: Integer,
        workers: Integer,
        tiles: Integer,
        steps: Integer,
        most_pieces: Integer,
        handover: Integer,
        most_in_series: int,
    ) -> None:
        """More pieces than `most_in_series` are added up by all their workers, and so are all equal."""
        self._workers, self._steps = workers, steps
        self._left = left = (most_pieces > 1).choose(tiles % workers, 0)
        self._whole = tiles - left
        equal = (workers // left.at_least(1)).at_most(most_pieces)
        self._spare = spare = (workers - equal * left).at_least(1)
        has_spare = (equal < most_pieces.at_most(most_in_series)).choose(workers > equal * left, 0)

        # A spare worker's tails and their handovers have to end when the equal pieces do.
        tails = equal * left.ceildiv(spare)
        tail = (steps - tails * handover).at_least(0) // (tails + 1)
        tail = has_spare.choose((tail < handover).choose(0, tail), 0)
        self._count = equal + (tail > 0)

        lead = (equal > most_in_series).choose(0, handover)

        def cut(number: Integer) -> Integer:
            return (number > 0).choose(lead + (steps - tail - lead) * number // equal, 0)

        is_equal, among_spare = worker < equal * left, worker - equal * left
        self._place = is_equal.choose(worker % left.at_least(1), among_spare)
        self._number = is_equal.choose(equal - 1 - worker // left.at_least(1), equal)
        self._first, self._stop = cut(self._number), is_equal.choose(cut(self._number + 1), steps)
        own_tails = (tail > 0).choose((left - among_spare).at_least(0).ceildiv(spare), 0)
        self.end = self._whole + is_equal.choose(1, own_tails) * workers

    def item(self, number: Integer) -> tuple[Integer, Integer, Integer, Piece]:
        """The tile, its first step, the end of its steps, and which piece those are."""
        is_whole = number < self._whole
        place = self._place + (number - self._whole).at_least(0) // self._workers * self._spare
        return (
            is_whole.choose(number, self._whole + place),
            is_whole.choose(0, self._first),
            is_whole.choose(self._steps, self._stop),
            Piece(place, self._left, self._number, is_whole.choose(1, self._count), self._stop - self._first),
        )
