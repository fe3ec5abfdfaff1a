"""Where MFMA keeps its operands in registers.

A wave multiplies tiles of `size` x `size`. tilec gives the instruction B first and A second, and so gets the
transposed product: lane `l` has row `l % size` of A and of C, and runs of neighbouring columns of C, which
store as vectors. The `64 / size` lanes that share a row take turns along it.

A sum does not depend on which lane has which K, so long as A and B agree. A turn along K can therefore be
longer than one instruction takes, to fill a 16-byte read; or as long as C's, so that C is a valid A.
"""

from __future__ import annotations

from dataclasses import dataclass

from tilec.layout.distributed import Axis, Distributed
from tilec.targets.amd.chips import WAVE


@dataclass(frozen=True)
class Tiling:
    """How a gemm's waves divide it. Extents that do not divide are padded."""

    shape: tuple[int, int, int]
    waves_m: int
    waves_n: int
    size: int
    #: The elements of an operand that a lane gives to one instruction.
    inputs: int
    #: The neighbouring elements that a lane has along K, and along a row of a tile of C.
    k_run: int
    c_run: int
    #: This many tiles interleave their columns, so that a B that is contiguous along N is read in vectors.
    n_run: int = 1

    @property
    def turns(self) -> int:
        return WAVE // self.size

    @property
    def sums(self) -> int:
        """The elements that a lane has of one tile of C."""
        return self.size // self.turns

    @property
    def tiles_m(self) -> int:
        """How many tiles one wave has along M."""
        return -(-self.shape[0] // (self.size * self.waves_m))

    @property
    def tiles_n(self) -> int:
        return -(-self.shape[1] // (self.size * self.waves_n))

    @property
    def step(self) -> int:
        """The fewest elements of a lane along K that make both whole runs and whole instructions."""
        return max(self.inputs, self.k_run)

    @property
    def depth(self) -> int:
        """The elements that a lane has along K."""
        return -(-self.shape[2] // (self.step * self.turns)) * self.step

    def accumulator(self) -> Distributed:
        """`sums` registers for each tile, with the tiles in row-major order."""
        m, n, run = 0, 1, self.n_run
        lanes = [Axis(self.size, m, 1), Axis(self.turns, n, self.c_run * run)]
        waves = [Axis(self.waves_m, m, self.size), Axis(self.waves_n, n, self.size * self.tiles_n)]
        tile = [Axis(self.c_run, n, run), Axis(self.sums // self.c_run, n, self.c_run * self.turns * run)]
        return Distributed.from_axes(2, lanes + waves, [*tile, *self._tiles_n(n), self._tiles_m(m)])

    def a(self, is_transposed: bool = False) -> Distributed:
        """`depth` registers for each tile."""
        m, k = (1, 0) if is_transposed else (0, 1)
        lanes = [Axis(self.size, m, 1), Axis(self.turns, k, self.k_run)]
        waves = [Axis(self.waves_m, m, self.size), Axis(self.waves_n)]
        return Distributed.from_axes(2, lanes + waves, [*self._along_k(k), self._tiles_m(m)])

    def b(self, is_transposed: bool = False) -> Distributed:
        k, n = (1, 0) if is_transposed else (0, 1)
        lanes = [Axis(self.size, n, self.n_run), Axis(self.turns, k, self.k_run)]
        waves = [Axis(self.waves_m), Axis(self.waves_n, n, self.size * self.tiles_n)]
        return Distributed.from_axes(2, lanes + waves, [*self._along_k(k), *self._tiles_n(n)])

    def _along_k(self, k: int) -> list[Axis]:
        return [Axis(self.k_run, k, 1), Axis(self.depth // self.k_run, k, self.k_run * self.turns)]

    def _tiles_m(self, m: int) -> Axis:
        return Axis(self.tiles_m, m, self.size * self.waves_m)

    def _tiles_n(self, n: int) -> list[Axis]:
        return [Axis(self.n_run, n, 1), Axis(self.tiles_n // self.n_run, n, self.size * self.n_run)]
